// Expands compressed weights: a mask with a bit for each byte, then the bytes that are not zero.
//
// It first moves the mask from the channel's byte queue into a buffer. Plain weights pass through.

module npu_expander import npu_isa_pkg::*, npu_pkg::*; #(
  parameter int unsigned QueueBytes = 32
) (
  input  logic                    clk_i,
  input  logic                    rst_ni,

  input  logic                    start_i,
  input  logic                    is_compressed_i,
  input  size_t                   size_i,        // once expanded

  input  count_t                  level_i,
  input  logic [8*QueueBytes-1:0] bytes_i,
  output count_t                  mask_bytes_o,  // that it takes from the queue in this cycle

  output logic                    has_mask_o,
  input  count_t                  count_i,       // the bytes of the next chunk
  output count_t                  needed_o,      // and how many of the queue's they take
  output chunk_t                  chunk_o,
  input  logic                    next_i
);

  localparam int unsigned Lanes = 1 << $clog2(QueueBytes / SramLaneBytes + 1);
  localparam int unsigned Width = Lanes * SramLaneBytes;
  localparam int unsigned Bytes = 1 << $clog2(MaskBytes);

  size_t stored_q, left_q;  // bytes of the mask
  size_t position_d, position_q;  // bits of it
  count_t wanted;
  logic is_readable_q;

  assign wanted = count_t'(smaller(32'(left_q), BeatBytes));
  assign mask_bytes_o = level_i >= wanted ? wanted : '0;
  assign has_mask_o = is_readable_q || !is_compressed_i;
  assign position_d = next_i ? position_q + size_t'(count_i) : position_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {stored_q, left_q, position_q, is_readable_q} <= '0;
    end else if (start_i) begin
      {stored_q, position_q, is_readable_q} <= '0;
      left_q <= is_compressed_i ? size_t'((32'(size_i) + 7) / 8) : '0;
    end else begin
      stored_q <= stored_q + size_t'(mask_bytes_o);
      left_q <= left_q - size_t'(mask_bytes_o);
      position_q <= position_d;
      is_readable_q <= left_q == '0;
    end
  end

  sram_request_t read[1], write[1];
  logic [8*Width-1:0] read_data[1], write_data[1];

  assign read[0] = request(is_compressed_i && left_q == '0, address_t'(position_d) >> 3,
                           count_t'(EnginesBytesPerCycle / 8 + 2), '{0, size_t'(Bytes)});
  assign write[0] = request(mask_bytes_o != '0, address_t'(stored_q), mask_bytes_o, '0);
  assign write_data[0] = (8 * Width)'(bytes_i);

  npu_sram #(
    .Bytes    (Bytes),
    .BankBytes(Bytes),
    .Lanes    (Lanes)
  ) u_mask (
    .clk_i,
    .read_i      (read),
    .read_data_o (read_data),
    .write_i     (write),
    .write_data_i(write_data)
  );

  logic [EnginesBytesPerCycle-1:0] mask;

  assign mask = EnginesBytesPerCycle'(read_data[0] >> position_q[2:0]);

  always_comb begin
    needed_o = count_i;
    chunk_o  = chunk_t'(bytes_i);
    if (is_compressed_i) begin
      needed_o = '0;
      chunk_o  = '0;
      for (int i = 0; i < EnginesBytesPerCycle; i++) begin
        if (mask[i] && count_t'(i) < count_i) begin
          chunk_o[8*i+:8] = bytes_i[8*needed_o+:8];
          needed_o += 1'b1;
        end
      end
    end
  end

endmodule
