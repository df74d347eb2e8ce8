/* Loads a model, and takes a pass through its steps. */
#include "npu_internal.h"

static const struct npu_step *step_at(const struct npu_model *model, uint32_t index)
{
    const struct npu_step *steps = npu_at(model->image, model->image->steps.offset);
    return &steps[index];
}

static uint8_t *mapped(const struct npu_model *model, struct npu_region region)
{
    return model->device->board.memory + model->memory_offset + region.offset;
}

static uint32_t address_of(const struct npu_model *model, struct npu_region region)
{
    return model->device->board.memory_address + model->memory_offset + region.offset;
}

/* Makes a region equal to its content in the image, and says whether it was already. */
static bool mend_region(const struct npu_model *model, struct npu_region region,
                        struct npu_span content)
{
    const void *right = npu_at(model->image, content.offset);
    uint8_t *found = mapped(model, region);

    npu_sync(model->device, found, region.bytes);
    if (memcmp(found, right, region.bytes) == 0) return true;
    npu_sync(model->device, memcpy(found, right, region.bytes), region.bytes);
    return false;
}

static bool mend_program(const struct npu_model *model, const struct npu_program *program)
{
    bool had_code = mend_region(model, program->code, program->code_content);
    bool had_constants = mend_region(model, program->constants, program->constants_content);
    return had_code && had_constants;
}

/* Kept states are not copied: the region that one pass writes, the next one reads. */
static void find_regions(const struct npu_model *model, const struct npu_program *program,
                         struct npu_region *input, struct npu_region *output)
{
    *input = program->input;
    *output = program->output;
    if (program->kept_ports && model->is_swapped) {
        input->offset = program->output.offset;
        output->offset = program->input.offset;
    }
}

static void pack(const struct npu_model *model, const struct npu_step *step,
                 const struct npu_program *program, struct npu_region input)
{
    const struct npu_port *ports = npu_at(model->image, step->inputs.offset);
    uint32_t first = model->has_kept_states ? program->kept_ports : 0;
    uint32_t kept_bytes = model->has_kept_states ? program->kept_bytes : 0;
    uint8_t *region = mapped(model, input);

    memset(region + kept_bytes, 0, input.bytes - kept_bytes); /* padding is zero */
    for (uint32_t k = first; k < step->inputs.length; k++)
        npu_transfer(model, &ports[k], region, NPU_TO_DEVICE);
    npu_sync(model->device, region, input.bytes);
}

static void unpack(const struct npu_model *model, const struct npu_step *step,
                   struct npu_region output)
{
    const struct npu_port *ports = npu_at(model->image, step->outputs.offset);

    npu_sync(model->device, mapped(model, output), output.bytes);
    for (uint32_t k = 0; k < step->outputs.length; k++)
        npu_transfer(model, &ports[k], mapped(model, output), NPU_TO_HOST);
}

static struct npu_descriptor describe(const struct npu_model *model,
                                      const struct npu_program *program, struct npu_region input,
                                      struct npu_region output)
{
    struct npu_descriptor task = {
        .cores = ((uint32_t)1 << program->cores) - 1,
        .code_base = address_of(model, program->code),
        .code_bytes = program->code.bytes,
        .constants_base = address_of(model, program->constants),
        .constants_bytes = program->constants.bytes,
        .arena_base = address_of(model, program->arena),
        .arena_bytes = program->arena.bytes,
        .input_base = address_of(model, input),
        .input_bytes = input.bytes,
        .output_base = address_of(model, output),
        .output_bytes = output.bytes,
    };
    return task;
}

/* A program never writes its input, so after a fault it can simply run again. */
static enum npu_status poll_program(struct npu_model *model, const struct npu_step *step)
{
    const struct npu_program *program = npu_at(model->image, step->detail);
    struct npu_device *device = model->device;
    struct npu_region input, output;
    enum npu_status status;

    find_regions(model, program, &input, &output);
    if (!model->is_computing) {
        pack(model, step, program, input);
        device->task = describe(model, program, input, output);
        npu_start_task(device);
        model->is_computing = true;
        model->failures = 0;
    }
    while ((status = npu_poll_task(device)) != NPU_RUNNING) {
        if (status == NPU_OK && (!model->checks_weights || mend_program(model, program))) {
            unpack(model, step, output);
            break;
        }
        if (status == NPU_OK) status = NPU_CORRUPTED;
        npu_halt(device);
        mend_program(model, program);
        if (++model->failures == NPU_TASK_ATTEMPTS) break;
        npu_start_task(device);
    }
    model->is_computing = status == NPU_RUNNING;
    return status;
}

static struct npu_tensor listed_tensor(const struct npu_model *model, struct npu_span list,
                                       uint32_t index)
{
    struct npu_tensor tensor = {0};

    if (index < list.length) {
        const struct npu_tensor_entry *entry = npu_listed(model->image, list, index);
        tensor.name = npu_at(model->image, entry->name.offset);
        tensor.type = (enum npu_type)entry->type;
        tensor.rank = entry->shape.length;
        tensor.shape = npu_at(model->image, entry->shape.offset);
        tensor.data = entry->bytes ? model->workspace + entry->offset : NULL;
        tensor.bytes = entry->bytes;
    }
    return tensor;
}

