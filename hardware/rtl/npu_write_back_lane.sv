// One lane of the write-back path, up to its table.
//
// Products are exact. On the way to FP16 each is then rounded to float32. On the way to INT8 only
// the two terms of a residual sum are rounded, to 16 fraction bits.

module npu_write_back_lane
  import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_write_back_pkg::*;
(
  input  logic                   clk_i,

  /* verilator lint_off UNUSEDSIGNAL */
  input  write_back_t            steps_i,
  /* verilator lint_on UNUSEDSIGNAL */
  input  logic                   is_fixed_i,
  input  logic                   has_residual_i,
  input  dtype_e                 residual_dtype_i,
  input  number_t                rounded_scale_i,
  input  number_t                residual_scale_i,
  input  logic signed [7:0]      low_i,
  input  logic signed [7:0]      high_i,

  input  logic [DrainCycles-1:0] stages_i,
  input  logic [31:0]            sum_i,
  input  parameters_t            parameters_i,
  input  logic [15:0]            residual_i,
  output logic [15:0]            result_o
);

  number_t biased_q, scale_q, product_q, code_q, value_q, alone_q, addend_q;
  term_t value_term_q, addend_term_q;
  word_t result_q;
  logic is_nan_q, rounds;
  logic [2:0][15:0] residuals_q;

  assign rounds = steps_i.rounded.present;

  always_ff @(posedge clk_i) begin
    automatic number_t x;
    if (stages_i[5]) begin
      x = alone_q;
      if (has_residual_i) x = sum_of(value_term_q, addend_term_q, is_nan_q, is_fixed_i);
      result_q <= encode(x, is_fixed_i ? DtypeI8 : DtypeF32, steps_i.zero_point, is_fixed_i);
    end
    if (stages_i[4] && !has_residual_i) alone_q <= value_q;
    if (stages_i[4] && has_residual_i) begin
      value_term_q <= term_of(value_q, is_fixed_i);
      addend_term_q <= term_of(addend_q, is_fixed_i);
      is_nan_q <= addend_q.nan;
    end
    if (stages_i[3]) begin
      x = code_q;
      x.magnitude = magnitude_t'(code_q.magnitude[8:0]);  // a code is short, and so is its product
      value_q <= rounds ? multiply(x, rounded_scale_i) : code_q;
    end
    if (stages_i[3] && has_residual_i) begin
      if (residual_dtype_i == DtypeF16) x = decode(word_t'(residuals_q[2]), DtypeF16);
      else x = centred(residuals_q[2][7:0], steps_i.residual.value.zero_point);
      addend_q <= multiply(x, residual_scale_i);
    end
    if (stages_i[2] && !rounds) code_q <= product_q;
    if (stages_i[2] && rounds) begin
      code_q <= code_of(product_q, steps_i.rounded.value.zero_point, is_fixed_i);
    end
    if (stages_i[1]) product_q <= multiply(biased_q, scale_q);
    if (stages_i[0]) begin
      biased_q <= biased(sum_i, parameters_i.bias, is_fixed_i);
      scale_q  <= scale_of(parameters_i.mantissa, parameters_i.shift);
    end
    if (stages_i[2:0] != '0 && has_residual_i) residuals_q <= {residuals_q[1:0], residual_i};
  end

  always_comb begin
    logic signed [7:0] code;
    word_t single;
    {code, single, result_o} = '0;
    if (stages_i[6] && is_fixed_i) begin
      code = result_q[7:0];
      if (code < low_i) code = low_i;
      if (code > high_i) code = high_i;
      result_o[7:0] = code;
    end else if (stages_i[6]) begin
      single = extreme(result_q, steps_i.clamp[0], DtypeF32, 1'b0);
      result_o = 16'(to_half(extreme(single, steps_i.clamp[1], DtypeF32, 1'b1)));
    end
  end

endmodule
