"""Orders instructions by list scheduling against the target's cost rules."""

from bisect import insort
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...backend.execution import form_of
from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Timing
from ...dialects.npu.footprint import ports
from ...dialects.npu.loops import Stretch, awaits_events, joined, stretches_of
from ...progress import track_long
from ...targets import Target
from ...targets.bus import Bus
from .accumulators import Accumulators, Chain
from .cores import programs_once
from .joining import LoadJoiner
from .precedence import EVERY_CORE, Precedence, phases

CHOICES = 6  # how many ready instructions an engine looks at


@dataclass(eq=False, slots=True)
class _Unit:
    """An engine of a core, or what passes the barriers of `EVERY_CORE`.

    Its work ends once `until` has passed and its bytes have moved.
    """

    core: int
    ready: list[int] = field(default_factory=list[int])  # the most urgent comes first
    work: Sequence[int] = ()  # several, for loads that were joined
    ports: int = 0
    until: int = 0
    on_bus: int = 0  # when its latency is over, and its bytes start to move; then -1
    bus_bytes: int = 0  # zero once they have moved


class _Scheduler:
    """Plays the program on a model of the machine, and notes the order in which work starts.

    Whenever an engine is idle, it takes the most urgent ready instruction. Instructions are known
    by their indices in `graph`, and one is ready once none of its predecessors is `unfinished`.
    """

    def __init__(
        self, cores: Sequence[Sequence[npu.Item]], target: Target, by_layer: bool = False
    ) -> None:
        self.target, self.graph = target, Precedence(cores, target)
        graph = self.graph
        self.ports = [ports(accesses, target) for accesses in graph.accesses]
        self.known_timings: dict[Hashable, Timing] = {}
        self.timings = list(map(self._timing, graph.items))
        self.followers: list[list[int]] = [[] for _ in graph.items]
        for index, earlier in enumerate(graph.after):
            for other in earlier:
                self.followers[other].append(index)
        self.rank = self._ranks(target.dram.bytes_per_cycle / len(cores), by_layer)
        self.chain_of = {i: chain for own in graph.chains for chain in own for i in chain.members}
        self.awaited: dict[Chain, list[int]] = {}
        self.accumulators = [Accumulators(chains, target) for chains in graph.chains]
        self.joiners = [LoadJoiner(graph.code_of(core), target) for core in range(len(cores))]
        self.unfinished = list(map(len, graph.after))
        self.started = [False] * len(graph.items)
        engines = (getattr(item, "engine", None) for item in graph.items)
        places = list(zip(graph.core_of, engines, strict=True))
        self.units = {place: _Unit(place[0]) for place in dict.fromkeys(places)}
        self.unit_of = [self.units[place] for place in places]
        self.running: list[_Unit] = []
        self.bus, self.now = Bus[_Unit](target), 0
        self.order: list[list[npu.Item]] = [[] for _ in cores]

    def _timing(self, item: npu.Item) -> Timing:
        """Of the built-in instructions, only `depthwise` takes longer at some addresses."""
        if not isinstance(item, npu.Instruction):
            return Timing(self.target.engines.barrier_cycles)
        if isinstance(item, npu.Depthwise) or item.OPCODE is not None:
            return item.timing(self.target)
        if not (timing := self.known_timings.get(form := form_of(item))):
            timing = self.known_timings[form] = item.timing(self.target)
        return timing

    def _ranks(self, bus_share: float, by_layer: bool) -> list[tuple[float, int]]:
        """The most urgent instruction has the longest chain of work after it, or the first layer.

        Loads keep their order, which is that of their rings.
        """
        ahead = [0.0] * len(self.timings)
        for index, (work, lead, bus_bytes) in reversed(list(enumerate(self.timings))):
            later = max(map(ahead.__getitem__, self.followers[index]), default=0)
            ahead[index] = later + (lead + max(work, bus_bytes / bus_share))
        items = self.graph.items
        keys = [getattr(x, "layer", 0) for x in items] if by_layer else [-x for x in ahead]
        return [
            (0 if isinstance(item, (npu.LoadAct, npu.LoadWeight)) else key, index)
            for index, (item, key) in enumerate(zip(items, keys, strict=True))
        ]

    def _release(self, index: int) -> None:
        insort(self.unit_of[index].ready, index, key=self.rank.__getitem__)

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

    def _try_start(self, unit: _Unit, index: int, held_ports: int) -> bool:
        """Starts an item, unless it needs a port that is held, or finds no room for its sums."""
        needed_ports = self.ports[index]
        if needed_ports & held_ports:
            return False
        core, item, members, timing = (
            unit.core,
            self.graph.items[index],
            [index],
            self.timings[index],
        )
        if isinstance(item, npu.LoadWeight):
            item, members = self.joiners[core].joined(item, index, unit.ready)
            if len(members) > 1:
                needed_ports, timing = (
                    ports(item.accesses(self.target), self.target),
                    self._timing(item),
                )
                if needed_ports & held_ports:
                    return False
        elif (chain := self.chain_of.get(index)) and isinstance(item, npu.Instruction):
            if not (chain.sums or self._try_open(core, chain)):
                return False
            item = item.changed(sums=chain.sums)
        unit.work, unit.ports, unit.bus_bytes = members, needed_ports, timing.bus_bytes
        unit.on_bus = self.now + timing.lead
        unit.until = unit.on_bus + timing.work
        self.running.append(unit)
        for member in members:
            unit.ready.remove(member)
            self.started[member] = True
        if core == EVERY_CORE:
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
        idle = [unit for unit in self.units.values() if unit.ready and not unit.work]
        if len(idle) > 1:
            idle.sort(key=lambda unit: self.rank[unit.ready[0]])
        for unit in idle:
            busy = [other.ports for other in self.running if other.core == unit.core]
            held = sum(busy)  # no two of them share a bit
            # An idle core looks at all, since the one that can start may be the least urgent.
            for index in unit.ready[: CHOICES if busy else None]:
                if self._try_start(unit, index, held):
                    break

    def _advance(self) -> None:
        """Moves on to the next time at which something changes."""
        changes: list[int] = []
        for unit in self.running:
            if not unit.bus_bytes:
                changes.append(unit.until)
            elif unit.on_bus > self.now:
                changes.append(unit.on_bus)
            elif unit.on_bus >= 0:
                self.bus.join(self.now, unit.bus_bytes, unit)
                unit.on_bus = -1
        if (finish := self.bus.next_finish) is not None:
            changes.append(finish)
        self.now = min(changes)
        for unit in self.bus.take_finished(self.now) if self.now == finish else ():
            unit.bus_bytes = 0

    def _finish(self, index: int) -> None:
        if (chain := self.chain_of.get(index)) and index == chain.members[-1]:
            self.accumulators[self.graph.core_of[index]].close(chain)
        unfinished = self.unfinished
        for follower in self.followers[index]:
            unfinished[follower] = left = unfinished[follower] - 1
            if not left:
                self._release(follower)

    def _finishing(self) -> Iterator[int]:
        for index, count in enumerate(self.unfinished):
            if not count:
                self._release(index)
        self._start_idle_engines()
        while self.running:
            self._advance()
            for unit in self.running.copy():
                if not unit.bus_bytes and unit.until <= self.now:
                    self.running.remove(unit)
                    yield from unit.work
                    unit.work = ()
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
    of all cores. Each stretch of code around a kept loop is scheduled alone, with its core's
    share of the bus, and so is its turn. That runs many times, so it is also played with earlier
    layers first, and the faster order stays.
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

    def fastest(stretch: Stretch, machine: Target) -> Stretch:
        ways = (False, True) if stretch.times > 1 else (False,)
        players = [_Scheduler([stretch.items], machine, by_layer) for by_layer in ways]
        orders = {player: player.run()[0] for player in players}
        return stretch._replace(items=orders[min(players, key=lambda player: player.now)])

    def each_alone(phase: Sequence[Sequence[npu.Item]]) -> list[list[npu.Item]]:
        share = max(1, target.dram.bytes_per_cycle // sum(map(bool, phase)))
        machine = replace(target, dram=replace(target.dram, bytes_per_cycle=share))
        return [joined(fastest(x, machine) for x in stretches_of(core) or ()) for core in phase]

    def has_loop(phase: Sequence[Sequence[npu.Item]]) -> bool:
        return any(npu.Loop in map(type, items) for items in phase)

    def one_after_another(parts: Iterable[Sequence[Sequence[npu.Item]]]) -> list[list[npu.Item]]:
        return [
            list[npu.Item](x for items in core for x in (npu.FULL_BARRIER, *items))[1:]
            for core in zip(*parts, strict=True)
        ]

    parts: list[list[list[npu.Item]]] = []
    for is_looped, run in groupby(zip(*map(phases, cores), strict=True), has_loop):
        if is_looped:
            parts += map(each_alone, run)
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
