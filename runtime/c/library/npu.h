/* Runs compiled models on the NPU. Freestanding C99 with no heap and no global state.
 *
 *     npu_open(&device, &board);
 *     npu_load(&model, &device, image, image_bytes, workspace, workspace_bytes);
 *     ...fill npu_input(&model, 0).data...
 *     npu_run(&model);
 *     ...read npu_output(&model, 0).data...
 *
 * One thread at a time may use a device and its models, and no interrupt handler. */
#ifndef NPU_H
#define NPU_H

#include <stdbool.h>
#include <stdint.h>

#include "npu_board.h"
#include "npu_format.h"
#include "npu_isa.h"
#include "npu_target.h"

#define NPU_ALIGNED(bytes) (((bytes) + NPU_ALIGNMENT - 1) / NPU_ALIGNMENT * NPU_ALIGNMENT)

/* The device memory that the runtime takes for itself, before any model's. */
#define NPU_OWN_BYTES (NPU_ALIGNED(NPU_FIRMWARE_BYTES) + NPU_ALIGNED(sizeof(struct npu_descriptor)))

enum npu_status {
    NPU_OK,
    NPU_RUNNING, /* the pass has not ended yet */
    NPU_IN_USE,
    NPU_MISALIGNED,
    NPU_NO_ROOM,
    NPU_NOT_AN_IMAGE,
    NPU_NEWER_IMAGE,
    NPU_DAMAGED_IMAGE,
    NPU_OTHER_MACHINE,
    NPU_NOT_LOADED,
    NPU_NEEDS_HOST,
    NPU_HOST_FAILED,
    NPU_OTHER_DEVICE,
    NPU_NO_RESPONSE,
    NPU_ASLEEP,
    NPU_FAULTED,
    NPU_TIMED_OUT,
    NPU_CORRUPTED
};

/* The cause and the way out, in English. */
const char *npu_explain(enum npu_status status);

/* A tensor of one pass, as the original model has it: row-major, with no padding. */
struct npu_tensor {
    const char *name;
    enum npu_type type;
    uint32_t rank;
    const uint32_t *shape;
    void *data; /* in the workspace; NULL if it has no room there */
    uint32_t bytes;
};

struct npu_model;

/* Computes the outputs of host step `number` from its inputs, and says whether it could. A result
 * that has no room, since its size varies or only the host reads it, is the function's to keep. */
typedef bool npu_host_function(const struct npu_model *model, uint32_t number);

struct npu_device {
    uint32_t timeout_us; /* for each attempt at a program; the caller may change it */
    uint32_t boots;      /* so far; each recovery is one */

    /* The rest is the runtime's. */
    struct npu_board board;
    uint32_t used_bytes;
    uint32_t opened_at; /* tells this opening from earlier ones, whose models are dropped */
    struct npu_model *user; /* whose pass is under way */
    bool is_booted, is_asleep, is_posted;
    uint32_t head, wakes, started_at;
    struct npu_descriptor task;
};

struct npu_model {
    /* The caller may change these after npu_load. */
    npu_host_function *host; /* NULL */
    void *host_context;
    bool checks_weights; /* true: code and weights are compared with the image after each program */

    /* The rest is the runtime's. */
    struct npu_device *device;
    const struct npu_image *image;
    uint8_t *workspace;
    uint32_t memory_offset, opened_at;
    uint32_t step, failures;
    enum npu_status result;
    bool is_computing, has_kept_states, is_swapped;
};

/* Boots the device. Opening it again drops its models, and frees their memory. */
enum npu_status npu_open(struct npu_device *device, const struct npu_board *board);

/* Stops the clock. The device wakes when it is next needed. */
void npu_sleep(struct npu_device *device);

/* Checks an image that lies at a multiple of 4. If it passes, it can be read as a
 * `struct npu_image`, which tells the memory that it needs. */
enum npu_status npu_check(const void *image, uint32_t bytes);

/* Checks the image, and copies its code and weights to device memory. The image must stay where it
 * is, and so must the workspace, which lies at a multiple of NPU_TENSOR_ALIGNMENT. */
enum npu_status npu_load(struct npu_model *model, struct npu_device *device, const void *image,
                         uint32_t image_bytes, void *workspace, uint32_t workspace_bytes);

/* Past the last one, a tensor is all zeros, and its name is NULL. */
struct npu_tensor npu_input(const struct npu_model *model, uint32_t index);
struct npu_tensor npu_output(const struct npu_model *model, uint32_t index);

/* The same for the host step whose function is being called. */
struct npu_tensor npu_host_input(const struct npu_model *model, uint32_t index);
struct npu_tensor npu_host_output(const struct npu_model *model, uint32_t index);

/* One pass. If it fails, the outputs mean nothing, and the states are as they were. */
enum npu_status npu_run(struct npu_model *model);

/* The same in parts. Once npu_submit has given NPU_OK, the workspace and the device are in use for
 * as long as npu_poll gives NPU_RUNNING. npu_wait polls until it does not. */
enum npu_status npu_submit(struct npu_model *model);
enum npu_status npu_poll(struct npu_model *model);
enum npu_status npu_wait(struct npu_model *model);

/* Starts another stream: the states are zero again. */
enum npu_status npu_reset(struct npu_model *model);

#endif
