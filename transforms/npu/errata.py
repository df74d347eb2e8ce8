"""Works around DMA engines that lose the last beat of some transfers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import gcd, prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...backend.messages import describe
from ...backend.transfers import is_aligned, loses_last_beat
from ...dialects.arithmetic import PARAMETER_BYTES, DType
from ...dialects.module import target_of
from ...dialects.npu import (
    DRAM,
    Access,
    Drain,
    Header,
    Instruction,
    Item,
    LoadAct,
    LoadWeight,
    Memory,
    Move,
    Operand,
    ProgramOp,
    Store,
)
from ...dialects.npu.footprint import footprint
from ...dialects.npu.instructions import SUM_BYTES
from ...dialects.npu.loops import Stretch
from ...errors import Error
from ...targets import Target, cost
from .cores import accesses_of, is_straight, open_programs, rewrite_cores

Copy = LoadAct | LoadWeight | Store
Transfer = Copy | Drain

CUTS_TRIED = 3  # along each axis, from its end


@dataclass(frozen=True)
class AvoidDmaErratumPass(ModulePass):
    """Rewrites each DRAM transfer that would lose its last beat. Other targets are left alone.

    It runs on instructions that are in order, before they get their events. A transfer is cut into
    aligned pieces that the erratum does not affect. Compressed weights are lengthened by a beat
    instead. Where rows are packed so tightly in DRAM that no cut is aligned, the last of them pass
    through activation SRAM that is free at that point.
    """

    name = "npu-avoid-dma-erratum"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        if not target.errata.dma_drops_last_beat:
            return
        rewrite_cores(op, _avoid, is_straight)
        for program in open_programs(op):
            _pad_constants(program)


def _pad_constants(program: ProgramOp) -> None:
    """Makes room for compressed loads that were lengthened past the end of the constants."""
    ends = [
        item.source.address + item.compressed
        for core in program.cores
        for item in core.items
        if isinstance(item, LoadWeight) and item.source.memory is Memory.CONSTANTS
    ]
    header = program.header
    constants = header.constants.ljust(max(ends, default=0), b"\0")
    program.header = replace(header, constants=constants)


def _avoid(stretch: Stretch, header: Header, target: Target) -> list[Item] | None:
    if not is_straight(items := stretch.items):
        return None
    backwards: list[Item] = []
    live = 0  # the bytes of activation SRAM that something later reads
    for item in reversed(items):
        accesses = accesses_of(item, target)
        read, written = (_activation_mask(accesses, writes) for writes in (False, True))
        if isinstance(item, Transfer) and _is_affected(item, target):
            where = describe(item, header.layers)
            if item.wait or item.signal:
                raise Error(f"{where}: avoid the erratum before adding events")
            try:
                backwards += reversed(list(_Splitter(target, live | read | written).pieces(item)))
            except Error as error:
                raise Error(f"{where}: {error}") from None
        else:
            backwards.append(item)
        live = live & ~written | read
    return backwards[::-1]


def _activation_mask(accesses: tuple[Access, ...], writes: bool) -> int:
    mask = 0
    for access in accesses:
        if access.operand.memory is Memory.ACT and access.writes == writes:
            start, _, bits = footprint(access)
            mask |= bits << start
    return mask


def _is_affected(transfer: Transfer, target: Target) -> bool:
    return any(loses_last_beat(access, target) for access in transfer.accesses(target))


@dataclass(frozen=True)
class _Splitter:
    target: Target
    in_use: int  # a bit for each byte of activation SRAM

    def pieces(self, transfer: Transfer) -> Iterator[Instruction]:
        """Instructions that do the same as `transfer`, and that the erratum does not affect."""
        if not _is_affected(transfer, self.target):
            yield transfer
        elif isinstance(transfer, LoadWeight) and transfer.compressed:
            yield replace(transfer, compressed=transfer.compressed + self.target.dram.beat_bytes)
        elif halves := min(self._cuts(_flattened(transfer)), key=self._badness, default=None):
            for half in halves:
                yield from self.pieces(half)
        else:
            yield from self._through_sram(transfer)

    def _dram_side(self, transfer: Transfer) -> Access:
        return next(a for a in transfer.accesses(self.target) if a.operand.memory in DRAM)

    def _cuts(self, transfer: Transfer) -> Iterator[tuple[Transfer, Transfer]]:
        """The last few ways, along each axis, to make two aligned transfers of one."""
        farthest = CUTS_TRIED * max(self.target.dram.beat_bytes, self.target.array.depth)
        for axis, count in enumerate(_extent(transfer)):
            cuts = (
                (self._part(transfer, axis, 0, at), self._part(transfer, axis, at, count))
                for at in range(count - 1, max(count - 1 - farthest, 0), -1)
                if self._may_cut(transfer, axis, at)
            )
            for halves in islice(cuts, CUTS_TRIED):
                if all(is_aligned(self._dram_side(half), self.target) for half in halves):
                    yield halves

    def _may_cut(self, transfer: Transfer, axis: int, at: int) -> bool:
        if isinstance(transfer, Drain):
            maps = [
                (transfer.destination, transfer.dtype),
                (transfer.residual, transfer.residual_dtype),
            ]
            blocked = [dtype for operand, dtype in maps if operand and len(operand.strides) == 3]
            if axis == 2 and any(at * dtype.bytes % self.target.array.depth for dtype in blocked):
                return False
            start = self._in_map(transfer.destination, transfer.dtype, axis, at)
        else:
            start = _advanced(self._dram_side(transfer).operand, axis, at)
        return start.address % self.target.dram.beat_bytes == 0

    def _badness(self, halves: tuple[Transfer, Transfer]) -> tuple[int, int]:
        """Halves that are still affected need fewer cuts the fewer factors they share with it."""
        beat, multiple = self.target.dram.beat_bytes, self.target.errata.dma_drops_last_beat
        charged = [cost.bus_bytes(self.target, *self._dram_side(half).runs()) for half in halves]
        affected = [size // beat for size in charged if size % multiple == 0]
        all_factors = (multiple // beat) ** 32  # as often as any length can have them
        return sum(gcd(beats, all_factors) for beats in affected), sum(charged)

    def _part(self, transfer: Transfer, axis: int, start: int, stop: int) -> Transfer:
        """What lies between `start` and `stop` along one axis of its shape or extent."""
        extent = list(_extent(transfer))
        extent[axis] = stop - start
        if not isinstance(transfer, Drain):
            source = _advanced(transfer.source, axis, start)
            destination = _advanced(transfer.destination, axis, start)
            return replace(transfer, source=source, destination=destination, shape=tuple(extent))
        _, columns, channels = transfer.extent
        dense = (columns * channels * SUM_BYTES, channels * SUM_BYTES)
        sums = transfer.sums._replace(strides=transfer.sums.strides or dense)
        residual = transfer.residual
        return replace(
            transfer,
            sums=self._in_map(sums, transfer.sums_dtype, axis, start),
            parameters=transfer.parameters.shifted(start * PARAMETER_BYTES if axis == 2 else 0),
            destination=self._in_map(transfer.destination, transfer.dtype, axis, start),
            residual=residual and self._in_map(residual, transfer.residual_dtype, axis, start),
            extent=tuple(extent),
        )

    def _in_map(self, operand: Operand, dtype: DType, axis: int, index: int) -> Operand:
        """Where a row, column or channel of a feature map starts."""
        if axis == 2:
            block = self.target.array.depth if len(operand.strides) == 3 else 1
            index = index * dtype.bytes // block
        return _advanced(operand, axis, index)

    def _through_sram(self, transfer: Transfer) -> Iterator[Instruction]:
        """For one run in DRAM, of rows that start off the beat. A flat copy can be cut anywhere.

        The first rows go directly. The copy takes the rest, from the beat in which they start.
        """
        if isinstance(transfer, LoadWeight):
            raise Error("no cut avoids the DMA erratum; align the rows of its source")
        dram, beat = self._dram_side(transfer), self.target.dram.beat_bytes
        axis, rows = next((axis, n) for axis, n in enumerate(_extent(transfer)) if n > 1)
        size = prod(dram.shape)
        row_bytes = size // rows
        if direct_rows := (cost.round_up(size, beat) - beat) // row_bytes:
            yield from self.pieces(self._part(transfer, axis, 0, direct_rows))
        copy_start = direct_rows * row_bytes // beat * beat
        # A store's copy writes whole beats, so the rows that share its first one are staged too.
        first_staged = direct_rows if isinstance(transfer, LoadAct) else copy_start // row_bytes
        staged, layer = self._part(transfer, axis, first_staged, rows), transfer.layer
        lowest = min(copy_start, first_staged * row_bytes)
        scratch = self._free_space(size - lowest)
        packed = scratch.shifted(first_staged * row_bytes - lowest)
        packed = packed._replace(strides=dram.operand.strides)
        in_sram, shape = scratch.shifted(copy_start - lowest), (size - copy_start,)
        in_dram = Operand(dram.operand.memory, dram.operand.address + copy_start)
        if isinstance(staged, LoadAct):
            yield from self.pieces(LoadAct(in_dram, in_sram, shape, layer=layer))
            yield Move(packed, staged.destination, staged.shape, layer=layer)
        else:
            yield replace(staged, destination=packed)
            yield from self.pieces(Store(in_sram, in_dram, shape, layer=layer))

    def _free_space(self, size: int) -> Operand:
        bits = f"{self.in_use:0{self.target.sram.activation_bytes}b}"[::-1]
        if (address := bits.find("0" * size)) < 0:
            raise Error(f"avoiding the DMA erratum needs {size} free bytes of activation SRAM")
        return Operand(Memory.ACT, address)


def _extent(transfer: Transfer) -> tuple[int, ...]:
    return transfer.extent if isinstance(transfer, Drain) else transfer.shape


def _advanced(operand: Operand, axis: int, index: int) -> Operand:
    return operand.shifted(index * (*operand.strides, 1)[axis])


def _flattened(transfer: Transfer) -> Transfer:
    """Joins the inner axes of a copy along which both sides are contiguous."""
    if isinstance(transfer, Drain):
        return transfer
    *counts, run = transfer.shape
    sides = (transfer.source, transfer.destination)
    while counts and (counts[-1] == 1 or all(s.strides[len(counts) - 1] == run for s in sides)):
        run *= counts.pop()
    source, destination = (side._replace(strides=side.strides[: len(counts)]) for side in sides)
    return replace(transfer, source=source, destination=destination, shape=(*counts, run))
