/* Checks a model image, trusting nothing even under a right checksum. Once it has passed, none of
 * its numbers can lead the host outside the image, the workspace or the model's device memory.
 * Its code is not checked: the device itself keeps that within its regions. */
#include "npu_internal.h"

#define HOLDS(image, span, item) holds(image, span, sizeof(item))

/* As zlib's, four bits at a time. */
uint32_t npu_crc32(uint32_t crc, const void *data, uint32_t bytes)
{
    const uint8_t *next = data;
    uint32_t table[16];

    for (uint32_t nibble = 0; nibble < 16; nibble++) {
        uint32_t rest = nibble;
        for (int bit = 0; bit < 4; bit++) rest = rest >> 1 ^ (rest & 1 ? 0xEDB88320u : 0);
        table[nibble] = rest;
    }
    for (crc = ~crc; bytes; bytes--) {
        crc ^= *next++;
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

static bool lies_within(uint32_t offset, uint64_t bytes, uint32_t limit)
{
    return offset <= limit && bytes <= limit - offset;
}

static bool holds(const struct npu_image *image, struct npu_span span, uint32_t item_bytes)
{
    return span.offset % 4 == 0 &&
           lies_within(span.offset, (uint64_t)span.length * item_bytes, image->bytes);
}

static bool is_tensor(const struct npu_image *image, const struct npu_tensor_entry *tensor)
{
    if (!HOLDS(image, tensor->name, char) || !HOLDS(image, tensor->shape, uint32_t)) return false;
    const char *name = npu_at(image, tensor->name.offset);
    const uint32_t *shape = npu_at(image, tensor->shape.offset);
    uint64_t bytes = npu_type_bytes(tensor->type);

    for (uint32_t axis = 0; axis < tensor->shape.length && bytes <= UINT32_MAX; axis++)
        bytes *= shape[axis] == NPU_VARIES ? 0 : shape[axis];
    return tensor->name.length && name[tensor->name.length - 1] == '\0' &&
           (tensor->type == NPU_TYPE_OTHER || npu_type_bytes(tensor->type)) &&
           bytes == tensor->bytes && tensor->offset % NPU_TENSOR_ALIGNMENT == 0 &&
           lies_within(tensor->offset, bytes, image->workspace_bytes);
}

static bool is_tensor_list(const struct npu_image *image, struct npu_span list)
{
    if (!HOLDS(image, list, uint32_t)) return false;
    const uint32_t *indices = npu_at(image, list.offset);

    for (uint32_t k = 0; k < list.length; k++)
        if (indices[k] >= image->tensors.length) return false;
    return true;
}

/* Whether it visits `values` elements from `start` on, and all before `limit`. */
static bool is_walk(const struct npu_image *image, struct npu_span walk, uint32_t values,
                    uint32_t start, uint32_t limit)
{
    if (!HOLDS(image, walk, struct npu_axis) || walk.length > NPU_MAX_AXES) return false;
    const struct npu_axis *axes = npu_at(image, walk.offset);
    uint64_t visited = 1, last = start;

    for (uint32_t k = 0; k < walk.length && visited <= values && last < limit; k++) {
        visited *= axes[k].turns;
        last += (uint64_t)(axes[k].turns - 1) * axes[k].stride;
    }
    return visited == values && last < limit;
}

static bool is_port(const struct npu_image *image, const struct npu_port *port,
                    uint32_t region_bytes)
{
    if (port->tensor >= image->tensors.length || !npu_type_bytes(port->type)) return false;
    const struct npu_tensor_entry *tensors = npu_at(image, image->tensors.offset);
    const struct npu_tensor_entry *tensor = &tensors[port->tensor];

    if (!tensor->bytes) return false;
    uint32_t values = tensor->bytes / npu_type_bytes(tensor->type);
    uint32_t room = region_bytes / npu_type_bytes(port->type);
    return is_walk(image, port->host_walk, values, 0, values) &&
           is_walk(image, port->device_walk, values, port->start, room) &&
           HOLDS(image, port->channels, struct npu_channel) && port->channels.length &&
           port->channel_stride;
}

static bool is_port_list(const struct npu_image *image, struct npu_span list, uint32_t region_bytes)
{
    if (!HOLDS(image, list, struct npu_port)) return false;
    const struct npu_port *ports = npu_at(image, list.offset);

    for (uint32_t k = 0; k < list.length; k++)
        if (!is_port(image, &ports[k], region_bytes)) return false;
    return true;
}

static bool is_region(const struct npu_image *image, uint32_t offset, uint32_t bytes)
{
    return offset % NPU_ALIGNMENT == 0 && lies_within(offset, bytes, image->memory_bytes);
}

static bool is_filled(const struct npu_image *image, struct npu_region region,
                      struct npu_span content)
{
    return is_region(image, region.offset, region.bytes) && HOLDS(image, content, uint8_t) &&
           content.length == region.bytes;
}

static bool is_program_step(const struct npu_image *image, const struct npu_step *step)
{
    struct npu_span one = {step->detail, 1};

    if (!HOLDS(image, one, struct npu_program)) return false;
    const struct npu_program *program = npu_at(image, step->detail);
    struct npu_region input = program->input, output = program->output;
    bool can_swap = is_region(image, input.offset, output.bytes) &&
                    is_region(image, output.offset, input.bytes);

    return program->cores >= 1 && program->cores <= NPU_CORES &&
           is_filled(image, program->code, program->code_content) &&
           is_filled(image, program->constants, program->constants_content) &&
           is_region(image, program->arena.offset, program->arena.bytes) &&
           is_region(image, input.offset, input.bytes) &&
           is_region(image, output.offset, output.bytes) && (can_swap || !program->kept_ports) &&
           program->kept_bytes <= input.bytes && is_port_list(image, step->inputs, input.bytes) &&
           is_port_list(image, step->outputs, output.bytes);
}

/* Its two tensors are alike in size, and apart. */
static bool is_copy(const struct npu_image *image, const struct npu_step *step)
{
    if (step->inputs.length != 1 || step->outputs.length != 1) return false;
    const struct npu_tensor_entry *from = npu_listed(image, step->inputs, 0);
    const struct npu_tensor_entry *to = npu_listed(image, step->outputs, 0);

    return from->bytes == to->bytes &&
           (from->offset + from->bytes <= to->offset || to->offset + to->bytes <= from->offset);
}

static bool is_step(const struct npu_image *image, const struct npu_step *step)
{
    if (step->kind == NPU_STEP_KIND_PROGRAM) return is_program_step(image, step);
    if (!is_tensor_list(image, step->inputs) || !is_tensor_list(image, step->outputs)) return false;
    return step->kind == NPU_STEP_KIND_COPY ? is_copy(image, step)
                                            : step->kind == NPU_STEP_KIND_HOST;
}

static bool is_consistent(const struct npu_image *image)
{
    if (!image->batch || image->state_bytes > image->workspace_bytes ||
        image->memory_bytes % NPU_ALIGNMENT || !HOLDS(image, image->steps, struct npu_step) ||
        !HOLDS(image, image->tensors, struct npu_tensor_entry))
        return false;
    const struct npu_tensor_entry *tensors = npu_at(image, image->tensors.offset);
    const struct npu_step *steps = npu_at(image, image->steps.offset);

    for (uint32_t k = 0; k < image->tensors.length; k++)
        if (!is_tensor(image, &tensors[k])) return false;
    for (uint32_t k = 0; k < image->steps.length; k++)
        if (!is_step(image, &steps[k])) return false;
    return is_tensor_list(image, image->inputs) && is_tensor_list(image, image->outputs);
}

enum npu_status npu_check(const void *start, uint32_t bytes)
{
    const uint32_t checked_from = offsetof(struct npu_image, bytes);

    if ((uintptr_t)start % 4) return NPU_MISALIGNED;
    const struct npu_image *image = start;

    /* A big-endian host finds no magic either. */
    if (bytes < sizeof *image || image->magic != NPU_IMAGE_MAGIC) return NPU_NOT_AN_IMAGE;
    if (image->version > NPU_IMAGE_VERSION) return NPU_NEWER_IMAGE;
    if (!image->version || image->bytes < sizeof *image || image->bytes > bytes ||
        image->checksum != npu_crc32(0, npu_at(image, checked_from), image->bytes - checked_from))
        return NPU_DAMAGED_IMAGE;
    if (image->machine != NPU_MACHINE) return NPU_OTHER_MACHINE;
    return is_consistent(image) ? NPU_OK : NPU_DAMAGED_IMAGE;
}
