"""What calibration gathers from the float model, in memory that does not grow with the samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import roughly
from ...dialects.manifest import NpuStep
from ...dialects.module import segments
from ...simulator.host import run_host_step
from ...simulator.interpreter import manifest_for, segments_of
from ...simulator.nn_interpreter import Observer
from ...simulator.steps import from_results, to_arguments
from ...transforms.quantize.graph import results_of

PEAKS = 12
MARGIN_WEIGHT = 6e-4  # of the error from an unseen peak, against that from rounding
COUNT_POWER = 0.25  # n values round at the cost of n to this power, as neighbours saturate together
LONE_GAP = 0.5  # of a lone sample's peak, taken as its gap to the next
HEADROOM = 0.2  # of its tensor's range, that every channel keeps for unseen inputs
CONVINCING = 50  # values times passes, at which a channel's own range counts for half
BINS = 2048
LARGEST_BLOCK = 576  # weights of a filter whose rounding errors may make up for each other
COVARIANCE_VALUES = 1 << 22  # in one layer
PATCHES = 4096  # that a layer's covariance is estimated from
PART_VALUES = 1 << 18  # that are worked on at a time, so that a large frame is never copied
LONG_ROW = 128
SPREAD_ROWS = 64


@roughly()
def skim(
    module: ModuleOp,
    inputs: Mapping[str, Array],
    observer: Observer,
    see_result: Callable[[SSAValue, Array], None] | None = None,
) -> dict[str, Array]:
    """As `interpret`, but a last segment's results skip their ports, which copy them twice."""
    manifest, runners, known = manifest_for(module), segments_of(module, observer), dict(inputs)
    returned = {segment.sym_name.data: results_of(segment) for segment in segments(module)}
    for step in manifest.steps:
        if not isinstance(step, NpuStep):
            known |= run_host_step(step, known)
            continue
        segment = runners[step.segment]
        results = segment.run(to_arguments(step, segment.inputs, [known]))
        if see_result:
            for value, y in zip(returned[step.segment], results, strict=True):
                see_result(value, y[0])
        if step is manifest.steps[-1]:
            known |= {port.tensor.name: y for port, y in zip(step.outputs, results, strict=True)}
        else:
            known |= from_results(step, results, 1)[0]
    return {output.name: known[output.name] for output in manifest.outputs}


