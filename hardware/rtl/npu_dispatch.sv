// The engines' queues, the event counters, and the SRAM ports that running operations hold.
//
// In each cycle the oldest operation that can start does so. It stays at the head of its FIFO
// while it runs, so that is one place longer than the queue.

module npu_dispatch import npu_isa_pkg::*, npu_pkg::*; (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         clear_i,
  input  logic         may_start_i,

  input  engines_t     issued_i,
  input  operation_t   slots_i[Slots],
  output engines_t     full_o,
  output engines_t     drained_o,

  output engines_t     start_o,  // a cycle after `starts_o`, and not for a nop
  output instruction_t op_o[EngineCount],
  input  engines_t     done_i,

  output engines_t     starts_o,
  output engines_t     ends_o,
  output logic         is_stuck_o,  // nothing runs, and nothing can start
  output logic         overflow_o
);

  // The longest body among an engine's instructions.
  function automatic int unsigned body_bits(engine_e engine);
    case (engine)
      EngineLoadAct:    return $bits(load_act_t);
      EngineLoadWeight: return $bits(load_weight_t);
      EngineMac:        return $bits(conv_t);
      EngineVector:     return $bits(vector_t);
      EnginePool:       return $bits(pool_t);
      EngineStore:      return $bits(drain_t);
      default:          return $bits(nop_t);
    endcase
  endfunction

  // What dispatch itself needs of an operation.
  typedef struct packed {
    mnemonic_e   mnemonic;
    waits_t      waits;
    signals_t    signals;
    ports_t      ports;
    logic [31:0] number;
  } ticket_t;

  ticket_t tickets[EngineCount];
  engines_t running_q, ready, is_nop;
  ports_t held_q;
  logic [EventsCount-1:0][EventsBits-1:0] events_d, events_q;

  for (genvar e = 0; e < EngineCount; e++) begin : gen_queues
    localparam int unsigned BodyBits = body_bits(engine_e'(e));
    localparam bundle_slot_t Slot = slot_of(engine_e'(e));

    logic [$clog2(EnginesQueueDepth+2)-1:0] level;
    logic [BodyBits-1:0] body;
    ticket_t head;
    waits_t waits;

    npu_fifo #(
      .Width($bits(ticket_t) + BodyBits),
      .Depth(EnginesQueueDepth + 1)
    ) u_queue (
      .clk_i,
      .rst_ni,
      .push_i (issued_i[e]),
      .data_i ({slots_i[Slot].instruction.mnemonic, slots_i[Slot].instruction.wait_,
                slots_i[Slot].instruction.signal, slots_i[Slot].ports, slots_i[Slot].number,
                slots_i[Slot].instruction.body[BodyBits-1:0]}),
      .pop_i  (ends_o[e]),
      .data_o ({head, body}),
      .level_o(level)
    );

    assign tickets[e] = head;
    assign waits = head.waits;
    assign op_o[e] = {head.mnemonic, head.waits, head.signals, body_t'(body)};
    assign is_nop[e] = head.mnemonic == MnemonicNop;
    assign full_o[e] = 32'(level) == EnginesQueueDepth + 32'(running_q[e]);
    assign drained_o[e] = level == '0;

    // A counter that is named several times must allow as many decrements.
    always_comb begin
      int times;
      times = 0;
      ready[e] = level != '0 && !running_q[e] && (head.ports & held_q) == '0;
      for (int i = 0; i < EventsMaxWaits; i++) begin
        if (ready[e] && i < waits.count) begin
          times = 0;
          for (int j = 0; j <= i; j++) times += int'(waits.items[j] == waits.items[i]);
          if (int'(events_q[waits.items[i]]) < times) ready[e] = 1'b0;
        end
      end
    end
  end

  always_comb begin
    starts_o = may_start_i ? ready : '0;
    if (starts_o != '0) begin
      for (int a = 0; a < EngineCount; a++) begin
        for (int b = 0; b < a; b++) begin
          if (ready[a] && ready[b]) starts_o[tickets[a].number < tickets[b].number ? b : a] = 1'b0;
        end
      end
    end
  end

  assign ends_o = done_i | (starts_o & is_nop);
  assign is_stuck_o = running_q == '0 && ready == '0;

  ports_t held_d;
  logic overflows;

  // Each counter adds up its own changes, so that no path leads through one engine after another.
  always_comb begin
    waits_t waits;
    logic [EventsCount-1:0][EventsMaxWaits-1:0] taken;
    logic [EventsCount-1:0][EngineCount-1:0][EventsMaxSignals-1:0] given;
    logic [31:0] total;
    {waits, taken, given, total} = '0;
    events_d = events_q;
    held_d = held_q;
    overflows = 1'b0;
    if (starts_o != '0 || ends_o != '0) begin
      for (int e = 0; e < EngineCount; e++) begin
        if (starts_o[e]) begin
          waits = tickets[e].waits;
          held_d |= tickets[e].ports;
        end
      end
      for (int i = 0; i < EventsMaxWaits; i++) taken[waits.items[i]][i] = i < waits.count;
      for (int e = 0; e < EngineCount; e++) begin
        if (ends_o[e]) held_d &= ~tickets[e].ports;
        for (int i = 0; i < EventsMaxSignals; i++) begin
          given[tickets[e].signals.items[i]][e][i] = ends_o[e] && i < tickets[e].signals.count;
        end
      end
      for (int c = 0; c < EventsCount; c++) begin
        total = 32'(events_q[c]) - $countones(taken[c]) + $countones(given[c]);
        events_d[c] = total[EventsBits-1:0];
        overflows |= total[31:EventsBits] != '0;
      end
    end
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {running_q, start_o, held_q, events_q, overflow_o} <= '0;
    end else begin
      running_q <= (running_q | starts_o) & ~ends_o;
      start_o <= starts_o & ~is_nop;
      held_q <= held_d;
      events_q <= clear_i ? '0 : events_d;
      overflow_o <= overflows;
    end
  end

endmodule
