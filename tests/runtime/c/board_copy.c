/* A board whose device copies each task's input region to its output region, and runs no code.
 * Its memory is exactly as large as asked, so that a sanitizer sees any access beyond it. */
#define _POSIX_C_SOURCE 200112L
#include <stdlib.h>
#include <string.h>

#include "board.h"

static uint32_t registers[1024], microseconds;

static uint32_t read_register(void *memory, uint32_t offset)
{
    (void)memory;
    return registers[offset / 4];
}

static void write_register(void *context, uint32_t offset, uint32_t value)
{
    uint8_t *memory = context;

    registers[offset / 4] = value;
    if (offset == NPU_REG_COMMAND) registers[NPU_REG_STATUS / 4] |= value;
    if (offset != NPU_REG_DOORBELL) return;

    struct npu_descriptor task;
    memcpy(&task, memory + registers[NPU_REG_RING_BASE / 4], sizeof task);
    uint32_t bytes = task.input_bytes < task.output_bytes ? task.input_bytes : task.output_bytes;
    memset(memory + task.arena_base, 0x55, task.arena_bytes);
    memmove(memory + task.output_base, memory + task.input_base, bytes);
    registers[NPU_REG_RING_TAIL / 4] = value;
}

static uint32_t now(void *memory)
{
    (void)memory;
    return microseconds;
}

static void pass_time(void *memory, uint32_t duration)
{
    (void)memory;
    microseconds += duration;
}

bool board_open(struct npu_board *board, uint32_t bytes)
{
    void *memory;

    if (posix_memalign(&memory, NPU_ALIGNMENT, bytes)) return false;
    registers[NPU_REG_ID / 4] = NPU_IDENTITY;
    registers[NPU_REG_CORES / 4] = NPU_CORES;
    *board = (struct npu_board){memory, read_register, write_register, now, pass_time, NULL,
                                memory, 0,             bytes};
    return true;
}

void board_close(struct npu_board *board)
{
    free(board->memory);
}
