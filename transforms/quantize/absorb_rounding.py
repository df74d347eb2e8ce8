"""The `nn-absorb-rounding` pass."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term, evaluate
from .encoding import Encoding
from .graph import keeps_values
from .kernels import IDENTITY

# Two values in every step, and some far beyond both ends.
PROBES = np.concatenate([np.arange(-300.25, 300, 0.5), [-1e5, 1e5]])


def _grid(value: SSAValue) -> nn.Quantization | None:
    return nn.Tensor.of(value).quantization


def _rounding(value: SSAValue, grid: nn.Quantization, origin: nn.Origin) -> nn.KernelOp:
    tensor = replace(nn.Tensor.of(value), quantization=grid)
    return nn.build(nn.Map(IDENTITY), [value], tensor, origin)


def _only_rounds(body: Expression, start: int, grid: nn.Quantization) -> bool:
    """Whether the terms after `start` do nothing but round that term to `grid`."""
    from_start, impure = {start}, set[int]()
    for position, term in enumerate(body):
        if position == start:
            continue
        if term.primitive in (Primitive.INPUT, *REDUCTIONS) or impure & set(term.operands):
            impure.add(position)
        elif from_start & set(term.operands):
            from_start.add(position)
    if len(body) - 1 not in from_start:
        return False
    ending = tuple(
        Term(Primitive.INPUT) if position == start or position in impure else term
        for position, term in enumerate(body)
    )
    probes, encoding = (PROBES * grid.scale).astype(np.float32), Encoding(DType.I8, grid)
    expected = encoding.decode(encoding.encode(probes))
    return np.allclose(evaluate(ending, [probes]), expected, rtol=0, atol=grid.scale / 1000)


def _up_to(body: Expression, last: int) -> Expression:
    """The terms that term `last` needs."""
    needed = {last}
    for position in range(last, -1, -1):
        if position in needed:
            needed.update(body[position].operands)
    moved = {old: new for new, old in enumerate(sorted(needed))}
    return tuple(
        replace(body[k], operands=tuple(moved[j] for j in body[k].operands)) for k in moved
    )


class DropSpelledOutRounding(RewritePattern):
    """The result's type already says that it is rounded."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or not isinstance(kernel := op.kernel, nn.Map):
            return
        rounds = [k for k, term in enumerate(kernel.body) if term.primitive is Primitive.ROUND]
        if not rounds or (grid := op.tensor.quantization) is None:
            return
        for start in range(rounds[-1]):
            if _only_rounds(kernel.body, start, grid):
                shorter = replace(kernel, body=_up_to(kernel.body, start))
                rewriter.replace(op, nn.build(shorter, op.inputs, op.tensor, op.origin))
                return


class RoundInProducer(RewritePattern):
    """Rounding commutes with moves, so it climbs to the ops that compute the values."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or op.kernel != nn.Map(IDENTITY):
            return
        grid, source = op.tensor.quantization, op.inputs[0]
        if grid and _grid(source) == grid:
            rewriter.replace(op, [], [source])
            return
        producer = source.owner
        if not grid or _grid(source) or not source.has_one_use():
            return
        if not isinstance(producer, nn.KernelOp):
            return
        kernel, inputs, before = producer.kernel, list(producer.inputs), list[nn.KernelOp]()
        if keeps_values(kernel):
            before = [_rounding(value, grid, nn.Origin(op.origin.nodes)) for value in inputs]
            inputs = [rounding.result for rounding in before]
        origin = nn.Origin.fused([producer.origin, op.origin])
        tensor = replace(producer.tensor, quantization=grid)
        rewriter.replace(op, [*before, nn.build(kernel, inputs, tensor, origin)])
        rewriter.erase(producer)


class CarryGrid(RewritePattern):
    """Moved values stay on their grid."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or not keeps_values(op.kernel) or _grid(op.result):
            return
        grid, *others = set(map(_grid, op.inputs))
        if grid and not others and not (isinstance(op.kernel, nn.Move) and op.kernel.fill):
            tensor = replace(op.tensor, quantization=grid)
            rewriter.replace(op, nn.build(op.kernel, op.inputs, tensor, op.origin))


@dataclass(frozen=True)
class AbsorbRounding(ModulePass):
    """Moves the rounding points of a pre-quantized model into the types of the ops before them.

    A float32 tensor whose type has a quantization is rounded to that grid by the op that makes
    it. Import spells that out in a map. Afterwards a map that only rounds is left just where one
    grid changes to another, or where the unrounded values have another reader. No value changes.
    """

    name = "nn-absorb-rounding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        patterns = [DropSpelledOutRounding(), RoundInProducer(), CarryGrid()]
        PatternRewriteWalker(GreedyRewritePatternApplier(patterns)).rewrite_module(op)
