// One lane of the vector engine.
//
// Copies, integer sums and extremes are ready in the cycle of their operands. All else is slow:
// the first stage computes it exactly, and the second rounds it, to float32 and then to its type.

module npu_vector_lane import npu_isa_pkg::*, npu_float_pkg::*, npu_vector_lane_pkg::*; #(
  parameter bit OnlyBytes = 1'b0  // it takes and gives INT8, though its factor may be any float
) (
  input  logic        clk_i,

  /* verilator lint_off UNUSEDSIGNAL */
  input  logic        valid_i,
  input  control_t    control_i,
  input  word_t [2:0] operands_i,
  output word_t       fast_o,

  input  logic        function_valid_i,  // a function's result takes the place of the first stage
  input  number_t     function_i,

  input  logic        second_valid_i,
  input  control_t    second_control_i,
  output word_t       slow_o
  /* verilator lint_on UNUSEDSIGNAL */
);

  function automatic control_t supported(control_t control);
    if (OnlyBytes) begin
      control.dtype = DtypeI8;
      control.sources[0] = DtypeI8;
      if (control.operation != PrimitiveConvert) control.sources[1] = DtypeI8;
    end
    return control;
  endfunction

  number_t unrounded_q;
  logic multiplies;

  assign multiplies = OnlyBytes || control_i.operation inside {PrimitiveConvert, PrimitiveMul};

  always_comb begin
    fast_o = '0;
    if (valid_i && !control_i.is_slow) begin
      fast_o = at_once(supported(control_i), operands_i[0], operands_i[1]);
    end
  end

  always_ff @(posedge clk_i) begin
    if (!OnlyBytes && function_valid_i) begin
      unrounded_q <= function_i;
    end else if (valid_i && control_i.is_slow && multiplies) begin
      unrounded_q <= product_of(supported(control_i), operands_i[0], operands_i[1]);
    end else if (valid_i && control_i.is_slow) begin
      unrounded_q <= unrounded(control_i, operands_i[0], operands_i[1], operands_i[2]);
    end
  end

  always_comb begin
    slow_o = '0;
    if (second_valid_i) begin
      slow_o = encode(unrounded_q, OnlyBytes ? DtypeI8 : second_control_i.dtype,
                      second_control_i.zero_points[1], second_control_i.operation == PrimitiveMul);
    end
  end

endmodule
