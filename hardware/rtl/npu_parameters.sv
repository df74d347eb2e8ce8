// The write-back's table, and its buffer of each channel's bias and multiplier.
//
// The buffer holds the channels in order, and then the first ones again, so that a chunk may run
// on from one pixel into the next. It fills while the first values are drained. With more channels
// than it holds, it is a ring that they pass through once for each pixel.

module npu_parameters import npu_isa_pkg::*, npu_pkg::*; (
  input  logic                         clk_i,
  input  logic                         rst_ni,

  input  logic                         start_i,
  input  drain_t                       op_i,

  output sram_request_t                read_o,
  input  logic [8*RowBytes-1:0]        read_data_i,

  input  count_t                       count_i,  // the values of the next chunk
  input  logic                         ends_run_i,
  output logic                         ready_o,
  input  logic                         next_i,
  output parameters_t [ArrayWidth-1:0] parameters_o,  // in the next cycle
  output table_t                       table_o
);

  localparam int unsigned RowChannels = 1 << $clog2(ArrayWidth);
  localparam int unsigned Width = RowChannels * ParameterBytes;
  localparam int unsigned Bytes = ParameterChannels * ParameterBytes;
  localparam int unsigned FillChannels = smaller(RowBytes / ParameterBytes, RowChannels);
  localparam int unsigned TableRead = smaller(RowBytes, TableBytes);

  typedef logic [31:0] place_t;  // counts the values of the drain

  size_t channels;
  logic is_ring;

  assign channels = op_i.extent[2];
  assign is_ring  = 32'(channels) + ArrayWidth > ParameterChannels;

  /////////////
  // Filling //
  /////////////

  place_t total_q, asked_q, filled_q, taken_q;
  size_t fill_channel_q;
  count_t table_left_q, asks, arrives_q;
  logic table_arrives_q;

  always_comb begin
    asks = count_t'(smaller(smaller(FillChannels, 32'(channels) - 32'(fill_channel_q)),
                            total_q - asked_q));
    if (table_left_q != '0 ||
        (is_ring && asked_q + FillChannels > taken_q + ParameterChannels)) begin
      asks = '0;
    end
    read_o = request(asks != '0,
                     op_i.parameters.address + address_t'(fill_channel_q) * ParameterBytes,
                     asks * count_t'(ParameterBytes), op_i.parameters.window);
    if (table_left_q != '0) begin
      read_o = request(1'b1, op_i.table_.value.address + TableBytes - address_t'(table_left_q),
                       count_t'(TableRead), op_i.table_.value.window);
    end
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    automatic place_t values, repeated;
    if (!rst_ni) begin
      {total_q, asked_q, filled_q, fill_channel_q, table_left_q, arrives_q, table_arrives_q} <= '0;
    end else if (start_i) begin
      values = place_t'(op_i.extent[0]) * place_t'(op_i.extent[1]) * place_t'(channels);
      repeated = 32'(channels) % ArrayWidth == 0 ? 0 : ArrayWidth - 1;
      total_q <= is_ring ? values : smaller(values, 32'(channels) + repeated);
      table_left_q <= op_i.table_.present ? count_t'(TableBytes) : '0;
      {asked_q, filled_q, fill_channel_q} <= '0;
    end else begin
      if (table_left_q != '0) table_left_q <= table_left_q - count_t'(TableRead);
      table_arrives_q <= table_left_q != '0;
      arrives_q <= asks;
      asked_q <= asked_q + place_t'(asks);
      filled_q <= asked_q;
      fill_channel_q <= fill_channel_q + size_t'(asks) == channels ? '0 :
                        fill_channel_q + size_t'(asks);
    end
  end

  always_ff @(posedge clk_i) begin
    if (table_arrives_q)
      table_o <= table_t'({read_data_i[8*TableRead-1:0], table_o} >> 8 * TableRead);
  end

  /////////////
  // Reading //
  /////////////

  size_t channel_q, step_q;  // a whole chunk moves on by the width, modulo the channels
  size_t moved;

  assign ready_o = filled_q >= smaller(total_q, taken_q + place_t'(count_i));
  assign moved   = channel_q + (ends_run_i ? size_t'(count_i) : step_q);

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      {channel_q, taken_q} <= '0;
      step_q <= size_t'(ArrayWidth);
      if (channels <= size_t'(ArrayWidth))
        step_q <= size_t'({count_t'(ArrayWidth) % count_t'(channels)});
    end else if (next_i) begin
      taken_q   <= taken_q + place_t'(count_i);
      channel_q <= moved < channels ? moved : ends_run_i ? '0 : moved - channels;
    end
  end

  sram_request_t read[1], write[1];
  logic [8*Width-1:0] read_data[1], write_data[1];

  function automatic sram_request_t channels_at(logic valid, place_t place, count_t count);
    return request(valid, place % ParameterChannels * ParameterBytes,
                   count * count_t'(ParameterBytes), '{0, size_t'(Bytes)});
  endfunction

  assign read[0] = channels_at(next_i, is_ring ? taken_q : place_t'(channel_q), count_i);
  assign write[0] = channels_at(arrives_q != '0, filled_q, arrives_q);
  assign write_data[0] = (8 * Width)'(read_data_i[8*FillChannels*ParameterBytes-1:0]);
  assign parameters_o = read_data[0][$bits(parameters_o)-1:0];

  npu_sram #(
    .Bytes    (Bytes),
    .BankBytes(Bytes),
    .Lanes    (Width / SramLaneBytes)
  ) u_buffer (
    .clk_i,
    .read_i      (read),
    .read_data_o (read_data),
    .write_i     (write),
    .write_data_i(write_data)
  );

  logic unused_fields;
  assign unused_fields = ^{op_i, read_data[0]};

endmodule
