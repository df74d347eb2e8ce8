"""Finds the samples that must not set the ranges: strays, and data beyond calibration's reach.

A stray is in other units than the rest, or holds a wild value. It shows in its peak: at an input,
or just behind it, where the model has brought its features to like units. Peaks deeper in the
model are erratic by nature, and the ranges have to hold them.
"""

import warnings
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from math import inf

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...errors import Error
from ...progress import track
from ...samples import Samples, Tensors
from ...simulator.bands import Band
from ...simulator.interpreter import manifest_for
from ...transforms.quantize.graph import input_ports, kernel_of, kernel_ops, tensor_names
from .passes import Ranked
from .running import Runner

STRAY_RATIO = 8  # over the other samples' peaks; it would cost them three of their eight bits
FEW = 6  # samples, at which that ratio is doubled
TOP = 0.05  # the share of the samples that cannot vouch for a higher one
MOST_STRAYS = 1 / 3  # of the samples; more are as likely to be the real data
MAGNITUDES = (1e-20, 1e17)  # between which float32 holds the sums of squares
MASK, CERTAIN_MASK = -1e4, -1e30
NAMED = 3  # strays in a warning

Rank = tuple[float, ...]


@dataclass(frozen=True)
class _Place:
    """Where peaks are taken: at the one of `inputs`, or at a `tensor` that is made from them."""

    inputs: tuple[str, ...]
    tensor: SSAValue | None = None

    @property
    def is_input(self) -> bool:
        return self.tensor is None or kernel_of(self.tensor) is None


def screened(module: ModuleOp, samples: Samples, keep_strays: bool) -> Ranked:
    """The passes to calibrate on, in an order that their contents alone decide."""
    (peaks, ranks), names = _survey(module, samples), tensor_names(module)

    def name(place: _Place) -> str:
        inputs = f"input {' and '.join(map(repr, place.inputs))}"
        if place.tensor is None:
            return inputs
        if place.is_input:
            return f"{inputs}, as it enters the NPU,"
        return f"{names[place.tensor]!r}, made from {inputs},"

    strays: dict[int, str] = {}
    for place, found in () if keep_strays else peaks.items():
        usual = usual_peak(found)
        for k in np.flatnonzero(found > usual).tolist():
            evidence = f"{name(place)} reaches {found[k]:.3g}, against {usual:.3g} in the rest"
            strays.setdefault(k, f"{samples.label(k)}, where {evidence}")
    left_out = set(strays) if len(strays) <= MOST_STRAYS * len(samples) else set[int]()
    kept = [k for k in range(len(samples)) if k not in left_out]
    for place, found in peaks.items():
        if place.is_input:
            _require_magnitude(name(place), float(found[kept].max()))
    if strays:
        _warn([strays[k] for k in sorted(strays)], len(samples), bool(left_out))
    return Ranked(samples, sorted(kept, key=ranks.__getitem__))


