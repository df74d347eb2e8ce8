"""The calibrators: each turns a histogram into the range that INT8 is to cover."""

from collections.abc import Callable

import numpy as np

from ...dialects.arithmetic import Array
from .statistics import Histogram

Limits = tuple[float, float]
Calibrator = Callable[[Histogram, bool], Limits]

PERCENTILE = 99.99
FRACTIONS = np.linspace(1, 1 / 16, 61)  # of each extreme; the widest comes first, and wins ties
OUTLIER_WEIGHT = 4


def min_max(histogram: Histogram, symmetric: bool) -> Limits:
    return histogram.low, histogram.high


def percentile(histogram: Histogram, symmetric: bool) -> Limits:
    """Leaves out the furthest values on each side."""
    counts, centres = histogram.counts, histogram.centres
    spare = (counts.sum() + histogram.zeros) * (1 - PERCENTILE / 100)
    kept = centres[(counts.cumsum() > spare) & (counts[::-1].cumsum()[::-1] > spare)]
    if not len(kept):
        return histogram.low, histogram.high
    half = centres[0] - histogram.low
    return min(float(kept[0] - half), 0), max(float(kept[-1] + half), 0)


def _candidates(histogram: Histogram, symmetric: bool) -> tuple[Array, Array]:
    """Lows and highs, as arrays that broadcast to all the ranges to try."""
    if symmetric:
        limits = FRACTIONS * max(histogram.high, -histogram.low)
        return -limits, limits
    return FRACTIONS[:, None] * histogram.low, FRACTIONS * histogram.high


def _best(lows: Array, highs: Array, errors: Array) -> Limits:
    lows, highs = np.broadcast_arrays(lows, highs)
    return float(lows.flat[errors.argmin()]), float(highs.flat[errors.argmin()])


def _saturation_errors(histogram: Histogram, lows: Array, highs: Array) -> Array:
    centres, counts = histogram.centres, histogram.counts
    return _squares_below(centres, counts, lows) + _squares_below(
        -centres[::-1], counts[::-1], -highs
    )


def _squares_below(centres: Array, counts: Array, limits: Array) -> Array:
    """For each limit, the summed squares of how far values lie below it."""
    depths, reaches = centres - centres[0], limits - centres[0]
    sums = np.cumsum([counts, counts * depths, counts * depths**2], 1)
    number, linear, squares = np.pad(sums, [(0, 0), (1, 0)])[:, np.searchsorted(depths, reaches)]
    return number * reaches**2 - 2 * linear * reaches + squares


def _rounding_errors(histogram: Histogram, steps: Array) -> Array:
    return histogram.total * np.square(steps) / 12


def least_squares(histogram: Histogram, symmetric: bool, outlier_weight: float = 1) -> Limits:
    """Weighs the squared error of rounding against that of saturation."""
    lows, highs = _candidates(histogram, symmetric)
    rounding = _rounding_errors(histogram, (highs - lows) / 255)
    saturation = _saturation_errors(histogram, lows, highs)
    return _best(lows, highs, rounding + outlier_weight * saturation)


def wary_least_squares(histogram: Histogram, symmetric: bool) -> Limits:
    """Saturation hits the strongest responses, and its errors do not average out in a sum."""
    return least_squares(histogram, symmetric, OUTLIER_WEIGHT)


def least_divergence(histogram: Histogram, symmetric: bool) -> Limits:
    """Loses the least information, by the Kullback-Leibler divergence.

    Both ends shrink together. Any value that many elements share, as a flat background gives,
    would outweigh the tails, so each count is first capped by those of its neighbours. The
    divergence cannot see how far a saturated value is off, so a cut may cost no more than the
    least squared error of any range.
    """
    centres, counts = histogram.centres, histogram.counts
    nearby = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(counts, 4), 9), axis=1)
    counts = np.minimum(counts, 2 * nearby + 1)
    if nearby.sum() < len(counts):  # too few values to have a distribution
        return histogram.low, histogram.high
    limits = _candidates(histogram, symmetric=True)[1]
    lows, highs = np.maximum(-limits, histogram.low), np.minimum(limits, histogram.high)
    steps = limits / 127 if symmetric else (highs - lows) / 255
    errors = [
        _divergence(counts, centres, *limit) for limit in zip(lows, highs, steps, strict=True)
    ]
    saturation = _saturation_errors(histogram, lows, highs)
    allowed = saturation <= (saturation + _rounding_errors(histogram, steps)).min()
    return _best(lows, highs, np.where(allowed, errors, np.inf))


def _divergence(counts: Array, centres: Array, low: float, high: float, step: float) -> float:
    (inside,) = np.nonzero((centres >= low) & (centres <= high))
    kept = counts[inside]
    saturated = kept.copy()
    saturated[0] += counts[: inside[0]].sum()
    saturated[-1] += counts[inside[-1] + 1 :].sum()
    codes = ((centres[inside] - low) / step).astype(np.intp)
    used = saturated > 0
    spread = np.bincount(codes, kept)[codes] / np.bincount(codes, used)[codes].clip(min=1)
    p, q = saturated[used], spread[used].clip(min=1e-3)
    return float(p @ np.log(p / q) / p.sum())


CALIBRATORS: dict[str, Calibrator] = {
    "auto": wary_least_squares,
    "minmax": min_max,
    "percentile": percentile,
    "kl": least_divergence,
    "mse": least_squares,
}
LITERAL = ("minmax", "percentile")  # their ranges describe the samples, with no margin for others
BY_TAILS = ("auto", "minmax")  # of the other values, they need only the number


def without_flat_ends(limits: Limits, function: Callable[[Array], Array], gap: float = 0) -> Limits:
    """The part of a table's input range outside which `function` barely changes.

    No input comes nearer to zero than `gap`. Beside a pole there, all else would look flat.
    """
    x = np.linspace(*limits, 1024, dtype=np.float32)
    y = function(x)
    if not np.isfinite(y).all():
        return limits
    tolerance = np.ptp(y[np.abs(x) >= min(gap, np.abs(x).max())]) / 2048
    first, last = (int(np.argmax(np.abs(side - side[0]) > tolerance)) for side in (y, y[::-1]))
    return min(float(x[max(first - 1, 0)]), 0), max(float(x[-max(last, 1)]), 0)
