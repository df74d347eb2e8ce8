// Adds a scalar register to an operand's address, and brings the sum back into its window.
//
// A window is whole rows, so only the row number is divided: a third of its bits in each cycle.

module npu_relocator import npu_isa_pkg::*, npu_pkg::*; (
  input  logic     clk_i,
  input  logic     rst_ni,

  input  logic     start_i,
  input  operand_t operand_i,
  input  address_t distance_i,

  output logic     done_o,  // Steps cycles later
  output address_t address_o
);

  localparam int unsigned Steps = RelocationCycles - 1;
  localparam int unsigned OffsetBits = $clog2(RowBytes);
  localparam int unsigned StepBits = (32 - OffsetBits + Steps - 1) / Steps;

  typedef logic [Steps*StepBits-1:0] dividend_t;
  typedef logic [$bits(size_t)-OffsetBits:0] rows_t;

  address_t offset, offset_q;  // from the window's start
  dividend_t dividend_q;
  rows_t rows, remainder_d, remainder_q, row;
  logic [Steps-1:0] steps_q;

  assign offset = operand_i.address + distance_i - address_t'(operand_i.window.start);
  assign rows = rows_t'(32'(operand_i.window.size) >> OffsetBits);

  always_comb begin
    remainder_d = remainder_q;
    if (steps_q != '0) begin
      for (int i = 1; i <= StepBits; i++) begin
        remainder_d = rows_t'({remainder_d, dividend_q[Steps*StepBits-i]});
        if (remainder_d >= rows) remainder_d -= rows;
      end
    end
  end

  // Row -1 is the window's last: a negative row counts back from there, by its complement.
  assign row = offset_q < 0 ? rows - 1'b1 - remainder_d : remainder_d;
  assign address_o = address_t'(operand_i.window.start) +
                     (rows == '0 ? offset_q : address_t'({row, offset_q[OffsetBits-1:0]}));
  assign done_o = steps_q[Steps-1];

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) steps_q <= '0;
    else steps_q <= {steps_q[Steps-2:0], start_i};
  end

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      offset_q <= offset;
      dividend_q <= dividend_t'(unsigned'(offset < 0 ? ~offset : offset) >> OffsetBits);
      remainder_q <= '0;
    end else begin
      dividend_q  <= dividend_q << StepBits;
      remainder_q <= remainder_d;
    end
  end

  logic unused_operand;
  assign unused_operand = ^{operand_i.memory, operand_i.strides};

endmodule
