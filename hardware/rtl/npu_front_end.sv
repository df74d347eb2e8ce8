// Fetch, decode and issue: from a task's code in DRAM to operations for the engines' queues.

module npu_front_end import npu_isa_pkg::*, npu_pkg::*; (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  logic        clear_i,
  input  logic        run_i,
  input  descriptor_t task_i,
  output logic        finished_o,  // every bundle has been issued
  output logic        is_stuck_o,  // only an engine can help it on
  output logic        fault_o,

  output logic        fetch_starts_o,
  output logic        fetch_ends_o,
  output burst_t      burst_o,
  input  logic        burst_taken_i,
  input  logic        beat_valid_i,
  input  beat_t       beat_i,

  output engines_t    issued_o,
  output operation_t  slots_o[Slots],
  input  engines_t    full_i,
  input  engines_t    drained_i,

  output logic        step_valid_o,  // a vector program's steps, as they are decoded
  output step_t       step_o,
  output logic        program_ends_o
);

  logic [31:0] code_bytes, head, needed, loop_start, read_position;
  logic holds, loop_begins, repeats, jumps, decoded, has_scalar, issues;
  logic is_malformed, has_bad_loop;
  code_t code;
  engines_t engines;
  scalar_t scalar;
  scalar_register_t register;
  address_t register_value;

  assign code_bytes = task_i.code_bytes - 4;  // less the word that has its length
  assign finished_o = head == code_bytes;
  assign issued_o = issues ? engines : '0;
  assign fault_o = is_malformed || has_bad_loop || (run_i && !finished_o && needed > code_bytes);

  npu_fetch u_fetch (
    .clk_i,
    .rst_ni,
    .clear_i,
    .run_i,
    .region_i       (task_i.code_base),
    .code_bytes_i   (code_bytes),
    .head_i         (head),
    .needed_i       (needed),
    .holds_o        (holds),
    .loop_begins_i  (loop_begins),
    .repeats_i      (repeats),
    .loop_start_i   (loop_start),
    .jumps_i        (jumps),
    .read_position_i(read_position),
    .code_o         (code),
    .starts_o       (fetch_starts_o),
    .ends_o         (fetch_ends_o),
    .burst_o,
    .burst_taken_i,
    .beat_valid_i,
    .beat_i
  );

  npu_decoder u_decoder (
    .clk_i,
    .rst_ni,
    .clear_i,
    .run_i,
    .task_i,
    .fault_o         (is_malformed),
    .head_i          (head),
    .needed_o        (needed),
    .holds_i         (holds),
    .read_position_o (read_position),
    .code_i          (code),
    .register_o      (register),
    .register_value_i(register_value),
    .step_valid_o,
    .step_o,
    .program_ends_o,
    .valid_o         (decoded),
    .engines_o       (engines),
    .slots_o,
    .has_scalar_o    (has_scalar),
    .scalar_o        (scalar),
    .issued_i        (issues)
  );

  npu_issue u_issue (
    .clk_i,
    .rst_ni,
    .clear_i,
    .run_i,
    .valid_i         (decoded),
    .engines_i       (engines),
    .has_scalar_i    (has_scalar),
    .scalar_i        (scalar),
    .next_i          (needed),
    .issues_o        (issues),
    .is_stuck_o,
    .fault_o         (has_bad_loop),
    .full_i,
    .drained_i,
    .register_i      (register),
    .register_value_o(register_value),
    .head_o          (head),
    .loop_begins_o   (loop_begins),
    .repeats_o       (repeats),
    .loop_start_o    (loop_start),
    .jumps_o         (jumps)
  );

endmodule
