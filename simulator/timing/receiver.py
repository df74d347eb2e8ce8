"""When a load's channel, and not the bus, is the last to finish.

A channel writes one chunk to SRAM each cycle, once the beat that completes it has come. Thin runs
and sparse weights make many chunks of one beat, so the channel can fall behind the bus.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import Instruction, LoadAct, LoadWeight, Memory
from ...targets import Target
from ...targets.cost import RESPONSE_CYCLES, ceil_div, round_up

WRITE_CYCLES = 3  # from a beat on the bus until its first chunk is taken; the latency hides them
MASK_CYCLES = 2  # from storing the last of a mask until expansion begins


class Backlog(NamedTuple):
    """The load ends no sooner than `cycles[i]` after the bus has moved `amounts[i]` bytes of it."""

    amounts: Array
    cycles: Array


def backlog(instruction: Instruction, constants: bytes, target: Target) -> Backlog | None:
    """None if it always keeps up."""
    if not isinstance(instruction, LoadAct | LoadWeight):
        return None
    source, destination = (access.runs() for access in instruction.accesses(target))
    if isinstance(instruction, LoadWeight) and instruction.compressed:
        start, size = instruction.source.address, destination[0] * destination[1]
        is_known = instruction.source.memory is Memory.CONSTANTS
        mask = constants[start : start + ceil_div(size, 8)] if is_known else b""
        return _expanding(mask, size, instruction.compressed, target)
    if source == destination and target.engines.bytes_per_cycle >= target.dram.beat_bytes:
        return None
    return _regrouping(source[1], *destination, target)


@lru_cache(maxsize=256)
def _regrouping(source_run: int, runs: int, run: int, target: Target) -> Backlog | None:
    in_a_run = _chunk_ends(run, target.engines.bytes_per_cycle)
    ends = (np.arange(runs)[:, None] * run + in_a_run).ravel()
    source_runs, rest = np.divmod(ends - 1, source_run)
    beat = target.dram.beat_bytes
    amounts = source_runs * round_up(source_run, beat) + rest // beat * beat + beat
    return _binding(amounts, np.arange(len(ends), 0, -1), target)


def _expanding(mask: bytes, size: int, packed: int, target: Target) -> Backlog | None:
    """Without the `mask`, the bytes that are not zero count as evenly spread."""
    mask_bytes, beat = ceil_div(size, 8), target.dram.beat_bytes
    ends = _chunk_ends(size, min(target.engines.bytes_per_cycle, target.dma.expand_bytes_per_cycle))
    if len(mask) == mask_bytes:
        taken = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little").cumsum()[ends - 1]
    else:
        taken = ends * max(0, packed - mask_bytes) // size
    needed = np.minimum(mask_bytes + np.append(0, taken).astype(np.int64), packed)
    cycles = np.append(len(ends) + MASK_CYCLES, np.arange(len(ends), 0, -1))
    return _binding(-(-needed // beat) * beat, cycles, target)


def _chunk_ends(run: int, chunk: int) -> Array:
    return np.minimum(np.arange(chunk, run + chunk, chunk), run)


def _binding(amounts: Array, cycles: Array, target: Target) -> Backlog | None:
    """Those that can outlast the rest of the transfer, even on a bus that nothing shares."""
    cycles = cycles + WRITE_CYCLES - RESPONSE_CYCLES
    binds = cycles > (amounts[-1] - amounts) // target.dram.bytes_per_cycle
    return Backlog(amounts[binds], cycles[binds]) if binds.any() else None
