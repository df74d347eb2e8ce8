"""Learns gains, ranges and corrections from samples, in two streaming passes.

The first finds each channel's extremes, and from them the gains. The second gathers histograms and
covariances under those gains. With few samples, the first keeps what tensors it can for the second.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Calibration, Correction, Range, Scheme
from ...dialects.nn.rewriting import users
from ...errors import Error
from ...progress import track
from ...transforms.quantize import graph, weights
from ...transforms.quantize.demands import fixed_grids, joined_apart, span
from ...transforms.quantize.encoding import calibrated_encodings, channel_gains, needs_symmetry
from ...transforms.quantize.recurrence import recurrences
from ...transforms.quantize.sharing import channel_classes, channel_count, range_groups
from ...transforms.quantize.storage import calibrated_storage, carried_values
from .digest import model_digest
from .finite import warn_if_not_finite
from .gains import choose_gains, unlike_operands
from .outliers import choose_remedies, matrix_readers, state_feeders
from .ranges import CALIBRATORS, LITERAL, Limits, without_flat_ends
from .rounding import correct, must_keep_zero
from .scores import Peaks
from .statistics import Extremes, Histogram, Levels, Moments, Spread, observe

Passes = Sequence[Mapping[str, Array]]
Tensors = dict[SSAValue, Array]

SECOND_PASS_MACS = 4e10  # a large model sees only so many of its samples again,
SECOND_PASS_SAMPLES = 24  # but at least these
KEPT_VALUES = 100_000_000  # from the first pass, so that the second need not compute them again
ESTIMATE_DIGITS = 3  # of a range; more would depend on the order of a machine's float sums


def spread(total: int, count: int) -> list[int]:
    """At most `count` indices below `total`: the middles of equal parts."""
    count = min(count, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


def learn(module: ModuleOp, passes: Passes, scheme: Scheme, calibrator: str) -> Calibration:
    return _Learner(module, scheme, calibrator).learn(passes)


class _Learner:
    def __init__(self, module: ModuleOp, scheme: Scheme, calibrator: str) -> None:
        self.module, self.scheme, self.calibrator = module, scheme, calibrator
        self.storage, self.names = calibrated_storage(module), graph.tensor_names(module)
        self.spreads = {value: Spread(channel_count(value)) for value in matrix_readers(module)}
        self.extremes = {
            value: Extremes(channel_count(value))
            for value, dtype in self.storage.dtypes.items()
            if (dtype is not DType.F32 and _has_new_values(value))
            or (dtype is DType.I8 and graph.is_join(value.owner))
            or value in self.spreads
        }
        inputs = (v for v in self.storage.int8_tensors() if isinstance(v, BlockArgument))
        self.levels: dict[SSAValue, Levels] = {value: Levels() for value in inputs}
        self.classes = channel_classes(module)
        self.fixed, self.peaks = fixed_grids(module), Peaks(module)
        self.gains: dict[SSAValue, Array] = {}
        self.requantized: list[SSAValue] = []

    def learn(self, passes: Passes) -> Calibration:
        kept = self._find_extremes(passes)
        magnitudes = {v: self._expected(v).max(0) for v in self.extremes if _has_new_values(v)}
        headrooms = {value: self.extremes[value].headroom for value in magnitudes}
        found = Calibration(model_digest(self.module), self.scheme)
        choose = partial(
            choose_gains, self.module, self.storage, magnitudes, headrooms, self.scheme.per_tensor
        )
        carried = carried_values(self.module, self.storage)
        names = tuple(name for value, name in self.names.items() if value in carried)
        found = replace(found, gains=choose({}), carried=names)
        self.gains = channel_gains(self.module, found)
        peaks = {value: self._expected(value) for value in self.spreads}
        remedies = choose_remedies(self.module, self.spreads, peaks, self.gains)
        wide = {op for remedy in remedies for op in remedy.wide} | state_feeders(self.module)
        found = replace(found, wide=tuple(n for v, n in self.names.items() if v.owner in wide))
        if equalized := {r.tensor: r.gains for r in remedies if r.gains is not None}:
            names = tuple(name for value, name in self.names.items() if value in equalized)
            found = replace(found, gains=choose(equalized), equalized=names)
            self.gains = channel_gains(self.module, found)
        largest = {v: float((size * self.gains[v]).max()) for v, size in magnitudes.items()}
        unlike = unlike_operands(self.storage, largest)
        self.requantized = list(dict.fromkeys([*unlike, *joined_apart(self.fixed)]))
        layers = self._layers()
        pools = _pooled(range_groups(self.storage, set(self.requantized)), layers)
        groups = [list(chain(*pool)) for pool in pools]
        histograms = [self._empty_histogram(group) for group in groups]
        moments = self._gather(passes, kept, groups, histograms, layers)
        ranges = zip(
            pools, map(self._range, track(groups, "Choosing ranges"), histograms), strict=True
        )
        found = replace(
            found,
            requantized=tuple(self.names[value] for value in self.requantized),
            ranges=tuple(replace(r, tensor=self.names[g[0]]) for pool, r in ranges for g in pool),
        )
        scores = (
            Range(self.names[value], *_rounded(limits, ESTIMATE_DIGITS))
            for value, limits in self.peaks.ranges(self.gains, self.scheme.symmetric)
        )
        # A table that is cut short must lack a range that is needed.
        ranges = (*scores, *found.ranges)
        return replace(found, ranges=ranges, corrections=self._corrections(found, moments))

    def _layers(self) -> list[list[nn.KernelOp]]:
        """The convolutions. Time steps under equal gains are one, so that they share weights."""

        def gains(op: nn.KernelOp) -> tuple[bytes, bytes]:
            return self.gains[op.inputs[0]].tobytes(), self.gains[op.result].tobytes()

        ops = graph.kernel_ops(self.module)
        runs = [list(run) for steps in recurrences(ops) for _, run in groupby(steps, gains)]
        layer = {op: run for run in runs for op in run}
        layers = (layer.get(op, [op]) for op in ops if isinstance(op.kernel, nn.Conv))
        return list({steps[0]: steps for steps in layers}.values())

    def _find_extremes(self, passes: Passes) -> dict[int, Tensors]:
        """Gives, for some passes, the tensors that `_gather` needs."""
        needed = {v for group in range_groups(self.storage) for v in group if v in self.extremes}
        ops = graph.kernel_ops(self.module)
        needed |= {op.inputs[0] for op in ops if isinstance(op.kernel, nn.Conv)}
        room = KEPT_VALUES // max(sum(nn.Tensor.of(value).size for value in needed), 1)
        is_few, kept = len(passes) <= SECOND_PASS_SAMPLES, dict[int, Tensors]()

        def see(index: int, value: SSAValue, values: Array) -> None:
            self._see_extremes(value, values)
            self.peaks.see(value, values)
            if is_few and index < room and value in needed:
                kept.setdefault(index, {})[value] = values

        # A loop over all the passes is faster, but need not go in the order of their indices.
        ordered = map(passes.__getitem__, range(len(passes))) if is_few else passes
        for index, x in enumerate(track(ordered, "Finding ranges", len(passes))):
            warn_if_not_finite(self.module, x, observe(self.module, x, partial(see, index)))
        return kept

    def _see_extremes(self, value: SSAValue, values: Array) -> None:
        if value in self.levels:
            self.levels[value].add(values)
        if value in self.spreads:
            self.spreads[value].add(values)
        if value not in self.extremes:
            return
        is_half = self.storage.dtypes[value] is DType.F16
        # Masks, and the padding of a maximum, may be infinite.
        self.extremes[value].add(values, is_half or graph.keeps_values(graph.kernel_of(value)))
        if not np.isfinite(self.extremes[value].seen).all():
            raise Error(
                f"{graph.describe(value.owner)} gives NaN or infinity on the calibration data, "
                f"in {self.names[value]!r}; check the data and their preprocessing"
            )

    def _expected(self, value: SSAValue) -> Array:
        kernel, expected = (
            graph.kernel_of(value),
            self.extremes[value].expected(self.classes[value]),
        )
        if not isinstance(kernel, nn.Product):
            return expected
        low, high = kernel.write_back.clamp
        return np.minimum(expected, [[max(-low, 0)], [max(high, 0)]])

    def _sources(self, group: list[SSAValue]) -> list[SSAValue]:
        """The tensors by which values enter a group."""

        def takes_requantized(op: object) -> bool:
            return isinstance(op, nn.KernelOp) and any(x in self.requantized for x in op.inputs)

        return [
            value
            for value in group
            if _has_new_values(value) or (value in self.extremes and takes_requantized(value.owner))
        ]

    def _limits(self, distances: Mapping[SSAValue, Array]) -> Limits:
        below, above = np.max([(d * self.gains[v]).max(1) for v, d in distances.items()], 0)
        return -float(below), float(above)

    def _empty_histogram(self, group: list[SSAValue]) -> Histogram:
        return Histogram(*self._limits({v: self.extremes[v].seen for v in self._sources(group)}))

    def _gather(
        self,
        passes: Passes,
        kept: dict[int, Tensors],
        groups: list[list[SSAValue]],
        histograms: list[Histogram],
        layers: list[list[nn.KernelOp]],
    ) -> dict[nn.KernelOp, Moments]:
        """Fills the histograms, and gives the moments of each layer's input, by its first op."""
        ops = graph.kernel_ops(self.module)
        affordable = int(SECOND_PASS_MACS / max(sum(op.origin.macs for op in ops), 1))
        chosen = spread(len(passes), max(SECOND_PASS_SAMPLES, affordable))
        counted = {v: h for g, h in zip(groups, histograms, strict=True) for v in self._sources(g)}
        moments: dict[nn.KernelOp, Moments] = {}
        for steps in layers:
            conv, count = cast(nn.Conv, steps[0].kernel), len(chosen) * len(steps)
            moments |= dict.fromkeys(steps, Moments(conv, steps[0].tensor, count))

        def see(value: SSAValue, values: Array) -> None:
            if value in counted:
                counted[value].add(values, self.gains[value])
            for op in users(value):
                if isinstance(op, nn.KernelOp) and op in moments and op.inputs[0] is value:
                    moments[op].add(values, self.gains[value])

        for index in track(chosen, "Finding distributions", len(chosen)):
            if index not in kept:
                observe(self.module, passes[index], see)
            for value, values in kept.pop(index, {}).items():
                see(value, values)
        return {first: moments[first] for first, *_ in layers}

    def _range(self, group: list[SSAValue], histogram: Histogram) -> Range:
        name = self.names[group[0]]
        if histogram.low == histogram.high:
            warnings.warn(f"{name!r} is zero in every calibration sample", stacklevel=1)
            return Range(name, -1, 1)
        symmetric = self.scheme.symmetric or needs_symmetry(group)
        limits = CALIBRATORS[self.calibrator](histogram, symmetric)
        if (grid := self.fixed.get(group[0])) and not (symmetric and grid.zero_point):
            return Range(name, *span(grid, symmetric))
        if self.calibrator not in LITERAL:
            widened = self._for_unseen_inputs(group, histogram, limits)
            limits = self._input_grid(group) or _rounded(widened, ESTIMATE_DIGITS)
        low, high = _rounded(limits, 7)
        return Range(name, low, high, float(f"{histogram.share_outside(low, high):.2g}"))

    def _input_grid(self, group: list[SSAValue]) -> Limits | None:
        """The range of an input whose values are on a grid already, and can stay exact."""
        first, *others = self._sources(group)
        if others or first not in self.levels:
            return None
        limits = self.levels[first].exact_range()
        if grid := nn.Tensor.of(first).quantization:
            limits = (-128 - grid.zero_point) * grid.scale, (127 - grid.zero_point) * grid.scale
        gain = float(self.gains[first][0])
        return limits and (limits[0] * gain, limits[1] * gain)

    def _for_unseen_inputs(self, group: list[SSAValue], seen: Histogram, limits: Limits) -> Limits:
        """Adds the margins of the extremes, and then drops what only a table's flat ends read."""
        low, high = self._limits({v: self._expected(v) for v in self._sources(group)})
        limits = limits[0] + low - seen.low, limits[1] + high - seen.high
        (first, *moved), readers = group, users(group[0])
        if moved or len(readers) != 1 or isinstance(first, BlockArgument):
            return limits
        if not isinstance(table := readers[0], nn.KernelOp) or not graph.is_one_input_chain(table):
            return limits
        gain, count = float(self.gains[first][0]), len(table.inputs)

        def function(x: Array) -> Array:
            return table.kernel.evaluate([x / gain] * count, nn.Tensor(x.shape))

        return without_flat_ends(limits, function, seen.gap)

    def _corrections(
        self, found: Calibration, moments: dict[nn.KernelOp, Moments]
    ) -> tuple[Correction, ...]:
        encodings = calibrated_encodings(self.module, self.storage, found)
        corrections: list[Correction] = []
        for op in track(list(moments), "Rounding weights", len(moments)):
            x, seen = encodings[op.inputs[0]], moments.pop(op)
            filters = weights.filters_of(seen.conv, x.gains, encodings[op.result].gains)
            if filters.rows.shape[1] <= weights.DEEPEST:
                name, per_tensor = self.names[op.result], self.scheme.per_tensor
                corrections.append(correct(name, filters, seen, x, per_tensor, must_keep_zero(op)))
        return tuple(corrections)


def _pooled(
    groups: list[list[SSAValue]], layers: list[list[nn.KernelOp]]
) -> list[list[list[SSAValue]]]:
    """The groups that get one range: those that the steps of a layer hand to each other."""
    home = {value: index for index, group in enumerate(groups) for value in group}
    leaders: dict[int, int] = {}
    for _, *steps in layers:
        read = [home[op.inputs[0]] for op in steps if op.inputs[0] in home]
        leaders |= {index: read[0] for index in read}
    pools: dict[int, list[list[SSAValue]]] = {}
    for index, group in enumerate(groups):
        pools.setdefault(leaders.get(index, index), []).append(group)
    return list(pools.values())


def _rounded(limits: Limits, digits: int) -> Limits:
    low, high = (float(f"{limit:.{digits}g}") + 0 for limit in limits)
    return low, high


def _has_new_values(value: SSAValue) -> bool:
    """A move's values have all been seen before it, but for its padding."""
    kernel = graph.kernel_of(value)
    return not graph.keeps_values(kernel) or (isinstance(kernel, nn.Move) and kernel.fill != 0)
