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

  typedef logic signed [15+$clog2(larger(ArrayDepth, ArrayDepthwiseTaps)):0] total_t;

  function automatic total_t times(logic signed [7:0] a, logic signed [7:0] b);
    return total_t'(a) * total_t'(b);
  endfunction

  always_ff @(posedge clk_i) begin
    automatic total_t total;
    automatic activations_t row, vector;
    if (valid_i && is_depthwise_i) begin
      for (int lane = 0; lane < ArrayDepth; lane++) begin
        total = '0;
        for (int tap = 0; tap < ArrayDepthwiseTaps; tap++) begin
          total += times(weights_q[tap][lane], vectors_i[tap][lane]);
        end
        sums_o[lane] <= 32'(total);
      end
    end else if (valid_i) begin
      vector = vectors_i[0];
      for (int filter = 0; filter < ArrayWidth; filter++) begin
        row   = weights_q[filter];
        total = '0;
        for (int lane = 0; lane < ArrayDepth; lane++) total += times(row[lane], vector[lane]);
        sums_o[filter] <= 32'(total);
      end
    end
  end

endmodule
