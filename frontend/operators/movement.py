"""Operators that rearrange values, whether those are floats or 8-bit codes."""

from functools import partial
from itertools import accumulate

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.nn import Shape
from ...errors import Error
from ..node import Node
from ..registry import constant_parameters, float_or_8_bit_data, operator
from ..values import (
    Value,
    broadcast,
    concatenate,
    constant,
    pad,
    positions,
    reshape,
    take,
    transpose,
)
from .quantized import real_values, regrid

rearrangement = partial(operator, data=float_or_8_bit_data, rules=[constant_parameters])


@rearrangement(
    "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", attributes="allowzero axis axes"
)
def reshaping(node: Node) -> Value:
    return reshape(node.inputs[0], node.shape)


def not_training(node: Node) -> bool:
    """It must not be in training mode."""
    return not any(node.integers(2))


@operator("Dropout", attributes="ratio seed", rules=[constant_parameters, not_training])
def dropout(node: Node) -> list[Value]:
    x = node.inputs[0]
    return [x] if node.opset < 12 else [x, constant(np.broadcast_to(True, x.shape))]


@rearrangement("Transpose", attributes="perm")
def transposition(node: Node) -> Value:
    x = node.inputs[0]
    axes = node.attribute("perm", list(range(x.rank))[::-1])
    if sorted(axes) != list(range(x.rank)):
        raise Error(f"perm must name each of the input's {x.rank} axes once")
    return transpose(x, axes)


def _block_axes(node: Node, channels: int) -> tuple[Shape, tuple[int, ...]]:
    """How the channels split, and the axes that put channels, rows and columns in order then."""
    size = node.attributes["blocksize"]
    depth = channels // size**2
    return {
        "DCR": ((size, size, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, size, size), (0, 1, 4, 2, 5, 3)),
    }[node.attribute("mode", "DCR")]


@rearrangement("DepthToSpace", attributes="blocksize mode")
def depth_to_space(node: Node) -> Value:
    x = node.inputs[0]
    split, axes = _block_axes(node, x.shape[1])
    return reshape(transpose(reshape(x, (x.shape[0], *split, *x.shape[2:])), axes), node.shape)


@rearrangement("SpaceToDepth", attributes="blocksize mode")
def space_to_depth(node: Node) -> Value:
    split, axes = _block_axes(node, node.shape[1])
    deep = (node.shape[0], *split, *node.shape[2:])
    blocks = reshape(node.inputs[0], [deep[axis] for axis in axes])
    return reshape(transpose(blocks, np.argsort(axes).tolist()), node.shape)


@operator("Concat", attributes="axis", data=float_or_8_bit_data)
def concat(node: Node) -> Value:
    parts = [part for part in node.inputs if part.size]
    grid = next(part.grid for part in parts if not part.is_constant)
    if parts[0].is_8_bit and grid:
        parts = [regrid(part, grid) for part in parts]
    joined = concatenate(parts, node.axis(0))
    if parts[0].is_8_bit:
        joined.grid = grid
    return joined


@rearrangement("Split", attributes="axis num_outputs split")
def split(node: Node) -> list[Value]:
    x, axis = node.inputs[0], node.axis(0)
    sizes = [node.inferred[name].shape[axis] for name in node.proto.output]
    ends = accumulate(sizes)
    return [take(x, {axis: range(end - n, end)}) for n, end in zip(sizes, ends, strict=True)]


@rearrangement("Slice", attributes="axes ends starts")
def slicing(node: Node) -> Value:
    x, starts = node.inputs[0], node.integers(1, "starts")
    axes = node.integers(3, "axes") or range(len(starts))
    steps = node.integers(4) or [1] * len(starts)
    taken: dict[int, range | Array] = {}
    for axis, start, end, step in zip(axes, starts, node.integers(2, "ends"), steps, strict=True):
        size = x.shape[axis]
        # Unlike Python, ONNX takes the first value when it steps back from before it.
        taken[axis % x.rank] = range(size)[max(start, -size) : end : step]
    return take(x, taken)


@rearrangement("Gather", attributes="axis")
def gather(node: Node) -> Value:
    x, axis, indices = node.inputs[0], node.axis(0), node.inputs[1].array.reshape(-1)
    size = x.shape[axis]
    if not -size <= indices.min() <= indices.max() < size:
        raise Error(f"an index lies outside the axis of {size} values")
    return reshape(take(x, {axis: indices[positions(len(indices))] % size}), node.shape)


def leaves_some_input(node: Node) -> bool:
    """Negative pads must leave some of the input."""
    return all(len(kept) for kept in _padding(node)[0])


def _padding(node: Node) -> tuple[list[range], list[int], list[int]]:
    """For each axis: what negative pads leave of it, and the positive pads before and after."""
    x, pads = node.inputs[0], node.integers(1, "pads")
    axes = node.integers(3) or range(x.rank)
    before, after = [0] * x.rank, [0] * x.rank
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    kept = [
        range(-min(b, 0), n + min(a, 0)) for b, n, a in zip(before, x.shape, after, strict=True)
    ]
    return kept, [max(b, 0) for b in before], [max(a, 0) for a in after]


@rearrangement("Pad", attributes="mode pads value", rules=[constant_parameters, leaves_some_input])
def padding(node: Node) -> Value:
    kept, before, after = _padding(node)
    x = node.inputs[0]
    cropped = take(x, dict(enumerate(kept)))
    mode = node.attribute("mode", "constant")
    if mode == "constant":
        given = node.parameter(2, "value")
        fill = given if given is not None and given.size else np.zeros(1, x.dtype)
        real = real_values(fill, x.grid) if x.is_8_bit and x.grid else fill
        return pad(cropped, before, after, float(real.item()))
    if mode not in ("reflect", "edge", "wrap"):
        raise Error(f"mode is {mode!r}, which ONNX does not define")
    indices: dict[int, range | Array] = {}
    for axis, size in enumerate(cropped.shape):
        if before[axis] or after[axis]:
            positions(node.shape[axis])
            indices[axis] = np.pad(np.arange(size), (before[axis], after[axis]), mode)
    return take(cropped, indices)


@rearrangement("Expand")
def expand(node: Node) -> Value:
    return broadcast(node.inputs[0], node.shape)


@rearrangement("Tile")
def tile(node: Node) -> Value:
    x = node.inputs[0]
    sizes = enumerate(zip(x.shape, node.shape, strict=True))
    return take(x, {axis: positions(new) % old for axis, (old, new) in sizes if new != old})
