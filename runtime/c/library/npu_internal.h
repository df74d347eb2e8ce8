/* What the runtime's files share. */
#ifndef NPU_INTERNAL_H
#define NPU_INTERNAL_H

#include <stddef.h>

#include "npu.h"

/* All that is needed of a C library. Compilers require these even of freestanding code. */
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
int memcmp(const void *left, const void *right, size_t bytes);

#define RETURN_UNLESS_OK(call)                 \
    do {                                       \
        enum npu_status outcome = (call);      \
        if (outcome != NPU_OK) return outcome; \
    } while (0)

static inline const void *npu_at(const struct npu_image *image, uint32_t offset)
{
    return (const uint8_t *)image + offset;
}

/* The tensor that item `index` of a list of tensors names. */
static inline const struct npu_tensor_entry *npu_listed(const struct npu_image *image,
                                                        struct npu_span list, uint32_t index)
{
    const struct npu_tensor_entry *tensors = npu_at(image, image->tensors.offset);
    const uint32_t *indices = npu_at(image, list.offset);
    return &tensors[indices[index]];
}

/* npu_image.c */
uint32_t npu_crc32(uint32_t crc, const void *data, uint32_t bytes);

/* npu_numbers.c */
uint32_t npu_type_bytes(uint32_t type); /* 0 unless it is a type of numbers */
float npu_get(uint32_t type, const void *array, uint32_t index);
void npu_put(uint32_t type, void *array, uint32_t index, float value);
float npu_quantize(uint32_t type, float value, struct npu_channel channel);
float npu_dequantize(float value, struct npu_channel channel);

/* npu_ports.c */
enum npu_direction { NPU_TO_DEVICE, NPU_TO_HOST };
void npu_transfer(const struct npu_model *model, const struct npu_port *port, uint8_t *region,
                  enum npu_direction direction);

/* npu_device.c */
void npu_sync(const struct npu_device *device, void *start, uint32_t bytes);
void npu_start_task(struct npu_device *device); /* that of `device->task` */
enum npu_status npu_poll_task(struct npu_device *device);
void npu_wait_for_task(const struct npu_device *device);
void npu_halt(struct npu_device *device);

#endif
