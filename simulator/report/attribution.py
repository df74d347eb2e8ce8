"""Accounts for every cycle of the MAC array: what it did, or what it was waiting for.

Each gap before a `mac` is explained backwards. The `mac` waited for the operation that let it
start; before that one ran, it waited for whatever let that one start; and so on, until the gap is
covered. The time after a core's last `mac` is explained from its last operation in the same way.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum

from ...dialects.npu import Engine, Mac
from ...progress import track_long
from ...targets import Target
from ..timeline import Operation, Stall, Timeline


class Cause(StrEnum):
    BUSY = "array busy"
    ACTIVATIONS = "activations"
    WEIGHTS = "weights"
    WRITE_BACK = "write-back"
    ENGINE = "another engine"
    BANK = "bank conflict"
    LANE = "lane conflict"
    QUEUE = "full queue"
    FETCH = "instruction fetch"
    BARRIER = "barrier"
    OTHER_CORE = "another core"


_ENGINE_CAUSES: dict[str, Cause] = {
    Engine.LOAD_ACT: Cause.ACTIVATIONS,
    Engine.LOAD_WEIGHT: Cause.WEIGHTS,
    Engine.STORE: Cause.WRITE_BACK,
}
_STALL_CAUSES = {Stall.FETCH: Cause.FETCH, Stall.QUEUE: Cause.QUEUE, Stall.BARRIER: Cause.BARRIER}

Account = Counter[tuple[int, Cause]]  # cycles, by layer and cause


def account(timeline: Timeline, target: Target) -> Account:
    """The cycles of all the target's arrays: `timeline.cycles` for each core.

    A wait goes to the layer of the operation that was waited for.
    """
    cycles: Account = Counter()
    no_conflicts = _without_lane_conflicts(target)
    last = max(timeline.operations, key=lambda operation: operation.end, default=None)
    for core in range(target.cores):
        own = [op for op in timeline.operations if op.core == core and op.instruction]
        covered = 0
        for mac in track_long(own, "Explaining waits", len(own)):
            if isinstance(mac.instruction, Mac):
                for layer, cause, length in _explain(mac, covered):
                    cycles[layer, cause] += length
                busy = mac.instruction.timing(no_conflicts).work
                cycles[mac.layer, Cause.BUSY] += busy
                cycles[mac.layer, Cause.LANE] += mac.end - mac.start - busy
                covered = mac.end
        final = max(own, key=lambda operation: operation.end, default=None)
        if final and final.end > covered:
            cycles[final.layer, _engine_cause(final)] += final.end - max(final.start, covered)
            for layer, cause, length in _explain(final, covered):
                cycles[layer, cause] += length
            covered = final.end
        if last:
            cause = Cause.FETCH if last.core == core else Cause.OTHER_CORE
            cycles[last.layer, cause] += last.end - covered
    return +cycles


def _explain(operation: Operation, since: int) -> Iterator[tuple[int, Cause, int]]:
    """The layer, cause and length of each wait from `since` until `operation` started."""
    while operation.start > since:
        earlier = operation.after
        ready = max(earlier.end if earlier else 0, since)
        queued = max(operation.issued + 1, ready)
        yield operation.layer, Cause.BANK, operation.start - queued
        yield operation.layer, _STALL_CAUSES[operation.stall], queued - ready
        if not earlier or earlier.end <= since:
            return
        yield earlier.layer, _engine_cause(earlier), earlier.end - max(earlier.start, since)
        operation = earlier


def _engine_cause(operation: Operation) -> Cause:
    return _ENGINE_CAUSES.get(operation.engine, Cause.ENGINE)


def _without_lane_conflicts(target: Target) -> Target:
    """The same machine with a lane for every word of SRAM."""
    sram = replace(target.sram, lanes=target.sram.activation_bytes)
    return replace(target, sram=sram)
