"""Unrolls `tile` loops."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects.module import target_of
from ...dialects.tile import ops
from ...dialects.tile.unrolling import unroll
from ...targets import Target
from ..legality import lower_segments


@dataclass
class UnrollLoops(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        layers = ops.layers_of(op.body.block)
        for loop in list(op.body.ops):
            if isinstance(loop, ops.TileOp) and isinstance(loop.fields, ops.Loop):
                rewriter.replace(loop, unroll(loop, layers, self.target))


@dataclass(frozen=True)
class UnrollPass(ModulePass):
    """Replaces each `tile.loop` by the tiles that it runs, in order, for each core.

    Weights and parameters get explicit loads, and are loaded again only once their ring has
    overwritten them.
    """

    name = "tile-unroll"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower_segments(op, UnrollLoops(target_of(op)))
