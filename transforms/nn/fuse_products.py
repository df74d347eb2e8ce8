"""The `nn-fuse-products` pass."""

from dataclasses import dataclass, field, replace
from math import inf

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale
from ...dialects.expressions import BINARY, UNARY, Primitive
from . import bodies
from .rewriting import Builder, apply_rules, constant_of, is_private, kernel_of, rule, shape_of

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
        function = (UNARY | BINARY).get(primitive)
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


def _as_linear(op: nn.KernelOp, kernel: nn.Map) -> Linear | None:
    forms: list[Linear] = []
    for term in kernel.body:
        if term.primitive is Primitive.CONSTANT:
            form = Linear(np.array(term.value, np.float64))
        elif term.primitive is not Primitive.INPUT:
            form = _combine(term.primitive, [forms[position] for position in term.operands])
        elif (known := constant_of(value := op.inputs[int(term.value)])) is not None:
            form = Linear(known.astype(np.float64))
        else:
            form = Linear(np.array(0.0), {value: np.array(1.0)})
        if form is None or np.isnan(form.clamp).any():
            return None
        forms.append(form)
    return forms[-1]


def _per_channel(values: Array, channels: int) -> Array | None:
    if values.size > 1 and values.shape[-1] != values.size:
        return None
    return np.broadcast_to(values.reshape(-1), channels)


def _rescaled(kernel: nn.Product, scale: Array, shift: Array) -> nn.Product | None:
    """The product that gives `scale * kernel + shift`, unless float32 cannot hold it."""
    bias, multipliers = kernel.parameters(len(scale), DType.F32)
    changes: dict[str, Array] = {}
    if (scale == 1).all():
        bias = bias + shift / multipliers
    elif isinstance(kernel, nn.Conv) and kernel.multipliers is None:
        changes["weights"] = kernel.weights * scale.astype(np.float32)[:, None, None, None]
        bias = bias * scale + shift
    else:  # integer-valued weights stay as they are
        changes["multipliers"] = (multipliers * scale).astype(np.float32)
        bias = bias + shift / changes["multipliers"]
    if kernel.bias is not None or shift.any():
        changes["bias"] = bias.astype(np.float32)
    finite = all(np.isfinite(values).all() for values in changes.values())
    return replace(kernel, **changes) if finite else None


def _absorb(kernel: nn.Product, value: SSAValue, form: Linear) -> nn.Product | None:
    """The product that computes `form`, in which `value` is the result of `kernel`."""
    steps, shape = kernel.write_back, shape_of(value)
    scale, shift = (_per_channel(v, shape[-1]) for v in (form.scales[value], form.shift))
    others = {x: factor for x, factor in form.scales.items() if x is not value}
    if scale is None or shift is None or len(others) > 1 or steps.rounded:
        return None
    if others or (scale != 1).any() or shift.any():
        if steps.clamp != UNLIMITED or (steps.residual and (others or (scale != 1).any())):
            return None
        if not (rescaled := _rescaled(kernel, scale, shift)):
            return None
        kernel = rescaled
    for residual, factor in others.items():
        if shape_of(residual) != shape or factor.size > 1 or not 0 < abs(factor.item()) < inf:
            return None
        steps = replace(steps, residual=Rescale(float(np.float32(factor.item()))))
    clamp = replace(form, clamp=steps.clamp).limited(*form.clamp).clamp
    low, high = np.array(clamp, np.float32).tolist()
    return replace(kernel, write_back=replace(steps, clamp=(low, high)))


def _latest_first(op: nn.KernelOp, values: list[SSAValue]) -> list[SSAValue]:
    earlier = op.prev_op
    while len(values) > 1 and earlier:
        for value in values:
            if value.owner is earlier:
                return [value, *(other for other in values if other is not value)]
        earlier = earlier.prev_op
    return values


@rule(nn.Map)
def fuse_into_product(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    candidates = [
        value
        for value in op.inputs
        if kernel_of(value, nn.Product) and is_private(value) and shape_of(value) == op.tensor.shape
    ]
    if not candidates or op.tensor.quantization or not bodies.is_plain(op):
        return None
    with np.errstate(all="ignore"):
        form = _as_linear(op, kernel)
        for value in _latest_first(op, candidates):
            product = value.owner
            assert isinstance(product, nn.KernelOp) and isinstance(product.kernel, nn.Product)
            if form and value in form.scales and (fused := _absorb(product.kernel, value, form)):
                operands = [*product.inputs, *(x for x in form.scales if x is not value)]
                origin = nn.Origin.fused([product.origin, op.origin])
                return build.op(fused, operands, product.tensor, origin)
    return None


@dataclass(frozen=True)
class FuseProducts(ModulePass):
    """Moves the maps that follow a float convolution or matrix product onto its write-back path.

    A scale and shift for each channel go into the weights and bias; where weights are a
    pre-quantized model's integers, the scale goes into the multipliers. A sum with another tensor
    becomes the residual of the later producer, and limits become the clamp. Nothing is fused
    across a value that has other users, or is a rounding point.
    """

    name = "nn-fuse-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, fuse_into_product, once=True)
