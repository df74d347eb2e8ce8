"""Fuses scales, biases, residuals and clamps into a product's write-back path."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, WriteBack, convert
from ...dialects.nn.rewriting import (
    REARRANGING,
    Builder,
    apply_rules,
    is_private,
    kernel_of,
    producer,
    reshape_source,
    rule,
    shape_of,
)
from .cancel_layouts import below_reshape
from .fragile import needs_float32
from .linear import UNLIMITED, Linear, as_linear, per_channel


@np.errstate(all="ignore")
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


def absorb(kernel: nn.Product, value: SSAValue, form: Linear) -> nn.Product | None:
    """The product that computes `form`, in which `value` is the result of `kernel`."""
    steps, shape = kernel.write_back, shape_of(value)
    scale, shift = (per_channel(v, shape[-1]) for v in (form.scales[value], form.shift))
    others = {x: factor for x, factor in form.scales.items() if x is not value}
    if scale is None or shift is None or len(others) > 1 or steps.rounded:
        return None
    is_factor = scale[0] > 0 and not np.ptp(scale) and not shift.any()
    if isinstance(kernel, nn.MatMul) and not (is_factor or nn.constraints_of(value).scaling):
        return None
    if others or (scale != 1).any() or shift.any():
        if steps.clamp != UNLIMITED or (steps.residual and (others or (scale != 1).any())):
            return None
        if not (rescaled := _rescaled(kernel, scale, shift)):
            return None
        kernel = rescaled
    for residual, factor in others.items():
        if not nn.constraints_of(value).residual:
            return None
        if shape_of(residual) != shape or factor.size > 1 or not 0 < abs(factor.item()) < inf:
            return None
        steps = replace(steps, residual=Rescale(float(np.float32(factor.item()))))
    clamp = replace(form, clamp=steps.clamp).limited(*form.clamp).clamp
    low, high = convert(np.array(clamp), DType.F32).tolist()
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
    if not candidates or not (form := as_linear(op)) or needs_float32(op, form):
        return None
    for value in _latest_first(op, candidates):
        product = value.owner
        assert isinstance(product, nn.KernelOp) and isinstance(product.kernel, nn.Product)
        if value in form.scales and (fused := absorb(product.kernel, value, form)):
            operands = [*product.inputs, *(x for x in form.scales if x is not value)]
            origin = nn.Origin.fused([product.origin, op.origin])
            return build.op(fused, operands, product.tensor, origin)
    return None


@rule(nn.Map)
def fuse_past_reshape(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Adds a residual under the product's own shape."""
    if len(op.inputs) != 2 or not (form := as_linear(op)) or len(form.scales) != 2:
        return None
    for value in _latest_first(op, list(op.inputs)):
        source = reshape_source(value)
        product = kernel_of(source, nn.Product)
        if not (product and is_private(value) and is_private(source)):
            continue
        if product.write_back == WriteBack() and (summed := below_reshape(op, value, build)):
            return build.reshape(summed, op.tensor.shape)
    return None


def _scaling(value: SSAValue) -> tuple[nn.KernelOp, Array] | None:
    """The map that makes `value`, give or take rearrangements, if it only applies one factor."""
    while is_private(value) and (op := producer(value, nn.Map, *REARRANGING)):
        if isinstance(op.kernel, nn.Map):
            # After another map it is free, and may keep that one's result within FP16.
            stands_alone = len(op.inputs) == 1 and not producer(op.inputs[0], nn.Map)
            form = as_linear(op) if stands_alone else None
            if form and form.clamp == UNLIMITED and not form.shift.any():
                return next(((op, factor) for factor in form.scales.values()), None)
            break
        if len(op.inputs) > 1 or (isinstance(op.kernel, nn.Move) and op.kernel.fill):
            break
        value = op.inputs[0]
    return None


@rule(nn.MatMul)
def scale_sums(op: nn.KernelOp, kernel: nn.MatMul, build: Builder) -> SSAValue | None:
    """Scales the sums instead of the factors, as attention does its queries and keys."""
    if kernel.bias is not None or op.inputs[0] is op.inputs[1]:
        return None
    channels, scaled, origins = op.tensor.shape[-1], kernel, [op.origin]
    for value in op.inputs[: kernel.factors]:
        if (found := _scaling(value)) and (found[1].item() > 0 or nn.constraints_of(op).scaling):
            scaling, factor = found
            if product := _rescaled(scaled, np.full(channels, factor.item()), np.zeros(1)):
                scaled, origins = product, [scaling.origin, *origins]
                build.rewriter.replace_all_uses_with(scaling.result, scaling.inputs[0])
                build.rewriter.erase(scaling)
    if scaled is kernel:
        return None
    return build.op(scaled, op.inputs, op.tensor, nn.Origin.fused(origins))


@dataclass(frozen=True)
class FuseProducts(ModulePass):
    """Moves the maps that follow a float convolution or matrix product onto its write-back path.

    A scale and shift for each channel go into the weights and bias; where weights are a
    pre-quantized model's integers, the scale goes into the multipliers. A sum with another tensor
    becomes the residual of the later producer, and limits become the clamp. A constant factor of
    one of two multiplied activations joins the multipliers. Nothing is fused across
    a value that has other users, or is a rounding point. The mask of a softmax stays a map, as does
    an epsilon or a floor that FP16 cannot hold.
    """

    name = "nn-fuse-products"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, fuse_past_reshape, once=True)
        apply_rules(op, scale_sums, fuse_into_product, once=True)
