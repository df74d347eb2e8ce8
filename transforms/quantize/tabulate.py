"""The `nn-tabulate` pass."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from ...dialects import nn
from ...dialects.arithmetic import DType, look_up
from .graph import is_one_input_chain

CODES = np.arange(-128, 128, dtype=np.int8)


class MapToLookup(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or not is_one_input_chain(op):
            return
        if op.tensor.dtype is nn.Tensor.of(op.inputs[0]).dtype is DType.I8:
            table = op.kernel.evaluate([CODES] * len(op.inputs), nn.Tensor(CODES.shape, DType.I8))
            rewriter.replace(op, nn.build(nn.Lookup(table), op.inputs[:1], op.tensor, op.origin))


class ComposeLookups(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or not isinstance(op.kernel, nn.Lookup):
            return
        first = op.inputs[0].owner
        if isinstance(first, nn.KernelOp) and isinstance(first.kernel, nn.Lookup):
            both = nn.Lookup(look_up(op.kernel.table, first.kernel.table))
            origin = nn.Origin.fused([first.origin, op.origin])
            rewriter.replace(op, nn.build(both, first.inputs, op.tensor, origin))


@dataclass(frozen=True)
class Tabulate(ModulePass):
    """Turns each chain of one-input maps from INT8 to INT8 into one table. No value changes."""

    name = "nn-tabulate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = [MapToLookup(), ComposeLookups()]
        PatternRewriteWalker(GreedyRewritePatternApplier(patterns)).rewrite_module(op)
