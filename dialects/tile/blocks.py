"""Breaks a tile of a move or reshape into strided blocks, which the machine can copy."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from .. import nn
from .boxes import Box, Extent, Span, at_seams, corner_of, intersection, size_of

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


@lru_cache(maxsize=1024)  # tiles in a row, or in a column, share the other axes
def _stretches(runs: tuple[nn.Run, ...], wanted: Span, available: Span) -> list[_Stretch]:
    """The clipped runs, with equal ones at equal distances joined by one more dimension."""
    low, high = wanted
    nearby = (run for run in runs if run.at < high and low < run.at + run.count)
    joined: list[_Stretch] = []
    for stretch in (stretch for run in nearby for stretch in _clipped(run, wanted, available)):
        if joined and joined[-1].dimensions[1:] == stretch.dimensions:
            source, result, ((count, *step), *inner) = joined[-1]
            distance = [stretch.source - source, stretch.result - result]
            step = distance if count == 1 else step
            if distance == [count * step[0], count * step[1]]:
                joined[-1] = _Stretch(source, result, ((count + 1, step[0], step[1]), *inner))
                continue
        joined.append(stretch._replace(dimensions=((1, 0, 0), *stretch.dimensions)))
    return joined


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
            _stretches(runs, span, available[axis])
            for runs, span, axis in zip(piece.runs, wanted, piece.axes, strict=True)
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


def flat_spans(box: Box, extent: Extent) -> list[Span]:
    """The stretches of consecutive elements in `box`."""
    rows, columns, channels = size_of(box)
    if channels < extent[2]:
        corners, length = product(range(*box[0]), range(*box[1])), channels
    elif columns < extent[1]:
        corners, length = product(range(*box[0]), box[1][:1]), columns * channels
    else:
        corners, length = product(box[0][:1], [0]), rows * columns * channels
    starts = (flat_index((row, column, box[2][0]), extent) for row, column in corners)
    return [(start, start + length) for start in starts]


def flat_boxes(span: Span, extent: Extent) -> Iterator[Box]:
    """The at most five boxes that hold the consecutive elements `span`."""
    low, high = span
    _, columns, channels = extent
    while low < high:
        row, column, channel = position_of(low, extent)
        left = high - low
        if channel or left < channels:
            size = (1, 1, min(channels - channel, left))
        elif column or left < columns * channels:
            size = (1, min(columns - column, left // channels), channels)
        else:
            size = (left // (columns * channels), columns, channels)
        yield (row, row + size[0]), (column, column + size[1]), (channel, channel + size[2])
        low += size[0] * size[1] * size[2]


def reshape_blocks(source: Extent, result: Extent, box: Box, part: Box) -> Iterator[Block]:
    """The blocks that land in `box` of the result and come from `part` of the source."""
    source_steps = ((1, 0, 0), (0, 1, 0), (0, 0, 1))
    result_steps = [(0, 0, flat_index(step, source)) for step in source_steps]
    for span in flat_spans(box, result):
        for found in flat_boxes(span, source):
            if inside := intersection(found, part):
                corner = corner_of(inside)
                dimensions = map(Dimension, size_of(inside), source_steps, result_steps)
                landing = position_of(flat_index(corner, source), result)
                yield Block(0, corner, landing, tuple(dimensions))
