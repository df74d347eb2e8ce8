"""Learns gains, ranges and corrections from samples, in two streaming passes.

The first finds each channel's extremes, and so the gains that let every channel use the whole of
its tensor's range. The second gathers histograms and covariances under those gains.
"""

import hashlib
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array, DType
from ..dialects.calibration import Calibration, Correction, Gains, Range, Scheme
from ..errors import Error
from ..progress import track
from ..transforms.quantize import weights
from ..transforms.quantize.encoding import calibrated_encodings, channel_gains, needs_symmetry
from ..transforms.quantize.graph import (
    describe,
    is_one_input_chain,
    keeps_values,
    kernel_of,
    kernel_ops,
    tensor_names,
)
from ..transforms.quantize.sharing import channel_classes, channel_count, range_groups
from ..transforms.quantize.storage import calibrated_storage
from .calibration_ranges import CALIBRATORS, without_flat_ends
from .calibration_rounding import correct
from .calibration_statistics import Extremes, Histogram, Levels, Moments, observe

Passes = Sequence[Mapping[str, Array]]

HEADROOM = float(os.environ.get("BETA", 0.1))
ALPHA = float(os.environ.get("ALPHA", 1))
COMFORTABLE = (2.0**-6, 2.0**13)  # gains bring a tensor's largest value here, for FP16's sake
SECOND_PASS_MACS = 6e10  # a large model sees only so many of its samples again,
SECOND_PASS_SAMPLES = 32  # but at least these


def model_digest(module: ModuleOp) -> str:
    """Tells models apart by their layers and weights, whatever the batch."""
    digest = hashlib.sha256()
    for op in kernel_ops(module):
        if not keeps_values(op.kernel) and not isinstance(op.kernel, nn.Constant):
            digest.update(ascii((op.name, op.origin.nodes)).encode())
        if isinstance(op.kernel, nn.Conv):
            digest.update(np.ascontiguousarray(op.kernel.weights).data)
            digest.update(op.kernel.parameters(channel_count(op.result), DType.F32)[0].tobytes())
    return digest.hexdigest()[:32]


