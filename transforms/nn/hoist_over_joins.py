"""Moves work on a joined tensor, such as a detector's rows, up into the heads that it joins."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, WriteBack
from ...dialects.expressions import Primitive, Term
from ...dialects.nn import Tensor, moves
from ...dialects.nn.rewriting import (
    Builder,
    apply_rules,
    constant_of,
    is_private,
    kernel_of,
    lanes_of,
    producer,
    reshape_source,
    rule,
    shape_of,
    users,
)
from . import bodies, parts
from .fold_moves import with_outputs
from .linear import as_linear
from .parts import Part

MANY_ROWS = 64  # fewer take next to no time in any form
MAX_HEADS = 8

SOFTMAX = (
    Term(Primitive.INPUT),
    Term(Primitive.REDUCE_MAX, (0,)),
    Term(Primitive.SUB, (0, 1)),
    Term(Primitive.EXP, (2,)),
    Term(Primitive.REDUCE_SUM, (3,)),
    Term(Primitive.DIV, (3, 4)),
)
FALLING_SIGMOID = (  # 1 / (1 + exp(x))
    Term(Primitive.INPUT),
    Term(Primitive.EXP, (0,)),
    Term(Primitive.CONSTANT, value=1.0),
    Term(Primitive.ADD, (1, 2)),
    Term(Primitive.DIV, (2, 3)),
)


def _is_long(tensor: Tensor) -> bool:
    return tensor.dtype is DType.F32 and prod(tensor.shape[:-1]) >= MANY_ROWS


def _is_thin(value: SSAValue) -> bool:
    return _is_long(Tensor.of(value)) and shape_of(value)[-1] < lanes_of(value) // 2


def _only_maps_read(value: SSAValue) -> bool:
    return all(isinstance(op, nn.KernelOp) and bodies.is_plain(op) for op in users(value))


def _rows(value: SSAValue) -> list[Part] | None:
    """The parts of a thin tensor whose rows are groups of channels of dense convolutions."""
    if not _is_thin(value):
        return None
    join, (*leading, width) = producer(value, nn.Move), shape_of(value)
    found = parts.of(join) if join else [Part.whole(value)]
    for part in found:
        head = reshape_source(part.source)
        conv = kernel_of(head, nn.Conv)
        if not conv or conv.groups > 1 or len(conv.weights) % width:
            return None
        if part.permutes or len(leading) in part.touched:
            return None
    return found if parts.cover(found) else None


@rule(nn.Move)
def pick_from_heads(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """Takes columns of a thin tensor as channels of the convolutions, which can group them."""
    own, *others = parts.of(op)
    if others or not own.only_picks_channels or not (rows := _rows(own.source)):
        return None
    take, width = own.takes[-1], own.extents[-1]
    if take.min() < 0 or all(shape_of(reshape_source(part.source))[-1] == width for part in rows):
        return None
    found: list[Part] = []
    for part in rows:
        head = Part.whole(reshape_source(part.source))
        channels = head.takes[-1].reshape(-1, width)[:, take].ravel()
        result = replace(Tensor.of(head.source), shape=(*head.extents[:-1], len(channels)))
        picked = parts.assemble(build, [head.with_channels(channels)], result)
        source = build.reshape(picked, (*part.extents[:-1], len(take)))
        found.append(replace(part, source=source).with_channels(np.arange(len(take))))
    return parts.assemble(build, found, op.tensor, origin=op.origin)


@rule(nn.Move)
def pick_before_join(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """Takes columns of joined rows from each head, whose own join of channels they may undo."""
    own, *others = parts.of(op)
    if others or not own.only_picks_channels or not parts.cover([own]):
        return None
    if not (found := _joined(own.source)):
        return None
    axis, heads = found
    if axis == len(own.axes) - 1:
        return None
    take, images = own.takes[-1], [reshape_source(head) for head in heads]
    if not all(producer(x, nn.Move) and shape_of(x)[-1] == own.extents[-1] for x in images):
        return None
    picked: list[SSAValue] = []
    for head, image in zip(heads, images, strict=True):
        result = replace(Tensor.of(image), shape=(*shape_of(image)[:-1], len(take)))
        columns = parts.assemble(build, [Part.whole(image).with_channels(take)], result)
        picked.append(build.reshape(columns, (*shape_of(head)[:-1], len(take))))
    return build.op(moves.concatenate([*map(shape_of, picked)], axis), picked, op.tensor, op.origin)


@rule(nn.Map)
def two_class_softmax(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """A softmax of `a` and `b` gives `a` the share `1 / (1 + exp(b - a))`.

    The difference goes into the convolutions' weights, and the rest becomes their table.
    """
    shape = op.tensor.shape
    if kernel != nn.Map(SOFTMAX, len(shape) - 1) or shape[-1] != 2 or not bodies.is_plain(op):
        return None
    if not is_private(op.inputs[0]) or not (rows := _rows(op.inputs[0])):
        return None
    heads = {reshape_source(part.source): part.source for part in rows}
    for head, source in heads.items():
        conv = kernel_of(head, nn.Conv)
        is_linear = conv and conv.multipliers is None and conv.write_back == WriteBack()
        if not (is_linear and is_private(head) and is_private(source)):
            return None
    shares: dict[SSAValue, SSAValue] = {}
    for head in heads:
        old = head.owner
        assert isinstance(old, nn.KernelOp) and isinstance(old.kernel, nn.Conv)
        conv = old.kernel
        rival = with_outputs(conv, np.arange(len(conv.weights)) ^ 1)
        bias = None if conv.bias is None or rival.bias is None else rival.bias - conv.bias
        margin = replace(conv, weights=rival.weights - conv.weights, bias=bias)
        value = build.op(margin, old.inputs, old.tensor, replace(old.origin, tensor=""))
        origin = replace(op.origin, tensor="")
        shares[head] = build.op(nn.Map(FALLING_SIGMOID), [value], old.tensor, origin)
    found = [
        replace(p, source=build.reshape(shares[reshape_source(p.source)], p.extents)) for p in rows
    ]
    return parts.assemble(build, found, op.tensor)


def _joined(value: SSAValue) -> tuple[int, list[SSAValue]] | None:
    """The axis and parts of a concatenation that is no rounding point."""
    join = producer(value, nn.Move)
    if not join or not 1 < len(join.inputs) <= MAX_HEADS or Tensor.of(value).quantization:
        return None
    shapes = [shape_of(head) for head in join.inputs]
    for axis in range(len(shapes[0])):
        if join.kernel == moves.concatenate(shapes, axis) and parts.cover(parts.of(join)):
            return axis, list(join.inputs)
    return None


def _ends_linearly(head: SSAValue) -> bool:
    """Whether `head` is a product, or a linear map of one, and so can take another such map."""
    while is_private(head) and (op := producer(head, nn.Map)) and as_linear(op):
        head = op.inputs[0]
    return is_private(head) and bool(producer(head, nn.Product))


@rule(nn.Map)
def map_each_head(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Works on each head before the join, where it fuses, or need not wait for the last head."""
    if kernel.axis is not None or not bodies.is_plain(op) or op.tensor.quantization:
        return None
    computed = [value for value in op.inputs if constant_of(value) is None]
    joins = {x: found for x in computed if (found := _joined(x)) and _only_maps_read(x)}
    cuts = {(axis, tuple(map(shape_of, heads))) for axis, heads in joins.values()}
    if len(cuts) != 1 or any(x not in joins or shape_of(x) != op.tensor.shape for x in computed):
        return None
    ((axis, shapes),) = cuts
    if axis == len(op.tensor.shape) - 1:
        fusable = (_ends_linearly(head) for x in computed for head in joins[x][1])
        if len(computed) > 1 or not (is_private(computed[0]) and all(fusable) and as_linear(op)):
            return None
    elif not _is_long(op.tensor):
        return None
    ends = np.cumsum([shape[axis] for shape in shapes])[:-1]

    def shares(value: SSAValue) -> list[SSAValue]:
        if (known := constant_of(value)) is None:
            return joins[value][1]
        if known.shape[axis] == 1:
            return [value] * len(shapes)
        return [build.constant(share, value) for share in np.split(known, ends, axis)]

    origin = replace(op.origin, tensor="")
    heads = [
        build.op(kernel, operands, op.tensor.with_shape(shape), origin)
        for shape, operands in zip(shapes, zip(*map(shares, op.inputs), strict=True), strict=True)
    ]
    return build.op(moves.concatenate(shapes, axis), heads, op.tensor)


@dataclass(frozen=True)
class HoistOverJoins(ModulePass):
    """Moves work on float tensors up into the convolutions that they are joined from.

    A detector reshapes each head's channels to rows of two or four values, and joins the heads.
    Work across such short rows is slow. A slice of the columns becomes one of each head's
    channels, which `nn-order-channels` then makes contiguous. A softmax over two columns becomes
    a sigmoid of their difference, which each head computes directly. At any width, a slice
    and element-wise work are done head by head, beside the layers that make the later heads.

    A linear map on joined channels, such as a batch normalization, goes to the products that make
    them, whose write-back paths can then take it.
    """

    name = "nn-hoist-over-joins"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, pick_before_join, once=True)
        apply_rules(op, pick_from_heads, two_class_softmax, map_each_head, once=True)
