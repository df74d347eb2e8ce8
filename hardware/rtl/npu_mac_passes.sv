// Lists the passes of a `conv` or `depthwise`: one for each block of weights.
//
// A convolution goes through its filters, kernel rows, taps and channels, outermost first. Where
// the taps of a row lie side by side, they and their channels are one run. A depthwise convolution
// goes through its channels, kernel rows, and groups of taps.

module npu_mac_passes import npu_isa_pkg::*, npu_pkg::*; (
  input  logic  clk_i,
  input  logic  rst_ni,

  input  logic  start_i,
  input  conv_t op_i,
  input  logic  is_depthwise_i,
  input  logic  spans_i,

  output logic  valid_o,
  output pass_t pass_o,
  input  logic  next_i
);

  window_t window;
  size_t channels;
  address_t row_stride, column_stride, chunk_stride;

  assign window = op_i.window;
  assign channels = op_i.extent[2];
  assign row_stride = op_i.input_.strides.items[0];
  assign column_stride = op_i.input_.strides.items[1];
  assign chunk_stride = is_blocked(op_i.input_) ? op_i.input_.strides.items[2] : ArrayDepth;

  // Worked out at the start.
  size_t run_q;  // the bytes that a convolution cuts into vectors
  address_t weight_stride_q, row_step_q, tap_step_q, left_q;

  // Where the loops are.
  size_t first_sum_q, kernel_row_q, tap_q, chunk_q;
  address_t block_weights_q, weights_q, block_input_q, row_input_q, tap_input_q, input_q;
  address_t row_q, tap_column_q, column_q;

  localparam int unsigned Taps = ArrayDepthwiseTaps;

  count_t sums, taps, bytes;
  int unsigned block_sums, group;
  logic ends_tap, ends_row, ends_block;

  assign block_sums = is_depthwise_i ? ArrayDepth : ArrayWidth;
  assign group = is_depthwise_i ? Taps : 1;
  assign sums = count_t'(smaller(block_sums, 32'(op_i.filters) - 32'(first_sum_q)));
  assign taps = count_t'(smaller(group, 32'(window.kernel[1]) - 32'(tap_q)));
  assign bytes = is_depthwise_i ? sums : count_t'(smaller(ArrayDepth, 32'(run_q) - 32'(chunk_q)));

  assign ends_tap = is_depthwise_i || chunk_q + size_t'(bytes) == run_q;
  assign ends_row = ends_tap && (spans_i || tap_q + size_t'(taps) == window.kernel[1]);
  assign ends_block = ends_row && kernel_row_q + 1'b1 == window.kernel[0];

  assign pass_o = '{
      weights: weights_q,
      weight_stride: weight_stride_q,
      input_: input_q,
      tap_step: tap_step_q,
      row: row_q,
      column: column_q,
      sums_address: op_i.sums.address + address_t'(first_sum_q) * SumBytes,
      sums: sums,
      taps: taps,
      bytes: bytes,
      adds: op_i.accumulate || {kernel_row_q, tap_q, chunk_q} != '0
  };

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) valid_o <= 1'b0;
    else if (start_i) valid_o <= 1'b1;
    else if (next_i && ends_block && first_sum_q + size_t'(sums) == op_i.filters) valid_o <= 1'b0;
  end

  always_ff @(posedge clk_i) begin
    automatic address_t place, column;
    automatic size_t row_bytes, filter_bytes;
    if (start_i) begin
      row_bytes = window.kernel[1] * channels;
      run_q <= spans_i ? row_bytes : channels;
      filter_bytes = window.kernel[0] * row_bytes;
      weight_stride_q <= is_depthwise_i ? address_t'(channels) : address_t'(filter_bytes);
      row_step_q <= row_stride * address_t'(window.dilation[0]);
      tap_step_q <= column_stride * address_t'(window.dilation[1]);
      column = -address_t'(window.pad[1]) * (spans_i ? address_t'(channels) : 1);
      place = op_i.input_.address - row_stride * address_t'(window.pad[0]) -
              column_stride * address_t'(window.pad[1]);
      {first_sum_q, kernel_row_q, tap_q, chunk_q} <= '0;
      {block_weights_q, weights_q} <= {2{op_i.weights.address}};
      {block_input_q, row_input_q, tap_input_q, input_q} <= {4{place}};
      {left_q, tap_column_q, column_q} <= {3{column}};
      row_q <= -address_t'(window.pad[0]);
    end else if (next_i && valid_o) begin
      weights_q <= weights_q + (is_depthwise_i ? weight_stride_q * Taps : address_t'(bytes));
      if (!ends_tap) begin
        chunk_q <= chunk_q + size_t'(ArrayDepth);
        input_q <= input_q + chunk_stride;
        if (spans_i) column_q <= column_q + ArrayDepth;
      end else if (!ends_row) begin
        place = tap_input_q + (is_depthwise_i ? tap_step_q * Taps : tap_step_q);
        column = tap_column_q + address_t'(window.dilation[1]) * group;
        {tap_q, chunk_q} <= {tap_q + size_t'(group), size_t'(0)};
        {tap_input_q, input_q} <= {2{place}};
        {tap_column_q, column_q} <= {2{column}};
      end else if (!ends_block) begin
        place = row_input_q + row_step_q;
        if (is_depthwise_i) weights_q <= weights_q + weight_stride_q * address_t'(taps);
        {kernel_row_q, tap_q, chunk_q} <= {kernel_row_q + 1'b1, size_t'(0), size_t'(0)};
        {row_input_q, tap_input_q, input_q} <= {3{place}};
        {tap_column_q, column_q} <= {2{left_q}};
        row_q <= row_q + address_t'(window.dilation[0]);
      end else begin
        place = block_weights_q + (is_depthwise_i ? ArrayDepth : weight_stride_q * ArrayWidth);
        {block_weights_q, weights_q} <= {2{place}};
        place = block_input_q + (is_depthwise_i ? chunk_stride : 0);
        {block_input_q, row_input_q, tap_input_q, input_q} <= {4{place}};
        first_sum_q <= first_sum_q + size_t'(sums);
        {kernel_row_q, tap_q, chunk_q} <= '0;
        {tap_column_q, column_q} <= {2{left_q}};
        row_q <= -address_t'(window.pad[0]);
      end
    end
  end

  logic unused_fields;
  assign unused_fields = ^{op_i, window.stride};

endmodule
