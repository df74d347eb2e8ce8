// The write-back path: turns sums into INT8 or FP16 values, as `arithmetic.write_back` does.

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

  write_back_t steps;
  logic is_fixed;

  assign steps = op_i.write_back;
  assign is_fixed = op_i.dtype == DtypeI8;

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

  logic [ArrayWidth-1:0][15:0] results;

  for (genvar i = 0; i < ArrayWidth; i++) begin : gen_lanes
    npu_write_back_lane u_lane (
      .clk_i,
      .steps_i         (steps),
      .is_fixed_i      (is_fixed),
      .has_residual_i  (steps.residual.present && op_i.residual.present),
      .residual_dtype_i(op_i.residual_dtype),
      .rounded_scale_i (rounded_scale_q),
      .residual_scale_i(residual_scale_q),
      .low_i           (low_q),
      .high_i          (high_q),
      .stages_i,
      .sum_i           (sums_i[i]),
      .parameters_i    (parameters_i[i]),
      .residual_i      (op_i.residual_dtype == DtypeF16 ? residuals_i[16*i+:16]
                                                        : 16'(residuals_i[8*i+:8])),
      .result_o        (results[i])
    );
  end

  always_comb begin
    values_o = results;
    if (stages_i[DrainCycles-1] && is_fixed) begin
      for (int i = 0; i < ArrayWidth; i++) begin
        values_o[8*i+:8] = op_i.table_.present ? table_i[results[i][7:0]^8'h80] : results[i][7:0];
      end
    end
  end

  logic unused_fields;
  assign unused_fields = ^op_i;

endmodule
