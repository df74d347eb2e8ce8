/* The driver: boots and wakes the device, and sees one task at a time through it.
 *
 * A write may be lost, so none is trusted until its effect has been read. The device may fall
 * asleep at any moment, and then every register reads as all ones. */
#include "npu_internal.h"

#define FIRMWARE_OFFSET 0u
#define RING_OFFSET NPU_ALIGNED(NPU_FIRMWARE_BYTES)
#define RING_SLOTS 1u

static uint32_t read_register(const struct npu_device *device, uint32_t offset)
{
    return device->board.read(device->board.context, offset);
}

static void write_register(const struct npu_device *device, uint32_t offset, uint32_t value)
{
    device->board.write(device->board.context, offset, value);
}

static uint32_t now(const struct npu_device *device)
{
    return device->board.now(device->board.context);
}

void npu_sync(const struct npu_device *device, void *start, uint32_t bytes)
{
    if (device->board.sync) device->board.sync(device->board.context, start, bytes);
}

static void write_memory(const struct npu_device *device, uint32_t offset, const void *data,
                         uint32_t bytes)
{
    npu_sync(device, memcpy(device->board.memory + offset, data, bytes), bytes);
}

static enum npu_status configure(const struct npu_device *device, uint32_t offset, uint32_t value)
{
    for (int attempt = 0; attempt < NPU_WRITE_ATTEMPTS; attempt++) {
        write_register(device, offset, value);
        uint32_t found = read_register(device, offset);
        if (found == value) return NPU_OK;
        if (found == NPU_ALL_ONES) return NPU_ASLEEP;
    }
    return NPU_NO_RESPONSE;
}

/* Writes `value` until the register `watched` is other than `before` in the bits of `mask`. */
static enum npu_status write_until(const struct npu_device *device, uint32_t offset, uint32_t value,
                                   uint32_t watched, uint32_t mask, uint32_t before)
{
    for (int attempt = 0; attempt < NPU_WRITE_ATTEMPTS; attempt++) {
        write_register(device, offset, value);
        for (uint32_t start = now(device);;) {
            uint32_t waited = now(device) - start;
            uint32_t found = read_register(device, watched);
            if ((found & mask) != before) return found == NPU_ALL_ONES ? NPU_ASLEEP : NPU_OK;
            if (waited >= NPU_COMMAND_US) break;
            device->board.wait(device->board.context, NPU_POLL_US);
        }
    }
    return NPU_NO_RESPONSE;
}

static enum npu_status start_clock(const struct npu_device *device)
{
    return write_until(device, NPU_REG_POWER, 1, NPU_REG_ID, NPU_ALL_ONES, NPU_ALL_ONES);
}

static enum npu_status command(const struct npu_device *device, uint32_t bit)
{
    return write_until(device, NPU_REG_COMMAND, bit, NPU_REG_STATUS, bit, 0);
}

static enum npu_status expect(const struct npu_device *device, uint32_t offset, uint32_t value)
{
    uint32_t found = read_register(device, offset);
    return found == value ? NPU_OK : found == NPU_ALL_ONES ? NPU_ASLEEP : NPU_OTHER_DEVICE;
}

/* With the clock off, a reset cannot be read back, so it is repeated instead. */
void npu_halt(struct npu_device *device)
{
    for (int attempt = 0; attempt < NPU_WRITE_ATTEMPTS; attempt++)
        write_register(device, NPU_REG_RESET, 1);
    device->is_booted = device->is_posted = false;
    device->head = 0;
}

/* Reset, clock, release, settings, clear the SRAMs, firmware: no other order works. */
static enum npu_status boot(struct npu_device *device)
{
    static const uint8_t firmware[] = NPU_FIRMWARE;
    uint32_t base = device->board.memory_address;

    npu_halt(device);
    write_memory(device, FIRMWARE_OFFSET, firmware, sizeof firmware);
    RETURN_UNLESS_OK(start_clock(device));
    RETURN_UNLESS_OK(expect(device, NPU_REG_ID, NPU_IDENTITY));
    RETURN_UNLESS_OK(expect(device, NPU_REG_CORES, NPU_CORES));
    RETURN_UNLESS_OK(configure(device, NPU_REG_RESET, 1));
    RETURN_UNLESS_OK(configure(device, NPU_REG_RESET, 0));
    RETURN_UNLESS_OK(configure(device, NPU_REG_FIRMWARE_BASE, base + FIRMWARE_OFFSET));
    RETURN_UNLESS_OK(configure(device, NPU_REG_FIRMWARE_BYTES, sizeof firmware));
    RETURN_UNLESS_OK(configure(device, NPU_REG_RING_BASE, base + RING_OFFSET));
    RETURN_UNLESS_OK(configure(device, NPU_REG_RING_SLOTS, RING_SLOTS));
    RETURN_UNLESS_OK(
        configure(device, NPU_REG_IRQ_ENABLE, NPU_IRQ_ENABLE_DONE | NPU_IRQ_ENABLE_FAULT));
    RETURN_UNLESS_OK(command(device, NPU_COMMAND_COMMIT));
    RETURN_UNLESS_OK(command(device, NPU_COMMAND_CLEAR_SRAM));
    RETURN_UNLESS_OK(command(device, NPU_COMMAND_LOAD_FIRMWARE));
    device->is_booted = true;
    device->boots++;
    return NPU_OK;
}

