// The registers of `backend/registers.py`, on an APB port, and the interrupt line.

module npu_registers import npu_isa_pkg::*, npu_pkg::*; (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        psel_i,
  input  logic        penable_i,
  input  logic        pwrite_i,
  input  logic [15:0] paddr_i,
  input  logic [31:0] pwdata_i,
  output logic [31:0] prdata_o,
  output logic        irq_o,

  output logic        is_awake_o,
  output logic        runs_no,  // low while RESET is set: it resets all the rest of the device
  output settings_t   settings_o,
  output logic [15:0] doorbell_o,
  output logic        clears_o,
  output logic        loads_firmware_o,

  input  logic        is_clear_i,
  input  logic        has_firmware_i,
  input  logic        has_faulted_i,
  input  logic [15:0] tail_i,
  input  logic        retires_i,
  input  logic        is_busy_i,
  input  actions_t    actions_i
);

  localparam int unsigned Counters = $bits(actions_t) / 24;

  typedef struct packed {
    logic [31:0] scratch;
    settings_t   shadow;
    settings_t   in_effect;
    logic        is_committed;
    logic [15:0] doorbell;
    logic [1:0]  irq_status;
    logic [1:0]  irq_enable;
    logic        has_faulted;
  } state_t;

  state_t state_d, state_q;  // what RESET clears
  logic reset_q, writes, commands;
  logic [3:0] observe_q;
  logic [30:0] tasks_q, busy_cycles_q;
  logic [Counters-1:0][23:0] gains;
  logic [61:0] counts[Counters];

  assign writes = psel_i && penable_i && pwrite_i;
  assign commands = writes && is_awake_o && !reset_q && paddr_i == RegCommand;
  assign settings_o = state_q.in_effect;
  assign doorbell_o = state_q.doorbell;
  assign irq_o = (state_q.irq_status & state_q.irq_enable) != '0;

  always_comb begin
    state_d = state_q;
    if (writes && is_awake_o) begin
      case (paddr_i)
        RegScratch:       state_d.scratch = pwdata_i;
        RegFirmwareBase:  state_d.shadow.firmware_base = pwdata_i;
        RegFirmwareBytes: state_d.shadow.firmware_bytes = pwdata_i;
        RegRingBase:      state_d.shadow.ring_base = pwdata_i;
        RegRingSlots:     state_d.shadow.ring_slots = pwdata_i;
        RegSnapshotBase:  state_d.shadow.snapshot_base = pwdata_i;
        RegDoorbell:      state_d.doorbell = pwdata_i[15:0];
        RegIrqStatus:     state_d.irq_status &= ~pwdata_i[1:0];
        RegIrqEnable:     state_d.irq_enable = pwdata_i[1:0];
        default: ;
      endcase
      if (paddr_i inside {[RegFirmwareBase : RegSnapshotBase]}) state_d.is_committed = 1'b0;
    end
    if (commands && pwdata_i[StatusCommit]) begin
      state_d.in_effect = state_q.shadow;
      state_d.is_committed = 1'b1;
    end
    if (retires_i) state_d.irq_status[IrqDone] = 1'b1;
    if (has_faulted_i && !state_q.has_faulted) state_d.irq_status[IrqFault] = 1'b1;
    state_d.has_faulted = has_faulted_i;
    if (reset_q) state_d = '0;
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {state_q, is_awake_o, runs_no, observe_q, tasks_q, busy_cycles_q} <= '0;
      {clears_o, loads_firmware_o} <= '0;
      reset_q <= 1'b1;
    end else begin
      state_q <= state_d;
      runs_no <= !reset_q;
      clears_o <= commands && pwdata_i[StatusClearSram];
      loads_firmware_o <= commands && pwdata_i[StatusLoadFirmware];
      if (writes && paddr_i == RegPower) is_awake_o <= pwdata_i[0];
      if (writes && paddr_i == RegReset) reset_q <= pwdata_i[0];
      if (writes && paddr_i == RegObserve && is_awake_o) observe_q <= pwdata_i[3:0];
      tasks_q <= tasks_q + 31'(retires_i);
      busy_cycles_q <= busy_cycles_q + 31'(is_busy_i);
    end
  end

  assign gains = actions_i;

  for (genvar i = 0; i < Counters; i++) begin : gen_counters
    logic [61:0] count_q;

    always_ff @(posedge clk_i or negedge rst_ni) begin
      if (!rst_ni) count_q <= '0;
      else count_q <= count_q + 62'(gains[i]);
    end

    assign counts[i] = count_q;
  end

  function automatic logic [31:0] count_at(logic [15:0] address);
    logic [15:0] offset = address - RegActionsInt8MacsLow;
    logic [61:0] count = counts[$clog2(Counters)'(offset >> 3)];
    if (32'(offset) >= 8 * Counters || offset[1:0] != '0) return '0;
    return {1'b0, offset[2] ? count[61:31] : count[30:0]};
  endfunction

  // The value is read in a transfer's first cycle, and is on the bus in its second.
  always_ff @(posedge clk_i) begin
    if (psel_i) begin
      case (paddr_i)
        RegId:            prdata_o <= Identity;
        RegCores:         prdata_o <= 1;
        RegPower:         prdata_o <= 1;
        RegReset:         prdata_o <= 32'(reset_q);
        RegStatus: begin
          prdata_o <= 32'(state_q.is_committed) << StatusCommit |
                      32'(is_clear_i) << StatusClearSram |
                      32'(has_firmware_i) << StatusLoadFirmware |
                      32'(has_faulted_i) << StatusFaulted;
        end
        RegScratch:       prdata_o <= state_q.scratch;
        RegFirmwareBase:  prdata_o <= state_q.shadow.firmware_base;
        RegFirmwareBytes: prdata_o <= state_q.shadow.firmware_bytes;
        RegRingBase:      prdata_o <= state_q.shadow.ring_base;
        RegRingSlots:     prdata_o <= state_q.shadow.ring_slots;
        RegSnapshotBase:  prdata_o <= state_q.shadow.snapshot_base;
        RegDoorbell:      prdata_o <= 32'(state_q.doorbell);
        RegRingTail:      prdata_o <= 32'(tail_i);
        RegIrqStatus:     prdata_o <= 32'(state_q.irq_status);
        RegIrqEnable:     prdata_o <= 32'(state_q.irq_enable);
        RegTasks:         prdata_o <= 32'(tasks_q);
        RegBusyCycles:    prdata_o <= 32'(busy_cycles_q);
        RegDramBeats:     prdata_o <= count_at(RegActionsDramBeatsLow);
        RegObserve:       prdata_o <= 32'(observe_q);
        default:          prdata_o <= count_at(paddr_i);
      endcase
      if (!is_awake_o) prdata_o <= '1;
    end
  end

endmodule
