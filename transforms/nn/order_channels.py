"""Reorders channels, so that shuffles disappear into the weights of convolutions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.nn.rewriting import Builder, constant_of, nn_segments, shape_of, users
from . import parts
from .fold_moves import with_outputs
from .parts import Part


def cells_of(channels: int, groups: Iterable[int]) -> Array:
    """A rising number for each channel, which changes wherever some convolution's group does."""
    return np.sum([np.arange(channels) * count // channels for count in {1, *groups}], axis=0)


@dataclass(eq=False)
class Web:
    """Values that must keep their channels in one order, and whether that order is given."""

    values: dict[SSAValue, None] = field(default_factory=dict[SSAValue, None])
    is_fixed: bool = False

    @property
    def ops(self) -> list[nn.KernelOp]:
        near = (op for value in self.values for op in (value.owner, *users(value)))
        return [op for op in dict.fromkeys(near) if isinstance(op, nn.KernelOp)]

    @property
    def groups(self) -> dict[nn.KernelOp, int]:
        """The convolutions that keep each channel within its group, and their numbers of groups."""
        convs = ((op, op.kernel) for op in self.ops if isinstance(op.kernel, nn.Conv))
        return {op: conv.groups for op, conv in convs if conv.groups > 1 and not conv.is_depthwise}

    @cached_property
    def cells(self) -> Array:
        return cells_of(shape_of(next(iter(self.values)))[-1], self.groups.values())

    def allowed(self, order: Array) -> Array:
        """The same order within each cell."""
        return order[np.argsort(self.cells[order], kind="stable")]


def picks_channels(op: nn.KernelOp) -> bool:
    if not isinstance(op.kernel, nn.Move):
        return False
    channels = op.tensor.shape[-1]
    return any(shape_of(value)[-1] != channels for value in op.inputs) or any(
        piece.runs[-1] != nn.moves.whole(channels) for piece in op.kernel.pieces
    )


def _tied_operands(op: Operation) -> list[SSAValue] | None:
    """The operands whose order the result shares; `op` can adapt to any order of the others.

    None if `op` can adapt to nothing.
    """
    if not isinstance(op, nn.KernelOp) or op.tensor.dtype is not DType.F32 or not op.tensor.shape:
        return None
    operands, shape = list(op.inputs), op.tensor.shape
    match op.kernel:
        case nn.Conv(is_depthwise=True) | nn.Pool():
            return operands
        case nn.Conv(groups=groups) if groups == 1 or not FIRST_GRAPH.get():
            return operands[1:]
        case nn.Map(axis=axis) if axis != len(shape) - 1:
            return [value for value in operands if shape_of(value)[-1] == shape[-1]]
        case nn.Reshape() if shape_of(operands[0])[-1:] == shape[-1:]:
            return operands
        case nn.Move() if not any(part.permutes for part in parts.of(op)):
            return [] if picks_channels(op) else operands
        case _:
            return None


def find_webs(block: Block) -> dict[SSAValue, Web]:
    webs: dict[SSAValue, Web] = {x: Web({x: None}, is_fixed=True) for x in block.args}
    for op in block.ops:
        webs |= {result: Web({result: None}) for result in op.results}
        if (tied := _tied_operands(op)) is None:
            for value in (*op.operands, *op.results):
                webs[value].is_fixed = True
            continue
        for value in tied:
            small, large = sorted((webs[value], webs[op.results[0]]), key=lambda w: len(w.values))
            if small is not large and constant_of(value) is None:
                large.values |= small.values
                large.is_fixed |= small.is_fixed
                webs |= dict.fromkeys(small.values, large)
    return webs


def _reordered(move: nn.KernelOp, found: list[Part], web: Web, order: Array) -> list[Part]:
    """The parts of `move` once channel `i` of `web` is what was channel `order[i]`."""
    places = np.append(np.argsort(order), -1)  # nothing, at -1, stays nothing
    reordered: list[Part] = []
    for part in found:
        take = places[part.takes[-1]] if part.source in web.values else part.takes[-1]
        reordered.append(part.with_channels(take[order] if move.result in web.values else take))
    return reordered


def _orders(web: Web, moves: dict[nn.KernelOp, list[Part]]) -> Iterator[Array]:
    """The present order, that of each move that writes `web`, and one for all that read it."""
    channels = shape_of(next(iter(web.values)))[-1]
    yield np.arange(channels)
    wanted: list[Array] = []
    for move, found in moves.items():
        if move.result in web.values:
            keys = [np.where(p.takes[-1] < 0, np.inf, p.takes[-1]) for p in reversed(found)]
            yield np.lexsort(keys)
        for part in found:
            if part.source in web.values:
                at = np.flatnonzero(part.takes[-1] >= 0)
                wanted.append(np.full(channels, np.inf))
                wanted[-1][part.takes[-1][at]] = at
    if wanted:
        yield np.lexsort([*wanted[::-1], *np.isinf(wanted[::-1])])


def _best_order(web: Web, webs: dict[SSAValue, Web]) -> Array | None:
    moves = {
        op: [p for p in parts.of(op) if op.result in web.values or p.source in web.values]
        for op in web.ops
        if picks_channels(op)
    }

    def runs(order: Array) -> int:
        total = 0
        for move, found in moves.items():
            # A web further on has its turn later, and will follow what it is made from.
            later = webs[move.result]
            for part in _reordered(move, found, web, order):
                take = part.takes[-1]
                if later is not web and not later.is_fixed:
                    take = take[later.allowed(np.argsort(take))]
                total += prod(part.counts[:-1]) * len(parts.stretches(take))
        return total

    best = min(map(web.allowed, _orders(web, moves)), key=runs)
    return best if (np.diff(best) < 0).any() else None


def _reorder(op: nn.KernelOp, web: Web, order: Array) -> None:
    """Adapts `op`, in place, to the new `order` of the channels of `web`."""
    kernel, inputs, tied = op.kernel, list(op.inputs), _tied_operands(op) or []
    build = Builder(PatternRewriter(op))
    if isinstance(kernel, nn.Move) and picks_channels(op):
        kernel, inputs = parts.to_move(_reordered(op, parts.of(op), web, order), kernel.fill)
    if isinstance(kernel, nn.Conv) and not kernel.is_depthwise and op.inputs[0] in web.values:
        shares = zip(*(np.split(x, kernel.groups) for x in (kernel.weights, order)), strict=True)
        weights = [own.take(take % len(take), -1) for own, take in shares]
        kernel = replace(kernel, weights=np.concatenate(weights))
    if op.result in web.values:
        if isinstance(kernel, nn.Conv):
            kernel = with_outputs(kernel, order)
        for index, value in enumerate(inputs):
            if value in tied and (known := constant_of(value)) is not None:
                inputs[index] = build.constant(known.take(order, -1), value)
    build.assign(op, kernel, inputs)


@dataclass(frozen=True)
class OrderChannels(ModulePass):
    """Reorders the channels of float tensors, so that moves between them have few, long runs.

    A dense convolution reads and writes its channels in any order, for the price of permuting its
    weights. Depthwise convolutions, pools and maps pass an order on. So a shuffle between such ops
    disappears, and a strided gather becomes a slice. A grouped convolution takes any order within
    each group, so a shuffle between two moves whole blocks. Arguments and results keep their order.
    """

    name = "nn-order-channels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            webs = find_webs(segment.body.block)
            for web in dict.fromkeys(webs.values()):
                if not web.is_fixed and (order := _best_order(web, webs)) is not None:
                    for member in web.ops:
                        _reorder(member, web, order)