static enum npu_status make_ready(struct npu_device *device)
{
    /* With the erratum, the array adds to stale sums after a sleep, until the device has booted. */
    if (!device->is_booted || (device->is_asleep && NPU_ERRATA_STALE_AFTER_SLEEP)) {
        RETURN_UNLESS_OK(boot(device));
    } else if (device->is_asleep) {
        RETURN_UNLESS_OK(start_clock(device));
        RETURN_UNLESS_OK(configure(device, NPU_REG_DOORBELL, device->head)); /* it may be lost */
        device->started_at = now(device);
    }
    device->is_asleep = false;
    return NPU_OK;
}

/* The descriptor comes before the doorbell, and counts as posted even if that fails. */
static enum npu_status post(struct npu_device *device)
{
    struct npu_descriptor *task = &device->task;

    task->checksum = npu_crc32(device->head, task, offsetof(struct npu_descriptor, checksum));
    write_memory(device, RING_OFFSET, task, sizeof *task);
    device->head = (device->head + 1) % NPU_RING_INDICES;
    device->is_posted = true;
    device->started_at = now(device);
    return configure(device, NPU_REG_DOORBELL, device->head);
}

/* An interrupt only ends a wait. Progress comes from the ring's tail. */
static enum npu_status look_at_task(struct npu_device *device)
{
    RETURN_UNLESS_OK(make_ready(device));
    if (!device->is_posted) RETURN_UNLESS_OK(post(device));

    uint32_t waited = now(device) - device->started_at; /* first, in case the host is held up */
    write_register(device, NPU_REG_IRQ_STATUS, NPU_IRQ_STATUS_DONE | NPU_IRQ_STATUS_FAULT);
    uint32_t status = read_register(device, NPU_REG_STATUS);
    uint32_t tail = read_register(device, NPU_REG_RING_TAIL);
    if (status == NPU_ALL_ONES || tail == NPU_ALL_ONES) return NPU_ASLEEP;
    if (tail == device->head) return NPU_OK;
    if (status & NPU_STATUS_FAULTED) return NPU_FAULTED;
    return waited >= device->timeout_us ? NPU_TIMED_OUT : NPU_RUNNING;
}

/* Repeats `action` for as long as sleep interrupts it, and halts the device if it fails. */
static enum npu_status persist(struct npu_device *device,
                               enum npu_status (*action)(struct npu_device *))
{
    enum npu_status status;

    while ((status = action(device)) == NPU_ASLEEP && device->wakes++ < NPU_MAX_WAKES)
        device->is_asleep = true;
    if (status != NPU_OK && status != NPU_RUNNING) npu_halt(device);
    return status;
}

enum npu_status npu_open(struct npu_device *device, const struct npu_board *board)
{
    struct npu_device fresh = {.timeout_us = NPU_TIMEOUT_US, .board = *board};

    *device = fresh;
    if ((uintptr_t)board->memory % NPU_ALIGNMENT || board->memory_address % NPU_ALIGNMENT)
        return NPU_MISALIGNED;
    if (board->memory_bytes < NPU_OWN_BYTES ||
        (uint64_t)board->memory_address + board->memory_bytes > 1ull << NPU_DRAM_ADDRESS_BITS)
        return NPU_NO_ROOM;
    RETURN_UNLESS_OK(persist(device, make_ready));
    device->used_bytes = NPU_OWN_BYTES;
    device->opened_at = now(device);
    return NPU_OK;
}

void npu_sleep(struct npu_device *device)
{
    for (int attempt = 0; attempt < NPU_WRITE_ATTEMPTS; attempt++)
        write_register(device, NPU_REG_POWER, 0);
    device->is_asleep = true;
}

void npu_start_task(struct npu_device *device)
{
    device->is_posted = false;
    device->wakes = 0;
}

enum npu_status npu_poll_task(struct npu_device *device)
{
    return persist(device, look_at_task);
}

/* An interrupt may be lost, so the wait ends anyway: ever later, but not after the timeout. */
void npu_wait_for_task(const struct npu_device *device)
{
    uint32_t waited = now(device) - device->started_at;
    uint32_t patience = waited > NPU_FIRST_POLL_US ? waited : NPU_FIRST_POLL_US;
    uint32_t left = waited < device->timeout_us ? device->timeout_us - waited : 0;

    device->board.wait(device->board.context, patience < left ? patience : left);
}
