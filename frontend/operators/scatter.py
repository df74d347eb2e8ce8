"""ScatterND with constant indices, which is how an assignment to a slice is exported."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn import moves
from ...errors import Error
from ..formulas import Formula, compute, maximum, minimum
from ..node import Node
from ..registry import newer_operator
from ..values import Value, apply, positions, reshape, take

_REDUCTIONS: dict[str, Callable[[Formula, Formula], Formula]] = {
    "add": Formula.__add__,
    "mul": Formula.__mul__,
    "max": maximum,
    "min": minimum,
    "mean": lambda old, new: old * 0.5 + new * 0.5,
}


def _places(node: Node) -> Array:
    """For each update, its position in the axes that are indexed, taken as one."""
    x, indices, updates = node.inputs
    *count, depth = indices.shape
    sizes = x.shape[:depth]
    if depth > x.rank or updates.shape != (*count, *x.shape[depth:]):
        raise Error("the shapes of its data, indices and updates do not fit together")
    rows = indices.array.reshape(-1, depth)
    if ((rows < np.negative(sizes)) | (rows >= sizes)).any():
        raise Error(f"an index lies outside the data's shape {list(x.shape)}")
    return np.ravel_multi_index(tuple(rows.T), sizes, mode="wrap")


def distinct_constant_indices(node: Node) -> bool:
    """The indices must be constant, not empty, and name no place twice."""
    if not (node.inputs[1].is_constant and node.inputs[1].size):
        return False
    return len(np.unique(places := _places(node))) == len(places)


def known_reduction(node: Node) -> bool:
    """Any reduction must be add, mul, max, min or mean."""
    return node.attribute("reduction", "none") in ("none", *_REDUCTIONS)


def _as_box(places: Array, sizes: Sequence[int]) -> list[Array] | None:
    """Positions along each axis, if `places` are all their combinations, in order."""
    along = np.unravel_index(places, sizes)
    box = [axis[np.sort(np.unique(axis, return_index=True)[1])] for axis in along]
    if prod(map(len, box)) != len(places):
        return None
    return (
        box if np.array_equal(np.ravel_multi_index(np.ix_(*box), sizes).ravel(), places) else None
    )


def _overwritten(x: Value, updates: Value, box: Sequence[Array]) -> Value:
    """What lies outside the box is a piece for each axis: that along which it first leaves."""
    axes, whole = tuple(range(x.rank)), [moves.whole(size) for size in x.shape]
    pieces: list[nn.Piece] = []
    inside, taken = list(whole), list(whole)
    for axis, chosen in enumerate(box):
        own = positions(x.shape[axis])
        source = np.full_like(own, -1)
        source[chosen] = np.arange(len(chosen))
        if outside := moves.runs_of(np.where(source < 0, own, -1)):
            pieces.append(nn.Piece(1, axes, (*inside[:axis], outside, *whole[axis + 1 :])))
        inside[axis] = moves.runs_of(np.where(source < 0, -1, own))
        taken[axis] = moves.runs_of(source)
    move = nn.Move((nn.Piece(0, axes, tuple(taken)), *pieces))
    return apply(move, [updates, x] if pieces else [updates], x.shape)


@newer_operator(
    "ScatterND", attributes="reduction", rules=[distinct_constant_indices, known_reduction]
)
def scatter(node: Node) -> Value:
    x, indices, updates = node.inputs
    places, depth = _places(node), indices.shape[-1]
    box = _as_box(places, x.shape[:depth]) or [places]
    data = reshape(x, (-1, *x.shape[depth - len(box) + 1 :]))
    updates = reshape(updates, (*map(len, box), *x.shape[depth:]))
    if (reduction := node.attribute("reduction", "none")) != "none":
        updates = compute(_REDUCTIONS[reduction], take(data, dict(enumerate(box))), updates)
    return reshape(_overwritten(data, updates, box), x.shape)
