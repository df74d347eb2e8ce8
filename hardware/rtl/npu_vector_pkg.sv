// What the parts of the vector engine pass to each other.

package npu_vector_pkg;
  import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_vector_lane_pkg::*;

  localparam int unsigned Lanes = VectorBytes;
  localparam int unsigned FullLanes = Lanes / 2;  // the others take only INT8
  localparam int unsigned FunctionLanes = Lanes / 4;

  // One file holds the vector registers, and then the two halves of each accumulator.
  localparam int unsigned FirstAccumulator = smaller(RegistersVector, 256);
  localparam int unsigned Entries = FirstAccumulator + 2 * RegistersAccumulator;

  typedef logic [8*VectorBytes-1:0] bytes_t;
  typedef logic [$clog2(Entries)-1:0] entry_index_t;
  typedef logic [$clog2(VectorBytes)-1:0] byte_index_t;
  typedef logic [$clog2(Lanes):0] lanes_t;
  typedef logic [$clog2(VectorMaxTables)-1:0] table_index_t;

  localparam int unsigned TablePartBytes = smaller(RowBytes / 2, TableBytes / 4);

  typedef struct packed {
    logic [1:0]  axis;
    step_index_t first;
  } open_loop_t;

  // A step that does work, in its loops. Level 0 is the outermost.
  typedef struct packed {
    step_t                 step;
    open_loop_t [Axes-1:0] loops;
    logic       [Axes-1:0] ends;  // the loops of which it is the last step
    logic [1:0]            innermost_axis;
  } stored_step_t;

  // A step as it comes up, and where its loops stand.
  typedef struct packed {
    logic              valid;
    logic              last;
    step_t             step;
    size_t  [Axes-1:0] origin;
    lanes_t [Axes-1:0] sizes;  // of the block, without what lies past the end of an axis
    logic [7:0]        turn;   // of the innermost loop
  } visit_t;

  typedef enum logic [2:0] {
    UnitLanes,
    UnitTables,
    UnitFunction,
    UnitLoad,
    UnitStore,
    UnitScalars
  } unit_e;

  // A byte of the register file. Lane 0 is there; with `single`, so are all the others.
  typedef struct packed {
    logic         valid;
    logic         single;
    entry_index_t entry;
    byte_index_t  offset;
  } place_t;

  // An operand that is no register has a constant in every lane.
  typedef struct packed {
    word_t      value;
    logic       from_scalar;
    logic [7:0] number;  // of the scalar register, or of the table
  } constant_t;

  // A load or a store. The streams are the inputs, then the output, and then the spill area.
  localparam int unsigned OutputStream = VectorMaxInputs;
  localparam int unsigned SpillStream = VectorMaxInputs + 1;
  typedef logic [$clog2(SpillStream+1)-1:0] stream_index_t;

  typedef struct packed {
    stream_index_t    stream;
    size_t [Axes-1:0] position;
    logic [13:0]      offset;  // in bytes
    lanes_t           bytes;   // none, if the value before this one repeats
  } access_t;

  // One cycle's share of a step: at most one register of each operand, and of the result.
  typedef struct packed {
    logic         valid;
    unit_e        unit;
    control_t     control;
    lanes_t       lanes;
    place_t       result;
    logic         fills_pair;  // the result goes to both halves of an accumulator
    place_t [2:0] operands;
    logic [1:0]   unseen;      // how many of the results before it are its own step's
    constant_t    constant;
  } micro_op_t;

  // A decoded step. It covers `counts` runs of `run` lanes, `stride` lanes in each micro-op.
  typedef struct packed {
    logic              last;
    logic              folds;
    logic              accumulates;
    logic              repeats;   // one value of the stream stands for a whole run
    logic   [Axes-1:0] moves;     // the stream has a stride along this axis
    lanes_t [Axes-1:0] counts;
    lanes_t            run;
    lanes_t            stride;
    logic [1:0]        widest;    // the shift of the widest type that has more than one lane
    logic [9:0]        weight;
    logic [3:0]        depth;
    micro_op_t         first;
    access_t           access;
  } work_t;

  // The bytes that `mask` picks of `entry`, and then of the next one. Both take them from `data`.
  typedef struct packed {
    entry_index_t                entry;
    logic [1:0][VectorBytes-1:0] mask;
    bytes_t                      data;
  } write_t;

  // The cycles for which a step holds the engine after its last micro-op: see npu_vector_function.
  // A spill must have reached SRAM before a reload may ask for it.
  localparam int unsigned DividerDepth = 4;
  localparam int unsigned FunctionDepth = 6;
  localparam int unsigned LogDepth = 9;
  localparam int unsigned PowDepth = 13;
  localparam int unsigned SpillDepth = 5;

  function automatic bytes_t rotated_down(bytes_t data, byte_index_t bytes);
    return data >> 8 * bytes | data << 8 * VectorBytes - 8 * bytes;
  endfunction

  function automatic bytes_t repeated(word_t word, dtype_e dtype);
    case (shift_of(dtype))
      2'd0:    return {VectorBytes{word[7:0]}};
      2'd1:    return {(VectorBytes / 2) {word[15:0]}};
      default: return {(VectorBytes / 4) {word}};
    endcase
  endfunction

endpackage
