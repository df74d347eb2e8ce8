// The test bench's DRAM: an AXI4 slave, and the only part of the machine that is a model.
//
// A burst waits out the latency, and then its ID shares the bus's bytes equally with the other IDs
// that have one. A write is answered no sooner than the latency after its last data.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <deque>
#include <random>

#include "Vnpu_top.h"
#include "npu_target.h"

class Dram {
 public:
  static constexpr int kIds = 4, kStoreId = 3;

  // A `stall_seed` that is not zero holds up each channel at random.
  Dram(uint8_t* bytes, uint64_t size, uint32_t stall_seed)
      : bytes_(bytes), size_(size), stalls_(stall_seed != 0), random_(stall_seed) {}

  // Looks at the port's outputs in this cycle, and drives its inputs.
  void step(Vnpu_top& port) {
    ++now_;
    if (!port.aresetn_o) {
      streams_ = {};
      data_.clear();
    }
    accept(port);
    share();
    answer_read(port);
    answer_write(port);
  }

  uint64_t beats(int id) const { return beats_[id]; }

 private:
  static constexpr int kParts = 12;  // of a byte: any number of sharers divides it
  static constexpr int kBeat = NPU_BEAT_BYTES;
  static constexpr uint8_t kOkay = 0, kSlaveError = 2;

  // The target's latency counts from an operation's start to its end, so the NPU has a part of it.
  static constexpr int kLatency = NPU_DRAM_LATENCY - NPU_REQUEST_CYCLES - NPU_RESPONSE_CYCLES;

  struct Burst {
    uint64_t address, due;
    int beats_left;
    bool failed = false;
  };
  struct Answer {  // a beat that was read, or a burst that was written
    uint64_t address, due;
    bool last, failed;
  };
  struct Data {
    std::array<uint8_t, kBeat> bytes;
    uint64_t strobes, arrived;
    bool last;
  };
  struct Stream {
    std::deque<Burst> bursts;
    std::deque<Answer> answers;
    int credit = 0;
  };

  // Stalls come in runs, so that FIFOs fill up and run dry.
  bool flows(int channel) {
    if (!stalls_) return true;
    if (now_ >= stalled_until_[channel] && random_() % 8 == 0) {
      stalled_until_[channel] = now_ + 1 + random_() % (random_() % 64 ? 4 : 300);
    }
    return now_ >= stalled_until_[channel];
  }

  void accept(Vnpu_top& port) {
    port.arready_i = flows(0);
    port.awready_i = flows(1);
    port.wready_i = flows(2);
    if (port.arvalid_o && port.arready_i) open(port.arid_o, port.araddr_o, port.arlen_o + 1);
    if (port.awvalid_o && port.awready_i) open(port.awid_o, port.awaddr_o, port.awlen_o + 1);
    if (port.wvalid_o && port.wready_i) {
      data_.push_back({{}, port.wstrb_o, now_, port.wlast_o != 0});
      std::memcpy(data_.back().bytes.data(), &port.wdata_o, kBeat);
    }
  }

  void open(int id, uint64_t address, int beats) {
    const uint64_t end = address + uint64_t(beats) * kBeat;
    const bool breaks_rules = address % kBeat || address / 4096 != (end - 1) / 4096;
    streams_[id].bursts.push_back({address, now_ + kLatency, beats, breaks_rules || end > size_});
  }

  bool is_active(int id) const {
    const auto& bursts = streams_[id].bursts;
    return !bursts.empty() && bursts.front().due <= now_ && (id != kStoreId || !data_.empty());
  }

  void share() {
    int sharers = 0;
    for (int id = 0; id < kIds; ++id) sharers += is_active(id);
    for (int id = 0; id < kIds; ++id) {
      int& credit = streams_[id].credit;
      if (is_active(id)) credit += NPU_DRAM_BYTES_PER_CYCLE * kParts / sharers;
      for (; is_active(id) && credit >= kBeat * kParts; credit -= kBeat * kParts) serve(id);
      if (!is_active(id)) credit = 0;
    }
  }

  void serve(int id) {
    Stream& stream = streams_[id];
    Burst& burst = stream.bursts.front();
    const bool last = --burst.beats_left == 0;
    if (id == kStoreId) {
      const Data& data = data_.front();
      burst.failed |= data.last != last;
      for (int i = 0; i < kBeat && !burst.failed; ++i) {
        if (data.strobes >> i & 1) bytes_[burst.address + i] = data.bytes[i];
      }
      if (last) stream.answers.push_back({0, data.arrived + kLatency, last, burst.failed});
      data_.pop_front();
    } else {
      stream.answers.push_back({burst.address, now_, last, burst.failed});
    }
    ++beats_[id];
    burst.address += kBeat;
    if (last) stream.bursts.pop_front();
  }

  // One beat a cycle. An ID that has no more to come goes first, and otherwise the oldest.
  void answer_read(Vnpu_top& port) {
    auto rank = [&](int id) {
      return std::make_pair(!streams_[id].bursts.empty(), streams_[id].answers.front().due);
    };
    int chosen = -1;
    for (int id = 0; id < kStoreId; ++id) {
      if (!streams_[id].answers.empty() && (chosen < 0 || rank(id) < rank(chosen))) chosen = id;
    }
    port.rvalid_i = chosen >= 0 && flows(3);
    if (!port.rvalid_i) return;
    const Answer answer = streams_[chosen].answers.front();
    streams_[chosen].answers.pop_front();
    port.rid_i = chosen;
    port.rlast_i = answer.last;
    port.rresp_i = answer.failed ? kSlaveError : kOkay;
    if (!answer.failed) std::memcpy(&port.rdata_i, bytes_ + answer.address, kBeat);
  }

  void answer_write(Vnpu_top& port) {
    auto& answers = streams_[kStoreId].answers;
    port.bvalid_i = !answers.empty() && answers.front().due <= now_ && flows(4);
    if (!port.bvalid_i) return;
    port.bid_i = kStoreId;
    port.bresp_i = answers.front().failed ? kSlaveError : kOkay;
    answers.pop_front();
  }

  uint8_t* bytes_;
  uint64_t size_, now_ = 0;
  std::array<Stream, kIds> streams_;
  std::deque<Data> data_;
  std::array<uint64_t, kIds> beats_{};
  bool stalls_;
  std::mt19937 random_;
  std::array<uint64_t, 5> stalled_until_{};
};
