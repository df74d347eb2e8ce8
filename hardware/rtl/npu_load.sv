// A DMA channel from DRAM to an SRAM: `load_act`, or with Expands `load_weight`.
//
// Beats wait in a FIFO, so the bus never waits for the channel. One walker tells how many bytes
// of each beat count, and another where they go: the two sides may have different runs.

module npu_load import npu_isa_pkg::*, npu_pkg::*; #(
  parameter bit Expands = 1'b0
) (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  input  load_weight_t  op_i,    // a `load_act` is one that is not compressed
  input  logic [31:0]   base_i,  // of the source's region
  output logic          done_o,
  output logic          fault_o,

  output burst_t        burst_o,
  input  logic          burst_taken_i,
  input  logic          beat_valid_i,
  input  beat_t         beat_i,

  output sram_request_t write_o,
  output chunk_t        write_data_o
);

  // Enough to cover the latency at the bus's full rate, and whole bursts at both ends.
  localparam int unsigned FifoBeats =
      1 << $clog2(DramLatency * DramBytesPerCycle / BeatBytes + 3 * BurstBeats);
  localparam int unsigned QueueBytes = larger(EnginesBytesPerCycle, BeatBytes);

  logic is_compressed;
  shape_t shape, source_shape;
  stream_t source;

  assign is_compressed = Expands && op_i.compressed != '0;
  assign shape = shape_of(op_i.shape);
  assign source_shape = is_compressed ? one_run(op_i.compressed) : shape;
  assign source = stream_in(op_i.source, base_i);

  ///////////////
  // From DRAM //
  ///////////////

  logic [$clog2(FifoBeats+1)-1:0] beats_waiting;
  beat_t oldest_beat;
  count_t beat_bytes, level, popped;
  logic [8*QueueBytes-1:0] bytes;
  logic takes_beat, queue_ready, all_arrived, misaligned, has_beats_left;
  logic unused_beat_ends_run, unused_last_beat;
  address_t unused_beat_address;

  npu_reader #(
    .RoomBeats(FifoBeats)
  ) u_reader (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i     (source_shape),
    .stream_i    (source),
    .burst_o,
    .taken_i     (burst_taken_i),
    .beat_valid_i,
    .beat_freed_i(takes_beat),
    .done_o      (all_arrived),
    .misaligned_o(misaligned)
  );

  npu_fifo #(
    .Width($bits(beat_t)),
    .Depth(FifoBeats)
  ) u_beats (
    .clk_i,
    .rst_ni,
    .push_i (beat_valid_i),
    .data_i (beat_i),
    .pop_i  (takes_beat),
    .data_o (oldest_beat),
    .level_o(beats_waiting)
  );

  npu_walker u_source (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i   (source_shape),
    .streams_i (source),
    .chunk_i   (count_t'(BeatBytes)),
    .valid_o   (has_beats_left),
    .ready_i   (takes_beat),
    .address_o (unused_beat_address),
    .count_o   (beat_bytes),
    .ends_run_o(unused_beat_ends_run),
    .last_o    (unused_last_beat)
  );

  logic written_q;  // after that, what is left of a compressed run is dropped

  assign takes_beat = beats_waiting != '0 && queue_ready;

  npu_byte_queue #(
    .InBytes (BeatBytes),
    .OutBytes(QueueBytes)
  ) u_bytes (
    .clk_i,
    .rst_ni,
    .clear_i(written_q),
    .ready_o(queue_ready),
    .push_i (takes_beat ? beat_bytes : '0),
    .data_i (oldest_beat),
    .level_o(level),
    .pop_i  (popped),
    .data_o (bytes)
  );

  /////////////
  // To SRAM //
  /////////////

  localparam int unsigned ExpandedBytes = smaller(EnginesBytesPerCycle, DmaExpandBytesPerCycle);

  address_t address;
  count_t count, needed, mask_bytes;
  chunk_t chunk;
  logic has_chunk, is_last, is_due, has_mask, writes, unused_ends_run;

  npu_walker u_destination (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i   (shape),
    .streams_i (stream_of(op_i.destination)),
    .chunk_i   (count_t'(is_compressed ? ExpandedBytes : EnginesBytesPerCycle)),
    .valid_o   (has_chunk),
    .ready_i   (writes),
    .address_o (address),
    .count_o   (count),
    .ends_run_o(unused_ends_run),
    .last_o    (is_last)
  );

  // The first write is due when the latency is over, and is prepared in the cycle before.
  npu_timer #(
    .Cycles(DramLatency - 2)
  ) u_latency (
    .clk_i,
    .rst_ni,
    .start_i,
    .elapsed_o(is_due)
  );

  if (Expands) begin : gen_expander
    npu_expander #(
      .QueueBytes(QueueBytes)
    ) u_expander (
      .clk_i,
      .rst_ni,
      .start_i,
      .is_compressed_i(is_compressed),
      .size_i         (shape.run),
      .level_i        (level),
      .bytes_i        (bytes),
      .mask_bytes_o   (mask_bytes),
      .has_mask_o     (has_mask),
      .count_i        (count),
      .needed_o       (needed),
      .chunk_o        (chunk),
      .next_i         (writes)
    );
  end else begin : gen_plain
    assign {mask_bytes, has_mask, needed, chunk} = {count_t'(0), 1'b1, count, chunk_t'(bytes)};
  end

  assign writes = has_chunk && is_due && has_mask && level >= needed;
  assign popped = writes ? needed : mask_bytes;

  logic arrived_q;

  assign done_o = written_q && (arrived_q || all_arrived) && !has_beats_left;

  // A mask that names more bytes than follow it would wait for ever.
  assign fault_o = misaligned ||
                   (has_chunk && !has_beats_left && is_due && has_mask && level < needed);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      write_o   <= '0;
      written_q <= 1'b0;
      arrived_q <= 1'b0;
    end else begin
      write_o   <= request(writes, address, count, op_i.destination.window);
      written_q <= (written_q || (writes && is_last)) && !done_o;
      arrived_q <= (arrived_q || all_arrived) && !done_o;
    end
  end

  always_ff @(posedge clk_i) begin
    if (writes) write_data_o <= chunk;
  end

endmodule
