"""Inserts the events that make concurrent engines keep every dependence."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import npu
from ...dialects.npu import Engine
from ...dialects.npu.loops import Stretch, awaits_events
from ...targets import Target
from .cores import accesses_of, rewrite_cores
from .dependences import dependences

Clock = dict[Engine, int]  # for each engine, its latest instruction that is known to have finished
Route = tuple[Engine, Engine]  # from the engine that signals to the one that waits
Edge = tuple[int, int, Route]  # an instruction, and a later one that must wait for it


def _join(clock: Clock, other: Clock) -> None:
    for engine, index in other.items():
        if index > clock[engine]:
            clock[engine] = index


def _needed_edges(items: Sequence[npu.Item], after: Sequence[Collection[int]]) -> Iterator[Edge]:
    """The dependences that no engine's own order, earlier event or barrier already keeps."""
    known: dict[Engine, Clock] = {engine: dict.fromkeys(Engine, -1) for engine in Engine}
    clocks: dict[int, tuple[Engine, Clock]] = {}
    for index, item in enumerate(items):
        if isinstance(item, npu.Barrier):
            for finished in [dict(known[engine]) for engine in item.engines]:
                for clock in known.values():
                    _join(clock, finished)
        elif isinstance(item, npu.Instruction):
            clock = known[own := item.engine]
            for earlier in sorted(after[index], reverse=True):
                engine, theirs = clocks[earlier]
                if earlier > clock[engine]:
                    _join(clock, theirs)
                    yield earlier, index, (engine, own)
            clock[own] = index
            clocks[index] = own, clock.copy()


@lru_cache(maxsize=1024)
def _batches(events: tuple[int, ...], most: int) -> list[tuple[int, ...]]:
    return [events[first : first + most] for first in range(0, len(events), most)] or [()]


def _one_at_a_time(items: Sequence[npu.Item]) -> list[set[int]]:
    """Dependences by which each instruction follows the one before it."""
    after: list[set[int]] = [set() for _ in items]
    instructions = (i for i, item in enumerate(items) if isinstance(item, npu.Instruction))
    for earlier, later in pairwise(instructions):
        after[later].add(earlier)
    return after


class _Events(NamedTuple):
    """By instruction: its counters, and the engines for which a barrier before it must wait."""

    waits: defaultdict[int, list[int]]
    signals: defaultdict[int, list[int]]
    fences: defaultdict[int, list[Engine]]


def _assign_counters(edges: Sequence[Edge], target: Target) -> _Events:
    """The busiest routes get a counter each. Any other edge becomes a barrier."""
    busiest = Counter(route for *_, route in edges).most_common(target.events.count)
    counters = {route: counter for counter, (route, _) in enumerate(busiest)}
    # Besides the waiters that are not yet issued, a full queue and a bundle may hold more.
    most_pending = (1 << target.events.bits) - 1 - target.engines.queue_depth - 2
    events = _Events(defaultdict(list), defaultdict(list), defaultdict(list))
    waiters = defaultdict[Route, list[int]](list)
    for earlier, later, route in edges:
        counter, own = counters.get(route), waiters[route]
        if counter is not None and len(own) - bisect_right(own, earlier) < most_pending:
            own.append(later)
            events.signals[earlier].append(counter)
            events.waits[later].append(counter)
        else:
            events.fences[later].append(route[0])
    return events


def _synchronize(items: Sequence[npu.Item], target: Target, serial: bool) -> list[npu.Item]:
    accesses = [accesses_of(item, target) for item in items]
    after = _one_at_a_time(items) if serial else dependences(accesses, exact=False)
    waits, signals, fences = _assign_counters(list(_needed_edges(items, after)), target)
    result: list[npu.Item] = []
    for index, item in enumerate(items):
        if index in fences:
            result.append(npu.Barrier(tuple(fences[index])))
        if not (isinstance(item, npu.Instruction) and (index in waits or index in signals)):
            result.append(item)
            continue
        *early, wait = _batches(tuple(sorted(waits.get(index, ()))), target.events.max_waits)
        signal, *late = _batches(tuple(signals.get(index, ())), target.events.max_signals)
        for events in early:
            result.append(npu.Nop(item.engine, wait=events, layer=item.layer))
        result.append(item.changed(wait=wait, signal=signal))
        for events in late:
            result.append(npu.Nop(item.engine, signal=events, layer=item.layer))
    return result


@dataclass(frozen=True)
class SynchronizePass(ModulePass):
    """Adds an event for each dependence between engines that nothing else implies.

    Each pair of engines has one counter. Both run in order, so the k-th wait meets the k-th signal.
    Events that an instruction has no room for ride on a `nop`. A pair that gets no counter, or
    whose counter could overflow, uses a `barrier`. With `serial`, each instruction waits for the
    one before it, and nothing overlaps. A core that already has events is left alone.
    """

    name = "npu-synchronize"

    serial: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        def synchronized(stretch: Stretch, _: npu.Header, target: Target) -> list[npu.Item]:
            return _synchronize(stretch.items, target, self.serial)

        rewrite_cores(op, synchronized, awaits_events)
