// The write-back path: turns sums into INT8 or FP16 values, as `arithmetic.write_back` does.
//
// Products are exact in both cases. On the way to FP16 each is then rounded to float32. On the
// way to INT8 only the two terms of a residual sum are rounded, to 16 fraction bits.

module npu_write_back import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*; (
  input  logic                          clk_i,

  input  logic                          start_i,
  input  drain_t                        op_i,
  input  table_t                        table_i,

  input  logic [DrainCycles-1:0]        stages_i,  // which have a chunk; the inputs are the first
  input  logic [ArrayWidth-1:0][31:0]   sums_i,
  input  parameters_t [ArrayWidth-1:0]  parameters_i,
  input  logic [16*ArrayWidth-1:0]      residuals_i,
  output logic [16*ArrayWidth-1:0]      values_o   // from the last
);

  localparam exponent_t FractionUnit = -10'sd16;
  localparam int unsigned TermBits = 48;

  typedef logic signed [TermBits-1:0] term_t;  // fixed-point, or a float32 in its low bits

  write_back_t steps;
  logic is_fixed, rounds, has_residual;

  assign steps = op_i.write_back;
  assign is_fixed = op_i.dtype == DtypeI8;
  assign rounds = steps.rounded.present;
  assign has_residual = steps.residual.present && op_i.residual.present;

  // A limit of the clamp as INT8: saturated, and without its fraction.
  function automatic logic signed [7:0] limit_of(word_t single);
    number_t x = decode(single, DtypeF32);
    if (x.exponent < 0) x = '{x.nan, x.infinite, x.sign, '0, x.magnitude >> -x.exponent};
    return 8'(to_integer(x, DtypeI8, '0));
  endfunction

  number_t rounded_scale_q, residual_scale_q;
  logic signed [7:0] low_q, high_q;

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      rounded_scale_q <= decode(steps.rounded.value.multiplier, DtypeF32);
      residual_scale_q <= decode(steps.residual.value.multiplier, DtypeF32);
      low_q <= limit_of(steps.clamp[0]);
      high_q <= limit_of(steps.clamp[1]);
    end
  end

  function automatic number_t biased(logic signed [31:0] sum, logic signed [31:0] bias);
    number_t x = from_integer(33'(sum) + 33'(bias));
    return is_fixed ? x : to_single_precision(x);
  endfunction

  function automatic number_t scale_of(logic signed [23:0] mantissa, logic signed [7:0] shift);
    number_t x = from_integer(33'(mantissa));
    x.exponent = -exponent_t'(shift);
    return x;
  endfunction

  function automatic number_t centred(logic signed [7:0] code, zero_point_t zero_point);
    return from_integer(33'(code) - 33'(zero_point));
  endfunction

  // Rounded and saturated to INT8, around its zero point. A zero keeps its sign unless clipped.
  function automatic number_t code_of(number_t x);
    zero_point_t zero_point = steps.rounded.value.zero_point;
    number_t exact = is_fixed ? x : decode(to_single(x), DtypeF32);
    number_t code = centred(8'(to_integer(exact, DtypeI8, zero_point)), zero_point);
    code.sign = x.sign && zero_point != -8'sd128;
    return code;
  endfunction

  function automatic term_t term_of(number_t x);
    logic is_huge = x.exponent + exponent_t'(bit_length(x.magnitude)) > 30 && x.magnitude != '0;
    term_t size = x.infinite || is_huge ? term_t'(1) << 46 : in_units(x, FractionUnit);
    return !is_fixed ? term_t'(to_single(x)) : x.sign ? -size : size;
  endfunction

  function automatic number_t sum_of(term_t a, term_t b, logic is_nan);
    logic signed [TermBits:0] sum = (TermBits + 1)'(a) + (TermBits + 1)'(b);
    if (!is_fixed) return add(decode(word_t'(a), DtypeF32), decode(word_t'(b), DtypeF32));
    return '{is_nan, 1'b0, sum < 0, FractionUnit, magnitude_t'(sum < 0 ? -sum : sum)};
  endfunction

  number_t [ArrayWidth-1:0] biased_q, scale_q, product_q, code_q, value_q, alone_q, addend_q;
  term_t [ArrayWidth-1:0] value_term_q, addend_term_q;
  word_t [ArrayWidth-1:0] result_q;
  logic [ArrayWidth-1:0] is_nan_q;
  logic [2:0][16*ArrayWidth-1:0] residuals_q;

  always_ff @(posedge clk_i) begin
    automatic number_t x;
    if (stages_i[5]) for (int i = 0; i < ArrayWidth; i++) begin
      x = has_residual ? sum_of(value_term_q[i], addend_term_q[i], is_nan_q[i]) : alone_q[i];
      result_q[i] <= is_fixed ? to_integer(x, DtypeI8, steps.zero_point) : to_single(x);
    end
    if (stages_i[4] && !has_residual) alone_q <= value_q;
    if (stages_i[4] && has_residual) for (int i = 0; i < ArrayWidth; i++) begin
      value_term_q[i] <= term_of(value_q[i]);
      addend_term_q[i] <= term_of(addend_q[i]);
      is_nan_q[i] <= addend_q[i].nan;
    end
    if (stages_i[3] && !rounds) value_q <= code_q;
    if (stages_i[3] && rounds) for (int i = 0; i < ArrayWidth; i++) begin
      value_q[i] <= multiply(code_q[i], rounded_scale_q);
    end
    if (stages_i[3] && has_residual) for (int i = 0; i < ArrayWidth; i++) begin
      if (op_i.residual_dtype == DtypeF16) x = decode(word_t'(residuals_q[2][16*i+:16]), DtypeF16);
      else x = centred(residuals_q[2][8*i+:8], steps.residual.value.zero_point);
      addend_q[i] <= multiply(x, residual_scale_q);
    end
    if (stages_i[2] && !rounds) code_q <= product_q;
    if (stages_i[2] && rounds) for (int i = 0; i < ArrayWidth; i++) begin
      code_q[i] <= code_of(product_q[i]);
    end
    if (stages_i[1]) for (int i = 0; i < ArrayWidth; i++) begin
      product_q[i] <= multiply(biased_q[i], scale_q[i]);
    end
    if (stages_i[0]) for (int i = 0; i < ArrayWidth; i++) begin
      biased_q[i] <= biased(sums_i[i], parameters_i[i].bias);
      scale_q[i]  <= scale_of(parameters_i[i].mantissa, parameters_i[i].shift);
    end
    if (stages_i[2:0] != '0 && has_residual) residuals_q <= {residuals_q[1:0], residuals_i};
  end

  always_comb begin
    logic signed [7:0] code;
    word_t single;
    {code, single} = '0;
    values_o = '0;
    if (stages_i[6]) for (int i = 0; i < ArrayWidth; i++) begin
      if (is_fixed) begin
        code = result_q[i][7:0];
        if (code < low_q) code = low_q;
        if (code > high_q) code = high_q;
        values_o[8*i+:8] = op_i.table_.present ? table_i[{!code[7], code[6:0]}] : code;
      end else begin
        single = extreme(result_q[i], steps.clamp[0], DtypeF32, 1'b0);
        values_o[16*i+:16] = 16'(to_half(extreme(single, steps.clamp[1], DtypeF32, 1'b1)));
      end
    end
  end

  logic unused_fields;
  assign unused_fields = ^op_i;

endmodule
