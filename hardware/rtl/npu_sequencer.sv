// Obeys the driver's commands, and runs the tasks of the descriptor ring one after another.
//
// Descriptors and the firmware are read a word at a time, and checked by their CRC-32. The
// firmware is only checked: this module is what would run it.

module npu_sequencer import npu_isa_pkg::*, npu_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          is_awake_i,
  input  settings_t     settings_i,
  input  logic [15:0]   doorbell_i,
  input  logic          clears_i,
  input  logic          loads_firmware_i,

  output logic          is_clear_o,
  output logic          has_firmware_o,
  output logic          has_faulted_o,
  output logic [15:0]   tail_o,
  output logic          retires_o,
  output logic          is_busy_o,

  output logic          reads_o,  // it has fetch's ID on the bus
  output burst_t        burst_o,
  input  logic          burst_taken_i,
  input  logic          beat_valid_i,
  input  beat_t         beat_i,

  output sram_request_t wipe_o,
  output logic          clear_o,
  output logic          run_o,
  output descriptor_t   task_o,
  input  logic          finished_i,
  input  logic          fault_i
);

  localparam int unsigned DescriptorBytes = $bits(descriptor_t) / 8;
  localparam int unsigned LargestSram =
      larger(SramActivationBytes, larger(SramWeightBytes, SramAccumulatorBytes));

  typedef enum logic [2:0] {Idle, Wipe, Ask, Await, Take, Check, Run, Faulted} state_e;

  function automatic logic [31:0] crc_after(logic [31:0] crc, logic [31:0] word);
    logic [31:0] next = crc ^ word;
    for (int i = 0; i < 32; i++) next = next >> 1 ^ (next[0] ? 32'hedb88320 : '0);
    return next;
  endfunction

  state_e state_q;
  logic [31:0] address_q, left_q, crc_q, last_crc_q, word;
  logic must_wipe_q, must_load_q, is_valid;
  beat_t beat_q;

  logic unused_snapshot;
  assign unused_snapshot = ^settings_i.snapshot_base;

  assign word = 32'(beat_q >> 8 * (address_q % BeatBytes));
  assign is_valid = task_o.checksum == ~last_crc_q && task_o.cores == 1 && task_o.code_bytes >= 4 &&
                    (task_o.code_base | task_o.constants_base | task_o.arena_base |
                     task_o.input_base | task_o.output_base) % BeatBytes == 0;

  assign reads_o = state_q inside {Ask, Await};
  assign burst_o = '{state_q == Ask, 1'b1, address_q / BeatBytes * BeatBytes, '0};
  assign wipe_o = request(state_q == Wipe, address_q, count_t'(RowBytes), '0);
  assign clear_o = state_q == Check;
  assign run_o = state_q == Run && is_awake_i;
  assign retires_o = state_q == Run && finished_i && !fault_i;
  assign is_busy_o = state_q == Run && !finished_i;
  assign has_faulted_o = state_q == Faulted;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      state_q <= Idle;
      {address_q, left_q, crc_q, last_crc_q, beat_q, task_o, tail_o} <= '0;
      {must_wipe_q, must_load_q, is_clear_o, has_firmware_o} <= '0;
    end else begin
      if (clears_i) {must_wipe_q, is_clear_o} <= 2'b10;
      if (loads_firmware_i && is_clear_o && !has_firmware_o) begin
        must_load_q <= settings_i.firmware_bytes == FirmwareBytes;
      end
      unique case (state_q)
        Idle: begin
          if (must_wipe_q) begin
            {must_wipe_q, address_q} <= '0;
            state_q <= Wipe;
          end else if (must_load_q) begin
            {address_q, left_q, crc_q} <= {settings_i.firmware_base, FirmwareBytes, ~32'd0};
            state_q <= Ask;
          end else if (has_firmware_o && is_awake_i && tail_o != doorbell_i) begin
            address_q <= settings_i.ring_base +
                         (32'(tail_o) & settings_i.ring_slots - 1) * DescriptorBytes;
            {left_q, crc_q} <= {DescriptorBytes, ~32'(tail_o)};
            state_q <= Ask;
          end
        end
        Wipe: begin
          address_q <= address_q + RowBytes;
          if (address_q == LargestSram - RowBytes) begin
            is_clear_o <= 1'b1;
            state_q <= Idle;
          end
        end
        Ask: if (burst_taken_i) state_q <= Await;
        Await: begin
          beat_q <= beat_i;
          if (beat_valid_i) state_q <= Take;
        end
        Take: begin
          task_o <= descriptor_t'({word, task_o} >> 32);
          {last_crc_q, crc_q} <= {crc_q, crc_after(crc_q, word)};
          {address_q, left_q} <= {address_q + 32'd4, left_q - 32'd4};
          if (left_q == 4) state_q <= Check;
          else if ((address_q + 4) % BeatBytes == 0) state_q <= Ask;
        end
        Check: begin
          must_load_q <= 1'b0;
          if (!has_firmware_o) has_firmware_o <= ~crc_q == FirmwareChecksum;
          state_q <= !has_firmware_o ? Idle : is_valid ? Run : Faulted;
        end
        Run: begin
          tail_o  <= tail_o + 16'(retires_o);
          state_q <= fault_i ? Faulted : finished_i ? Idle : Run;
        end
        Faulted: ;
      endcase
    end
  end

endmodule
