"""Breaks a tile of a move or reshape into strided blocks, which the machine can copy."""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import lcm
from typing import NamedTuple

from .. import nn
from ..nn.movement import Walk
from .boxes import Box, Extent, Span, at_seams, corner_of

Vector = tuple[int, int, int]  # in rows, columns and channels


class Dimension(NamedTuple):
    length: int
    source_step: Vector
    result_step: Vector


class Block(NamedTuple):
    """Copies `source + Σ i * source_step` to `result + Σ i * result_step`, over its dimensions.

    A reshape's result coordinates may overflow into the next column or row.
    """

    operand: int
    source: Vector
    result: Vector
    dimensions: tuple[Dimension, ...]

    def source_box(self) -> Box:
        spans: list[Span] = []
        for axis, first in enumerate(self.source):
            reach = [(d.length - 1) * d.source_step[axis] for d in self.dimensions]
            low, high = sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)
            spans.append((first + low, first + high + 1))
        return spans[0], spans[1], spans[2]


class _Stretch(NamedTuple):
    """A block along one axis. Each dimension is a length, a source step and a result step."""

    source: int
    result: int
    dimensions: tuple[tuple[int, int, int], ...]

    def way_to(self, other: "_Stretch") -> tuple[int, int]:
        return other.source - self.source, other.result - self.result


