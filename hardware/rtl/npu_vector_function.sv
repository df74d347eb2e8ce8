// The deep units of one lane. It normalizes the operands, and hands them to one of the two.
//
// The unrounded result comes DividerDepth, FunctionDepth, LogDepth or PowDepth cycles later.

module npu_vector_function import npu_isa_pkg::*, npu_float_pkg::*; (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        valid_i,
  input  primitive_e  primitive_i,
  input  logic        is_half_i,
  input  word_t [1:0] operands_i,

  output logic        valid_o,
  output number_t     result_o
);

  logic valid_q, divides, quotient_valid, function_valid;
  primitive_e primitive_q;
  number_t x_q, y_q, quotient, function_result;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) valid_q <= 1'b0;
    else valid_q <= valid_i;
  end

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      primitive_q <= primitive_i;
      x_q <= normalized(decode(operands_i[0], is_half_i ? DtypeF16 : DtypeF32));
      y_q <= normalized(decode(operands_i[1], is_half_i ? DtypeF16 : DtypeF32));
    end
  end

  assign divides = primitive_q inside {PrimitiveDiv, PrimitiveSqrt};

  npu_float_divider u_divider (
    .clk_i,
    .rst_ni,
    .valid_i (valid_q && divides),
    .root_i  (primitive_q == PrimitiveSqrt),
    .a_i     (x_q),
    .b_i     (y_q),
    .valid_o (quotient_valid),
    .result_o(quotient)
  );

  npu_float_function u_function (
    .clk_i,
    .rst_ni,
    .valid_i    (valid_q && !divides),
    .primitive_i(primitive_q),
    .x_i        (x_q),
    .y_i        (y_q),
    .valid_o    (function_valid),
    .result_o   (function_result)
  );

  assign valid_o = quotient_valid || function_valid;
  assign result_o = quotient | function_result;

endmodule
