// Pads a pipeline to a fixed start-up: `elapsed_o` is low with `start_i`, and high Cycles later.

module npu_timer #(
  parameter int unsigned Cycles = 1
) (
  input  logic clk_i,
  input  logic rst_ni,
  input  logic start_i,
  output logic elapsed_o
);

  typedef logic [$clog2(Cycles+1)-1:0] cycles_t;

  cycles_t left_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) left_q <= '0;
    else if (start_i) left_q <= cycles_t'(Cycles - 1);
    else if (left_q != '0) left_q <= left_q - 1'b1;
  end

  assign elapsed_o = left_q == '0 && !start_i;

endmodule
