// The `mac` engine: convolutions and depthwise convolutions in INT8.
//
// It works in phases. In each, one block of weights loads, a row a cycle, while the block before
// it meets every pixel. A pixel then takes four cycles: its vector is asked for, padded, and
// multiplied, and the products are added to the accumulators.

module npu_mac import npu_isa_pkg::*, npu_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  input  instruction_t  op_i,
  output logic          done_o,

  output sram_request_t act_read_o[ArrayDepthwiseTaps],
  input  activations_t  act_read_data_i[ArrayDepthwiseTaps],
  output sram_request_t weight_read_o,
  input  activations_t  weight_read_data_i,
  output sram_request_t acc_read_o,
  input  sums_t         acc_read_data_i,
  output sram_request_t acc_write_o,
  output sums_t         acc_write_data_o,

  output logic [23:0]   macs_o
);

  localparam int unsigned Taps = ArrayDepthwiseTaps;

  // The shortest phases. A sum can be read again two cycles after it was last read.
  localparam int unsigned ConvPhase = SumLanes;
  localparam int unsigned DepthwisePhase = larger(Taps, 2);
  localparam int unsigned FirstDepthwisePhase =
      larger(ArrayDepth, DepthwisePhase + MacPipelineCycles) - MacPipelineCycles;

  conv_t op;
  logic is_depthwise, spans;

  assign op = as_conv(op_i);
  assign is_depthwise = op_i.mnemonic == MnemonicDepthwise;
  assign spans = !is_depthwise && !is_blocked(op.input_) && op.window.dilation[1] == size_t'(1) &&
                 op.input_.strides.items[1] == address_t'(op.extent[2]);

  ////////////
  // Phases //
  ////////////

  pass_t loading, running;
  logic has_pass, active_q, is_first_q, window_finishes, advances;
  count_t row_q, shortest;
  address_t row_offset_q;

  npu_mac_passes u_passes (
    .clk_i,
    .rst_ni,
    .start_i,
    .op_i          (op),
    .is_depthwise_i(is_depthwise),
    .spans_i       (spans),
    .valid_o       (has_pass),
    .pass_o        (loading),
    .next_i        (advances)
  );

  assign shortest = count_t'(!is_depthwise ? ConvPhase :
                             is_first_q ? FirstDepthwisePhase : DepthwisePhase);
  assign advances = active_q && row_q + 1'b1 >= shortest && window_finishes;
  assign weight_read_o = request(has_pass && row_q < (is_depthwise ? loading.taps : loading.sums),
                                 loading.weights + row_offset_q, loading.bytes, op.weights.window);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {active_q, is_first_q, row_q, row_offset_q} <= '0;
    end else if (start_i || advances) begin
      active_q <= start_i || has_pass;
      is_first_q <= start_i;
      {row_q, row_offset_q} <= '0;
    end else if (active_q && row_q < shortest) begin
      row_q <= row_q + 1'b1;
      row_offset_q <= row_offset_q + loading.weight_stride;
    end
  end

  taps_t taps;
  logic ends_pixel;

  npu_mac_window u_window (
    .clk_i,
    .rst_ni,
    .start_i,
    .op_i        (op),
    .spans_i     (spans),
    .begin_i     (advances && has_pass),
    .pass_i      (loading),
    .read_o      (act_read_o),
    .taps_o      (taps),
    .ends_pixel_o(ends_pixel),
    .pass_o      (running),
    .finishes_o  (window_finishes)
  );

  //////////////
  // Pipeline //
  //////////////

  typedef struct packed {
    logic     valid;
    logic     adds;
    address_t address;
    count_t   sums;
    logic     swaps;
    logic     ends;
  } token_t;

  token_t read_q, padded_q, multiplied_q;
  logic loads_q;
  count_t load_row_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {read_q, padded_q, multiplied_q, loads_q, load_row_q, macs_o} <= '0;
    end else begin
      read_q <= {ends_pixel, running.adds, running.sums_address, running.sums, advances,
                 advances && !has_pass};
      padded_q <= read_q;
      multiplied_q <= padded_q;
      {loads_q, load_row_q} <= {weight_read_o.valid, row_q};
      macs_o <= !ends_pixel ? '0 :
                24'(running.bytes) * (is_depthwise ? 24'(running.taps) : 24'(running.sums));
    end
  end

  // Lanes and taps that the pass does not use get zeros, which cancel whatever weights are there.
  activations_t [Taps-1:0] vectors;

  for (genvar tap = 0; tap < Taps; tap++) begin : gen_taps
    logic arrives_q;
    logic [8*ArrayDepth-1:0] is_read_q, is_used_q;
    activations_t vector_q;

    function automatic logic [8*ArrayDepth-1:0] below(count_t bytes);
      return ~({8 * ArrayDepth{1'b1}} << 8 * bytes);
    endfunction

    always_ff @(posedge clk_i) begin
      arrives_q <= taps[tap] || (ends_pixel && tap >= running.taps);
      if (taps[tap]) begin
        is_used_q <= below(running.bytes);
        is_read_q <= act_read_o[tap].valid ?
                     below(act_read_o[tap].to) & ~below(act_read_o[tap].from) : '0;
      end else begin
        {is_used_q, is_read_q} <= '0;
      end
      if (arrives_q) begin
        vector_q <= act_read_data_i[tap] & is_read_q |
                    {ArrayDepth{op.pad_value}} & is_used_q & ~is_read_q;
      end
    end

    assign vectors[tap] = vector_q;
  end

  sums_t products;

  npu_mac_array u_array (
    .clk_i,
    .load_i        (loads_q),
    .load_row_i    (load_row_q),
    .weights_i     (weight_read_data_i),
    .swap_i        (padded_q.swaps),
    .valid_i       (padded_q.valid),
    .is_depthwise_i(is_depthwise),
    .vectors_i     (vectors),
    .sums_o        (products)
  );

  assign acc_read_o = request(padded_q.valid && padded_q.adds, padded_q.address,
                              padded_q.sums * count_t'(SumBytes), op.sums.window);
  assign acc_write_o = request(multiplied_q.valid, multiplied_q.address,
                               multiplied_q.sums * count_t'(SumBytes), op.sums.window);
  assign done_o = multiplied_q.ends;

  always_comb begin
    acc_write_data_o = products;
    if (multiplied_q.valid && multiplied_q.adds) begin
      for (int lane = 0; lane < SumLanes; lane++) acc_write_data_o[lane] += acc_read_data_i[lane];
    end
  end

  logic unused_fields;
  assign unused_fields = ^{running, multiplied_q.swaps};

endmodule
