"""Gives every tensor rank 4, and every op a form that tiling takes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.nn import Shape, Tensor, moves
from ...dialects.nn.folds import fold_reshapes
from ...dialects.nn.rewriting import (
    POINTWISE,
    Builder,
    annotate,
    apply_rules,
    nn_segments,
    producer,
    reshape_source,
    rule,
    shape_of,
    transposition_of,
    users,
)
from . import bodies, canonicalize, parts, strides
from .cancel_layouts import below_reshape, leader
from .fold_moves import pad_in_conv
from .parts import Axes, Part
from .ports import Boundary, boundaries
from .reshaping import matching_axis

RANK = 4
MAX_ROUNDS = 8
Groups = list[Axes]  # neighbouring axes that become one


def _device_shape(shape: Shape) -> Shape:
    """Rank 4, by merging the leading axes or adding some."""
    return (prod(shape[:-3]), *(1, 1, 1, *shape)[-3:])


def _grouped(shape: Shape, groups: Groups) -> Shape:
    return _device_shape(tuple(prod(shape[axis] for axis in group) for group in groups))


def _join(groups: Groups, index: int) -> Groups:
    return [*groups[:index], groups[index] + groups[index + 1], *groups[index + 2 :]]


def _is_legal(op: nn.KernelOp) -> bool:
    match op.kernel:
        case nn.Reshape() | nn.Constant():  # they take the shape that their users ask for
            return True
        case nn.Map(axis=0):
            return False
        case nn.Move(pieces=pieces) if any(piece.axes[:1] != (0,) for piece in pieces):
            return False
        case _:
            return len(op.tensor.shape) == RANK


def _group_map_axes(shapes: Sequence[Shape], domain: Shape, axis: int | None) -> Groups:
    """At most four groups, the reduced axis alone and not first of four.

    Axes merge for free where each operand has all of both, or broadcasts along both.
    """

    def expanded(group: Axes) -> int:
        whole = prod(domain[a] for a in group)
        sizes = [(prod(shape[a] for a in group), prod(shape)) for shape in shapes]
        return sum(size // own * whole for own, size in sizes if own not in (1, whole))

    groups: Groups = [(a,) for a in range(len(domain))]
    while len(groups) > RANK or (len(groups) == RANK and groups[0] == (axis,)):
        pairs = [k for k in range(len(groups) - 1) if (axis,) not in groups[k : k + 2]]
        groups = _join(groups, min(pairs, key=lambda k: expanded(groups[k] + groups[k + 1])))
    return groups


@rule(*POINTWISE, nn.Lrn)
def legalize_map(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    if _is_legal(op):
        return None
    domain = bodies.domain(op)
    axis = kernel.axis if isinstance(kernel, nn.Map) else None
    groups = _group_map_axes([shape_of(value) for value in op.inputs], domain, axis)

    def regrouped(value: SSAValue) -> SSAValue:
        tensor = Tensor.of(value)
        varying = {a for g in groups if any(tensor.shape[k] > 1 for k in g) for a in g}
        shape = tuple(size if a in varying else 1 for a, size in enumerate(domain))
        takes = tuple(np.arange(n) % own for n, own in zip(shape, tensor.shape, strict=True))
        repeated = replace(Part.whole(value), takes=takes)
        full = parts.assemble(build, [repeated], replace(tensor, shape=shape))
        return build.reshape(full, _grouped(shape, groups))

    if isinstance(kernel, nn.Map) and axis is not None:
        kernel = replace(kernel, axis=groups.index((axis,)) + RANK - len(groups))
    result = op.tensor.with_shape(_grouped(op.tensor.shape, groups))
    value = build.op(kernel, [regrouped(x) for x in op.inputs], result, op.origin)
    return build.reshape(value, op.tensor.shape)


def _transpose_in_steps(value: SSAValue, axes: Axes, build: Builder) -> SSAValue:
    """A transposition of any rank, as some of rank 4 that keep their first axis."""
    shape, axes = strides.as_transposition(strides.transposed(shape_of(value), axes))
    if len(axes) < RANK or (len(axes) == RANK and axes[0] == 0):
        added = RANK - len(axes)
        padded = (*range(added), *(axis + added for axis in axes))
        return build.transpose(build.reshape(value, _device_shape(shape)), padded)
    order = list(range(len(axes)))
    for place, wanted in enumerate(axes):
        start = end = order.index(wanted)
        if start > place:
            while end < len(order) and order[end] == axes[place + end - start]:
                end += 1
            blocks = order[:place], order[place:start], order[start:end], order[end:]
            folded = tuple(prod(shape[axis] for axis in block) for block in blocks)
            value = build.transpose(build.reshape(value, folded), (0, 2, 1, 3))
            order = [*blocks[0], *blocks[2], *blocks[1], *blocks[3]]
    return value


def _group_move_axes(found: Sequence[Part], shape: Shape) -> Groups:
    """At most four groups, such that merging adds few runs, and spares the last axis."""
    touched = {axis for part in found for axis in part.touched}

    def penalty(index: int) -> tuple[int, bool]:
        outer, inner = groups[index : index + 2]
        repeats = prod(shape[axis] for axis in outer)
        if touched.isdisjoint(inner):
            is_free = touched.isdisjoint(outer) or prod(shape[axis] for axis in inner) == 1
            repeats = 1 if is_free else repeats
        return repeats, index == len(groups) - 2

    groups: Groups = [(axis,) for axis in range(len(shape))]
    while len(groups) > RANK:
        groups = _join(groups, min(range(len(groups) - 1), key=penalty))
    return [()] * (RANK - len(groups)) + groups


@rule(nn.Move)
def legalize_move(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    if _is_legal(op):
        return None
    shape = op.tensor.shape
    if found := transposition_of(op.result):
        return build.reshape(_transpose_in_steps(*found, build), shape)
    old = parts.of(op)
    groups = _group_move_axes(old, shape)
    new = [
        Part(
            build.reshape(
                _transpose_in_steps(part.source, part.axes, build), _grouped(part.extents, groups)
            ),
            tuple(range(RANK)),
            tuple(part.merged_take(group) for group in groups),
        )
        for part in old
    ]
    result = op.tensor.with_shape(_grouped(shape, groups))
    return build.reshape(parts.assemble(build, new, result, kernel.fill, op.origin), shape)


@rule(*POINTWISE, nn.Move)
def adopt_shape(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    """Works under the shape that the leading operand is stored in, so that reshapes cancel."""
    lead = op.inputs[leader(op)]
    stored = shape_of(reshape_source(lead))
    if len(stored) != RANK:
        return None
    axis = kernel.axis if isinstance(kernel, nn.Map) else None
    if axis is not None and matching_axis(shape_of(lead), axis, stored) == 0:
        return None
    value = below_reshape(op, lead, build)
    return value and build.reshape(value, op.tensor.shape)


def _legalize_arguments(boundary: Boundary) -> None:
    for index, argument in enumerate(boundary.arguments):
        reshapes = [user for user in users(argument) if isinstance(user, nn.KernelOp)]
        wanted = {user.tensor.shape for user in reshapes}
        if len(wanted) == 1 and all(isinstance(user.kernel, nn.Reshape) for user in reshapes):
            shape = _device_shape(wanted.pop())
        else:
            shape = _device_shape(shape_of(argument))
        if shape != shape_of(argument):
            boundary.reshape_argument(index, shape)


def _legalize_results(boundary: Boundary) -> None:
    """Gives each result rank 4, and an op of its own."""
    build = Builder(PatternRewriter(boundary.exit))
    for index in range(len(boundary.exit.operands)):
        source = reshape_source(boundary.exit.operands[index])
        value = build.reshape(source, _device_shape(shape_of(source)))
        is_made = producer(value, nn.Kernel) and not producer(value, nn.Constant)
        if not is_made or value in boundary.exit.operands[:index]:
            value = build.op(moves.select(shape_of(value), {}), [value], Tensor.of(value))
        boundary.set_result(index, value)


def _name_helpers(segment: func.FuncOp) -> None:
    """Has each op that stands for no node go by a neighbour's, in reports and messages."""
    ops = [op for op in segment.body.ops if isinstance(op, nn.KernelOp) and op.inputs]
    for op in (*reversed(ops), *ops):
        if not op.origin.nodes:
            near = (*users(op.result), *(value.owner for value in op.inputs))
            annotate(
                op, [n for o in near if isinstance(o, nn.KernelOp) for n in o.origin.nodes][:1]
            )


