// Walks a vector program: a step each cycle, since the step store has folded `for` and `end` away.

module npu_vector_loops import npu_isa_pkg::*, npu_pkg::*, npu_vector_pkg::*; (
  input  logic              clk_i,
  input  logic              rst_ni,

  input  logic              start_i,
  input  size_t  [Axes-1:0] shape_i,
  input  lanes_t [Axes-1:0] block_i,

  output logic              read_o,
  output step_index_t       index_o,
  input  stored_step_t      step_i,  // from the next cycle on
  input  step_index_t       last_index_i,

  output visit_t            visit_o,
  input  logic              ready_i
);

  logic running_q;
  size_t [Axes-1:0] origin_q, origin_d;  // 0 along an axis that has no open loop
  logic [Axes-1:0][7:0] turn_q, turn_d;
  step_index_t index_q, index_d;
  lanes_t [Axes-1:0] sizes;
  logic jumps, is_last;

  always_comb begin
    logic [Axes-1:0] has_more;
    logic [1:0] axis;
    for (int i = 0; i < Axes; i++) begin
      has_more[i] = shape_i[i] - origin_q[i] > size_t'(block_i[i]);
      sizes[i] = has_more[i] ? block_i[i] : lanes_t'(shape_i[i] - origin_q[i]);
    end

    // Of the loops that end here, the innermost that has a turn left goes on.
    origin_d = origin_q;
    turn_d = turn_q;
    index_d = index_q + 1'b1;
    jumps = 1'b0;
    for (int level = Axes - 1; level >= 0; level--) begin
      axis = step_i.loops[level].axis;
      if (step_i.ends[level] && !jumps) begin
        jumps = has_more[axis];
        origin_d[axis] = jumps ? origin_q[axis] + size_t'(block_i[axis]) : '0;
        turn_d[axis] = jumps ? turn_q[axis] + 1'b1 : '0;
        if (jumps) index_d = step_i.loops[level].first;
      end
    end
  end

  assign is_last = !jumps && index_q == last_index_i;
  assign read_o = start_i || ready_i && running_q && !is_last;
  assign index_o = start_i ? '0 : index_d;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      running_q <= 1'b0;
      index_q <= '0;
      origin_q <= '0;
      turn_q <= '0;
      visit_o <= '0;
    end else if (start_i) begin
      running_q <= 1'b1;
      index_q <= '0;
    end else if (ready_i && running_q) begin
      running_q <= !is_last;
      index_q <= index_d;
      origin_q <= origin_d;
      turn_q <= turn_d;
      visit_o <= '{
          valid: 1'b1,
          last: is_last,
          step: step_i.step,
          origin: origin_q,
          sizes: sizes,
          turn: turn_q[step_i.innermost_axis]
      };
    end else if (ready_i) begin
      visit_o.valid <= 1'b0;
    end
  end

endmodule
