// Regroups a stream of bytes: up to InBytes go in each cycle, and up to OutBytes come out.

module npu_byte_queue import npu_pkg::*; #(
  parameter int unsigned InBytes  = 32,
  parameter int unsigned OutBytes = 32
) (
  input  logic                  clk_i,
  input  logic                  rst_ni,
  input  logic                  clear_i,

  output logic                  ready_o,  // counts on this cycle's pop
  input  count_t                push_i,   // how many bytes; none unless ready
  input  logic [8*InBytes-1:0]  data_i,

  output count_t                level_o,
  input  count_t                pop_i,    // at most the level
  output logic [8*OutBytes-1:0] data_o    // the oldest byte is the lowest
);

  typedef logic [8*(InBytes+OutBytes)-1:0] bytes_t;

  bytes_t bytes_q;  // zero from the level up
  count_t kept;

  assign kept = level_o - pop_i;
  assign ready_o = kept <= count_t'(OutBytes);
  assign data_o = bytes_q[8*OutBytes-1:0];

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      bytes_q <= '0;
      level_o <= '0;
    end else if (clear_i) begin
      bytes_q <= '0;
      level_o <= '0;
    end else if (push_i != '0 || pop_i != '0) begin
      bytes_q <= bytes_q >> 8 * pop_i |
                 bytes_t'({data_i & ~({8 * InBytes{1'b1}} << 8 * push_i)}) << 8 * kept;
      level_o <= kept + push_i;
    end
  end

endmodule
