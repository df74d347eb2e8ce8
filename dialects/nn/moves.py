"""Builds the `Move` kernels of everyday rearrangements."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.typing import ArrayLike

from .movement import Move, Piece, Run
from .tensors import Shape

Runs = tuple[Run, ...]


@lru_cache(maxsize=4096, typed=True)
def whole(size: int, at: int = 0) -> Runs:
    """All of an axis, in order, placed from `at`."""
    return (Run(at, size),)


def runs_of(indices: range | ArrayLike) -> Runs:
    """Few runs in which output `i` takes input `indices[i]`. A negative index takes nothing."""
    if isinstance(indices, range) and min(indices[0], indices[-1]) >= 0:
        return (Run(0, len(indices), indices.start, indices.step if len(indices) > 1 else 1),)
    taken = np.asarray(indices, np.int64)
    gaps = taken[1:] - taken[:-1]
    if gaps.any() and (gaps == gaps[0]).all() and taken.min() >= 0:
        return (Run(0, len(taken), int(taken[0]), int(gaps[0])),)
    edges: list[int] = [0, *(np.flatnonzero(gaps) + 1).tolist()]
    starts: list[int] = taken[edges].tolist()
    runs: list[Run] = []
    for at, end, start in zip(edges, [*edges[1:], len(taken)], starts, strict=True):
        if start < 0:
            continue
        if runs and (last := runs[-1]).at + last.count == at and end - at <= last.repeat:
            steps, unfinished = divmod(last.count, last.repeat)
            step = last.step if steps > 1 else start - last.start
            if not unfinished and start == last.start + step * steps:
                runs[-1] = Run(last.at, end - last.at, last.start, step, last.repeat)
                continue
        runs.append(Run(at, end - at, start, 1, end - at))
    return tuple(runs)


def transpose(shape: Shape, axes: Sequence[int]) -> Move:
    """Result axis `a` is axis `axes[a]` of an operand of `shape`."""
    return Move((Piece(0, tuple(axes), tuple(whole(shape[axis]) for axis in axes)),))


def select(shape: Shape, runs: Mapping[int, Runs], fill: float = 0.0) -> Move:
    """Walks the axes named in `runs` as they say, and keeps the others whole."""
    walks = tuple(runs.get(axis, whole(size)) for axis, size in enumerate(shape))
    return Move((Piece(0, tuple(range(len(shape))), walks),), fill)


def take(shape: Shape, indices: Mapping[int, range | ArrayLike], fill: float = 0.0) -> Move:
    """A slice (give a `range`) or a gather along each axis named in `indices`."""
    return select(shape, {axis: runs_of(taken) for axis, taken in indices.items()}, fill)


def pad(shape: Shape, before: Sequence[int], fill: float = 0.0) -> Move:
    """Padding `before` each axis. The padding after it follows from the result's shape."""
    return select(shape, dict(enumerate(map(whole, shape, before))), fill)


def broadcast(shape: Shape, result: Sequence[int]) -> Move:
    """Repeats each axis of size 1 to its size in `result`."""
    stretched = {axis: n for axis, n in enumerate(result) if shape[axis] == 1}
    return select(shape, {axis: (Run(0, n, repeat=n),) for axis, n in stretched.items()})


def concatenate(shapes: Sequence[Shape], axis: int) -> Move:
    """Joins one operand of each shape along `axis`."""
    offsets = list(accumulate((shape[axis] for shape in shapes), initial=0))
    return Move(
        tuple(
            Piece(
                operand,
                tuple(range(len(shape))),
                tuple(whole(n, offsets[operand] if a == axis else 0) for a, n in enumerate(shape)),
            )
            for operand, shape in enumerate(shapes)
        )
    )
