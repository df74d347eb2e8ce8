#include "bench.h"

#include <string>

#include "dram.h"
#include "verilated_syms.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

struct Context : VerilatedContext {
  Context() { threads(1); }
};

struct Bench::Parts {
  Context context;
  Vnpu_top top{&context};
  Dram dram;
#if VM_TRACE
  VerilatedFstC waves;
#endif

  Parts(uint8_t* bytes, uint64_t size, uint32_t stall_seed) : dram(bytes, size, stall_seed) {}

  void set_clock(bool level) {
    Verilated::threadContextp(&context);  // another bench may have been used since
    top.clk_i = level;
    top.eval();
#if VM_TRACE
    if (waves.isOpen()) waves.dump(context.time());
    context.timeInc(NPU_HALF_PERIOD_PS);
#endif
  }
};

Bench::Bench(uint8_t* dram, uint64_t dram_bytes, uint32_t stall_seed, const char* waves)
    : parts_(new Parts(dram, dram_bytes, stall_seed)) {
#if VM_TRACE
  if (waves) {
    parts_->context.traceEverOn(true);
    parts_->top.trace(&parts_->waves, 99);
    parts_->waves.open(waves);
  }
#endif
  for (bool level : {true, false, true}) {
    parts_->top.rst_ni = level;
    tick();
    tick();
  }
}

Bench::~Bench() {
  Verilated::threadContextp(&parts_->context);
  parts_->top.final();
}

// Returns the trace port as it was in this cycle.
uint64_t Bench::tick() {
  Vnpu_top& top = parts_->top;
  Dram& dram = parts_->dram;
  const uint64_t trace = top.busy_o ? top.trace_o : 0;
  if (trace) {
    events_.push_back({task_cycle_, trace, {}});
    for (int id = 0; id < Dram::kIds; ++id) events_.back().beats[id] = dram.beats(id);
  }
  task_cycle_ = top.busy_o ? task_cycle_ + 1 : 0;
  dram.step(top);
  parts_->set_clock(false);
  parts_->set_clock(true);
  return trace;
}

uint32_t Bench::access(uint32_t offset, bool writes, uint32_t value) {
  Vnpu_top& top = parts_->top;
  top.paddr_i = offset;
  top.pwrite_i = writes;
  top.pwdata_i = value;
  top.psel_i = 1;
  tick();
  const uint32_t found = top.prdata_o;
  top.penable_i = 1;
  tick();
  top.psel_i = top.penable_i = 0;
  return found;
}

uint32_t Bench::read(uint32_t offset) { return access(offset, false, 0); }

void Bench::write(uint32_t offset, uint32_t value) { access(offset, true, value); }

bool Bench::run(uint64_t cycles, uint64_t stop_bits) {
  while (cycles-- && !parts_->top.irq_o && !(tick() & stop_bits)) {
  }
  return parts_->top.irq_o;
}

void Bench::peek(const char* name, uint8_t* bytes, uint64_t size) const {
  for (uint64_t bank = 0; bank < size / NPU_BANK_BYTES; ++bank) {
    const std::string scope =
        std::string("TOP.npu_top.u_core.") + name + ".gen_banks[" +
        std::to_string(bank) + "].u_bank";
    const VerilatedVar* words = parts_->context.scopeFind(scope.c_str())->varFind("words");
    std::memcpy(bytes + bank * NPU_BANK_BYTES, words->datap(), NPU_BANK_BYTES);
  }
}
