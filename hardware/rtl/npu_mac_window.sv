// The window unroller: for each pixel of a pass, asks activation SRAM for its vector, or for a
// depthwise pass its taps. Bytes outside the input are not read, and the array takes the padding.
//
// Taps that would need different words of one lane are read in different rounds.

module npu_mac_window import npu_isa_pkg::*, npu_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  input  conv_t         op_i,
  input  logic          spans_i,

  input  logic          begin_i,
  input  pass_t         pass_i,

  output sram_request_t read_o[ArrayDepthwiseTaps],
  output taps_t         taps_o,     // of this round, whether they are read or are all padding
  output logic          ends_pixel_o,
  output pass_t         pass_o,     // as it stands for this pixel
  output logic          finishes_o  // with this cycle, or before
);

  localparam int unsigned Taps = ArrayDepthwiseTaps;

  typedef logic [$clog2(Taps+1)-1:0] round_t;

  // Whether runs of `bytes`, this far apart, can need different words of a lane. If the input's
  // addresses are only multiples of `unit`, they may lie anywhere in their words.
  function automatic logic clash(int distance, int bytes, int unit);
    int reach = ((bytes + unit - 1) & -unit) + SramLaneBytes - unit;
    int unsigned apart = distance < 0 ? -distance : distance;
    int beyond = int'(apart % RowBytes);
    return (apart >= RowBytes && beyond < reach) || int'(RowBytes) - beyond < reach;
  endfunction

  // Each tap gets the first round that has no earlier tap with which it clashes.
  function automatic round_t [Taps-1:0] rounds_for(int step, int bytes, int unit);
    round_t [Taps-1:0] rounds = '0;
    logic [Taps:0] taken;
    for (int tap = 1; tap < Taps; tap++) begin
      taken = '0;
      for (int other = 0; other < tap; other++) begin
        if (clash((tap - other) * step, bytes, unit)) taken[rounds[other]] = 1'b1;
      end
      for (int round = tap; round >= 0; round--) if (!taken[round]) rounds[tap] = round_t'(round);
    end
    return rounds;
  endfunction

  address_t down_q, across_q, column_step_q, columns_q;  // columns are bytes if a vector spans taps
  int unit_q;

  always_ff @(posedge clk_i) begin
    automatic address_t [2:0] strides = op_i.input_.strides.items;
    automatic address_t bits = op_i.input_.address | strides[0] | strides[1] | strides[2] |
                               ArrayDepth | SramLaneBytes;
    automatic size_t scale = spans_i ? op_i.extent[2] : size_t'(1);
    if (start_i) begin
      down_q <= strides[0] * address_t'(op_i.window.stride[0]);
      across_q <= strides[1] * address_t'(op_i.window.stride[1]);
      column_step_q <= address_t'(op_i.window.stride[1]) * address_t'(scale);
      columns_q <= address_t'(op_i.extent[1]) * address_t'(scale);
      unit_q <= bits & -bits & (2 * SramLaneBytes - 1);
    end
  end

  logic active_q;
  size_t rows_left_q, columns_left_q;
  address_t row_input_q, left_q;
  round_t round_q;
  round_t [Taps-1:0] rounds_q;
  logic ends_row;

  always_comb begin
    address_t column;
    logic is_inside;
    ends_pixel_o = active_q;
    for (int tap = 0; tap < Taps; tap++) begin
      taps_o[tap] = active_q && tap < pass_o.taps && rounds_q[tap] == round_q;
      if (tap < pass_o.taps && rounds_q[tap] > round_q) ends_pixel_o = 1'b0;
      column = pass_o.column + tap * address_t'(op_i.window.dilation[1]);
      is_inside = unsigned'(pass_o.row) < 32'(op_i.extent[0]) && column < columns_q &&
                  column + (spans_i ? address_t'(pass_o.bytes) : 1) > 0;
      read_o[tap] = request(taps_o[tap] && is_inside, pass_o.input_ + tap * pass_o.tap_step,
                            pass_o.bytes, op_i.input_.window);
      if (spans_i && column < 0) read_o[tap].from = count_t'(-column);
      if (spans_i && columns_q - column < address_t'(pass_o.bytes)) begin
        read_o[tap].to = count_t'(columns_q - column);
      end
    end
  end

  assign ends_row = ends_pixel_o && columns_left_q == size_t'(1);
  assign finishes_o = !active_q || (ends_row && rows_left_q == size_t'(1));

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) active_q <= 1'b0;
    else active_q <= begin_i || !finishes_o;
  end

  always_ff @(posedge clk_i) begin
    round_q <= ends_pixel_o || begin_i ? '0 : round_q + 1'b1;
    if (begin_i) begin
      pass_o <= pass_i;
      rounds_q <= rounds_for(pass_i.tap_step, int'(pass_i.bytes), unit_q);
      {row_input_q, left_q} <= {pass_i.input_, pass_i.column};
      {columns_left_q, rows_left_q} <= op_i.size;
    end else if (ends_pixel_o) begin
      pass_o.sums_address <= pass_o.sums_address + address_t'(op_i.filters) * SumBytes;
      if (ends_row) begin
        row_input_q <= row_input_q + down_q;
        pass_o.input_ <= row_input_q + down_q;
        pass_o.row <= pass_o.row + address_t'(op_i.window.stride[0]);
        pass_o.column <= left_q;
        rows_left_q <= rows_left_q - 1'b1;
        columns_left_q <= op_i.size[1];
      end else begin
        pass_o.input_ <= pass_o.input_ + across_q;
        pass_o.column <= pass_o.column + column_step_q;
        columns_left_q <= columns_left_q - 1'b1;
      end
    end
  end

  logic unused_fields;
  assign unused_fields = ^op_i;

endmodule
