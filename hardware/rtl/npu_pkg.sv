// Types and helpers that the modules share. All sizes follow from npu_isa_pkg.

/* verilator lint_off UNUSEDPARAM */
package npu_pkg;
  import npu_isa_pkg::*;

  function automatic int unsigned larger(int unsigned a, int unsigned b);
    return a > b ? a : b;
  endfunction

  function automatic int unsigned smaller(int unsigned a, int unsigned b);
    return a < b ? a : b;
  endfunction

  localparam int unsigned RowBytes = SramLanes * SramLaneBytes;
  localparam int unsigned VectorBytes = RegistersVectorBits / 8;
  localparam int unsigned SumBytes = 4;
  localparam int unsigned ParameterBytes = 8;  // a channel's bias and multiplier
  localparam int unsigned TableBytes = 256;
  localparam int unsigned SumLanes = larger(ArrayDepth, ArrayWidth);  // a depthwise pass is deep
  localparam int unsigned AccRowBytes = larger(RowBytes, SumBytes << $clog2(SumLanes));

  ///////////
  // SRAMs //
  ///////////

  typedef logic [11:0] count_t;  // of the bytes or elements that move in one cycle

  // Byte i of the data, for from <= i < to, is at `address + i`, wrapped once around `window`.
  typedef struct packed {
    logic     valid;
    address_t address;
    count_t   from;
    count_t   to;
    wrap_t    window;
  } sram_request_t;

  function automatic sram_request_t request(logic valid, address_t address, count_t count,
                                            wrap_t window);
    return '{valid: valid, address: address, from: '0, to: count, window: window};
  endfunction

  // An SRAM address has few bits, even before it wraps. Dropping the others keeps products small.
  /* verilator lint_off UNUSEDSIGNAL */
  function automatic address_t in_sram(address_t address);
    return address_t'(signed'(address[$bits(size_t)+1:0]));
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  localparam int unsigned ActBanks = SramActivationBytes / SramBankBytes;
  localparam int unsigned WeightBanks = SramWeightBytes / SramBankBytes;
  localparam int unsigned AccBanks = SramAccumulatorBytes / SramBankBytes;

  // A bit for each port of each bank.
  typedef struct packed {
    logic [ActBanks-1:0]    act_read;
    logic [ActBanks-1:0]    act_write;
    logic [WeightBanks-1:0] weight_read;
    logic [WeightBanks-1:0] weight_write;
    logic [AccBanks-1:0]    acc_read;
    logic [AccBanks-1:0]    acc_write;
  } ports_t;

  ////////////////////
  // Strided shapes //
  ////////////////////

  localparam int unsigned Axes = 3;  // besides the contiguous run
  localparam int unsigned WalkerCycles = Axes + 1;

  // Axis 0 is the outermost. `run` counts elements.
  typedef struct packed {
    size_t [Axes-1:0] counts;
    size_t            run;
  } shape_t;

  // An element has 1 << shift bytes.
  typedef struct packed {
    address_t            address;
    address_t [Axes-1:0] strides;
    logic [1:0]          shift;
  } stream_t;

  // An instruction's shape ends with the run. The axes that it lacks get a count of one.
  function automatic shape_t shape_of(size_list4_t sizes);
    shape_t shape;
    for (int axis = 0; axis < Axes; axis++) begin
      shape.counts[axis] = axis + 1 < int'(sizes.count) ? sizes.items[axis] : size_t'(1);
    end
    shape.run = sizes.items[2'(sizes.count - 1'b1)];
    return shape;
  endfunction

  function automatic shape_t one_run(size_t run);
    return '{counts: {Axes{size_t'(1)}}, run: run};
  endfunction

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic stream_t stream_of(operand_t operand);
    return '{address: operand.address, strides: operand.strides.items, shift: '0};
  endfunction

  // Whether a feature map is in NC1HWC0, with a third stride between its blocks of channels.
  function automatic logic is_blocked(operand_t operand);
    return operand.strides.count == 2'd3;
  endfunction

  function automatic logic [31:0] base_of(descriptor_t descriptor, memory_e region);
    case (region)
      MemoryConstants: return descriptor.constants_base;
      MemoryArena:     return descriptor.arena_base;
      MemoryInput:     return descriptor.input_base;
      default:         return descriptor.output_base;
    endcase
  endfunction

  // For an operand in DRAM, whose region starts at `base`.
  function automatic stream_t stream_in(operand_t operand, logic [31:0] base);
    return '{address: operand.address + base, strides: operand.strides.items, shift: '0};
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  function automatic logic [1:0] shift_of(dtype_e dtype);
    case (dtype)
      DtypeI8:            return 2'd0;
      DtypeF16, DtypeI16: return 2'd1;
      default:            return 2'd2;
    endcase
  endfunction

  // The shape of a feature map, with its run in bytes.
  function automatic shape_t map_shape(logic in_blocks, size_x3_t extent, dtype_e dtype);
    size_t bytes = extent[2] << shift_of(dtype);
    if (!in_blocks) return '{counts: {size_t'(1), extent[1:0]}, run: bytes};
    return '{counts: {bytes / size_t'(ArrayDepth), extent[1:0]}, run: size_t'(ArrayDepth)};
  endfunction

  //////////
  // DRAM //
  //////////

  localparam int unsigned BeatBytes = DramBeatBytes;
  localparam int unsigned BurstBeats = 16;
  localparam int unsigned BurstBytes = BurstBeats * BeatBytes;

  typedef logic [8*BeatBytes-1:0] beat_t;

  typedef enum logic [1:0] {
    IdFetch,  // also descriptors and firmware, while no task runs
    IdLoadAct,
    IdLoadWeight,
    IdStore
  } axi_id_e;

  localparam int unsigned ReadIds = 3;

  // `first` marks the burst that opens a transfer.
  typedef struct packed {
    logic        valid;
    logic        first;
    logic [31:0] address;
    logic [7:0]  beats_less_one;
  } burst_t;

  typedef struct packed {
    logic                 valid;
    logic                 last;
    logic [BeatBytes-1:0] strobes;
    beat_t                data;
  } write_beat_t;

  typedef struct packed {
    logic        valid;
    logic [1:0]  id;
    logic [31:0] address;
    logic [7:0]  length;
  } axi_address_t;

  // The signals of the AXI port that are not constant.
  typedef struct packed {
    axi_address_t ar;
    axi_address_t aw;
    write_beat_t  w;
  } axi_request_t;

  typedef struct packed {
    logic       arready;
    logic       awready;
    logic       wready;
    logic       rvalid;
    logic [1:0] rid;
    beat_t      rdata;
    logic       bvalid;
    logic       error;
  } axi_response_t;

  /////////////
  // Engines //
  /////////////

  localparam int unsigned StoredBytes = larger(EnginesBytesPerCycle, 2 * ArrayWidth);  // in FP16

  typedef logic [8*EnginesBytesPerCycle-1:0] chunk_t;
  typedef logic [8*StoredBytes-1:0] stored_t;
  typedef logic [ArrayDepth-1:0][7:0] activations_t;
  typedef logic [SumLanes-1:0][31:0] sums_t;
  typedef logic [ArrayDepthwiseTaps-1:0] taps_t;
  typedef logic [TableBytes-1:0][7:0] table_t;

  typedef struct packed {
    logic signed [23:0] mantissa;
    logic signed [7:0]  shift;  // to the right
    logic signed [31:0] bias;
  } parameters_t;

  // One block of weights, and where the first pixel's vector and sums are.
  typedef struct packed {
    address_t weights;
    address_t weight_stride;  // from one filter to the next, or in a depthwise pass one tap
    address_t input_;
    address_t tap_step;
    address_t row;            // in the input; negative in the padding
    address_t column;         // in bytes, if a vector spans taps
    address_t sums_address;
    count_t   sums;
    count_t   taps;
    count_t   bytes;
    logic     adds;
  } pass_t;

  ////////////////
  // Operations //
  ////////////////

  typedef logic [$clog2(VectorMaxSteps)-1:0] step_index_t;

  // One program in the decoder, one in each place of the queue, and one that runs.
  localparam int unsigned Programs = EnginesQueueDepth + 2;
  typedef logic [$clog2(Programs)-1:0] program_t;

  typedef logic [$clog2(RegistersScalar)-1:0] scalar_register_t;
  typedef logic [8*((2*CursorBits+14)/8)-1:0] code_t;  // two fields, from any bit of a byte

  localparam int unsigned Slots = 4;
  typedef logic [$clog2(Slots)-1:0] bundle_slot_t;

  function automatic bundle_slot_t slot_of(engine_e engine);
    case (engine)
      EngineLoadAct:    return 2'd0;
      EngineLoadWeight: return 2'd1;
      EngineStore:      return 2'd3;
      default:          return 2'd2;
    endcase
  endfunction

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic engine_e engine_of(instruction_t instruction);
    nop_t nop = instruction.body[$bits(nop_t)-1:0];
    case (instruction.mnemonic)
      MnemonicNop:                     return nop.on;
      MnemonicLoadAct:                 return EngineLoadAct;
      MnemonicLoadWeight:              return EngineLoadWeight;
      MnemonicConv, MnemonicDepthwise: return EngineMac;
      MnemonicPool:                    return EnginePool;
      MnemonicLrn:                     return EngineChannel;
      MnemonicDrain, MnemonicStore:    return EngineStore;
      default:                         return EngineVector;
    endcase
  endfunction

  // Any copy is like a `load_weight` that is not compressed.
  function automatic load_weight_t as_copy(instruction_t instruction);
    if (instruction.mnemonic == MnemonicLoadWeight)
      return instruction.body[$bits(load_weight_t)-1:0];
    return {instruction.body[$bits(load_act_t)-1:0], size_t'(0)};
  endfunction

  // A `depthwise` is like a `conv` with a filter for each channel.
  function automatic conv_t as_conv(instruction_t instruction);
    depthwise_t op = instruction.body[$bits(depthwise_t)-1:0];
    if (instruction.mnemonic == MnemonicConv) return instruction.body[$bits(conv_t)-1:0];
    return {op.input_, op.weights, op.sums, op.extent, op.size, op.extent[2], op.window, op.dtype,
            op.pad_value, op.accumulate};
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  // What an instruction touches through one operand. Its run is the product of the factors.
  typedef struct packed {
    logic             valid;
    logic             writes;
    operand_t         operand;
    size_t [Axes-1:0] counts;
    size_x4_t         factors;
  } operand_access_t;

  // A decoded instruction, and what dispatch needs to know of it.
  typedef struct packed {
    instruction_t instruction;
    ports_t       ports;
    logic [31:0]  number;  // counts the task's operations as they are decoded
  } operation_t;

  typedef logic [EngineCount-1:0] engines_t;

  // What happens in a cycle. Engines take their operations in order, so this tells them apart.
  typedef struct packed {
    logic     fetch_starts;
    logic     fetch_ends;
    engines_t issued;
    engines_t starts;
    engines_t ends;
  } trace_t;

  // The registers that take effect at COMMIT.
  typedef struct packed {
    logic [31:0] firmware_base;
    logic [31:0] firmware_bytes;
    logic [31:0] ring_base;
    logic [31:0] ring_slots;
    logic [31:0] snapshot_base;
  } settings_t;

endpackage
/* verilator lint_on UNUSEDPARAM */
