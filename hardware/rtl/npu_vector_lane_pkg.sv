// What a lane of the vector engine computes in its first stage.

/* verilator lint_off UNUSEDSIGNAL */
package npu_vector_lane_pkg;
  import npu_isa_pkg::*, npu_float_pkg::*;

  // What each lane does. PrimitiveInput copies its first operand.
  typedef struct packed {
    primitive_e        operation;
    logic              is_slow;  // it takes both of the lane's stages
    logic              wraps;    // an integer sum does not saturate
    dtype_e            dtype;
    dtype_e      [1:0] sources;  // a third operand has the type of the second
    zero_point_t [1:0] zero_points;
  } control_t;

  function automatic logic is_slow(control_t control);
    logic changes_type = control.dtype != control.sources[0];
    case (control.operation)
      PrimitiveInput:                 return 1'b0;
      PrimitiveConvert, PrimitiveMul: return 1'b1;
      PrimitiveMin, PrimitiveMax:     return is_float(control.dtype) && changes_type;
      default:                        return is_float(control.dtype);
    endcase
  endfunction

  function automatic word_t at_once(control_t control, word_t a, word_t b);
    /* verilator no_inline_task */
    logic signed [33:0] x = 34'(integer_of(a, control.sources[0]));
    logic signed [33:0] y = 34'(integer_of(b, control.sources[1]));
    logic signed [33:0] exact = control.operation == PrimitiveAdd ? x + y : x - y;
    logic signed [8:0] distance = (exact < 0 ? -exact[8:0] : exact[8:0]) - 9'd128;
    if (control.operation == PrimitiveInput) return a;
    if (is_float(control.dtype)) begin
      return extreme(a, b, float_type(control.dtype), control.operation == PrimitiveMin);
    end
    case (control.operation)
      PrimitiveMin:      exact = exact < 0 ? x : y;
      PrimitiveMax:      exact = exact < 0 ? y : x;
      PrimitiveDistance: exact = 34'(distance);
      default: ;
    endcase
    return control.wraps ? exact[31:0] : saturated(35'(exact), control.dtype);
  endfunction

  // A conversion, or `mul`. Two INT32 factors of over 24 bits are sure to saturate.
  function automatic number_t product_of(control_t control, word_t a, word_t b);
    /* verilator no_inline_task */
    logic converts = control.operation == PrimitiveConvert;
    dtype_e source = control.sources[0];
    logic signed [16:0] centred = 17'(integer_of(a, source)) - 17'(control.zero_points[0]);
    number_t x = decode(a, source);
    number_t y = decode(b, converts ? float_type(control.sources[1]) : source);
    number_t first = x, second = y;
    if (source inside {DtypeI8, DtypeI16}) begin
      first = from_integer(33'(centred));
    end else if (source == DtypeI32 && converts) begin
      first = to_single_precision(x);
    end else if (source == DtypeI32 && y.magnitude[31:SingleBits] != '0) begin
      first = y;
      second = x;
      first.infinite = x.magnitude[31:SingleBits] != '0;
    end
    return multiply(first, second);
  endfunction

  // Any other slow step. All have float operands.
  function automatic number_t unrounded(control_t control, word_t a, word_t b, word_t c);
    /* verilator no_inline_task */
    dtype_e source = float_type(control.sources[0]);
    number_t x = decode(a, source);
    number_t y = decode(control.operation == PrimitiveSelect && is_zero(x) ? c : b,
                        float_type(control.sources[1]));
    logic is_below = rank(a, source) < rank(b, source);
    logic is_ordered = !x.nan && !y.nan;
    logic are_zeros = is_zero(x) && is_zero(y);
    y.sign ^= control.operation == PrimitiveSub;
    case (control.operation)
      PrimitiveAdd, PrimitiveSub: x = add(x, y);
      PrimitiveMin:   if (y.nan || !x.nan && !is_below) x = y;
      PrimitiveMax:   if (y.nan || !x.nan && is_below) x = y;
      PrimitiveLess:  x = from_integer(33'(is_ordered && is_below && !are_zeros));
      PrimitiveEqual: x = from_integer(33'(is_ordered && (x == y || are_zeros)));
      PrimitiveRound: if (x.exponent < 0) x = shortened(x, -x.exponent);
      PrimitiveNeg:   x.sign = !x.sign;
      PrimitiveAbs:   x.sign = 1'b0;
      default:        x = y;
    endcase
    return x;
  endfunction

endpackage
/* verilator lint_on UNUSEDSIGNAL */