def usual_peak(peaks: Array) -> float:
    """The highest peak that is no stray's. Zeros say nothing, and most samples are no strays.

    Data that is loud and quiet by turns fills the way up to its highest peaks, and the more it
    varies, the larger a step it may take.
    """
    rising = np.sort(peaks[peaks > 0])
    highest_witness = len(rising) - 1 - int(TOP * len(rising))
    for k in range((len(rising) + 1) // 2, len(rising)):
        witness, median = rising[min(k - 1, highest_witness)], rising[(k - 1) // 2]
        if rising[k] > witness * max(STRAY_RATIO, witness / median) * (1 + FEW / k):
            return float(rising[k - 1])
    return inf


def _require_magnitude(name: str, peak: float) -> None:
    least, most = MAGNITUDES
    if peak and not least <= peak <= most:
        raise Error(
            f"the calibration data for {name} reaches {'only ' * (peak < least)}{peak:.3g}, and "
            f"calibration needs {least:g} to {most:g}; check its type and byte order, or rescale it"
        )


def _warn(strays: list[str], total: int, left_out: bool) -> None:
    more = [f"and {len(strays) - NAMED} more"] if strays[NAMED:] else []
    listed, count = "; ".join(strays[:NAMED] + more), f"{len(strays)} of {total}"
    if left_out:
        message = (
            f"calibration leaves out {count} samples, as far larger than the rest: {listed}. "
            "Mend the data, or give --keep-strays if the model will meet such inputs"
        )
    else:
        message = (
            f"{count} calibration samples are far larger than the rest: {listed}. They are too "
            "many to leave out, so they set the ranges. Bring all to the same units, or give "
            "--keep-strays if the model will meet both"
        )
    warnings.warn(message, stacklevel=1)


class _AllSeen(Exception):
    """Ends a pass early."""


def _survey(module: ModuleOp, samples: Samples) -> tuple[dict[_Place, Array], list[Rank]]:
    """Each pass's peaks, which are zero where an input is; and its rank."""
    places, ranks = _first_tensors(module), list[Rank]()
    peaks = defaultdict[_Place, Array](lambda: np.zeros(len(samples)))
    runner, found, unseen = Runner(module, until=places), dict[SSAValue, float](), set[SSAValue]()

    def see(value: SSAValue, band: Band) -> None:
        if value in places:
            found[value] = max(found.get(value, 0), _peak(band.values, -inf))
        if band.is_last:
            unseen.discard(value)
        if not unseen:
            raise _AllSeen

    for k, inputs in enumerate(track(samples, "Checking the samples", len(samples))):
        for name, x in inputs.items():
            if x.dtype.kind == "f":
                peaks[_Place((name,))][k] = _peak(x, _mask_level(x))
        ranks.append(_rank(inputs))
        found.clear()
        unseen.update(places)
        with suppress(_AllSeen):
            runner.run(inputs, see)
        for value, peak in found.items():
            if all(inputs[name].any() for name in places[value].inputs):
                peaks[places[value]][k] = peak
    return peaks, ranks


def _rank(inputs: Tensors) -> Rank:
    """By loudness, so that evenly spaced passes are of all kinds. A checksum breaks ties."""
    finite = (x if (mask := np.isfinite(x)).all() else x[mask] for x in inputs.values())
    loudness = [float(np.abs(x).sum(dtype=float)) for x in finite]
    return (*loudness, *(zlib.crc32(x.tobytes()) for x in inputs.values()))


def _peak(values: Array, above: float) -> float:
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if above < low and high < inf:
        return max(-low, high)
    counted = (values > np.float64(above)) & (values < inf)
    return float(max(-values.min(initial=0, where=counted), values.max(initial=0, where=counted)))


def _mask_level(values: Array) -> float:
    """Values at or below it may be a mask, with a bias added."""
    if values.min(initial=0) > MASK:
        return CERTAIN_MASK
    lowest = float(values.min(initial=0, where=values > np.float64(CERTAIN_MASK)))
    return 0.99 * lowest if lowest <= MASK else CERTAIN_MASK


def _first_tensors(module: ModuleOp) -> dict[SSAValue, _Place]:
    """The factors and results of the first products, which no mask reaches."""
    inputs = {signature.name for signature in manifest_for(module).inputs}
    sources: dict[SSAValue, tuple[str, ...]] = {
        x: (port.tensor.name,)
        for x, port in input_ports(module).items()
        if port.tensor.name in inputs
    }
    watched: dict[SSAValue, tuple[str, ...]] = {}
    for op in kernel_ops(module):
        kernel = op.kernel
        if isinstance(kernel, nn.Product):
            watched |= {x: sources[x] for x in op.inputs[: kernel.factors] if x in sources}
            if len(op.inputs) == 1 and op.inputs[0] in sources:
                watched[op.result] = sources[op.inputs[0]]
            continue
        operands = [x for x in op.inputs if not isinstance(kernel_of(x), nn.Constant)]
        reduces = isinstance(kernel, nn.Map) and kernel.axis is not None
        if operands and not reduces and all(x in sources for x in operands):
            sources[op.result] = tuple(dict.fromkeys(n for x in operands for n in sources[x]))
    return {value: _Place(names, value) for value, names in watched.items()}
