"""One pass of a loadable in Chrome's trace-event format, which Perfetto opens."""

from collections import Counter
from collections.abc import Iterator
from math import nextafter, prod
from typing import Any

from ...backend.loadable import Loadable
from ...dialects.npu import Drain, Engine, Mac
from ...targets import Target
from ..faults import layer_name
from ..timeline import FETCH, Operation
from .figures import Launch, TimelineOf, launches

TRACKS = (FETCH, *Engine)


def trace(
    loadable: Loadable, jitter: int | None = None, timeline_of: TimelineOf | None = None
) -> dict[str, Any]:
    """A process for each core and a thread for each engine. `ts` and `dur` are microseconds."""
    target, events = loadable.target, list[dict[str, Any]]()
    for core in range(target.cores):
        events.append(_label("process_name", core, 0, f"core {core}"))
        events += [_label("thread_name", core, i, str(name)) for i, name in enumerate(TRACKS, 1)]
    for launch in launches(loadable, jitter, timeline_of):
        operations = launch.timeline.tracked("Tracing")
        events += [
            {
                "name": layer_name(launch.program.header, operation.layer),
                "cat": operation.instruction.mnemonic if operation.instruction else FETCH,
                "ph": "X",
                "pid": operation.core,
                "tid": 1 + TRACKS.index(operation.engine),
                **_times(launch.offset + operation.start, launch.offset + operation.end, target),
                "args": _arguments(operation, launch.offset, macs),
            }
            for operation, macs in zip(operations, _real_macs(launch), strict=True)
        ]
    return {"traceEvents": events, "displayTimeUnit": "ns"}


def _times(start: int, end: int, target: Target) -> dict[str, float]:
    """Viewers round `ts` and `dur` to nanoseconds separately, so neighbours could overlap."""
    first, last = (round(1000 * cycle / target.clock_mhz) for cycle in (start, end))
    begins, lasts = first / 1000, (last - first) / 1000
    if begins + lasts > last / 1000:  # and so could the last bit of their sum
        lasts = nextafter(last / 1000 - begins, 0)
    return {"ts": begins, "dur": lasts}


def _label(kind: str, process: int, thread: int, name: str) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "pid": process, "tid": thread, "args": {"name": name}}


def _real_macs(launch: Launch) -> Iterator[int]:
    """Each operation's share of its layer's nominal MACs, so zero weights and halos drop out."""
    operations, layers = launch.timeline.operations, launch.program.header.layers
    issued = [op.instruction.macs if isinstance(op.instruction, Mac) else 0 for op in operations]
    totals, so_far = Counter[int](), Counter[int]()
    for operation, macs in zip(operations, issued, strict=True):
        totals[operation.layer] += macs
    for operation, macs in zip(operations, issued, strict=True):
        total, before = max(totals[operation.layer], 1), so_far[operation.layer]
        nominal = min(layers[operation.layer].macs, total)
        so_far[operation.layer] += macs
        yield nominal * (before + macs) // total - nominal * before // total


def _arguments(operation: Operation, offset: int, macs: int) -> dict[str, Any]:
    instruction = operation.instruction
    amounts = {
        "macs": macs,
        "values": prod(instruction.extent) if isinstance(instruction, Drain) else 0,
        "dram_bytes": operation.dram_bytes,
    }
    return {
        "engine": str(operation.engine),
        "core": operation.core,
        "start": offset + operation.start,
        "end": offset + operation.end,
        "bundle": operation.bundle,
    } | {key: amount for key, amount in amounts.items() if amount}
