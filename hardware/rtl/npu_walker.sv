// The address generator: walks a strided shape in chunks, in several streams at once.
//
// It first joins the inner axes that continue the run in every stream, one axis a cycle. So
// `valid_o` rises WalkerCycles after `start_i`. The shape and the streams must stay as they are.

module npu_walker import npu_isa_pkg::*, npu_pkg::*; #(
  parameter int unsigned Streams   = 1,
  parameter int unsigned ChunkBits = $bits(count_t)
) (
  input  logic                   clk_i,
  input  logic                   rst_ni,

  input  logic                   start_i,
  input  shape_t                 shape_i,
  input  stream_t  [Streams-1:0] streams_i,
  input  logic   [ChunkBits-1:0] chunk_i,     // the most elements in this step

  output logic                   valid_o,
  input  logic                   ready_i,
  output address_t [Streams-1:0] address_o,
  output logic   [ChunkBits-1:0] count_o,
  output logic                   ends_run_o,
  output logic                   last_o
);

  typedef logic [31:0] length_t;

  logic [Axes-1:0] trying_q;  // the axis that may join in this cycle
  logic joining_q;  // all inner axes have
  length_t run_q, left_q;
  size_t [Axes-1:0] counts_q, turns_left_q;
  address_t [Axes-1:0][Streams-1:0] corners_q;  // where the current turn of each axis began

  // The axis that moves on after this run. Those inside it start again.
  logic [1:0] axis;
  logic is_last_run;

  always_comb begin
    axis = '0;
    is_last_run = 1'b1;
    for (int i = 0; i < Axes; i++) begin
      if (turns_left_q[i] != size_t'(1)) begin
        axis = 2'(i);
        is_last_run = 1'b0;
      end
    end
  end

  assign ends_run_o = left_q <= length_t'(chunk_i);
  assign count_o = ends_run_o ? ChunkBits'(left_q) : chunk_i;
  assign last_o = ends_run_o && is_last_run;

  function automatic logic continues_run(logic [1:0] tried);
    logic touches = 1'b1;
    for (int s = 0; s < Streams; s++) begin
      touches &= streams_i[s].strides[tried] == address_t'(run_q << streams_i[s].shift);
    end
    return touches || counts_q[tried] == size_t'(1);
  endfunction

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      trying_q <= '0;
      valid_o  <= 1'b0;
    end else begin
      trying_q <= {start_i, trying_q[Axes-1:1]};
      if (trying_q[0]) valid_o <= 1'b1;
      else if (ready_i && last_o) valid_o <= 1'b0;
    end
  end

  always_ff @(posedge clk_i) begin
    automatic logic [1:0] tried = trying_q[2] ? 2'd2 : 2'(trying_q[1]);
    automatic length_t longer;
    automatic address_t corner;
    if (start_i) begin
      joining_q <= 1'b1;
      run_q <= length_t'(shape_i.run);
      left_q <= length_t'(shape_i.run);
      counts_q <= shape_i.counts;
      turns_left_q <= shape_i.counts;
      for (int s = 0; s < Streams; s++) begin
        address_o[s] <= streams_i[s].address;
        for (int i = 0; i < Axes; i++) corners_q[i][s] <= streams_i[s].address;
      end
    end else if (trying_q != '0) begin
      if (joining_q && continues_run(tried)) begin
        longer = run_q * length_t'(counts_q[tried]);
        run_q <= longer;
        left_q <= longer;
        counts_q[tried] <= size_t'(1);
        turns_left_q[tried] <= size_t'(1);
      end else begin
        joining_q <= 1'b0;
      end
    end else if (valid_o && ready_i && !ends_run_o) begin
      left_q <= left_q - length_t'(chunk_i);
      for (int s = 0; s < Streams; s++) begin
        address_o[s] <= address_o[s] + (address_t'(chunk_i) << streams_i[s].shift);
      end
    end else if (valid_o && ready_i) begin
      left_q <= run_q;
      for (int i = 0; i < Axes; i++) begin
        if (2'(i) == axis) turns_left_q[i] <= turns_left_q[i] - 1'b1;
        if (2'(i) > axis) turns_left_q[i] <= counts_q[i];
      end
      for (int s = 0; s < Streams; s++) begin
        corner = corners_q[axis][s] + streams_i[s].strides[axis];
        address_o[s] <= corner;
        for (int i = 0; i < Axes; i++) if (2'(i) >= axis) corners_q[i][s] <= corner;
      end
    end
  end

endmodule
