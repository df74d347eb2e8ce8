"""The array's FP16 sums: a pass adds its products exactly, and the accumulator rounds once.

A float64 matrix product gives a pass's sum whenever all its partial sums fit 53 bits, in whatever
order they are made. The few that might not, or that would be rounded twice, are worked out apart.
"""

from math import prod
from typing import NamedTuple, Self

import numpy as np

from ..targets import Target
from .arithmetic import Array, canonical

SUMS_AT_ONCE = 1 << 15  # so that they stay in the cache
PRODUCT_BITS = 22
NOT_FINITE = 64  # a spread that is never narrow enough


class Passes(NamedTuple):
    """How a sum is cut into passes. `nn` has no target, and takes the defaults."""

    depth: int = 16  # values in an activation vector
    spans: bool = True  # whether a vector runs on into the next tap of its kernel row
    depthwise_taps: int = 3

    @classmethod
    def of(cls, target: Target, spans: bool) -> Self:
        return cls(target.array.depth // 2, spans, target.array.depthwise_taps)


def add_passes(sums: Array, vectors: Array, weights: Array, depth: int) -> None:
    """Adds `vectors[..., P, runs, run]` times `weights[..., C, runs, run]` to `sums[..., P, C]`.

    Each run is cut into passes of `depth` values, which are taken first to last.
    """
    depth = min(depth, vectors.shape[-1])
    (x, x_spread), (w, w_spread) = _by_pass(vectors, depth), _by_pass(weights, depth)
    room = 53 - PRODUCT_BITS - (depth - 1).bit_length()
    step = max(SUMS_AT_ONCE // (prod(sums.shape[:-2]) * sums.shape[-1]), 1)
    others = tuple(range(1, x_spread.ndim))
    with np.errstate(all="ignore"):
        sums += np.float32(0)  # a sum of zero has no sign
        for rows in (slice(first, first + step) for first in range(0, sums.shape[-2], step)):
            total, spread = sums[..., rows, :].astype(np.float64), x_spread[..., rows]
            for k, is_wide in enumerate(spread.max(others) + w_spread.max(others) > room):
                wide = is_wide and spread[k, ..., None] + w_spread[k, ..., None, :] > room
                total = _add_pass(total, x[k, ..., rows], w[k], wide)
            sums[..., rows, :] = canonical(total)


def _by_pass(values: Array, depth: int) -> tuple[Array, Array]:
    """`[passes, ..., depth, rows]`, and how far apart the exponents of each row of a pass lie."""
    *batch, rows, runs, run = values.shape
    padded = np.zeros((runs, run + -run % depth, *batch, rows), np.float16)
    padded[:, :run] = np.moveaxis(values, (-2, -1), (0, 1))
    padded = padded.reshape(-1, depth, *batch, rows)
    sizes = padded.view(np.uint16) & 0x7FFF
    high, low = sizes.max(1) >> 10, (sizes - 1).min(1) >> 10  # zeros wrap around, and do not count
    spread = np.where(high == 31, NOT_FINITE, high.astype(np.int16) - low.astype(np.int16))
    return np.moveaxis(padded.astype(np.float64), 1, -2), spread.clip(0)


def _add_pass(total: Array, x: Array, w: Array, wide: Array | bool) -> Array:
    """`total` holds float32 values. `wide` says where the matrix product may be inexact."""
    part = x.swapaxes(-1, -2) @ w
    result = total + part
    ties = np.flatnonzero(result.view(np.uint64) << 35 == 1 << 63)  # halfway between two float32
    doubtful = ties[_two_sum(total.take(ties), part.take(ties))[1] != 0]
    if np.any(wide):
        doubtful = np.concatenate([doubtful, np.flatnonzero(wide & ~np.isnan(total))])
    if len(doubtful):
        *batch, row, column = places = np.unravel_index(doubtful, total.shape)
        products = x.swapaxes(-1, -2)[*batch, row] * w.swapaxes(-1, -2)[*batch, column]
        result[places] = _exact_sum(total[places], products)
    return result.astype(np.float32).astype(np.float64)


def _exact_sum(total: Array, products: Array) -> Array:
    """`total` plus each row of `products`, rounded to odd: it rounds to float32 as the sum does.

    Products are multiples of 2⁻⁴⁸ under 2³², so their halves of 40 bits add up exactly.
    """
    upper = np.rint(products * 2.0**8) / 2.0**8
    part, part_error = _two_sum(upper.sum(-1), (products - upper).sum(-1))
    result, error = _two_sum(total, part)
    result = _sum_to_odd(result, _sum_to_odd(error, part_error))
    return np.where(np.isfinite(result), result, total + products.sum(-1))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and exactly what it lacks."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


def _sum_to_odd(a: Array, b: Array) -> Array:
    total, error = _two_sum(a, b)
    is_settled = (error == 0) | (total.view(np.int64) & 1 == 1)
    return np.where(is_settled, total, np.nextafter(total, np.copysign(np.inf, error)))
