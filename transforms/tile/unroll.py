"""Unrolls `tile` loops."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects.module import segments, target_of
from ...dialects.tile import ops
from ...dialects.tile.unrolling import new_rings, unroll
from ...progress import track


@dataclass(frozen=True)
class UnrollPass(ModulePass):
    """Replaces each `tile.loop` by its line buffers and the tiles that it runs, for each core.

    Weights and parameters get explicit loads into their rings in weight SRAM, and are loaded again
    only once the ring has overwritten them. Weights that another layer has left there keep their
    address.
    """

    name = "tile-unroll"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for segment in segments(op):
            rings = new_rings(target)
            work = (child for child in segment.body.ops if not isinstance(child, ops.LayerOp))
            loops = [x for child in work for x in child.walk() if isinstance(x, ops.LoopOp)]
            for loop in track(loops, "Unrolling"):
                unrolled = unroll(loop, target, rings)
                unrolled.location = loop.location
                buffers = [child for child in loop.body.ops if isinstance(child, ops.AllocOp)]
                before = InsertPoint.before(
                    segment.body.block.find_ancestor_op_in_block(loop) or loop
                )
                Rewriter.insert_op([*map(loop.body.block.detach_op, buffers)], before)
                Rewriter.replace_op(loop, unrolled)
