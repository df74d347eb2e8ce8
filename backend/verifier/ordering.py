"""Runs a program without time, to find what precedes each operation under every timing.

Four things give order: an engine runs one operation at a time, a wait takes a signal, a full queue
holds issue, and so does a barrier. Bank stalls and durations give none.

A counter must pair its waits and signals in one way only. Then every timing runs the same
operations after the same predecessors, so one run shows whether any can deadlock or overflow.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from ...dialects.npu import Barrier, Scalar
from ...errors import Error
from ...targets import Target
from .operations import LANES, Clock, Operation, later

SHARING_ADVICE = "use one event for each pair of engines"


class Issue(NamedTuple):
    bundle: int
    operations: Sequence[Operation]
    scalar: Scalar | None


def _has_started(operation: Operation, clock: Clock) -> bool:
    return clock[operation.lane] >= operation.end - 1


def _after(clock: Clock, operation: Operation) -> Clock:
    """The clock at which both `clock` has passed and `operation` has ended."""
    if clock[operation.lane] >= operation.end:  # and with it, all that came before its start
        return clock
    joined = later(clock, operation.clock)
    joined[operation.lane] = operation.end
    return joined


class _Counter:
    def __init__(self, event: int, target: Target) -> None:
        self.event, self.capacity = event, (1 << target.events.bits) - 1
        self.signals = deque[Operation]()  # not yet taken
        self.waits = deque[Operation]()  # those whose room no signal has claimed yet
        self.room = self.capacity  # signals that fit without counting on any wait
        self.taken: dict[int, Operation] = {}  # for each lane, its last signal that was taken
        self.last_waiter: Operation | None = None
        self.signalling_lanes = set[int]()

    def signal(self, operation: Operation) -> None:
        if self.room:
            self.room -= 1
        elif not (self.waits and _has_started(self.waits.popleft(), operation.clock)):
            raise operation.fault(f"event {self.event} may overflow: it counts to {self.capacity}")
        self.signals.append(operation)
        self.signalling_lanes.add(operation.lane)
        if len(self.signalling_lanes) > 1:
            self._check_cannot_overtake([operation])

    def take(self, waiter: Operation, count: int, clock: Clock) -> Clock:
        for _ in range(count):
            signaller = self.signals.popleft()
            self.taken[signaller.lane] = signaller
            self.waits.append(waiter)
            clock = _after(clock, signaller)
        if len(self.signalling_lanes) > 1:
            self._check_cannot_overtake(self.signals)
        self.last_waiter = waiter
        return clock

    def changes_hands(self, waiter: Operation) -> bool:
        return self.last_waiter is not None and self.last_waiter.lane != waiter.lane

    def _check_cannot_overtake(self, signallers: Sequence[Operation]) -> None:
        """A later signal must not be able to release a wait that counts on an earlier one."""
        for signaller in signallers:
            for lane, earlier in self.taken.items():
                if lane != signaller.lane and signaller.clock[lane] < earlier.end:
                    raise signaller.fault(
                        f"its signal of event {self.event} may overtake that of {earlier}; "
                        + SHARING_ADVICE
                    )


class _Core:
    def __init__(self, index: int, issues: Iterator[Issue], lanes: int, target: Target) -> None:
        self.index, self.issues, self.next = index, issues, next(issues, None)
        self.depth = target.engines.queue_depth
        self.clock: Clock = [0] * lanes  # of issue
        self.barrier: tuple[int, Barrier] | None = None
        self.queues = [deque[Operation]() for _ in LANES]
        self.started = [deque[Operation](maxlen=self.depth) for _ in LANES]
        self.counters = [_Counter(event, target) for event in range(target.events.count)]

    def advance(self) -> Iterator[Operation]:
        """Runs until the core ends, is stuck, or has reached a barrier of all cores."""
        while self.pass_own_barrier() and self.next and self._issue(self.next):
            self.next = next(self.issues, None)
            progress = True
            while progress:
                progress = False
                for queue in filter(None, self.queues):
                    if self.missing_event(queue[0]) is None:
                        progress = True
                        yield self._start(queue.popleft())

    def pass_own_barrier(self) -> bool:
        if self.barrier and self.drain() and not self.barrier[1].all_cores:
            self.barrier = None
        return not self.barrier

    def drain(self) -> bool:
        """Whether the engines of the current barrier can finish. If so, issue waits for them."""
        engines = [LANES[engine] for engine in self.barrier[1].engines] if self.barrier else []
        if any(self.queues[engine] for engine in engines):
            return False
        for engine in engines:
            if self.started[engine]:
                self.clock = _after(self.clock, self.started[engine][-1])
        return True

    def missing_event(self, operation: Operation) -> int | None:
        waits = operation.instruction.wait
        for event in waits:
            if len(self.counters[event].signals) < waits.count(event):
                return event
        return None

    def _issue(self, issue: Issue) -> bool:
        clock, first = self.clock, self.index * len(LANES)
        for operation in issue.operations:
            engine = LANES[operation.instruction.engine]
            operation.lane = first + engine
            behind, started = self.depth - len(self.queues[engine]), self.started[engine]
            if not behind:
                return False
            # The operation that is a queue's depth ahead must have left the queue.
            if len(started) >= behind and not _has_started(started[-behind], clock):
                clock = later(clock, started[-behind].clock)
        self.clock = clock
        for operation in issue.operations:
            operation.clock = clock
            self.queues[operation.lane - first].append(operation)
        if isinstance(issue.scalar, Barrier):
            self.barrier = issue.bundle, issue.scalar
        return True

    def _start(self, operation: Operation) -> Operation:
        started, waits = self.started[operation.lane % len(LANES)], operation.instruction.wait
        clock = _after(operation.clock, started[-1]) if started else operation.clock
        contested: list[_Counter] = []
        for event in dict.fromkeys(waits) if len(waits) > 1 else waits:
            counter = self.counters[event]
            if counter.changes_hands(operation):
                contested.append(counter)
            else:
                clock = counter.take(operation, waits.count(event), clock)
        for counter in contested:
            if (rival := counter.last_waiter) and not _has_started(rival, clock):
                raise operation.fault(
                    f"it may take the signal of event {counter.event} that {rival} waits for; "
                    + SHARING_ADVICE
                )
        for counter in contested:
            clock = counter.take(operation, waits.count(counter.event), clock)
        operation.end = started[-1].end + 2 if started else 2
        operation.clock = clock = list(clock)
        clock[operation.lane] = operation.end - 1
        started.append(operation)
        for event in operation.instruction.signal:
            self.counters[event].signal(operation)
        return operation


def run_in_some_order(streams: Sequence[Iterator[Issue]], target: Target) -> Iterator[Operation]:
    """The operations of all cores with their clocks, each after all that precede it."""
    lanes = len(streams) * len(LANES)
    cores = [_Core(index, issues, lanes, target) for index, issues in enumerate(streams)]
    while True:
        for core in cores:
            yield from core.advance()
        if not all(core.barrier and core.drain() for core in cores):
            break
        released = reduce(later, (core.clock for core in cores))
        for core in cores:
            core.barrier, core.clock = None, released
    _check_finished(cores)


def _check_finished(cores: Sequence[_Core]) -> None:
    for core in cores:
        if heads := [queue[0] for queue in core.queues if queue]:
            stuck = min(heads, key=lambda operation: operation.bundle)
            event = core.missing_event(stuck)
            raise stuck.fault(f"deadlock: it waits for event {event}, and no signal can come")
    for core in cores:
        if core.barrier:
            where = f"barrier in bundle {core.barrier[0]} of core {core.index}"
            raise Error(f"{where}: deadlock: another core never reaches it")
