"""Plots cycles against each cost that a sweep varies."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context  # pyright: ignore[reportUnknownVariableType]
from matplotlib.figure import Figure

from ..terminal import printable
from .points import Point
from .table import COSTS, best_points, costs

LABELS = {
    "sram_kib": "SRAM (KiB)",
    "array_macs": "MACs in the arrays",
    "dram_bytes_per_cycle": "DRAM bytes a cycle",
}
STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "npuc"}


def plot(points: Sequence[Point], file_format: str) -> bytes:
    """A row of panels for each model. Where no cost varies, the swept fields take their place."""
    measured = [point for point in points if point.figures]
    varied = [cost for cost in COSTS if len({_value(point, cost) for point in measured}) > 1]
    columns = varied or list(measured[0].fields)
    models = list(dict.fromkeys(point.model for point in measured))
    content = BytesIO()
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # an SVG viewer brings its own fonts
        figure: Any = Figure((1 + 4.5 * len(columns), 3.8 * len(models)), layout="constrained")
        panels = figure.subplots(len(models), len(columns), sharey="row", squeeze=False)
        for model, row in zip(models, panels, strict=True):
            for column, panel in zip(columns, row, strict=True):
                _draw(panel, [point for point in measured if point.model == model], column)
            row[0].set_title(printable(model), loc="left")
            row[0].set_ylabel("simulated cycles")
        panels[0][-1].legend()
        figure.savefig(content, format=file_format)
    return content.getvalue()


def _draw(panel: Any, points: list[Point], column: str) -> None:
    def coordinates(chosen: list[Point]) -> list[tuple[Any, Any]]:
        return sorted((_value(p, column), p.figures["cycles"]) for p in chosen if p.figures)

    everything, best = coordinates(points), coordinates(best_points(points))
    fewest = dict(reversed(everything))
    panel.plot(list(fewest), list(fewest.values()), color="C0", linewidth=1)
    panel.scatter(*zip(*everything, strict=True), color="lightgrey", label="other points")
    panel.scatter(*zip(*best, strict=True), color="C0", zorder=3, label="best trade-offs")
    panel.set_xlabel(LABELS.get(column, column))
    panel.yaxis.set_major_formatter("{x:,.0f}")
    panel.grid(alpha=0.3)


def _value(point: Point, column: str) -> Any:
    if point.work and column in COSTS:
        return costs(point.work.target)[COSTS.index(column)]
    return point.fields[column]
