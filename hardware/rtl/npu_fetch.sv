// The instruction buffer, and the transfers that fill it ahead of the decoder.
//
// Positions count bytes of the code, and the buffer is a ring of them. While a loop has turns left
// its body is kept. One that proves too long is given up, and fetched again for each turn.

module npu_fetch import npu_isa_pkg::*, npu_pkg::*; (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        clear_i,       // before a task
  input  logic        run_i,
  input  logic [31:0] region_i,      // the code follows one word, its length
  input  logic [31:0] code_bytes_i,

  input  logic [31:0] head_i,        // the bundle that is being decoded
  input  logic [31:0] needed_i,      // its end, as far as that is known
  output logic        holds_o,

  input  logic        loop_begins_i,
  input  logic        repeats_i,     // the loop has another turn after this one
  input  logic [31:0] loop_start_i,
  input  logic        jumps_i,       // back to it

  input  logic [31:0] read_position_i,
  output code_t       code_o,        // in the next cycle

  output logic        starts_o,
  output logic        ends_o,
  output burst_t      burst_o,
  input  logic        burst_taken_i,
  input  logic        beat_valid_i,
  input  beat_t       beat_i
);

  localparam int unsigned Capacity = FetchBufferBytes;
  localparam int unsigned Lanes = 32;
  localparam int unsigned Width = Lanes * SramLaneBytes;

  // So that a program starts soon, transfers begin short and double up to a whole burst.
  localparam int unsigned FirstBytes =
      (FetchBurstBytes / 8 + BeatBytes - 1) / BeatBytes * BeatBytes;

  logic [31:0] arrived_q, loop_end_q, filled_q, length_q, longest_q;
  logic busy_q, restarts_q, given_up_q, knows_end_q, begins_q, reads_extra_q, skips_q;

  logic given_up;
  logic [31:0] from, kept, limit, longest, wanted, room;

  assign holds_o = !restarts_q && needed_i <= arrived_q;
  assign given_up = given_up_q || (repeats_i && needed_i - loop_start_i > Capacity);

  assign from = restarts_q ? head_i : arrived_q;
  assign kept = repeats_i && !given_up ? loop_start_i : head_i;
  assign limit = repeats_i && given_up && knows_end_q ? loop_end_q : code_bytes_i;
  assign longest = restarts_q ? FirstBytes : longest_q;
  assign wanted = smaller(longest, limit - from);
  assign room = Capacity - (from - kept);

  // A transfer waits for room for its whole length, unless the decoder has run dry.
  assign starts_o = run_i && !busy_q && wanted != 0 && room != 0 && (room >= wanted || !holds_o);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {arrived_q, loop_end_q, filled_q, length_q, longest_q} <= '0;
      {busy_q, restarts_q, given_up_q, knows_end_q, begins_q, reads_extra_q, skips_q} <= '0;
    end else begin
      begins_q <= starts_o;
      if (starts_o) begin
        busy_q <= 1'b1;
        restarts_q <= 1'b0;
        arrived_q <= from;
        filled_q <= from;
        length_q <= smaller(wanted, room);
        longest_q <= smaller(2 * longest, FetchBurstBytes);
        reads_extra_q <= restarts_q;
        skips_q <= restarts_q;
      end
      if (beat_valid_i) begin
        skips_q <= 1'b0;
        if (!skips_q) filled_q <= filled_q + BeatBytes;
      end
      if (ends_o) begin
        busy_q <= 1'b0;
        arrived_q <= filled_q;
      end
      given_up_q <= given_up;
      if (jumps_i) begin
        knows_end_q <= 1'b1;
        loop_end_q  <= needed_i;
        if (given_up) restarts_q <= 1'b1;
      end
      if (loop_begins_i || clear_i) {given_up_q, knows_end_q} <= '0;
      if (clear_i) restarts_q <= 1'b1;
    end
  end

  // The length word leaves the code askew of the beats. So each beat in the buffer is made of two
  // from DRAM, and a transfer that does not continue the last one begins a beat earlier.
  logic [31:0] extra;
  beat_t previous_q;
  logic unused_misaligned;

  assign extra = reads_extra_q ? BeatBytes : 0;

  always_ff @(posedge clk_i) begin
    if (beat_valid_i) previous_q <= beat_i;
  end

  npu_reader #(
    .RoomBeats(FetchBurstBytes / BeatBytes + 2 * BurstBeats)
  ) u_reader (
    .clk_i,
    .rst_ni,
    .start_i     (begins_q),
    .shape_i     (one_run(size_t'(length_q + extra))),
    .stream_i    ('{address: region_i + arrived_q + BeatBytes - extra, strides: '0, shift: '0}),
    .burst_o,
    .taken_i     (burst_taken_i),
    .beat_valid_i,
    .beat_freed_i(beat_valid_i),
    .done_o      (ends_o),
    .misaligned_o(unused_misaligned)
  );

  sram_request_t read[1], write[1];
  logic [8*Width-1:0] read_data[1], write_data[1];

  assign read[0] = request(run_i, read_position_i % Capacity, count_t'($bits(code_t) / 8),
                           '{0, size_t'(Capacity)});
  assign write[0] = request(beat_valid_i && !skips_q, filled_q % Capacity, count_t'(BeatBytes), '0);
  assign write_data[0] = (8 * Width)'(beat_t'({beat_i, previous_q} >> 32));
  assign code_o = code_t'(read_data[0]);

  npu_sram #(
    .Bytes    (Capacity),
    .BankBytes(Capacity),
    .Lanes    (Lanes)
  ) u_buffer (
    .clk_i,
    .read_i      (read),
    .read_data_o (read_data),
    .write_i     (write),
    .write_data_i(write_data)
  );

endmodule
