"""Moves a pre-quantized model's rounding points into the types of its tensors."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term, evaluate
from ...dialects.nn.rewriting import REARRANGING, Builder, apply_rules, is_private, rule
from ..nn.bodies import live
from .encoding import Encoding
from .graph import keeps_values
from .kernels import IDENTITY

# Two values in every step, and some far beyond both ends.
PROBES = np.concatenate([np.arange(-300.25, 300, 0.5), [-1e5, 1e5]])


def _grid(value: SSAValue) -> nn.Quantization | None:
    return nn.Tensor.of(value).quantization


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


@rule(nn.Map)
def drop_spelled_out_rounding(op: nn.KernelOp, kernel: nn.Map, builder: Builder) -> SSAValue | None:
    """The result's type already says that it is rounded."""
    rounds = [k for k, term in enumerate(kernel.body) if term.primitive is Primitive.ROUND]
    if rounds and (grid := op.tensor.quantization):
        for start in range(rounds[-1]):
            if _only_rounds(kernel.body, start, grid):
                shorter = replace(kernel, body=live(kernel.body, start))
                return builder.op(shorter, op.inputs, op.tensor, op.origin)
    return None


@rule(nn.Map)
def round_in_producer(op: nn.KernelOp, kernel: nn.Map, builder: Builder) -> SSAValue | None:
    """Rounding commutes with moves, so it climbs to the ops that compute the values."""
    grid, source = op.tensor.quantization, op.inputs[0]
    if kernel != nn.Map(IDENTITY) or not grid:
        return None
    if _grid(source) == grid:
        return source
    if not is_private(source) or isinstance(source.owner, nn.ScanningOp):
        return None
    if not isinstance(producer := source.owner, nn.KernelOp):  # an input, which its port rounds
        rounded = replace(nn.Tensor.of(source), quantization=grid)
        return builder.rewriter.replace_value_with_new_type(source, rounded.type)
    inputs = list(producer.inputs)
    if keeps_values(producer.kernel):
        types = (replace(nn.Tensor.of(value), quantization=grid) for value in inputs)
        inputs = [builder.op(kernel, [value], t) for value, t in zip(inputs, types, strict=True)]
    origin = nn.Origin.fused([producer.origin, op.origin])
    return builder.op(producer.kernel, inputs, replace(producer.tensor, quantization=grid), origin)


@rule(*REARRANGING, nn.Pool)
def carry_grid(op: nn.KernelOp, kernel: nn.Kernel, builder: Builder) -> SSAValue | None:
    """Moved values stay on their grid."""
    if (
        not keeps_values(kernel)
        or _grid(op.result)
        or isinstance(kernel, nn.Scanning)
        or (isinstance(kernel, nn.Move) and kernel.fill)
    ):
        return None
    grid, *others = set(map(_grid, op.inputs))
    if not grid or others:
        return None
    return builder.op(kernel, op.inputs, replace(op.tensor, quantization=grid), op.origin)


@dataclass(frozen=True)
class AbsorbRounding(ModulePass):
    """Moves the rounding points of a pre-quantized model into the types of the ops before them.

    A float32 tensor whose type has a quantization is rounded to that grid by the op or the port
    that makes it. Import spells that out in a map. Afterwards a map that only rounds is left just
    where one grid changes to another, or where the unrounded values have another reader. No value
    changes.
    """

    name = "nn-absorb-rounding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, drop_spelled_out_rounding, round_in_producer, carry_grid)
