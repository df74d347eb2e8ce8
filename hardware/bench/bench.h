// The Verilated NPU with its DRAM, as a host sees it: registers, memory, and an interrupt line.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

class Bench {
 public:
  // A cycle in which the trace port is not zero. `beats` are those of each AXI ID so far.
  struct Event {
    uint64_t cycle;  // of the task
    uint64_t trace;
    uint64_t beats[4];
  };

  // `dram` stays the caller's. A `stall_seed` that is not zero stalls the AXI port at random.
  // `waves` names an FST file, for a build with tracing.
  Bench(uint8_t* dram, uint64_t dram_bytes, uint32_t stall_seed = 0, const char* waves = nullptr);
  ~Bench();

  uint32_t read(uint32_t offset);
  void write(uint32_t offset, uint32_t value);

  // Runs for at most `cycles`: until the interrupt line is high, which it returns, or through a
  // cycle in which the trace port has one of `stop_bits`.
  bool run(uint64_t cycles, uint64_t stop_bits = 0);

  // They pile up until the caller clears them.
  std::vector<Event>& events() { return events_; }

  // Copies the SRAM of the instance `name`, such as "u_act", without using its ports.
  void peek(const char* name, uint8_t* bytes, uint64_t size) const;

 private:
  struct Parts;

  uint64_t tick();
  uint32_t access(uint32_t offset, bool writes, uint32_t value);

  std::unique_ptr<Parts> parts_;
  std::vector<Event> events_;
  uint64_t task_cycle_ = 0;
};
