// The running sum or maximum of one channel. An integer's is kept less its zero point.
//
// A float sum is added in one cycle and rounded in the next, so its taps must not be back to back.

module npu_pool_total import npu_isa_pkg::*, npu_float_pkg::*, npu_pool_pkg::*; #(
  parameter bit OnlyBytes = 1'b0
) (
  input  logic        clk_i,

  input  logic        is_max_i,
  input  dtype_e      dtype_i,
  input  zero_point_t zero_point_i,

  input  logic        valid_i,
  input  logic        is_first_i,
  input  word_t       value_i,

  output total_t      total_o
);

  localparam word_t NegativeZero = 32'h8000_0000;  // adding it changes nothing

  dtype_e dtype;
  number_t sum_q;
  logic rounds_q, adds_floats;

  assign dtype = OnlyBytes ? DtypeI8 : dtype_i;
  assign adds_floats = is_float(dtype) && !is_max_i;

  always_ff @(posedge clk_i) begin
    automatic total_t centred;
    rounds_q <= valid_i && adds_floats;
    if (valid_i && adds_floats) begin
      sum_q <= add(decode(is_first_i ? NegativeZero : total_o[31:0], DtypeF32),
                   decode(value_i, float_type(dtype)));
    end else if (valid_i && is_float(dtype)) begin
      total_o <= {1'b0, is_first_i ? value_i : extreme(total_o[31:0], value_i, dtype, 1'b0)};
    end else if (valid_i) begin
      centred = integer_of(value_i, dtype) - total_t'(zero_point_i);
      if (is_first_i || is_max_i && centred > total_o) total_o <= centred;
      else if (!is_max_i) total_o <= total_o + centred;
    end else if (!OnlyBytes && rounds_q) begin
      total_o <= total_t'(to_single(sum_q));
    end
  end

endmodule
