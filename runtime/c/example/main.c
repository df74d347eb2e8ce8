/* Runs the packaged model on files of raw values, as NumPy's `tofile` writes them. Unlike the
 * runtime, this example needs a C library and a heap. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"
#include "model.h"

#define USAGE                                                               \
    "usage: run [-m MODEL.image] [-t MICROSECONDS] INPUT... -o OUTPUT...\n" \
    "A file for each input and output holds its samples, one after another.\n"

struct file {
    char *content;
    size_t bytes;
};

/* Static, so that exit() leaks nothing. */
static struct npu_board board;
static struct npu_device device;
static struct npu_model model;
static struct file image, *inputs, *outputs;
static void *workspace;

static void require(bool holds, const char *subject, const char *cause)
{
    if (holds) return;
    fprintf(stderr, "run: %s: %s\n", subject, cause);
    exit(1);
}

static void require_success(bool has_succeeded, const char *path)
{
    require(has_succeeded, path, strerror(errno));
}

static void require_ok(enum npu_status status, const char *subject)
{
    require(status == NPU_OK, subject, npu_explain(status));
}

static void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count ? count : 1, bytes ? bytes : 1);
    require(memory, "memory", "there is not enough");
    return memory;
}

static struct file read_file(const char *path)
{
    FILE *stream = fopen(path, "rb");
    require_success(stream, path);
    getc(stream); /* a folder opens too */
    long bytes = ferror(stream) || fseek(stream, 0, SEEK_END) ? -1 : ftell(stream);
    require_success(bytes >= 0, path);

    struct file file = {allocate(1, (size_t)bytes), (size_t)bytes};
    rewind(stream);
    require(fread(file.content, 1, file.bytes, stream) == file.bytes, path, "cannot read it");
    fclose(stream);
    return file;
}

static void write_file(const char *path, struct file file)
{
    FILE *stream = fopen(path, "wb");
    bool is_written =
        stream && fwrite(file.content, 1, file.bytes, stream) == file.bytes && !fclose(stream);
    require_success(is_written, path);
}

/* A name may hold anything, which a terminal must not obey. */
static void list_tensors(const char *role,
                         struct npu_tensor (*get)(const struct npu_model *, uint32_t))
{
    struct npu_tensor tensor;

    for (uint32_t k = 0; (tensor = get(&model, k)).name; k++) {
        fprintf(stderr, "  %s '", role);
        for (const char *c = tensor.name; *c; c++)
            fprintf(stderr, *c >= ' ' && *c <= '~' ? "%c" : "\\x%02x", (unsigned char)*c);
        fprintf(stderr, "': %lu bytes a pass\n", (unsigned long)tensor.bytes);
    }
}

static void load(const char *path)
{
    const void *start = model_image;
    size_t bytes = MODEL_IMAGE_BYTES;

    if (path) {
        image = read_file(path);
        start = image.content;
        bytes = image.bytes;
    } else {
        path = "the model";
    }
    require_ok(npu_check(start, (uint32_t)bytes), path);
    const struct npu_image *needs = start;
    workspace = allocate(1, needs->workspace_bytes);
    require(board_open(&board, NPU_OWN_BYTES + needs->memory_bytes), "the board", "cannot open it");
    require_ok(npu_open(&device, &board), "the device");
    require_ok(npu_load(&model, &device, start, (uint32_t)bytes, workspace, needs->workspace_bytes),
               path);
#if MODEL_HOST_STEPS
    model.host = run_host_step;
#endif
}

/* Gives the number of samples. */
static size_t read_inputs(char **paths)
{
    size_t samples = 1;

    inputs = allocate(model.image->inputs.length, sizeof *inputs);
    for (uint32_t k = 0; k < model.image->inputs.length; k++) {
        struct file file = inputs[k] = read_file(paths[k]);
        size_t sample_bytes = npu_input(&model, k).bytes / model.image->batch;
        require(file.bytes < 6 || memcmp(file.content, "\223NUMPY", 6), paths[k],
                "is a .npy file; write its array with `tofile`");
        require(sample_bytes && file.bytes && file.bytes % sample_bytes == 0, paths[k],
                "does not hold whole samples; model.h gives the input's type and shape");
        require(!k || file.bytes / sample_bytes == samples, paths[k],
                "holds another number of samples than the first input");
        samples = file.bytes / sample_bytes;
    }
    return samples;
}

/* A short batch repeats its last sample, and the outputs of that padding are dropped. */
static void run_pass(size_t first, size_t samples)
{
    const uint32_t batch = model.image->batch;
    const size_t count = samples - first < batch ? samples - first : batch;
    struct npu_tensor tensor;

    for (uint32_t k = 0; (tensor = npu_input(&model, k)).name; k++) {
        size_t bytes = tensor.bytes / batch;
        for (size_t row = 0; row < batch; row++) {
            size_t sample = first + (row < count ? row : count - 1);
            memcpy((char *)tensor.data + row * bytes, inputs[k].content + sample * bytes, bytes);
        }
    }
    require_ok(npu_run(&model), "a pass");
    for (uint32_t k = 0; (tensor = npu_output(&model, k)).name; k++) {
        if (!tensor.data) continue; /* run_host_step keeps it */
        require(count == batch || (tensor.rank && tensor.shape[0] % batch == 0), "the inputs",
                "an output cannot be split by sample, so give whole batches");
        size_t bytes = (size_t)((uint64_t)tensor.bytes * count / batch);
        memcpy(outputs[k].content + outputs[k].bytes, tensor.data, bytes);
        outputs[k].bytes += bytes;
    }
}

int main(int argc, char **argv)
{
    const char *image_path = NULL, *timeout = NULL;

    for (argc--, argv++; argc >= 2; argc -= 2, argv += 2) {
        if (!strcmp(argv[0], "-m")) image_path = argv[1];
        else if (!strcmp(argv[0], "-t")) timeout = argv[1];
        else break;
    }
    load(image_path);
    if (timeout) {
        char *end;
        long microseconds = strtol(timeout, &end, 10);
        require(!*end && microseconds > 0 && microseconds <= INT32_MAX, timeout, "is no timeout");
        device.timeout_us = (uint32_t)microseconds;
    }

    const uint32_t input_count = model.image->inputs.length, batch = model.image->batch;
    const uint32_t output_count = model.image->outputs.length;
    if (argc != (int)(input_count + 1 + output_count) || strcmp(argv[input_count], "-o")) {
        fputs(USAGE, stderr);
        list_tensors("input", npu_input);
        list_tensors("output", npu_output);
        return 2;
    }

    size_t samples = read_inputs(argv), passes = (samples - 1) / batch + 1;
    outputs = allocate(output_count, sizeof *outputs);
    for (uint32_t k = 0; k < output_count; k++)
        outputs[k].content = allocate(passes, npu_output(&model, k).bytes);
    for (size_t pass = 0; pass < passes; pass++) run_pass(pass * batch, samples);
    for (uint32_t k = 0; k < output_count; k++) write_file(argv[input_count + 1 + k], outputs[k]);
    board_close(&board);
    return 0;
}
