// Decodes one bundle ahead of issue.
//
// Fields have variable lengths, so they are read one after another, one a cycle. What each
// instruction's fields are, and how to read them, is in npu_isa_pkg. After an instruction's last
// field, its operands go one a cycle to npu_footprint, which finds the ports that it will hold.

module npu_decoder import npu_isa_pkg::*, npu_pkg::*; (
  input  logic             clk_i,
  input  logic             rst_ni,

  input  logic             clear_i,
  input  logic             run_i,
  input  descriptor_t      task_i,
  output logic             fault_o,

  input  logic [31:0]      head_i,
  output logic [31:0]      needed_o,
  input  logic             holds_i,
  output logic [31:0]      read_position_o,
  input  code_t            code_i,

  output scalar_register_t register_o,
  input  address_t         register_value_i,

  output logic             step_valid_o,
  output step_t            step_o,
  output logic             program_ends_o,

  output logic             valid_o,
  output engines_t         engines_o,  // that get an operation
  output operation_t       slots_o[Slots],
  output logic             has_scalar_o,
  output scalar_t          scalar_o,
  input  logic             issued_i
);

  typedef enum logic [2:0] {
    Await,       // until the bundle's first part is in the buffer
    Extensions,
    Opcode,      // or the end of the slots; it first waits for all of the bundle
    Field,
    Relocate,
    Operands,
    Scalar,
    Decoded
  } state_e;

  localparam int unsigned OpcodeBits = $bits(mnemonic_e);

  state_e state_q;
  logic [31:0] length_q, number_q;
  logic [3:0] index_q;  // of the field
  logic [10:0] item_q;  // of a list, or of the operands
  instruction_t instruction_q;

  //////////////////////
  // The bits in view //
  //////////////////////

  // The buffer is read at the position of the cycle before, far enough to cover two fields.
  logic [$clog2(8*FetchBufferBytes):0] used_q;
  logic [15:0] skipped_q;
  entry_t entry;
  cursor_t cursor;
  value_t value;
  scalar_t scalar;
  logic flag, is_list;

  assign read_position_o = head_i + 32'(used_q) / 8;
  assign needed_o = head_i + length_q;
  assign entry = entry_of(instruction_q.mnemonic, index_q);
  assign is_list = entry.most_items != '0;

  always_comb begin
    cursor = '0;
    value = '0;
    scalar = '0;
    flag = 1'b0;
    if (state_q inside {Extensions, Opcode, Field, Scalar}) begin
      cursor.bits = CursorBits'(code_i >> skipped_q);
      flag = 1'b1;
      if (state_q != Field || is_list) take_u1(cursor, cursor, flag);
    end
    if (flag) begin
      case (state_q)
        Extensions: begin
          value[ExtensionBits-1:0] = cursor.bits[ExtensionBits-1:0];
          cursor.used += 16'(ExtensionBits);
        end
        Opcode: begin
          value[OpcodeBits-1:0] = cursor.bits[OpcodeBits-1:0];
          cursor.used += 16'(OpcodeBits);
          cursor.malformed = 32'(value[OpcodeBits-1:0]) >= MnemonicCount;
        end
        Field:   take_field(entry.kind, cursor, cursor, value);
        default: take_scalar(cursor, cursor, scalar);
      endcase
    end
    if (state_q == Opcode && !holds_i) cursor = '0;
  end

  /////////////////////////////////
  // Placing fields and operands //
  /////////////////////////////////

  value_t moved_q;  // a field whose operand has a scalar register
  address_t moved_address;
  logic has_moved, must_move, places, ends_field;

  assign must_move = state_q == Field && cursor.register_ != '0;
  assign places = (state_q == Field && flag && !must_move) || has_moved;
  assign ends_field = is_list ? state_q == Field && !flag : places;

  logic moves_q;

  npu_relocator u_relocator (
    .clk_i,
    .rst_ni,
    .start_i   (moves_q),
    .operand_i (moved_q[$bits(operand_t)-1:0]),
    .distance_i(register_value_i),
    .done_o    (has_moved),
    .address_o (moved_address)
  );

  always_ff @(posedge clk_i) begin
    automatic instruction_t instruction;
    automatic value_t placed;
    automatic operand_t operand;
    if (must_move) {moved_q, register_o} <= {value, cursor.register_};
    if (state_q == Opcode) begin
      instruction_q <= '0;
      instruction_q.mnemonic <= mnemonic_e'(value[OpcodeBits-1:0]);
    end else if (places) begin
      operand = moved_q[$bits(operand_t)-1:0];
      operand.address = moved_address;
      placed = moved_q;
      placed[$bits(operand_t)-1:0] = operand;
      instruction = instruction_q;
      instruction = place_field(index_q, int'(item_q), has_moved ? placed : value, instruction);
      instruction_q <= instruction;
    end
  end

  assign step_valid_o = places && entry.kind == FieldStep;
  assign step_o = value[$bits(step_t)-1:0];

  engine_e engine;
  bundle_slot_t slot, ports_slot;
  ports_t ports;
  logic is_last_operand, completes, has_ports, is_out_of_range, is_unsupported;

  assign engine = engine_of(instruction_q);
  assign slot = slot_of(engine);
  assign completes = state_q == Operands && is_last_operand;
  assign program_ends_o = completes && instruction_q.mnemonic == MnemonicVector;

  size_t tables_q;  // that a vector program reads, from the first on
  operand_access_t access;

  always_ff @(posedge clk_i) begin
    automatic size_t tables = size_t'(step_o.registers.items[2].number) + 1'b1;
    if (state_q == Opcode) tables_q <= '0;
    else if (step_valid_o && step_o.opcode == OpcodeLookup && tables > tables_q) tables_q <= tables;
  end

  npu_operands u_operands (
    .valid_i      (state_q == Operands),
    .instruction_i(instruction_q),
    .tables_i     (tables_q),
    .index_i      (item_q),
    .access_o     (access),
    .last_o       (is_last_operand),
    .unsupported_o(is_unsupported)
  );

  npu_footprint u_footprint (
    .clk_i,
    .rst_ni,
    .task_i,
    .access_i      (access),
    .slot_i        (slot),
    .valid_o       (has_ports),
    .slot_o        (ports_slot),
    .ports_o       (ports),
    .out_of_range_o(is_out_of_range)
  );

  logic [Slots-1:0] filled_q, clashes;

  for (genvar i = 0; i < Slots; i++) begin : gen_slots
    instruction_t staged_q;
    ports_t ports_q;
    logic [31:0] staged_number_q;

    always_ff @(posedge clk_i) begin
      if (completes && slot == i) {staged_q, staged_number_q} <= {instruction_q, number_q};
      if (state_q == Await) ports_q <= '0;
      else if (has_ports && ports_slot == i) ports_q <= ports_q | ports;
    end

    assign slots_o[i] = '{instruction: staged_q, ports: ports_q, number: staged_number_q};
    assign clashes[i] = has_ports && ports_slot != i && (ports_q & ports) != '0;
  end

  assign valid_o = state_q == Decoded;
  assign fault_o = cursor.malformed || is_out_of_range || is_unsupported || clashes != '0 ||
                   (completes && filled_q[slot]) ||
                   (state_q == Field && flag && is_list && item_q == entry.most_items) ||
                   32'(used_q) > 8 * length_q || length_q > FetchBufferBytes;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      state_q <= Await;
      length_q <= BundleBytes;
      {used_q, skipped_q, number_q, index_q, item_q, moves_q} <= '0;
      {filled_q, engines_o, has_scalar_o, scalar_o} <= '0;
    end else begin
      used_q <= used_q + $bits(used_q)'(cursor.used);
      skipped_q <= 16'(used_q[2:0]) + cursor.used;
      moves_q <= must_move;
      if (clear_i) number_q <= '0;
      unique case (state_q)
        Await: if (run_i && holds_i) state_q <= Extensions;
        Extensions: begin
          length_q <= (32'(value[ExtensionBits-1:0]) + 1) * BundleBytes;
          state_q  <= Opcode;
        end
        Opcode: begin
          {index_q, item_q} <= '0;
          if (holds_i) state_q <= flag ? Field : Scalar;
        end
        Field, Relocate: begin
          if (must_move) state_q <= Relocate;
          else if (ends_field && entry.last) state_q <= Operands;
          else if (has_moved) state_q <= Field;
          if (ends_field) {index_q, item_q} <= {index_q + 4'd1, 11'd0};
          else if (places) item_q <= item_q + 1'b1;
        end
        Operands: begin
          item_q <= item_q + 1'b1;
          if (completes) begin
            filled_q[slot] <= 1'b1;
            engines_o[engine] <= 1'b1;
            number_q <= number_q + 1;
            state_q <= Opcode;
          end
        end
        Scalar: begin
          {has_scalar_o, scalar_o} <= {flag, scalar};
          state_q <= Decoded;
        end
        Decoded: begin
          if (issued_i) begin
            {used_q, filled_q, engines_o} <= '0;
            length_q <= BundleBytes;
            state_q <= Await;
          end
        end
      endcase
    end
  end

endmodule
