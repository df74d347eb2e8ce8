// The AXI4 master port: one beat wide, with an ID for fetch and for each DMA channel.
//
// A reader asks only for what it has room for, so read data is always accepted.

module npu_axi import npu_isa_pkg::*, npu_pkg::*; (
  input  logic               clk_i,
  input  logic               rst_ni,

  input  burst_t             read_i[ReadIds],
  output logic [ReadIds-1:0] read_taken_o,
  output logic [ReadIds-1:0] beat_valid_o,
  output beat_t              beat_o,

  input  burst_t             write_i,
  output logic               write_taken_o,
  input  write_beat_t        write_beat_i,
  output logic               write_beat_taken_o,
  output logic               burst_written_o,

  output logic               error_o,

  output axi_request_t       axi_o,
  input  axi_response_t      axi_i
);

  // A transfer's first burst goes ahead, so that its latency starts at once. The others take turns.
  logic [1:0] chosen, previous_q;
  logic any_read, may_read;

  always_comb begin
    logic [1:0] id;
    chosen = '0;
    any_read = 1'b0;
    for (int turn = ReadIds; turn > 0; turn--) begin
      id = 2'((3'(previous_q) + 3'(turn)) % 3'(ReadIds));
      if (read_i[id].valid) {any_read, chosen} = {1'b1, id};
    end
    for (int i = 0; i < ReadIds; i++) if (read_i[i].valid && read_i[i].first) chosen = 2'(i);
  end

  axi_address_t ar_q, aw_q;
  write_beat_t w_q;
  logic unused_first;

  assign unused_first = write_i.first;
  assign may_read = !ar_q.valid || axi_i.arready;
  assign read_taken_o = ReadIds'(any_read && may_read) << chosen;
  assign write_taken_o = !aw_q.valid || axi_i.awready;
  assign write_beat_taken_o = !w_q.valid || axi_i.wready;
  assign axi_o = '{ar: ar_q, aw: aw_q, w: w_q};

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      ar_q <= '0;
      aw_q <= '0;
      w_q <= '0;
      previous_q <= '0;
      beat_valid_o <= '0;
      burst_written_o <= 1'b0;
      error_o <= 1'b0;
    end else begin
      if (may_read) begin
        ar_q <= {any_read, chosen, read_i[chosen].address, read_i[chosen].beats_less_one};
        if (any_read) previous_q <= chosen;
      end
      if (write_taken_o) aw_q <= {write_i.valid, IdStore, write_i.address, write_i.beats_less_one};
      if (write_beat_taken_o) w_q <= write_beat_i;
      beat_valid_o <= ReadIds'(axi_i.rvalid) << axi_i.rid;
      burst_written_o <= axi_i.bvalid;
      error_o <= axi_i.error;
    end
  end

  always_ff @(posedge clk_i) begin
    if (axi_i.rvalid) beat_o <= axi_i.rdata;
  end

endmodule
