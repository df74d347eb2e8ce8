"""What calibration gathers from the float model, in memory that does not grow with the samples."""

from collections.abc import Iterator
from math import gcd, prod

import numpy as np

from ...dialects.arithmetic import Array

PEAKS = 12
MARGIN_WEIGHT = 6e-4  # of the error from an unseen peak, against that from rounding
COUNT_POWER = 0.25  # n values round at the cost of n to this power, as neighbours saturate together
LONE_GAP = 0.5  # of a lone sample's peak, taken as its gap to the next
HEADROOM = 0.2  # of its tensor's range, that every channel keeps for unseen inputs
CONVINCING = 50  # values times passes, at which a channel's own range counts for half
BINS = 2048
TAIL_SHARE = 1 << 15  # values of a tensor, for each slot that each of its channels has
LEAST_FOLD = 32  # rows to a slot, however many channels there are
TAIL_VALUES = (1 << 14, 1 << 21)  # on each side of a tensor, at least and at most
PART_VALUES = 1 << 18  # that are worked on at a time, so that a large frame is never copied
LONG_ROW = 128
SPREAD_ROWS = 64


def parts(values: Array) -> Iterator[Array]:
    """`[rows, values]` of some rows at a time. NumPy reduces long rows faster than few channels."""
    channels = prod(values.shape[-1:])
    rows = values.reshape(-1, channels if channels >= LONG_ROW else prod(values.shape[-2:]))
    step = max(PART_VALUES // rows.shape[1], 1)
    return (rows[first : first + step] for first in range(0, len(rows), step))


class Extremes:
    """How far below and above zero each channel goes, in the few passes where it goes furthest."""

    def __init__(self, channels: int) -> None:
        self._peaks = np.zeros((PEAKS, 2, channels))  # in descending order
        self._latest = np.zeros((2, channels))  # of a pass that has not ended
        self._passes = 0
        self._rounded = np.ones(channels)  # how many values were not zero

    def add(self, values: Array, only_finite: bool = False, ends_pass: bool = True) -> None:
        channels, peaks = self._peaks.shape[2], self._latest
        for part in parts(values):
            rows, sides = part, np.stack([-part.min(0), part.max(0)])
            if only_finite and not np.isfinite(sides).all():
                rows = np.where(np.isfinite(part), part, 0)
                sides = np.stack([-rows.min(0), rows.max(0)])
            peaks = np.maximum(peaks, sides.reshape(2, -1, channels).max(1))
            self._rounded += rows.size // channels
            if (is_zero := rows == 0).any():
                self._rounded -= is_zero.sum(0, np.int32).reshape(-1, channels).sum(0)
        self._latest = np.zeros_like(peaks) if ends_pass else peaks
        if ends_pass:
            displaced = np.concatenate([peaks[None], np.minimum(self._peaks[:-1], peaks)])
            np.maximum(self._peaks, displaced, out=self._peaks)
            self._passes += 1

    @property
    def seen(self) -> Array:
        """`[2, channels]`: the distances below and above zero."""
        return self._peaks[0]

    @property
    def headroom(self) -> Array:
        """How much to go by the tensor's range, against each channel's own.

        A channel that fired rarely, in a few samples, may only be waiting for another input.
        """
        return HEADROOM + CONVINCING / (self._passes * self._rounded)

    def expected(self, classes: Array) -> Array:
        """As `seen`, with the margin at which rounding costs as much as unseen inputs saturate.

        A pass's peak is taken to have an exponential tail, whose scale shows in the gaps between
        the highest peaks. Few values and erratic peaks both call for a wider margin. Channels of
        one class have one gain, so all of them pay for the margin of any.
        """
        gaps = min(self._passes // 2, PEAKS - 1)
        excess = (self._peaks[:gaps] - self._peaks[gaps]).sum(0) if gaps else self.seen * LONE_GAP
        # One more gap is borrowed from the other channels, for those that have hardly fired.
        tail = (excess + excess.mean(1, keepdims=True) / max(gaps, 1)) / (max(gaps, 1) + 1)
        labels = np.unique(classes, return_inverse=True)[1]
        counts = np.bincount(labels, self._rounded)[labels]
        odds = MARGIN_WEIGHT * 12 * 255**2 / counts**COUNT_POWER
        span = (self.seen + 4 * tail).sum(0).clip(min=1e-300)
        return self.seen + tail * np.log(np.maximum(odds * tail / span, 1))


class Spread:
    """How each channel varies, on some rows of each pass."""

    def __init__(self, channels: int) -> None:
        self._sums, self._count = np.zeros((3, channels)), 0

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, self._sums.shape[1])
        rows = rows[:: len(rows) // SPREAD_ROWS | 1].astype(np.float64)
        self._sums += [rows.sum(0), np.abs(rows).sum(0), np.square(rows).sum(0)]
        self._count += len(rows)

    @property
    def mean(self) -> Array:
        return self._sums[0] / self._count

    @property
    def variance(self) -> Array:
        """Few rows say little of how far the mean may move."""
        return self._sums[2] / self._count - self.mean**2 * (1 - 1 / self._count)

    @property
    def typical(self) -> Array:
        """The variance without that of a few huge values, which is no signal for other rows."""
        return np.minimum(self.variance, 2 * (self._sums[1] / self._count) ** 2)


class Levels:
    """The distinct values of a tensor, as long as INT8 could tell them all apart."""

    def __init__(self) -> None:
        self._values: Array = np.zeros(1, np.float32)

    def add(self, values: Array) -> None:
        for rows in parts(values):
            if len(self._values) <= 256:
                self._values = np.union1d(self._values, rows)[:257].copy()

    def exact_range(self) -> tuple[float, float] | None:
        """A range whose grid holds every value, as for pixels that were bytes."""
        if not 64 <= len(self._values) <= 256:
            return None
        values = self._values.astype(np.float64)
        span = values[-1] - values[0]
        steps = round(span / np.diff(values).min())
        codes = values * steps / span
        if steps > 255 or np.abs(codes - np.rint(codes)).max() > 0.01:
            return None
        below = (255 - steps) // 2 if values[0] < 0 else 0
        low = values[0] - below * span / steps
        return float(low), float(low + 255 * span / steps)


class Histogram:
    """Counts values between known limits. Zeros, which every grid holds, are counted apart."""

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high
        self.counts, self.zeros = np.zeros(BINS), 0
        self.total = 0  # of the other values, even those that `Tails` leaves out of the counts
        self._per_unit, self._nearest = BINS / max(high - low, 1e-30), np.inf

    @property
    def centres(self) -> Array:
        return self.low + (np.arange(BINS) + 0.5) * (self.high - self.low) / BINS

    @property
    def gap(self) -> float:
        """From zero to the nearest value, if all have one sign."""
        is_one_sided = not self.zeros and 0 in (self.low, self.high) and self.counts.any()
        if not is_one_sided:
            return 0
        return min(float(np.abs(self.centres[self.counts > 0]).min()), self._nearest)

    def add(self, values: Array, gains: Array) -> None:
        for rows in parts(values):
            bins = self._bins(rows, np.tile(gains, rows.shape[1] // len(gains)))
            self.counts += np.bincount(bins, minlength=BINS)
            zeros = int(np.count_nonzero(rows == 0))
            self.counts[self._bins(np.zeros(1, np.float32), np.ones(1))] -= zeros
            self.zeros += zeros
            self.total += rows.size - zeros

    def add_tails(self, tails: "Tails", gains: Array) -> None:
        for values, weights in tails.sides():
            self.counts += np.bincount(self._bins(values, gains[:, None]), weights.ravel(), BINS)
        self._nearest = min(self._nearest, float((tails.nearest * gains).min()))
        self.zeros += tails.zeros
        self.total += tails.count - tails.zeros

    def _bins(self, values: Array, gains: Array) -> Array:
        factors = (gains * self._per_unit).clip(max=np.finfo(np.float32).max)
        bins = values * factors.astype(np.float32)
        bins -= np.float32(self.low * self._per_unit)
        return bins.clip(0, BINS - 1, out=bins).astype(np.intp).ravel()

    def share_outside(self, low: float, high: float) -> float:
        outside = self.counts[(self.centres < low) | (self.centres > high)].sum()
        return float(outside / max(self.total + self.zeros, 1))


class Tails:
    """The values furthest from zero, kept until the gains that a histogram needs are known.

    The rows of all passes are dealt in turn to some slots, and each slot keeps its lowest and
    highest value of each channel. A value is lost only behind a further one in the same slot. A
    range of least squared error cuts off some tens of values in a million, and those seldom meet.
    """

    def __init__(self, shape: tuple[int, ...], passes: int) -> None:
        channels, rows = prod(shape[-1:]), prod(shape[:-1])
        fold, total = max(TAIL_SHARE // channels, LEAST_FOLD), rows * passes
        slots = max(int(np.clip(total * channels / fold, *TAIL_VALUES)) // channels, LEAST_FOLD)
        while gcd(slots, rows) > 1:  # or a slot would get one column, or one place in each pass
            slots += 1
        self._lows = np.full((min(slots, total), channels), np.inf, np.float32)
        self._highs = -self._lows
        self._rows = self.zeros = 0

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, self._lows.shape[1])
        while len(rows):
            first = self._rows % len(self._lows)
            some, rows = rows[: len(self._lows) - first], rows[len(self._lows) - first :]
            lows, highs = (side[first : first + len(some)] for side in (self._lows, self._highs))
            np.minimum(lows, some, out=lows)
            np.maximum(highs, some, out=highs)
            self._rows += len(some)
            self.zeros += int(np.count_nonzero(some == 0))

    @property
    def count(self) -> int:
        return self._rows * self._lows.shape[1]

    @property
    def nearest(self) -> Array:
        """How near each channel comes to zero, if it keeps to one side."""
        return np.maximum(self._lows.min(0), -self._highs.max(0)).clip(min=0)

    def sides(self) -> Iterator[tuple[Array, Array]]:
        """`[channels, slots]` values above zero and then below, and how many each stands for.

        The furthest value of a channel stands for itself. Each later one comes from fewer slots,
        and so also stands for those that the others hide. This is Kaplan and Meier's estimate.
        """
        slots = len(self._lows)
        in_view = np.arange(slots, 0, -1) * self._rows / slots
        weights = -np.diff(np.cumprod(1 - 1 / in_view), prepend=1) * self._rows
        highs, lows = (np.sort(np.ascontiguousarray(x.T)) for x in (self._highs, self._lows))
        yield highs, (highs > 0) * weights[::-1]
        yield lows, (lows < 0) * weights
