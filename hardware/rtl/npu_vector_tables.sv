// The tables of an instruction, in flip-flops, since every lane looks one value up in each cycle.
//
// They are fetched from weight SRAM during the start-up, half a row of it in each cycle.

module npu_vector_tables import npu_isa_pkg::*, npu_pkg::*, npu_vector_pkg::*; (
  input  logic                       clk_i,
  input  logic                       rst_ni,

  input  logic                       start_i,
  input  address_t                   address_i,
  input  wrap_t                      window_i,
  input  table_index_t               last_table_i,

  output sram_request_t              read_o,
  input  logic [8*TablePartBytes-1:0] read_data_i,

  input  logic                       valid_i,
  input  table_index_t               table_i,
  input  bytes_t                     codes_i,
  output bytes_t                     values_o
);

  localparam int unsigned Parts = TableBytes / TablePartBytes;
  localparam int unsigned PartBits = $clog2(TablePartBytes);

  typedef logic [$clog2(VectorMaxTables*Parts)-1:0] part_t;

  logic [TablePartBytes-1:0][7:0] parts_q[VectorMaxTables*Parts];
  logic asking_q, arriving_q;
  part_t asked_q, arrived_q;

  assign read_o = request(asking_q, address_i + address_t'(asked_q * TablePartBytes),
                          count_t'(TablePartBytes), window_i);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {asking_q, arriving_q, asked_q, arrived_q} <= '0;
    end else begin
      asking_q <= start_i || asking_q && asked_q != part_t'(last_table_i * Parts + Parts - 1);
      asked_q <= asking_q ? asked_q + 1'b1 : '0;
      {arriving_q, arrived_q} <= {asking_q, asked_q};
    end
  end

  always_ff @(posedge clk_i) begin
    if (arriving_q) parts_q[arrived_q] <= read_data_i;
  end

  // A table starts with the image of -128.
  always_comb begin
    logic [$bits(table_index_t)+7:0] index;
    index = '0;
    values_o = '0;
    if (valid_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        index = {table_i, codes_i[8*lane+:8] ^ 8'h80};
        values_o[8*lane+:8] = parts_q[part_t'(index >> PartBits)][index[PartBits-1:0]];
      end
    end
  end

endmodule
