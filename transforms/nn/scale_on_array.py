"""Runs linear maps on the MAC array, as depthwise convolutions."""

from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn.rewriting import Builder, apply_rules, lanes_of, rule, shape_of, users
from .fuse_products import absorb
from .linear import as_linear

FEW_VALUES = 1024  # in a sample; a map does these before the array has started
FP16_WEIGHTS = (2.0**-14, 2.0**14)


def _feeds_windows(value: SSAValue, through_moves: bool = True) -> bool:
    """Whether a convolution or pool reads `value`, so that it is an image of the array's type."""
    return any(
        isinstance(user.kernel, nn.Conv | nn.Pool)
        or (
            through_moves
            and isinstance(user.kernel, nn.Move)
            and _feeds_windows(user.result, False)
        )
        for user in users(value)
        if isinstance(user, nn.KernelOp)
    )


def fills_lanes(value: SSAValue) -> bool:
    """Whether its channels fill enough of them to pay."""
    return 4 * shape_of(value)[-1] >= lanes_of(value)


def suits_array(op: nn.KernelOp) -> bool:
    """Whether a map would be faster on the array, if it were linear."""
    shape = op.tensor.shape
    if len(shape) != 4 or not fills_lanes(op.result) or prod(shape[1:]) <= FEW_VALUES:
        return False
    if len(op.inputs) == 1 or any(nn.Tensor.of(value).quantization for value in op.inputs):
        return False
    return _feeds_windows(op.result)


@rule(nn.Map)
def to_depthwise(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    shape = op.tensor.shape
    if not suits_array(op) or not (form := as_linear(op)):
        return None
    identity = nn.Conv(weights=np.ones((shape[3], 1, 1, 1), np.float32), groups=shape[3])
    for value, scale in form.scales.items():
        sizes = np.abs(scale[scale != 0])
        in_range = np.array_equal(sizes.clip(*FP16_WEIGHTS), sizes)
        if in_range and shape_of(value) == shape and (conv := absorb(identity, value, form)):
            operands = [value, *(other for other in form.scales if other is not value)]
            return build.op(conv, operands, op.tensor, op.origin)
    return None


@dataclass(frozen=True)
class ScaleOnArray(ModulePass):
    """Turns a linear float map on a large image into a depthwise convolution of one tap.

    A batch normalization or a sum that follows no convolution of its own is ten times faster on
    the array, and its clamp is free. Only a map that feeds a convolution or a pool is changed. A
    function of one value stays, to become a table, and so do a pre-quantized model's maps.
    """

    name = "nn-scale-on-array"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, to_depthwise, once=True, backwards=True)