static enum npu_status poll_step(struct npu_model *model, const struct npu_step *step)
{
    if (step->kind == NPU_STEP_KIND_PROGRAM) return poll_program(model, step);
    if (step->kind == NPU_STEP_KIND_HOST)
        return model->host(model, step->detail) ? NPU_OK : NPU_HOST_FAILED;

    struct npu_tensor from = listed_tensor(model, step->inputs, 0);
    if (from.data) memcpy(listed_tensor(model, step->outputs, 0).data, from.data, from.bytes);
    return NPU_OK;
}

static enum npu_status poll_pass(struct npu_model *model)
{
    for (; model->step < model->image->steps.length; model->step++)
        RETURN_UNLESS_OK(poll_step(model, step_at(model, model->step)));
    model->has_kept_states = true;
    model->is_swapped = !model->is_swapped;
    return NPU_OK;
}

enum npu_status npu_load(struct npu_model *model, struct npu_device *device, const void *start,
                         uint32_t image_bytes, void *workspace, uint32_t workspace_bytes)
{
    struct npu_model fresh = {.checks_weights = true, .result = NPU_NOT_LOADED};

    if (device->user == model) return NPU_IN_USE;
    *model = fresh;
    if (!device->used_bytes) return NPU_NOT_LOADED;
    RETURN_UNLESS_OK(npu_check(start, image_bytes));
    const struct npu_image *image = start;

    if ((uintptr_t)workspace % NPU_TENSOR_ALIGNMENT) return NPU_MISALIGNED;
    if (image->workspace_bytes > workspace_bytes ||
        image->memory_bytes > device->board.memory_bytes - device->used_bytes)
        return NPU_NO_ROOM;
    model->device = device;
    model->image = image;
    model->workspace = workspace;
    model->memory_offset = device->used_bytes;
    model->opened_at = device->opened_at;
    model->result = NPU_OK;
    device->used_bytes += image->memory_bytes;

    struct npu_region all = {0, image->memory_bytes};
    npu_sync(device, memset(mapped(model, all), 0, all.bytes), all.bytes);
    for (uint32_t k = 0; k < image->steps.length; k++)
        if (step_at(model, k)->kind == NPU_STEP_KIND_PROGRAM)
            mend_program(model, npu_at(image, step_at(model, k)->detail));
    return npu_reset(model);
}

struct npu_tensor npu_input(const struct npu_model *model, uint32_t index)
{
    struct npu_span none = {0, 0};
    return listed_tensor(model, model->image ? model->image->inputs : none, index);
}

struct npu_tensor npu_output(const struct npu_model *model, uint32_t index)
{
    struct npu_span none = {0, 0};
    return listed_tensor(model, model->image ? model->image->outputs : none, index);
}

/* Outside a host step, it is one with no tensors. */
static struct npu_step host_step(const struct npu_model *model)
{
    struct npu_step none = {0};

    if (model->result != NPU_RUNNING) return none;
    const struct npu_step *step = step_at(model, model->step);
    return step->kind == NPU_STEP_KIND_HOST ? *step : none;
}

struct npu_tensor npu_host_input(const struct npu_model *model, uint32_t index)
{
    return listed_tensor(model, host_step(model).inputs, index);
}

struct npu_tensor npu_host_output(const struct npu_model *model, uint32_t index)
{
    return listed_tensor(model, host_step(model).outputs, index);
}

static bool is_loaded(const struct npu_model *model)
{
    const struct npu_device *device = model->device;
    return model->image && device->used_bytes && model->opened_at == device->opened_at;
}

enum npu_status npu_submit(struct npu_model *model)
{
    if (!is_loaded(model)) return NPU_NOT_LOADED;
    if (model->device->user) return NPU_IN_USE;
    for (uint32_t k = 0; k < model->image->steps.length; k++)
        if (step_at(model, k)->kind == NPU_STEP_KIND_HOST && !model->host) return NPU_NEEDS_HOST;
    model->device->user = model;
    model->step = 0;
    model->result = NPU_RUNNING;
    npu_poll(model);
    return NPU_OK;
}

enum npu_status npu_poll(struct npu_model *model)
{
    if (!is_loaded(model)) return model->result = NPU_NOT_LOADED;
    if (model->result == NPU_RUNNING && (model->result = poll_pass(model)) != NPU_RUNNING)
        model->device->user = NULL;
    return model->result;
}

enum npu_status npu_wait(struct npu_model *model)
{
    while (npu_poll(model) == NPU_RUNNING) npu_wait_for_task(model->device);
    return model->result;
}

enum npu_status npu_run(struct npu_model *model)
{
    RETURN_UNLESS_OK(npu_submit(model));
    return npu_wait(model);
}

enum npu_status npu_reset(struct npu_model *model)
{
    if (!model->image) return NPU_NOT_LOADED;
    if (model->result == NPU_RUNNING) return NPU_IN_USE;
    if (model->image->state_bytes) memset(model->workspace, 0, model->image->state_bytes);
    model->has_kept_states = false;
    return NPU_OK;
}
