// The function unit of one lane: exp, log, tanh, erf, sin, cos and pow.
//
// It takes normalized operands in any cycle. A pass has six stages:
//   1. multiply the argument by a constant      3 to 5. the cubic of that row, by Horner's rule
//   2. find the row of the table and an offset  6. multiply by a factor; the caller rounds
// For log and pow, that gives the logarithm to base two. It is normalized, and goes round again:
// log leaves after the product with ln 2, and pow takes the product with y through a pass of exp.
// So no operands may come while a logarithm returns.

module npu_float_function
  import npu_isa_pkg::*, npu_float_pkg::*, npu_cubics_pkg::*, npu_function_pkg::*;
(
  input  logic       clk_i,
  input  logic       rst_ni,

  input  logic       valid_i,
  input  primitive_e primitive_i,
  input  number_t    x_i,
  input  number_t    y_i,

  output logic       valid_o,
  output number_t    result_o
);

  logic [7:1] valid_q;  // after each stage
  reduced_t reduced_q;
  /* verilator lint_off UNUSEDSIGNAL */
  position_t at2_q, at3_q, at4_q, at5_q;
  /* verilator lint_on UNUSEDSIGNAL */
  horner2_t value3_q;
  horner1_t value4_q;
  horner0_t value5_q;
  logarithm_t total_q, logarithm_q;
  logic log_leaves, goes_round;
  longint product;

  assign log_leaves = valid_q[1] && reduced_q.verdict.operation == PrimitiveLog &&
                      reduced_q.verdict.returned;
  assign goes_round = valid_q[5] && gives_logarithm(at5_q.verdict);
  assign product = 64'(at5_q.factor) * 64'(value5_q);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) valid_q <= '0;
    else valid_q <= {valid_q[6], goes_round, valid_q[4:2], valid_q[1] && !log_leaves,
                     valid_i || valid_q[7]};
  end

  always_ff @(posedge clk_i) begin
    if (valid_i || valid_q[7]) begin
      reduced_q <= multiplied(valid_i ? entering(primitive_i, x_i, y_i) : returning(logarithm_q));
    end
    if (valid_q[1]) at2_q <= located(reduced_q);
    if (valid_q[2]) begin
      at3_q <= at2_q;
      value3_q <= horner2_t'(times_offset(64'(Cubic3[at2_q.row]), at2_q)) + Cubic2[at2_q.row];
    end
    if (valid_q[3]) begin
      at4_q <= at3_q;
      value4_q <= horner1_t'(times_offset(64'(value3_q), at3_q)) + Cubic1[at3_q.row];
    end
    if (valid_q[4]) begin
      at5_q <= at4_q;
      value5_q <= horner0_t'(times_offset(64'(value4_q), at4_q)) + Cubic0[at4_q.row];
    end
    if (goes_round) begin
      total_q <= '{at5_q.verdict, at5_q.y, '0,
                   (64'(at5_q.exponent) << CubicBits + SingleBits) + product};
    end
    if (valid_q[6]) logarithm_q <= leading(total_q);
  end

  assign valid_o = log_leaves || valid_q[5] && !goes_round;

  always_comb begin
    result_o = '0;
    if (log_leaves) begin
      result_o = result_of(reduced_q.verdict, reduced_q.exponent, reduced_q.product[63:0]);
    end else if (valid_o) begin
      result_o = result_of(at5_q.verdict, at5_q.exponent - exponent_t'(CubicBits), product);
    end
  end

endmodule
