// One byte of every vector register, and of every accumulator's halves, in flip-flops.
//
// Even and odd entries are two banks, so one write can reach an entry and the next.

module npu_vector_column import npu_vector_pkg::*; #(
  parameter int unsigned Readers = 4
) (
  input  logic                       clk_i,

  input  entry_index_t               write_entry_i,
  input  logic [1:0]                 write_i,  // that entry, and the next
  input  logic [7:0]                 write_data_i,

  input  entry_index_t [Readers-1:0] read_entries_i,
  output logic [Readers-1:0][7:0]    read_data_o
);

  localparam int unsigned Top = $bits(entry_index_t) - 1;

  logic [7:0] even_q[Entries/2];
  logic [7:0] odd_q[Entries/2];
  logic is_odd;

  assign is_odd = write_entry_i[0];

  always_ff @(posedge clk_i) begin
    if (write_i[is_odd]) even_q[write_entry_i[Top:1]+Top'(is_odd)] <= write_data_i;
    if (write_i[!is_odd]) odd_q[write_entry_i[Top:1]] <= write_data_i;
  end

  for (genvar i = 0; i < Readers; i++) begin : gen_readers
    assign read_data_o[i] = read_entries_i[i][0] ? odd_q[read_entries_i[i][Top:1]]
                                                 : even_q[read_entries_i[i][Top:1]];
  end

endmodule
