"""Works out when each operation of a program runs. Time does not depend on data.

The simulation jumps from one cycle in which something can change to the next. Within a cycle,
operations end first. Then each core may issue a bundle, and start one fetch or one operation.
"""

from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from operator import attrgetter
from random import Random
from typing import NamedTuple

from ...backend.execution import spans_of, unrolled
from ...dialects.npu import Barrier, Engine, Instruction, Item, Program, Timing, as_bundle
from ...dialects.npu.footprint import ports
from ...errors import Error
from ...progress import track_long
from ...targets import Target
from ...targets.bus import Bus
from ..checks import check_instruction, memory_sizes, port_conflict
from ..faults import Fault, FaultKind, Violation
from ..timeline import FETCH, Operation, Stall, Timeline
from .fetch import LENGTH_CYCLES, InstructionBuffer, decode_cycles
from .receiver import backlog

AXI_IDS = (FETCH, Engine.LOAD_ACT, Engine.LOAD_WEIGHT, Engine.STORE)
JITTER_BITS = 13  # delays spread evenly over the powers of two up to this one


class Registers(NamedTuple):
    """The part of a core's state that timing keeps."""

    program_counter: int
    events: tuple[int, ...]
    queues: dict[Engine, tuple[int, ...]]


@dataclass(eq=False, slots=True)
class _Job:
    """An operation on its way through a core."""

    core: "_Core"
    operation: Operation
    timing: Timing
    unit: "_Unit | None" = None  # none for a fetch
    ports: int = 0
    wait: tuple[int, ...] = ()
    signal: tuple[int, ...] = ()
    age: int = 0
    not_before: int | None = None
    mark: int = 0  # of the bus


def _axi_id(job: _Job) -> int:
    """A plug-in's instruction may use the bus from any engine."""
    return AXI_IDS.index(engine) if (engine := job.operation.engine) in AXI_IDS else len(AXI_IDS)


@dataclass(eq=False, slots=True)
class _Unit:
    """An engine and its queue. An operation leaves the queue when it starts."""

    queue: deque[_Job] = field(default_factory=deque[_Job])
    running: _Job | None = None
    previous: Operation | None = None


class _Core:
    def __init__(self, index: int, items: Sequence[Item], target: Target) -> None:
        self.index = index
        self.bundles = [as_bundle(item) for item in items]
        spans = spans_of(self.bundles)  # refuses malformed loops before anything runs
        self.issues = sum(len(span) * turns for span, turns in spans)
        self.upcoming = unrolled(self.bundles)
        self.buffer = InstructionBuffer(self.bundles, target)
        self.decode_cycles = list(map(decode_cycles, self.bundles))
        self.opened: int | None = None  # when the decoder will know the bundle's length
        self.decoded: int | None = None  # and when it will be through with it
        self.issued = self.latest = self.last_read = self.next_issue = self.held_ports = 0
        self.units = {engine: _Unit() for engine in Engine}
        self.heads: list[_Job] = []  # first in the queue of an idle engine; oldest first
        # A counter's value is the number of operations whose signals have not been taken yet.
        self.events = [deque[Operation]() for _ in range(target.events.count)]
        self.barrier: Barrier | None = None
        self.stall = Stall.FETCH

    def is_drained(self, engines: Sequence[Engine]) -> bool:
        return not any(self.units[e].running or self.units[e].queue for e in engines)

    def operation_at(self, index: int) -> Operation:
        """Stands for a whole bundle, in a fetch or a fault."""
        slots = self.bundles[index].slots
        return Operation(self.index, index, slots[0].layer if slots else 0, None)

    def registers(self) -> Registers:
        queues = {
            engine: tuple(job.operation.bundle for job in (unit.running, *unit.queue) if job)
            for engine, unit in self.units.items()
        }
        return Registers(self.buffer.index, tuple(map(len, self.events)), queues)


