"""Learns gains, ranges and corrections from samples, which stream through the float model once.

Each channel's extremes decide the gains. The tails and moments that were gathered beside them then
give, under those gains, the ranges and the weights' rounding.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from typing import cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Calibration, Correction, Range, Scheme
from ...dialects.nn.rewriting import users
from ...errors import Error
from ...progress import track
from ...simulator.bands import Band
from ...transforms.quantize import graph, weights
from ...transforms.quantize.demands import fixed_grids, joined_apart, span
from ...transforms.quantize.encoding import calibrated_encodings, channel_gains, needs_symmetry
from ...transforms.quantize.recurrence import recurrences
from ...transforms.quantize.sharing import channel_classes, channel_count, range_groups
from ...transforms.quantize.storage import calibrated_storage, carried_values
from .digest import model_digest
from .finite import warn_of_culprit
from .gains import choose_gains, unlike_operands
from .moments import Moments
from .outliers import choose_remedies, matrix_readers, state_feeders
from .passes import Ranked, spread
from .ranges import BY_TAILS, CALIBRATORS, LITERAL, Limits, without_flat_ends
from .rounding import Rounder, must_keep_zero
from .running import Outcome, Runner
from .scores import Peaks
from .statistics import Extremes, Histogram, Levels, Spread, Tails

Keep = Callable[[int, Outcome], None]

STUDIED_MACS = 4e10  # a large model takes more than the extremes from only so many of its samples,
STUDIED_SAMPLES = 24  # but at least from these
ESTIMATE_DIGITS = 3  # of a range; more would depend on the order of a machine's float sums


def learn(
    module: ModuleOp, passes: Ranked, scheme: Scheme, calibrator: str, keep: Keep | None = None
) -> Calibration:
    """`keep` gets the outcomes of some passes, with their ranks."""
    learner = _Learner(module, passes, scheme, calibrator)
    learner.gather(keep)
    return learner.conclude()


class _Learner:
    def __init__(self, module: ModuleOp, passes: Ranked, scheme: Scheme, calibrator: str) -> None:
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
        self.passes, self.runner = passes, Runner(module, self.peaks.tensors)
        ops = graph.kernel_ops(module)
        affordable = int(STUDIED_MACS / max(sum(op.origin.macs for op in ops), 1))
        self.studied = spread(len(passes), max(STUDIED_SAMPLES, affordable))
        self.repeats = graph.repeats(module)
        self.tails = {
            value: Tails(self._shape(value), len(self.studied))
            for value in self.storage.int8_tensors()
            if value in self.extremes and calibrator in BY_TAILS
        }
        self.recurrences = recurrences(ops)
        self.moments = _moments(ops, self.recurrences, len(self.studied))
        self.gains: dict[SSAValue, Array] = {}
        self.requantized: list[SSAValue] = []

    def gather(self, keep: Keep | None) -> None:
        """The studied passes go by rank, so that the order of the samples changes no sum."""
        readers = defaultdict[SSAValue, set[Moments]](set)
        for op, moments in self.moments.items():
            readers[op.inputs[0]].add(moments)

        def study(value: SSAValue, band: Band) -> None:
            self._see_extremes(value, band)
            if value in self.tails:
                self.tails[value].add(band.values)
            for moments in readers.get(value, ()):
                moments.add(value, self._shape(value), band)

        others = self.passes.only(set(range(len(self.passes))).difference(self.studied))
        passes = chain(((k, self.passes[k]) for k in self.studied), ((None, x) for x in others))
        for rank, inputs in track(passes, "Finding ranges", len(self.passes)):
            outcome = self.runner.run(inputs, self._see_extremes if rank is None else study)
            if not outcome.is_finite:
                warn_of_culprit(self.module, inputs)
            if keep and rank is not None:
                keep(rank, outcome)

    def _shape(self, value: SSAValue) -> nn.Shape:
        """As the runner shows it."""
        shape, times = nn.Tensor.of(value).shape, self.repeats.get(cast(Operation, value.owner))
        return (times * shape[0], *shape[1:]) if times else shape

    def conclude(self) -> Calibration:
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
        histograms = self._histograms(groups)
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
        return replace(found, ranges=ranges, corrections=self._corrections(found, layers))

    def _layers(self) -> list[list[nn.KernelOp]]:
        """The convolutions. Time steps under equal gains are one, so that they share weights."""

        def gains(op: nn.KernelOp) -> tuple[bytes, bytes]:
            return self.gains[op.inputs[0]].tobytes(), self.gains[op.result].tobytes()

        runs = [list(run) for steps in self.recurrences for _, run in groupby(steps, gains)]
        layer = {op: run for run in runs for op in run}
        layers = (layer.get(op, [op]) for op in self.moments)
        return list({steps[0]: steps for steps in layers}.values())

    def _see_extremes(self, value: SSAValue, band: Band) -> None:
        self.peaks.see(value, values := band.values)
        if value in self.levels:
            self.levels[value].add(values)
        if value in self.spreads:
            self.spreads[value].add(values)
        if value not in self.extremes:
            return
        is_half = self.storage.dtypes[value] is DType.F16
        # Masks, and the padding of a maximum, may be infinite.
        only_finite = is_half or graph.keeps_values(graph.kernel_of(value))
        self.extremes[value].add(values, only_finite, band.is_last)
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

    def _histograms(self, groups: list[list[SSAValue]]) -> list[Histogram]:
        """A calibrator that reads more than the tails has the studied passes run again."""
        histograms: list[Histogram] = []
        counted: dict[SSAValue, Histogram] = {}
        for sources in map(self._sources, groups):
            histograms.append(Histogram(*self._limits({v: self.extremes[v].seen for v in sources})))
            counted |= dict.fromkeys(sources, histograms[-1])

        def see(value: SSAValue, band: Band) -> None:
            if value in counted:
                counted[value].add(band.values, self.gains[value])

        if self.calibrator in BY_TAILS:
            for value, histogram in counted.items():
                histogram.add_tails(self.tails.pop(value), self.gains[value])
        else:
            for rank in track(self.studied, "Finding distributions"):
                self.runner.run(self.passes[rank], see)
        return histograms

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
        self, found: Calibration, layers: list[list[nn.KernelOp]]
    ) -> tuple[Correction, ...]:
        encodings = calibrated_encodings(self.module, self.storage, found, self.storage)
        alike = defaultdict[tuple[Moments, SSAValue, bool], list[nn.KernelOp]](list)
        for op, *_ in layers:
            if cast(nn.Conv, op.kernel).weights[0].size <= weights.DEEPEST:
                alike[self.moments[op], op.inputs[0], must_keep_zero(op)].append(op)
        self.moments.clear()  # so that each is freed once it has served
        corrections: dict[nn.KernelOp, Correction] = {}
        for _ in track(range(len(alike)), "Rounding weights"):
            (moments, source, keeps_zero), ops = alike.popitem()
            x, layer_filters = encodings[source], dict[str, weights.Filters]()
            for op in ops:
                conv, gains = cast(nn.Conv, op.kernel), encodings[op.result].gains
                layer_filters[self.names[op.result]] = weights.filters_of(conv, x.gains, gains)
            rounder = Rounder(moments, x, cast(nn.Conv, ops[0].kernel).groups, keeps_zero)
            corrected = rounder.correct(layer_filters, self.scheme.per_tensor)
            corrections |= zip(ops, corrected, strict=True)
        return tuple(corrections[op] for op, *_ in layers if op in corrections)


def _moments(
    ops: list[nn.KernelOp], recurrences: list[list[nn.KernelOp]], passes: int
) -> dict[nn.KernelOp, Moments]:
    """For each convolution. Time steps share theirs, as do layers that read the same patches."""
    steps_of = {op: steps for steps in recurrences for op in steps}
    shared: dict[Hashable, Moments] = {}
    found: dict[nn.KernelOp, Moments] = {}
    for op in ops:
        if isinstance(conv := op.kernel, nn.Conv):
            steps = steps_of.get(op, [op])
            patches = op.inputs[0], conv.window, conv.groups, op.tensor.shape[:3]
            if (key := steps[0] if steps[1:] else patches) not in shared:
                shared[key] = Moments(op, passes * len(steps))
            found[op] = shared[key]
    return found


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
