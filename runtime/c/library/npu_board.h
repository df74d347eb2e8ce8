/* The porting layer: all that the runtime asks of the machine that it runs on. */
#ifndef NPU_BOARD_H
#define NPU_BOARD_H

#include <stdint.h>

struct npu_board {
    void *context; /* the first argument of each function */

    /* A register, by its offset. Earlier writes to memory must reach the device before a write. */
    uint32_t (*read)(void *context, uint32_t offset);
    void (*write)(void *context, uint32_t offset, uint32_t value);

    /* A clock that counts microseconds, and may wrap. */
    uint32_t (*now)(void *context);

    /* Returns after `microseconds`, or sooner if the interrupt line is high. It may always return
     * at once: the runtime then polls. */
    void (*wait)(void *context, uint32_t microseconds);

    /* Writes back the cached copies of a part of `memory`, and discards them. It is called after
     * the host writes and before it reads. NULL if the memory is coherent. */
    void (*sync)(void *context, void *start, uint32_t bytes);

    /* Memory that the device can reach: where the host sees it, and where the device does. Both
     * are multiples of NPU_ALIGNMENT. */
    uint8_t *memory;
    uint32_t memory_address;
    uint32_t memory_bytes;
};

#endif
