// A byte-addressed SRAM: a row of banks, and the crossbar between them and their clients.
//
// Addresses interleave over the lanes, so a run of bytes lies in at most two rows and needs each
// lane once. A window is whole rows, so wrapping moves a row and leaves the lanes as they are.
// Nothing is arbitrated here. Dispatch gives a bank's port to one engine at a time, and requests
// of one engine that meet in a bank must not need different words of a lane.

module npu_sram import npu_isa_pkg::*, npu_pkg::*; #(
  parameter  int unsigned Bytes     = 8192,
  parameter  int unsigned BankBytes = 4096,
  parameter  int unsigned Lanes     = 32,
  parameter  int unsigned Readers   = 1,
  parameter  int unsigned Writers   = 1,
  localparam int unsigned Width     = Lanes * SramLaneBytes
) (
  input  logic               clk_i,

  input  sram_request_t      read_i[Readers],
  output logic [8*Width-1:0] read_data_o[Readers],  // in the next cycle

  input  sram_request_t      write_i[Writers],
  input  logic [8*Width-1:0] write_data_i[Writers]
);

  localparam int unsigned Banks = Bytes / BankBytes;
  localparam int unsigned BankRows = BankBytes / Width;
  localparam int unsigned OffsetBits = $clog2(Width);

  typedef logic [8*Width-1:0] data_t;
  typedef logic [OffsetBits-1:0] offset_t;
  typedef logic [larger(1, $clog2(Banks))-1:0] bank_t;
  typedef logic [larger(1, $clog2(BankRows))-1:0] row_t;
  typedef logic [larger(1, $clog2(Writers))-1:0] writer_t;

  // The part of a request that lies in one row.
  typedef struct packed {
    bank_t            bank;
    row_t             row;
    logic [Width-1:0] bytes;
  } piece_t;

  /* verilator lint_off UNUSEDSIGNAL */
  function automatic piece_t piece_of(sram_request_t access, logic second);
    piece_t piece;
    int row = (access.address >>> OffsetBits) + int'(second);
    int first_row = int'(access.window.start) >> OffsetBits;
    int rows = int'(access.window.size) >> OffsetBits;
    int shift = int'(offset_t'(access.address)) - (second ? Width : 0);
    int from = int'(access.from) + shift;
    int to = int'(access.to) + shift;
    if (row < first_row) row += rows;
    else if (row >= first_row + rows) row -= rows;
    piece.bank = bank_t'(unsigned'(row) / BankRows);
    piece.row = row_t'(unsigned'(row) % BankRows);
    piece.bytes = {Width{1'b1}} << (from < 0 ? 0 : from) & ~({Width{1'b1}} << (to < 0 ? 0 : to));
    return piece;
  endfunction
  /* verilator lint_on UNUSEDSIGNAL */

  typedef row_t [Lanes-1:0] rows_t;

  // Zero in the lanes that it leaves to others.
  function automatic rows_t rows_of(row_t row, logic [Width-1:0] bytes);
    rows_t rows = '0;
    for (int lane = 0; lane < Lanes; lane++) begin
      if (bytes[lane*SramLaneBytes+:SramLaneBytes] != '0) rows[lane] = row;
    end
    return rows;
  endfunction

  logic [Banks-1:0] bank_reads, bank_writes;
  rows_t read_rows[Banks], write_rows[Banks];
  logic [Width-1:0] write_strobes[Banks];
  data_t bank_read_data[Banks];
  writer_t bank_writers[Banks];
  data_t lane_write_data[Writers];

  ///////////
  // Reads //
  ///////////

  typedef struct packed {
    logic        valid;
    bank_t [1:0] banks;
    offset_t     offset;
  } route_t;

  route_t [Readers-1:0] routes_d, routes_q;

  always_comb begin
    piece_t piece;
    rows_t rows;
    {piece, rows} = '0;
    bank_reads = '0;
    routes_d = '0;
    for (int bank = 0; bank < Banks; bank++) read_rows[bank] = '0;
    for (int half = 0; half < 2 * Readers; half++) begin
      if (read_i[half/2].valid) begin
        piece = piece_of(read_i[half/2], half[0]);
        routes_d[half/2].valid = 1'b1;
        routes_d[half/2].offset = offset_t'(read_i[half/2].address);
        if (piece.bytes != '0) begin
          routes_d[half/2].banks[half%2] = piece.bank;
          rows = rows_of(piece.row, piece.bytes);
          for (int bank = 0; bank < Banks; bank++) if (piece.bank == bank_t'(bank)) begin
            bank_reads[bank] = 1'b1;
            read_rows[bank] |= rows;
          end
        end
      end
    end
  end

  always_ff @(posedge clk_i) routes_q <= routes_d;

  for (genvar reader = 0; reader < Readers; reader++) begin : gen_readers
    npu_sram_reader #(
      .Banks(Banks),
      .Width(Width)
    ) u_reader (
      .valid_i    (routes_q[reader].valid),
      .banks_i    (routes_q[reader].banks),
      .offset_i   (routes_q[reader].offset),
      .bank_data_i(bank_read_data),
      .data_o     (read_data_o[reader])
    );
  end

  ////////////
  // Writes //
  ////////////

  always_comb begin
    piece_t piece;
    rows_t rows;
    {piece, rows} = '0;
    bank_writes = '0;
    for (int bank = 0; bank < Banks; bank++) begin
      write_rows[bank] = '0;
      write_strobes[bank] = '0;
      bank_writers[bank] = '0;
    end
    for (int half = 0; half < 2 * Writers; half++) begin
      if (write_i[half/2].valid) begin
        piece = piece_of(write_i[half/2], half[0]);
        if (piece.bytes != '0) begin
          rows = rows_of(piece.row, piece.bytes);
          for (int bank = 0; bank < Banks; bank++) if (piece.bank == bank_t'(bank)) begin
            bank_writes[bank] = 1'b1;
            bank_writers[bank] = writer_t'(half / 2);
            write_strobes[bank] |= piece.bytes;
            write_rows[bank] |= rows;
          end
        end
      end
    end
  end

  // Rotated, so that each byte is in its lane.
  for (genvar writer = 0; writer < Writers; writer++) begin : gen_writers
    always_comb begin
      lane_write_data[writer] = '0;
      if (write_i[writer].valid) begin
        lane_write_data[writer] = data_t'(
            {2{write_data_i[writer]}} >> 8 * offset_t'(-write_i[writer].address));
      end
    end
  end

  for (genvar bank = 0; bank < Banks; bank++) begin : gen_banks
    npu_sram_bank #(
      .Rows     (BankRows),
      .Lanes    (Lanes),
      .LaneBytes(SramLaneBytes)
    ) u_bank (
      .clk_i,
      .read_i         (bank_reads[bank]),
      .read_rows_i    (read_rows[bank]),
      .read_data_o    (bank_read_data[bank]),
      .write_i        (bank_writes[bank]),
      .write_rows_i   (write_rows[bank]),
      .write_strobes_i(write_strobes[bank]),
      .write_data_i   (lane_write_data[bank_writers[bank]])
    );
  end

endmodule
