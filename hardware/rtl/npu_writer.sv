// The DMA channel to DRAM: packs the store engine's chunks into beats, and sends them in bursts.

module npu_writer import npu_isa_pkg::*, npu_pkg::*; #(
  parameter int unsigned ChunksOnTheWay = 8  // that may still come after `has_room_o` falls
) (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        start_i,
  input  shape_t      shape_i,
  input  stream_t     stream_i,
  output logic        done_o,
  output logic        misaligned_o,

  output logic        has_room_o,
  input  count_t      count_i,  // the bytes of this cycle's chunk, if any
  input  stored_t     data_i,

  output burst_t      burst_o,
  input  logic        burst_taken_i,
  output write_beat_t beat_o,
  input  logic        beat_taken_i,
  input  logic        burst_written_i
);

  localparam int unsigned Depth = 2 * ChunksOnTheWay;

  logic [7:0] bursts_open_q;
  logic has_more_bursts;

  npu_bursts u_bursts (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i,
    .stream_i,
    .may_ask_i (bursts_open_q != '1),
    .burst_o,
    .taken_i   (burst_taken_i),
    .has_more_o(has_more_bursts),
    .misaligned_o
  );

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) bursts_open_q <= '0;
    else bursts_open_q <= bursts_open_q + 8'(burst_o.valid && burst_taken_i) - 8'(burst_written_i);
  end

  npu_delay #(
    .Cycles(ResponseCycles - 1)
  ) u_response (
    .clk_i,
    .rst_ni,
    .data_i(burst_written_i && bursts_open_q == 8'd1 && !has_more_bursts),
    .data_o(done_o)
  );

  logic [$clog2(Depth+1)-1:0] chunks_waiting;
  count_t oldest_count, level, beat_bytes;
  stored_t oldest_data;
  beat_t bytes;
  address_t address;
  logic takes_chunk, queue_ready, has_beat, ends_run, unused_last;

  npu_fifo #(
    .Width($bits(count_t) + $bits(stored_t)),
    .Depth(Depth)
  ) u_chunks (
    .clk_i,
    .rst_ni,
    .push_i (count_i != '0),
    .data_i ({count_i, data_i}),
    .pop_i  (takes_chunk),
    .data_o ({oldest_count, oldest_data}),
    .level_o(chunks_waiting)
  );

  assign has_room_o  = 32'(chunks_waiting) < Depth - ChunksOnTheWay;
  assign takes_chunk = chunks_waiting != '0 && queue_ready;

  npu_byte_queue #(
    .InBytes (StoredBytes),
    .OutBytes(BeatBytes)
  ) u_bytes (
    .clk_i,
    .rst_ni,
    .clear_i(1'b0),
    .ready_o(queue_ready),
    .push_i (takes_chunk ? oldest_count : '0),
    .data_i (oldest_data),
    .level_o(level),
    .pop_i  (beat_o.valid && beat_taken_i ? beat_bytes : '0),
    .data_o (bytes)
  );

  npu_walker u_beats (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i,
    .streams_i (stream_i),
    .chunk_i   (count_t'(BeatBytes)),
    .valid_o   (has_beat),
    .ready_i   (beat_o.valid && beat_taken_i),
    .address_o (address),
    .count_o   (beat_bytes),
    .ends_run_o(ends_run),
    .last_o    (unused_last)
  );

  assign beat_o = '{
      valid: has_beat && level >= beat_bytes,
      last: ends_run || (unsigned'(address) + BeatBytes) % BurstBytes == 0,
      strobes: ~({BeatBytes{1'b1}} << beat_bytes),
      data: bytes
  };

endmodule
