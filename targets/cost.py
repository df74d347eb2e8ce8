"""The machine's time table, as pure functions. The planner and the simulator both call these."""

from collections.abc import Iterator
from functools import lru_cache
from math import gcd

from .schema import Target

LONGEST_ROW = 256  # of SRAM, in bytes: padding buffers to longer ones would waste too much

PARAMETER_BYTES = 8  # a channel's bias and multiplier
TABLE_BYTES = 256

# What the RTL's pipelines take, whatever the target. See docs/hardware.md.
MAC_PIPELINE_CYCLES = 5  # to set up, and from asking for the last vector to writing its sums
RELOCATION_CYCLES = 4  # to add a scalar register to an operand, and wrap the sum
DRAIN_CYCLES = 7  # from reading a sum to writing its value
FILL_CYCLES = 3  # from a drain's start until its parameter buffer begins to fill
PARAMETER_ROWS = 32  # of that buffer, each as wide as the array
REQUEST_CYCLES = 6  # of a transfer's latency, before its first request is on the bus
RESPONSE_CYCLES = 8  # and after its last beat


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def window_unit(target: Target) -> int:
    """A window that starts and ends on multiples of this wraps each byte to the same lane."""
    row = gcd(target.sram.lanes * target.sram.lane_bytes, target.sram.bank_bytes, LONGEST_ROW)
    return max(row, target.dram.beat_bytes)


@lru_cache(maxsize=4096)
def _lane_cycles(lanes: int, lane_bytes: int, run: int, unit: int) -> int:
    return ceil_div(ceil_div(run + lane_bytes - unit, lane_bytes), lanes)


def lane_cycles(target: Target, run: int, step: int = 0) -> int:
    """Cycles for one SRAM access to `run` bytes: the most words that one lane must deliver.

    Accesses start at any multiple of `step`, and the worst alignment is charged.
    """
    sram = target.sram
    return _lane_cycles(sram.lanes, sram.lane_bytes, run, gcd(step, sram.lane_bytes))


@lru_cache(maxsize=4096)
def _tap_rounds(lanes: int, lane_bytes: int, run: int, taps: int, stride: int, unit: int) -> int:
    """Each tap is read in the first round in which no other can clash with it."""
    row, reach = lanes * lane_bytes, round_up(run, unit) + lane_bytes - unit

    def clash(apart: int) -> bool:
        return (apart >= row and apart % row < reach) or row - apart % row < reach

    rounds: list[int] = []
    for tap in range(taps):
        taken = {at for other, at in enumerate(rounds) if clash((tap - other) * abs(stride))}
        rounds.append(min(set(range(taps)) - taken))
    return (max(rounds) + 1) * _lane_cycles(lanes, lane_bytes, run, unit)


def stream_cycles(target: Target, runs: int, run: int, width: int | None = None) -> int:
    """Cycles to stream `runs` contiguous runs of `run` bytes to or from SRAM, `width` at a time."""
    width = width or target.engines.bytes_per_cycle
    return runs * ceil_div(run, width) * lane_cycles(target, min(run, width), step=run)


def conv_passes(
    target: Target, kernel: tuple[int, int], depth_bytes: int, channels: int, spans: bool
) -> int:
    """Weight blocks in a convolution. With `spans`, a vector crosses the pixels of a kernel row."""
    rows, taps = kernel
    depth = target.array.depth
    per_row = ceil_div(taps * depth_bytes, depth) if spans else taps * ceil_div(depth_bytes, depth)
    return rows * per_row * ceil_div(channels, target.array.width)


def conv_cycles(target: Target, passes: int, pixels: int) -> int:
    """A `mac` instruction that runs `passes` weight blocks against `pixels` vectors each."""
    depth = target.array.depth
    loading = max(depth, target.array.width)  # a block of weights, one filter a cycle
    each = max(pixels * lane_cycles(target, depth, step=1), loading)
    return loading + passes * each + MAC_PIPELINE_CYCLES


@lru_cache(maxsize=4096)
def _depthwise_passes(
    target: Target,
    kernel: tuple[int, int],
    channel_bytes: int,
    pitch: int,
    dilation: int,
    step: int,
) -> list[tuple[int, int]]:
    """How many passes there are of each kind, and the cycles of one for each pixel."""
    (rows, taps), array, sram = kernel, target.array, target.sram
    unit = gcd(pitch, step, array.depth, sram.lane_bytes)
    found: list[tuple[int, int]] = []
    for blocks, run in _cut(channel_bytes, array.depth):
        for groups, together in _cut(taps, array.depthwise_taps):
            rounds = _tap_rounds(sram.lanes, sram.lane_bytes, run, together, pitch * dilation, unit)
            found.append((rows * blocks * groups, rounds))
    return found