class Simulation:
    """One run of a program's timing. After a fault, it still shows how far the program got."""

    def __init__(self, program: Program, target: Target, jitter: int | None = None) -> None:
        if len(program.cores) > target.cores:
            raise Error(
                f"the program needs {len(program.cores)} cores, "
                f"and {target.name!r} has {target.cores}"
            )
        self._header, self._target = program.header, target
        self._sizes = memory_sizes(program.header, target)
        self._cores = [_Core(index, items, target) for index, items in enumerate(program.cores)]
        self._random = None if jitter is None else Random(jitter)
        self._bus = Bus[_Job](target)
        self._agenda: list[tuple[int, int, Callable[[_Job], None] | None, _Job | None]] = []
        self._order = count()
        self._now = 0
        self._started: list[Operation] = []

    @property
    def timeline(self) -> Timeline:
        return Timeline(tuple(self._started))

    def registers(self) -> list[Registers]:
        return [core.registers() for core in self._cores]

    def run(self, until: int | None = None) -> None:
        """Runs to the end, or through the cycle `until`."""
        work = sum(core.issues for core in self._cores)
        deque(track_long(self._issuing(until), "Timing", work), maxlen=0)

    def _issuing(self, until: int | None) -> Iterator[None]:
        """Runs, and yields once for each bundle that is issued."""
        agenda, bus = self._agenda, self._bus
        self._wake(0)
        while agenda or bus.next_finish is not None:
            now = agenda[0][0] if agenda else bus.next_finish or 0
            if bus.next_finish is not None and bus.next_finish < now:
                now = bus.next_finish
            if until is not None and now > until:
                return
            self._now = now
            if now == bus.next_finish:
                for job in sorted(bus.take_finished(now), key=_axi_id):
                    self._leave_bus(job)
            while agenda and agenda[0][0] == now:
                _, _, action, job = heappop(agenda)
                if action and job:
                    action(job)
            for core in self._cores:
                earlier = core.issued
                self._advance(core)
                if core.issued > earlier:
                    yield
        self._check_finished()

    def _at(self, cycle: int, action: Callable[[_Job], None], job: _Job) -> None:
        heappush(self._agenda, (cycle, next(self._order), action, job))

    def _wake(self, cycle: int) -> None:
        heappush(self._agenda, (cycle, next(self._order), None, None))

    def _advance(self, core: _Core) -> None:
        if core.barrier:
            self._try_barrier(core, core.barrier)
        request = None
        if not core.buffer.is_finished:
            decoded = self._decode(core)
            request = core.buffer.request()
            if decoded and not core.barrier and self._now >= core.next_issue:
                self._try_issue(core)
        if request:
            self._fetch(core, *request)
        started = request or self._start_oldest(core)
        if started and (core.heads or core.stall is Stall.QUEUE):
            self._wake(self._now + 1)

    def _decode(self, core: _Core) -> bool:
        """Whether the next bundle is decoded."""
        buffer, now = core.buffer, self._now
        if core.decoded is not None:
            return now >= core.decoded
        if core.opened is None and buffer.holds():
            core.opened = now + LENGTH_CYCLES
            if buffer.has_extensions:
                self._wake(core.opened)
        if core.opened is not None and now >= core.opened:
            buffer.learn_length()
        if core.opened is not None and buffer.holds() and not buffer.has_extensions:
            core.decoded = max(now, core.opened) + core.decode_cycles[buffer.index]
            self._wake(core.decoded)
        elif not buffer.holds():
            core.stall = Stall.FETCH
        return False

    def _fetch(self, core: _Core, length: int, index: int) -> None:
        timing = Timing(0, self._target.dram.latency, length)
        self._start(_Job(core, core.operation_at(index), timing))

    def _try_barrier(self, core: _Core, barrier: Barrier) -> None:
        if not barrier.all_cores:
            if core.is_drained(barrier.engines):
                core.barrier = None
            return
        for other in self._cores:
            waiting = other.barrier if self._now >= other.next_issue else None
            if not (waiting and waiting.all_cores and other.is_drained(waiting.engines)):
                return
        release = self._now + self._target.engines.barrier_cycles
        for other in self._cores:
            other.barrier, other.next_issue = None, release
        self._wake(release)

    def _try_issue(self, core: _Core) -> None:
        for instruction in core.bundles[core.buffer.index].slots:
            if len(core.units[instruction.engine].queue) >= self._target.engines.queue_depth:
                core.stall = Stall.QUEUE
                return
        (index, bundle), needed = next(core.upcoming), 0
        for instruction in bundle.slots:
            needed |= self._enqueue(core, index, instruction, needed)
        if isinstance(bundle.scalar, Barrier):
            core.barrier, core.stall = bundle.scalar, Stall.BARRIER
        core.latest, core.opened, core.decoded = index, None, None
        core.issued, core.next_issue = core.issued + 1, self._now + 1
        core.buffer.issue()
        self._wake(core.next_issue)

    def _enqueue(self, core: _Core, index: int, instruction: Instruction, taken: int) -> int:
        """Returns the ports that the instruction needs. Its bundle's other slots need `taken`."""
        operation = Operation(core.index, index, instruction.layer, instruction, self._now)
        operation.stall = core.stall
        try:
            if not 0 <= instruction.layer < len(self._header.layers):
                raise Violation(FaultKind.MALFORMED, "the program has no such layer")
            check_instruction(instruction, self._target, self._sizes)
            needed = ports(instruction.accesses(self._target), self._target)
            if needed & taken:
                raise port_conflict(instruction, needed & taken, self._target)
        except Violation as violation:
            raise Fault(violation, self._header, operation, self._now) from None
        unit, timing = core.units[instruction.engine], instruction.timing(self._target)
        wait, signal = instruction.wait, instruction.signal
        job = _Job(core, operation, timing, unit, needed, wait, signal, next(self._order))
        unit.queue.append(job)
        if not unit.running and len(unit.queue) == 1:
            core.heads.append(job)
        return needed

    def _start_oldest(self, core: _Core) -> bool:
        for job in core.heads:
            if job.ports & core.held_ports or job.operation.issued == self._now:
                continue
            for event in job.wait:
                if len(core.events[event]) < job.wait.count(event):
                    break
            else:
                if not self._is_delayed(job):
                    self._dequeue(core, job)
                    return True
        return False

    def _is_delayed(self, job: _Job) -> bool:
        if self._random is None:
            return False
        if job.not_before is None:
            delay = self._random.getrandbits(self._random.randint(0, JITTER_BITS))
            job.not_before = self._now + delay
            self._wake(job.not_before)
        return self._now < job.not_before

    def _dequeue(self, core: _Core, job: _Job) -> None:
        unit = job.unit
        assert unit
        core.heads.remove(job)
        core.held_ports |= job.ports
        unit.running, after = unit.queue.popleft(), unit.previous
        for event in job.wait:
            producer = core.events[event].popleft()
            if not after or producer.end > after.end:
                after = producer
        job.operation.after = after
        self._start(job)

    def _start(self, job: _Job) -> None:
        work, lead, bus_bytes = job.timing
        job.operation.start, job.operation.dram_bytes = self._now, bus_bytes
        self._started.append(job.operation)
        if bus_bytes:
            self._at(self._now + lead, self._join_bus, job)
        else:
            self._at(self._now + max(1, lead + work), self._end, job)

    def _join_bus(self, job: _Job) -> None:
        job.mark = self._bus.join(self._now, job.timing.bus_bytes, job)

    def _leave_bus(self, job: _Job) -> None:
        """A core's port takes one beat a cycle, so its reads finish in different cycles."""
        core, operation, end = job.core, job.operation, self._now
        if operation.engine is not Engine.STORE:
            core.last_read = end = max(end, core.last_read + 1)
        constants, instruction = self._header.constants, operation.instruction
        if instruction and (left := backlog(instruction, constants, self._target)):
            end = max(end, int((self._bus.times(job.mark, left.amounts) + left.cycles).max()))
        self._at(max(end, operation.start + job.timing.lead + job.timing.work), self._end, job)

    def _end(self, job: _Job) -> None:
        core, unit, operation = job.core, job.unit, job.operation
        operation.end = self._now
        if not unit:
            core.buffer.arrive()
            return
        core.held_ports &= ~job.ports
        unit.running, unit.previous = None, operation
        if unit.queue:
            insort(core.heads, unit.queue[0], key=attrgetter("age"))
        for event in job.signal:
            if len(core.events[event]) + 1 >> self._target.events.bits:
                detail = f"event {event} is already at {len(core.events[event])}"
                violation = Violation(FaultKind.EVENT_OVERFLOW, detail)
                raise Fault(violation, self._header, operation, self._now)
            core.events[event].append(operation)

    def _check_finished(self) -> None:
        """Nothing is running, so whatever still waits will wait for ever."""
        for core in sorted(self._cores, key=lambda core: not core.heads):
            if core.heads:
                job = min(core.heads, key=attrgetter("operation.bundle"))  # as the verifier does
                event = next(e for e in job.wait if len(core.events[e]) < job.wait.count(e))
                stuck = job.operation
                detail = f"{stuck.engine} waits for event {event}, which nothing can signal"
            elif core.barrier:
                stuck = core.operation_at(core.latest)
                detail = "another core never reaches this barrier"
            elif not core.buffer.is_finished:
                stuck = core.operation_at(core.buffer.index)
                detail = "the bundle does not fit in the instruction buffer"
            else:
                continue
            raise Fault(Violation(FaultKind.DEADLOCK, detail), self._header, stuck, self._now)


def simulate_timing(program: Program, target: Target, jitter: int | None = None) -> Timeline:
    """Raises a `Fault` as the machine would. `jitter` seeds a random delay of each operation."""
    simulation = Simulation(program, target, jitter)
    simulation.run()
    return simulation.timeline
