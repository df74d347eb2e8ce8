"""Draws a profile as SVG. Layers go by their numbers, so no name from a model gets into a chart."""

from io import StringIO
from math import dist
from typing import Any, Literal

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ...dialects.arithmetic import Array
from ...dialects.npu import SRAMS, sram_bytes
from ...simulator.report import peak_cycles
from ...simulator.report.occupancy import occupancy
from .profile import Profile

WIDTH_INCHES = 12
LAYERS_LABELLED = 12
LABEL_DISTANCE = 0.1  # in decades; a point nearer than this to a label gets none
SRAM_NAMES = ("activation", "weight", "accumulator")


def sram_occupancy(profile: Profile) -> str:
    panels = _time_axes(profile, 4.5, len(SRAMS))
    runs = [(x.offset, occupancy(x.timeline, profile.target)) for x in profile.launches]
    for axes, memory, name in zip(panels, SRAMS, SRAM_NAMES, strict=True):
        levels = [
            (offset + cycle, live / 1024) for offset, srams in runs for cycle, live in srams[memory]
        ]
        cycles, kibibytes = np.array(levels).reshape(-1, 2).T
        axes.fill_between(cycles, kibibytes, step="post", linewidth=0, rasterized=True)
        size = sram_bytes(profile.target, memory) / 1024
        axes.set(ylim=(0, size), yticks=(0, size / 2, size), ylabel=f"{name}\nlive KiB")
    return _svg(panels[0].figure)


def roofline(profile: Profile) -> str:
    """A point for each layer, in INT8 MACs; an FP16 one counts twice."""
    target = profile.target
    peak = target.array.depth * target.array.width * target.cores
    layers = [(n, row) for n, row in enumerate(profile.layers) if row.layer.macs and row.cycles]
    layers.sort(key=lambda pair: -pair[1].cycles)
    macs = np.array([peak_cycles(row.layer, target) * peak for _, row in layers])
    cycles = np.array([row.cycles for _, row in layers])
    traffic = np.array([max(row.dram_bytes, 1) for _, row in layers])
    intensity, speed, ridge = macs / traffic, macs / cycles, peak / target.dram.bytes_per_cycle
    roof = np.array([intensity.min(initial=ridge / 4) / 2, ridge, intensity.max(initial=ridge) * 2])
    axes = _figure(4, "constrained").subplots()
    axes.loglog(roof, np.minimum(roof * target.dram.bytes_per_cycle, peak), color="0.3")
    axes.scatter(intensity, speed, s=10 + 250 * cycles / cycles.max(initial=1), alpha=0.5)
    labelled: list[Array] = []
    for (number, _), *point in zip(layers[:LAYERS_LABELLED], intensity, speed, strict=False):
        if all(dist(np.log10(point), other) > LABEL_DISTANCE for other in labelled):
            axes.annotate(str(number), point, ha="center", va="center", fontsize=8)
            labelled.append(np.log10(point))
    axes.set(xlabel="MACs per byte of DRAM traffic", ylabel="MACs per cycle")
    axes.grid(alpha=0.3)
    return _svg(axes.figure)


def _figure(height: float, layout: Literal["constrained"] | None = None) -> Any:
    return Figure((WIDTH_INCHES, height), dpi=150, layout=layout)


def _time_axes(profile: Profile, height: float, rows: int) -> list[Any]:
    """Panels above each other. They have the margins of the timeline, so that they line up."""
    figure = _figure(height)
    figure.subplots_adjust(0.14, 0.55 / height, 0.98, 1 - 0.1 / height)
    panels = list(figure.subplots(rows, sharex=True, squeeze=False)[:, 0])
    panels[-1].set(xlim=(0, max(profile.cycles, 1)), xlabel="cycle")
    panels[-1].xaxis.set_major_formatter(EngFormatter())
    return panels


def _svg(figure: Any) -> str:
    text = StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return text.getvalue()[text.getvalue().index("<svg") :]
