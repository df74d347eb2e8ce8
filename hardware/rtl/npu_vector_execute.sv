// The two stages that compute: spreads registers over the lanes, and packs their results again.

module npu_vector_execute
  import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_vector_lane_pkg::*, npu_vector_pkg::*;
(
  input  logic         clk_i,
  input  logic         rst_ni,

  input  micro_op_t    op_i,
  input  bytes_t [2:0] operands_i,  // each starts at its lowest byte
  input  bytes_t       looked_up_i, // the first operand, through its table

  output write_t       first_o,     // in this cycle, if it is not slow
  output write_t       second_o     // of the micro-op before
);

  // Each type has its own wiring between lanes and bytes.
  function automatic word_t lane_of(bytes_t data, dtype_e dtype, logic single, int lane);
    if (single) return data[31:0];
    case (shift_of(dtype))
      2'd0:    return word_t'(data[8*lane+:8]);
      2'd1:    return word_t'(data[16*(lane%FullLanes)+:16]);
      default: return data[32*(lane%FunctionLanes)+:32];
    endcase
  endfunction

  // Only operands that are all single can be wider than INT8 on all lanes, so lane 0 serves.
  /* verilator lint_off UNUSEDSIGNAL */
  function automatic bytes_t packed_lanes(word_t [Lanes-1:0] words, control_t control);
    bytes_t data;
    for (int i = 0; i < VectorBytes; i++) begin
      case (shift_of(control.dtype))
        2'd0: data[8*i+:8] = i < FullLanes || control.sources[0] == DtypeI8 ? words[i][7:0]
                                                                            : words[0][7:0];
        2'd1: data[8*i+:8] = words[i/2][8*(i%2)+:8];
        default: data[8*i+:8] = words[i/4][8*(i%4)+:8];
      endcase
    end
    return data;
  endfunction

  function automatic write_t write_of(micro_op_t op, bytes_t data);
    lanes_t bytes = op.lanes << shift_of(op.control.dtype);
    logic [2*VectorBytes-1:0] mask = ~({2 * VectorBytes{1'b1}} << bytes) << op.result.offset;
    return '{op.result.entry, op.fills_pair ? '1 : mask, rotated_down(data, -op.result.offset)};
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  word_t [Lanes-1:0][2:0] operands;
  word_t [Lanes-1:0] fast, slow;
  logic [FunctionLanes-1:0] function_valid;
  logic computes, starts_function;
  micro_op_t second_q, function_op;
  write_t fast_q;

  assign computes = op_i.valid && op_i.unit inside {UnitLanes, UnitLoad};
  assign starts_function = op_i.valid && op_i.unit == UnitFunction;

  always_comb begin
    operands = '0;
    if (op_i.valid) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        for (int i = 0; i < 3; i++) begin
          operands[lane][i] = lane_of(operands_i[i], op_i.control.sources[i>0],
                                      op_i.operands[i].single, lane);
        end
      end
    end
  end

  for (genvar lane = 0; lane < Lanes; lane++) begin : gen_lanes
    number_t function_result;

    if (lane < FunctionLanes) begin : gen_function
      npu_vector_function u_function (
        .clk_i,
        .rst_ni,
        .valid_i    (starts_function && (lane == 0 || lane < op_i.lanes)),
        .primitive_i(op_i.control.operation),
        .is_half_i  (op_i.control.sources[0] == DtypeF16),
        .operands_i (operands[lane][1:0]),
        .valid_o    (function_valid[lane]),
        .result_o   (function_result)
      );
    end else begin : gen_no_function
      assign function_result = '0;
    end

    npu_vector_lane #(
      .OnlyBytes(lane >= FullLanes)
    ) u_lane (
      .clk_i,
      .valid_i         (computes && lane < op_i.lanes),
      .control_i       (op_i.control),
      .operands_i      (operands[lane]),
      .fast_o          (fast[lane]),
      .function_valid_i(lane < FunctionLanes && function_valid[lane%FunctionLanes]),
      .function_i      (function_result),
      .second_valid_i  (second_q.valid && lane < second_q.lanes),
      .second_control_i(second_q.control),
      .slow_o          (slow[lane])
    );
  end

  // A function's micro-ops wait here for their results.
  localparam int unsigned MostWaiting = Lanes / FunctionLanes;
  micro_op_t waiting_q[MostWaiting];
  logic [$clog2(MostWaiting)-1:0] head_q, tail_q;

  assign function_op = waiting_q[head_q];

  always_ff @(posedge clk_i) begin
    if (starts_function) waiting_q[tail_q] <= op_i;
  end

  always_comb begin
    first_o = '0;
    if (op_i.valid && op_i.result.valid && !op_i.control.is_slow) begin
      first_o = write_of(op_i, op_i.unit != UnitTables ? packed_lanes(fast, op_i.control) :
                               op_i.operands[0].single ? {VectorBytes{looked_up_i[7:0]}} :
                                                         looked_up_i);
    end
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      {head_q, tail_q} <= '0;
      second_q <= '0;
      fast_q <= '0;
    end else begin
      if (starts_function) tail_q <= tail_q + 1'b1;
      if (function_valid[0]) head_q <= head_q + 1'b1;
      if (function_valid[0]) second_q <= function_op;
      else if (computes && op_i.control.is_slow) second_q <= op_i;
      else second_q.valid <= 1'b0;
      fast_q <= first_o;
    end
  end

  always_comb begin
    second_o = fast_q;
    if (second_q.valid) second_o = write_of(second_q, packed_lanes(slow, second_q.control));
  end

endmodule
