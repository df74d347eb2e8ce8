"""The points of a sweep, and the work that a worker does on one."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from ... import __version__
from ...compiler import driver
from ...compiler.ir import parse_module
from ...compiler.pipelines import Optimizations
from ...dialects.module import set_target
from ...errors import Error
from ...simulator.report import report
from ...targets import Target, load_target

Figures = dict[str, int | float | str]
Grid = Mapping[str, Sequence[object]]

RANKED = ("frames_per_second", "energy_uj", "area_mm2")
REPORTED = (*RANKED, "cycles", "mac_utilization", "dram_bytes", "arena_bytes", "program_bytes")
MEASURED = (*REPORTED, "host_ops")
MAX_POINTS = 10_000


@dataclass(frozen=True)
class Work:
    """A model's quantized IR, and the target to finish it for."""

    ir: bytes
    target: Target
    objective: str = "cycles"

    @cached_property
    def fingerprint(self) -> str:
        """Tells whether an earlier row still holds. The letter keeps it text in a spreadsheet."""
        digest = hashlib.sha256(self.ir)
        machine = json.dumps(self.target.model_dump(), ensure_ascii=False, separators=(",", ":"))
        digest.update(f"{__version__} {self.objective} {machine}".encode())
        return f"p{digest.hexdigest()[:16]}"


@dataclass(eq=False)
class Point:
    """One row of the table: waiting, measured, or failed with an `error`."""

    model: str
    fields: dict[str, object]
    work: Work | None = None
    figures: Figures | None = None
    error: str = ""

    @property
    def settings(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.fields.items())

    def figure(self, name: str) -> float:
        """Of a point that is measured."""
        return float((self.figures or {})[name])


def plan(
    models: Sequence[str],
    base: Target,
    grid: Grid,
    quantized_ir: Callable[[str, Target], bytes],
    objective: str,
) -> list[Point]:
    """Quantizes each model once for each quantization scheme in the grid."""
    points: list[Point] = []
    for model in models:
        by_scheme: dict[object, bytes] = {}
        for values in product(*grid.values()):
            points.append(point := Point(model, dict(zip(grid, values, strict=True))))
            try:
                target = load_target(base, point.fields)
            except Error as error:
                point.error = str(error)
                continue
            if (scheme := target.quantization) not in by_scheme:
                by_scheme[scheme] = quantized_ir(model, load_target(base, {"quantization": scheme}))
            point.work = Work(by_scheme[scheme], target, objective)
    return points


def measure(ir: bytes, target: Target, objective: str) -> Figures:
    module = parse_module(ir)
    set_target(module, target)
    found = report(driver.build(module, Optimizations(objective=objective)))
    slowest = max(found["layers"], key=lambda layer: layer["cycles"], default={"nodes": ()})
    figures: Figures = {key: round(found[key], 4) for key in REPORTED}
    return figures | {
        "host_ops": len(found["host_ops"]),
        "slowest_layer": ", ".join(slowest["nodes"]),
    }
