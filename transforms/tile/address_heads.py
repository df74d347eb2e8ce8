"""Spares the copies that split attention's heads, transpose its values and merge the heads."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, WriteBack
from ...dialects.module import target_of
from ...dialects.nn import Tensor
from ...dialects.nn.rewriting import (
    Builder,
    apply_rules,
    lanes_of,
    nn_segments,
    reshape_source,
    rule,
    shape_of,
    transposition_of,
    users,
)
from ...dialects.windows import Window
from ..nn import LabelLayouts, OrderOps

HEADS_FIRST = (0, 2, 1, 3)  # between [N, M, H, K] and [N, H, M, K]
FEW_VALUES = 4096  # which the vector engine transposes before they are back from DRAM


def _side_by_side(source: SSAValue, build: Builder) -> SSAValue:
    """`[N, M, H, K]` as `[N, 1, M, H * K]`, or as it is stored if that has the same rows."""
    samples, rows, heads, depth = shape_of(source)
    stored = reshape_source(source)
    is_alike = shape_of(stored) == (1, samples, rows, heads * depth)
    return stored if is_alike else build.reshape(source, (samples, 1, rows, heads * depth))


def _fills_beats(source: SSAValue) -> bool:
    """Whether a transfer can start at each head."""
    tensor, module = Tensor.of(source), cast(ModuleOp, source.owner.get_toplevel_object())
    return tensor.shape[3] * tensor.dtype.bytes % target_of(module).dram.beat_bytes == 0


@rule(nn.MatMul)
def read_in_place(op: nn.KernelOp, kernel: nn.MatMul, build: Builder) -> SSAValue | None:
    operands = list(op.inputs)
    for place, value in enumerate(operands[:2]):
        source, axes = transposition_of(value) or (value, ())
        if (
            axes == HEADS_FIRST
            and _fills_beats(source)
            and shape_of(value)[:2] == op.tensor.shape[:2]
        ):
            operands[place] = _side_by_side(source, build)
    return None if operands == list(op.inputs) else build.op(kernel, operands, op.tensor, op.origin)


@rule(nn.Move)
def transpose_on_array(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """An identity matrix times `x` as the weights is `x` transposed, at 32 values a cycle."""
    source, axes = transposition_of(op.result) or (op.result, ())
    tensor, (*stack, depth, length) = op.tensor, op.tensor.shape
    is_weights = all(
        isinstance(user, nn.MatMulOp) and user.inputs[1] is op.result for user in users(op.result)
    )
    lanes = lanes_of(source)
    pays = tensor.size > FEW_VALUES and 4 * min(depth, length) >= lanes and depth <= 8 * lanes
    if not (is_weights and pays and tensor.dtype is DType.I8 and not tensor.rescale.zero_point):
        return None
    if axes == (0, 2, 3, 1):
        in_place = _fills_beats(source)
        source = _side_by_side(source, build) if in_place else build.transpose(source, HEADS_FIRST)
    elif axes != (0, 1, 3, 2):
        return None
    ones = np.ascontiguousarray(
        np.broadcast_to(np.eye(depth, dtype=np.int8), (*stack, depth, depth))
    )
    identity = build.op(nn.Constant(ones), [], Tensor(ones.shape, DType.I8))
    return build.op(nn.MatMul(write_back=WriteBack()), [identity, source], tensor, op.origin)


@rule(nn.Conv)
def merge_in_window(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    """A dense layer on merged heads is a convolution whose window has a row for each head."""
    source, axes = transposition_of(reshape_source(op.inputs[0])) or (op.result, ())
    if axes != HEADS_FIRST or kernel.window != Window() or kernel.groups > 1:
        return None
    samples, heads, rows, depth = shape_of(source)
    if shape_of(op.inputs[0]) != (samples, 1, rows, heads * depth) or depth % lanes_of(source):
        return None
    weights = kernel.weights.reshape(-1, heads, 1, depth)
    merging = replace(kernel, weights=weights, window=Window((heads, 1)))
    return build.op(merging, [source, *op.inputs[1:]], op.tensor, op.origin)


@dataclass(frozen=True)
class AddressHeadsPass(ModulePass):
    """Removes the transpositions around the matrix products of a legal graph. No value changes.

    A product reads heads where they lie, side by side, if each is a whole number of DRAM beats.
    A large INT8 second operand is transposed by the array. A dense layer reads the heads that it
    merges as the rows of a window, if they fill the lanes. The pass ends with `nn-order-ops` and
    `nn-label-layouts`.
    """

    name = "nn-address-heads"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if any(isinstance(x, nn.MatMulOp) for each in nn_segments(op) for x in each.body.ops):
            apply_rules(op, transpose_on_array, read_in_place, merge_in_window, once=True)
            OrderOps().apply(ctx, op)
            LabelLayouts().apply(ctx, op)
