"""Simplifies `nn` graphs: dead and repeated ops, constants, copies, and moves of moves."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import Primitive
from ...dialects.windows import Window
from . import bodies, parts, strides
from .parts import Part
from .rewriting import (
    Builder,
    apply_rules,
    constant_of,
    producer,
    reshape_source,
    rule,
    shape_of,
    transposition_of,
    users,
)

MAX_FAN = 24  # bounds the work of composing a move with many users or pieces


class EraseDead(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, nn.KernelOp) and not op.result.uses:
            Builder(rewriter).erase_unused([op])


@rule(nn.Kernel)
def fold_constants(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    known: list[Array] = []
    for value in op.inputs:
        if (array := constant_of(value)) is None:
            return None
        known.append(array)
    if not known:
        return None
    return build.op(nn.Constant(np.array(kernel.evaluate(known, op.tensor))), [], op.tensor)


def _same(a: object, b: object) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(np.asarray(a), np.asarray(b))
    return a == b


@dataclass
class ReuseTwins(RewritePattern):
    """Of two ops that compute the same, the later one gives way."""

    seen: dict[Hashable, list[nn.KernelOp]] = field(
        default_factory=dict[Hashable, list[nn.KernelOp]]
    )

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not isinstance(op, nn.KernelOp) or not op.inputs:
            return
        fields, inputs = vars(op.kernel).values(), tuple(op.inputs)
        numbers = tuple(value for value in fields if not isinstance(value, np.ndarray))
        alike = self.seen.setdefault(
            (op.name, inputs, replace(op.tensor, layout=None), numbers), []
        )
        for twin in alike:
            if (
                twin is not op
                and twin.parent
                and tuple(twin.inputs) == inputs
                and all(map(_same, fields, vars(twin.kernel).values()))
                and twin.is_before_in_block(op)
            ):
                Builder(rewriter).commit(op, twin.result)
                return
        alike.append(op)


@rule(nn.Reshape)
def fold_reshapes(op: nn.KernelOp, kernel: nn.Reshape, build: Builder) -> SSAValue | None:
    source = reshape_source(op.result)
    if source is op.inputs[0] and shape_of(source) != op.tensor.shape:
        return None
    return build.reshape(op.inputs[0], op.tensor.shape)


@rule(nn.Move)
def drop_copy(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    source, axes = transposition_of(op.result) or (None, ())
    return source if axes == tuple(range(len(axes))) else None


@rule(nn.Pool)
def drop_unit_pool(op: nn.KernelOp, kernel: nn.Pool, build: Builder) -> SSAValue | None:
    keeps_type = replace(nn.Tensor.of(op.inputs[0]), layout=op.tensor.layout) == op.tensor
    return op.inputs[0] if keeps_type and kernel == nn.Pool(kernel.kind, Window()) else None


@rule(nn.Move)
def reshape_instead(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    """A transposition that moves only axes of size 1 is a reshape."""
    found = transposition_of(op.result)
    if found and len(strides.transposed(shape_of(found[0]), found[1])) <= 1:
        return build.reshape(found[0], op.tensor.shape)
    return None


def _composed(outer: Operation, inner: nn.KernelOp) -> tuple[list[Part], float] | None:
    """The parts and fill of `outer` if it reads past `inner`. A move has only one fill."""
    assert isinstance(inner.kernel, nn.Move)
    if not (isinstance(outer, nn.KernelOp) and isinstance(outer.kernel, nn.Move)):
        return None
    own, earlier = parts.of(outer), parts.of(inner)
    fills = [
        kernel.fill
        for kernel, found in ((outer.kernel, own), (inner.kernel, earlier))
        if not parts.cover(found)
    ]
    if len(set(fills)) > 1:
        return None
    found: list[Part] = []
    for part in own:
        found += parts.compose(part, earlier) if part.source is inner.result else [part]
    return parts.merged(found), fills[0] if fills else 0.0


def _is_worth_composing(outer: nn.KernelOp, inner: nn.KernelOp) -> bool:
    """Whether `outer` loses nothing by reading past `inner`, or all users together do not."""
    if not (composed := _composed(outer, inner)):
        return False
    own = parts.of(outer)
    if all(measure(composed[0]) <= measure(own) for measure in (len, parts.accesses, parts.cost)):
        return True
    readers = users(inner.result)
    if max(len(readers), len(composed[0])) > MAX_FAN:
        return False
    after = [found[0] for user in readers if (found := _composed(user, inner))]
    if len(after) < len(readers):
        return False
    before = [parts.of(op) for op in (inner, *readers) if isinstance(op, nn.KernelOp)]
    # nn-order-channels makes moves along the channels cheap, but sees no further than one.
    if all(part.only_picks_channels for found in before for part in found):
        return True
    return sum(map(parts.cost, after)) <= sum(map(parts.cost, before))


@rule(nn.Move)
def compose_moves(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    for value in op.inputs:
        if (first := transposition_of(value)) and (second := transposition_of(op.result)):
            return build.transpose(first[0], tuple(first[1][axis] for axis in second[1]))
        inner = producer(value, nn.Move)
        if inner and _is_worth_composing(op, inner) and (composed := _composed(op, inner)):
            return build.move(composed[0], op.tensor, composed[1], op.origin)
    return None


def _unrepeated(value: SSAValue) -> SSAValue:
    """`value`, or what it is a broadcast of."""
    if (op := producer(value, nn.Move)) and len(op.inputs) == 1:
        source, shape = op.inputs[0], op.tensor.shape
        fits = all(size in (1, n) for size, n in zip(shape_of(source), shape, strict=True))
        if fits and op.kernel == nn.moves.broadcast(shape_of(source), shape):
            return source
    return value


@rule(nn.Map)
def broadcast_last(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """A map broadcasts its operands itself. What it still leaves small is repeated afterwards."""
    operands = [_unrepeated(value) for value in op.inputs]
    if kernel.axis is not None or operands == list(op.inputs):
        return None
    shape = tuple(map(min, map(max, zip(*map(shape_of, operands), strict=True)), op.tensor.shape))
    small = build.op(kernel, operands, replace(op.tensor, shape=shape), op.origin)
    if shape == op.tensor.shape:
        return small
    return build.op(nn.moves.broadcast(shape, op.tensor.shape), [small], op.tensor)


@rule(nn.Map)
def tidy_map(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    if kernel.axis is not None and bodies.domain(op)[kernel.axis] == 1:
        flat = replace(kernel, body=bodies.without_reductions(kernel.body), axis=None)
        return build.op(flat, op.inputs, op.tensor, op.origin)
    if not bodies.is_plain(op):
        return None
    tidy, operands = bodies.join([op])
    if not operands:
        return None
    is_copy = [term.primitive for term in tidy.body] == [Primitive.INPUT]
    if is_copy and op.tensor.quantization is None:
        return operands[0]
    if len(operands) == len(op.inputs) and len(tidy.body) == len(kernel.body):
        return None
    return build.op(tidy, operands, op.tensor, op.origin)


def rules() -> list[RewritePattern]:
    folds = [fold_constants, fold_reshapes, drop_copy, drop_unit_pool, compose_moves, tidy_map]
    return [EraseDead(), *folds, ReuseTwins()]


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    """Simplifies a graph, float or quantized, without changing any value.

    Dead and repeated ops go, and so do copies. Ops on constants become constants, and a map's
    scalar operands become terms of its body. A reshape of a reshape is one reshape. A move of a
    move is one move, unless that would copy more than the two do.
    """

    name = "nn-canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, *rules())
