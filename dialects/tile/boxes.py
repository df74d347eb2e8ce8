"""Intervals and boxes of a tensor seen as rows, columns and channels.

The rows of a batch follow each other: row `h` of sample `n` is row `n * H + h`.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from math import prod

from ..nn import Tensor

Span = tuple[int, int]  # the end is exclusive
Box = tuple[Span, Span, Span]
Extent = tuple[int, int, int]


def extent_of(tensor: Tensor) -> Extent:
    samples, rows, columns, channels = tensor.shape
    return samples * rows, columns, channels


def whole(extent: Extent) -> Box:
    return (0, extent[0]), (0, extent[1]), (0, extent[2])


def size_of(box: Box) -> Extent:
    rows, columns, channels = box
    return rows[1] - rows[0], columns[1] - columns[0], channels[1] - channels[0]


def corner_of(box: Box) -> Extent:
    return box[0][0], box[1][0], box[2][0]


def distance(start: Extent, end: Extent) -> Extent:
    return end[0] - start[0], end[1] - start[1], end[2] - start[2]


def shifted(box: Box, step: Extent, times: int = 1) -> Box:
    rows, columns, channels = (
        (low + times * by, high + times * by) for (low, high), by in zip(box, step, strict=True)
    )
    return rows, columns, channels


def largest(a: Extent, b: Extent) -> Extent:
    return max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])


def _around(a: Span, b: Span) -> Span:
    return a if a == b else (min(a[0], b[0]), max(a[1], b[1]))


def hull(a: Box | None, b: Box) -> Box:
    if a is None or a == b:
        return b
    return _around(a[0], b[0]), _around(a[1], b[1]), _around(a[2], b[2])


def intersection(a: Box, b: Box) -> Box | None:
    spans = [(max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True)]
    return (spans[0], spans[1], spans[2]) if all(low < high for low, high in spans) else None


def _widened(span: Span, unit: int, size: int) -> Span:
    low, high = span
    return low - low % unit, min(high + -high % unit, size)


def widened(box: Box, granule: Extent, extent: Extent) -> Box:
    """The smallest box around `box` whose edges are multiples of `granule`, or the tensor's."""
    if granule == (1, 1, 1):
        return box
    return (
        _widened(box[0], granule[0], extent[0]),
        _widened(box[1], granule[1], extent[1]),
        _widened(box[2], granule[2], extent[2]),
    )


def share(size: int, index: int, count: int, granule: int = 1, equal: bool = False) -> Span:
    """Part `index` of `count` nearly equal parts of `size`, cut at multiples of `granule`.

    If they are to be `equal`, each is as long as the longest of those, until nothing is left.
    """
    units = -(-size // granule)
    units += -units % count if equal else 0
    low, high = -(-units * index // count), -(-units * (index + 1) // count)
    return min(size, low * granule), min(size, high * granule)


def steps(span: Span, step: int) -> list[Span]:
    """`span` in parts of `step`; the last may be shorter."""
    if 0 < span[1] - span[0] <= step:
        return [span]
    return list(pairwise([*range(*span, step), span[1]]))


def evenly(span: Span, most: int, granule: int = 1) -> list[Span]:
    """`span` in as few nearly equal parts as leave none longer than `most`."""
    low, size = span[0], span[1] - span[0]
    if size <= most:
        return [span]
    count = -(-size // max(most - most % granule, granule))
    return [(low + a, low + b) for a, b in (share(size, k, count, granule) for k in range(count))]


def at_seams(span: Span, period: int) -> list[Span]:
    """`span`, cut at each multiple of `period`. A period of 0 cuts nothing."""
    if not period:
        return [span]
    low, high = span
    if low % period + high - low <= period:
        return [span]
    return list(pairwise([low, *range(low - low % period + period, high, period), high]))


def grid_size(extent: Extent, step: Extent | None) -> int:
    """The parts in a `grid`; with no step, one."""
    return prod(-(-size // part) for size, part in zip(extent, step or extent, strict=True))


def grid(box: Box, step: Extent) -> Iterator[Box]:
    """`box` in parts of `step`."""
    return product(steps(box[0], step[0]), steps(box[1], step[1]), steps(box[2], step[2]))
