"""Places buffers in activation SRAM and in DRAM."""

from dataclasses import dataclass
from itertools import chain, pairwise
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue
from xdsl.passes import ModulePass

from ...dialects.locations import refusal
from ...dialects.module import segments, target_of
from ...dialects.syntax import integer
from ...dialects.tile import ops
from ...dialects.tile.buffers import Space, buffer_of
from ...errors import Error
from ...targets import Target
from ...targets.cost import round_up, window_unit
from .planning.placement import NoRoom, Request, pack, spread

UNUSED = (-2, -2)  # a lifetime that neither meets a group nor borders on one


def _lifetimes(block: Block) -> dict[SSAValue, tuple[int, int]]:
    """The first and last group that uses each buffer.

    Other cores may be ahead, so a DRAM buffer lives until they next work together with its user.
    One that outlasts a turn of a scan lives through all the scan's groups.
    """
    lives: dict[SSAValue, tuple[int, int]] = {}
    groups = ops.groups_of(block)
    shared = [number for number, group in enumerate(groups) if len(group.regions) > 1]
    next_shared = dict(pairwise([*shared, len(groups)]))
    for number, group in enumerate(groups):
        tiles = ops.tiles_in(*group.regions)
        used = set(map(ops.whole_of, set(chain.from_iterable(op.operands for op in tiles))))
        for value in (value for value in used if isinstance(value.owner, ops.AllocOp)):
            first, last = lives.get(value, (number, number))
            in_dram = buffer_of(value).space is Space.DRAM
            lives[value] = first, max(last, next_shared.get(number, number) if in_dram else number)
    for scan in (op for op in block.ops if isinstance(op, ops.ScanOp) and op.body.ops):
        start = groups.index(cast(ops.UnrolledOp, scan.body.block.first_op))
        end, moving = start + len(scan.body.ops) - 1, set(map(ops.whole_of, scan.moving))
        for value, (first, last) in lives.items():
            is_met, is_within = first <= end and start <= last, start <= first <= last <= end
            if is_met and (value in moving or not is_within):
                lives[value] = min(first, start), max(last, end)
    return lives


def _allocs_in(block: Block, space: Space) -> list[ops.AllocOp]:
    """The ops that allocate in `space`, but for the segment's results."""
    results = {x for op in block.ops if isinstance(op, ops.OutputOp) for x in op.operands}
    return [
        op
        for op in block.ops
        if isinstance(op, ops.AllocOp)
        and buffer_of(op.results[0]).space is space
        and op.results[0] not in results
        and not op.inside
    ]


def _allocate(segment: func.FuncOp, target: Target) -> None:
    block, beat = segment.body.block, target.dram.beat_bytes
    lives = _lifetimes(block)
    if any(isinstance(op, ops.LoopOp) for op in ops.outside_groups(block)):
        raise Error("tile-allocate needs unrolled loops; run tile-unroll first")
    for space in (Space.ACT, Space.DRAM):
        allocs = _allocs_in(block, space)
        if all(op.address is not None for op in allocs):
            continue
        unit = window_unit(target) if space is Space.ACT else beat
        requests = [
            Request(round_up(buffer_of(value).size(target), unit), *lives.get(value, UNUSED))
            for value in (op.results[0] for op in allocs)
        ]
        try:
            if space is Space.ACT:
                addresses = spread(requests, target.sram.activation_bytes, target.sram.bank_bytes)
            else:
                addresses = pack(requests, 1 << target.dram.address_bits)
        except NoRoom as full:
            group = ops.groups_of(block)[max(full.group, 0) :]
            cause = f"the buffers of its group do not fit the {space} memory of {target.name}"
            raise refusal((*group, segment)[0], cause) from None
        for op, address in zip(allocs, addresses, strict=True):
            op.address = integer(address)


@dataclass(frozen=True)
class AllocatePass(ModulePass):
    """Gives each `tile.alloc` of an unrolled segment an address: on a beat, or a row of SRAM.

    A buffer lives from the first group that uses it to the last. In activation SRAM, buffers keep
    out of each other's banks and off the neighbouring groups' bytes where there is room. The
    segment's results get no address here: they lie one after the other in the output region.
    A memory's addresses stand if all its buffers have one; otherwise all are placed anew.
    """

    name = "tile-allocate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in segments(op):
            _allocate(segment, target_of(op))
