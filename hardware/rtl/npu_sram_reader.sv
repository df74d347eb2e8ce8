// One reader's side of an SRAM's crossbar: the two banks that hold its run, from its first byte on.

module npu_sram_reader import npu_pkg::*; #(
  parameter  int unsigned Banks    = 2,
  parameter  int unsigned Width    = 128,
  localparam int unsigned BankBits = larger(1, $clog2(Banks))
) (
  input  logic                     valid_i,
  input  logic [1:0][BankBits-1:0] banks_i,
  input  logic [$clog2(Width)-1:0] offset_i,
  input  logic [8*Width-1:0]       bank_data_i[Banks],
  output logic [8*Width-1:0]       data_o
);

  always_comb begin
    data_o = '0;
    if (valid_i) begin
      data_o = (8 * Width)'({bank_data_i[banks_i[1]], bank_data_i[banks_i[0]]} >> 8 * offset_i);
    end
  end

endmodule
