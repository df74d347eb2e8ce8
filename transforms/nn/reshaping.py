"""Running an op under another shape, with its values in the same order."""

from dataclasses import replace
from itertools import accumulate, pairwise
from math import prod
from operator import mul

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn import Shape
from ...dialects.nn.rewriting import Builder, constant_of, shape_of
from . import bodies, parts
from .parts import Part


def _spans(shape: Shape) -> list[tuple[int, int]]:
    """For each axis, the number of positions in the axes before it, and up to it."""
    ends = list(accumulate(shape, mul, initial=1))
    return list(pairwise(ends))


def matching_axis(old: Shape, axis: int, new: Shape) -> int | None:
    """The axis of `new` that is exactly `axis` of `old`, whose size must not be 1."""
    span, spans = _spans(old)[axis], _spans(new)
    return spans.index(span) if old[axis] > 1 and span in spans else None


def broadcast_shape(shape: Shape, old: Shape, new: Shape) -> Shape | None:
    """The shape that broadcasts to `new` as `shape` does to `old`, if there is one."""
    kept = [span for span, size in zip(_spans(old), shape, strict=True) if size > 1]
    dropped = [span for span, size in zip(_spans(old), shape, strict=True) if size == 1]
    sizes: list[int] = []
    for start, end in _spans(new):
        varies, repeats = (
            any(max(start, a) < min(end, b) for a, b in spans) for spans in (kept, dropped)
        )
        if varies and repeats:
            return None
        sizes.append(end // start if varies else 1)
    return tuple(sizes) if prod(sizes) == prod(shape) else None


def _tiled(value: Array, old: Shape, new: Shape) -> Array | None:
    """A constant for `new` that varies only along its last axis, if `value` amounts to one."""
    rows = np.broadcast_to(value, old).reshape(-1, *new[-1:])
    return rows[0].reshape((1,) * (len(new) - 1) + new[-1:]) if (rows == rows[0]).all() else None


def reshape_map(op: nn.KernelOp, shape: Shape, build: Builder) -> SSAValue | None:
    """A map or lookup whose operands broadcast to `shape`, if they and its reduction allow."""
    kernel, old = op.kernel, bodies.domain(op)
    if isinstance(kernel, nn.Map) and kernel.axis is not None:
        if (axis := matching_axis(old, kernel.axis, shape)) is None:
            return None
        # Sums along the last axis are made in another order.
        if (kernel.axis == len(old) - 1) != (axis == len(shape) - 1):
            return None
        kernel = replace(kernel, axis=axis)
    plans: list[Shape | Array] = []
    for value in op.inputs:
        plan = broadcast_shape(shape_of(value), old, shape)
        if plan is None and (known := constant_of(value)) is not None:
            plan = _tiled(known, old, shape)
        if plan is None:
            return None
        plans.append(plan)
    if (result := broadcast_shape(op.tensor.shape, old, shape)) is None:
        return None
    operands = [
        build.reshape(value, plan) if isinstance(plan, tuple) else build.constant(plan, value)
        for value, plan in zip(op.inputs, plans, strict=True)
    ]
    return build.op(kernel, operands, op.tensor.with_shape(result), op.origin)


def reshape_move(op: nn.KernelOp, old: Shape, new: Shape, build: Builder) -> SSAValue | None:
    """A move whose operand of shape `old` has the shape `new`, if it works on axes of both."""
    assert isinstance(op.kernel, nn.Move)
    found = parts.of(op)
    touched = {axis for part in found for axis in part.touched}
    origins = {matching_axis(old, axis, new): axis for axis in touched}
    if None in origins or any(part.permutes for part in found):
        return None

    def translate(shape: Shape) -> Shape:
        return tuple(shape[origins[a]] if a in origins else size for a, size in enumerate(new))

    moved = [
        Part(
            build.reshape(part.source, translate(part.extents)),
            tuple(range(len(new))),
            tuple(
                part.takes[origins[axis]] if axis in origins else np.arange(size)
                for axis, size in enumerate(new)
            ),
        )
        for part in found
    ]
    result = op.tensor.with_shape(translate(op.tensor.shape))
    return parts.assemble(build, moved, result, op.kernel.fill, op.origin)
