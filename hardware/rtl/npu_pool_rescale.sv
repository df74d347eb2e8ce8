// Turns a total into a result, in four stages: decode, multiply, round, and encode.
//
// From an integer to an integer it rounds once. Otherwise each step is rounded to float32.

module npu_pool_rescale import npu_isa_pkg::*, npu_float_pkg::*, npu_pool_pkg::*; #(
  parameter bit OnlyBytes = 1'b0
) (
  input  logic        clk_i,

  input  dtype_e      total_dtype_i,
  input  dtype_e      dtype_i,
  input  zero_point_t zero_point_i,

  input  logic [3:0]  valid_i,  // of each stage
  input  total_t      total_i,
  input  number_t     multiplier_i,  // in the second stage
  output word_t       result_o
);

  dtype_e dtype;
  logic is_integer;
  number_t total_q, product_q, rounded_q;

  assign dtype = OnlyBytes ? DtypeI8 : dtype_i;
  assign is_integer = OnlyBytes || !is_float(total_dtype_i);

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) result_o <= encode_rounded(rounded_q, dtype, zero_point_i);
    if (valid_i[2]) rounded_q <= is_integer && !is_float(dtype) ? product_q : as_single(product_q);
    if (valid_i[1]) product_q <= multiply(total_q, multiplier_i);
    if (valid_i[0]) begin
      if (!is_integer) total_q <= decode(total_i[31:0], float_type(total_dtype_i));
      else if (is_float(dtype)) total_q <= to_single_precision(from_integer(total_i));
      else total_q <= from_integer(total_i);
    end
  end

endmodule
