// One SRAM bank, with one read port and one write port. Synthesis treats it as a black box.
//
// Each lane is a memory of words with an address of its own. A read gives its words in the next
// cycle, as they were before a write in the same cycle.

module npu_sram_bank #(
  parameter  int unsigned Rows      = 32,
  parameter  int unsigned Lanes     = 32,
  parameter  int unsigned LaneBytes = 4,
  localparam int unsigned RowBits   = Rows > 1 ? $clog2(Rows) : 1
) (
  input  logic                                 clk_i,

  input  logic                                 read_i,
  input  logic [Lanes-1:0][RowBits-1:0]        read_rows_i,
  output logic [Lanes-1:0][LaneBytes-1:0][7:0] read_data_o,

  input  logic                                 write_i,
  input  logic [Lanes-1:0][RowBits-1:0]        write_rows_i,
  input  logic [Lanes-1:0][LaneBytes-1:0]      write_strobes_i,
  input  logic [Lanes-1:0][LaneBytes-1:0][7:0] write_data_i
);

  logic [8*LaneBytes-1:0] words[Rows*Lanes] /*verilator public_flat_rd*/;  // co-simulation looks

  // Only this process sees `words`, so it may assign at once, which lets the loops stay loops.
  /* verilator lint_off BLKSEQ */
  always_ff @(posedge clk_i) begin
    if (read_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        read_data_o[lane] <= words[Lanes*read_rows_i[lane]+lane];
      end
    end
    if (write_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        if (write_strobes_i[lane] != '0) begin
          automatic logic [LaneBytes-1:0][7:0] word = words[Lanes*write_rows_i[lane]+lane];
          for (int i = 0; i < LaneBytes; i++)
            if (write_strobes_i[lane][i]) word[i] = write_data_i[lane][i];
          words[Lanes*write_rows_i[lane]+lane] = word;
        end
      end
    end
  end
  /* verilator lint_on BLKSEQ */

endmodule
