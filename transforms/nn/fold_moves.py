"""Folds pads, slices and flattening into the windows and weights of their neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.nn.rewriting import (
    Builder,
    apply_rules,
    is_private,
    kernel_of,
    lanes_of,
    producer,
    reshape_source,
    rule,
    shape_of,
    users,
)
from ...dialects.windows import PoolKind, Window
from . import parts
from .canonicalize import reshape_instead
from .trace_moves import chain_to, trace

MAX_WINDOW = 8  # beside the weights of a larger one, a reshape costs nothing
AS_MINUS_INFINITY = -1e9  # how exporters write it; no INT8 range could hold it beside the data


def _unpadded(op: nn.KernelOp, window: Window) -> tuple[SSAValue, Window, float] | None:
    """The image inside the padding that `op` reads, the window that pads it instead, and the fill.

    Every window must still touch the image.
    """
    pad, move = producer(op.inputs[0], nn.Move), kernel_of(op.inputs[0], nn.Move)
    if not pad or not move:
        return None
    shape, before = shape_of(pad.inputs[0]), [runs[0].at for runs in move.pieces[0].runs]
    if move != nn.moves.pad(shape, before, move.fill) or shape[::3] != pad.tensor.shape[::3]:
        return None
    wider = replace(window, pad=(window.pad[0] + before[1], window.pad[1] + before[2]))
    for axis in (0, 1):
        last = (op.tensor.shape[axis + 1] - 1) * window.stride[axis] - wider.pad[axis]
        if wider.pad[axis] >= window.extent(axis) or last >= shape[axis + 1]:
            return None
    return pad.inputs[0], wider, move.fill


@rule(nn.Conv)
def pad_in_conv(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    match _unpadded(op, kernel.window):
        case image, window, fill if fill == kernel.pad_value:
            operands = [image, *op.inputs[1:]]
            return build.op(replace(kernel, window=window), operands, op.tensor, op.origin)
        case _:
            return None


@rule(nn.Pool)
def pad_in_pool(op: nn.KernelOp, kernel: nn.Pool, build: Builder) -> SSAValue | None:
    if op.tensor.dtype is not DType.F32 or not (found := _unpadded(op, kernel.window)):
        return None
    image, window, fill = found
    if kernel.kind is PoolKind.MAX:  # a fill that no value is below never wins
        product = kernel_of(image, nn.Product)
        lowest = product.write_back.clamp[0] if product else -inf
        if not fill <= max(lowest, AS_MINUS_INFINITY) or window.dilation != (1, 1):
            return None
    elif fill != kernel.rescale.zero_point:
        return None
    elif kernel.kind is PoolKind.MEAN:  # the fill counts, unlike the pool's own padding
        padded, size = shape_of(op.inputs[0]), op.tensor.shape
        if any(kernel.window.pad) or any(
            window.extent(axis, size[axis + 1]) > padded[axis + 1] for axis in (0, 1)
        ):
            return None
        share = kernel.rescale.multiplier / (window.kernel[0] * window.kernel[1])
        kernel = replace(kernel, kind=PoolKind.SUM, rescale=Rescale(share))
    return build.op(replace(kernel, window=window), [image], op.tensor, op.origin)


def _blocks(count: int, near: SSAValue) -> int:
    return -(-count // lanes_of(near))


def _spread(weights: Array, take: Array, depth: int) -> Array | None:
    """Weights for `depth` inputs, from those for the inputs `take`, if none is taken twice."""
    taken = take[take >= 0]
    if len(np.unique(taken)) < len(taken):
        return None
    if len(taken) == len(take) == depth:
        return weights.take(np.argsort(take), -1)
    spread = np.zeros((*weights.shape[:-1], depth), weights.dtype)
    spread[..., taken] = weights[..., take >= 0]
    return spread


def _is_dense_float(op: nn.KernelOp, kernel: nn.Conv) -> bool:
    return kernel.groups == 1 and op.tensor.dtype is DType.F32 and not kernel.pad_value


def _picked_channels(value: SSAValue) -> parts.Part | None:
    """The one part of the move that makes `value`, if it picks channels and pads with zeros."""
    op, move = producer(value, nn.Move), kernel_of(value, nn.Move)
    if op and move and len(move.pieces) == 1 and move.fill == 0:
        (part,) = parts.of(op)
        return part if part.only_picks_channels else None
    return None


@rule(nn.Conv)
def pick_inputs(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    if not _is_dense_float(op, kernel) or not (part := _picked_channels(op.inputs[0])):
        return None
    take, depth, columns = part.takes[-1], part.extents[-1], kernel.window.kernel[1]
    if any(
        _blocks(taps * depth, op.result) > _blocks(taps * len(take), op.result)
        for taps in (1, columns)
    ):
        return None
    if (weights := _spread(kernel.weights, take, depth)) is None:
        return None
    operands = [part.source, *op.inputs[1:]]
    return build.op(replace(kernel, weights=weights), operands, op.tensor, op.origin)


def with_outputs(kernel: nn.Conv, take: Array) -> nn.Conv:
    """The convolution that makes the output channels `take`. Where that is -1, its sums are 0."""

    def pick(values: Array, blank: float) -> Array:
        picked = values[take]
        picked[take < 0] = blank
        return picked

    return replace(
        kernel,
        weights=pick(kernel.weights, 0),
        bias=None if kernel.bias is None else pick(kernel.bias, 0),
        multipliers=None if kernel.multipliers is None else kernel.multipliers[take],
    )


def _is_factor(value: SSAValue) -> bool:
    """Whether a product of activations alone reads it, however rearranged."""
    op = value.get_user_of_unique_use()
    is_moved = isinstance(op, nn.MoveOp | nn.ReshapeOp) and len(op.inputs) == 1
    return _is_factor(op.results[0]) if op and is_moved else isinstance(op, nn.MatMulOp)


def _joins_factors(value: SSAValue) -> bool:
    """As one projection for queries, keys and values does. Apart, each gets its own range."""
    results = [op.results[0] for op in users(value) if isinstance(op, nn.MoveOp)]
    picked = [part.takes[-1] for x in results if _is_factor(x) and (part := _picked_channels(x))]
    blocks = sum(_blocks(len(take), value) for take in picked)
    is_free = len(picked) == len(users(value)) and blocks <= _blocks(shape_of(value)[-1], value)
    return is_free and not (nn.Tensor.of(value).quantization or FIRST_GRAPH.get())


@rule(nn.Move)
def pick_outputs(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    value = op.inputs[0]
    conv, old = producer(value, nn.Conv), kernel_of(value, nn.Conv)
    if not (conv and old and _is_dense_float(conv, old)):
        return None
    if not (is_private(value) or _joins_factors(value)):
        return None
    if old.write_back.residual or not (part := _picked_channels(op.result)):
        return None
    take, (low, high) = part.takes[-1], old.write_back.clamp
    if _blocks(len(take), value) > _blocks(len(old.weights), value) or not (
        low <= 0 <= high or take.min() >= 0
    ):
        return None
    origin = nn.Origin.fused([conv.origin, op.origin])
    macs = origin.macs * len(np.unique(take[take >= 0])) // len(old.weights)
    return build.op(with_outputs(old, take), conv.inputs, op.tensor, replace(origin, macs=macs))


@rule(nn.Move)
def slice_before_reshape(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """Slices a product's channels where they are one axis, as for queries, keys and values."""
    (part, *others), source = parts.of(op), reshape_source(op.inputs[0])
    if others or part.permutes or not part.touched or not producer(source, nn.Conv):
        return None
    first, (*pixels, depth) = part.touched[0], shape_of(source)
    if first == len(part.axes) - 1 or prod(part.extents[first:]) != depth:
        return None
    take = part.merged_take(range(first, len(part.axes)))
    if take.min() < 0 or len(parts.stretches(take)) > 1:
        return None
    result = op.tensor.with_shape((*pixels, len(take)))
    sliced = parts.assemble(
        build, [parts.Part.whole(source).with_channels(take)], result, origin=op.origin
    )
    return build.reshape(sliced, op.tensor.shape)


