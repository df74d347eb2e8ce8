"""Sliding-window arithmetic, shared by the interpreters of all three dialects.

Feature maps are `[..., rows, columns, channels]`; any leading axes are samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .arithmetic import Array, DType, Rescale, convert, multipliers

Pair = tuple[int, int]

EXACT_DEPTH = 1024  # a float32 sum of this many INT8 products is exact
PATCH_VALUES = 1 << 19  # that a convolution copies at a time, so that they stay in the cache


@dataclass(frozen=True)
class Window:
    """A sliding window over rows and columns.

    `pad` is the padding before the first row and column. The padding after the last follows from
    the size of the output.
    """

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    pad: Pair = (0, 0)

    def extent(self, axis: int, outputs: int = 1) -> int:
        """How many inputs, padding included, lie under `outputs` neighbouring outputs."""
        return (outputs - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1


def patches(x: Array, window: Window, size: Pair, pad_value: float, dtype: Any = None) -> Array:
    """A view `[..., rows, columns, kernel rows, kernel columns, channels]` of the padded input."""
    extents = [window.extent(axis, size[axis]) for axis in (0, 1)]
    top, left = window.pad
    inside = x[..., : max(extents[0] - top, 0), : max(extents[1] - left, 0), :]
    rows, columns, channels = inside.shape[-3:]
    if [rows, columns] == extents:
        padded = inside.astype(dtype or x.dtype, copy=False)
    else:
        padded = np.full((*x.shape[:-3], *extents, channels), pad_value, dtype or x.dtype)
        padded[..., top : top + rows, left : left + columns, :] = inside
    *samples, row, column, channel = padded.strides
    (down, across), (tap_down, tap_across) = window.stride, window.dilation
    strides = (*samples, row * down, column * across, row * tap_down, column * tap_across, channel)
    return as_strided(padded, (*x.shape[:-3], *size, *window.kernel, channels), strides)


def _taps(view: Array) -> Iterator[tuple[Pair, Array]]:
    for row, column in np.ndindex(view.shape[-3:-1]):
        yield (row, column), view[..., row, column, :]


def product(vectors: Array, weights: Array, integer: bool) -> Array:
    """`vectors[..., P, K] @ weights[..., C, K]ᵀ` on float32 arrays; exact for INT8 values."""
    depth = vectors.shape[-1]
    if not integer or depth <= EXACT_DEPTH:
        sums = vectors @ weights.swapaxes(-1, -2)
        return sums.astype(np.int32) if integer else sums
    parts = (slice(first, first + EXACT_DEPTH) for first in range(0, depth, EXACT_DEPTH))
    return cast(Array, sum(product(vectors[..., k], weights[..., k], True) for k in parts))


def convolve(x: Array, weights: Array, window: Window, size: Pair, pad_value: float) -> Array:
    """INT32 or FP32 sums. `weights` is `[output channels, kernel rows, kernel columns, depth]`."""
    integer = x.dtype.kind == "i"
    view = patches(x, window, size, pad_value, np.float32)
    matrix = weights.reshape(len(weights), -1).astype(np.float32, copy=False)
    sums = np.empty((*view.shape[:-3], len(matrix)), np.int32 if integer else np.float32)
    step = max(1, PATCH_VALUES * size[0] // max(view.size, 1))
    for first in range(0, size[0], step):
        band = sums[..., first : first + step, :, :]
        vectors = view[..., first : first + step, :, :, :, :].reshape(-1, matrix.shape[1])
        if step >= size[0]:
            return product(vectors, matrix, integer).reshape(sums.shape)
        band[...] = product(vectors, matrix, integer).reshape(band.shape)
    return sums


def convolve_depthwise(
    x: Array, weights: Array, window: Window, size: Pair, pad_value: float
) -> Array:
    """INT32 or FP32 sums. `weights` is `[kernel rows, kernel columns, channels]`."""
    wide = np.int32 if x.dtype.kind == "i" else np.float32
    view = patches(x, window, size, pad_value, wide)
    return np.einsum("...ijc,ijc->...c", view, weights.astype(wide, order="C"))


class PoolKind(StrEnum):
    MAX = "max"  # padding is ignored
    SUM = "sum"  # padding counts as zero
    MEAN = "mean"  # the sum over the number of taps that are not padding


def pool(
    x: Array, kind: PoolKind, window: Window, size: Pair, rescale: Rescale, dtype: DType, zero: int
) -> Array:
    """Pools `x - rescale.zero_point`, multiplies, and converts to `dtype` around `zero`."""
    scale: float | Array = rescale.multiplier
    if kind is PoolKind.MAX:
        lowest = np.iinfo(x.dtype).min if x.dtype.kind == "i" else -np.inf
        taps = [tap for _, tap in _taps(patches(x, window, size, lowest))]
        largest = taps[0].copy()
        for tap in taps[1:]:
            np.maximum(largest, tap, out=largest)
        if largest.dtype == dtype.numpy and rescale == Rescale(1.0, zero):
            return largest
        centred = largest.astype(np.float64) - rescale.zero_point
    else:
        sums = patches(x, window, size, rescale.zero_point).sum((-3, -2), dtype=np.float64)
        centred = sums - rescale.zero_point * window.kernel[0] * window.kernel[1]
    if kind is PoolKind.MEAN:
        counts = patches(np.ones((*x.shape[-3:-1], 1)), window, size, 0).sum((-3, -2))
        scale = multipliers(scale / np.maximum(counts, 1))
    return convert(centred * scale, dtype, zero)


@dataclass(frozen=True)
class Normalization:
    """`x / (bias + alpha / size * Σx²) ** beta`, summed over `size` neighbouring channels."""

    size: int
    alpha: float
    beta: float
    bias: float


def normalize(
    x: Array, rule: Normalization, source: Rescale, result: Rescale, dtype: DType
) -> Array:
    """Cross-channel normalization of `x`, rescaled by `source`; then times `result.multiplier`."""
    real = (x.astype(np.float64) - source.zero_point) * source.multiplier
    before, channels = (rule.size - 1) // 2, x.shape[-1]
    squares = np.pad(real * real, [(0, 0)] * (x.ndim - 1) + [(before, rule.size - 1 - before)])
    total = sum(squares[..., tap : tap + channels] for tap in range(rule.size))
    with np.errstate(all="ignore"):
        normalized = real / (rule.bias + rule.alpha / rule.size * total) ** rule.beta
    return convert(normalized * result.multiplier, dtype, result.zero_point)