def _clipped(run: nn.Run, wanted: Span, available: Span) -> Iterator[_Stretch]:
    """The part of `run` that lands in `wanted` and comes from `available`."""
    low, high = max(wanted[0] - run.at, 0), min(wanted[1] - run.at, run.count)
    first, last = available[0] - run.start, available[1] - 1 - run.start
    if run.step:
        near, far = (first, last) if run.step > 0 else (last, first)
        low = max(low, -(-near // run.step) * run.repeat)
        high = min(high, (far // run.step + 1) * run.repeat)
    elif not first <= 0 <= last:
        return
    while low < high:
        taken, within = divmod(low, run.repeat)
        repeats = min(run.repeat - within, high - low)
        values = (high - low) // run.repeat if repeats == run.repeat else 1
        dimensions = ((values, run.step, run.repeat), (repeats, 0, 1))
        yield _Stretch(run.start + taken * run.step, run.at + low, dimensions)
        low += values * repeats


def _joined(stretches: Sequence[_Stretch]) -> list[_Stretch]:
    """Joins equal stretches at equal distances by one more dimension, whatever lies between."""
    series: list[list[_Stretch]] = []
    latest: dict[Hashable, list[_Stretch]] = {}
    for stretch in stretches:
        alike = latest.get(stretch.dimensions)
        if not alike or (alike[1:2] and alike[0].way_to(alike[1]) != alike[-1].way_to(stretch)):
            series.append(alike := [])
            latest[stretch.dimensions] = alike
        alike.append(stretch)
    return [
        first._replace(dimensions=((1 + len(rest), *first.way_to(rest[0])), *first.dimensions))
        if rest
        else first
        for first, *rest in series
    ]


@lru_cache(maxsize=1024)  # tiles in a row, or in a column, share the other axes
def _stretches(walk: Walk, wanted: Span, available: Span) -> list[_Stretch]:
    """The clipped runs, joined until no more join: of a periodic pattern, a few for each phase."""
    found = [part for run in walk.between(*wanted) for part in _clipped(run, wanted, available)]
    while len(fewer := _joined(found)) < len(found):
        found = fewer
    return found


def _by_sample(rows: Span, height: int) -> list[tuple[Span, Span]]:
    """`rows` as spans of samples, each with a span of their own rows."""
    parts: list[tuple[Span, Span]] = []
    for low, high in at_seams(rows, height):
        sample, row = divmod(low, height)
        inside = (row, row + high - low)
        first = parts.pop()[0][0] if parts and parts[-1][1] == inside else sample
        parts.append(((first, sample + 1), inside))
    return parts


def _axis_units(tensor: nn.Tensor) -> tuple[Vector, ...]:
    return (tensor.shape[1], 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)


def _times(vector: Vector, factor: int) -> Vector:
    return vector[0] * factor, vector[1] * factor, vector[2] * factor


def _total(vectors: list[Vector]) -> Vector:
    rows, columns, channels = map(sum, zip(*vectors, strict=True))
    return rows, columns, channels


def move_blocks(
    piece: nn.Piece, source: nn.Tensor, result: nn.Tensor, box: Box, part: Box
) -> Iterator[Block]:
    """The blocks of `piece` that land in `box` of the result and come from `part` of the source."""
    source_units = [_axis_units(source)[axis] for axis in piece.axes]
    result_units = _axis_units(result)
    for to_rows, from_rows in product(
        _by_sample(box[0], result.shape[1]), _by_sample(part[0], source.shape[1])
    ):
        wanted, available = (*to_rows, *box[1:]), (*from_rows, *part[1:])
        by_axis = [
            _stretches(walk, span, available[axis])
            for walk, span, axis in zip(piece.walks, wanted, piece.axes, strict=True)
        ]
        for stretches in product(*by_axis):
            axes = list(zip(stretches, source_units, result_units, strict=True))
            yield Block(
                piece.operand,
                _total([_times(unit, stretch.source) for stretch, unit, _ in axes]),
                _total([_times(unit, stretch.result) for stretch, _, unit in axes]),
                tuple(
                    Dimension(length, _times(source_unit, taken), _times(result_unit, placed))
                    for stretch, source_unit, result_unit in axes
                    for length, taken, placed in stretch.dimensions
                    if length > 1
                ),
            )


def flat_index(position: Vector, extent: Extent) -> int:
    return (position[0] * extent[1] + position[1]) * extent[2] + position[2]


def position_of(index: int, extent: Extent) -> Vector:
    pixel, channel = divmod(index, extent[2])
    return *divmod(pixel, extent[1]), channel


class _Period(NamedTuple):
    """A row (`axis` 0) or a pixel (1) of one side of a reshape, and what is `taken` of each."""

    length: int
    taken: Span
    is_result: bool
    axis: int


def _periods(extent: Extent, box: Box, is_result: bool) -> Iterator[_Period]:
    """The result needs none for an axis that it takes whole, since it may overflow that."""
    for axis, unit in enumerate((extent[2], 1)):
        size, (low, high) = extent[axis + 1], box[axis + 1]
        if not is_result or high - low < size:
            yield _Period(size * unit, (low * unit, min(high, size) * unit), is_result, axis)


def _step(distance: int, periods: Sequence[_Period], is_result: bool) -> Vector:
    """`distance` elements, in the longest of one side's `periods`."""
    own = ((x.axis, x.length) for x in periods if x.is_result == is_result)
    axis, length = next(own, (2, 1))
    return _times(((1, 0, 0), (0, 1, 0), (0, 0, 1))[axis], distance // length)


def _patterns(
    low: int, high: int, periods: Sequence[_Period]
) -> Iterator[tuple[int, tuple[Dimension, ...]]]:
    """The first element and the dimensions of each block of the elements that all `periods` take.

    The blocks repeat after a common multiple of the periods, so that becomes a dimension. The rest
    is cut by the longest period, which comes first, and which inside each part no longer matters.
    """
    if low >= high:
        return
    if not periods:
        yield low, (Dimension(high - low, (0, 0, 1), (0, 0, 1)),)
        return
    (length, taken, *_), common = periods[0], lcm(*(period.length for period in periods))
    first = low + -low % length
    if (count := (high - first) // common) > 1:
        repeated = Dimension(count, _step(common, periods, False), _step(common, periods, True))
        yield from _patterns(low, first, periods)
        for start, inner in _patterns(first, first + common, periods):
            yield start, (repeated, *inner)
        yield from _patterns(first + count * common, high, periods)
    else:
        for start in range(low - low % length, high, length):
            yield from _patterns(
                max(low, start + taken[0]), min(high, start + taken[1]), periods[1:]
            )


def flat_span(box: Box, extent: Extent) -> Span:
    """From the first element of `box` to its last."""
    last = (box[0][1] - 1, box[1][1] - 1, box[2][1] - 1)
    return flat_index(corner_of(box), extent), flat_index(last, extent) + 1


def flat_hull(span: Span, extent: Extent) -> Box:
    """The smallest box that holds the consecutive elements `span`."""
    first, last = position_of(span[0], extent), position_of(span[1] - 1, extent)
    rows, columns, channels = (
        (first[axis], last[axis] + 1) if first[:axis] == last[:axis] else (0, extent[axis])
        for axis in range(3)
    )
    return rows, columns, channels


def reshape_blocks(source: Extent, result: Extent, box: Box, part: Box) -> Iterator[Block]:
    """The blocks that land in `box` of the result and come from `part` of the source.

    A part may reach beyond the source's edges.
    """
    periods = [*_periods(source, part, False), *_periods(result, box, True)]
    periods.sort(key=lambda period: -period.length)
    low, high = (flat_index((row, 0, 0), result) for row in box[0])
    first, end = (flat_index((row, 0, 0), source) for row in part[0])
    for start, dimensions in _patterns(max(low, first), min(high, end), periods):
        yield Block(0, position_of(start, source), position_of(start, result), dimensions)
