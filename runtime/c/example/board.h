/* What the example needs of a board. board_rtl.c is one; write another for your hardware. */
#ifndef BOARD_H
#define BOARD_H

#include "npu.h"

/* Fills in `board`, with at least `memory_bytes` of memory, and says whether it could. */
bool board_open(struct npu_board *board, uint32_t memory_bytes);
void board_close(struct npu_board *board);

/* Only for a model with host steps, which model.h lists. */
npu_host_function run_host_step;

#endif
