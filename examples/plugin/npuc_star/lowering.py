"""Lowers `star.relu` to `nn.map`, which npuc quantizes, fuses and schedules like any other."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from npuc.dialects import nn
from npuc.dialects.expressions import Primitive, Term

from .dialect import StarRelu


class SpellOut(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.KernelOp, rewriter: PatternRewriter) -> None:
        if not isinstance(kernel := op.kernel, StarRelu):
            return
        body = (  # a term's operands are the positions of earlier terms
            Term(Primitive.INPUT, value=0),
            Term(Primitive.CONSTANT, value=0.0),
            Term(Primitive.MAX, (0, 1)),
            Term(Primitive.MUL, (2, 2)),
            Term(Primitive.CONSTANT, value=kernel.scale),
            Term(Primitive.MUL, (3, 4)),
            Term(Primitive.CONSTANT, value=kernel.bias),
            Term(Primitive.ADD, (5, 6)),
        )
        rewriter.replace(op, nn.build(nn.Map(body), op.inputs, op.tensor, op.origin))


@dataclass(frozen=True)
class LowerStar(ModulePass):
    """Replaces each `star.relu` by an `nn.map` with the same values."""

    name = "star-to-nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(SpellOut()).rewrite_module(op)
