// Delays a signal by a fixed number of cycles, which may be none.

module npu_delay #(
  parameter int unsigned Width  = 1,
  parameter int unsigned Cycles = 1
) (
  input  logic             clk_i,
  input  logic             rst_ni,
  input  logic [Width-1:0] data_i,
  output logic [Width-1:0] data_o
);

  if (Cycles == 0) begin : gen_wire
    logic unused_clock;
    assign unused_clock = clk_i ^ rst_ni;
    assign data_o = data_i;
  end else begin : gen_stages
    logic [Cycles-1:0][Width-1:0] stages_q;

    always_ff @(posedge clk_i or negedge rst_ni) begin
      if (!rst_ni) stages_q <= '0;
      else stages_q <= (Cycles * Width)'({stages_q, data_i});
    end

    assign data_o = stages_q[Cycles-1];
  end

endmodule