def _legalize(module: ModuleOp) -> None:
    canonicalize.simplify(module, canonicalize.reshape_instead, pad_in_conv)
    for boundary in boundaries(module):
        _legalize_arguments(boundary)
    apply_rules(module, adopt_shape, legalize_map, legalize_move, once=True)
    apply_rules(module, fold_reshapes, erase_dead=True)
    for boundary in boundaries(module):
        _legalize_results(boundary)
        _name_helpers(boundary.segment)


def _outline(module: ModuleOp) -> Counter[tuple[str, tuple[Shape, ...]]]:
    ops = (op for segment in nn_segments(module) for op in segment.body.block.ops)
    return Counter((op.name, tuple(map(shape_of, op.operands))) for op in ops)


@dataclass(frozen=True)
class Legalize(ModulePass):
    """Brings a graph to the form that tiling takes, without changing any value.

    Every tensor gets rank 4. No move permutes the first axis, and no map reduces it. Each result
    is a value of its own, made by an op that is not a constant.

    An op takes the shape that its operand is stored in where it can, so few reshapes remain.
    Otherwise it gains leading axes, or merges some. The last axis stays last, as does the order of
    a sum. A transposition of high rank becomes several.
    """

    name = "nn-legalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        # One round makes a graph legal. A further one may save a reshape, and once none does,
        # running the pass again changes nothing.
        for _ in range(MAX_ROUNDS):
            before = _outline(op)
            _legalize(op)
            if _outline(op) == before:
                break
