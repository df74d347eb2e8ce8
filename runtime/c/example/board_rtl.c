/* A board that is the Verilated RTL in libnpu.so, with a DRAM and a clock that are simulated. */
#include <stdlib.h>

#include "board.h"

struct bench;
struct bench *bench_open(uint8_t *dram, uint64_t bytes, uint32_t stall_seed, const char *waves);
void bench_close(struct bench *bench);
uint32_t bench_read(struct bench *bench, uint32_t offset);
void bench_write(struct bench *bench, uint32_t offset, uint32_t value);
bool bench_run(struct bench *bench, uint64_t cycles, uint64_t stop_bits);

struct rtl {
    struct bench *bench;
    uint32_t microseconds;
    uint8_t dram[];
};

static uint32_t rtl_read(void *context, uint32_t offset)
{
    return bench_read(((struct rtl *)context)->bench, offset);
}

static void rtl_write(void *context, uint32_t offset, uint32_t value)
{
    bench_write(((struct rtl *)context)->bench, offset, value);
}

static uint32_t rtl_now(void *context)
{
    return ((struct rtl *)context)->microseconds;
}

/* Time passes only here, and the microsecond in which the interrupt comes counts in full. */
static void rtl_wait(void *context, uint32_t microseconds)
{
    struct rtl *rtl = context;

    for (bool is_interrupted = false; microseconds && !is_interrupted; microseconds--) {
        is_interrupted = bench_run(rtl->bench, NPU_CLOCK_MHZ, 0);
        rtl->microseconds++;
    }
}

bool board_open(struct npu_board *board, uint32_t memory_bytes)
{
    struct rtl *rtl = calloc(1, sizeof *rtl + NPU_ALIGNMENT + memory_bytes);

    if (!rtl) return false;
    uint8_t *memory = rtl->dram + (0 - (uintptr_t)rtl->dram) % NPU_ALIGNMENT;
    rtl->bench = bench_open(memory, memory_bytes, 0, NULL);
    *board = (struct npu_board){
        .context = rtl,
        .read = rtl_read,
        .write = rtl_write,
        .now = rtl_now,
        .wait = rtl_wait,
        .memory = memory,
        .memory_bytes = memory_bytes,
    };
    return true;
}

void board_close(struct npu_board *board)
{
    bench_close(((struct rtl *)board->context)->bench);
    free(board->context);
}
