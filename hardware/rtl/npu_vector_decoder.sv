// Works out, for a step as it comes up, its unit, its registers and the runs that it covers.

module npu_vector_decoder
  import npu_isa_pkg::*, npu_pkg::*, npu_vector_lane_pkg::*, npu_vector_pkg::*;
(
  input  logic    clk_i,
  input  logic    rst_ni,

  /* verilator lint_off UNUSEDSIGNAL */
  input  vector_t op_i,
  /* verilator lint_on UNUSEDSIGNAL */
  input  visit_t  visit_i,

  output work_t   work_o,
  input  logic    ready_i
);

  step_t step;
  register_t [3:0] named;
  lanes_t block_lanes;

  assign step = visit_i.step;
  assign named = step.registers.items;
  assign block_lanes = op_i.block[0] * op_i.block[1] * op_i.block[2];

  // An indexed value takes one register, a pair, or two pairs.
  function automatic place_t vector_register(register_t name, dtype_e dtype);
    logic [7:0] bytes = name.single ? '0 : 8'(block_lanes) << shift_of(dtype);
    logic [1:0] pitch = 2'(bytes > 8'(VectorBytes)) + 2'(bytes > 8'(2 * VectorBytes));
    entry_index_t entry = entry_index_t'(name.number);
    if (name.indexed) entry += entry_index_t'(visit_i.turn) << pitch;
    return '{valid: 1'b1, single: name.single, entry: entry, offset: '0};
  endfunction

  function automatic place_t accumulator(logic [7:0] number);
    return '{valid: 1'b1, entry: entry_index_t'(FirstAccumulator + 2 * number), default: '0};
  endfunction

  function automatic logic [3:0] depth_of(primitive_e operation);
    case (operation)
      PrimitiveDiv, PrimitiveSqrt: return 4'(DividerDepth);
      PrimitiveLog:                return 4'(LogDepth);
      PrimitivePow:                return 4'(PowDepth);
      PrimitiveExp, PrimitiveTanh, PrimitiveErf, PrimitiveSin, PrimitiveCos:
                                   return 4'(FunctionDepth);
      default:                     return '0;
    endcase
  endfunction

  function automatic control_t control_of_step();
    control_t control = '0;
    control.operation = step.primitive_.present ? step.primitive_.value : PrimitiveInput;
    control.dtype = step.dtype;
    control.zero_points = step.zero_points;
    case (step.opcode)
      OpcodeLoad: control.dtype = op_i.input_dtypes.items[32'(named[1].number)];
      OpcodeStore: control.dtype = op_i.dtype;
      OpcodeLookup: control.dtype = DtypeI8;
      OpcodeConvert, OpcodeScale: control.operation = PrimitiveConvert;
      OpcodeAccumulate, OpcodeFold: control.wraps = 1'b1;
      default: ;
    endcase
    case (step.opcode)
      OpcodeConvert, OpcodeScale: control.sources = {step.factor, step.source};
      OpcodeCompute, OpcodeScalar: control.sources = {2{step.source}};
      OpcodeAccumulate: control.sources = {step.source, step.dtype};
      default: control.sources = {2{control.dtype}};
    endcase
    control.is_slow = is_slow(control);
    return control;
  endfunction

  function automatic micro_op_t first_micro_op();
    micro_op_t op = '0;
    place_t [3:0] places;
    dtype_e [3:0] types;
    op.valid = 1'b1;
    op.control = control_of_step();
    op.constant = '{step.value.value, step.opcode == OpcodeScalar, named[2].number};
    types = {{2{op.control.sources[1]}}, step.opcode == OpcodeAccumulate ?
             op.control.sources[1] : op.control.sources[0], op.control.dtype};
    for (int i = 0; i < 4; i++) begin
      places[i] = vector_register(named[i], types[i]);
      places[i].valid = i < int'(step.registers.count);
    end

    // So far, each name is taken for a vector register, and the first for the result.
    {op.operands, op.result} = places;
    case (step.opcode)
      OpcodeLoad, OpcodeReload: begin
        op.unit = UnitLoad;
        op.operands[0].valid = 1'b0;
      end
      OpcodeStore, OpcodeSpill: begin
        op.unit = UnitStore;
        op.result.valid = 1'b0;
        if (step.opcode == OpcodeStore) op.operands[0] = places[0];
      end
      OpcodeLookup: begin
        op.unit = UnitTables;
        op.operands[1].valid = 1'b0;
      end
      OpcodeSet: begin
        op.unit = UnitScalars;
        op.result.valid = 1'b0;
        op.constant.number = named[0].number;
      end
      OpcodeAccumulate: begin
        op.result = accumulator(named[0].number);
        op.operands[1:0] = {places[1], op.result};
      end
      OpcodeFold: begin
        op.result = accumulator(named[0].number);
        op.operands[1:0] = {2{accumulator(named[1].number)}};
        op.fills_pair = 1'b1;
      end
      OpcodeStart:  op.result = accumulator(named[0].number);
      OpcodeRead:   op.operands[0] = accumulator(named[1].number);
      OpcodeScalar: op.operands[1].valid = 1'b0;
      default: ;
    endcase
    for (int i = 0; i < 3; i++) op.operands[i].single |= !op.operands[i].valid;
    if (depth_of(op.control.operation) != '0) op.unit = UnitFunction;
    return op;
  endfunction

  // Joins the inner axes of the block along which the stream is contiguous, or stands still.
  function automatic work_t with_runs(work_t work, address_t [Axes-1:0] strides);
    logic joins = 1'b1;
    logic is_single = named[0].single;
    work.run = lanes_t'(1);
    for (int axis = Axes - 1; axis >= 0; axis--) begin
      work.moves[axis] = strides[axis] != '0;
      work.counts[axis] = visit_i.sizes[axis];
      if (is_single && (step.opcode == OpcodeLoad || !work.moves[axis])) begin
        work.counts[axis] = lanes_t'(1);
      end
      if (joins && work.counts[axis] != lanes_t'(1)) begin
        if (work.run == lanes_t'(1)) work.repeats = !work.moves[axis];
        joins = strides[axis] == (work.repeats ? '0 : address_t'(work.run) << work.widest);
        if (joins) {work.run, work.counts[axis]} = {work.run * work.counts[axis], lanes_t'(1)};
      end
    end
    return work;
  endfunction

  function automatic work_t work_of_step();
    work_t work = '0;
    logic is_stream = step.opcode inside {OpcodeLoad, OpcodeStore};
    logic is_single;
    place_t [3:0] places;
    logic [1:0] shift;
    work.last = visit_i.last;
    work.first = first_micro_op();
    work.folds = step.opcode == OpcodeFold;
    work.accumulates = step.opcode == OpcodeAccumulate;
    work.counts = {Axes{lanes_t'(1)}};
    work.depth = depth_of(work.first.control.operation);
    work.weight = 10'(work.depth == '0 ? VectorWeight : VectorFunctionWeight);
    if (work.first.control.operation == PrimitivePow) work.weight = 10'(VectorPowWeight);
    if (step.opcode == OpcodeSpill) work.depth = 4'(SpillDepth);

    places = {work.first.operands, work.first.result};
    is_single = 1'b1;
    for (int i = 0; i < 4; i++) begin
      shift = shift_of(i == 0 ? work.first.control.dtype : work.first.control.sources[i > 1]);
      if (places[i].valid && !places[i].single || i == 0 && is_stream) begin
        is_single = 1'b0;
        if (shift > work.widest) work.widest = shift;
      end
    end
    work.stride = lanes_t'(work.first.unit == UnitFunction ? FunctionLanes : Lanes >> work.widest);
    work.run = is_single || step.opcode == OpcodeRead && named[0].single ? lanes_t'(1) :
               visit_i.sizes[0] * visit_i.sizes[1] * visit_i.sizes[2];

    work.access.position = visit_i.origin;
    case (step.opcode)
      OpcodeLoad, OpcodeStore: begin
        work.access.stream = stream_index_t'(step.opcode == OpcodeLoad ? named[1].number :
                                                                        8'(OutputStream));
        work = with_runs(work, step.opcode == OpcodeStore ? op_i.output_.strides.items :
                               op_i.inputs.items[32'(named[1].number)].strides.items);
      end
      OpcodeSpill, OpcodeReload: begin  // whole registers
        work.access.stream = stream_index_t'(SpillStream);
        work.access.offset = 14'(named[2'(step.opcode == OpcodeReload)].number * VectorBytes);
        work.run = (work.run - 1'b1 | work.stride - 1'b1) + 1'b1;
        if (is_single) {work.first.control.dtype, work.first.control.sources} = {3{DtypeI8}};
        {work.first.result.single, work.first.operands[0].single} = '0;
      end
      OpcodeStart: work.run = lanes_t'(work.widest == 2'd2 ? Lanes / 2 : Lanes);
      OpcodeFold: {work.run, work.stride} = {lanes_t'(work.widest == 2'd2 ? 4 : 5), lanes_t'(1)};
      default: ;
    endcase
    return work;
  endfunction

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) work_o <= '0;
    else if (ready_i && visit_i.valid) work_o <= work_of_step();
    else if (ready_i) work_o.first.valid <= 1'b0;
  end

endmodule
