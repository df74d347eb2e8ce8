// Walks the output's pixels, the chunks of each one's channels, and the taps of each chunk.
//
// A tap takes a cycle, or two if it joins a float sum. A chunk's results leave with its last tap.
// If they are wider than the port, or cross a block of the output, the rest take further cycles.

module npu_pool_walker import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_pool_pkg::*; (
  input  logic  clk_i,
  input  logic  rst_ni,

  input  logic  start_i,
  /* verilator lint_off UNUSEDSIGNAL */
  input  pool_t op_i,
  /* verilator lint_on UNUSEDSIGNAL */

  output logic  busy_o,
  output logic  last_o,
  output slot_t slot_o,       // in the next cycle
  output logic [SingleBits-1:0] taps_o  // with a result: how many were not padding
);

  // Where a feature map's next channel lies, and how many follow in the same block.
  typedef struct packed {
    address_t block;
    address_t offset;
    size_t    room;
  } cursor_t;

  function automatic cursor_t block_at(address_t offset, operand_t map, dtype_e dtype);
    size_t block = size_t'(ArrayDepth) >> shift_of(dtype);
    return '{in_sram(offset), in_sram(offset), is_blocked(map) ? block : op_i.extent[2]};
  endfunction

  function automatic cursor_t after(cursor_t at, pool_lanes_t lanes, operand_t map, dtype_e dtype);
    if (at.room == size_t'(lanes)) return block_at(at.block + map.strides.items[2], map, dtype);
    at.offset = in_sram(at.offset + (address_t'(lanes) << shift_of(dtype)));
    at.room -= size_t'(lanes);
    return at;
  endfunction

  function automatic pool_lanes_t at_most(pool_lanes_t lanes, size_t room);
    return room < size_t'(lanes) ? pool_lanes_t'(room) : lanes;
  endfunction

  size_t [1:0] pixel_q, tap_q;
  coordinate_t [1:0] corner_q, under_q;  // in the input: the window's first tap, and this one
  cursor_t source_q, result_q;
  size_t channels_left_q;
  pool_lanes_t leaving_q;  // the chunk's first total that has not left
  logic added_q;  // this tap has been read

  logic [1:0] is_last_tap, is_last_pixel, is_inside;
  logic ends_tap, has_result, ends_chunk, ends_pixel;
  pool_lanes_t chunk, piece;

  always_comb begin
    for (int axis = 0; axis < 2; axis++) begin
      is_last_tap[axis] = tap_q[axis] + 1'b1 == op_i.window.kernel[axis];
      is_last_pixel[axis] = pixel_q[axis] + 1'b1 == op_i.size[axis];
      is_inside[axis] = unsigned'(under_q[axis]) < $bits(coordinate_t)'(op_i.extent[axis]);
    end
    chunk = at_most(pool_lanes_t'(PoolLanes) >> shift_of(op_i.input_dtype), source_q.room);
    piece = at_most(pool_lanes_t'(PoolLanes) >> shift_of(op_i.dtype), result_q.room);
    piece = at_most(piece, size_t'({chunk - leaving_q}));
    ends_tap = added_q || op_i.kind == PoolKindMax || !is_float(op_i.input_dtype);
    has_result = ends_tap && &is_last_tap;
    ends_chunk = has_result && leaving_q + piece == chunk;
    ends_pixel = ends_chunk && channels_left_q == size_t'(chunk);
    last_o = busy_o && ends_pixel && &is_last_pixel;
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      busy_o <= 1'b0;
      slot_o <= '0;
    end else begin
      busy_o <= start_i || busy_o && !last_o;
      slot_o <= '0;
      if (busy_o) begin
        slot_o.tap <= '{!added_q, under_q, source_q.offset, chunk};
        slot_o.is_first <= tap_q == '0;
        slot_o.is_padding <= !(&is_inside);
        slot_o.result <= '{has_result, {coordinate_t'(pixel_q[1]), coordinate_t'(pixel_q[0])},
                           result_q.offset, piece};
        slot_o.first_total <= leaving_q;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    automatic coordinate_t [1:0] corner = corner_q;
    if (busy_o) begin
      if (!added_q) taps_o <= (tap_q == '0 ? '0 : taps_o) + SingleBits'(&is_inside);
      added_q <= !ends_tap || has_result && !ends_chunk;
      if (has_result) begin
        leaving_q <= ends_chunk ? '0 : leaving_q + piece;
        result_q <= after(result_q, piece, op_i.output_, op_i.dtype);
      end else if (ends_tap && is_last_tap[1]) begin
        tap_q <= {size_t'(0), tap_q[0] + 1'b1};
        under_q <= {corner_q[1], under_q[0] + coordinate_t'(op_i.window.dilation[0])};
      end else if (ends_tap) begin
        tap_q[1] <= tap_q[1] + 1'b1;
        under_q[1] <= under_q[1] + coordinate_t'(op_i.window.dilation[1]);
      end
      if (ends_chunk) begin
        source_q <= after(source_q, chunk, op_i.input_, op_i.input_dtype);
        channels_left_q <= channels_left_q - size_t'(chunk);
      end
      if (ends_pixel && is_last_pixel[1]) begin
        pixel_q <= {size_t'(0), pixel_q[0] + 1'b1};
        corner[0] += coordinate_t'(op_i.window.stride[0]);
        corner[1] = -coordinate_t'(op_i.window.pad[1]);
      end else if (ends_pixel) begin
        pixel_q[1] <= pixel_q[1] + 1'b1;
        corner[1] += coordinate_t'(op_i.window.stride[1]);
      end
    end
    if (start_i) begin
      {pixel_q, leaving_q, added_q} <= '0;
      corner = {-coordinate_t'(op_i.window.pad[1]), -coordinate_t'(op_i.window.pad[0])};
    end
    if (start_i || busy_o && ends_chunk) begin
      tap_q <= '0;
      corner_q <= corner;
      under_q <= corner;
    end
    if (start_i || busy_o && ends_pixel) begin
      source_q <= block_at('0, op_i.input_, op_i.input_dtype);
      result_q <= block_at('0, op_i.output_, op_i.dtype);
      channels_left_q <= op_i.extent[2];
    end
  end

endmodule
