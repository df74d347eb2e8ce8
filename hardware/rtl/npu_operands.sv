// Tells what an instruction touches through one of its operands: `accesses` of the Python classes.

module npu_operands import npu_isa_pkg::*, npu_pkg::*; (
  input  logic         valid_i,
  input  instruction_t instruction_i,
  input  size_t        tables_i,  // of a vector program
  input  logic [10:0]  index_i,

  output operand_access_t      access_o,
  output logic         last_o,
  output logic         unsupported_o  // LRN and the FP16 array are not built
);

  localparam size_t One = size_t'(1);
  localparam logic Reads = 1'b0, Writes = 1'b1;

  function automatic operand_access_t strided(operand_t operand, shape_t shape, logic writes);
    return '{1'b1, writes, operand, shape.counts, {One, One, One, shape.run}};
  endfunction

  // One run, as long as the product of the factors.
  function automatic operand_access_t dense(operand_t operand, size_x4_t factors, logic writes);
    return '{1'b1, writes, operand, {Axes{One}}, factors};
  endfunction

  function automatic operand_access_t if_present(logic present, operand_access_t access);
    return present ? access : '0;
  endfunction

  function automatic size_t bytes_of(dtype_e dtype);
    return One << shift_of(dtype);
  endfunction

  function automatic operand_access_t map(operand_t operand, size_x3_t extent, dtype_e dtype,
                                          logic writes);
    return strided(operand, map_shape(is_blocked(operand), extent, dtype), writes);
  endfunction

  function automatic operand_access_t table_of(operand_t operand, size_t tables);
    return dense(operand, {One, One, tables, size_t'(TableBytes)}, Reads);
  endfunction

  load_weight_t load;
  conv_t mac;
  pool_t pool;
  fill_t fill;
  lookup_t lookup;
  vector_t vector;
  drain_t drain;

  int index, inputs, operands;

  assign index = int'(index_i);
  assign last_o = index + 1 >= operands;

  always_comb begin
    {load, mac, pool, fill, lookup, vector, drain} = '0;
    access_o = '0;
    unsupported_o = 1'b0;
    inputs = 0;
    operands = 0;
    if (valid_i) begin
      case (instruction_i.mnemonic)
        MnemonicLoadAct, MnemonicLoadWeight, MnemonicMove, MnemonicStore: begin
          load = as_copy(instruction_i);
          operands = 2;
          if (index == 1) access_o = strided(load.destination, shape_of(load.shape), Writes);
          else if (load.compressed == '0)
            access_o = strided(load.source, shape_of(load.shape), Reads);
          else access_o = strided(load.source, one_run(load.compressed), Reads);
        end
        MnemonicConv, MnemonicDepthwise: begin
          mac = as_conv(instruction_i);
          operands = 3;
          unsupported_o = mac.dtype != DtypeI8;
          case (index)
            0: access_o = map(mac.input_, mac.extent, DtypeI8, Reads);
            1: begin
              access_o = dense(mac.weights, {mac.filters, mac.window.kernel, mac.extent[2]}, Reads);
              if (instruction_i.mnemonic == MnemonicDepthwise) access_o.factors[3] = One;
            end
            default: access_o = dense(mac.sums, {mac.size, mac.filters, size_t'(SumBytes)}, Writes);
          endcase
        end
        MnemonicPool: begin
          pool = instruction_i.body[$bits(pool_t)-1:0];
          operands = 2;
          if (index == 0) access_o = map(pool.input_, pool.extent, pool.input_dtype, Reads);
          else access_o = map(pool.output_, {pool.extent[2], pool.size}, pool.dtype, Writes);
        end
        MnemonicFill: begin
          fill = instruction_i.body[$bits(fill_t)-1:0];
          operands = 1;
          access_o = strided(fill.destination, shape_of(fill.shape), Writes);
        end
        MnemonicLookup: begin
          lookup = instruction_i.body[$bits(lookup_t)-1:0];
          operands = 3;
          case (index)
            0: access_o = strided(lookup.source, shape_of(lookup.shape), Reads);
            1: access_o = strided(lookup.destination, shape_of(lookup.shape), Writes);
            default: access_o = table_of(lookup.table_, One);
          endcase
        end
        MnemonicVector: begin
          vector = instruction_i.body[$bits(vector_t)-1:0];
          inputs = int'(vector.inputs.count);
          operands = inputs + 3;
          if (index < inputs) begin
            access_o = strided(vector.inputs.items[index],
                               '{vector.shape, bytes_of(vector.input_dtypes.items[index])}, Reads);
          end else if (index == inputs) begin
            access_o = strided(vector.output_, '{vector.shape, bytes_of(vector.dtype)}, Writes);
          end else if (index == inputs + 1) begin
            access_o = if_present(vector.spill_area.present,
                                  strided(vector.spill_area.value, one_run(vector.spill_bytes),
                                          Writes));
          end else begin
            access_o = if_present(vector.tables.present, table_of(vector.tables.value, tables_i));
          end
        end
        MnemonicDrain: begin
          drain = instruction_i.body[$bits(drain_t)-1:0];
          operands = 5;
          unsupported_o = drain.sums_dtype != DtypeI32;
          case (index)
            0: begin
              if (drain.sums.strides.count != '0)
                access_o = map(drain.sums, drain.extent, DtypeI32, Reads);
              else access_o = dense(drain.sums, {drain.extent, size_t'(SumBytes)}, Reads);
            end
            1: access_o = dense(drain.parameters,
                                {One, One, drain.extent[2], size_t'(ParameterBytes)}, Reads);
            2: access_o = map(drain.destination, drain.extent, drain.dtype, Writes);
            3: begin
              access_o = if_present(drain.residual.present,
                                    map(drain.residual.value, drain.extent,
                                        drain.residual_dtype, Reads));
            end
            default: access_o = if_present(drain.table_.present, table_of(drain.table_.value, One));
          endcase
        end
        MnemonicLrn: unsupported_o = 1'b1;
        default: ;
      endcase
    end
  end

  logic unused_fields;
  assign unused_fields = ^{load, mac, pool, fill, lookup, vector, drain};

endmodule
