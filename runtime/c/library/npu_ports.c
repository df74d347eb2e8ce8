/* Moves a tensor between the host's layout and type, and those of a program. */
#include "npu_internal.h"

#define TABLE_CHANNELS 3 /* those of a photo */
#define TABLE_ENTRIES 256

/* Nested loops, as an odometer. */
struct walk {
    const struct npu_axis *axes;
    uint32_t axis_count;
    uint32_t position;
    uint32_t turns[NPU_MAX_AXES];
};

static void start_walk(struct walk *walk, const struct npu_image *image, struct npu_span axes,
                       uint32_t position)
{
    walk->axes = npu_at(image, axes.offset);
    walk->axis_count = axes.length;
    walk->position = position;
    memset(walk->turns, 0, sizeof walk->turns);
}

/* False after the last element. */
static bool advance(struct walk *walk)
{
    for (uint32_t k = walk->axis_count; k--;) {
        struct npu_axis axis = walk->axes[k];
        walk->position += axis.stride;
        if (++walk->turns[k] < axis.turns) return true;
        walk->position -= axis.turns * axis.stride;
        walk->turns[k] = 0;
    }
    return false;
}

struct conversion {
    enum npu_direction direction;
    uint32_t from_type, to_type;
};

static void convert(const struct conversion *how, struct npu_channel channel, const void *from,
                    uint32_t from_index, void *to, uint32_t to_index)
{
    float value = npu_get(how->from_type, from, from_index);

    value = how->direction == NPU_TO_DEVICE ? npu_quantize(how->to_type, value, channel)
                                            : npu_dequantize(value, channel);
    npu_put(how->to_type, to, to_index, value);
}

void npu_transfer(const struct npu_model *model, const struct npu_port *port, uint8_t *region,
                  enum npu_direction direction)
{
    const struct npu_image *image = model->image;
    const struct npu_tensor_entry *tensors = npu_at(image, image->tensors.offset);
    const struct npu_tensor_entry *tensor = &tensors[port->tensor];
    const struct npu_channel *channels = npu_at(image, port->channels.offset);
    const uint32_t channel_count = port->channels.length;
    const bool enters = direction == NPU_TO_DEVICE;
    const struct conversion how = {direction, enters ? tensor->type : port->type,
                                   enters ? port->type : tensor->type};
    uint8_t *values = model->workspace + tensor->offset;
    uint8_t *from = enters ? values : region, *to = enters ? region : values;

    /* From byte to byte, tables spare a small processor all floating point. */
    uint8_t tables[TABLE_CHANNELS][TABLE_ENTRIES];
    const bool uses_tables = npu_type_bytes(tensor->type) == 1 && npu_type_bytes(port->type) == 1 &&
                             channel_count <= TABLE_CHANNELS &&
                             tensor->bytes > channel_count * TABLE_ENTRIES;
    for (uint32_t channel = 0; uses_tables && channel < channel_count; channel++) {
        for (uint32_t entry = 0; entry < TABLE_ENTRIES; entry++) {
            uint8_t byte = (uint8_t)entry;
            convert(&how, channels[channel], &byte, 0, tables[channel], entry);
        }
    }

    struct walk host, device;
    const struct walk *source = enters ? &host : &device, *destination = enters ? &device : &host;
    start_walk(&host, image, port->host_walk, 0);
    start_walk(&device, image, port->device_walk, port->start);
    do {
        uint32_t channel =
            channel_count > 1 ? host.position / port->channel_stride % channel_count : 0;
        if (uses_tables)
            to[destination->position] = tables[channel][from[source->position]];
        else
            convert(&how, channels[channel], from, source->position, to, destination->position);
    } while (advance(&host) && advance(&device));
}
