"""Orders instructions by list scheduling against the target's cost rules."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Engine, Timing
from ...dialects.npu.footprint import ports
from ...dialects.npu.loops import awaits_events, joined, stretches_of
from ...progress import track_long
from ...targets import Target
from ...targets.bus import Bus
from .accumulators import Accumulators, Chain
from .cores import accesses_of, programs_once
from .joining import LoadJoiner
from .precedence import EVERY_CORE, Precedence, phases

CHOICES = 6  # how many ready instructions an engine looks at

Unit = tuple[int, Engine | None]  # an engine of a core, or `BARRIERS`
BARRIERS: Unit = (EVERY_CORE, None)


@dataclass
class _Running:
    """An instruction under way. It ends once `until` has passed and its bytes have moved."""

    members: list[int]  # several, for loads that were joined
    ports: int
    until: int
    on_bus: int  # when its latency is over, and its bytes start to move; then -1
    bus_bytes: int  # zero once they have moved


class _Scheduler:
    """Plays the program on a model of the machine, and notes the order in which work starts.

    Whenever an engine is idle, it takes the most urgent ready instruction. Instructions are known
    by their indices in `graph`, and one is ready once none of its predecessors is `unfinished`.
    """

    def __init__(self, cores: Sequence[Sequence[npu.Item]], target: Target) -> None:
        self.target, self.graph = target, Precedence(cores, target)
        graph = self.graph
        self.ports = [ports(accesses, target) for accesses in graph.accesses]
        self.timings = list(map(self._timing, graph.items))
        self.followers: list[list[int]] = [[] for _ in graph.items]
        for index, earlier in enumerate(graph.after):
            for other in earlier:
                self.followers[other].append(index)
        self.rank = self._ranks(bus_share=target.dram.bytes_per_cycle / len(cores))
        self.chain_of = {i: chain for own in graph.chains for chain in own for i in chain.members}
        self.awaited: dict[Chain, list[int]] = {}
        self.accumulators = [Accumulators(chains, target) for chains in graph.chains]
        self.joiners = [LoadJoiner(graph.code_of(core), target) for core in range(len(cores))]
        self.unfinished = list(map(len, graph.after))
        self.started = [False] * len(graph.items)
        self.ready = defaultdict[Unit, list[int]](list)
        self.running: dict[Unit, _Running] = {}
        self.bus, self.now = Bus[_Running](target), 0
        self.order: list[list[npu.Item]] = [[] for _ in cores]

    def _timing(self, item: npu.Item) -> Timing:
        if isinstance(item, npu.Instruction):
            return item.timing(self.target)
        return Timing(self.target.engines.barrier_cycles)

    def _ranks(self, bus_share: float) -> list[tuple[float, int]]:
        """The most urgent instruction has the longest chain of work after it.

        Loads keep their order, which is that of their rings.
        """
        ahead = [0.0] * len(self.timings)
        for index, (work, lead, bus_bytes) in reversed(list(enumerate(self.timings))):
            ahead[index] = max([ahead[other] for other in self.followers[index]], default=0)
            ahead[index] += lead + max(work, bus_bytes / bus_share)
        return [
            (0 if isinstance(item, npu.LoadAct | npu.LoadWeight) else -cycles, index)
            for index, (item, cycles) in enumerate(zip(self.graph.items, ahead, strict=True))
        ]

    def _release(self, index: int) -> None:
        core, item = self.graph.core_of[index], self.graph.items[index]
        unit = (core, item.engine) if isinstance(item, npu.Instruction) else BARRIERS
        insort(self.ready[unit], index, key=self.rank.__getitem__)

    def _try_open(self, core: int, chain: Chain) -> bool:
        """A chain may overtake another only if it can then finish, or both could wait for ever.

        Nor may it start amid another's passes: half-done sums would leave no room for a third.
        """
        accumulators = self.accumulators[core]
        is_next = chain is accumulators.oldest and all(
            self.started[other.members[-2]] for other in accumulators.open
        )
        return (is_next or self._can_finish(chain)) and accumulators.try_open(chain)

    def _can_finish(self, chain: Chain) -> bool:
        """Whether all else that its later members need has started. It is asked again and again."""
        if (awaited := self.awaited.get(chain)) is None:
            needed = {other for member in chain.members[1:] for other in self.graph.after[member]}
            awaited = self.awaited[chain] = sorted(needed.difference(chain.members))
        while awaited and self.started[awaited[-1]]:
            awaited.pop()
        return not awaited

    def _try_start(self, unit: Unit, index: int, held_ports: int) -> bool:
        """Starts an item, unless it needs a port that is held, or finds no room for its sums."""
        core, item, members = unit[0], self.graph.items[index], [index]
        needed_ports, timing = self.ports[index], self.timings[index]
        if isinstance(item, npu.LoadWeight):
            item, members = self.joiners[core].joined(item, index, self.ready[unit])
        if len(members) > 1:
            needed_ports = ports(accesses_of(item, self.target), self.target)
            timing = self._timing(item)
        if needed_ports & held_ports:
            return False
        if (chain := self.chain_of.get(index)) and isinstance(item, npu.Mac | npu.Drain):
            if not (chain.sums or self._try_open(core, chain)):
                return False
            item = item.changed(sums=chain.sums)
        work, lead, bus_bytes = timing
        on_bus = self.now + lead
        self.running[unit] = _Running(members, needed_ports, on_bus + work, on_bus, bus_bytes)
        for member in members:
            self.ready[unit].remove(member)
            self.started[member] = True
        if unit == BARRIERS:
            self._emit_barrier(index)
        else:
            self.order[core].append(item)
        return True

    def _emit_barrier(self, index: int) -> None:
        """A barrier that nothing waits for is dropped."""
        if self.followers[index]:
            for core, order in enumerate(self.order):
                order.append(self.graph.barrier_on(core, index))

    def _start_idle_engines(self) -> None:
        idle = [unit for unit, ready in self.ready.items() if ready and unit not in self.running]
        for unit in sorted(idle, key=lambda unit: self.rank[self.ready[unit][0]]):
            busy = [work for (core, _), work in self.running.items() if core == unit[0]]
            held = sum(work.ports for work in busy)  # no two of them share a bit
            # An idle core looks at all, since the one that can start may be the least urgent.
            for index in self.ready[unit][: CHOICES if busy else None]:
                if self._try_start(unit, index, held):
                    break

    def _advance(self) -> None:
        """Moves on to the next time at which something changes."""
        changes: list[int] = []
        for work in self.running.values():
            if not work.bus_bytes:
                changes.append(work.until)
            elif work.on_bus > self.now:
                changes.append(work.on_bus)
            elif work.on_bus >= 0:
                self.bus.join(self.now, work.bus_bytes, work)
                work.on_bus = -1
        finish = self.bus.next_finish
        self.now = min(changes if finish is None else [*changes, finish])
        for work in self.bus.take_finished(self.now) if self.now == finish else ():
            work.bus_bytes = 0

    def _finish(self, index: int) -> None:
        if (chain := self.chain_of.get(index)) and index == chain.members[-1]:
            self.accumulators[self.graph.core_of[index]].close(chain)
        for follower in self.followers[index]:
            self.unfinished[follower] -= 1
            if not self.unfinished[follower]:
                self._release(follower)

    def _finishing(self) -> Iterator[int]:
        for index, count in enumerate(self.unfinished):
            if not count:
                self._release(index)
        self._start_idle_engines()
        while self.running:
            self._advance()
            for unit, work in list(self.running.items()):
                if not work.bus_bytes and work.until <= self.now:
                    yield from self.running.pop(unit).members
            self._start_idle_engines()

    def run(self) -> list[list[npu.Item]]:
        for index in track_long(self._finishing(), "Scheduling", len(self.started)):
            self._finish(index)
        assert all(self.started), "the oldest instruction can always start"
        return self.order


@dataclass(frozen=True)
class SchedulePass(ModulePass):
    """Orders each core's instructions so that transfers and computation overlap.

    It plays the program against the cost rules, all cores together. Each idle engine takes the
    most urgent instruction whose bytes and ports are free, so loads run ahead and independent tiles
    fill the array's waits. Sums get their place in the accumulators as they start, and weight loads
    that are ready together become one transfer. Instructions then stand in the order that they
    started in, which in-order issue can follow without a stall.

    A barrier moves to the moment at which all that another core needs is done, and other work
    crosses it freely. A load into a ring, which is a window of weight SRAM, may come to overwrite
    the rest of its last DRAM beat.

    The pass runs once, and notes that in the module's `npu.applied`. It leaves alone a program that
    has events, bundles or a loop that is not a kept one, or a barrier that is not for all engines
    of all cores. Each stretch of code around a kept loop is scheduled alone, and so is its turn.
    """

    name = "npu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in programs_once(op, self.name):
            if _awaits_order(code := program.program.cores):
                order = _scheduled(code, target_of(op))
                for core, items in zip(program.cores, order, strict=True):
                    core.refill(items)


def _scheduled(cores: Sequence[Sequence[npu.Item]], target: Target) -> list[list[npu.Item]]:
    """The barriers around a phase with a kept loop stay as they are."""

    def alone(items: Sequence[npu.Item]) -> list[npu.Item]:
        found = stretches_of(items) or ()
        return joined(x._replace(items=_Scheduler([x.items], target).run()[0]) for x in found)

    def has_loop(phase: Sequence[Sequence[npu.Item]]) -> bool:
        return any(isinstance(item, npu.Loop) for items in phase for item in items)

    def one_after_another(parts: Iterable[Sequence[Sequence[npu.Item]]]) -> list[list[npu.Item]]:
        return [
            list[npu.Item](x for items in core for x in (npu.FULL_BARRIER, *items))[1:]
            for core in zip(*parts, strict=True)
        ]

    parts: list[list[list[npu.Item]]] = []
    for is_looped, run in groupby(zip(*map(phases, cores), strict=True), has_loop):
        if is_looped:
            parts += [list(map(alone, phase)) for phase in run]
        else:
            parts.append(_Scheduler(one_after_another(run), target).run())
    return one_after_another(parts)


def _awaits_order(cores: Sequence[tuple[npu.Item, ...]]) -> bool:
    """Whether the code is straight, has no events, and all cores meet at each of its barriers."""
    straight = (
        [x for stretch in stretches_of(core) or () for x in stretch.items] for core in cores
    )
    barriers = [[item for item in core if isinstance(item, npu.Barrier)] for core in straight]
    return (
        all(map(awaits_events, cores))
        and len(set(map(len, barriers))) == 1
        and all(barrier == npu.FULL_BARRIER for own in barriers for barrier in own)
    )
