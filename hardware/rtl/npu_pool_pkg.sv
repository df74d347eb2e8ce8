// What the parts of the pool engine pass to each other.

package npu_pool_pkg;
  import npu_isa_pkg::*, npu_pkg::*;

  localparam int unsigned PoolLanes = EnginesBytesPerCycle;

  typedef logic [8*PoolLanes-1:0] pool_bytes_t;
  typedef logic [$clog2(PoolLanes):0] pool_lanes_t;
  typedef logic signed [$bits(size_t)+1:0] coordinate_t;  // padding lies outside the input
  typedef logic signed [32:0] total_t;  // an integer, or a float's bits

  // Some channels of a pixel of a feature map.
  typedef struct packed {
    logic              valid;
    coordinate_t [1:0] pixel;
    address_t          offset;
    pool_lanes_t       lanes;
  } channels_t;

  // What happens in one cycle: a tap joins the totals, or some totals leave, or both.
  typedef struct packed {
    channels_t   tap;
    logic        is_first;
    logic        is_padding;
    channels_t   result;
    pool_lanes_t first_total;  // of those that leave
  } slot_t;

endpackage
