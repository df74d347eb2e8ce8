// The `store` engine: a drain or a copy makes chunks, which go to activation SRAM or to DRAM.

module npu_store import npu_isa_pkg::*, npu_pkg::*; (
  input  logic                        clk_i,
  input  logic                        rst_ni,

  input  logic                        start_i,
  input  instruction_t                op_i,
  input  descriptor_t                 task_i,
  output logic                        done_o,
  output logic                        fault_o,

  output sram_request_t               acc_read_o,
  input  logic [ArrayWidth-1:0][31:0] acc_read_data_i,
  output sram_request_t               weight_read_o,
  input  logic [8*RowBytes-1:0]       weight_read_data_i,
  output sram_request_t               act_read_o,
  input  stored_t                     act_read_data_i,
  output sram_request_t               act_write_o,
  output stored_t                     act_write_data_o,

  output burst_t                      burst_o,
  input  logic                        burst_taken_i,
  output write_beat_t                 beat_o,
  input  logic                        beat_taken_i,
  input  logic                        burst_written_i
);

  localparam int unsigned PackingCycles = 3;  // from a chunk to its beat on the bus

  drain_t drain;
  store_t copy;
  operand_t destination;
  logic is_drain, to_dram;

  assign drain = op_i.body[$bits(drain_t)-1:0];
  assign copy = op_i.body[$bits(store_t)-1:0];
  assign is_drain = op_i.mnemonic == MnemonicDrain;
  assign destination = is_drain ? drain.destination : copy.destination;
  assign to_dram = destination.memory != MemoryAct;

  // The first beat for DRAM is due with the first request, after the start-up.
  logic starts_late, starts, starts_writer, has_room;

  npu_delay #(
    .Cycles(RequestCycles - PackingCycles)
  ) u_late (
    .clk_i,
    .rst_ni,
    .data_i(start_i && to_dram),
    .data_o(starts_late)
  );

  npu_delay #(
    .Cycles(EnginesStartupCycles)
  ) u_startup (
    .clk_i,
    .rst_ni,
    .data_i(start_i && to_dram),
    .data_o(starts_writer)
  );

  assign starts = (start_i && !to_dram) || starts_late;

  sram_request_t residual_read, drained;
  stored_t drained_data;
  logic drain_ends;

  npu_drain u_drain (
    .clk_i,
    .rst_ni,
    .start_i        (starts && is_drain),
    .op_i           (drain),
    .has_room_i     (has_room),
    .acc_read_o,
    .acc_read_data_i,
    .act_read_o     (residual_read),
    .act_read_data_i(act_read_data_i[16*ArrayWidth-1:0]),
    .weight_read_o,
    .weight_read_data_i,
    .write_o        (drained),
    .write_data_o   (drained_data),
    .last_o         (drain_ends)
  );

  address_t from, to;
  count_t count;
  sram_request_t copied_q;
  logic has_chunk, is_last, is_due, copies, copy_ends_q, unused_ends_run;

  npu_walker #(
    .Streams(2)
  ) u_copy (
    .clk_i,
    .rst_ni,
    .start_i   (starts && !is_drain),
    .shape_i   (shape_of(copy.shape)),
    .streams_i ({stream_of(copy.source), stream_of(copy.destination)}),
    .chunk_i   (count_t'(EnginesBytesPerCycle)),
    .valid_o   (has_chunk),
    .ready_i   (copies),
    .address_o ({from, to}),
    .count_o   (count),
    .ends_run_o(unused_ends_run),
    .last_o    (is_last)
  );

  npu_timer #(
    .Cycles(EnginesStartupCycles - 2)
  ) u_copy_startup (
    .clk_i,
    .rst_ni,
    .start_i  (starts),
    .elapsed_o(is_due)
  );

  assign copies = has_chunk && is_due && has_room;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) {copied_q, copy_ends_q} <= '0;
    else {copied_q, copy_ends_q} <= {request(copies, to, count, destination.window),
                                     copies && is_last};
  end

  sram_request_t chunk;
  logic written;

  assign act_read_o = is_drain ? residual_read : request(copies, from, count, copy.source.window);
  assign chunk = is_drain ? drained : copied_q;
  assign act_write_o = to_dram ? '0 : chunk;
  assign act_write_data_o = is_drain ? drained_data : act_read_data_i;
  assign done_o = to_dram ? written : drain_ends || copy_ends_q;

  npu_writer #(
    .ChunksOnTheWay(DrainCycles + 1)
  ) u_writer (
    .clk_i,
    .rst_ni,
    .start_i     (starts_writer),
    .shape_i     (is_drain ? map_shape(is_blocked(destination), drain.extent, drain.dtype) :
                             shape_of(copy.shape)),
    .stream_i    (stream_in(destination, base_of(task_i, destination.memory))),
    .done_o      (written),
    .misaligned_o(fault_o),
    .has_room_o  (has_room),
    .count_i     (to_dram && chunk.valid ? chunk.to : '0),
    .data_i      (act_write_data_o),
    .burst_o,
    .burst_taken_i,
    .beat_o,
    .beat_taken_i,
    .burst_written_i
  );

  logic unused_fields;
  assign unused_fields = ^op_i;

endmodule
