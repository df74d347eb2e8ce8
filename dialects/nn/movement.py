"""The kernels that rearrange values and compute nothing. `moves` builds the common ones."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import Self

import numpy as np
from xdsl.parser import AttrParser

from ..arithmetic import Array
from .kernels import Kernel
from .tensors import Shape, Tensor, require


@dataclass(frozen=True)
class Run:
    """Along one axis, `count` outputs from `at` take the inputs `start`, `start + step`, ...

    Each input is taken `repeat` times before the next. A run prints as its count and what else
    is not the default: `12 at 4 start 1 step 2`.
    """

    at: int
    count: int
    start: int = 0
    step: int = 1
    repeat: int = 1

    def indices(self) -> Array:
        return self.start + self.step * (np.arange(self.count) // self.repeat)

    def __str__(self) -> str:
        plain = vars(Run(0, self.count))
        rest = (f" {name} {value}" for name, value in vars(self).items() if value != plain[name])
        return f"{self.count}{''.join(rest)}"

    @classmethod
    def parse(cls, parser: AttrParser) -> Self:
        values = {"at": 0, "count": parser.parse_integer(allow_boolean=False)}
        for name in ("at", "start", "step", "repeat"):
            if parser.parse_optional_keyword(name):
                values[name] = parser.parse_integer(allow_boolean=False)
        return cls(**values)


class Walk:
    """The runs of one axis, such that a look-up or a hash does not take longer for many."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs = sorted(runs, key=lambda run: run.at)
        self._starts = [run.at for run in self._runs]
        self._ends = [run.at + run.count for run in self._runs]

    def between(self, low: int, high: int) -> list[Run]:
        """Those that give any of the outputs from `low` up to `high`."""
        return self._runs[bisect_right(self._ends, low) : bisect_left(self._starts, high)]


_walk = lru_cache(maxsize=1024)(Walk)  # equal axes then share what is cached for a walk


@dataclass(frozen=True)
class Piece:
    """The part of a move's result that comes from one operand.

    Result axis `a` walks the operand's axis `axes[a]` as `runs[a]` say. The piece is every
    combination of one position from each axis.
    """

    operand: int
    axes: tuple[int, ...]
    runs: tuple[tuple[Run, ...], ...]

    @cached_property
    def walks(self) -> tuple[Walk, ...]:
        return tuple(map(_walk, self.runs))

    def positions(self, axis: int) -> tuple[Array, Array]:
        """Result positions along `axis`, and the operand positions that they take."""
        runs = self.runs[axis]
        return (
            np.concatenate([np.arange(run.at, run.at + run.count) for run in runs]),
            np.concatenate([run.indices() for run in runs]),
        )

    def boxes(self) -> tuple[tuple[slice, ...], tuple[slice, ...]] | None:
        """The same as slices of all axes, if each is one run that goes forwards."""
        runs = [run for run, *others in self.runs if not others and run.repeat == 1 <= run.step]
        at = tuple(slice(run.at, run.at + run.count) for run in runs)
        taken = tuple(slice(run.start, run.start + run.count * run.step, run.step) for run in runs)
        return (at, taken) if len(runs) == len(self.runs) else None


def _require_one_grid(operands: Sequence[Tensor], result: Tensor) -> None:
    require(
        all(x.rescale == result.rescale for x in operands),
        "codes are only copied, so operands need the result's scale and zero point",
    )


@dataclass(frozen=True)
class Move(Kernel):
    """Rearranges values: transposes, slices, joins, pads, gathers, repeats and layout changes.

    Pieces do not overlap. What they leave uncovered is `fill`, a stored value rather than a real
    one. Operands have the result's rank and element type.
    """

    mnemonic = "move"
    pieces: tuple[Piece, ...]
    fill: float = 0.0

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        rank = len(result.shape)
        require(
            all((len(x.shape), x.dtype) == (rank, result.dtype) for x in operands),
            "operands need the result's rank and element type",
        )
        _require_one_grid(operands, result)
        require(
            all(
                piece.axes != tuple(range(rank))
                or len({operands[piece.operand].layout, result.layout} - {None}) < 2
                for piece in self.pieces
                if 0 <= piece.operand < len(operands)
            ),
            "only a move that permutes axes changes the layout",
        )
        require(
            operands and {piece.operand for piece in self.pieces} == set(range(len(operands))),
            "each piece names an operand, and each operand has a piece",
        )
        for piece in self.pieces:
            require(
                sorted(piece.axes) == list(range(rank)) and len(piece.runs) == rank,
                "a piece needs a permutation of the axes, and runs for each",
            )
            for size, axis, runs in zip(result.shape, piece.axes, piece.runs, strict=True):
                require(runs and all(min(r.count, r.repeat) >= 1 for r in runs), "a run is empty")
                for run in runs:
                    ends = (run.start, run.start + run.step * ((run.count - 1) // run.repeat))
                    require(
                        0 <= min(ends) <= max(ends) < operands[piece.operand].shape[axis]
                        and 0 <= run.at <= size - run.count,
                        "a run is out of bounds",
                    )
        require(not self._overlaps(result.shape), "pieces, and the runs of one, must not overlap")

    def covers(self, result: Tensor) -> bool:
        """Whether the pieces leave nothing to fill."""
        sizes = (prod(sum(run.count for run in runs) for runs in p.runs) for p in self.pieces)
        return sum(sizes) >= result.size

    def _overlaps(self, shape: Shape) -> bool:
        meet = ~np.eye(len(self.pieces), dtype=bool)
        for axis, size in enumerate(shape):
            filled = np.zeros((len(self.pieces), size), np.float32)
            for row, piece in zip(filled, self.pieces, strict=True):
                for run in piece.runs[axis]:
                    row[run.at : run.at + run.count] += 1
            if filled.max() > 1:
                return True
            meet &= filled @ filled.T > 0
        return bool(meet.any())

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        moved = np.empty(result.shape, result.dtype.numpy)
        if not self.covers(result):
            moved[...] = np.full((), self.fill, moved.dtype)
        for piece in self.pieces:
            values = operands[piece.operand].transpose(piece.axes)
            if boxes := piece.boxes():
                moved[boxes[0]] = values[boxes[1]]
                continue
            places: list[Array] = []
            for axis in range(values.ndim):
                at, taken = piece.positions(axis)
                places.append(at)
                if not np.array_equal(taken, range(values.shape[axis])):
                    values = values.take(taken, axis)
            spans = tuple(slice(at[0], at[-1] + 1) for at in places)
            solid = all((np.diff(at) == 1).all() for at in places)
            moved[spans if solid else np.ix_(*places)] = values
        return moved


@dataclass(frozen=True)
class Reshape(Kernel):
    """The same values in the same order, under the result's shape."""

    mnemonic = "reshape"

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(
            [(x.size, x.dtype) for x in operands] == [(result.size, result.dtype)],
            "the size and element type must not change",
        )
        _require_one_grid(operands, result)

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return operands[0].reshape(result.shape)


@dataclass(frozen=True)
class Stack(Kernel):
    """The values of each operand after those of the last, under the result's shape.

    With `channels`, that holds within each pixel.
    """

    mnemonic = "stack"
    channels: bool = False

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(
            sum(x.size for x in operands) == result.size
            and all(x.dtype is result.dtype for x in operands),
            "operands need the result's element type and, together, its size",
        )
        require(
            not self.channels or all(x.shape[:-1] == result.shape[:-1] for x in operands),
            "operands may differ from the result only in their channels",
        )
        _require_one_grid(operands, result)

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return np.concatenate(operands, axis=-1 if self.channels else None).reshape(result.shape)
