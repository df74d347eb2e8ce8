// A first-in, first-out queue. What is pushed in one cycle can be popped in the next.

module npu_fifo #(
  parameter  int unsigned Width     = 8,
  parameter  int unsigned Depth     = 4,
  localparam int unsigned LevelBits = $clog2(Depth + 1)
) (
  input  logic                 clk_i,
  input  logic                 rst_ni,

  input  logic                 push_i,  // never while it is full
  input  logic [Width-1:0]     data_i,

  input  logic                 pop_i,   // never while it is empty
  output logic [Width-1:0]     data_o,

  output logic [LevelBits-1:0] level_o
);

  typedef logic [(Depth > 1 ? $clog2(Depth) : 1)-1:0] index_t;

  logic [Width-1:0] entries_q[Depth];
  index_t head_q, tail_q;

  function automatic index_t next(index_t index);
    return index == index_t'(Depth - 1) ? '0 : index + 1'b1;
  endfunction

  always_ff @(posedge clk_i) begin
    if (push_i) entries_q[tail_q] <= data_i;
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      head_q  <= '0;
      tail_q  <= '0;
      level_o <= '0;
    end else begin
      if (push_i) tail_q <= next(tail_q);
      if (pop_i) head_q <= next(head_q);
      level_o <= level_o + LevelBits'(push_i) - LevelBits'(pop_i);
    end
  end

  assign data_o = entries_q[head_q];

endmodule
