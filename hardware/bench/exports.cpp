// `Bench` as C functions, which Python calls through ctypes.

#include <algorithm>

#include "bench.h"

extern "C" {

Bench* bench_open(uint8_t* dram, uint64_t dram_bytes, uint32_t stall_seed, const char* waves) {
  return new Bench(dram, dram_bytes, stall_seed, waves);
}

void bench_close(Bench* bench) { delete bench; }

uint32_t bench_read(Bench* bench, uint32_t offset) { return bench->read(offset); }

void bench_write(Bench* bench, uint32_t offset, uint32_t value) { bench->write(offset, value); }

bool bench_run(Bench* bench, uint64_t cycles, uint64_t stop_bits) {
  return bench->run(cycles, stop_bits);
}

uint64_t bench_event_count(Bench* bench) { return bench->events().size(); }

void bench_take_events(Bench* bench, Bench::Event* events) {
  std::copy(bench->events().begin(), bench->events().end(), events);
  bench->events().clear();
}

void bench_peek(Bench* bench, const char* name, uint8_t* bytes, uint64_t size) {
  bench->peek(name, bytes, size);
}
}
