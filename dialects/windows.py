"""Sliding-window arithmetic, shared by the interpreters of all three dialects.

Feature maps are `[..., rows, columns, channels]`; any leading axes are samples.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided

from . import functions
from .arithmetic import Array, DType, Rescale, convert, maximum, multipliers, widened
from .expressions import is_rough
from .fp16_sums import Passes, add_passes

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

    def slides(self, size: Sequence[int]) -> bool:
        """Whether, for outputs of this size, some axis has several windows of several taps."""
        return any(min(pair) > 1 for pair in zip(self.kernel, size, strict=True))

    def extent(self, axis: int, outputs: int = 1) -> int:
        """How many inputs, padding included, lie under `outputs` neighbouring outputs."""
        return (outputs - 1) * self.stride[axis] + (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def taps_inside(self, axis: int, outputs: int, inputs: int) -> int:
        """How many taps of all those outputs are not padding."""
        places = np.arange(outputs)[:, None] * self.stride[axis] - self.pad[axis]
        places = places + np.arange(self.kernel[axis]) * self.dilation[axis]
        return int(np.count_nonzero((places >= 0) & (places < inputs)))


def spans_taps(strides: Sequence[int], pixel_bytes: int, window: Window) -> bool:
    """Whether the taps of a kernel row lie side by side, so that a vector can cross them."""
    return len(strides) == 2 and strides[1] * window.dilation[1] == pixel_bytes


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


def _taps(view: Array) -> Iterator[Array]:
    for row, column in np.ndindex(view.shape[-3:-1]):
        yield view[..., row, column, :]


def _in_passes(x: Array) -> bool:
    return x.dtype == np.float16 and not is_rough.get()


def _plain_product(vectors: Array, weights: Array, integer: bool) -> Array:
    """Of float32 arrays. It is exact for INT8 values, and otherwise not the machine's."""
    depth = vectors.shape[-1]
    if not integer or depth <= EXACT_DEPTH:
        sums = vectors @ weights.swapaxes(-1, -2)
        return sums.astype(np.int32) if integer else sums
    parts = (slice(first, first + EXACT_DEPTH) for first in range(0, depth, EXACT_DEPTH))
    return cast(Array, sum(_plain_product(vectors[..., k], weights[..., k], True) for k in parts))


def product(vectors: Array, weights: Array) -> Array:
    """`vectors[..., P, K] @ weights[..., C, K]ᵀ`, as INT32 or FP32 sums."""
    if not _in_passes(vectors):
        return _plain_product(widened(vectors), widened(weights), vectors.dtype.kind == "i")
    sums = np.zeros((*vectors.shape[:-1], weights.shape[-2]), np.float32)
    add_passes(sums, vectors[..., None, :], weights[..., None, :], Passes().depth)
    return sums


def _accumulators(onto: Array | None, shape: tuple[int, ...]) -> Array:
    return np.zeros(shape, np.float32) if onto is None else onto.reshape(shape).copy()


def convolve(
    x: Array,
    weights: Array,
    window: Window,
    size: Pair,
    pad_value: float,
    passes: Passes = Passes(),
    onto: Array | None = None,
) -> Array:
    """INT32 or FP32 sums. `weights` is `[output channels, kernel rows, kernel columns, depth]`."""
    if _in_passes(x):
        view, (filters, _, taps, depth) = patches(x, window, size, pad_value), weights.shape
        sums = _accumulators(onto, (*view.shape[:-3], filters))
        runs = weights.reshape(filters, -1, taps * depth if passes.spans else depth)
        vectors = view.reshape(-1, *runs.shape[1:])
        add_passes(sums.reshape(-1, filters), vectors, runs, passes.depth)
        return sums
    sums = _convolve_plainly(x, weights, window, size, pad_value)
    return sums if onto is None else sums + onto.reshape(sums.shape)


