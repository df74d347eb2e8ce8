"""Chooses how many time steps make one turn of a scan's loop."""

from dataclasses import dataclass
from math import ceil
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.module import target_of
from ...dialects.nn.rewriting import nn_segments
from ...dialects.nn.scans import ENTRIES, EXITS, Phase, gather
from ...dialects.tile.boxes import extent_of
from ...dialects.tile.buffers import Buffer, Space
from ...errors import Error
from ...targets import Target, cost
from ..nn.legalize import Legalize
from ..nn.unroll_scans import unroll
from .plan import checked_layer
from .planning.mapping import Mapper, Work
from .planning.model import Tuning
from .planning.turns import LOSS, STOP_LATENCIES


def _least_turn(scan: Phase, target: Target) -> int:
    """Each layer of a time step waits for the one before, so their cycles add up."""
    mapper, works = Mapper(target, Tuning().accumulator_tiles), list[Work]()
    for op in cast(list[nn.KernelOp], scan.ops):
        if not isinstance(op, nn.ScanningOp | nn.MoveOp | nn.ReshapeOp):
            source = (layer := checked_layer(op)).operands[0]
            pixel = Buffer(Space.ACT, (1, 1, extent_of(source)[2]), source.dtype)
            works.append(mapper.work(layer, layer.extent, pixel, False, False))
    edges = (op.tensor for op in scan.ops if isinstance(op, ENTRIES))
    stop = STOP_LATENCIES * target.dram.latency
    stop += cost.bus_cycles(target, sum(tensor.size * tensor.dtype.bytes for tensor in edges))
    step = sum(work.cycles for work in works)
    if (weights := sum(work.weight_bytes for work in works)) > mapper.weight_ring:
        # They stream, but not past a stop: nothing hides the work after the last product.
        stop += sum(work.cycles for work in works if not work.weight_bytes)
        step = max(step, cost.bus_cycles(target, weights))
    return ceil(stop / LOSS / max(step, 1))


def _cut(scan: Phase, target: Target, turn: int) -> None:
    def lead(turn: int) -> int:
        """It takes the rest, and at least one step, which brings the weights."""
        return (scan.times - 1) % turn + 1

    if not turn:
        least = _least_turn(scan, target)
        turn = min(range(least, 2 * least), key=lambda turn: turn + lead(turn))
    leaving = (x for op in scan.ops if isinstance(op, EXITS) for x in op.operands)
    if scan.times - lead(turn) < 2 * turn or any(x.owner not in scan.ops for x in leaving):
        unroll(scan, scan.times)
    else:
        unroll(scan, lead(turn), turn)


@dataclass(frozen=True)
class CutScansPass(ModulePass):
    """Cuts each scan into turns of several time steps, after a lead that is written out.

    All engines stop after a turn. So by default a `turn` has enough steps for that to take under
    1.5% of its cycles, by the cost model. A scan too short for two turns is written out whole,
    and so is one that hands on a value from outside.
    """

    name = "nn-cut-scans"

    turn: int = 0

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.turn < 0:
            raise Error(f"{self.name}: a turn has at least one step, or 0 to leave the choice")
        scans = [x for segment in nn_segments(op) for x in gather(segment.body.block) if x.times]
        for scan in scans:
            _cut(scan, target_of(op), self.turn)
        if scans:
            Legalize().apply(ctx, op)  # the steps' joins and slices merge with those around them
