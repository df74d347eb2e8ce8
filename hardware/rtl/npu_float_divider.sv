// Quotients and square roots, by restoring division: one subtraction for each bit.
//
// It takes normalized operands in any cycle, and has the unrounded result Stages - 1 cycles later.

module npu_float_divider import npu_float_pkg::*; (
  input  logic    clk_i,
  input  logic    rst_ni,

  input  logic    valid_i,
  input  logic    root_i,  // of `a_i` alone
  input  number_t a_i,
  input  number_t b_i,

  output logic    valid_o,
  output number_t result_o
);

  localparam int Stages = 4;
  localparam int Bits = SingleBits + 2;  // the first may be 0, and the last is for rounding

  typedef struct packed {
    logic            root;
    logic            nan;
    logic            infinite;
    logic            zero;
    logic            sign;
    exponent_t       exponent;
    logic [Bits-1:0] operand;  // the divisor, or the radicand's bits that are still to come
    logic [Bits:0]   remainder;
    logic [Bits-1:0] result;
  } state_t;

  function automatic state_t first_state(logic root, number_t a, number_t b);
    state_t state = '{root: root, default: '0};
    if (root) begin
      state.nan = a.nan || a.sign && !is_zero(a);
      state.infinite = a.infinite;
      state.sign = a.sign;
      state.exponent = (a.exponent + 10'sd1 >>> 1) - exponent_t'(Bits / 2 + 1);
      state.operand = Bits'(a.magnitude) << (a.exponent[0] ? 1 : 2);
    end else begin
      state.nan = a.nan || b.nan || a.infinite && b.infinite || is_zero(a) && is_zero(b);
      state.infinite = a.infinite || is_zero(b);
      state.zero = b.infinite;
      state.sign = a.sign != b.sign;
      state.exponent = a.exponent - b.exponent - exponent_t'(Bits - 1);
      state.operand = Bits'(b.magnitude) << 1;
      state.remainder = (Bits + 1)'(a.magnitude);
    end
    return state;
  endfunction

  function automatic state_t after_stage(state_t state, int stage);
    logic [Bits+2:0] partial, trial, difference;
    logic borrow;
    for (int i = stage * Bits / Stages; i < (stage + 1) * Bits / Stages; i++) begin
      partial = state.root ? {state.remainder, state.operand[Bits-1-:2]}
                           : {1'b0, state.remainder, 1'b0};
      trial = state.root ? {1'b0, state.result, 2'b01} : {3'b0, state.operand};
      {borrow, difference} = {1'b0, partial} - {1'b0, trial};
      state.remainder = (Bits + 1)'(borrow ? partial : difference);
      state.result = {state.result[Bits-2:0], !borrow};
      if (state.root) state.operand <<= 2;
    end
    return state;
  endfunction

  logic [Stages-2:0] valid_q;
  state_t first_q, second_q, third_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) valid_q <= '0;
    else valid_q <= {valid_q[Stages-3:0], valid_i};
  end

  always_ff @(posedge clk_i) begin
    if (valid_q[1]) third_q <= after_stage(second_q, 2);
    if (valid_q[0]) second_q <= after_stage(first_q, 1);
    if (valid_i) first_q <= after_stage(first_state(root_i, a_i, b_i), 0);
  end

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic number_t result_of(state_t state);
    magnitude_t magnitude = state.zero ? '0 : magnitude_t'({state.result, state.remainder != '0});
    return '{state.nan, state.infinite, state.sign, state.exponent - 10'sd1, magnitude};
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  assign valid_o = valid_q[Stages-2];

  always_comb begin
    result_o = '0;
    if (valid_o) result_o = result_of(after_stage(third_q, Stages - 1));
  end

endmodule
