// `move`, `fill` and `lookup`: a step loads a register's worth of the source, or stores as much of
// the destination. Their runs may differ, so the bytes pass through a queue.

/* verilator lint_off PINCONNECTEMPTY */
module npu_vector_move import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_vector_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  input  logic          go_i,  // the first step comes in the next cycle
  input  logic          fills_i,
  input  logic          looks_up_i,
  input  shape_t        shape_i,
  input  operand_t      source_i,
  input  operand_t      destination_i,
  input  word_t         value_i,
  input  dtype_e        dtype_i,

  output logic          busy_o,
  output logic          finished_o,  // in the cycle after the last step

  output logic          looks_up_o,
  output bytes_t        codes_o,
  input  bytes_t        looked_up_i,

  output sram_request_t read_o,
  input  bytes_t        read_data_i,
  output sram_request_t write_o,
  output bytes_t        write_data_o
);

  localparam int unsigned LoadCycles = 3;  // from its step until its bytes enter the queue

  logic source_valid, destination_valid, loads, stores;
  address_t source_address, destination_address;
  count_t source_count, destination_count;

  npu_walker u_source (
    .clk_i,
    .rst_ni,
    .start_i   (start_i && !fills_i),
    .shape_i,
    .streams_i (stream_of(source_i)),
    .chunk_i   (count_t'(VectorBytes)),
    .valid_o   (source_valid),
    .ready_i   (loads),
    .address_o (source_address),
    .count_o   (source_count),
    .ends_run_o(),
    .last_o    ()
  );

  npu_walker u_destination (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i,
    .streams_i (stream_of(destination_i)),
    .chunk_i   (count_t'(VectorBytes)),
    .valid_o   (destination_valid),
    .ready_i   (stores),
    .address_o (destination_address),
    .count_o   (destination_count),
    .ends_run_o(),
    .last_o    ()
  );

  // A fill begins with a step for its constant. A lookup has a third step for each load or for
  // each store, whichever are more.
  logic running_q, third_step_q, is_free;
  logic [9:0] owed_q;  // cycles of weight
  count_t level_q;  // what the queue will hold, once the steps so far have reached it
  logic signed [31:0] more_loads_q;

  assign is_free = running_q && owed_q == '0 && !third_step_q;
  assign stores = is_free && destination_valid && (fills_i || level_q >= destination_count);
  assign loads = is_free && source_valid && !stores;
  assign finished_o = is_free && !destination_valid;
  assign busy_o = running_q && !finished_o;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {running_q, third_step_q, owed_q, level_q, more_loads_q} <= '0;
    end else if (go_i) begin
      {running_q, third_step_q, level_q, more_loads_q} <= {1'b1, fills_i, count_t'(0), 32'b0};
    end else if (finished_o) begin
      running_q <= 1'b0;
    end else if (owed_q != '0) begin
      owed_q <= owed_q - 1'b1;
    end else if (running_q) begin
      owed_q <= 10'(VectorWeight - 1);
      third_step_q <= looks_up_i && (loads && more_loads_q >= 0 || stores && more_loads_q <= 0);
      if (loads) {level_q, more_loads_q} <= {level_q + source_count, more_loads_q + 32'sd1};
      if (stores) {level_q, more_loads_q} <= {level_q - destination_count, more_loads_q - 32'sd1};
    end
  end

  count_t pushed;
  bytes_t queued;
  word_t pattern_q;  // of a fill, from the next byte on

  npu_delay #(
    .Width ($bits(count_t)),
    .Cycles(LoadCycles)
  ) u_pushed (
    .clk_i,
    .rst_ni,
    .data_i(loads ? source_count : '0),
    .data_o(pushed)
  );

  npu_delay #(
    .Width (1 + $bits(address_t) + $bits(count_t)),
    .Cycles(LoadCycles)
  ) u_popped (
    .clk_i,
    .rst_ni,
    .data_i({stores, destination_address, destination_count}),
    .data_o({write_o.valid, write_o.address, write_o.to})
  );

  assign write_o.from = '0;
  assign write_o.window = destination_i.window;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) read_o <= '0;
    else read_o <= request(loads, source_address, source_count, source_i.window);
  end

  always_ff @(posedge clk_i) begin
    if (running_q) codes_o <= read_data_i;
    if (go_i) pattern_q <= word_t'(repeated(constant_as(value_i, dtype_i), dtype_i));
    else if (write_o.valid) pattern_q <= word_t'({2{pattern_q}} >> 8 * write_o.to[1:0]);
  end

  assign looks_up_o = looks_up_i && pushed != '0;

  npu_byte_queue #(
    .InBytes (VectorBytes),
    .OutBytes(VectorBytes)
  ) u_queue (
    .clk_i,
    .rst_ni,
    .clear_i(1'b0),
    .ready_o(),
    .push_i (pushed),
    .data_i (looks_up_i ? looked_up_i : codes_o),
    .level_o(),
    .pop_i  (write_o.valid && !fills_i ? write_o.to : '0),
    .data_o (queued)
  );

  assign write_data_o = fills_i ? {(VectorBytes / 4) {pattern_q}} : queued;

endmodule
/* verilator lint_on PINCONNECTEMPTY */