def _row_order(chain: Sequence[nn.KernelOp], count: int, depth: int) -> Array | None:
    """The permutation that `chain` applies within each of `count` rows, if it does only that."""
    take = trace(chain, np.arange(depth))
    if not np.array_equal(np.sort(take), np.arange(depth)):
        return None
    starts = depth * np.arange(count)[:, None]
    return take if (trace(chain, starts + np.arange(depth)) == starts + take).all() else None


def _suits_a_window(value: SSAValue, count: int) -> bool:
    """Whether `value` is `count` small images that one window each covers with no idle lanes."""
    tensor = nn.Tensor.of(value)
    if len(tensor.shape) != 4 or not producer(value, nn.Kernel):
        return False
    images, rows, columns, channels = tensor.shape
    is_dense = rows * _blocks(columns * channels, value) == _blocks(
        rows * columns * channels, value
    )
    return images == count and 1 < max(rows, columns) <= MAX_WINDOW and is_dense


@rule(nn.Conv)
def unflatten(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    """Has a matrix product read each row in the order in which its values are stored."""
    shape = shape_of(op.inputs[0])
    is_matrix = kernel.window == Window() and shape[:-1] == op.tensor.shape[:-1]
    if not is_matrix or not _is_dense_float(op, kernel):
        return None
    chain, count, depth = chain_to(op.inputs[0]), prod(shape[:-1]), shape[-1]
    for first, step in enumerate(chain):
        source, steps = step.inputs[0], chain[first:]
        if nn.Tensor.of(source).size != count * depth:
            continue
        if (take := _row_order(steps, count, depth)) is None:
            continue
        as_window = _suits_a_window(source, count) and not kernel.write_back.residual
        if not as_window and all(isinstance(later.kernel, nn.Reshape) for later in steps):
            return None
        weights = kernel.weights.take(np.argsort(take), -1)
        if not as_window:
            operands = [build.reshape(source, shape), *op.inputs[1:]]
            return build.op(replace(kernel, weights=weights), operands, op.tensor, op.origin)
        _, rows, columns, channels = shape_of(source)
        weights = weights.reshape(-1, rows, columns, channels)
        conv = replace(kernel, weights=weights, window=Window(kernel=(rows, columns)))
        result = replace(op.tensor, shape=(count, 1, 1, len(weights)))
        return build.reshape(build.op(conv, [source], result, op.origin), op.tensor.shape)
    return None


@dataclass(frozen=True)
class FoldMoves(ModulePass):
    """Folds moves into the windows and weights of their neighbours.

    Padding becomes that of a convolution or a pool. A slice, gather, shuffle or pad of channels
    goes into the weights of the dense convolution after or before it, if that adds no pass of the
    array. A matrix product of a flattened feature map gets its weights in the map's stored order.
    A slice of a product's reshaped channels is taken before the reshape, where it is an offset.
    One projection for attention's queries, keys and values becomes three.
    """

    name = "nn-fold-moves"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rules = (pad_in_conv, pad_in_pool, pick_inputs, pick_outputs, unflatten, reshape_instead)
        apply_rules(op, *rules, slice_before_reshape)
