// Arithmetic on the machine's number types, as docs/arithmetic.md defines it.
//
// A value is decoded, computed with exactly, and rounded as it is encoded again:
//   to_single(multiply(decode(a, DtypeF32), decode(b, DtypeF16)))
// A pipeline puts its registers between these calls.

/* verilator lint_off UNUSEDSIGNAL */
package npu_float_pkg;
  import npu_isa_pkg::*;

  localparam int SingleBits = 24;  // significant ones
  localparam int SingleLeast = -149;  // the exponent of the least subnormal
  localparam int HalfBits = 11;
  localparam int HalfLeast = -24;
  localparam int ExactBits = 48;

  typedef logic [31:0] word_t;  // a stored value of any type, in the low bits
  typedef logic signed [7:0] zero_point_t;
  typedef logic signed [9:0] exponent_t;
  typedef logic [ExactBits-1:0] magnitude_t;

  // The magnitude times two to the exponent. It may have leading zeros. Where bits were dropped,
  // the lowest stands for all of them: it is sticky. `nan` overrides `infinite`, and both the rest.
  typedef struct packed {
    logic       nan;
    logic       infinite;
    logic       sign;
    exponent_t  exponent;
    magnitude_t magnitude;
  } number_t;

  function automatic logic is_float(dtype_e dtype);
    return dtype == DtypeF32 || dtype == DtypeF16;
  endfunction

  // For a type that is known to be a float: synthesis then leaves out the integers.
  function automatic dtype_e float_type(dtype_e dtype);
    return dtype == DtypeF16 ? DtypeF16 : DtypeF32;
  endfunction

  function automatic logic is_zero(number_t x);
    return !x.nan && !x.infinite && x.magnitude == '0;
  endfunction

  // It isolates the leading one, and each bit of its place is then a wide OR.
  function automatic logic [5:0] bit_length(magnitude_t magnitude);
    /* verilator no_inline_task */
    logic [63:0] ones = {15'b0, magnitude, 1'b1};
    for (int shift = 1; shift < 64; shift *= 2) ones |= ones >> shift;
    ones &= ~(ones >> 1);
    return {|(ones & {1{64'hffffffff00000000}}), |(ones & {2{32'hffff0000}}),
            |(ones & {4{16'hff00}}), |(ones & {8{8'hf0}}), |(ones & {16{4'hc}}),
            |(ones & {32{2'h2}})};
  endfunction

  // The magnitude without so many of its lowest bits, and then whether to round that up: to the
  // nearest, and ties to even. If `excess` is negative, it gains bits.
  function automatic logic [ExactBits:0] cut(magnitude_t magnitude, exponent_t excess);
    /* verilator no_inline_task */
    magnitude_t kept;
    logic half, more;
    if (excess < 0) return {magnitude << 5'(-excess), 1'b0};
    if (excess[9:6] != '0) return '0;
    {kept, half} = {magnitude, 1'b0} >> excess[5:0];
    more = |({magnitude, 1'b0} & ~({(ExactBits + 1) {1'b1}} << excess[5:0]));
    return {kept, half && (more || kept[0])};
  endfunction

  // The magnitude in whole units of two to `unit`.
  function automatic magnitude_t in_units(number_t x, exponent_t unit);
    logic [ExactBits:0] parts = cut(x.magnitude, unit - x.exponent);
    return parts[ExactBits:1] + magnitude_t'(parts[0]);
  endfunction

  // It keeps at most 32 bits. Rounding up may add one.
  function automatic number_t shortened(number_t x, exponent_t excess);
    logic [ExactBits:0] parts = cut(x.magnitude, excess);
    logic [32:0] kept = parts[33:1] + 33'(parts[0]);
    return '{x.nan, x.infinite, x.sign, x.exponent + excess, magnitude_t'(kept)};
  endfunction

  // To so many significant `bits`, the last of which is worth at least two to `least`.
  function automatic number_t rounded(number_t x, int bits, int least);
    /* verilator no_inline_task */
    exponent_t too_long = exponent_t'(bit_length(x.magnitude)) - exponent_t'(bits);
    exponent_t too_fine = exponent_t'(least) - x.exponent;
    number_t y = shortened(x, x.magnitude == '0 || too_fine > too_long ? too_fine : too_long);
    y.magnitude &= ~({ExactBits{1'b1}} << bits + 1);
    return y;
  endfunction

  //////////////
  // Decoding //
  //////////////

  function automatic logic signed [32:0] integer_of(word_t word, dtype_e dtype);
    case (dtype)
      DtypeI8:  return 33'(signed'(word[7:0]));
      DtypeI16: return 33'(signed'(word[15:0]));
      default:  return 33'(signed'(word));
    endcase
  endfunction

  function automatic number_t from_integer(logic signed [32:0] value);
    /* verilator no_inline_task */
    word_t magnitude = word_t'(value < 0 ? -value : value);
    return '{sign: value < 0, magnitude: magnitude_t'(magnitude), default: '0};
  endfunction

  // A float of either type gets a magnitude of SingleBits, and a zero the least exponent.
  function automatic number_t decode(word_t word, dtype_e dtype);
    /* verilator no_inline_task */
    logic is_half = dtype == DtypeF16;
    logic [7:0] biased = is_half ? 8'(word[14:10]) : word[30:23];
    logic [22:0] fraction = is_half ? {word[9:0], 13'b0} : word[22:0];
    logic is_top = biased == (is_half ? 8'd31 : 8'd255);
    number_t x;
    if (!is_float(dtype)) return from_integer(integer_of(word, dtype));
    x.nan = is_top && fraction != '0;
    x.infinite = is_top && fraction == '0;
    x.sign = is_half ? word[15] : word[31];
    x.magnitude = magnitude_t'({biased != '0, fraction});
    x.exponent = exponent_t'({biased[7:1], biased[0] || biased == '0}) - 10'sd150;
    if (is_half && word[14:0] != '0) x.exponent += 10'sd112;
    return x;
  endfunction

  // An integer, as float32 holds it.
  function automatic number_t to_single_precision(number_t x);
    /* verilator no_inline_task */
    number_t y = shortened(x, exponent_t'(bit_length(magnitude_t'(x.magnitude[31:SingleBits]))));
    y.magnitude = magnitude_t'(y.magnitude[SingleBits:0]);
    return y;
  endfunction

  // A decoded float with no leading zeros.
  function automatic number_t normalized(number_t x);
    /* verilator no_inline_task */
    logic [SingleBits-1:0] magnitude = x.magnitude[SingleBits-1:0];
    logic [4:0] zeros = 5'(SingleBits) - 5'(bit_length(magnitude_t'(magnitude)));
    magnitude <<= zeros;
    return '{x.nan, x.infinite, x.sign, x.exponent - exponent_t'(zeros), magnitude_t'(magnitude)};
  endfunction

  ///////////////
  // Computing //
  ///////////////

  // Of decoded floats.
  function automatic number_t add(number_t a, number_t b);
    /* verilator no_inline_task */
    localparam int Guard = HalfBits + 3;  // a subnormal half has leading zeros
    localparam int Bits = SingleBits + Guard;
    number_t high = a.exponent < b.exponent ? b : a;
    number_t low = a.exponent < b.exponent ? a : b;
    exponent_t apart = high.exponent - low.exponent;
    logic [5:0] shift = apart > 63 ? '1 : apart[5:0];
    logic [Bits-1:0] upper = {high.magnitude[SingleBits-1:0], Guard'(0)};
    logic [Bits-1:0] lower = {low.magnitude[SingleBits-1:0], Guard'(0)};
    number_t sum;
    lower = lower >> shift | Bits'(|(lower & ~({Bits{1'b1}} << shift)));
    sum.nan = a.nan || b.nan || a.infinite && b.infinite && a.sign != b.sign;
    sum.infinite = a.infinite || b.infinite;
    sum.exponent = high.exponent - exponent_t'(Guard);
    sum.sign = upper == lower ? a.sign && b.sign : upper > lower ? high.sign : low.sign;
    if (sum.infinite) sum.sign = a.infinite ? a.sign : b.sign;
    if (a.sign == b.sign) sum.magnitude = magnitude_t'(upper) + magnitude_t'(lower);
    else sum.magnitude = magnitude_t'({upper > lower ? upper - lower : lower - upper});
    return sum;
  endfunction

  // The magnitude of `a` has up to 32 bits, and that of `b` SingleBits.
  function automatic number_t multiply(number_t a, number_t b);
    /* verilator no_inline_task */
    logic [ExactBits+7:0] whole = a.magnitude[31:0] * b.magnitude[SingleBits-1:0];
    number_t product;
    product.nan = a.nan || b.nan || a.infinite && is_zero(b) || b.infinite && is_zero(a);
    product.infinite = a.infinite || b.infinite;
    product.sign = a.sign != b.sign;
    product.exponent = a.exponent + b.exponent;
    product.magnitude = whole[ExactBits-1:0];
    if (whole[ExactBits+:8] != '0) begin
      product.exponent += 10'sd8;
      product.magnitude = whole[8+:ExactBits] | magnitude_t'(whole[7:0] != '0);
    end
    return product;
  endfunction

  // An integer that sorts as the value does, with -0 below 0.
  function automatic logic signed [31:0] rank(word_t word, dtype_e dtype);
    word_t extended = word_t'(integer_of(word, dtype == DtypeF16 ? DtypeI16 : dtype));
    return is_float(dtype) && extended[31] ? extended ^ 32'h7fffffff : extended;
  endfunction

  function automatic word_t quiet_nan(dtype_e dtype);
    return dtype == DtypeF16 ? 32'h7e00 : 32'h7fc00000;
  endfunction

  // The greater of two values or, with `least`, the lesser. NaN wins.
  function automatic word_t extreme(word_t a, word_t b, dtype_e dtype, logic least);
    /* verilator no_inline_task */
    number_t x = decode(a, dtype), y = decode(b, dtype);
    if (x.nan || y.nan) return quiet_nan(dtype);
    return rank(a, dtype) < rank(b, dtype) == least ? a : b;
  endfunction

  //////////////
  // Encoding //
  //////////////

  function automatic number_t as_single(number_t x);
    return rounded(x, SingleBits, SingleLeast);
  endfunction

  // Of a number `as_single`. The leading one adds to the exponent's field, and so does a carry out
  // of the rounding.
  function automatic word_t single_bits(number_t x);
    logic [32:0] size = {x.exponent - exponent_t'(SingleLeast), 23'b0} + 33'(x.magnitude[24:0]);
    if (x.nan) return quiet_nan(DtypeF32);
    return {x.sign, x.infinite || size[32:23] >= 10'hff ? 31'h7f800000 : size[30:0]};
  endfunction

  function automatic word_t half_bits(number_t x);
    /* verilator no_inline_task */
    localparam exponent_t Normal = exponent_t'(SingleBits - HalfBits);
    exponent_t too_fine = exponent_t'(HalfLeast) - x.exponent;
    logic is_subnormal = too_fine > Normal;
    logic [ExactBits:0] parts = cut(x.magnitude, is_subnormal ? {1'b0, too_fine[8:0]} : Normal);
    logic [19:0] size = {is_subnormal ? '0 : Normal - too_fine, 10'b0} + 20'(parts[12:1]) +
                        20'(parts[0]);
    if (x.nan) return quiet_nan(DtypeF16);
    return word_t'({x.sign, x.infinite || size[19:10] >= 10'h1f ? 15'h7c00 : size[14:0]});
  endfunction

  function automatic word_t to_single(number_t x);
    /* verilator no_inline_task */
    return single_bits(as_single(x));
  endfunction

  function automatic word_t to_half(word_t single);
    return half_bits(decode(single, DtypeF32));
  endfunction

  function automatic word_t saturated(logic signed [34:0] value, dtype_e dtype);
    word_t most = dtype == DtypeI8 ? 32'h7f : dtype == DtypeI16 ? 32'h7fff : 32'h7fffffff;
    logic [34:0] unlike_sign = value[34] ? ~value : value;
    return (unlike_sign & ~35'(most)) == '0 ? value[31:0] : value[34] ? ~most : most;
  endfunction

  // Rounds, adds the zero point, and saturates. NaN counts as 0.
  function automatic word_t to_integer(number_t x, dtype_e dtype, zero_point_t zero_point);
    /* verilator no_inline_task */
    exponent_t room = 10'sd32 - x.exponent;
    magnitude_t beyond = room < 0 ? '1 : {ExactBits{1'b1}} << room[8:0];
    logic [ExactBits:0] parts = cut(x.magnitude, -x.exponent);
    logic [32:0] size = {1'b0, parts[32:1]};
    logic up = parts[0];
    if (x.infinite || (x.magnitude & beyond) != '0) size[32] = 1'b1;
    if (x.nan) {size, up} = '0;
    return saturated(35'(zero_point) + (35'(size) ^ {35{x.sign}}) + 35'(up != x.sign), dtype);
  endfunction

  // A number `as_single`, in any type. A fixed-point number may go to an integer as it is.
  function automatic word_t encode_rounded(number_t x, dtype_e dtype, zero_point_t zero_point);
    /* verilator no_inline_task */
    if (dtype == DtypeF32) return single_bits(x);
    return dtype == DtypeF16 ? half_bits(x) : to_integer(x, dtype, zero_point);
  endfunction

  function automatic word_t encode(number_t x, dtype_e dtype, zero_point_t zero_point,
                                   logic is_fixed);
    /* verilator no_inline_task */
    return encode_rounded(is_fixed && !is_float(dtype) ? x : as_single(x), dtype, zero_point);
  endfunction

  // An instruction's float32 constant, in another type.
  function automatic word_t constant_as(word_t single, dtype_e dtype);
    /* verilator no_inline_task */
    return encode_rounded(decode(single, DtypeF32), dtype, '0);
  endfunction

endpackage
/* verilator lint_on UNUSEDSIGNAL */
