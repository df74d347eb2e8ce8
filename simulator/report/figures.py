"""The figures of one pass of a loadable, in all and layer by layer."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...backend.host_work import host_operations
from ...backend.loadable import Loadable
from ...dialects.manifest import NpuStep
from ...dialects.npu import LayerDescriptor, Program
from ...targets import Target
from ...targets.actions import Actions, summed
from ...targets.area import area_mm2
from ...targets.energy import PJ_PER_UJ, Part, energy_pj
from ..faults import layer_name
from ..machine import Machine
from ..timeline import Timeline
from .attribution import Cause, account
from .traffic import Flow, apportion, traffic


@dataclass(frozen=True)
class Launch:
    """One segment's run. Segments lie end to end, so it begins at the cycle `offset`."""

    program: Program
    timeline: Timeline
    offset: int


@dataclass(frozen=True)
class LayerFigures:
    """`causes` counts cycles of all cores' arrays, and `cycles` is their share of the time."""

    name: str
    layer: LayerDescriptor
    cycles: int
    flows: Counter[Flow]
    causes: Counter[Cause]
    actions: Actions

    @property
    def dram_bytes(self) -> int:
        return self.flows.total()

    @property
    def least_bytes(self) -> int:
        """Under the compiler's figure if weights are compressed, or part of an input is skipped."""
        return min(self.layer.least_bytes, self.flows[Flow.WEIGHTS] + self.flows[Flow.PORTS])


TimelineOf = Callable[[Program], Timeline]


def launches(
    loadable: Loadable, jitter: int | None = None, timeline_of: TimelineOf | None = None
) -> list[Launch]:
    """A device's `timeline_of` takes the simulator's place."""
    programs = {program.header.name: program for program in loadable.programs}
    found: list[Launch] = []
    offset = 0
    for step in loadable.manifest.steps:
        if isinstance(step, NpuStep):
            program = programs[step.segment]
            machine = Machine(program, loadable.target, jitter)
            timeline = timeline_of(program) if timeline_of else machine.timeline
            found.append(Launch(program, timeline, offset))
            offset += found[-1].timeline.cycles
    return found


def layer_figures(launch: Launch, target: Target) -> list[LayerFigures]:
    """Each cycle, byte and action of the launch goes to exactly one layer."""
    header = launch.program.header
    causes = [Counter[Cause]() for _ in header.layers]
    for (layer, cause), cycles in account(launch.timeline, target).items():
        causes[layer][cause] = cycles
    weights = {index: own.total() - own[Cause.OTHER_CORE] for index, own in enumerate(causes)}
    time, charged = apportion(launch.timeline.cycles, weights), traffic(launch.timeline, target)
    actions = _layer_actions(launch, target, Counter({n: x.total() for n, x in charged.items()}))
    return [
        LayerFigures(layer_name(header, n), layer, time[n], charged[n], causes[n], actions[n])
        for n, layer in enumerate(header.layers)
    ]


def _layer_actions(launch: Launch, target: Target, charged: Counter[int]) -> list[Actions]:
    """The beats on the bus go to the layers that are `charged` with their bytes."""
    own = [list[Actions]() for _ in launch.program.header.layers]
    for operation in launch.timeline.tracked("Counting actions"):
        own[operation.layer].append(operation.actions(target))
    beats = apportion(charged.total() // target.dram.beat_bytes, charged)
    return [summed(counts)._replace(dram_beats=beats[n]) for n, counts in enumerate(own)]


def energy_by_part_uj(rows: Sequence[LayerFigures], target: Target) -> dict[Part, float]:
    actions, cycles = summed(row.actions for row in rows), sum(row.cycles for row in rows)
    return {part: pj / PJ_PER_UJ for part, pj in energy_pj(target, actions, cycles).items()}


def energy_uj(rows: Sequence[LayerFigures], target: Target) -> float:
    return sum(energy_by_part_uj(rows, target).values())


def frames_per_second(samples: int, cycles: int, target: Target) -> float:
    """0 if nothing runs on the NPU."""
    return samples * target.clock_mhz * 1e6 / cycles if cycles else 0.0


def peak_cycles(layer: LayerDescriptor, target: Target) -> float:
    """The time of the layer's MACs, were every lane of every core busy."""
    return layer.macs * layer.dtype.bytes / (target.array.depth * target.array.width * target.cores)


def report(
    loadable: Loadable, jitter: int | None = None, timeline_of: TimelineOf | None = None
) -> dict[str, Any]:
    """A JSON object. In `layers`, each column sums to its total."""
    target, runs = loadable.target, launches(loadable, jitter, timeline_of)
    rows = [row for launch in runs for row in layer_figures(launch, target)]
    cycles = sum(launch.timeline.cycles for launch in runs)
    return {
        "cycles": cycles,
        "macs": sum(row.layer.macs for row in rows),
        "mac_utilization": sum(peak_cycles(row.layer, target) for row in rows) / max(cycles, 1),
        "dram_bytes": sum(launch.timeline.dram_bytes for launch in runs),
        "arena_bytes": max((header.arena_bytes for header in loadable.headers), default=0),
        "program_bytes": sum(len(core) for cores in loadable.code for core in cores),
        "frames_per_second": frames_per_second(loadable.manifest.batch, cycles, target),
        "energy_uj": energy_uj(rows, target),
        "energy_by_part_uj": {str(p): uj for p, uj in energy_by_part_uj(rows, target).items()},
        "actions": summed(row.actions for row in rows)._asdict(),
        "area_mm2": area_mm2(target),
        "host_ops": [
            {"node": node.node, "op_type": node.op_type, "reason": node.reason}
            for node in host_operations(loadable)
        ],
        "layers": [
            {
                "nodes": list(row.layer.nodes),
                "cycles": row.cycles,
                "macs": row.layer.macs,
                "dram_bytes": row.dram_bytes,
                "energy_uj": energy_uj([row], target),
            }
            for row in rows
            if row.layer.nodes or row.cycles or row.layer.macs or any(row.actions)
        ],
    }
