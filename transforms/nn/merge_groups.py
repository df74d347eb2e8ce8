"""Gives convolutions fewer, larger groups where that shortens the shuffles beside them."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn.rewriting import Builder, lanes_of, nn_segments
from . import parts
from .order_channels import Web, cells_of, find_webs, picks_channels

RUN_COST = 0.5  # in cycles of the array, beside which a move runs
FEW_PIXELS = 64  # with fewer, a pass waits for its weights

Groups = dict[nn.KernelOp, int]


@dataclass(frozen=True)
class Shuffle:
    """A move that permutes channels, and the grouped convolutions that tie either side's order."""

    op: nn.KernelOp
    take: Array
    sides: tuple[list[nn.KernelOp], ...]

    def cycles(self, groups: Groups) -> float:
        """Once channels are ordered, it moves one block from each cell to each other."""
        size, lanes = len(self.take), lanes_of(self.op.result)
        source, result = (cells_of(size, [groups[op] for op in side]) for side in self.sides)
        if not (source.any() and result.any()):
            return 0
        _, blocks = np.unique(source[self.take] * (result[-1] + 1) + result, return_counts=True)
        return RUN_COST * prod(self.op.tensor.shape[:-1]) * int((-(-blocks // lanes)).sum())


def _shuffles(block: Block) -> list[Shuffle]:
    webs, found = find_webs(block), list[Shuffle]()
    for op in block.ops:
        if isinstance(op, nn.KernelOp) and picks_channels(op):
            part, *others = parts.of(op)
            take = part.takes[-1]
            sides: tuple[Web, ...] = (webs[part.source], webs[op.result])
            permutes = np.array_equal(np.sort(take), np.arange(part.extents[-1]))
            if permutes and not others and not any(web.is_fixed for web in sides):
                found.append(Shuffle(op, take, tuple([*web.groups] for web in sides)))
    return found


def _conv(op: nn.KernelOp) -> nn.Conv:
    assert isinstance(op.kernel, nn.Conv)
    return op.kernel


def _array_cycles(op: nn.KernelOp, groups: int) -> int:
    """Groups that are narrower than the array share its passes."""
    conv, lanes = _conv(op), lanes_of(op.result)
    filters, rows, taps, depth = conv.weights.shape
    width, depth = filters // groups, depth * conv.groups // groups
    together = min(groups, max(1, lanes // width))
    passes = -(-groups // together) * -(-width // lanes) * -(-together * depth // lanes)
    return passes * rows * taps * max(prod(op.tensor.shape[:-1]), FEW_PIXELS)


def _best_groups(shuffles: list[Shuffle]) -> Groups:
    """Changes one convolution at a time, until none gains."""
    beside: dict[nn.KernelOp, list[Shuffle]] = {}
    for shuffle in shuffles:
        for op in dict.fromkeys(op for side in shuffle.sides for op in side):
            beside.setdefault(op, []).append(shuffle)
    groups = {op: _conv(op).groups for op in beside}

    def cycles(op: nn.KernelOp, count: int) -> float:
        tried = groups | {op: count}
        return _array_cycles(op, count) + sum(shuffle.cycles(tried) for shuffle in beside[op])

    while True:
        before = dict(groups)
        for op in beside:
            most = _conv(op).groups
            counts = (groups[op], *(k for k in range(most, 0, -1) if most % k == 0))
            groups[op] = min(counts, key=lambda count: cycles(op, count))
        if groups == before:
            return groups


def _merged(conv: nn.Conv, groups: int) -> nn.Conv:
    """The same convolution, with zeros for the channels that a filter did not read."""
    share, (filters, rows, taps, depth) = conv.groups // groups, conv.weights.shape
    weights = np.zeros((filters, rows, taps, share, depth), conv.weights.dtype)
    each = np.arange(len(weights))
    weights[each, :, :, each * conv.groups // filters % share] = conv.weights
    return replace(conv, weights=weights.reshape(filters, rows, taps, -1), groups=groups)


@dataclass(frozen=True)
class MergeGroups(ModulePass):
    """Merges the groups of float convolutions, where the shuffles beside them gain more by it.

    After `nn-order-channels`, a shuffle from `a` groups to `b` moves `a * b` blocks in each pixel,
    however small they are. With one group on either side it disappears. Merged groups multiply
    zeros, which costs little if they were too thin to fill the array.
    """

    name = "nn-merge-groups"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            for conv, groups in _best_groups(_shuffles(segment.body.block)).items():
                if groups != _conv(conv).groups:
                    kernel = _merged(_conv(conv), groups)
                    Builder(PatternRewriter(conv)).assign(conv, kernel, conv.inputs)
