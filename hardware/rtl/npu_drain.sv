// Takes sums out of the accumulators, the array's width in each cycle, and writes them back.
//
// Where the sums, the residual and the destination all lie densely, a chunk runs on across pixels.

module npu_drain import npu_isa_pkg::*, npu_pkg::*; (
  input  logic                        clk_i,
  input  logic                        rst_ni,

  input  logic                        start_i,
  input  drain_t                      op_i,
  input  logic                        has_room_i,

  output sram_request_t               acc_read_o,
  input  logic [ArrayWidth-1:0][31:0] acc_read_data_i,
  output sram_request_t               act_read_o,
  input  logic [16*ArrayWidth-1:0]    act_read_data_i,
  output sram_request_t               weight_read_o,
  input  logic [8*RowBytes-1:0]       weight_read_data_i,

  output sram_request_t               write_o,
  output stored_t                     write_data_o,
  output logic                        last_o
);

  // In values. If one map is in blocks of channels, all are walked in those blocks.
  logic in_blocks, has_residual;
  logic [1:0] shift, residual_shift;
  size_t block;
  shape_t shape;

  assign has_residual = op_i.residual.present;
  assign shift = shift_of(op_i.dtype);
  assign residual_shift = shift_of(op_i.residual_dtype);
  assign in_blocks = is_blocked(op_i.destination) || is_blocked(op_i.residual.value);

  always_comb begin
    shape = map_shape(in_blocks, op_i.extent,
                      is_blocked(op_i.destination) ? op_i.dtype : op_i.residual_dtype);
    block = size_t'(ArrayDepth) >> (is_blocked(op_i.destination) ? shift : residual_shift);
    shape.run = in_blocks ? block : op_i.extent[2];
  end

  function automatic stream_t map_stream(operand_t operand, logic [1:0] bytes_shift, size_t values);
    stream_t stream = stream_of(operand);
    stream.shift = bytes_shift;
    if (!is_blocked(operand)) stream.strides[2] = address_t'(values) << bytes_shift;
    return stream;
  endfunction

  stream_t sums, destination, residual;

  always_comb begin
    sums = map_stream(op_i.sums, 2'd2, block);
    if (op_i.sums.strides.count == '0) begin
      sums.strides[1] = address_t'(op_i.extent[2]) * SumBytes;
      sums.strides[0] = address_t'(op_i.extent[1]) * sums.strides[1];
    end
    destination = map_stream(op_i.destination, shift, block);
    residual = has_residual ? map_stream(op_i.residual.value, residual_shift, block) : destination;
  end

  address_t sums_address, destination_address, residual_address;
  count_t count;
  logic has_chunk, ends_run, is_last, has_parameters, is_due, takes;

  npu_walker #(
    .Streams(3)
  ) u_walker (
    .clk_i,
    .rst_ni,
    .start_i,
    .shape_i   (shape),
    .streams_i ({sums, destination, residual}),
    .chunk_i   (count_t'(ArrayWidth)),
    .valid_o   (has_chunk),
    .ready_i   (takes),
    .address_o ({sums_address, destination_address, residual_address}),
    .count_o   (count),
    .ends_run_o(ends_run),
    .last_o    (is_last)
  );

  npu_timer #(
    .Cycles(EnginesStartupCycles - DrainCycles - 1)
  ) u_startup (
    .clk_i,
    .rst_ni,
    .start_i,
    .elapsed_o(is_due)
  );

  parameters_t [ArrayWidth-1:0] parameters;
  table_t entries;

  npu_parameters u_parameters (
    .clk_i,
    .rst_ni,
    .start_i,
    .op_i,
    .read_o      (weight_read_o),
    .read_data_i (weight_read_data_i),
    .count_i     (count),
    .ends_run_i  (ends_run),
    .ready_o     (has_parameters),
    .next_i      (takes),
    .parameters_o(parameters),
    .table_o     (entries)
  );

  assign takes = has_chunk && is_due && has_parameters && has_room_i;
  assign acc_read_o = request(takes, sums_address, count * count_t'(SumBytes), op_i.sums.window);
  assign act_read_o = request(takes && has_residual, residual_address, count << residual_shift,
                              op_i.residual.value.window);

  logic [DrainCycles-1:0] stages_q;
  logic [16*ArrayWidth-1:0] values;
  address_t address;
  count_t bytes;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) stages_q <= '0;
    else stages_q <= {stages_q[DrainCycles-2:0], takes};
  end

  npu_delay #(
    .Width ($bits(address_t) + $bits(count_t) + 1),
    .Cycles(DrainCycles)
  ) u_destination (
    .clk_i,
    .rst_ni,
    .data_i({destination_address, count << shift, takes && is_last}),
    .data_o({address, bytes, last_o})
  );

  npu_write_back u_write_back (
    .clk_i,
    .start_i,
    .op_i,
    .table_i     (entries),
    .stages_i    (stages_q),
    .sums_i      (acc_read_data_i),
    .parameters_i(parameters),
    .residuals_i (act_read_data_i),
    .values_o    (values)
  );

  assign write_o = request(stages_q[DrainCycles-1], address, bytes, op_i.destination.window);
  assign write_data_o = stored_t'(values);

endmodule
