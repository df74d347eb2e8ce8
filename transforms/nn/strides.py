"""A chain of reshapes and transpositions, as one strided view of its first operand."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from ...dialects.nn import Shape
from .parts import Axes, inverse


class Factor(NamedTuple):
    size: int
    stride: int


View = list[Factor]  # outermost first; no factor has size 1, or continues the next


def _view(factors: Iterable[Factor]) -> View:
    view: View = []
    for size, stride in factors:
        if view and view[-1].stride == size * stride:
            view[-1] = Factor(view[-1].size * size, stride)
        elif size > 1:
            view.append(Factor(size, stride))
    return view


def transposed(shape: Shape, axes: Axes) -> View:
    """The view of a stored tensor of `shape` with its axes permuted."""
    return _view(Factor(shape[axis], prod(shape[axis + 1 :])) for axis in axes)


def by_axis(view: View, shape: Shape) -> list[View] | None:
    """The factors within each axis of `shape`, or None if an axis ends in the midst of one."""
    pending = view[::-1]
    groups: list[View] = []
    for missing in shape:
        groups.append([])
        while missing > 1:
            size, stride = pending.pop()
            if size > missing and size % missing == 0:
                pending.append(Factor(size // missing, stride))
                size, stride = missing, stride * size // missing
            if missing % size:
                return None
            groups[-1].append(Factor(size, stride))
            missing //= size
    return groups


def permute(view: View, shape: Shape, axes: Axes) -> View | None:
    """`view`, reshaped to `shape` and transposed, if strides can still describe that."""
    groups = by_axis(view, shape)
    return None if groups is None else _view(f for axis in axes for f in groups[axis])


def as_transposition(factors: list[Factor]) -> tuple[Shape, Axes]:
    """The stored shape, and the axes that transpose it into `factors`. Size 1 stays in place."""
    real = [axis for axis, factor in enumerate(factors) if factor.size > 1]
    by_stride = iter(sorted(real, key=lambda axis: -factors[axis].stride))
    order = [next(by_stride) if f.size > 1 else axis for axis, f in enumerate(factors)]
    return tuple(factors[axis].size for axis in order), inverse(order)


def reshape_first(shape: Shape, axes: Axes, reshaped: Shape) -> tuple[Shape, Axes] | None:
    """The reshape and then transposition that equal a transposition and then a reshape."""
    groups = by_axis(transposed(shape, axes), reshaped)
    if groups is None or any(len(group) > 1 for group in groups):
        return None
    return as_transposition([group[0] if group else Factor(1, 0) for group in groups])
