// The steps of the vector programs that are decoded and have not finished, as a ring of programs.
//
// `for` and `end` take no time, so they get no place. A step carries the loops that it lies in,
// and an `end` writes the step before it again, marked as its loop's last.

module npu_step_store import npu_isa_pkg::*, npu_pkg::*, npu_vector_pkg::*; (
  input  logic         clk_i,
  input  logic         rst_ni,

  input  logic         write_i,
  input  step_t        step_i,
  input  logic         program_ends_i,  // after its last step

  input  logic         read_i,  // of the oldest program
  input  step_index_t  index_i,
  output stored_step_t step_o,  // from the next cycle on
  output step_index_t  last_index_o,
  output table_index_t last_table_o,
  input  logic         program_done_i
);

  localparam int unsigned Bytes = ($bits(stored_step_t) + 7) / 8;

  program_t newest_q, oldest_q;
  step_index_t count_q;
  table_index_t last_table_q, looked_in;
  logic [1:0] depth_q, level;
  open_loop_t [Axes-1:0] loops_q;
  stored_step_t latest_q, stored;
  logic is_work, ends_work;

  step_index_t last_indices_q[Programs];
  table_index_t last_tables_q[Programs];

  assign level = depth_q == '0 ? '0 : depth_q - 1'b1;
  assign looked_in = table_index_t'(step_i.registers.items[2].number);
  assign is_work = write_i && !(step_i.opcode inside {OpcodeFor, OpcodeEnd});
  assign ends_work = write_i && step_i.opcode == OpcodeEnd && loops_q[level].first != count_q;

  always_comb begin
    stored = latest_q;
    if (is_work) stored = '{step_i, loops_q, '0, loops_q[level].axis};
    else stored.ends[level] = 1'b1;
  end

  function automatic program_t next(program_t place);
    return place == program_t'(Programs - 1) ? '0 : place + 1'b1;
  endfunction

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {newest_q, oldest_q, count_q, last_table_q, depth_q, loops_q} <= '0;
    end else begin
      if (program_done_i) oldest_q <= next(oldest_q);
      if (program_ends_i) begin
        newest_q <= next(newest_q);
        {count_q, last_table_q, depth_q} <= '0;
      end else if (is_work) begin
        count_q <= count_q + 1'b1;
        if (step_i.opcode == OpcodeLookup && looked_in > last_table_q) last_table_q <= looked_in;
      end else if (write_i && step_i.opcode == OpcodeFor) begin
        loops_q[depth_q] <= '{step_i.registers.items[0].number[1:0], count_q};
        depth_q <= depth_q + 1'b1;
      end else if (write_i) begin
        depth_q <= level;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (is_work || ends_work) latest_q <= stored;
    if (program_ends_i) begin
      last_indices_q[newest_q] <= count_q - 1'b1;
      last_tables_q[newest_q] <= last_table_q;
    end
  end

  assign last_index_o = last_indices_q[oldest_q];
  assign last_table_o = last_tables_q[oldest_q];

  /* verilator lint_off UNUSEDSIGNAL */
  logic [8*Bytes-1:0] read_data;
  /* verilator lint_on UNUSEDSIGNAL */

  npu_sram_bank #(
    .Rows     (Programs << $bits(step_index_t)),
    .Lanes    (1),
    .LaneBytes(Bytes)
  ) u_steps (
    .clk_i,
    .read_i,
    .read_rows_i    ({oldest_q, index_i}),
    .read_data_o    (read_data),
    .write_i        (is_work || ends_work),
    .write_rows_i   ({newest_q, count_q - step_index_t'(ends_work)}),
    .write_strobes_i('1),
    .write_data_i   ((8 * Bytes)'(stored))
  );

  assign step_o = read_data[$bits(stored_step_t)-1:0];

endmodule
