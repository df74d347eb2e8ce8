// Cuts a strided part of DRAM into AXI bursts. None crosses a multiple of BurstBytes, nor so 4 KiB.

module npu_bursts import npu_isa_pkg::*, npu_pkg::*; (
  input  logic    clk_i,
  input  logic    rst_ni,

  input  logic    start_i,
  input  shape_t  shape_i,
  input  stream_t stream_i,

  input  logic    may_ask_i,
  output burst_t  burst_o,
  input  logic    taken_i,

  output logic    has_more_o,
  output logic    misaligned_o
);

  address_t address;
  count_t bytes;
  logic first_q, unused_ends_run, unused_last;

  npu_walker u_walker (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i,
    .streams_i (stream_i),
    .chunk_i   (count_t'(BurstBytes - unsigned'(address) % BurstBytes)),
    .valid_o   (has_more_o),
    .ready_i   (burst_o.valid && taken_i),
    .address_o (address),
    .count_o   (bytes),
    .ends_run_o(unused_ends_run),
    .last_o    (unused_last)
  );

  assign misaligned_o = has_more_o && unsigned'(address) % BeatBytes != 0;
  assign burst_o = '{
      valid: has_more_o && may_ask_i && !misaligned_o,
      first: first_q,
      address: address,
      beats_less_one: 8'((32'(bytes) - 1) / BeatBytes)
  };

  always_ff @(posedge clk_i) begin
    if (start_i) first_q <= 1'b1;
    else if (burst_o.valid && taken_i) first_q <= 1'b0;
  end

endmodule
