"""Turns what the RTL's trace port showed into a timeline."""

from collections import defaultdict, deque
from dataclasses import replace

from ..dialects.arithmetic import Array
from ..dialects.npu import Engine
from ..simulator.timeline import FETCH, Operation, Timeline
from ..simulator.timing.simulation import AXI_IDS
from ..targets import Target

# The bits of `trace_t`, from the lowest.
BITS: tuple[tuple[str, str], ...] = (
    *((what, engine) for what in ("end", "start", "issue") for engine in Engine),
    ("end", FETCH),
    ("start", FETCH),
)
END_BITS = (1 << len(Engine)) - 1


class TraceReader:
    """Each engine takes its operations in order, so the port need not name them.

    What each operation is, and which it waited for, comes from the `simulated` timeline. All
    times and bytes are the RTL's. `originals` has the simulated operation for each of the RTL's.
    """

    def __init__(self, simulated: Timeline, target: Target) -> None:
        self._beat_bytes = target.dram.beat_bytes
        self._upcoming = defaultdict[str, deque[Operation]](deque)
        for operation in simulated.operations:
            self._upcoming[operation.engine].append(operation)
        self._queued = defaultdict[str, deque[Operation]](deque)
        self._started: list[Operation] = []
        self._first_beats: dict[str, int] = {}
        self._twins: dict[Operation, Operation] = {}
        self.originals: dict[Operation, Operation] = {}

    @property
    def timeline(self) -> Timeline:
        return Timeline(tuple(self._started))

    def read(self, events: Array) -> list[Operation]:
        """The operations that ended."""
        ended: list[Operation] = []
        for cycle, trace, beats in events.tolist():
            while trace:  # from the highest bit, since a nop starts and ends in one cycle
                bit: int = trace.bit_length() - 1
                what, engine = BITS[bit]
                trace ^= 1 << bit
                moved = int(beats[AXI_IDS.index(engine)]) if engine in AXI_IDS else 0
                if what == "issue":
                    self._issue(engine, cycle)
                elif what == "start":
                    self._start(engine, cycle, moved)
                else:
                    ended.append(operation := self._queued[engine].popleft())
                    operation.end = cycle + 1
                    operation.dram_bytes = (moved - self._first_beats[engine]) * self._beat_bytes
        return ended

    def _issue(self, engine: str, cycle: int) -> None:
        upcoming = self._upcoming[engine]
        simulated = upcoming.popleft() if upcoming else Operation(0, 0, 0, None)  # one fetch more
        own = replace(simulated, issued=cycle, start=-1, end=-1)
        self._twins[simulated], self.originals[own] = own, simulated
        self._queued[engine].append(own)

    def _start(self, engine: str, cycle: int, beats: int) -> None:
        if engine == FETCH:
            self._issue(engine, -1)
        operation, self._first_beats[engine] = self._queued[engine][0], beats
        after = operation.after and self._twins.get(operation.after)
        operation.start, operation.after = cycle, after if after and after.end >= 0 else None
        self._started.append(operation)
