"""Compresses sparse weights."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Memory, Operand
from ...dialects.npu.footprint import footprint
from ...targets import Target, cost
from .cores import is_straight, open_programs


def compressed(data: bytes) -> bytes:
    """One mask bit for each byte, then the bytes that are not zero."""
    values = np.frombuffer(data, np.uint8)
    return np.packbits(values != 0, bitorder="little").tobytes() + values[values != 0].tobytes()


def _pays(data: bytes, target: Target) -> bool:
    """Whether the transfer would end sooner."""
    size = cost.ceil_div(len(data), 8) + int(np.count_nonzero(np.frombuffer(data, np.uint8)))
    plain, packed = (
        cost.bus_cycles(target, cost.bus_bytes(target, 1, n)) for n in (len(data), size)
    )
    return max(packed, cost.expand_cycles(target, len(data))) < plain


def _reads_constants(item: npu.Item) -> bool:
    return isinstance(item, npu.LoadAct | npu.LoadWeight) and item.source.memory is Memory.CONSTANTS


def _still_read(items: Iterable[npu.Item], target: Target) -> list[tuple[int, int]]:
    """The stretches of the constants that `items` read, in order and disjoint."""
    loads = (item for item in items if isinstance(item, npu.Instruction) and _reads_constants(item))
    stretches: list[tuple[int, int]] = []
    for start, stop in sorted(footprint(load.accesses(target)[0])[:2] for load in loads):
        if stretches and start <= stretches[-1][1]:
            start, stop = stretches[-1][0], max(stop, stretches.pop()[1])
        stretches.append((start, cost.round_up(stop, target.dram.beat_bytes)))
    return stretches


def _compress(program: npu.Program, target: Target) -> npu.Program | None:
    old, new = program.header.constants, bytearray()

    def append(data: bytes) -> int:
        new.extend(data + bytes(-len(data) % target.dram.beat_bytes))
        return len(new) - cost.round_up(len(data), target.dram.beat_bytes)

    @cache
    def packed(start: int, size: int) -> tuple[int, int] | None:
        if not _pays(data := old[start : start + size], target):
            return None
        data = compressed(data)
        return append(data), len(data)

    def packed_form(item: npu.Item) -> npu.Item | None:
        if not (isinstance(item, npu.LoadWeight) and _reads_constants(item)) or item.compressed:
            return None
        found = packed(item.source.address, item.shape[0]) if len(item.shape) == 1 else None
        return found and replace(
            item, source=Operand(Memory.CONSTANTS, found[0]), compressed=found[1]
        )

    forms = [[(item, packed_form(item)) for item in core] for core in program.cores]
    if not new:
        return None
    stretches = _still_read((item for core in forms for item, form in core if not form), target)
    starts, moved_to = [start for start, _ in stretches], [append(old[a:b]) for a, b in stretches]

    def moved(item: npu.Item) -> npu.Item:
        if not (isinstance(item, npu.LoadAct | npu.LoadWeight) and _reads_constants(item)):
            return item
        stretch = bisect_right(starts, item.source.address) - 1
        return replace(item, source=item.source.shifted(moved_to[stretch] - starts[stretch]))

    cores = tuple(tuple(form or moved(item) for item, form in core) for core in forms)
    return npu.Program(replace(program.header, constants=bytes(new)), cores)


@dataclass(frozen=True)
class CompressPass(ModulePass):
    """Stores a weight load's bytes as a mask and the non-zero bytes, where that is faster.

    It is faster if the shorter time on the bus, and the time to expand, both beat the plain
    transfer. Dense weights stay as they are.
    """

    name = "npu-compress-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for holder in open_programs(op):
            program = holder.program
            if all(map(is_straight, program.cores)) and (
                smaller := _compress(program, target_of(op))
            ):
                holder.header = npu.HeaderAttr(smaller.header)
                for core, items in zip(holder.cores, smaller.cores, strict=True):
                    core.refill(items)
