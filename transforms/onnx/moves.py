"""Spells any rearrangement in slices, gathers, joins and pads."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...dialects.arithmetic import Array
from ..export import Assembler, Margins, Part, as_range
from .graph import FLOAT, Graph, Tensor

PAST_THE_FIRST = -(2**62)  # where a slice that steps back ends; -1 would be the last position


def assemble(graph: Graph, parts: Sequence[Part[Tensor]], fill: float) -> Tensor:
    """`fill` is a real value."""
    return Assembler[Tensor](
        partial(pad, graph, fill=fill),
        partial(_take, graph, fill=fill),
        partial(join, graph),
        partial(_select, graph, fill=fill),
    ).assemble(parts)


def pad(graph: Graph, x: Tensor, margins: Margins, fill: float) -> Tensor:
    if not np.any(margins):
        return x
    pads, shape = np.transpose(margins).ravel().tolist(), np.sum(margins, 1) + x.shape
    return graph.moved("Pad", x, pads, *[fill] * bool(fill), shape=shape)


def join(graph: Graph, sides: Sequence[Tensor], axis: int) -> Tensor:
    shape = list(sides[0].shape)
    shape[axis] = sum(side.shape[axis] for side in sides)
    return graph.moved("Concat", *sides, shape=shape, axis=axis)


def crop(graph: Graph, x: Tensor, ranges: Sequence[range]) -> Tensor:
    cut = {axis: taken for axis, taken in enumerate(ranges) if taken != range(x.shape[axis])}
    if not cut:
        return x
    starts, steps = [taken.start for taken in cut.values()], [taken.step for taken in cut.values()]
    ends = [taken.stop if taken.stop >= 0 else PAST_THE_FIRST for taken in cut.values()]
    return graph.moved("Slice", x, starts, ends, list(cut), steps, shape=list(map(len, ranges)))


def _take(graph: Graph, part: Part[Tensor], fill: float) -> Tensor:
    x, ranges = part.source, list(map(as_range, part.takes))
    x = crop(graph, x, [found or range(n) for found, n in zip(ranges, x.shape, strict=True)])
    takes = {axis: take for axis, take in enumerate(part.takes) if not ranges[axis]}
    times = [len(takes[a]) // n if a in takes else 1 for a, n in enumerate(x.shape)]
    repeats = (np.array_equal(t, np.arange(x.shape[a]).repeat(times[a])) for a, t in takes.items())
    if takes and len(times) == 4 and takes.keys() <= {2, 3} and all(repeats):
        scales, shape = graph.constant(np.array(times, FLOAT)), np.multiply(x.shape, times).tolist()
        modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return graph.moved("Resize", x, None, scales, shape=shape, **modes)
    for axis, take in takes.items():
        x = _select(graph, x, axis, take, fill)
    return x


def _select(graph: Graph, x: Tensor, axis: int, take: Array, fill: float) -> Tensor:
    if found := as_range(take):
        return crop(graph, x, [found if a == axis else range(n) for a, n in enumerate(x.shape)])
    if take.min() < 0:  # which Gather takes for the last
        x = pad(graph, x, [(0, int(a == axis)) for a in range(len(x.shape))], fill)
    shape = (*x.shape[:axis], len(take), *x.shape[axis + 1 :])
    return graph.moved("Gather", x, take.tolist(), shape=shape, axis=axis)
