"""Compresses sparse weights."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...backend.execution import with_operands
from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Memory, Operand
from ...dialects.npu.footprint import footprint
from ...dialects.npu.loops import Stretch, stretches_of
from ...targets import Target, cost
from .cores import accesses_of, is_straight, programs_once


def compressed(data: bytes | memoryview) -> bytes:
    """One mask bit for each byte, then the bytes that are not zero."""
    values = np.frombuffer(data, np.uint8)
    return np.packbits(values != 0, bitorder="little").tobytes() + values[values != 0].tobytes()


def _pays(data: memoryview, target: Target) -> bool:
    """Whether the transfer would end sooner, and the channel has room for its mask."""
    if len(data) > 8 * cost.mask_bytes(target):
        return False
    size = cost.ceil_div(len(data), 8) + int(np.count_nonzero(np.frombuffer(data, np.uint8)))
    plain = cost.bus_cycles(target, cost.bus_bytes(target, 1, len(data)))
    packed = cost.bus_cycles(target, cost.bus_bytes(target, 1, size))
    return max(packed, cost.expand_cycles(target, len(data))) < plain


def _may_read_constants(item: npu.Item) -> bool:
    if isinstance(item, (npu.LoadAct, npu.LoadWeight)):
        return item.source.memory is Memory.CONSTANTS
    return getattr(item, "OPCODE", None) is not None


def _still_read(items: Iterable[npu.Item], size: int, target: Target) -> list[tuple[int, int]]:
    """The stretches of the constants that `items` read, in order and disjoint."""
    accesses = (x for item in filter(_may_read_constants, items) for x in accesses_of(item, target))
    reads = (access for access in accesses if access.operand.memory is Memory.CONSTANTS)
    stretches: list[tuple[int, int]] = []
    # A register may take a load anywhere.
    for start, stop in sorted((0, size) if x.operand.register else footprint(x)[:2] for x in reads):
        if stretches and start <= stretches[-1][1]:
            start, earlier_stop = stretches.pop()
            stop = max(stop, earlier_stop)
        stretches.append((start, cost.round_up(stop, target.dram.beat_bytes)))
    return stretches


def _compress(program: npu.Program, target: Target) -> npu.Program | None:
    """None if no load gains. The new constants are the compressed loads, then all else in use."""
    old, pieces, size = memoryview(program.header.constants), list[bytes | memoryview](), 0

    def append(data: bytes | memoryview) -> int:
        nonlocal size
        address, padding = size, bytes(-len(data) % target.dram.beat_bytes)
        pieces.extend((data, padding))
        size += len(data) + len(padding)
        return address

    @cache
    def packed(start: int, length: int) -> tuple[int, int] | None:
        """The address and size of these constants once compressed, if that pays."""
        if not _pays(data := old[start : start + length], target):
            return None
        shorter = compressed(data)
        return append(shorter), len(shorter)

    def packed_form(item: npu.Item) -> npu.Item | None:
        if not (isinstance(item, npu.LoadWeight) and item.source.memory is Memory.CONSTANTS):
            return None
        is_plain_run = len(item.shape) == 1 and not (item.compressed or item.source.register)
        if not (is_plain_run and (found := packed(item.source.address, item.shape[0]))):
            return None
        address, length = found
        return item.changed(source=Operand(Memory.CONSTANTS, address), compressed=length)

    forms = [[(item, packed_form(item)) for item in core] for core in program.cores]
    if not pieces:
        return None
    plain = (item for core in forms for item, form in core if not form)
    stretches = _still_read(plain, len(old), target)
    starts = [start for start, _ in stretches]
    moved_to = [append(old[start:stop]) for start, stop in stretches]

    def shifted(operand: Operand) -> Operand:
        if operand.memory is not Memory.CONSTANTS:
            return operand
        stretch = bisect_right(starts, operand.address) - 1
        return operand.shifted(moved_to[stretch] - starts[stretch])

    def moved(item: npu.Item) -> npu.Item:
        return with_operands(item, shifted) if _may_read_constants(item) else item

    cores = tuple(tuple(form or moved(item) for item, form in core) for core in forms)
    return npu.Program(replace(program.header, constants=b"".join(pieces)), cores)


@dataclass(frozen=True)
class CompressPass(ModulePass):
    """Stores a weight load's bytes as a mask and the non-zero bytes, where that is faster.

    It is faster if the shorter time on the bus, and the time to expand, both beat the plain
    transfer. Dense weights stay as they are. The pass runs once, and notes that in the module's
    `npu.applied`.
    """

    name = "npu-compress-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for holder in programs_once(op, self.name):
            program = holder.program
            stretches = (x for core in program.cores for x in stretches_of(core) or [Stretch(core)])
            is_open = all(is_straight(stretch.items) for stretch in stretches)
            if is_open and (smaller := _compress(program, target_of(op))):
                holder.header = smaller.header
                for core, items in zip(holder.cores, smaller.cores, strict=True):
                    core.substitute(items)