def observe(
    module: ModuleOp,
    inputs: Mapping[str, Array],
    see: Callable[[SSAValue, Array], None],
    run: Callable[[ModuleOp, Mapping[str, Array], Observer], dict[str, Array]] | None = None,
) -> dict[str, Array]:
    """Runs one pass, and shows `see` each tensor that an op reads or makes, once.

    Without another way to `run` it, that includes an argument which is only handed on.
    """
    arguments: set[SSAValue] = set()

    def see_argument(value: SSAValue, values: Array) -> None:
        if isinstance(value, BlockArgument) and value not in arguments:
            arguments.add(value)
            see(value, values)

    def see_op(op: nn.KernelOp, operands: Iterable[Array], result: Array) -> None:
        for value, values in zip(op.inputs, operands, strict=True):
            see_argument(value, values)
        see(op.result, result)

    with np.errstate(all="ignore"):
        return run(module, inputs, see_op) if run else skim(module, inputs, see_op, see_argument)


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
        self._passes = 0
        self._rounded = np.ones(channels)  # how many values were not zero

    def add(self, values: Array, only_finite: bool = False) -> None:
        channels = self._peaks.shape[2]
        peaks = np.zeros((2, channels))
        for part in parts(values):
            rows, sides = part, np.stack([-part.min(0), part.max(0)])
            if only_finite and not np.isfinite(sides).all():
                rows = np.where(np.isfinite(part), part, 0)
                sides = np.stack([-rows.min(0), rows.max(0)])
            peaks = np.maximum(peaks, sides.reshape(2, -1, channels).max(1))
            self._rounded += (rows != 0).sum(0, np.int32).reshape(-1, channels).sum(0)
        displaced = np.concatenate([peaks[None], np.minimum(self._peaks[:-1], peaks)])
        self._peaks = np.maximum(self._peaks, displaced)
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

    @property
    def centres(self) -> Array:
        return self.low + (np.arange(BINS) + 0.5) * (self.high - self.low) / BINS

    @property
    def gap(self) -> float:
        """From zero to the nearest value, if all have one sign."""
        is_one_sided = not self.zeros and 0 in (self.low, self.high) and self.counts.any()
        return float(np.abs(self.centres[self.counts > 0]).min()) if is_one_sided else 0

    def add(self, values: Array, gains: Array) -> None:
        per_unit = BINS / max(self.high - self.low, 1e-30)
        first = np.float32(self.low * per_unit)
        factors = (gains * per_unit).clip(max=np.finfo(np.float32).max).astype(np.float32)
        for rows in parts(values):
            bins = rows * np.tile(factors, rows.shape[1] // len(factors))
            bins -= first
            bins = bins.clip(0, BINS - 1, out=bins).astype(np.int32)
            self.counts += np.bincount(bins.ravel(), minlength=BINS)
            zeros = int(np.count_nonzero(rows == 0))
            self.counts[min(int(-first), BINS - 1)] -= zeros
            self.zeros += zeros

    def share_outside(self, low: float, high: float) -> float:
        outside = self.counts[(self.centres < low) | (self.centres > high)].sum()
        return float(outside / max(self.counts.sum() + self.zeros, 1))


class Moments:
    """The mean and covariance of the patches that a convolution reads, after their gains.

    A patch is cut into blocks, each all the taps of some channels, and only values within a block
    are related.
    """

    def __init__(self, conv: nn.Conv, result: nn.Tensor, passes: int) -> None:
        self.conv, self._shape = conv, result.shape[:3]
        self._taps, depth = prod(conv.window.kernel), conv.weights.shape[3]
        largest = min(LARGEST_BLOCK, COVARIANCE_VALUES // (self._taps * depth * conv.groups))
        widths = range(1, min(depth, largest // self._taps) + 1)
        self._width = max((width for width in widths if depth % width == 0), default=0)
        self._per_pass = min(-(-PATCHES // passes), prod(self._shape))
        self._random = np.random.default_rng(0)
        self.count = 0
        self._centre: Array = np.zeros(())  # keeps float32 sums of squares from cancelling
        self._sums: Array = np.zeros(())
        self._products: Array | None = None

    def add(self, x: Array, gains: Array) -> None:
        rows = self._some_patches(x)
        rows *= gains.astype(np.float32)  # first, so that float32 holds the squares
        if not self.count:
            self._centre = rows.mean(0)
        rows -= self._centre
        self.count += len(rows)
        self._sums = self._sums + rows.sum(0)
        if self._width:
            blocks = self.to_blocks(rows)
            products = blocks.swapaxes(1, 2) @ blocks
            if self._products is None:
                self._products = products
            else:
                self._products += products

    def _some_patches(self, x: Array) -> Array:
        chosen = self._random.choice(prod(self._shape), self._per_pass, replace=False)
        (image, *outputs), window = np.unravel_index(chosen, self._shape), self.conv.window
        rows, columns = (
            output[:, None] * stride - pad + np.arange(taps) * dilation
            for output, taps, stride, dilation, pad in zip(
                outputs, window.kernel, window.stride, window.dilation, window.pad, strict=True
            )
        )
        rows, columns = rows[:, :, None], columns[:, None]
        row, column = rows.clip(0, x.shape[1] - 1), columns.clip(0, x.shape[2] - 1)
        found = x[image[:, None, None], row, column]
        found[(row != rows) | (column != columns)] = 0
        return found

    def to_blocks(self, rows: Array) -> Array:
        """`[rows, kernel rows, kernel columns, channels]` as `[blocks, rows, values]`."""
        split = rows.reshape(len(rows), self._taps, -1, self._width).transpose(2, 0, 1, 3)
        return np.ascontiguousarray(split).reshape(len(split), len(rows), -1)

    def from_blocks(self, blocks: Array) -> Array:
        split = blocks.reshape(*blocks.shape[:2], *self.conv.window.kernel, self._width)
        return split.transpose(1, 2, 3, 0, 4).reshape(*split.shape[1:4], -1)

    def mean(self) -> Array:
        """`[kernel rows, kernel columns, channels]`."""
        return self._sums / self.count + self._centre

    def covariance(self) -> Array | None:
        """`[blocks, values, values]`, or None for a kernel too large to relate its taps."""
        if self._products is None:
            return None
        mean = self.to_blocks(self._sums[None].astype(np.float64) / self.count)
        return self._products.astype(np.float64) / self.count - mean * mean.swapaxes(1, 2)
