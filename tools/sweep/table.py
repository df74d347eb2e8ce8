"""A sweep's CSV file, which is also the state that it resumes from."""

import csv
from collections.abc import Sequence
from pathlib import Path

from ...errors import Error
from ...files import read_bytes, write_atomically
from ...targets import Target
from ..outputs import csv_bytes
from .points import MEASURED, Figures, Point
from .ranking import best_points

COSTS = ("sram_kib", "array_macs", "dram_bytes_per_cycle")
RESULTS = (*COSTS, *MEASURED, "slowest_layer", "best", "chosen", "error", "fingerprint")


def costs(target: Target) -> tuple[int, ...]:
    """The size of a machine, in the order of `COSTS`."""
    sram = target.sram.activation_bytes + target.sram.weight_bytes + target.sram.accumulator_bytes
    macs = target.array.depth * target.array.width
    return target.cores * sram // 1024, target.cores * macs, target.dram.bytes_per_cycle


def write_table(path: str, points: Sequence[Point], chosen: Sequence[Point] = ()) -> None:
    """Writes the points that have ended, in the grid's order."""
    best = set(best_points(points))
    rows: list[dict[str, object]] = []
    for point in points:
        row = {"model": point.model, **point.fields, **(point.figures or {}), "error": point.error}
        if point.work:
            row |= zip(COSTS, costs(point.work.target), strict=True)
            row |= {
                "best": "yes" if point in best else "",
                "chosen": "yes" if point in chosen else "",
                "fingerprint": point.work.fingerprint,
            }
        if point.figures or point.error:
            rows.append(row)
    write_atomically(path, csv_bytes(["model", *points[0].fields, *RESULTS], rows))


def read_figures(path: str) -> dict[str, Figures]:
    """The measured rows of an earlier table, by fingerprint. Failed points are tried again."""
    if not Path(path).is_file():
        return {}
    try:
        rows = csv.DictReader(read_bytes(path).decode("utf-8-sig").splitlines())
        if rows.fieldnames and "fingerprint" not in rows.fieldnames:
            raise KeyError("fingerprint")
        return {
            row["fingerprint"]: {key: _number(row[key]) for key in MEASURED}
            | {"slowest_layer": row["slowest_layer"]}
            for row in rows
            if row["cycles"] and row.keys() >= set(MEASURED)  # the first release measured less
        }
    except (KeyError, TypeError, ValueError, csv.Error):
        raise Error(
            f"{path}: is not a table as `npuc sweep` wrote it, so the sweep cannot resume; "
            "remove it, or choose another name"
        ) from None


def _number(text: str) -> int | float:
    return int(text) if text.isdecimal() else float(text)
