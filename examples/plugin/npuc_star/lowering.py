"""Lowers `star.relu` to `nn.map`. Without this it would be a table, which only INT8 has."""

from dataclasses import dataclass

from xdsl.builder import ImplicitBuilder
from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, ModuleOp, f32
from xdsl.ir import Block, Region
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
    op_type_rewrite_pattern,
)

from npuc.compiler.pipelines import runs_at
from npuc.dialects.nn import MapOp, YieldOp

from .dialect import StarReluOp


class SpellOut(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: StarReluOp, rewriter: PatternRewriter) -> None:
        with ImplicitBuilder(body := Block(arg_types=[f32])) as (x,):
            zero, scale, bias = (
                arith.ConstantOp(FloatAttr(value, f32))
                for value in (0.0, op.scale.value.data, op.bias.value.data)
            )
            relu = arith.MaximumfOp(x, zero)
            scaled = arith.MulfOp(arith.MulfOp(relu, relu), scale)
            YieldOp.of(arith.AddfOp(scaled, bias).result)
        new = MapOp.of(op.input, result=op.result.type, regions=[Region(body)])
        new.location = op.location  # reports and messages go by it
        rewriter.replace(op, new)


@runs_at("after-import")
@dataclass(frozen=True)
class LowerStar(ModulePass):
    """Replaces each `star.relu` by an `nn.map` with the same values."""

    name = "star-to-nn"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        PatternRewriteWalker(SpellOut()).rewrite_module(op)
