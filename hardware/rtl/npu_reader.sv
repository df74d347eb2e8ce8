// Asks for a strided part of DRAM, never further ahead than the receiver has room for.

module npu_reader import npu_isa_pkg::*, npu_pkg::*; #(
  parameter int unsigned RoomBeats = 128
) (
  input  logic    clk_i,
  input  logic    rst_ni,

  input  logic    start_i,
  input  shape_t  shape_i,
  input  stream_t stream_i,

  output burst_t  burst_o,
  input  logic    taken_i,
  input  logic    beat_valid_i,
  input  logic    beat_freed_i,  // the receiver is through with one

  output logic    done_o,        // ResponseCycles after the last beat was on the bus
  output logic    misaligned_o
);

  typedef logic [$clog2(RoomBeats+1)-1:0] beats_t;

  beats_t asked, awaited_q, reserved_q;
  logic has_more;

  npu_bursts u_bursts (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i,
    .stream_i,
    .may_ask_i (reserved_q <= beats_t'(RoomBeats - BurstBeats)),
    .burst_o,
    .taken_i,
    .has_more_o(has_more),
    .misaligned_o
  );

  assign asked = taken_i ? beats_t'(burst_o.beats_less_one) + 1'b1 : '0;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      awaited_q  <= '0;
      reserved_q <= '0;
    end else begin
      awaited_q  <= awaited_q + asked - beats_t'(beat_valid_i);
      reserved_q <= reserved_q + asked - beats_t'(beat_freed_i);
    end
  end

  npu_delay #(
    .Cycles(ResponseCycles - 1)
  ) u_response (
    .clk_i,
    .rst_ni,
    .data_i(beat_valid_i && awaited_q == beats_t'(1) && !has_more),
    .data_o(done_o)
  );

endmodule
