"""The figures of one pass of a loadable, in all and layer by layer."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from ...backend.host_work import host_operations
from ...backend.loadable import Loadable
from ...dialects.manifest import NpuStep
from ...dialects.npu import LayerDescriptor, Program
from ...targets import Target
from ..faults import layer_name
from ..machine import Machine
from ..timeline import Timeline
from .attribution import Cause, account
from .traffic import apportion, traffic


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
    dram_bytes: int
    causes: Counter[Cause]


def launches(loadable: Loadable, jitter: int | None = None) -> list[Launch]:
    programs = {program.header.name: program for program in loadable.programs}
    found: list[Launch] = []
    offset = 0
    for step in loadable.manifest.steps:
        if isinstance(step, NpuStep):
            program = programs[step.segment]
            found.append(
                Launch(program, Machine(program, loadable.target, jitter).timeline, offset)
            )
            offset += found[-1].timeline.cycles
    return found


def layer_figures(launch: Launch, target: Target) -> list[LayerFigures]:
    """Each cycle and each byte of the launch goes to exactly one layer."""
    header = launch.program.header
    causes = [Counter[Cause]() for _ in header.layers]
    for (layer, cause), cycles in account(launch.timeline, target).items():
        causes[layer][cause] = cycles
    weights = {index: own.total() - own[Cause.OTHER_CORE] for index, own in enumerate(causes)}
    time, charged = apportion(launch.timeline.cycles, weights), traffic(launch.timeline, target)
    return [
        LayerFigures(layer_name(header, index), layer, time[index], charged[index], causes[index])
        for index, layer in enumerate(header.layers)
    ]


def peak_cycles(layer: LayerDescriptor, target: Target) -> float:
    """The time of the layer's MACs, were every lane of every core busy."""
    return layer.macs * layer.dtype.bytes / (target.array.depth * target.array.width * target.cores)


def report(loadable: Loadable, jitter: int | None = None) -> dict[str, Any]:
    """A JSON object. In `layers`, each column sums to its total."""
    target, runs = loadable.target, launches(loadable, jitter)
    rows = [row for launch in runs for row in layer_figures(launch, target)]
    cycles = sum(launch.timeline.cycles for launch in runs)
    return {
        "cycles": cycles,
        "macs": sum(row.layer.macs for row in rows),
        "mac_utilization": sum(peak_cycles(row.layer, target) for row in rows) / max(cycles, 1),
        "dram_bytes": sum(launch.timeline.dram_bytes for launch in runs),
        "arena_bytes": max((header.arena_bytes for header in loadable.headers), default=0),
        "program_bytes": sum(len(core) for cores in loadable.code for core in cores),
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
            }
            for row in rows
            if row.layer.nodes or row.cycles or row.dram_bytes or row.layer.macs
        ],
    }
