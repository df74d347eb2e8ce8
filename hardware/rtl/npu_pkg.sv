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

  // Whether a feature map is in NC1HWC0, with a third stride from one block of channels to the next.
  function automatic logic is_blocked(operand_t operand);
    return operand.strides.count == 2'd3;
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  function automatic logic [1:0] shift_of(dtype_e dtype);
    case (dtype)
      DtypeI8:            return 2'd0;
      DtypeF16, DtypeI16: return 2'd1;
      default:            return 2'd2;
    endcase
  endfunction

  //////////
  // DRAM //
  //////////

  localparam int unsigned BeatBytes = DramBeatBytes;
  localparam int unsigned BurstBeats = 16;
  localparam int unsigned BurstBytes = BurstBeats * BeatBytes;

  // Of a transfer's latency, these cycles pass before its first request and after its last beat.
  localparam int unsigned RequestCycles = WalkerCycles + 2;
  localparam int unsigned ResponseCycles = 8;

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

  ////////////////
  // Operations //
  ////////////////

  typedef logic [$clog2(VectorMaxSteps)-1:0] step_index_t;

  // One program in the decoder, one in each place of the queue, and one that runs.
  localparam int unsigned Programs = EnginesQueueDepth + 2;
  typedef logic [$clog2(Programs)-1:0] program_t;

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

endpackage
/* verilator lint_on UNUSEDPARAM */
