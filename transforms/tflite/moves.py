"""Spells any rearrangement in slices, joins, pads and transpositions."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import prod

import numpy as np

from ...backend.tflite.flatbuffer import Tensor
from ...dialects.arithmetic import Array
from ..export import Assembler, Part, as_range
from ..nn import strides
from .graph import Graph, codes, grid_of, integers, shaped

# What every kernel of TFLite Micro takes.
MOST_AXES = 4
MOST_JOINED = 10
MOST_SLICES = 8  # beyond these, one GATHER is less work
FEW_PHASES = 4  # of a pixel shuffle, that are sliced and joined rather than transposed


def _around(shape: Sequence[int], axis: int, size: int) -> tuple[int, int, int]:
    return prod(shape[:axis]), size, prod(shape[axis + 1 :])


def _resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def assemble(graph: Graph, parts: Sequence[Part[Tensor]], fill: int) -> Tensor:
    return Assembler[Tensor](
        partial(pad, graph, fill=fill),
        partial(_take, graph, fill=fill),
        partial(join, graph),
        partial(_select, graph, fill=fill),
    ).assemble(parts)


def _take(graph: Graph, part: Part[Tensor], fill: int) -> Tensor:
    x, takes = part.source, list(part.takes)
    ranges = list(map(as_range, takes))
    x = crop(graph, x, [found or range(n) for found, n in zip(ranges, x.shape, strict=True)])
    takes = [np.arange(len(t)) if found else t for found, t in zip(ranges, takes, strict=True)]
    if len(takes) == 4:
        sizes = len(takes[1]), len(takes[2])
        factors = [-(-new // old) for new, old in zip(sizes, x.shape[1:3], strict=True)]
        repeats = (np.arange(n * k) // k for n, k in zip(x.shape[1:3], factors, strict=True))
        if max(factors) > 1 and all(map(np.array_equal, repeats, takes[1:3])):
            result = shaped(x, (x.shape[0], *sizes, x.shape[3]))
            # From a pixel's corner, the rounding of a float32 ratio could reach its neighbour.
            centred = any(k & (k - 1) for k in factors)
            inputs = [x, integers(sizes)]
            x = graph.add("RESIZE_NEAREST_NEIGHBOR", inputs, result, HalfPixelCenters=centred)
            takes[1:3] = map(np.arange, sizes)
    for axis, take in enumerate(takes):
        x = _select(graph, x, axis, take, fill)
    return x


def _select(graph: Graph, x: Tensor, axis: int, take: Array, fill: int) -> Tensor:
    shape, size = _resized(x.shape, axis, len(take)), x.shape[axis]
    if found := as_range(take):
        return _slice(graph, x, axis, found)
    if take.min() < 0:
        x = pad(graph, x, [(0, int(a == axis)) for a in range(len(shape))], fill)
        take = np.where(take < 0, size, take)
    for count in range(2, MOST_SLICES + 1):  # slices that take turns, as in a shuffle
        phases = [] if len(take) % count else [as_range(take[k::count]) for k in range(count)]
        if phases and len(take) > count and all(phases):
            outer, _, inner = _around(shape, axis, 1)
            rows = (1, outer, len(take) // count, inner)
            cut = {phase: _slice(graph, x, axis, phase) for phase in filter(None, phases)}
            columns = [graph.reshape(cut[phase], rows) for phase in filter(None, phases)]
            return graph.reshape(join(graph, columns, 3), shape)
    edges = [0, *(np.flatnonzero(np.diff(take) != 1) + 1).tolist(), len(take)]
    if len(edges) > MOST_SLICES + 1:
        return graph.add("GATHER", [x, integers(take)], shaped(x, shape), Axis=axis)
    runs = (range(take[first], take[end - 1] + 1) for first, end in pairwise(edges))
    return join(graph, [_slice(graph, x, axis, run) for run in runs], axis)


def _slice(graph: Graph, x: Tensor, axis: int, taken: range) -> Tensor:
    start = 0
    for side in graph.sources(x, "CONCATENATION"):
        own = range(start, start := start + side.shape[axis])
        if own == taken and graph.makers[x].options["Axis"] == axis:
            return side
    return crop(graph, x, [taken if a == axis else range(n) for a, n in enumerate(x.shape)])


def crop(graph: Graph, x: Tensor, ranges: Sequence[range]) -> Tensor:
    cut = [axis for axis, size in enumerate(x.shape) if ranges[axis] != range(size)]
    if not cut:
        return x
    if len(ranges) > MOST_AXES:
        for axis in cut:
            flat = graph.reshape(x, _around(x.shape, axis, x.shape[axis]))
            shape = _resized(x.shape, axis, len(ranges[axis]))
            x = graph.reshape(_slice(graph, flat, 1, ranges[axis]), shape)
        return x
    *_, channels = ranges
    if channels.step > 1 and x.shape[-1] % channels.step == 0:  # NPUs stride over pixels only
        x = crop(graph, x, [*ranges[:-1], range(x.shape[-1])])
        first, phase = divmod(channels.start, channels.step)
        x = graph.reshape(x, (prod(x.shape[:-1]), x.shape[-1] // channels.step, channels.step))
        kept = [range(x.shape[0]), range(first, first + len(channels)), range(phase, phase + 1)]
        return graph.reshape(crop(graph, x, kept), list(map(len, ranges)))
    ends = [taken[-1] + np.sign(taken.step) for taken in ranges]
    bounds = [r.start for r in ranges], np.maximum(ends, 0), [r.step for r in ranges]
    to_first = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    result = shaped(x, list(map(len, ranges)))
    return graph.add("STRIDED_SLICE", [x, *map(integers, bounds)], result, EndMask=to_first)


def pad(graph: Graph, x: Tensor, margins: Sequence[tuple[int, int]], fill: int) -> Tensor:
    if not np.any(margins):
        return x
    if len(margins) > MOST_AXES:
        for axis, margin in enumerate(margins):
            flat = graph.reshape(x, _around(x.shape, axis, x.shape[axis]))
            shape = _resized(x.shape, axis, x.shape[axis] + sum(margin))
            x = graph.reshape(pad(graph, flat, [(0, 0), margin, (0, 0)], fill), shape)
        return x
    result = shaped(x, np.add(x.shape, np.sum(margins, 1)).tolist())
    if fill == x.zero_points[0]:
        return graph.add("PAD", [x, integers(margins)], result)
    return graph.add("PADV2", [x, integers(margins), codes((), grid_of(x), np.array(fill))], result)


def join(graph: Graph, sides: Sequence[Tensor], axis: int) -> Tensor:
    if len(sides) == 1:
        return sides[0]
    if len(sides) > MOST_JOINED:
        starts = range(0, len(sides), MOST_JOINED)
        return join(graph, [join(graph, sides[k : k + MOST_JOINED], axis) for k in starts], axis)
    shape = _resized(sides[0].shape, axis, sum(side.shape[axis] for side in sides))
    if len(shape) > MOST_AXES:
        flat = [graph.reshape(x, _around(x.shape, axis, x.shape[axis])) for x in sides]
        return graph.reshape(join(graph, flat, 1), shape)
    return graph.add("CONCATENATION", sides, shaped(sides[0], shape), Axis=axis)


def transpose(graph: Graph, x: Tensor, axes: Sequence[int]) -> Tensor:
    """With as few axes as it takes. Sizes of 1 move for nothing."""
    shape = [x.shape[axis] for axis in axes]
    view = strides.transposed(tuple(x.shape), tuple(axes))
    if len(view) < 2:
        return graph.reshape(x, shape)
    sizes, order = strides.as_transposition(view)
    if order in ((1, 0, 2), (0, 2, 1, 3)) and min(sizes[-3:-1]) <= FEW_PHASES:
        return graph.reshape(_swap_by_slices(graph, x, *(1, *sizes)[-4:]), shape)
    if len(axes) <= MOST_AXES:
        return graph.add("TRANSPOSE", [x, integers(axes)], shaped(x, shape))
    if len(order) <= MOST_AXES:
        return graph.reshape(transpose(graph, graph.reshape(x, sizes), order), shape)
    # Bring the first axis that is out of place forward, and leave the rest for later.
    place = next(k for k, axis in enumerate(order) if axis != k)
    moved = order[place]
    blocks = prod(sizes[:place]), prod(sizes[place:moved]), *_around(sizes, moved, sizes[moved])[1:]
    now = [*range(place), moved, *(a for a in range(place, len(sizes)) if a != moved)]
    x = transpose(graph, graph.reshape(x, blocks), (0, 2, 1, 3))
    x = graph.reshape(x, [sizes[axis] for axis in now])
    return graph.reshape(transpose(graph, x, list(map(now.index, order))), shape)


def _swap_by_slices(graph: Graph, x: Tensor, outer: int, a: int, b: int, inner: int) -> Tensor:
    """`[outer, a, b, inner]` to the order of `[outer, b, a, inner]`."""
    if b <= a:
        x = graph.reshape(x, (1, outer, a, b * inner))
        phases = [_slice(graph, x, 3, range(k * inner, (k + 1) * inner)) for k in range(b)]
        return join(graph, phases, 2)
    x = graph.reshape(x, (1, outer, a * b, inner))
    return join(graph, [_slice(graph, x, 2, range(k * b, (k + 1) * b)) for k in range(a)], 3)
