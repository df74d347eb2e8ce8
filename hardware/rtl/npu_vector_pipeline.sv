// What a micro-op goes through after its issue. Each stage takes one cycle, and none stalls.
//
//   address  its place in activation SRAM; a scalar register is set or read
//   fetch    a load asks the SRAM; a constant takes the type of its operand
//   read     the register file, with the results that have not reached it yet
//   first    the lanes' first stage
//   second   their second
//   write    a result enters the register file, or a store reads it
//   store    the SRAM is written
//
// A step reads all its operands before its result replaces one. It has at most four micro-ops, so
// it is enough that none of them sees the three results before it, if they are its own step's.

module npu_vector_pipeline import npu_isa_pkg::*, npu_pkg::*, npu_float_pkg::*, npu_vector_pkg::*; (
  input  logic          clk_i,
  input  logic          rst_ni,

  /* verilator lint_off UNUSEDSIGNAL */
  input  vector_t       instruction_i,
  /* verilator lint_on UNUSEDSIGNAL */
  input  micro_op_t     op_i,
  input  access_t       access_i,

  output logic          looks_up_o,
  output table_index_t  table_o,
  output bytes_t        codes_o,
  input  bytes_t        looked_up_i,

  output sram_request_t read_o,
  input  bytes_t        read_data_i,
  output sram_request_t write_o,
  output bytes_t        write_data_o
);

  // Bundles have the others.
  localparam int unsigned FirstScalar = RegistersScalar * 3 / 4;
  localparam int unsigned Scalars = RegistersScalar - FirstScalar;

  typedef struct packed {
    sram_request_t request;
    place_t        source;
    dtype_e        dtype;
  } store_t;

  micro_op_t fetch_q, read_q, first_q;
  store_t [3:0] stores_q;  // from `fetch` to `first`, and `second`
  store_t store_q;

  /////////////////////
  // Address, fetch  //
  /////////////////////

  function automatic sram_request_t request_of(access_t access);
    /* verilator lint_off UNUSEDSIGNAL */
    operand_t stream;
    /* verilator lint_on UNUSEDSIGNAL */
    address_t address;
    case (32'(access.stream))
      OutputStream: stream = instruction_i.output_;
      SpillStream:  stream = instruction_i.spill_area.value;
      default:      stream = instruction_i.inputs.items[32'(access.stream)];
    endcase
    address = stream.address + address_t'(access.offset);
    for (int axis = 0; axis < Axes; axis++) begin
      address += stream.strides.items[axis] * address_t'(access.position[axis]);
    end
    return request(access.bytes != '0, in_sram(address), count_t'(access.bytes), stream.window);
  endfunction

  word_t scalars_q[Scalars];
  logic [$clog2(Scalars)-1:0] scalar;

  assign scalar = $clog2(Scalars)'(op_i.constant.number - 8'(FirstScalar));

  always_ff @(posedge clk_i) begin
    if (op_i.valid && op_i.unit == UnitScalars) scalars_q[scalar] <= op_i.constant.value;
  end

  logic loaded_q;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    automatic sram_request_t access = '0;
    if (!rst_ni) begin
      fetch_q <= '0;
      read_q <= '0;
      read_o <= '0;
      stores_q <= '0;
      store_q <= '0;
      loaded_q <= 1'b0;
    end else begin
      if (op_i.valid && op_i.unit inside {UnitLoad, UnitStore}) access = request_of(access_i);
      read_o <= op_i.unit == UnitLoad ? access : '0;
      loaded_q <= read_o.valid;
      access.valid &= op_i.unit == UnitStore;
      {store_q, stores_q} <= {stores_q, access, op_i.operands[0], op_i.control.dtype};

      fetch_q <= op_i;
      if (op_i.constant.from_scalar) fetch_q.constant.value <= scalars_q[scalar];
      read_q <= fetch_q;
      if (fetch_q.valid) begin
        read_q.constant.value <= constant_as(fetch_q.constant.value, fetch_q.control.sources[1]);
      end
    end
  end

  //////////
  // Read //
  //////////

  bytes_t [3:0] held;  // the three operands, and what a store takes
  bytes_t [2:0] operands_q;
  write_t first_result, second_result, write_q;

  for (genvar i = 0; i < VectorBytes; i++) begin : gen_columns
    logic [3:0][7:0] bytes;
    entry_index_t stored;

    assign stored = store_q.source.entry + entry_index_t'(6'(i) < 6'(store_q.source.offset));
    assign {held[3][8*i+:8], held[2][8*i+:8], held[1][8*i+:8], held[0][8*i+:8]} = bytes;

    npu_vector_column u_column (
      .clk_i,
      .write_entry_i (write_q.entry),
      .write_i       ({write_q.mask[1][i], write_q.mask[0][i]}),
      .write_data_i  (write_q.data[8*i+:8]),
      .read_entries_i({stored, read_q.operands[2].entry, read_q.operands[1].entry,
                       read_q.operands[0].entry}),
      .read_data_o   (bytes)
    );
  end

  function automatic bytes_t forwarded(bytes_t data, entry_index_t entry, write_t write);
    logic [VectorBytes-1:0] mask = entry == write.entry ? write.mask[0] :
                                   entry == write.entry + 1'b1 ? write.mask[1] : '0;
    for (int i = 0; i < VectorBytes; i++) if (mask[i]) data[8*i+:8] = write.data[8*i+:8];
    return data;
  endfunction

  function automatic bytes_t operand(bytes_t data, entry_index_t entry, byte_index_t offset);
    write_t [2:0] earlier = {write_q, second_result, first_result};
    for (int age = 2; age >= 0; age--) begin
      if (age >= int'(read_q.unseen)) data = forwarded(data, entry, earlier[age]);
    end
    return rotated_down(data, offset);
  endfunction

  always_ff @(posedge clk_i) begin
    if (read_q.valid && read_q.unit == UnitLoad) begin
      if (loaded_q) operands_q[0] <= read_data_i;
    end else if (read_q.valid && read_q.unit != UnitStore) begin
      for (int i = 0; i < 3; i++) begin
        if (!read_q.operands[i].valid) operands_q[i][31:0] <= read_q.constant.value;
        else operands_q[i] <= operand(held[i], read_q.operands[i].entry, read_q.operands[i].offset);
      end
    end
  end

  ///////////////////////////////////
  // First, second, write and store //
  ///////////////////////////////////

  npu_vector_execute u_execute (
    .clk_i,
    .rst_ni,
    .op_i      (first_q),
    .operands_i(operands_q),
    .looked_up_i,
    .first_o   (first_result),
    .second_o  (second_result)
  );

  assign looks_up_o = first_q.valid && first_q.unit == UnitTables;
  assign table_o = table_index_t'(first_q.constant.number);
  assign codes_o = operands_q[0];

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      first_q <= '0;
      write_q <= '0;
      write_o <= '0;
    end else begin
      first_q <= read_q;
      write_q <= second_result;
      write_o <= store_q.request;
    end
  end

  always_ff @(posedge clk_i) begin
    if (store_q.request.valid) begin
      write_data_o <= store_q.source.single ? repeated(held[3][31:0], store_q.dtype)
                                            : rotated_down(held[3], store_q.source.offset);
    end
  end

endmodule
