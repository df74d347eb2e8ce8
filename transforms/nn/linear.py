"""Recognizes the maps that only scale, add and clamp, however their bodies spell it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import ELEMENTWISE, Primitive
from ...dialects.nn.rewriting import constant_of
from . import bodies

UNLIMITED = (-inf, inf)


@dataclass(frozen=True)
class Linear:
    """`clamp(shift + Σ scales[x] * x)`: what a write-back path can do, and a little more."""

    shift: Array
    scales: dict[SSAValue, Array] = field(default_factory=dict[SSAValue, Array])
    clamp: tuple[float, float] = UNLIMITED

    def times(self, factor: Array) -> "Linear | None":
        clamp = self.clamp
        if clamp != UNLIMITED:
            if factor.size > 1 or not factor.item() > 0:
                return None
            clamp = (clamp[0] * factor.item(), clamp[1] * factor.item())
        return Linear(self.shift * factor, {x: s * factor for x, s in self.scales.items()}, clamp)

    def plus(self, other: "Linear | None") -> "Linear | None":
        if other is None or self.clamp != UNLIMITED or other.clamp != UNLIMITED:
            return None
        sums = {x: self.scales.get(x, 0) + scale for x, scale in other.scales.items()}
        return Linear(self.shift + other.shift, self.scales | sums)

    def limited(self, low: float, high: float) -> "Linear":
        first, last = (min(max(limit, low), high) for limit in self.clamp)
        return replace(self, clamp=(first, last))


def _combine(primitive: Primitive, operands: list[Linear]) -> Linear | None:
    if not any(x.scales for x in operands):
        function = ELEMENTWISE.get(primitive)
        return Linear(np.asarray(function(*(x.shift for x in operands)))) if function else None
    if primitive in (Primitive.MUL, Primitive.MIN, Primitive.MAX) and not operands[0].scales:
        operands = operands[::-1]
    match primitive, operands:
        case Primitive.NEG, [a]:
            return a.times(np.array(-1.0))
        case Primitive.ADD, [a, b]:
            return a.plus(b)
        case Primitive.SUB, [a, b]:
            return a.plus(b.times(np.array(-1.0)))
        case Primitive.MUL, [a, b] if not b.scales:
            return a.times(b.shift)
        case Primitive.DIV, [a, b] if not b.scales:
            return a.times(1 / b.shift)
        case Primitive.MAX, [a, b] if not b.scales and b.shift.size == 1:
            return a.limited(b.shift.item(), inf)
        case Primitive.MIN, [a, b] if not b.scales and b.shift.size == 1:
            return a.limited(-inf, b.shift.item())
        case _:
            return None


def as_linear(op: nn.KernelOp) -> Linear | None:
    """What `op` computes, if it is a float map of that form and no rounding point."""
    if not isinstance(op.kernel, nn.Map) or not bodies.is_plain(op) or op.tensor.quantization:
        return None
    return linear_form(op.kernel, op.inputs)


@np.errstate(all="ignore")
def linear_form(kernel: nn.Map, operands: Sequence[SSAValue]) -> Linear | None:
    forms: list[Linear] = []
    for term in kernel.body:
        if term.primitive is Primitive.CONSTANT:
            form = Linear(np.array(term.value, np.float64))
        elif term.primitive is not Primitive.INPUT:
            form = _combine(term.primitive, [forms[position] for position in term.operands])
        elif (known := constant_of(value := operands[int(term.value)])) is not None:
            form = Linear(known.astype(np.float64))
        else:
            form = Linear(np.array(0.0), {value: np.array(1.0)})
        if form is None or np.isnan(form.clamp).any():
            return None
        forms.append(form)
    return forms[-1]


def per_channel(values: Array, channels: int) -> Array | None:
    """One value for each channel, unless `values` vary along another axis."""
    if values.size > 1 and values.shape[-1] != values.size:
        return None
    return np.broadcast_to(values.reshape(-1), channels)