def spread(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices below `total`."""
    return np.linspace(0, total - 1, min(count, total)).round().astype(int).tolist()


def learn(module: ModuleOp, passes: Passes, scheme: Scheme, calibrator: str) -> Calibration:
    return _Learner(module, scheme, calibrator).learn(passes)


class _Learner:
    def __init__(self, module: ModuleOp, scheme: Scheme, calibrator: str) -> None:
        self.module, self.scheme, self.calibrator = module, scheme, calibrator
        self.storage, self.names = calibrated_storage(module), tensor_names(module)
        self.groups = range_groups(self.storage)
        # A move's values have all been seen before it, but for its padding.
        self.extremes = {
            value: Extremes(channel_count(value))
            for value, dtype in self.storage.dtypes.items()
            if dtype is not DType.F32 and _has_new_values(value)
        }
        self.levels = {g[0]: Levels() for g in self.groups if isinstance(g[0], BlockArgument)}

    def learn(self, passes: Passes) -> Calibration:
        for inputs in track(passes, "Finding ranges", len(passes)):
            observe(self.module, inputs, self._see_extremes)
        found = Calibration(model_digest(self.module), self.scheme, gains=self._gains())
        gains = channel_gains(self.module, found)
        histograms, moments = self._distributions(passes, gains)
        ranges = [self._range(group, histograms[group[0]], gains) for group in self.groups]
        found = replace(found, ranges=tuple(ranges))
        return replace(found, corrections=self._corrections(found, moments))

    def _see_extremes(self, value: SSAValue, values: Array) -> None:
        if value in self.levels:
            self.levels[value].add(values)
        if value not in self.extremes:
            return
        may_be_infinite = self.storage.dtypes[value] is DType.F16 or keeps_values(kernel_of(value))
        if may_be_infinite:
            values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        self.extremes[value].add(values)
        if not np.isfinite(self.extremes[value].magnitudes).all():
            where = describe(op) if isinstance(op := value.owner, nn.KernelOp) else "an input"
            raise Error(
                f"{where} gives NaN or infinity on the calibration data, in {self.names[value]!r}; "
                "check the data and their preprocessing"
            )

    def _gains(self) -> tuple[Gains, ...]:
        """The largest gains under which no channel outgrows the widest in its group."""
        classes = channel_classes(self.module)
        needs = np.zeros(sum(map(len, classes.values())))
        for group in self.groups:
            sizes = {v: self.extremes[v].magnitudes for v in group if v in self.extremes}
            widest = max(size.max() for size in sizes.values())
            for value, size in sizes.items():
                own = size.max() or widest
                if own:
                    share = ((size / own + HEADROOM) / (1 + HEADROOM)) ** ALPHA
                    np.maximum.at(
                        needs, classes[value], share * own / np.clip(widest, *COMFORTABLE)
                    )
        free = needs == 0
        for value, extremes in self.extremes.items():
            if self.storage.dtypes[value] is DType.F16 and (own := extremes.magnitudes.max()):
                need = 2 ** np.ceil(np.log2(own / np.clip(own, *COMFORTABLE)))
                labels = classes[value]
                np.maximum.at(needs, labels if need > 1 else labels[free[labels]], need)
        gains = (1 / np.where(needs > 0, needs, 1)).astype(np.float32)
        listed = gains == 1
        entries: list[Gains] = []
        for value, labels in classes.items():
            if not listed[labels].all():
                entries.append(Gains(self.names[value], gains[labels]))
                listed[labels] = True
        return tuple(entries)

    def _distributions(
        self, passes: Passes, gains: dict[SSAValue, Array]
    ) -> tuple[dict[SSAValue, Histogram], dict[nn.KernelOp, Moments]]:
        ops = kernel_ops(self.module)
        affordable = int(SECOND_PASS_MACS / max(sum(op.origin.macs for op in ops), 1))
        chosen = spread(len(passes), max(SECOND_PASS_SAMPLES, affordable))
        histograms: dict[SSAValue, Histogram] = {}
        for group in self.groups:
            seen = [value for value in group if value in self.extremes]
            low = min(float((self.extremes[value].low * gains[value]).min()) for value in seen)
            high = max(float((self.extremes[value].high * gains[value]).max()) for value in seen)
            histograms |= dict.fromkeys(seen, Histogram(low, high))
        moments = {
            op: Moments(op.kernel, op.tensor, len(chosen))
            for op in ops
            if isinstance(op.kernel, nn.Conv)
        }

        def see(value: SSAValue, values: Array) -> None:
            if value in histograms:
                histograms[value].add(values, gains[value])
            for use in value.uses:
                if use.index == 0 and use.operation in moments:
                    moments[use.operation].add(values)

        for index in track(chosen, "Finding distributions", len(chosen)):
            observe(self.module, passes[index], see)
        return histograms, moments

    def _range(
        self, group: list[SSAValue], histogram: Histogram, gains: dict[SSAValue, Array]
    ) -> Range:
        first, name = group[0], self.names[group[0]]
        symmetric = self.scheme.symmetric or needs_symmetry(group)
        gain = float(gains[first][0])
        if histogram.low == histogram.high:
            warnings.warn(f"{name!r} is zero in every calibration sample", stacklevel=1)
            return Range(name, -1, 1)
        low, high = CALIBRATORS[self.calibrator](histogram, symmetric)
        if self.calibrator == "auto" and (exact := self._exact_range(group)):
            low, high = (limit * gain for limit in exact)
        elif self.calibrator == "auto" and (table := _only_table(group)):
            kernel, count = table.kernel, len(table.inputs)
            low, high = without_flat_ends(
                (low, high), lambda x: kernel.evaluate([x / gain] * count, nn.Tensor(x.shape))
            )
        low, high = (float(f"{limit:.7g}") for limit in (low, high))
        return Range(name, low, high, float(f"{histogram.share_outside(low, high):.2g}"))

    def _exact_range(self, group: list[SSAValue]) -> tuple[float, float] | None:
        """For an input that is on a grid already."""
        if [value for value in group if value in self.extremes] != group[:1]:
            return None
        if group[0] not in self.levels:
            return None
        if grid := nn.Tensor.of(group[0]).quantization:
            return (-128 - grid.zero_point) * grid.scale, (127 - grid.zero_point) * grid.scale
        return self.levels[group[0]].exact_range()

    def _corrections(
        self, found: Calibration, moments: dict[nn.KernelOp, Moments]
    ) -> tuple[Correction, ...]:
        encodings = calibrated_encodings(self.module, self.storage, found)
        corrections: list[Correction] = []
        for op in track(list(moments), "Rounding weights", len(moments)):
            x, seen = encodings[op.inputs[0]], moments.pop(op)
            filters = weights.filters_of(seen.conv, x.gains, encodings[op.result].gains)
            try:
                filters = weights.in_code_units(filters, x.scale, self.scheme.per_tensor)
            except Error:
                continue  # nn-quantize reports it, unless the layer is kept in FP16
            corrections.append(correct(self.names[op.result], filters, seen, x.gains))
        return tuple(corrections)


def _has_new_values(value: SSAValue) -> bool:
    kernel = kernel_of(value)
    return not keeps_values(kernel) or (isinstance(kernel, nn.Move) and kernel.fill != 0)


def _only_table(group: list[SSAValue]) -> nn.KernelOp | None:
    """The one-input chain that alone reads a computed tensor."""
    readers = {use.operation for use in group[0].uses}
    if len(group) > 1 or len(readers) != 1 or isinstance(group[0], BlockArgument):
        return None
    (reader,) = readers
    return reader if isinstance(reader, nn.KernelOp) and is_one_input_chain(reader) else None
