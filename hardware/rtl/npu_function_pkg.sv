// The stages of the function unit, which follow dialects/functions.py to the bit.

/* verilator lint_off UNUSEDSIGNAL */
package npu_function_pkg;
  import npu_isa_pkg::*, npu_float_pkg::*, npu_cubics_pkg::*;

  localparam int ProductBits = 96;
  localparam int Dropped = 14;  // from a result of 62 bits
  localparam logic [SingleBits-1:0] Unity = 1 << SingleBits - 1;

  // What is known of the result beforehand. Each flag overrides those after it.
  typedef struct packed {
    primitive_e operation;
    logic       returned;  // this is the second pass
    logic       nan;
    logic       infinite;
    logic       zero;
    logic       sign;
  } verdict_t;

  typedef struct packed {
    logic                 sign;
    exponent_t            exponent;
    logic [Ln2Bits-1:0]   magnitude;
  } factor_t;

  typedef struct packed {
    verdict_t               verdict;
    factor_t                x;
    factor_t                y;
    exponent_t              exponent;  // of the product
    logic [ProductBits-1:0] product;
  } reduced_t;

  typedef struct packed {
    verdict_t                  verdict;
    factor_t                   y;  // what a logarithm will be multiplied by
    row_t                      row;
    logic [OffsetBits-1:0]     offset;
    logic signed [AngleBits:0] factor;
    exponent_t                 exponent;  // of the factor; for a logarithm, its whole part
  } position_t;

  typedef struct packed {
    verdict_t           verdict;
    factor_t            y;
    exponent_t          exponent;
    logic signed [63:0] value;
  } logarithm_t;

  function automatic factor_t factor_of(number_t x);
    return '{x.sign, x.exponent, Ln2Bits'(x.magnitude[SingleBits-1:0])};
  endfunction

  // The special cases of IEEE 754's pow.
  function automatic verdict_t judge_power(number_t x, number_t y);
    logic is_unit = x.exponent == -10'sd23 && x.magnitude[SingleBits-1:0] == Unity;
    logic [4:0] places = y.exponent > 0 ? '0 : y.exponent < -24 ? 5'd24 : 5'(-y.exponent);
    logic is_whole = (y.magnitude[31:0] & ~({32{1'b1}} << places)) == '0;
    logic is_one = is_unit && !x.sign || is_zero(y);
    logic is_extreme = (is_zero(x) || x.infinite || y.infinite) && !is_unit && !is_one;
    logic has_no_root = x.sign && !is_zero(x) && !x.infinite && !is_whole;
    return '{
        operation: PrimitivePow,
        returned: 1'b0,
        nan: (x.nan || y.nan || has_no_root) && !is_one,
        infinite: is_extreme && (x.exponent >= -10'sd23) != y.sign,
        zero: is_extreme,
        sign: x.sign && is_whole && y.exponent <= 0 && y.magnitude[6'(places)]
    };
  endfunction

  function automatic verdict_t judge(primitive_e operation, number_t x, number_t y);
    /* verilator no_inline_task */
    verdict_t verdict = '{operation: operation, nan: x.nan, default: '0};
    case (operation)
      PrimitiveExp: {verdict.infinite, verdict.zero} = {x.infinite && !x.sign, x.infinite};
      PrimitiveLog: begin
        verdict.nan |= x.sign && !is_zero(x);
        verdict.infinite = x.infinite || is_zero(x);
        verdict.sign = is_zero(x);
      end
      PrimitivePow: verdict = judge_power(x, y);
      PrimitiveSin: {verdict.nan, verdict.sign} = {x.nan || x.infinite, x.sign};
      PrimitiveCos: verdict.nan |= x.infinite;
      default: verdict.sign = x.sign;
    endcase
    return verdict;
  endfunction

  // Stage 1, before the product: `product` holds the multiplier of `x`.
  function automatic reduced_t entering(primitive_e operation, number_t x, number_t y);
    reduced_t job = '{judge(operation, x, y), factor_of(x), factor_of(y), '0, '0};
    case (operation)
      PrimitiveExp: begin
        job.product = x.sign ? -ProductBits'(Log2E) : ProductBits'(Log2E);
        job.exponent = x.exponent - exponent_t'(Log2EBits);
      end
      PrimitiveSin, PrimitiveCos: begin  // whole turns overflow
        job.product = ProductBits'(Turn >> 9'(exponent_t'(GreatestExponent) - x.exponent));
      end
      PrimitiveLog: job.y = '{1'b0, -exponent_t'(Ln2Bits), Ln2};
      default: begin
        job.product = ProductBits'(1) << 32;
        job.exponent = x.exponent - 10'sd32;
      end
    endcase
    return job;
  endfunction

  function automatic reduced_t returning(logarithm_t logarithm);
    logic signed [ProductBits-1:0] value = ProductBits'(signed'(logarithm.value[LogarithmBits:0]));
    reduced_t job = '{logarithm.verdict, logarithm.y, '0, '0, logarithm.y.sign ? -value : value};
    job.verdict.returned = 1'b1;
    job.exponent = logarithm.exponent + logarithm.y.exponent;
    return job;
  endfunction

  function automatic reduced_t multiplied(reduced_t job);
    job.product *= ProductBits'(job.x.magnitude);
    return job;
  endfunction

  function automatic logic gives_logarithm(verdict_t verdict);
    return verdict.operation inside {PrimitiveLog, PrimitivePow} && !verdict.returned;
  endfunction

  // Stage 2. A result that needs no cubic takes the row whose value is 1.
  function automatic position_t located(reduced_t job);
    localparam logic signed [63:0] Limit = 64'(PowerLimit) << PowerBits;
    exponent_t excess = -job.exponent - exponent_t'(PowerBits);
    logic [5:0] shift = excess < 0 ? '0 : excess > 63 ? '1 : excess[5:0];
    logic signed [63:0] fixed = signed'(job.product[63:0]) >>> shift;
    logic [1:0] quarter = job.product[95:94] + 2'(job.verdict.operation == PrimitiveCos);
    logic [61:0] angle = quarter[0] ? ~job.product[93:32] : job.product[93:32];
    logic [5:0] dropped = bit_length(magnitude_t'(angle[61:AngleBits]));
    logic is_low = job.x.magnitude[22] == 1'b0;
    logic [24:0] f = 25'(job.x.magnitude) << is_low;
    logic is_tanh = job.verdict.operation == PrimitiveTanh;
    logic [33:0] place = '0;  // in rows from `row`
    position_t at = '{job.verdict, job.y, OneRow, '0, 31'(job.x.magnitude), job.x.exponent};
    if (gives_logarithm(job.verdict)) begin
      at.row = Log2Row;
      place = 34'({24'(f - 25'hc0_0000), 8'b0});
      at.factor = 31'(f) - 31'h100_0000;
      at.exponent = job.x.exponent + exponent_t'(SingleBits) - exponent_t'(is_low);
    end else if (job.verdict.operation inside {PrimitiveExp, PrimitivePow}) begin
      fixed = fixed > Limit ? Limit : fixed < -Limit ? -Limit : fixed;
      at.row = Exp2Row;
      place = 34'(fixed[PowerBits-1:0]);
      at.factor = 31'(Unity);
      at.exponent = exponent_t'(fixed >>> PowerBits) - 10'sd23;
    end else if (job.verdict.operation inside {PrimitiveTanh, PrimitiveErf}) begin
      if (fixed[63:OffsetBits] < (is_tanh ? 38'(TanhRows) : 38'(ErfRows))) begin
        at.row = is_tanh ? TanhRow : ErfRow;
        place = fixed[33:0];
      end else begin
        at.factor = 31'(Unity);
        at.exponent = -10'sd23;
      end
    end else if (job.verdict.operation == PrimitiveCos ||
                 job.x.exponent >= exponent_t'(SmallAngleExponent)) begin
      at.verdict.sign ^= quarter[1];
      at.row = SineRow;
      place = 34'(angle[61:32]);
      at.factor = 31'(AngleBits'(angle >> dropped));
      at.exponent = exponent_t'(dropped) - 10'sd62;
    end
    at.row += row_t'(place[33:OffsetBits]);
    at.offset = place[OffsetBits-1:0];
    return at;
  endfunction

  // Stages 3 to 5: each product is rounded down.
  function automatic longint times_offset(longint value, position_t at);
    return value * signed'(64'(at.offset)) >>> OffsetBits;
  endfunction

  function automatic logarithm_t leading(logarithm_t total);
    logic [63:0] size = total.value < 0 ? -total.value : total.value;
    logic [5:0] dropped = bit_length(magnitude_t'(size[63:LogarithmBits]));
    total.value >>>= dropped;
    total.exponent = exponent_t'(dropped) - exponent_t'(CubicBits + SingleBits);
    return total;
  endfunction

  function automatic number_t result_of(verdict_t verdict, exponent_t exponent, longint value);
    /* verilator no_inline_task */
    logic [63:0] size = value < 0 ? -value : value;
    magnitude_t magnitude = size[Dropped+:ExactBits] | magnitude_t'(size[Dropped-1:0] != '0);
    return '{
        nan: verdict.nan,
        infinite: verdict.infinite,
        sign: verdict.sign || value < 0 && !verdict.infinite && !verdict.zero,
        exponent: exponent + exponent_t'(Dropped),
        magnitude: verdict.zero ? '0 : magnitude
    };
  endfunction

endpackage
/* verilator lint_on UNUSEDSIGNAL */
