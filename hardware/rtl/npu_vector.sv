// The vector engine: programs of register steps, and `move`, `fill` and `lookup`.
//
//   step store -> loops -> decoder -> issue -> pipeline (register file, lanes, functions)
//
// The start-up covers the fetch of the tables, and the depth of the pipeline.

module npu_vector import npu_isa_pkg::*, npu_pkg::*, npu_vector_pkg::*; (
  input  logic                        clk_i,
  input  logic                        rst_ni,

  input  logic                        step_valid_i,  // from the decoder, ahead of issue
  input  step_t                       step_i,
  input  logic                        program_ends_i,

  input  logic                        start_i,
  /* verilator lint_off UNUSEDSIGNAL */
  input  instruction_t                op_i,
  /* verilator lint_on UNUSEDSIGNAL */
  output logic                        stepping_o,
  output logic                        done_o,

  output sram_request_t               act_read_o,
  input  bytes_t                      act_read_data_i,
  output sram_request_t               act_write_o,
  output bytes_t                      act_write_data_o,
  output sram_request_t               weight_read_o,
  input  logic [8*TablePartBytes-1:0] weight_read_data_i
);

  localparam int unsigned TailCycles = 6;  // from the cycle after the last step to its write
  localparam int unsigned FirstStep = EnginesStartupCycles - 2 - TailCycles;  // after `start_i`
  localparam int unsigned FrontCycles = 3;  // from reading a step to its issue

  /* verilator lint_off UNUSEDSIGNAL */
  vector_t vector;
  move_t move;
  fill_t fill;
  lookup_t lookup;
  operand_t tables;
  /* verilator lint_on UNUSEDSIGNAL */
  logic is_program, is_fill, is_lookup;

  assign vector = op_i.body[$bits(vector_t)-1:0];
  assign move = op_i.body[$bits(move_t)-1:0];
  assign fill = op_i.body[$bits(fill_t)-1:0];
  assign lookup = op_i.body[$bits(lookup_t)-1:0];
  assign is_program = op_i.mnemonic == MnemonicVector;
  assign is_fill = op_i.mnemonic == MnemonicFill;
  assign is_lookup = op_i.mnemonic == MnemonicLookup;
  assign tables = is_lookup ? lookup.table_ : vector.tables.value;

  logic program_goes, move_goes, program_busy, move_busy, program_finished, move_finished;

  npu_delay #(.Cycles(FirstStep - FrontCycles)) u_program_goes (
    .clk_i, .rst_ni, .data_i(start_i && is_program), .data_o(program_goes)
  );

  npu_delay #(.Cycles(FirstStep - 1)) u_move_goes (
    .clk_i, .rst_ni, .data_i(start_i && !is_program), .data_o(move_goes)
  );

  npu_delay #(.Cycles(TailCycles)) u_done (
    .clk_i, .rst_ni, .data_i(program_finished || move_finished), .data_o(done_o)
  );

  assign stepping_o = program_busy || move_busy;

  logic reads_step, ready;
  step_index_t step_index, last_index;
  table_index_t last_table, table_index;
  stored_step_t stored_step;
  visit_t visit;
  work_t work;
  micro_op_t micro_op;
  access_t access;

  npu_step_store u_step_store (
    .clk_i,
    .rst_ni,
    .write_i       (step_valid_i),
    .step_i,
    .program_ends_i,
    .read_i        (reads_step),
    .index_i       (step_index),
    .step_o        (stored_step),
    .last_index_o  (last_index),
    .last_table_o  (last_table),
    .program_done_i(program_finished)
  );

  npu_vector_loops u_loops (
    .clk_i,
    .rst_ni,
    .start_i     (program_goes),
    .shape_i     (vector.shape),
    .block_i     (vector.block),
    .read_o      (reads_step),
    .index_o     (step_index),
    .step_i      (stored_step),
    .last_index_i(last_index),
    .visit_o     (visit),
    .ready_i     (ready)
  );

  npu_vector_decoder u_decoder (
    .clk_i,
    .rst_ni,
    .op_i   (vector),
    .visit_i(visit),
    .work_o (work),
    .ready_i(ready)
  );

  npu_vector_issue u_issue (
    .clk_i,
    .rst_ni,
    .work_i    (work),
    .ready_o   (ready),
    .op_o      (micro_op),
    .access_o  (access),
    .busy_o    (program_busy),
    .finished_o(program_finished)
  );

  logic program_looks_up, move_looks_up;
  bytes_t program_codes, move_codes, looked_up, program_data, move_data;
  sram_request_t program_read, move_read, program_write, move_write;

  npu_vector_pipeline u_pipeline (
    .clk_i,
    .rst_ni,
    .instruction_i(vector),
    .op_i         (micro_op),
    .access_i     (access),
    .looks_up_o   (program_looks_up),
    .table_o      (table_index),
    .codes_o      (program_codes),
    .looked_up_i  (looked_up),
    .read_o       (program_read),
    .read_data_i  (act_read_data_i),
    .write_o      (program_write),
    .write_data_o (program_data)
  );

  npu_vector_move u_move (
    .clk_i,
    .rst_ni,
    .start_i      (start_i && !is_program),
    .go_i         (move_goes),
    .fills_i      (is_fill),
    .looks_up_i   (is_lookup),
    .shape_i      (shape_of(is_fill ? fill.shape : is_lookup ? lookup.shape : move.shape)),
    .source_i     (is_lookup ? lookup.source : move.source),
    .destination_i(is_fill ? fill.destination : is_lookup ? lookup.destination : move.destination),
    .value_i      (fill.value),
    .dtype_i      (fill.dtype),
    .busy_o       (move_busy),
    .finished_o   (move_finished),
    .looks_up_o   (move_looks_up),
    .codes_o      (move_codes),
    .looked_up_i  (looked_up),
    .read_o       (move_read),
    .read_data_i  (act_read_data_i),
    .write_o      (move_write),
    .write_data_o (move_data)
  );

  npu_vector_tables u_tables (
    .clk_i,
    .rst_ni,
    .start_i     (start_i && (is_lookup || is_program && vector.tables.present)),
    .address_i   (tables.address),
    .window_i    (tables.window),
    .last_table_i(is_program ? last_table : '0),
    .read_o      (weight_read_o),
    .read_data_i (weight_read_data_i),
    .valid_i     (program_looks_up || move_looks_up),
    .table_i     (program_looks_up ? table_index : '0),
    .codes_i     (program_looks_up ? program_codes : move_codes),
    .values_o    (looked_up)
  );

  assign act_read_o = program_read.valid ? program_read : move_read;
  assign act_write_o = program_write.valid ? program_write : move_write;
  assign act_write_data_o = program_write.valid ? program_data : move_data;

endmodule
