/* usage: damage IMAGE FIRST_SEED END_SEED
 *
 * Damages a copy of the image for each seed, mostly under a right checksum, and runs whatever
 * loads. Every buffer is exactly as large as the image asks. Prints how each one ended. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "npu_internal.h"

#define MOST_BYTES (1u << 20) /* of an image, and of either memory */
#define TIMEOUT_US 20

static uint64_t state;
static volatile uint32_t sink;

static uint32_t below(uint32_t limit)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * limit >> 32);
}

static uint32_t other_word(const uint32_t *words, uint32_t count, uint32_t word)
{
    static const uint32_t edges[] = {1, 0x7FFFFFFF, 0x80000000, 0xFFFFFFC0, 0xFFFFFFFF, 0x10000};

    switch (below(8)) {
    case 0: return word ^ (uint32_t)1 << below(32);
    case 1: return word + below(9) - 4;
    case 2: return word + 64 * (below(9) - 4);
    case 3: return edges[below(sizeof edges / sizeof *edges)];
    case 4: return words[below(count)];
    case 5: return 4 * (count - below(16));
    case 6: return 0;
    default: return below(16);
    }
}

/* As a user would: reads all that describes each tensor, and writes all its bytes. */
static void touch(const struct npu_model *model,
                  struct npu_tensor (*get)(const struct npu_model *, uint32_t))
{
    struct npu_tensor tensor;

    for (uint32_t k = 0; (tensor = get(model, k)).name; k++) {
        sink = (uint32_t)strlen(tensor.name);
        for (uint32_t axis = 0; axis < tensor.rank; axis++) sink = tensor.shape[axis];
        for (uint32_t i = 0; i < tensor.bytes; i++) ((uint8_t *)tensor.data)[i] = below(256);
    }
}

bool run_host_step(const struct npu_model *model, uint32_t number)
{
    sink = number;
    touch(model, npu_host_input);
    touch(model, npu_host_output);
    return true;
}

static enum npu_status run(const struct npu_image *image, uint32_t bytes)
{
    struct npu_board board;
    struct npu_device device;
    struct npu_model model;

    RETURN_UNLESS_OK(npu_check(image, bytes));
    uint32_t room = image->workspace_bytes < MOST_BYTES ? image->workspace_bytes : 8;
    uint32_t memory_bytes = image->memory_bytes < MOST_BYTES ? image->memory_bytes : 0;
    void *workspace = malloc(room);
    if (!board_open(&board, NPU_OWN_BYTES + memory_bytes) || npu_open(&device, &board)) abort();
    device.timeout_us = TIMEOUT_US;

    enum npu_status status = npu_load(&model, &device, image, bytes, workspace, room);
    model.host = run_host_step;
    for (int pass = 0; pass < 2 && status == NPU_OK; pass++) {
        touch(&model, npu_input);
        status = npu_run(&model);
        touch(&model, npu_output);
    }
    board_close(&board);
    free(workspace);
    return status;
}

int main(int argc, char **argv)
{
    static uint32_t original[MOST_BYTES / 4];
    const uint32_t checked_from = offsetof(struct npu_image, bytes);
    FILE *file = argc == 4 ? fopen(argv[1], "rb") : NULL;

    if (!file) return 2;
    uint32_t whole = (uint32_t)fread(original, 4, MOST_BYTES / 4, file);
    fclose(file);
    for (long seed = atol(argv[2]); seed < atol(argv[3]); seed++) {
        state = (uint64_t)seed * 0x9E3779B97F4A7C15u;
        uint32_t count = below(20) ? whole : 1 + below(whole), bytes = 4 * count;
        uint32_t *words = memcpy(malloc(bytes), original, bytes);
        struct npu_image *image = (struct npu_image *)words;
        bool is_sealed = below(10) && bytes >= sizeof *image;

        if (is_sealed) image->bytes = bytes;
        for (uint32_t changes = 1 + below(3); changes; changes--) {
            uint32_t *word = &words[below(count)];
            *word = other_word(words, count, *word);
        }
        if (is_sealed)
            image->checksum = npu_crc32(0, npu_at(image, checked_from), bytes - checked_from);
        bool is_whole = count == whole && !memcmp(words, original, bytes);
        printf("%s %d\n", is_whole ? "whole" : is_sealed ? "sealed" : "raw", run(image, bytes));
        free(words);
    }
    return 0;
}
