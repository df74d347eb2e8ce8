// Finds the SRAM ports that an access holds, and checks its range, in a pipeline of two stages.
//
// It holds every bank from that of its lowest byte to that of its highest, around its window.

module npu_footprint import npu_isa_pkg::*, npu_pkg::*; (
  input  logic        clk_i,
  input  logic        rst_ni,

  input  descriptor_t task_i,

  input  operand_access_t     access_i,
  input  bundle_slot_t       slot_i,

  output logic        valid_o,
  output bundle_slot_t       slot_o,
  output ports_t      ports_o,
  output logic        out_of_range_o
);

  localparam int unsigned Banks = larger(ActBanks, larger(WeightBanks, AccBanks));

  typedef logic signed [$bits(address_t)+$bits(size_t)+2:0] distance_t;  // nothing overflows it
  typedef logic [Banks-1:0] banks_t;

  operand_access_t access_q;
  bundle_slot_t slot_q;
  logic has_access_q, writes_q;
  memory_e memory_q;
  address_t address_q;
  wrap_t window_q;
  distance_t [Axes-1:0] spans_q;
  logic [4*$bits(size_t)-1:0] run_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) {has_access_q, valid_o} <= '0;
    else {has_access_q, valid_o} <= {access_i.valid, has_access_q};
  end

  always_ff @(posedge clk_i) begin
    automatic logic [1:0][2*$bits(size_t)-1:0] pairs;
    if (access_i.valid) {access_q, slot_q} <= {access_i, slot_i};
    if (has_access_q) begin
      slot_o <= slot_q;
      writes_q <= access_q.writes;
      memory_q <= access_q.operand.memory;
      address_q <= access_q.operand.address;
      window_q <= access_q.operand.window;
      for (int axis = 0; axis < Axes; axis++) begin
        spans_q[axis] <= distance_t'(size_t'(access_q.counts[axis] - 1'b1)) *
                         distance_t'(address_t'(access_q.operand.strides.items[axis]));
      end
      for (int i = 0; i < 2; i++) pairs[i] = access_q.factors[2*i] * access_q.factors[2*i+1];
      run_q <= pairs[0] * pairs[1];
    end
  end

  function automatic logic [31:0] bytes_in(memory_e memory);
    case (memory)
      MemoryAct:       return SramActivationBytes;
      MemoryWeight:    return SramWeightBytes;
      MemoryAcc:       return SramAccumulatorBytes;
      MemoryConstants: return task_i.constants_bytes;
      MemoryArena:     return task_i.arena_bytes;
      MemoryInput:     return task_i.input_bytes;
      default:         return task_i.output_bytes;
    endcase
  endfunction

  function automatic banks_t banks_from(int low, int high);
    return {Banks{1'b1}} << unsigned'(low) / SramBankBytes &
           ~({Banks{1'b1}} << unsigned'(high) / SramBankBytes + 1);
  endfunction

  function automatic int wrapped(int place, int start, int size);
    return place < start ? place + size : place >= start + size ? place - size : place;
  endfunction

  always_comb begin
    distance_t low, high;  // the lowest byte and the highest
    int start, size, first, last;
    banks_t banks;
    {low, high, start, size, first, last, banks} = '0;
    ports_o = '0;
    out_of_range_o = 1'b0;
    if (valid_o) begin
      low  = distance_t'(address_q);
      high = low + distance_t'(run_q[31:0]) - 1;
      for (int axis = 0; axis < Axes; axis++) begin
        if (distance_t'(spans_q[axis]) < 0) low += spans_q[axis];
        else high += spans_q[axis];
      end
      start = int'(window_q.start);
      size = int'(window_q.size);
      first = wrapped(int'(low), start, size);
      last = wrapped(int'(high), start, size);
      if (size == 0) begin
        out_of_range_o = low < 0 || high >= distance_t'(bytes_in(memory_q));
      end else begin
        out_of_range_o = low < distance_t'(start) - distance_t'(size) ||
                         high >= distance_t'(start) + 2 * distance_t'(size) ||
                         start + size > bytes_in(memory_q) || (start | size) % RowBytes != 0;
        if (int'(high) - int'(low) >= size) {first, last} = {start, start + size - 32'd1};
      end
      out_of_range_o |= run_q == '0 || run_q >> 32 != '0;
      if (first <= last) banks = banks_from(first, last);
      else banks = banks_from(first, start + size - 1) | banks_from(start, last);
      case ({memory_q, writes_q})
        {MemoryAct, 1'b0}:    ports_o.act_read = banks[ActBanks-1:0];
        {MemoryAct, 1'b1}:    ports_o.act_write = banks[ActBanks-1:0];
        {MemoryWeight, 1'b0}: ports_o.weight_read = banks[WeightBanks-1:0];
        {MemoryWeight, 1'b1}: ports_o.weight_write = banks[WeightBanks-1:0];
        {MemoryAcc, 1'b0}:    ports_o.acc_read = banks[AccBanks-1:0];
        {MemoryAcc, 1'b1}:    {ports_o.acc_read, ports_o.acc_write} = {2{banks[AccBanks-1:0]}};
        default: ;
      endcase
    end
  end

  logic unused_fields;
  assign unused_fields = ^{task_i, access_q.valid, access_q.operand.strides.count};

endmodule
