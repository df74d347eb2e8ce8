"""Moves as index maps, which compose exactly and have a cost.

A `Part` is a move's piece with its runs spelled out, and with its operand at hand.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn import Shape, Tensor, moves
from ...dialects.nn.rewriting import Axes, Builder, lanes_of


def inverse(axes: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


@dataclass(frozen=True, eq=False)
class Part:
    """Position `i` of result axis `a` takes position `takes[a][i]` of the source's axis `axes[a]`.

    A position of -1 takes nothing.
    """

    source: SSAValue
    axes: Axes
    takes: tuple[Array, ...]

    @staticmethod
    def whole(source: SSAValue) -> "Part":
        shape = Tensor.of(source).shape
        return Part(source, tuple(range(len(shape))), tuple(map(np.arange, shape)))

    @cached_property
    def extents(self) -> Shape:
        """The source's size along each result axis."""
        shape = Tensor.of(self.source).shape
        return tuple(shape[axis] for axis in self.axes)

    @cached_property
    def touched(self) -> Axes:
        """The result axes that are anything but a whole source axis in order."""
        return tuple(
            axis
            for axis, (take, extent) in enumerate(zip(self.takes, self.extents, strict=True))
            if len(take) != extent or (take != np.arange(extent)).any()
        )

    @property
    def permutes(self) -> bool:
        return self.axes != tuple(range(len(self.axes)))

    @property
    def only_picks_channels(self) -> bool:
        return not self.permutes and self.touched in ((), (len(self.axes) - 1,))

    @cached_property
    def counts(self) -> Shape:
        """How many positions it fills along each result axis."""
        return tuple(int(np.count_nonzero(take >= 0)) for take in self.takes)

    def with_channels(self, take: Array) -> "Part":
        return replace(self, takes=(*self.takes[:-1], take))

    def merged_take(self, axes: Sequence[int]) -> Array:
        """What it takes along neighbouring `axes`, once they are one."""
        merged = np.array([0])
        for axis in axes:
            outer, inner = merged[:, None], self.takes[axis]
            merged = np.where((outer < 0) | (inner < 0), -1, outer * self.extents[axis] + inner)
            merged = merged.ravel()
        return merged

    @cached_property
    def accesses(self) -> int:
        """How many contiguous runs of up to the back end's `lanes` copy it."""
        shape, inner, lanes = Tensor.of(self.source).shape, 1, lanes_of(self.source)
        for axis in reversed(range(len(shape))):
            outer = prod(self.counts[:axis])
            if self.extents[axis] > 1 and prod(shape[self.axes[axis] + 1 :]) != inner:
                return outer * self.counts[axis] * -(-inner // lanes)
            if axis in self.touched:
                return outer * int((-(-stretches(self.takes[axis]) * inner // lanes)).sum())
            inner *= self.extents[axis]
        return -(-inner // lanes)


def stretches(take: Array) -> Array:
    """The lengths of the stretches in which neighbours take neighbours."""
    at = np.flatnonzero(take >= 0)
    taken = take[at]
    breaks = np.flatnonzero((at[1:] - at[:-1] != 1) | (taken[1:] - taken[:-1] != 1)) + 1
    edges = np.concatenate([[0], breaks, [len(at)]])
    return edges[1:] - edges[:-1]


def of(op: nn.KernelOp) -> list[Part]:
    """The parts of an `nn.move`. The op keeps them, with all that they have worked out."""
    kernel = op.kernel
    assert isinstance(kernel, nn.Move)
    state, memo = (kernel, op.inputs, op.tensor.shape), vars(op).get("parts")
    if not memo or memo[0] != state:
        memo = vars(op)["parts"] = state, [_part(piece, *state[1:]) for piece in kernel.pieces]
    return list(memo[1])


def _part(piece: nn.Piece, sources: Sequence[SSAValue], shape: Shape) -> Part:
    takes = tuple(np.full(size, -1) for size in shape)
    for take, runs in zip(takes, piece.runs, strict=True):
        for run in runs:
            take[run.at : run.at + run.count] = run.indices()
    return Part(sources[piece.operand], piece.axes, takes)


def to_move(found: Sequence[Part], fill: float) -> tuple[nn.Move, list[SSAValue]]:
    """The kernel and operands of the move that has these parts."""
    operands = {source: k for k, source in enumerate(dict.fromkeys(p.source for p in found))}
    pieces = tuple(
        nn.Piece(
            operands[part.source],
            part.axes,
            tuple(
                moves.runs_of(take) if axis in part.touched else moves.whole(len(take))
                for axis, take in enumerate(part.takes)
            ),
        )
        for part in found
    )
    return nn.Move(pieces, 0.0 if cover(found) else fill), list(operands)


def cover(found: Sequence[Part]) -> bool:
    """Whether the parts of a move leave nothing to fill."""
    return sum(prod(part.counts) for part in found) == prod(map(len, found[0].takes))


def compose(outer: Part, inner: Sequence[Part]) -> list[Part]:
    """What `outer` takes, when its source is the move that has the parts `inner`."""
    composed = (
        Part(
            part.source,
            tuple(part.axes[axis] for axis in outer.axes),
            tuple(
                np.where(take >= 0, part.takes[axis][take], -1)
                for axis, take in zip(outer.axes, outer.takes, strict=True)
            ),
        )
        for part in inner
    )
    return [part for part in composed if all(part.counts)]


def merged(found: Sequence[Part]) -> list[Part]:
    """Joins neighbouring parts of one source that differ along just one axis."""
    groups: dict[tuple[SSAValue, Axes], list[Part]] = {}
    for part in found:
        group = groups.setdefault((part.source, part.axes), [])
        while group:
            pairs = list(zip(group[-1].takes, part.takes, strict=True))
            if sum(not np.array_equal(*pair) for pair in pairs) != 1:
                break
            part = replace(group.pop(), takes=tuple(np.maximum(*pair) for pair in pairs))
        group.append(part)
    return [part for group in groups.values() for part in group]


def accesses(found: Sequence[Part]) -> int:
    return sum(part.accesses for part in found)


def cost(found: Sequence[Part]) -> int:
    """The accesses of a move. One that only joins and slices channels is an address offset."""
    if all(p.only_picks_channels and len(stretches(p.takes[-1])) == 1 for p in found):
        return 0
    return accesses(found)


def assemble(
    build: Builder,
    found: Sequence[Part],
    result: nn.Tensor,
    fill: float = 0.0,
    origin: nn.Origin = nn.Origin(),
) -> SSAValue:
    """The simplest op that puts `found` together, or none if they are one whole tensor."""
    found = merged(found)
    if not found:
        return build.op(nn.Constant(np.full(result.shape, fill, result.dtype.numpy)), [], result)
    if found[0].touched == () and not found[0].permutes:
        return found[0].source
    return build.op(*to_move(found, fill), result, origin)
