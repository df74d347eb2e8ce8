"""Plots frames a second against area and against energy, and labels the front."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from math import dist
from typing import Any

from matplotlib import rc_context  # pyright: ignore[reportUnknownVariableType]
from matplotlib.figure import Figure

from ..terminal import printable
from .points import Point
from .ranking import best_points

AXES = {"area_mm2": "estimated area (mm²)", "energy_uj": "estimated energy of a pass (µJ)"}
STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "npuc"}
MOST_LABELS = 24
NEAR = 0.045  # of a panel's side: points that are nearer share a label
PANEL_INCHES, CHARACTER_INCHES = 4.8, 0.068


def plot(points: Sequence[Point], chosen: Sequence[Point], file_format: str) -> bytes:
    """A row for each model: two panels, and a key to the numbers on them."""
    measured = [point for point in points if point.figures]
    models = list(dict.fromkeys(point.model for point in measured))
    rows = [[point for point in measured if point.model == model] for model in models]
    labels = [_numbered(best_points(own), chosen) for own in rows]
    keys = list(map(_key, labels))
    key_inches = 0.2 + CHARACTER_INCHES * max(len(line) for key in keys for line in key)
    widths, content = (PANEL_INCHES, PANEL_INCHES, key_inches), BytesIO()
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # an SVG viewer brings its own fonts
        figure: Any = Figure((1 + sum(widths), 4.4 * len(models)), layout="constrained")
        grid = figure.subplots(len(models), 3, sharey="row", squeeze=False, width_ratios=widths)
        for own, numbered, key, (*panels, side) in zip(rows, labels, keys, grid, strict=True):
            for panel, column in zip(panels, AXES, strict=True):
                _draw(panel, own, chosen, column)
            for panel, column in zip(panels, AXES, strict=True):
                _label(panel, numbered, column)
            panels[0].set_title(printable(own[0].model), loc="left")
            panels[0].set_ylabel("simulated frames a second")
            side.set_axis_off()
            style = {"transform": side.transAxes, "family": "monospace", "fontsize": 8}
            side.text(0, 1, "\n".join(key), va="top", **style)
        legend = {label: handle for x in grid[:, 0] for handle, label in _entries(x)}
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(content, format=file_format)
    return content.getvalue()


def _entries(panel: Any) -> list[tuple[Any, str]]:
    return list(zip(*panel.get_legend_handles_labels(), strict=True))


def _numbered(front: list[Point], chosen: Sequence[Point]) -> dict[int, Point]:
    """By rank. Of a long front, only points at even steps along it, and the chosen one."""
    shown = {round(n * (len(front) - 1) / (MOST_LABELS - 1)) for n in range(MOST_LABELS)}
    return {n + 1: point for n, point in enumerate(front) if n in shown or point in chosen}


def _key(numbered: dict[int, Point]) -> list[str]:
    """A table of the varied fields. Their names take two lines: the section, and the key."""
    names = [name.rpartition(".")[::2] for name in numbered[1].fields]
    heading = [("", *line) for line in zip(*names, strict=True)]
    body = [(str(n), *map(str, point.fields.values())) for n, point in numbered.items()]
    rows = [[printable(cell) for cell in row] for row in (*heading, *body)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in rows]


def _place(point: Point, column: str) -> tuple[float, float]:
    return point.figure(column), point.figure("frames_per_second")


def _draw(panel: Any, points: list[Point], chosen: Sequence[Point], column: str) -> None:
    best = best_points(points)
    ring = {"s": 170, "facecolors": "none", "edgecolors": "C3", "linewidths": 1.5}
    for label, own, style in (
        ("other points", [point for point in points if point not in best], {"color": "0.75"}),
        ("best trade-offs", best, {"color": "C0"}),
        ("chosen", [point for point in points if point in chosen], ring),
    ):
        if own:
            panel.scatter(
                *zip(*(_place(p, column) for p in own), strict=True), label=label, **style
            )
    panel.set_xlabel(AXES[column])
    panel.yaxis.set_major_formatter("{x:,.6g}")
    panel.margins(0.1)
    panel.grid(alpha=0.3)


def _label(panel: Any, numbered: dict[int, Point], column: str) -> None:
    panel.autoscale_view()
    labels: dict[tuple[float, float], list[str]] = {}
    for number, point in numbered.items():
        place = tuple(panel.transLimits.transform(_place(point, column)))
        near = next((other for other in labels if dist(other, place) < NEAR), place)
        labels.setdefault(near, []).append(str(number))
    for place, numbers in labels.items():
        where = {"xycoords": "axes fraction", "xytext": (0, 8), "textcoords": "offset points"}
        panel.annotate(",".join(numbers), place, ha="center", fontsize=8, **where)
