"""What the lowerings to other formats share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.manifest import Port
from ..dialects.nn.rewriting import users
from ..dialects.windows import Window

T = TypeVar("T")
Margins = Sequence[tuple[int, int]]

WAY_OUT = "end the model before it with --outputs"


class Unsupported(Exception):
    """Says what an op does that a format cannot. The lowering adds the node."""

    def __init__(self, cause: str, way_out: str = WAY_OUT) -> None:
        self.cause, self.way_out = cause, way_out


def with_node(op: nn.KernelOp) -> nn.KernelOp:
    """A constant, or a conversion that the compiler added, goes by its reader."""
    reader = next((x for x in users(op.result) if isinstance(x, nn.KernelOp)), None)
    return op if op.origin.nodes or not reader else with_node(reader)


def host_grid(port: Port, grid: nn.Quantization) -> nn.Quantization | None:
    """That on which a tensor of 8 bits holds the real values that the layers see, if one does."""
    if port.tensor.dtype not in ("int8", "uint8") or np.ptp(port.scale) or np.ptp(port.offset):
        return None
    zero_point = (grid.zero_point - port.offset[0]) * port.scale[0]
    whole, bounds = round(zero_point), np.iinfo(port.tensor.dtype)
    fits = abs(zero_point - whole) < 1e-3 and bounds.min <= whole <= bounds.max
    return (
        nn.Quantization(grid.scale / port.scale[0], whole) if fits and port.scale[0] > 0 else None
    )


def window_margins(window: Window, source: Sequence[int], result: Sequence[int]) -> Margins:
    """Of NHWC shapes. Where the last window ends before the input does, the second is negative."""
    return [
        (before, window.extent(axis, result[1 + axis]) - before - source[1 + axis])
        for axis, before in enumerate(window.pad)
    ]


def as_range(take: Array) -> range | None:
    step = int(take[1] - take[0]) if len(take) > 1 else 1
    is_even = step and take.min() >= 0 and (np.diff(take) == step).all()
    return range(int(take[0]), int(take[-1]) + step, step) if is_even else None


def takes_of(piece: nn.Piece, shape: Sequence[int]) -> tuple[Array, ...]:
    takes = tuple(np.full(size, -1) for size in shape)
    for axis, take in enumerate(takes):
        np.put(take, *piece.positions(axis))
    return takes


@dataclass(frozen=True)
class Part(Generic[T]):
    """Along each axis, position `i` of a result takes `takes[axis][i]` of `source`; -1 is none."""

    source: T
    takes: tuple[Array, ...]

    def at(self, axis: int, positions: Array | slice) -> "Part[T]":
        takes = (take[positions] if a == axis else take for a, take in enumerate(self.takes))
        return replace(self, takes=tuple(takes))


@dataclass(frozen=True)
class Assembler(Generic[T]):
    """Spells any rearrangement in a format's four steps. `select` picks along one axis."""

    pad: Callable[[T, Margins], T]
    take: Callable[[Part[T]], T]
    join: Callable[[Sequence[T], int], T]
    select: Callable[[T, int, Array], T]

    def assemble(self, parts: Sequence[Part[T]]) -> T:
        """Joins the parts along the axis that cuts the fewest of them, and each side in turn."""
        covers = [np.stack(takes) >= 0 for takes in zip(*(p.takes for p in parts), strict=True)]
        ends = [np.flatnonzero(cover.any(0))[[0, -1]].tolist() for cover in covers]
        margins = [(a, cover.shape[1] - 1 - b) for (a, b), cover in zip(ends, covers, strict=True)]
        if np.any(margins):
            for axis, (first, last) in enumerate(ends):
                parts = [part.at(axis, slice(first, last + 1)) for part in parts]
            return self.pad(self.assemble(parts), margins)
        if len(parts) == 1:
            return self.take(parts[0])
        # Positions that the same parts cover go together.
        kinds = [np.unique(cover.T, axis=0) for cover in covers]
        cutting = (a for a, kind in enumerate(kinds) if kind.any(1).sum() > 1)
        axis = min(cutting, key=lambda a: kinds[a].sum())
        groups = [np.flatnonzero((k == covers[axis].T).all(1)) for k in kinds[axis] if k.any()]
        groups.sort(key=lambda positions: positions[0])
        sides = [
            self.assemble([p.at(axis, at) for p in parts if p.takes[axis][at[0]] >= 0])
            for at in groups
        ]
        order, placed = np.full(covers[axis].shape[1], -1), np.concatenate(groups)
        order[placed] = np.arange(len(placed))
        return self.select(self.join(sides, axis), axis, order)