def _convolve_plainly(
    x: Array, weights: Array, window: Window, size: Pair, pad_value: float
) -> Array:
    integer = x.dtype.kind == "i"
    view = patches(x if integer else widened(x), window, size, pad_value, np.float32)
    matrix = widened(weights.reshape(len(weights), -1))
    sums = np.empty((*view.shape[:-3], len(matrix)), np.int32 if integer else np.float32)
    step = max(1, PATCH_VALUES * size[0] // max(view.size, 1))
    for first in range(0, size[0], step):
        band = sums[..., first : first + step, :, :]
        vectors = view[..., first : first + step, :, :, :, :].reshape(-1, matrix.shape[1])
        if step >= size[0]:
            return _plain_product(vectors, matrix, integer).reshape(sums.shape)
        band[...] = _plain_product(vectors, matrix, integer).reshape(band.shape)
    return sums


def convolve_depthwise(
    x: Array,
    weights: Array,
    window: Window,
    size: Pair,
    pad_value: float,
    passes: Passes = Passes(),
    onto: Array | None = None,
) -> Array:
    """INT32 or FP32 sums. `weights` is `[kernel rows, kernel columns, channels]`."""
    if _in_passes(x):  # each channel is a product of its own, with one filter
        view, channels = patches(x, window, size, pad_value), x.shape[-1]
        sums = _accumulators(onto, (*view.shape[:-3], channels))
        vectors = np.moveaxis(view, -1, 0).reshape(channels, -1, *window.kernel)
        filters = np.moveaxis(weights, -1, 0)[:, None]
        add_passes(sums.reshape(-1, channels).T[..., None], vectors, filters, passes.depthwise_taps)
        return sums
    wide = np.int32 if x.dtype.kind == "i" else np.float32
    view = patches(x, window, size, pad_value, wide)
    sums = np.einsum("...ijc,ijc->...c", view, weights.astype(wide, order="C"))
    return sums if onto is None else sums + onto.reshape(sums.shape)


class PoolKind(StrEnum):
    MAX = "max"  # padding is ignored
    SUM = "sum"  # padding counts as zero
    MEAN = "mean"  # the sum over the number of taps that are not padding


def pool(
    x: Array, kind: PoolKind, window: Window, size: Pair, rescale: Rescale, dtype: DType, zero: int
) -> Array:
    """Pools `x - rescale.zero_point`, multiplies, and converts to `dtype` around `zero`.

    From integers to integers it is exact. Otherwise it computes in FP32, tap by tap.
    """
    scale: float | Array = rescale.multiplier
    is_integer = x.dtype.kind == "i"
    if kind is PoolKind.MAX:
        lowest = np.iinfo(x.dtype).min if is_integer else -np.inf
        view = patches(x, window, size, lowest, None if is_integer else np.float32)
        total = reduce(np.maximum if is_integer or is_rough.get() else maximum, _taps(view))
        if x.dtype == dtype.numpy and rescale == Rescale(1.0, zero):
            return total.copy() if is_integer else convert(total, dtype)
        offset = rescale.zero_point
    else:
        view = patches(x, window, size, rescale.zero_point, None if is_integer else np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            total = view.sum((-3, -2), np.int64) if is_integer else reduce(np.add, _taps(view))
        offset = rescale.zero_point * window.kernel[0] * window.kernel[1]
    if kind is PoolKind.MEAN:
        counts = patches(np.ones((*x.shape[-3:-1], 1)), window, size, 0).sum((-3, -2))
        scale = multipliers(scale / np.maximum(counts, 1))
    centred = total.astype(np.int64 if is_integer else np.float32) - offset
    real = np.float64 if is_integer and dtype.is_integer else np.float32
    with np.errstate(over="ignore", invalid="ignore"):
        return convert(centred.astype(real) * np.asarray(scale, real), dtype, zero)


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
    """In FP32, normalizes `x` as rescaled by `source`, and multiplies by `result.multiplier`."""
    before, channels = (rule.size - 1) // 2, x.shape[-1]
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
        real = source.to_real(x)
        squares = np.pad(real * real, [(0, 0)] * (x.ndim - 1) + [(before, rule.size - 1 - before)])
        total = reduce(np.add, (squares[..., tap : tap + channels] for tap in range(rule.size)))
        base = total * (np.float32(rule.alpha) / rule.size) + np.float32(rule.bias)
        normalized = real * functions.power(base, -rule.beta)
        return convert(normalized * np.float32(result.multiplier), dtype, result.zero_point)
