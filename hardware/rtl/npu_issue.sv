// Issues decoded bundles in order, and runs their scalar part: registers, loops and barriers.

module npu_issue import npu_isa_pkg::*, npu_pkg::*; (
  input  logic             clk_i,
  input  logic             rst_ni,

  input  logic             clear_i,
  input  logic             run_i,

  input  logic             valid_i,
  input  engines_t         engines_i,
  input  logic             has_scalar_i,
  input  scalar_t          scalar_i,
  input  logic [31:0]      next_i,     // where the bundle ends
  output logic             issues_o,
  output logic             is_stuck_o,  // only an engine can help it on
  output logic             fault_o,

  input  engines_t         full_i,
  input  engines_t         drained_i,

  input  scalar_register_t register_i,
  output address_t         register_value_o,

  output logic [31:0]      head_o,
  output logic             loop_begins_o,
  output logic             repeats_o,
  output logic [31:0]      loop_start_o,
  output logic             jumps_o
);

  function automatic logic runs(scalar_kind_e kind);
    return issues_o && has_scalar_i && scalar_i.kind == kind;
  endfunction

  //////////////
  // Barriers //
  //////////////

  engines_t awaited_q;
  logic meets_cores_q;  // with one core, that only takes the barrier's time
  logic [$clog2(EnginesBarrierCycles+2)-1:0] release_q;
  logic is_drained;

  assign is_drained = (awaited_q & ~drained_i) == '0;
  assign is_stuck_o = valid_i && (!is_drained || (engines_i & full_i) != '0);
  assign issues_o = run_i && valid_i && !is_stuck_o && !meets_cores_q && release_q == '0;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {awaited_q, meets_cores_q, release_q} <= '0;
    end else begin
      if (release_q != '0) release_q <= release_q - 1'b1;
      if (is_drained) {awaited_q, meets_cores_q} <= '0;
      if (is_drained && meets_cores_q) release_q <= $bits(release_q)'(EnginesBarrierCycles - 1);
      if (clear_i) {awaited_q, meets_cores_q, release_q} <= '0;
      if (runs(ScalarKindBarrier)) begin
        meets_cores_q <= scalar_i.barrier.all_cores && EnginesBarrierCycles != 0;
        for (int i = 0; i < EngineCount; i++) begin
          if (i < scalar_i.barrier.engines.count)
            awaited_q[scalar_i.barrier.engines.items[i]] <= 1'b1;
        end
      end
    end
  end

  ///////////
  // Loops //
  ///////////

  logic [$bits(scalar_i.loop.count)-1:0] turns_left_q;  // after this one
  logic [$bits(scalar_i.loop.bundles)-1:0] bundles_q, bundles_left_q;

  assign loop_begins_o = issues_o && has_scalar_i && scalar_i.kind == ScalarKindLoop;
  assign repeats_o = turns_left_q != '0;
  assign jumps_o = issues_o && repeats_o && bundles_left_q == 1;
  assign fault_o = loop_begins_o &&
                   (bundles_left_q != '0 || scalar_i.loop.count == '0 ||
                    scalar_i.loop.bundles == '0);

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {head_o, loop_start_o, turns_left_q, bundles_q, bundles_left_q} <= '0;
    end else if (clear_i) begin
      {head_o, turns_left_q, bundles_left_q} <= '0;
    end else if (jumps_o) begin
      head_o <= loop_start_o;
      turns_left_q <= turns_left_q - 1'b1;
      bundles_left_q <= bundles_q;
    end else if (issues_o) begin
      head_o <= next_i;
      if (bundles_left_q != '0) bundles_left_q <= bundles_left_q - 1'b1;
      if (loop_begins_o) begin
        loop_start_o <= next_i;
        turns_left_q <= scalar_i.loop.count - 1'b1;
        {bundles_q, bundles_left_q} <= {2{scalar_i.loop.bundles}};
      end
    end
  end

  ///////////////
  // Registers //
  ///////////////

  // The decoder reads them only between bundles' issues, so one read port serves both.
  address_t registers_q[RegistersScalar];
  logic [RegistersScalar-1:0] is_set_q;  // the others are zero
  scalar_register_t register;
  logic is_set, writes;

  assign is_set = scalar_i.kind == ScalarKindSet;
  assign register = !valid_i ? register_i :
                    is_set ? scalar_i.set_.register_ : scalar_i.add.register_;
  assign register_value_o = is_set_q[register] ? registers_q[register] : '0;
  assign writes = issues_o && has_scalar_i && (is_set || scalar_i.kind == ScalarKindAdd) &&
                  register != '0;

  always_ff @(posedge clk_i) begin
    if (writes) begin
      registers_q[register] <= is_set ? scalar_i.set_.value : register_value_o + scalar_i.add.value;
    end
    if (clear_i) is_set_q <= '0;
    else if (writes) is_set_q[register] <= 1'b1;
  end

endmodule
