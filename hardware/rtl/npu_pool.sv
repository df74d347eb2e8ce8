// The pool engine. A slot of the walker moves on a stage in each cycle, and nothing stalls.
//
//   1, 2    it waits, so that a mean's division keeps ahead, and gets its address
//   3, 4    the SRAM is asked, and the tap arrives
//   5       the tap joins the totals
//   6 to 9  totals are rescaled
//   10      the SRAM is written

module npu_pool import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_pool_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  input  logic          start_i,
  /* verilator lint_off UNUSEDSIGNAL */
  input  instruction_t  op_i,
  /* verilator lint_on UNUSEDSIGNAL */
  output logic          stepping_o,
  output logic          done_o,

  output sram_request_t act_read_o,
  input  pool_bytes_t   act_read_data_i,
  output sram_request_t act_write_o,
  output pool_bytes_t   act_write_data_o
);

  localparam int unsigned Asks = 3, Arrives = 4, Joins = 5, Leaves = 6, Writes = 10;

  pool_t op;
  logic goes, is_last, is_max;
  slot_t first_slot;
  /* verilator lint_off UNUSEDSIGNAL */
  slot_t [Writes-1:2] slots_q;
  /* verilator lint_on UNUSEDSIGNAL */
  logic [SingleBits-1:0] taps;
  number_t multiplier;

  assign op = op_i.body[$bits(pool_t)-1:0];
  assign is_max = op.kind == PoolKindMax;

  npu_delay #(.Cycles(EnginesStartupCycles - 2 - Writes)) u_goes (
    .clk_i, .rst_ni, .data_i(start_i), .data_o(goes)
  );

  npu_delay #(.Cycles(Writes)) u_done (
    .clk_i, .rst_ni, .data_i(is_last), .data_o(done_o)
  );

  npu_pool_walker u_walker (
    .clk_i,
    .rst_ni,
    .start_i(goes),
    .op_i   (op),
    .busy_o (stepping_o),
    .last_o (is_last),
    .slot_o (first_slot),
    .taps_o (taps)
  );

  npu_pool_mean u_mean (
    .clk_i,
    .rst_ni,
    .start_i,
    .multiplier_i(op.rescale.multiplier),
    .valid_i     (first_slot.result.valid && op.kind == PoolKindMean),
    .taps_i      (taps),
    .multiplier_o(multiplier)
  );

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic sram_request_t request_of(channels_t at, operand_t map, dtype_e dtype);
    address_t address = map.address + at.offset;
    for (int axis = 0; axis < 2; axis++) begin
      address += map.strides.items[axis] * address_t'(coordinate_t'(at.pixel[axis]));
    end
    return request(1'b1, in_sram(address), count_t'(at.lanes) << shift_of(dtype), map.window);
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  logic active_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      active_q <= 1'b0;
      slots_q <= '0;
      act_read_o <= '0;
      act_write_o <= '0;
    end else if (start_i || active_q) begin
      active_q <= !done_o;
      slots_q <= {slots_q[Writes-2:2], first_slot};
      act_read_o <= '0;
      act_write_o <= '0;
      if (slots_q[Asks-1].tap.valid && !slots_q[Asks-1].is_padding) begin
        act_read_o <= request_of(slots_q[Asks-1].tap, op.input_, op.input_dtype);
      end
      if (slots_q[Writes-1].result.valid) begin
        act_write_o <= request_of(slots_q[Writes-1].result, op.output_, op.dtype);
      end
    end
  end

  // Padding leaves a maximum as it is, and counts as zero in a sum.
  function automatic word_t padding();
    case (op.input_dtype)
      DtypeI8:  return is_max ? 32'h80 : word_t'(op.rescale.zero_point);
      DtypeI16: return is_max ? 32'h8000 : word_t'(op.rescale.zero_point);
      DtypeI32: return is_max ? 32'h8000_0000 : word_t'(op.rescale.zero_point);
      DtypeF16: return is_max ? 32'hfc00 : '0;
      default:  return is_max ? 32'hff80_0000 : '0;
    endcase
  endfunction

  word_t [PoolLanes-1:0] values_q, results;
  total_t [PoolLanes-1:0] totals, leaving;

  always_ff @(posedge clk_i) begin
    if (slots_q[Arrives].tap.valid) begin
      for (int lane = 0; lane < PoolLanes; lane++) begin
        case (shift_of(op.input_dtype))
          2'd0:    values_q[lane] <= word_t'(act_read_data_i[8*lane+:8]);
          2'd1:    values_q[lane] <= word_t'(act_read_data_i[16*(lane%(PoolLanes/2))+:16]);
          default: values_q[lane] <= act_read_data_i[32*(lane%(PoolLanes/4))+:32];
        endcase
      end
      if (slots_q[Arrives].is_padding) values_q <= {PoolLanes{padding()}};
    end
  end

  always_comb begin
    leaving = totals;
    if (slots_q[Leaves].result.valid) begin
      for (int level = 0; level < $clog2(PoolLanes); level++) begin
        if (slots_q[Leaves].first_total[level]) leaving >>= $bits(total_t) << level;
      end
    end
  end

  logic [3:0] rescaling;

  for (genvar stage = 0; stage < 4; stage++) begin : gen_rescaling
    assign rescaling[stage] = slots_q[Leaves+stage].result.valid;
  end

  for (genvar lane = 0; lane < PoolLanes; lane++) begin : gen_lanes
    localparam bit OnlyBytes = lane >= PoolLanes / 2;

    npu_pool_total #(.OnlyBytes(OnlyBytes)) u_total (
      .clk_i,
      .is_max_i    (is_max),
      .dtype_i     (op.input_dtype),
      .zero_point_i(op.rescale.zero_point),
      .valid_i     (slots_q[Joins].tap.valid && lane < slots_q[Joins].tap.lanes),
      .is_first_i  (slots_q[Joins].is_first),
      .value_i     (values_q[lane]),
      .total_o     (totals[lane])
    );

    npu_pool_rescale #(.OnlyBytes(OnlyBytes)) u_rescale (
      .clk_i,
      .total_dtype_i(is_float(op.input_dtype) && !is_max ? DtypeF32 : op.input_dtype),
      .dtype_i      (op.dtype),
      .zero_point_i (op.zero_point),
      .valid_i      (rescaling),
      .total_i      (leaving[lane]),
      .multiplier_i (multiplier),
      .result_o     (results[lane])
    );
  end

  always_comb begin
    act_write_data_o = '0;
    if (act_write_o.valid) begin
      for (int i = 0; i < PoolLanes; i++) begin
        case (shift_of(op.dtype))
          2'd0:    act_write_data_o[8*i+:8] = results[i][7:0];
          2'd1:    act_write_data_o[8*i+:8] = results[i/2][8*(i%2)+:8];
          default: act_write_data_o[8*i+:8] = results[i/4][8*(i%4)+:8];
        endcase
      end
    end
  end

endmodule
