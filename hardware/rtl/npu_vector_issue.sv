// Cuts steps into micro-ops, and decides when each goes. Nothing after it ever stalls.
//
// A step goes when the one before it has paid its weight and left any deep unit. A micro-op also
// waits one cycle for a slow result of the micro-op just before it.

module npu_vector_issue import npu_isa_pkg::*, npu_pkg::*, npu_vector_pkg::*; (
  input  logic      clk_i,
  input  logic      rst_ni,

  input  work_t     work_i,
  output logic      ready_o,

  output micro_op_t op_o,
  output access_t   access_o,
  output logic      busy_o,
  output logic      finished_o  // in the cycle after the program's last
);

  lanes_t [Axes-1:0] turns_q;  // which run this is
  lanes_t in_run_q, lane_q;  // lanes done of this run, and of the step
  logic [15:0] owed_q;  // cycles of weight
  logic [3:0] depth_q;  // cycles until the last micro-op counts as issued
  logic ending_q;

  // The slow result that the next micro-op cannot have yet.
  logic pending_q, pending_pair_q;
  entry_index_t pending_entry_q;

  logic [Axes-1:0] is_last_turn;
  logic ends_run, ends_step, is_free, goes;
  lanes_t lanes;
  micro_op_t op;

  // An accumulator has two registers, and further lanes start again at the first.
  function automatic place_t at_lane(place_t place, dtype_e dtype, logic wraps);
    logic [6:0] position = place.single ? '0 : 7'(lane_q) << shift_of(dtype);
    place.entry += entry_index_t'({position[6] && !wraps, position[5]});
    place.offset = position[4:0];
    return place;
  endfunction

  function automatic micro_op_t next_micro_op();
    micro_op_t next = work_i.first;
    logic [5:0] distance = 6'(work_i.widest == '0 ? VectorBytes / 2 : VectorBytes) >> lane_q;
    if (work_i.folds) begin  // each lane meets the one that lies `distance` bytes on
      next.lanes = lanes_t'(Lanes >> work_i.widest);
      if (lane_q != '0) next.operands[1:0] = {2{next.result}};
      next.operands[1].entry += entry_index_t'(distance[5]);
      next.operands[1].offset = distance[4:0];
    end else begin
      next.lanes = !next.result.valid || !next.result.single ? lanes : lanes_t'(lane_q == '0);
      next.result = at_lane(next.result, next.control.dtype, work_i.accumulates);
      for (int i = 0; i < 3; i++) begin
        next.operands[i] = at_lane(next.operands[i], next.control.sources[i > 0],
                                   work_i.accumulates && i == 0);
      end
      if (next.unit == UnitLoad) next.operands[0].single = work_i.repeats;
      if (!work_i.accumulates) next.unseen = 2'(lane_q >> (work_i.stride[3] ? 3 : 4));
    end
    return next;
  endfunction

  // Where the output stands still, only the first lane is stored.
  function automatic access_t next_access();
    access_t next = work_i.access;
    next.bytes = (work_i.repeats ? lanes_t'(in_run_q == '0) : lanes) << work_i.widest;
    if (!work_i.repeats) next.offset += 14'(in_run_q) << work_i.widest;
    for (int axis = 0; axis < Axes; axis++) begin
      next.position[axis] += size_t'(turns_q[axis]);
      if (op.unit == UnitStore && !work_i.moves[axis] && turns_q[axis] != '0) next.bytes = '0;
    end
    return next;
  endfunction

  function automatic logic needs_pending();
    logic needs = 1'b0;
    for (int i = 0; i < 3; i++) begin
      needs |= op.operands[i].valid && op.operands[i].entry >> 1 == pending_entry_q >> 1 &&
               (pending_pair_q || op.operands[i].entry[0] == pending_entry_q[0]);
    end
    // A store reads its registers at the far end of the pipeline.
    return pending_q && needs && op.unit != UnitStore && op.unseen == '0;
  endfunction

  always_comb begin
    for (int i = 0; i < Axes; i++) is_last_turn[i] = turns_q[i] + 1'b1 == work_i.counts[i];
    ends_run = work_i.run - in_run_q <= work_i.stride;
    ends_step = ends_run && &is_last_turn;
    lanes = ends_run ? work_i.run - in_run_q : work_i.stride;
    is_free = owed_q == '0 && depth_q == '0;
    op = '0;
    goes = 1'b0;
    if (work_i.first.valid) begin
      op = next_micro_op();
      goes = (is_free || lane_q != '0) && !needs_pending();
    end
  end

  assign ready_o = !work_i.first.valid || goes && ends_step;
  assign busy_o = work_i.first.valid || !is_free;
  assign finished_o = ending_q && is_free;

  // A function's micro-op may cover a part of a register, and the weight is for a whole one.
  logic is_charged;
  assign is_charged = goes && (op.unit != UnitFunction ||
                               byte_index_t'(lane_q << work_i.widest) == '0);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {turns_q, in_run_q, lane_q, owed_q, depth_q, ending_q} <= '0;
      {pending_q, pending_pair_q, pending_entry_q} <= '0;
      op_o <= '0;
      access_o <= '0;
    end else if (goes) begin
      op_o <= op;
      access_o <= next_access();
      owed_q <= owed_q + (is_charged ? 16'(work_i.weight) : '0) - 16'(is_charged || owed_q != '0);
      depth_q <= ends_step ? work_i.depth : '0;
      ending_q <= ends_step && work_i.last;
      {pending_q, pending_pair_q, pending_entry_q} <= {
          op.control.is_slow, op.fills_pair, op.result.entry};
      in_run_q <= ends_run ? '0 : in_run_q + lanes;
      lane_q <= ends_step ? '0 : lane_q + lanes;
      if (ends_run) begin
        for (int axis = 0; axis < Axes; axis++) begin
          if (&(is_last_turn | Axes'((2 << axis) - 1))) begin
            turns_q[axis] <= is_last_turn[axis] ? '0 : turns_q[axis] + 1'b1;
          end
        end
      end
    end else begin
      op_o.valid <= 1'b0;
      if (owed_q != '0) owed_q <= owed_q - 1'b1;
      if (depth_q != '0) depth_q <= depth_q - 1'b1;
      else pending_q <= 1'b0;
      if (is_free) ending_q <= 1'b0;
    end
  end

endmodule
