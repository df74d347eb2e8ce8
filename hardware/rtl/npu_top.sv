// The NPU: registers on APB, one core, and an AXI4 master port to DRAM.

module npu_top import npu_isa_pkg::*, npu_pkg::*; (
  input  logic                   clk_i,
  input  logic                   rst_ni,

  input  logic                   psel_i,
  input  logic                   penable_i,
  input  logic                   pwrite_i,
  input  logic [15:0]            paddr_i,
  input  logic [31:0]            pwdata_i,
  output logic [31:0]            prdata_o,
  output logic                   pready_o,
  output logic                   irq_o,

  output logic                   aresetn_o,  // low with RESET, which abandons open transactions

  output logic                   arvalid_o,
  input  logic                   arready_i,
  output logic [1:0]             arid_o,
  output logic [31:0]            araddr_o,
  output logic [7:0]             arlen_o,
  output logic [2:0]             arsize_o,
  output logic [1:0]             arburst_o,

  input  logic                   rvalid_i,
  output logic                   rready_o,
  input  logic [1:0]             rid_i,
  input  logic [8*BeatBytes-1:0] rdata_i,
  input  logic [1:0]             rresp_i,
  input  logic                   rlast_i,

  output logic                   awvalid_o,
  input  logic                   awready_i,
  output logic [1:0]             awid_o,
  output logic [31:0]            awaddr_o,
  output logic [7:0]             awlen_o,
  output logic [2:0]             awsize_o,
  output logic [1:0]             awburst_o,

  output logic                   wvalid_o,
  input  logic                   wready_i,
  output logic [8*BeatBytes-1:0] wdata_o,
  output logic [BeatBytes-1:0]   wstrb_o,
  output logic                   wlast_o,

  input  logic                   bvalid_i,
  output logic                   bready_o,
  input  logic [1:0]             bid_i,
  input  logic [1:0]             bresp_i,

  output logic                   busy_o,  // with a task
  output trace_t                 trace_o
);

  localparam logic [1:0] Incrementing = 2'b01;

  axi_request_t axi;
  logic unused_axi;

  assign {arvalid_o, arid_o, araddr_o, arlen_o} = axi.ar;
  assign {awvalid_o, awid_o, awaddr_o, awlen_o} = axi.aw;
  assign {wvalid_o, wlast_o, wstrb_o, wdata_o} = axi.w;
  assign {arsize_o, arburst_o, awsize_o, awburst_o} = {2{3'($clog2(BeatBytes)), Incrementing}};
  assign {rready_o, bready_o, pready_o} = '1;
  assign unused_axi = ^{rlast_i, bid_i, rresp_i[0], bresp_i[0]};

  settings_t settings;
  actions_t actions;
  logic [15:0] doorbell, tail;
  logic is_awake, clears, loads_firmware, is_clear, has_firmware, has_faulted, retires;

  npu_registers u_registers (
    .clk_i,
    .rst_ni,
    .psel_i,
    .penable_i,
    .pwrite_i,
    .paddr_i,
    .pwdata_i,
    .prdata_o,
    .irq_o,
    .is_awake_o      (is_awake),
    .runs_no         (aresetn_o),
    .settings_o      (settings),
    .doorbell_o      (doorbell),
    .clears_o        (clears),
    .loads_firmware_o(loads_firmware),
    .is_clear_i      (is_clear),
    .has_firmware_i  (has_firmware),
    .has_faulted_i   (has_faulted),
    .tail_i          (tail),
    .retires_i       (retires),
    .is_busy_i       (busy_o),
    .actions_i       (actions)
  );

  burst_t sequencer_read, core_reads[ReadIds], reads[ReadIds], write;
  logic [ReadIds-1:0] read_taken, beat_valid, is_cores;
  beat_t beat;
  write_beat_t write_beat;
  sram_request_t wipe;
  descriptor_t descriptor;
  logic sequencer_reads, write_taken, write_beat_taken, burst_written, bus_error;
  logic clear, run, finished, fault;

  npu_sequencer u_sequencer (
    .clk_i,
    .rst_ni          (aresetn_o),
    .is_awake_i      (is_awake),
    .settings_i      (settings),
    .doorbell_i      (doorbell),
    .clears_i        (clears),
    .loads_firmware_i(loads_firmware),
    .is_clear_o      (is_clear),
    .has_firmware_o  (has_firmware),
    .has_faulted_o   (has_faulted),
    .tail_o          (tail),
    .retires_o       (retires),
    .is_busy_o       (busy_o),
    .reads_o         (sequencer_reads),
    .burst_o         (sequencer_read),
    .burst_taken_i   (read_taken[IdFetch]),
    .beat_valid_i    (beat_valid[IdFetch]),
    .beat_i          (beat),
    .wipe_o          (wipe),
    .clear_o         (clear),
    .run_o           (run),
    .task_o          (descriptor),
    .finished_i      (finished),
    .fault_i         (fault || bus_error)
  );

  assign is_cores = ~(ReadIds'(sequencer_reads) << IdFetch);

  for (genvar id = 0; id < ReadIds; id++) begin : gen_reads
    assign reads[id] = is_cores[id] ? core_reads[id] : sequencer_read;
  end

  npu_core u_core (
    .clk_i,
    .rst_ni            (aresetn_o),
    .clear_i           (clear),
    .run_i             (run),
    .task_i            (descriptor),
    .finished_o        (finished),
    .fault_o           (fault),
    .wipe_i            (wipe),
    .read_o            (core_reads),
    .read_taken_i      (read_taken & is_cores),
    .beat_valid_i      (beat_valid & is_cores),
    .beat_i            (beat),
    .write_o           (write),
    .write_taken_i     (write_taken),
    .write_beat_o      (write_beat),
    .write_beat_taken_i(write_beat_taken),
    .burst_written_i   (burst_written),
    .trace_o,
    .actions_o         (actions)
  );

  npu_axi u_axi (
    .clk_i,
    .rst_ni            (aresetn_o),
    .read_i            (reads),
    .read_taken_o      (read_taken),
    .beat_valid_o      (beat_valid),
    .beat_o            (beat),
    .write_i           (write),
    .write_taken_o     (write_taken),
    .write_beat_i      (write_beat),
    .write_beat_taken_o(write_beat_taken),
    .burst_written_o   (burst_written),
    .error_o           (bus_error),
    .axi_o             (axi),
    .axi_i             ({arready_i, awready_i, wready_i, rvalid_i, rid_i, rdata_i, bvalid_i,
                         (rvalid_i && rresp_i[1]) || (bvalid_i && bresp_i[1])})
  );

endmodule
