// A core: the front end, dispatch, the engines, and the three SRAMs between them.

module npu_core import npu_isa_pkg::*, npu_pkg::*; (
  input  logic               clk_i,
  input  logic               rst_ni,

  input  logic               clear_i,  // in the cycle before a task runs
  input  logic               run_i,
  input  descriptor_t        task_i,
  output logic               finished_o,
  output logic               fault_o,

  input  sram_request_t      wipe_i,   // a row to fill in every SRAM

  output burst_t             read_o[ReadIds],
  input  logic [ReadIds-1:0] read_taken_i,
  input  logic [ReadIds-1:0] beat_valid_i,
  input  beat_t              beat_i,
  output burst_t             write_o,
  input  logic               write_taken_i,
  output write_beat_t        write_beat_o,
  input  logic               write_beat_taken_i,
  input  logic               burst_written_i,

  output trace_t             trace_o,
  output actions_t           actions_o
);

  ////////////////////////////
  // Front end and dispatch //
  ////////////////////////////

  operation_t slots[Slots];
  instruction_t ops[EngineCount];
  engines_t issued, full, drained, start, done, starts, ends;
  step_t step;
  logic has_step, program_ends;
  logic all_issued, issue_is_stuck, engines_are_stuck, fetch_starts, fetch_ends;
  logic bad_code, overflow, bad_act_load, bad_weight_load, bad_store;

  npu_front_end u_front_end (
    .clk_i,
    .rst_ni,
    .clear_i,
    .run_i,
    .task_i,
    .finished_o    (all_issued),
    .is_stuck_o    (issue_is_stuck),
    .fault_o       (bad_code),
    .fetch_starts_o(fetch_starts),
    .fetch_ends_o  (fetch_ends),
    .burst_o       (read_o[IdFetch]),
    .burst_taken_i (read_taken_i[IdFetch]),
    .beat_valid_i  (beat_valid_i[IdFetch]),
    .beat_i,
    .issued_o      (issued),
    .slots_o       (slots),
    .full_i        (full),
    .drained_i     (drained),
    .step_valid_o  (has_step),
    .step_o        (step),
    .program_ends_o(program_ends)
  );

  // A fetch counts as the one start of its cycle, so first requests never meet at the AXI port.
  npu_dispatch u_dispatch (
    .clk_i,
    .rst_ni,
    .clear_i,
    .may_start_i(run_i && !fetch_starts),
    .issued_i   (issued),
    .slots_i    (slots),
    .full_o     (full),
    .drained_o  (drained),
    .start_o    (start),
    .op_o       (ops),
    .done_i     (done),
    .starts_o   (starts),
    .ends_o     (ends),
    .is_stuck_o (engines_are_stuck),
    .overflow_o (overflow)
  );

  logic deadlock;

  assign finished_o = all_issued && drained == '1;
  assign deadlock = engines_are_stuck && drained != '1 && (all_issued || issue_is_stuck);
  assign fault_o = deadlock || bad_code || overflow || bad_act_load || bad_weight_load || bad_store;
  assign trace_o = '{fetch_starts, fetch_ends, issued, starts, ends};

  ///////////
  // SRAMs //
  ///////////

  // Their clients, in the order of the arrays below. The array has a reader for each tap.
  typedef enum int {ActVectorRead, ActPoolRead, ActStoreRead, ActMacRead} act_reader_e;
  typedef enum int {
    ActLoadWrite, ActVectorWrite, ActPoolWrite, ActStoreWrite, ActWipe
  } act_writer_e;
  typedef enum int {WeightMacRead, WeightVectorRead, WeightStoreRead} weight_reader_e;
  typedef enum int {WeightLoadWrite, WeightWipe} weight_writer_e;
  typedef enum int {AccMacRead, AccStoreRead} acc_reader_e;
  typedef enum int {AccMacWrite, AccWipe} acc_writer_e;

  localparam int unsigned ActReaders = ActMacRead + ArrayDepthwiseTaps;

  typedef logic [8*RowBytes-1:0] row_t;
  typedef logic [8*AccRowBytes-1:0] acc_row_t;

  sram_request_t act_reads[ActReaders], act_writes[ActWipe+1];
  sram_request_t weight_reads[WeightStoreRead+1], weight_writes[WeightWipe+1];
  sram_request_t acc_reads[AccStoreRead+1], acc_writes[AccWipe+1];
  row_t act_read_data[ActReaders], act_write_data[ActWipe+1];
  row_t weight_read_data[WeightStoreRead+1], weight_write_data[WeightWipe+1];
  acc_row_t acc_read_data[AccStoreRead+1], acc_write_data[AccWipe+1];

  npu_sram #(
    .Bytes    (SramActivationBytes),
    .BankBytes(SramBankBytes),
    .Lanes    (SramLanes),
    .Readers  (ActReaders),
    .Writers  (ActWipe + 1)
  ) u_act (
    .clk_i,
    .read_i      (act_reads),
    .read_data_o (act_read_data),
    .write_i     (act_writes),
    .write_data_i(act_write_data)
  );

  npu_sram #(
    .Bytes    (SramWeightBytes),
    .BankBytes(SramBankBytes),
    .Lanes    (SramLanes),
    .Readers  (WeightStoreRead + 1),
    .Writers  (WeightWipe + 1)
  ) u_weight (
    .clk_i,
    .read_i      (weight_reads),
    .read_data_o (weight_read_data),
    .write_i     (weight_writes),
    .write_data_i(weight_write_data)
  );

  npu_sram #(
    .Bytes    (SramAccumulatorBytes),
    .BankBytes(SramBankBytes),
    .Lanes    (AccRowBytes / SramLaneBytes),
    .Readers  (AccStoreRead + 1),
    .Writers  (AccWipe + 1)
  ) u_acc (
    .clk_i,
    .read_i      (acc_reads),
    .read_data_o (acc_read_data),
    .write_i     (acc_writes),
    .write_data_i(acc_write_data)
  );

  assign act_writes[ActWipe] = wipe_i.address < SramActivationBytes ? wipe_i : '0;
  assign weight_writes[WeightWipe] = wipe_i.address < SramWeightBytes ? wipe_i : '0;
  assign acc_writes[AccWipe] = wipe_i.address < SramAccumulatorBytes ? wipe_i : '0;
  assign act_write_data[ActWipe] = {RowBytes{8'(Poison)}};
  assign weight_write_data[WeightWipe] = {RowBytes{8'(Poison)}};
  assign acc_write_data[AccWipe] = {AccRowBytes{8'(Poison)}};

  /////////////
  // Engines //
  /////////////

  load_weight_t act_load, weight_load;
  chunk_t loaded_act, loaded_weights;

  assign act_load = as_copy(ops[EngineLoadAct]);
  assign weight_load = as_copy(ops[EngineLoadWeight]);
  assign act_write_data[ActLoadWrite] = row_t'(loaded_act);
  assign weight_write_data[WeightLoadWrite] = row_t'(loaded_weights);

  npu_load u_load_act (
    .clk_i,
    .rst_ni,
    .start_i      (start[EngineLoadAct]),
    .op_i         (act_load),
    .base_i       (base_of(task_i, act_load.source.memory)),
    .done_o       (done[EngineLoadAct]),
    .fault_o      (bad_act_load),
    .burst_o      (read_o[IdLoadAct]),
    .burst_taken_i(read_taken_i[IdLoadAct]),
    .beat_valid_i (beat_valid_i[IdLoadAct]),
    .beat_i,
    .write_o      (act_writes[ActLoadWrite]),
    .write_data_o (loaded_act)
  );

  npu_load #(
    .Expands(1'b1)
  ) u_load_weight (
    .clk_i,
    .rst_ni,
    .start_i      (start[EngineLoadWeight]),
    .op_i         (weight_load),
    .base_i       (base_of(task_i, weight_load.source.memory)),
    .done_o       (done[EngineLoadWeight]),
    .fault_o      (bad_weight_load),
    .burst_o      (read_o[IdLoadWeight]),
    .burst_taken_i(read_taken_i[IdLoadWeight]),
    .beat_valid_i (beat_valid_i[IdLoadWeight]),
    .beat_i,
    .write_o      (weight_writes[WeightLoadWrite]),
    .write_data_o (loaded_weights)
  );

  sram_request_t tap_reads[ArrayDepthwiseTaps];
  activations_t tap_data[ArrayDepthwiseTaps];
  sums_t sums;
  logic [23:0] macs;

  for (genvar tap = 0; tap < ArrayDepthwiseTaps; tap++) begin : gen_taps
    assign act_reads[ActMacRead+tap] = tap_reads[tap];
    assign tap_data[tap] = activations_t'(act_read_data[ActMacRead+tap]);
  end

  assign acc_write_data[AccMacWrite] = acc_row_t'(sums);

  npu_mac u_mac (
    .clk_i,
    .rst_ni,
    .start_i           (start[EngineMac]),
    .op_i              (ops[EngineMac]),
    .done_o            (done[EngineMac]),
    .act_read_o        (tap_reads),
    .act_read_data_i   (tap_data),
    .weight_read_o     (weight_reads[WeightMacRead]),
    .weight_read_data_i(activations_t'(weight_read_data[WeightMacRead])),
    .acc_read_o        (acc_reads[AccMacRead]),
    .acc_read_data_i   (sums_t'(acc_read_data[AccMacRead])),
    .acc_write_o       (acc_writes[AccMacWrite]),
    .acc_write_data_o  (sums),
    .macs_o            (macs)
  );

  stored_t stored;

  assign act_write_data[ActStoreWrite] = row_t'(stored);

  npu_store u_store (
    .clk_i,
    .rst_ni,
    .start_i           (start[EngineStore]),
    .op_i              (ops[EngineStore]),
    .task_i,
    .done_o            (done[EngineStore]),
    .fault_o           (bad_store),
    .acc_read_o        (acc_reads[AccStoreRead]),
    .acc_read_data_i   (acc_read_data[AccStoreRead][32*ArrayWidth-1:0]),
    .weight_read_o     (weight_reads[WeightStoreRead]),
    .weight_read_data_i(weight_read_data[WeightStoreRead]),
    .act_read_o        (act_reads[ActStoreRead]),
    .act_read_data_i   (stored_t'(act_read_data[ActStoreRead])),
    .act_write_o       (act_writes[ActStoreWrite]),
    .act_write_data_o  (stored),
    .burst_o           (write_o),
    .burst_taken_i     (write_taken_i),
    .beat_o            (write_beat_o),
    .beat_taken_i      (write_beat_taken_i),
    .burst_written_i
  );

  logic vector_steps, pool_steps;
  logic [8*VectorBytes-1:0] vector_result;
  npu_pool_pkg::pool_bytes_t pooled;

  assign act_write_data[ActVectorWrite] = row_t'(vector_result);
  assign act_write_data[ActPoolWrite] = row_t'(pooled);

  npu_vector u_vector (
    .clk_i,
    .rst_ni,
    .step_valid_i      (has_step),
    .step_i            (step),
    .program_ends_i    (program_ends),
    .start_i           (start[EngineVector]),
    .op_i              (ops[EngineVector]),
    .stepping_o        (vector_steps),
    .done_o            (done[EngineVector]),
    .act_read_o        (act_reads[ActVectorRead]),
    .act_read_data_i   (act_read_data[ActVectorRead][8*VectorBytes-1:0]),
    .act_write_o       (act_writes[ActVectorWrite]),
    .act_write_data_o  (vector_result),
    .weight_read_o     (weight_reads[WeightVectorRead]),
    .weight_read_data_i(weight_read_data[WeightVectorRead][8*npu_vector_pkg::TablePartBytes-1:0])
  );

  npu_pool u_pool (
    .clk_i,
    .rst_ni,
    .start_i         (start[EnginePool]),
    .op_i            (ops[EnginePool]),
    .stepping_o      (pool_steps),
    .done_o          (done[EnginePool]),
    .act_read_o      (act_reads[ActPoolRead]),
    .act_read_data_i (act_read_data[ActPoolRead][$bits(pooled)-1:0]),
    .act_write_o     (act_writes[ActPoolWrite]),
    .act_write_data_o(pooled)
  );

  // The channel engine only takes nops.
  logic unused_channel;
  assign unused_channel = start[EngineChannel];
  assign done[EngineChannel] = 1'b0;

  /////////////
  // Actions //
  /////////////

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic logic [23:0] bytes_of(sram_request_t access);
    return access.valid ? 24'(access.to) - 24'(access.from) : '0;
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  always_ff @(posedge clk_i or negedge rst_ni) begin
    automatic actions_t actions = '0;
    if (!rst_ni) begin
      actions_o <= '0;
    end else begin
      for (int i = 0; i < ActReaders; i++) actions.act_reads += bytes_of(act_reads[i]);
      for (int i = 0; i < ActWipe; i++) actions.act_writes += bytes_of(act_writes[i]);
      for (int i = 0; i <= WeightStoreRead; i++) actions.weight_reads += bytes_of(weight_reads[i]);
      actions.weight_writes = bytes_of(weight_writes[WeightLoadWrite]);
      actions.acc_reads = bytes_of(acc_reads[AccMacRead]) + bytes_of(acc_reads[AccStoreRead]);
      actions.acc_writes = bytes_of(acc_writes[AccMacWrite]);
      actions.drained_values = bytes_of(acc_reads[AccStoreRead]) / 24'(SumBytes);
      actions.int8_macs = macs;
      actions.vector_steps = 24'(vector_steps);
      actions.window_steps = 24'(pool_steps);
      actions.fetch_beats = 24'(beat_valid_i[IdFetch]);
      actions.dram_beats = 24'(beat_valid_i != '0) + 24'(write_beat_o.valid && write_beat_taken_i);
      actions_o <= actions;
    end
  end

endmodule
