"""The machine's time table, as pure functions. The planner and the simulator both call these."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from math import gcd

from .schema import Target

LONGEST_ROW = 256  # of SRAM, in bytes: padding buffers to longer ones would waste too much

# What the RTL's pipelines take, whatever the target. See docs/hardware.md.
MAC_PIPELINE_CYCLES = 5  # to set up, and from asking for the last vector to writing its sums
RELOCATION_CYCLES = 4  # to add a scalar register to an operand, and wrap the sum
DRAIN_CYCLES = 7  # from reading a sum to writing its value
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
def _lane_cycles(lanes: int, lane_bytes: int, run: int, count: int, stride: int, step: int) -> int:
    worst = 1
    for start in range(0, lane_bytes, gcd(step, lane_bytes)):
        words = {
            word
            for first in (start + index * stride for index in range(count))
            for word in range(first // lane_bytes, (first + run - 1) // lane_bytes + 1)
        }
        worst = max(worst, *Counter(word % lanes for word in words).values())
    return worst


def lane_cycles(target: Target, run: int, count: int = 1, stride: int = 0, step: int = 0) -> int:
    """Cycles for one SRAM access to `count` runs of `run` bytes that lie `stride` apart.

    That is the most different words that one lane must deliver. Accesses start at any multiple of
    `step`, and the worst alignment is charged.
    """
    sram = target.sram
    return _lane_cycles(sram.lanes, sram.lane_bytes, run, count, stride, step % sram.lane_bytes)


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
    return passes * max(pixels * lane_cycles(target, depth, step=1), depth) + depth


def depthwise_pixel_cycles(
    target: Target, kernel: tuple[int, int], channel_bytes: int, pitch: int, dilation: int
) -> int:
    """Cycles for one output pixel of a depthwise convolution, on pixels `pitch` bytes apart."""
    rows, taps = kernel
    depth, together = target.array.depth, target.array.depthwise_taps

    def block(run: int) -> int:
        return sum(
            lane_cycles(target, run, min(together, taps - first), pitch * dilation, pitch)
            for first in range(0, taps, together)
        )

    whole, rest = divmod(channel_bytes, depth)
    return rows * ((whole and whole * block(depth)) + (rest and block(rest)))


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
    """The channels that the write-back's parameter buffer holds: 16 rows of the array's width."""
    return 16 << (target.array.width - 1).bit_length()