def _cut(amount: int, unit: int) -> list[tuple[int, int]]:
    """The number and size of the whole parts, and of any rest."""
    whole, rest = divmod(amount, unit)
    return [part for part in ((whole, unit), (1, rest)) if all(part)]


def depthwise_pixel_cycles(
    target: Target, kernel: tuple[int, int], channel_bytes: int, pitch: int, dilation: int
) -> int:
    """Cycles for one output pixel of a depthwise convolution, on pixels `pitch` bytes apart."""
    passes = _depthwise_passes(target, kernel, channel_bytes, pitch, dilation, 0)
    return sum(count * each for count, each in passes)


def depthwise_cycles(
    target: Target,
    kernel: tuple[int, int],
    channel_bytes: int,
    pitch: int,
    dilation: int,
    pixels: int,
    step: int = 0,
) -> int:
    """A `depthwise` instruction whose rows start at multiples of `step`."""
    loading = max(target.array.depthwise_taps, 2)  # and before a sum can be read again
    passes = _depthwise_passes(target, kernel, channel_bytes, pitch, dilation, step)
    startup = max(target.array.depth, loading + MAC_PIPELINE_CYCLES)
    return startup + sum(count * max(pixels * each, loading) for count, each in passes)


def drain_cycles(target: Target, values: int) -> int:
    """Cycles to take `values` sums out of the accumulators, without the start-up."""
    return ceil_div(values, target.array.width)


def window_cycles(target: Target, pixels: int, taps: int, channel_bytes: int) -> int:
    """A `pool` or `channel` instruction."""
    return stream_cycles(target, pixels * taps, channel_bytes) + target.engines.startup_cycles


@lru_cache(maxsize=1024)
def further_writes(channels: int, source: tuple[int, int], result: tuple[int, int]) -> int:
    """The writes of a pooled pixel, beyond one for each chunk of channels that is read.

    Each side has the channels of a block, and the most that it moves in a cycle.
    """

    def pieces(first: int, stop: int, block: int, most: int) -> Iterator[tuple[int, int]]:
        while first < stop:
            size = min(most, stop - first, block - first % block)
            yield first, first + size
            first += size

    return sum(len([*pieces(*chunk, *result)]) - 1 for chunk in pieces(0, channels, *source))


def bus_bytes(target: Target, runs: int, run: int) -> int:
    """Bytes charged for a DRAM transfer: each contiguous run takes whole beats."""
    return runs * round_up(run, target.dram.beat_bytes)


def bus_cycles(target: Target, charged_bytes: int) -> int:
    """Time on a bus that no other transfer shares."""
    return ceil_div(charged_bytes, target.dram.bytes_per_cycle)


def expand_cycles(target: Target, expanded_bytes: int) -> int:
    return ceil_div(expanded_bytes, target.dma.expand_bytes_per_cycle)


def mask_bytes(target: Target) -> int:
    """The buffer that holds a compressed transfer's mask: enough for half of weight SRAM."""
    return target.sram.weight_bytes // 16


def parameter_channels(target: Target) -> int:
    """The channels that the write-back's parameter buffer holds."""
    return PARAMETER_ROWS << (target.array.width - 1).bit_length()


@lru_cache(maxsize=4096)
def parameter_delay(target: Target, channels: int, values: int, run: int, has_table: bool) -> int:
    """The cycles that a drain waits for its parameter buffer, taking runs of `run` values."""
    width, row = target.array.width, target.sram.lanes * target.sram.lane_bytes
    at_once = max(1, min(row // PARAMETER_BYTES, parameter_channels(target) // PARAMETER_ROWS))
    total = parameters_read(target, channels, values)
    # The cycle in which the buffer has `filled` channels, counted from when the first is due.
    cycle = FILL_CYCLES + DRAIN_CYCLES - target.engines.startup_cycles
    cycle += has_table * ceil_div(TABLE_BYTES, row)
    filled = taken = chunks = delay = 0
    while filled < total:
        taken += min(width, run - taken % run)
        while filled < min(taken, total):
            filled += min(at_once, channels - filled % channels)
            cycle += 1
        delay, chunks = max(delay, cycle - chunks), chunks + 1
    return delay


def parameters_read(target: Target, channels: int, values: int) -> int:
    """The buffer takes each channel and then the first ones again, or if too short each value's."""
    width = target.array.width
    if channels + width > parameter_channels(target):
        return values
    return min(values, channels + (channels % width and width - 1))
