// The arithmetic of a write-back lane. With `is_fixed` it is on its way to INT8, and else to FP16.

/* verilator lint_off UNUSEDSIGNAL */
package npu_write_back_pkg;
  import npu_isa_pkg::*, npu_float_pkg::*;

  localparam exponent_t FractionUnit = -10'sd16;
  localparam int unsigned TermBits = 48;

  typedef logic signed [TermBits-1:0] term_t;  // fixed-point, or a float32 in its low bits

  function automatic number_t biased(logic signed [31:0] sum, logic signed [31:0] bias,
                                     logic is_fixed);
    /* verilator no_inline_task */
    number_t x = from_integer(33'(sum) + 33'(bias));
    return is_fixed ? x : to_single_precision(x);
  endfunction

  function automatic number_t scale_of(logic signed [23:0] mantissa, logic signed [7:0] shift);
    /* verilator no_inline_task */
    number_t x = from_integer(33'(mantissa));
    x.exponent = -exponent_t'(shift);
    return x;
  endfunction

  function automatic number_t centred(logic signed [7:0] code, zero_point_t zero_point);
    /* verilator no_inline_task */
    logic signed [8:0] difference = 9'(code) - 9'(zero_point);
    return from_integer(33'(difference));
  endfunction

  // Rounded and saturated to INT8, around its zero point. A zero keeps its sign unless clipped.
  function automatic number_t code_of(number_t x, zero_point_t zero_point, logic is_fixed);
    /* verilator no_inline_task */
    number_t code = centred(8'(encode(x, DtypeI8, zero_point, is_fixed)), zero_point);
    code.sign = x.sign && zero_point != -8'sd128;
    return code;
  endfunction

  function automatic term_t term_of(number_t x, logic is_fixed);
    /* verilator no_inline_task */
    logic is_huge = x.exponent + exponent_t'(bit_length(x.magnitude)) > 30 && x.magnitude != '0;
    term_t size = x.infinite || is_huge ? term_t'(1) << 46 : in_units(x, FractionUnit);
    return !is_fixed ? term_t'(to_single(x)) : x.sign ? -size : size;
  endfunction

  function automatic number_t sum_of(term_t a, term_t b, logic is_nan, logic is_fixed);
    /* verilator no_inline_task */
    logic signed [TermBits:0] sum = (TermBits + 1)'(a) + (TermBits + 1)'(b);
    if (!is_fixed) return add(decode(word_t'(a), DtypeF32), decode(word_t'(b), DtypeF32));
    return '{is_nan, 1'b0, sum < 0, FractionUnit, magnitude_t'(sum < 0 ? -sum : sum)};
  endfunction

endpackage
/* verilator lint_on UNUSEDSIGNAL */
