"""The figures of a profile, and the tables that the terminal and the page both show."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple, Self

from ...backend.host_work import host_operations
from ...backend.loadable import Loadable
from ...dialects.manifest import HostNode, Manifest
from ...simulator.report import Launch, LayerFigures, launches, layer_figures, peak_cycles
from ...simulator.report.attribution import Cause
from ...simulator.report.figures import energy_by_part_uj, energy_uj, frames_per_second
from ...simulator.report.traffic import Flow
from ...targets import Target, cost
from ...targets.area import area_mm2

BUS_BOUND = 0.8  # a layer whose bytes keep the bus this busy is limited by DRAM
FUSED_SHOWN = 3
LONGEST_NAME, LONGEST_FUSED_NAME = 48, 20


class Microjoules(float):
    pass


class Table(NamedTuple):
    """A whole number is a count, and a plain float a share."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str | int | float, ...]]


def spell(cell: str | int | float) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Microjoules):
        return f"{cell:,.3f}"
    return f"{cell:,}" if isinstance(cell, int) else f"{cell:.1%}"


@dataclass(frozen=True)
class Profile:
    target: Target
    launches: list[Launch]
    layers: list[LayerFigures]
    host_nodes: list[HostNode]
    manifest: Manifest

    @classmethod
    def of(cls, loadable: Loadable) -> Self:
        runs = launches(loadable)
        layers = [row for launch in runs for row in layer_figures(launch, loadable.target)]
        return cls(loadable.target, runs, layers, host_operations(loadable), loadable.manifest)

    @property
    def cycles(self) -> int:
        return sum(row.cycles for row in self.layers)

    @property
    def causes(self) -> Counter[Cause]:
        return sum((row.causes for row in self.layers), Counter[Cause]())

    @property
    def flows(self) -> Counter[Flow]:
        return sum((row.flows for row in self.layers), Counter[Flow]())

    def energy(self, *rows: LayerFigures) -> Microjoules:
        return Microjoules(energy_uj(rows, self.target))

    def share(self, cycles: float) -> float:
        return cycles / max(self.cycles, 1)

    def utilization(self, row: LayerFigures) -> float:
        return peak_cycles(row.layer, self.target) / max(row.cycles, 1)

    def unfilled(self, row: LayerFigures) -> float:
        """Cycles in which the array ran beyond what the layer's MACs take at the peak rate."""
        return row.causes[Cause.BUSY] / self.target.cores - peak_cycles(row.layer, self.target)

    def limit(self, row: LayerFigures) -> str:
        """What takes the largest part of the layer's cycles."""
        if not row.cycles:
            return "hidden"
        bus, busy = cost.bus_cycles(self.target, row.dram_bytes), row.causes[Cause.BUSY]
        if bus > max(BUS_BOUND * row.cycles, busy / self.target.cores):
            return "DRAM"
        cause = max(row.causes.keys() - {Cause.OTHER_CORE}, key=lambda c: (row.causes[c], c))
        if cause is Cause.BUSY:
            return "array" if self.unfilled(row) < peak_cycles(row.layer, self.target) else "lanes"
        return cause

    def summary(self) -> str:
        traffic = sum(row.dram_bytes for row in self.layers)
        peak = sum(peak_cycles(row.layer, self.target) for row in self.layers)
        least = sum(row.least_bytes for row in self.layers)
        rate = frames_per_second(self.manifest.batch, self.cycles, self.target)
        return (
            f"{self.cycles:,} simulated cycles on {self.target.name}, or "
            f"{self.cycles / self.target.clock_mhz:,.1f} us: {rate:,.1f} frames a second. "
            f"MAC utilization {self.share(peak):.1%}. {traffic:,} bytes of DRAM traffic "
            f"({least:,} to move weights, inputs and outputs once), "
            f"{self.share(cost.bus_cycles(self.target, traffic)):.0%} of what the bus could carry. "
            f"An estimated {self.energy(*self.layers):,.2f} uJ a pass, "
            f"on {area_mm2(self.target):,.2f} mm2."
        )

    def layer_table(self) -> Table:
        columns = ("#", "layer, fused nodes", "kind", "group", "cycles", "util.")
        columns += ("DRAM bytes", "least", "uJ", "limited by", "notes")
        rows: list[tuple[str | int | float, ...]] = [
            (
                *(number, _nodes(row), row.layer.kind, row.layer.group, row.cycles),
                *(self.utilization(row), row.dram_bytes, row.least_bytes, self.energy(row)),
                *(self.limit(row), "; ".join(row.layer.notes)),
            )
            for number, row in enumerate(self.layers)
            if row.layer.nodes or row.cycles or row.dram_bytes
        ]
        return Table("Layers", columns, rows)

    def full_names(self) -> list[str]:
        """Every node of each row of `layer_table`."""
        return [" + ".join(self.layers[int(row[0])].layer.nodes) for row in self.layer_table().rows]

    def kind_table(self) -> Table:
        kinds = defaultdict[str, list[LayerFigures]](list)
        for row in self.layers:
            kinds[row.layer.kind or "other"].append(row)
        cycles = Counter({kind: sum(x.cycles for x in own) for kind, own in kinds.items()})
        traffic = {kind: sum(row.dram_bytes for row in own) for kind, own in kinds.items()}
        rows: list[tuple[str | int | float, ...]] = [
            (
                kind,
                len(kinds[kind]),
                total,
                self.share(total),
                traffic[kind],
                self.energy(*kinds[kind]),
            )
            for kind, total in cycles.most_common()
        ]
        columns = ("kind of layer", "layers", "cycles", "share", "DRAM bytes", "uJ")
        return Table("Cycles by kind of layer", columns, rows)

    def cause_table(self) -> Table:
        causes = self.causes
        busy, total = causes.pop(Cause.BUSY, 0), self.cycles * self.target.cores
        counts = [
            (str(Cause.BUSY), busy),
            *((f"idle: {cause}", cycles) for cause, cycles in causes.most_common()),
            ("total" if self.target.cores == 1 else f"total of {self.target.cores} cores", total),
        ]
        rows: list[tuple[str | int | float, ...]] = [
            (name, cycles, cycles / max(total, 1)) for name, cycles in counts
        ]
        return Table("Where the array's cycles go", ("cause", "cycles", "share"), rows)

    def traffic_table(self) -> Table:
        flows = self.flows
        rows: list[tuple[str | int | float, ...]] = [
            (str(flow), size, size / flows.total()) for flow, size in flows.most_common()
        ]
        return Table("What crosses the DRAM bus", ("traffic", "bytes", "share"), rows)

    def energy_table(self) -> Table:
        parts, total = energy_by_part_uj(self.layers, self.target), self.energy(*self.layers)
        ranked = sorted(parts.items(), key=lambda pair: -pair[1])
        rows: list[tuple[str | int | float, ...]] = [
            (str(part), Microjoules(uj), uj / total)
            for part, uj in (*ranked, ("total", total))
            if uj
        ]
        return Table("Estimated energy by part", ("part", "uJ", "share"), rows)

    def summary_tables(self) -> list[Table]:
        return [self.kind_table(), self.cause_table(), self.traffic_table(), self.energy_table()]


def shortened(name: str) -> str:
    """Exporters make paths of hundreds of characters, whose ends tell them apart.

    TensorFlow's also joins those of the nodes that it fused, with semicolons.
    """
    if len(name) <= LONGEST_NAME:
        return name
    first = name.partition(";")[0]
    return f"{first}…" if len(first) < LONGEST_NAME else f"…{first[1 - LONGEST_NAME :]}"


def _nodes(row: LayerFigures) -> str:
    """The first node says where the layer is, so the last part of the others' paths will do."""
    first, *fused = [name for name in row.layer.nodes if name] or [row.name]
    ends = [name.rpartition("/")[2] if len(name) > LONGEST_FUSED_NAME else name for name in fused]
    more = [f"{len(ends) - FUSED_SHOWN} more"] if len(ends) > FUSED_SHOWN else []
    return " + ".join([*map(shortened, [first, *ends[:FUSED_SHOWN]]), *more])
