// So many INT8 multipliers, and their adder tree.

module npu_dot_product #(
  parameter int unsigned Terms = 32
) (
  input  logic                  clk_i,

  input  logic                  valid_i,
  input  logic [Terms-1:0][7:0] a_i,
  input  logic [Terms-1:0][7:0] b_i,
  output logic [31:0]           sum_o  // in the next cycle
);

  typedef logic signed [15+$clog2(Terms):0] total_t;

  always_ff @(posedge clk_i) begin
    automatic total_t total = '0;
    if (valid_i) begin
      for (int i = 0; i < Terms; i++) begin
        total += total_t'(signed'(a_i[i])) * total_t'(signed'(b_i[i]));
      end
      sum_o <= 32'(total);
    end
  end

endmodule
