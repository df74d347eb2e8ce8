"""Leaves a segment's outer reshapes, transpositions and normalization to the host."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.nn import moves
from ...dialects.nn.rewriting import (
    Builder,
    is_private,
    lanes_of,
    producer,
    reshape_source,
    shape_of,
    transposition_of,
    users,
)
from .fragile import standardizes
from .linear import UNLIMITED, as_linear
from .parts import inverse
from .ports import Boundary, boundaries


def _absorb_normalization(boundary: Boundary, index: int, op: nn.KernelOp) -> bool:
    """Gives the port a scale and shift that prepare an input for the array."""
    argument, form = boundary.arguments[index], as_linear(op)
    if not form or form.clamp != UNLIMITED or list(form.scales) != [argument]:
        return False
    feeds_convs = all(
        isinstance(user, nn.KernelOp) and isinstance(user.kernel, nn.Conv)
        for user in users(op.result)
    )
    allowed = nn.constraints_of(op)  # in a model of integers, a port's arithmetic is the only float
    wanted = not allowed.native_io and ((feeds_convs and allowed.fp16) or standardizes(argument))
    if not (wanted and is_private(argument) and shape_of(argument) == op.tensor.shape):
        return False
    scale, shift = np.broadcast_arrays(form.scales[argument], form.shift)
    varying = [axis for axis, size in enumerate(scale.shape) if size > 1]
    inner = prod(op.tensor.shape[varying[0] + 1 :]) if varying else 1
    if FIRST_GRAPH.get() and not (feeds_convs and varying in ([], [len(op.tensor.shape) - 1])):
        return False
    return len(varying) < 2 and boundary.normalize_argument(
        index, scale.ravel(), shift.ravel(), inner
    )


def _absorb_user(boundary: Boundary, index: int) -> bool:
    """Has an argument arrive as its only user would reshape, transpose or normalize it."""
    match users(boundary.arguments[index]):
        case [nn.KernelOp(kernel=nn.Reshape()) as op]:
            boundary.reshape_argument(index, op.tensor.shape)
        case [nn.KernelOp() as op] if found := transposition_of(op.result):
            if not boundary.transpose_argument(index, found[1]):
                return False
        case [nn.KernelOp() as op] if _absorb_normalization(boundary, index, op):
            pass
        case _:
            return False
    Builder(PatternRewriter(op)).commit(op, boundary.arguments[index])
    boundary.segment.update_function_type()
    return True


def _absorb_producer(boundary: Boundary, index: int) -> bool:
    """Has a result leave before it is reshaped or transposed."""
    result = boundary.exit.operands[index]
    if producer(result, nn.Reshape):
        boundary.set_result(index, reshape_source(result))
        return True
    found = transposition_of(result)
    if found and boundary.transpose_result(index, shape_of(result), inverse(found[1])):
        boundary.set_result(index, found[0])
        return True
    return False


def _stack(boundary: Boundary, index: int) -> None:
    """Has the equal, thin parts of a joined result leave one after another, not interleaved."""
    result = boundary.exit.operands[index]
    if not (op := producer(result, nn.Move)) or len(op.inputs) < 2 or not result.has_one_use():
        return
    part, count = shape_of(op.inputs[0]), len(op.inputs)
    outermost = next((axis for axis, size in enumerate(part) if size > 1), len(part))
    for axis in range(outermost + 1, len(part)):
        rows, run = prod(part[:axis]), prod(part[axis:])
        if (
            run < lanes_of(result)
            and op.kernel == moves.concatenate([part] * count, axis)
            and op.tensor.size == rows * count * run
            and all(shape_of(value) == part for value in op.inputs)
            and boundary.transpose_result(index, (rows, count, run), (1, 0, 2))
        ):
            shape = tuple(size * count if a == outermost else size for a, size in enumerate(part))
            stack = moves.concatenate([part] * count, outermost)
            build = Builder(PatternRewriter(op))
            boundary.set_result(index, build.op(stack, op.inputs, replace(op.tensor, shape=shape)))
            return


@dataclass(frozen=True)
class FoldPorts(ModulePass):
    """Leaves to the host the reshapes and transpositions at a segment's arguments and results.

    The host permutes, splits and merges axes free of charge, so a final DepthToSpace costs nothing.
    It never slices, joins or repeats, but it can interleave: a result that joins thin tensors of
    one shape side by side holds them one after another. It also takes over a scale and shift for
    each channel between a model's input and its first convolution, and one that standardizes
    features of unlike units. A back end without FP16 gets only the second, and `native_io` neither.

    Without a manifest, only reshapes fold.
    """

    name = "nn-fold-ports"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for boundary in boundaries(op):
            for index in range(len(boundary.arguments)):
                while _absorb_user(boundary, index):
                    pass
            for index in range(len(boundary.exit.operands)):
                while _absorb_producer(boundary, index):
                    pass
                _stack(boundary, index)
