// The INT8 multipliers and their adder trees, with two blocks of weights: one in use, one loading.
//
// A convolution gives the product of one vector with each row of weights. A depthwise pass has a
// vector and a row for each tap, and sums over the taps, lane by lane.

module npu_mac_array import npu_isa_pkg::*, npu_pkg::*; (
  input  logic                             clk_i,

  input  logic                             load_i,
  input  count_t                           load_row_i,
  input  activations_t                     weights_i,
  input  logic                             swap_i,

  input  logic                             valid_i,
  input  logic                             is_depthwise_i,
  input  activations_t [ArrayDepthwiseTaps-1:0] vectors_i,
  output sums_t                            sums_o  // in the next cycle
);

  localparam int unsigned Rows = larger(ArrayWidth, ArrayDepthwiseTaps);

  activations_t [Rows-1:0] loading_q, weights_q;

  always_ff @(posedge clk_i) begin
    if (swap_i) weights_q <= loading_q;
    if (load_i) loading_q[load_row_i] <= weights_i;
  end

  logic [ArrayWidth-1:0][31:0] filter_sums;
  logic [ArrayDepth-1:0][31:0] lane_sums;
  logic was_depthwise_q;

  for (genvar filter = 0; filter < ArrayWidth; filter++) begin : gen_filters
    npu_dot_product #(.Terms(ArrayDepth)) u_sum (
      .clk_i,
      .valid_i(valid_i && !is_depthwise_i),
      .a_i    (weights_q[filter]),
      .b_i    (vectors_i[0]),
      .sum_o  (filter_sums[filter])
    );
  end

  for (genvar lane = 0; lane < ArrayDepth; lane++) begin : gen_lanes
    logic [ArrayDepthwiseTaps-1:0][7:0] weights, values;

    for (genvar tap = 0; tap < ArrayDepthwiseTaps; tap++) begin : gen_taps
      assign weights[tap] = weights_q[tap][lane];
      assign values[tap]  = vectors_i[tap][lane];
    end

    npu_dot_product #(.Terms(ArrayDepthwiseTaps)) u_sum (
      .clk_i,
      .valid_i(valid_i && is_depthwise_i),
      .a_i    (weights),
      .b_i    (values),
      .sum_o  (lane_sums[lane])
    );
  end

  always_ff @(posedge clk_i) begin
    if (valid_i) was_depthwise_q <= is_depthwise_i;
  end

  assign sums_o = was_depthwise_q ? sums_t'(lane_sums) : sums_t'(filter_sums);

endmodule
