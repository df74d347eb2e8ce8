// The multiplier of a mean: the nearest one to the instruction's, over the taps that counted.
//
// It comes six cycles after `valid_i`. In any other cycle it stays, or is the instruction's own.

module npu_pool_mean import npu_isa_pkg::*, npu_float_pkg::*; (
  input  logic                  clk_i,
  input  logic                  rst_ni,

  input  logic                  start_i,
  input  word_t                 multiplier_i,

  input  logic                  valid_i,
  input  logic [SingleBits-1:0] taps_i,
  output number_t               multiplier_o
);

  // As in arithmetic.pack_multipliers.
  localparam int MantissaBits = 22;
  localparam int MostShift = 127;

  logic divides_q, divided, rounds_q;
  number_t dividend_q, taps_q, quotient, quotient_q;

  npu_float_divider u_divider (
    .clk_i,
    .rst_ni,
    .valid_i (divides_q),
    .root_i  (1'b0),
    .a_i     (dividend_q),
    .b_i     (taps_q),
    .valid_o (divided),
    .result_o(quotient)
  );

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) {divides_q, rounds_q} <= '0;
    else {divides_q, rounds_q} <= {valid_i, divided};
  end

  always_ff @(posedge clk_i) begin
    automatic number_t nearest;
    if (valid_i) taps_q <= normalized(from_integer(taps_i == '0 ? 33'd1 : 33'(taps_i)));
    if (divided) quotient_q <= quotient;
    if (start_i) begin
      dividend_q <= normalized(decode(multiplier_i, DtypeF32));
      multiplier_o <= decode(multiplier_i, DtypeF32);
    end else if (rounds_q) begin
      nearest = rounded(quotient_q, MantissaBits, -MostShift);
      nearest.sign &= !is_zero(nearest);
      multiplier_o <= nearest;
    end
  end

endmodule
