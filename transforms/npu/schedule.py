"""Orders instructions by list scheduling against the target's cost rules."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Engine, Timing
from ...dialects.npu.footprint import ports
from ...targets import Target
from .accumulators import Accumulators, Chain
from .cores import has_events, is_straight, open_programs
from .joining import LoadJoiner
from .precedence import EVERY_CORE, Precedence

CHOICES = 6  # how many ready instructions an engine looks at

Unit = tuple[int, Engine | None]  # an engine of a core, or `BARRIERS`
BARRIERS: Unit = (EVERY_CORE, None)


@dataclass
class _Running:
    """An instruction under way. It ends once `until` has passed and its bytes have moved."""

    members: list[int]
    ports: int
    until: float
    on_bus: float
    bytes_left: float


class _Scheduler:
    """Plays the program on a model of the machine, and notes the order in which work starts.

    Whenever an engine is idle, it takes the most urgent ready instruction.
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
        self.rank = self._ranks()
        self.chain_of = {i: chain for own in graph.chains for chain in own for i in chain.members}
        self.accumulators = [Accumulators(chains, target) for chains in graph.chains]
        self.joiners = [LoadJoiner(graph.code_of(core), target) for core in range(len(cores))]
        self.missing = list(map(len, graph.after))
        self.started = [False] * len(graph.items)
        self.ready = defaultdict[Unit, list[int]](list)
        self.running: dict[Unit, _Running] = {}
        self.now = 0.0
        self.order: list[list[npu.Item]] = [[] for _ in cores]

    def _timing(self, item: npu.Item) -> Timing:
        if isinstance(item, npu.Instruction):
            return item.timing(self.target)
        return Timing(self.target.engines.barrier_cycles)

    def _ranks(self) -> list[tuple[float, int]]:
        """The most urgent instruction has the longest chain of work after it.

        Loads keep their order, which is that of their rings.
        """
        ahead = [0.0] * len(self.timings)
        rate = self.target.dram.bytes_per_cycle / len(self.graph.chains)
        for index, (work, lead, bus_bytes) in reversed(list(enumerate(self.timings))):
            ahead[index] = max([ahead[other] for other in self.followers[index]], default=0)
            ahead[index] += lead + max(work, bus_bytes / rate)
        return [
            (0 if isinstance(item, npu.LoadAct | npu.LoadWeight) else -cycles, index)
            for index, (item, cycles) in enumerate(zip(self.graph.items, ahead, strict=True))
        ]

    def _release(self, index: int) -> None:
        item = self.graph.items[index]
        unit = self.graph.cores[index], item.engine if isinstance(item, npu.Instruction) else None
        insort(self.ready[unit], index, key=self.rank.__getitem__)

    def _has_room(self, core: int, chain: Chain) -> bool:
        """A chain may overtake another only if it can then finish, or both could wait for ever."""
        accumulators = self.accumulators[core]
        may_open = chain is accumulators.oldest or all(
            self.started[other] or self.chain_of.get(other) is chain
            for member in chain.members[1:]
            for other in self.graph.after[member]
        )
        return may_open and accumulators.try_open(chain)

    def _try_start(self, unit: Unit, index: int, held_ports: int) -> bool:
        item, chain, core = self.graph.items[index], self.chain_of.get(index), unit[0]
        members, needed, (work, lead, bus_bytes) = [index], self.ports[index], self.timings[index]
        if isinstance(item, npu.LoadWeight):
            item, members = self.joiners[core].joined(index, self.ready[unit])
            needed = ports(item.accesses(self.target), self.target)
            work, lead, bus_bytes = item.timing(self.target)
        if needed & held_ports or (chain and not chain.sums and not self._has_room(core, chain)):
            return False
        if chain and isinstance(item, npu.Mac | npu.Drain):
            item = replace(item, sums=chain.sums)
        on_bus = self.now + lead
        self.running[unit] = _Running(members, needed, on_bus + work, on_bus, bus_bytes)
        for member in members:
            self.ready[unit].remove(member)
            self.started[member] = True
        if unit != BARRIERS:
            self.order[core].append(item)
        elif self.followers[index]:
            for core, order in enumerate(self.order):
                order.append(self.graph.barrier_on(core, index))
        return True

    def _start_idle_engines(self) -> None:
        idle = [unit for unit, ready in self.ready.items() if ready and unit not in self.running]
        for unit in sorted(idle, key=lambda unit: self.rank[self.ready[unit][0]]):
            busy = [work for (core, _), work in self.running.items() if core == unit[0]]
            held = sum(work.ports for work in busy)  # no two of them share a bit
            for index in self.ready[unit][: CHOICES if busy else None]:
                if self._try_start(unit, index, held):
                    break

    def _advance(self) -> None:
        """Moves on to the next time at which something changes."""
        running = self.running.values()
        moving = [r for r in running if r.bytes_left and r.on_bus <= self.now]
        rate = self.target.dram.bytes_per_cycle / max(len(moving), 1)
        times = [self.now + r.bytes_left / rate for r in moving]
        times += [
            r.on_bus if r.bytes_left else r.until
            for r in running
            if r.on_bus > self.now or not r.bytes_left
        ]
        then = min(times)
        for transfer in moving:
            done = self.now + transfer.bytes_left / rate <= then
            transfer.bytes_left = 0 if done else transfer.bytes_left - (then - self.now) * rate
        self.now = then

    def _finish(self, index: int) -> None:
        if (chain := self.chain_of.get(index)) and index == chain.members[-1]:
            self.accumulators[self.graph.cores[index]].close(chain)
        for follower in self.followers[index]:
            self.missing[follower] -= 1
            if not self.missing[follower]:
                self._release(follower)

    def run(self) -> list[list[npu.Item]]:
        for index, count in enumerate(self.missing):
            if not count:
                self._release(index)
        self._start_idle_engines()
        while self.running:
            self._advance()
            for unit, work in list(self.running.items()):
                if not work.bytes_left and work.until <= self.now:
                    for index in self.running.pop(unit).members:
                        self._finish(index)
            self._start_idle_engines()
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
    crosses it freely. A program that is not as lowering left it is left alone.
    """

    name = "npu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for program in open_programs(op):
            if _awaits_order(code := program.program.cores):
                order = _Scheduler(code, target_of(op)).run()
                for core, items in zip(program.cores, order, strict=True):
                    core.refill(items)


def _awaits_order(cores: Sequence[tuple[npu.Item, ...]]) -> bool:
    """Whether the code is straight, with no events, all sums at 0, and whole barriers alone."""
    barriers = {tuple(item for item in core if isinstance(item, npu.Barrier)) for core in cores}
    return (
        all(is_straight(core) and not has_events(core) for core in cores)
        and not any(isinstance(i, npu.Mac) and i.sums.window for core in cores for i in core)
        and len(barriers) == 1
        and all(barrier == npu.FULL_BARRIER for barrier in barriers.pop())
    )
