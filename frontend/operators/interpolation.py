"""Linear interpolation, in the fastest of three ways that suits it.

- Magnification by a small whole factor is a depthwise transposed convolution.
- Other large magnification of an image is a product with a constant matrix for each axis.
- Anything else is two gathers and a blend for each axis, at over a cycle for each value.
"""

from collections.abc import Mapping
from math import isqrt, prod
from typing import NamedTuple

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ..formulas import Formula, compute
from ..values import (
    Value,
    apply,
    broadcast,
    channels_first,
    channels_last,
    constant,
    positions,
    reshape,
    take,
)
from .convolution import scatter
from .filters import Filters
from .phases import MAX_PHASES
from .sliding import Slide

MAX_TENT_FACTOR = isqrt(MAX_PHASES)  # each of its factor² phases is a convolution
WHOLE_PIXEL = 32  # channels; fewer leave lanes of a depthwise convolution idle
MIN_GROWTH = 9  # the matrices need a transposed input, which takes a cycle for each of its values
MATRIX_INPUTS = range(2, 257)  # along an axis: each output takes a product with all of them


def interpolate(x: Value, sources: Mapping[int, Array]) -> Value:
    """`x` at the fractional positions `sources`, along each axis that they name."""
    for image_axes, is_nchw in (((2, 3), True), ((1, 2), False)):
        if x.rank == 4 and set(sources) <= set(image_axes):
            both = [sources.get(axis, positions(x.shape[axis])) for axis in image_axes]
            if image := _magnified(channels_last(x) if is_nchw else x, both):
                return channels_first(image) if is_nchw else image
    # Rows come last: the gathers on the most data then copy whole rows.
    for axis in sorted(sources, reverse=True):
        x = _blended(x, axis, sources[axis])
    return x


def _magnified(x: Value, sources: list[Array]) -> Value | None:
    """NHWC `x` at the rows and columns `sources`, if that suits the array."""
    _, *sizes, channels = x.shape
    grows = prod(map(len, sources)) >= MIN_GROWTH * prod(sizes)
    suits_matrices = grows and all(size in MATRIX_INPUTS for size in sizes)
    rows, columns = map(_tent, sources, sizes)
    if rows and columns and (channels >= WHOLE_PIXEL or not suits_matrices):
        return _scattered(x, rows, columns)
    return _multiplied(x, sources) if suits_matrices else None


def _multiplied(x: Value, sources: list[Array]) -> Value:
    """Each product takes the last axis and gives the first: CHW becomes WCH, and then HWC."""
    samples, *sizes, channels = x.shape
    x = channels_first(x)
    for size, at in zip(sizes[::-1], sources[::-1], strict=True):
        shares = np.maximum(1 - np.abs(at.clip(0, size - 1)[:, None] - np.arange(size)), 0)
        matrix = broadcast(constant(shares.astype(np.float32)), (samples, 1, *shares.shape))
        lines = reshape(x, (samples, 1, -1, size))
        x = apply(nn.MatMul(), [matrix, lines], (samples, 1, len(at), lines.shape[2]))
    return reshape(x, (samples, *map(len, sources), channels))


class Tent(NamedTuple):
    """Input `i` gives whole `shares`, of `2 * factor`, to the outputs from `i * factor + first`."""

    factor: int
    first: int
    shares: Array


def _tent(sources: Array, size: int) -> Tent | None:
    """The interpolation along an axis, if it repeats itself from one input to the next."""
    factor = len(sources) // size
    if not 1 <= factor <= MAX_TENT_FACTOR or len(sources) % size:
        return None
    shift = round(float(sources[0]) * 2 * factor)
    even = (2 * np.arange(len(sources)) + shift) / (2 * factor)
    if not -factor < shift <= 0 or np.abs(sources - even).max() > 1e-4:
        return None
    offsets = np.arange(-factor, 2 * factor)
    shares = 2 * factor - np.abs(2 * offsets + shift)
    return Tent(factor, int(offsets[shares > 0][0]), shares[shares > 0])


def _scattered(x: Value, rows: Tent, columns: Tent) -> Value:
    """NHWC `x` with its edges repeated, through a depthwise transposed convolution."""
    channels = x.shape[3]
    edges: dict[int, range | Array] = {}
    axes: list[Slide] = []
    for axis, (factor, first, shares) in enumerate((rows, columns), 1):
        size, margin = x.shape[axis], int(factor > 1)
        edges[axis] = np.pad(positions(size), margin, "edge")
        axes.append(Slide(size * factor, len(shares), factor, before=margin * factor - first))
    taps = np.outer(rows.shares, columns.shares).astype(np.float32)
    scales = np.full(channels, 1 / (4 * rows.factor * columns.factor), np.float32)
    filters = Filters(np.tile(taps[..., None], (channels, 1, 1, 1)), scales=scales)
    return scatter(take(x, edges), filters, axes, groups=channels, macs=0)


def _blend(low: Formula, high: Formula, share: Formula) -> Formula:
    return low + (high - low) * share


def _blended(x: Value, axis: int, sources: Array) -> Value:
    sources = sources.clip(0, x.shape[axis] - 1)
    below = np.floor(sources).astype(np.int64)
    shares = sources - below
    if not shares.any():
        return take(x, {axis: below})
    neighbours = (take(x, {axis: at}) for at in (below, np.minimum(below + 1, x.shape[axis] - 1)))
    weights = reshape(constant(shares), (-1, *[1] * (x.rank - 1 - axis)))
    return compute(_blend, *neighbours, weights)
