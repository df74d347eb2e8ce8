"""Orders instructions by list scheduling against the target's cost rules."""

from bisect import insort
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import npu
from ...dialects.module import target_of
from ...dialects.npu import Engine, Memory, Operand
from ...dialects.npu.footprint import ports
from ...targets import Target
from ...targets.cost import round_up
from .cores import accesses_of, is_straight, rewrite_cores
from .dependences import dependences
from .joining import LoadJoiner

CHOICES = 6  # how many ready instructions an engine looks at


@dataclass(eq=False)
class _Chain:
    """The `mac` instructions that build some sums, and the `drain` that takes them away."""

    members: list[int]
    size: int
    sums: Operand | None = None
    banks: int = 0


def _chains(
    items: Sequence[npu.Item], accesses: Sequence[Sequence[npu.Access]]
) -> list[_Chain] | None:
    """None unless the accumulators hold one set of sums at a time, as lowering leaves them."""
    chains: list[_Chain] = []
    is_open = False
    for index, item in enumerate(items):
        if isinstance(item, npu.Mac | npu.Drain):
            (size,) = next(a for a in accesses[index] if a.operand is item.sums).shape[-1:]
            starts = isinstance(item, npu.Mac) and not item.accumulate
            if starts == is_open or item.sums != Operand(Memory.ACC, 0):
                return None
            if starts:
                chains.append(_Chain([], size))
            elif size != chains[-1].size:
                return None
            chains[-1].members.append(index)
            is_open = isinstance(item, npu.Mac)
    return None if is_open else chains


@dataclass
class _Running:
    """An instruction under way. It ends once `until` has passed and its bytes have moved."""

    members: list[int]
    ports: int
    until: float
    on_bus: float
    bytes_left: float


@dataclass
class _Scheduler:
    """Plays the program on a model of the machine, and notes the order in which work starts.

    Whenever an engine is idle, it takes the most urgent ready instruction.
    """

    items: Sequence[npu.Item]
    target: Target
    bytes_per_cycle: float
    order: list[npu.Item] = field(default_factory=list[npu.Item])

    def __post_init__(self) -> None:
        accesses = [accesses_of(item, self.target) for item in self.items]
        if chains := _chains(self.items, accesses):  # each will have banks of its own
            accesses = [[a for a in own if a.operand.memory is not Memory.ACC] for own in accesses]
        self.after = dependences(accesses)
        self.ports = [ports(own, self.target) for own in accesses]
        self.timings = [
            item.timing(self.target) if isinstance(item, npu.Instruction) else npu.Timing(0)
            for item in self.items
        ]
        self.chain_of = {index: chain for chain in chains or () for index in chain.members}
        self.unstarted = iter(chains or ())
        self.oldest = next(self.unstarted, None)
        for chain in chains or ():
            for earlier, later in pairwise(chain.members):
                self.after[later].add(earlier)
        self._order_around_barriers()
        self.followers: list[list[int]] = [[] for _ in self.items]
        for index, earlier in enumerate(self.after):
            for other in earlier:
                self.followers[other].append(index)
        self.rank = self._ranks()
        self.missing = list(map(len, self.after))
        self.started = [False] * len(self.items)
        self.ready: dict[Engine, list[int]] = {engine: [] for engine in Engine}
        self.running: dict[Engine, _Running] = {}
        self.joiner = LoadJoiner(self.items, self.target)
        self.now, self.next_sums, self.busy_banks = 0.0, 0, 0

    def _ranks(self) -> list[tuple[float, int]]:
        """The most urgent instruction has the longest chain of work after it.

        Loads keep their order, which is that of their rings.
        """
        ahead = [0.0] * len(self.items)
        for index, (work, lead, bus_bytes) in reversed(list(enumerate(self.timings))):
            ahead[index] = max([ahead[other] for other in self.followers[index]], default=0)
            ahead[index] += lead + max(work, bus_bytes / self.bytes_per_cycle)
        return [
            (0 if isinstance(item, npu.LoadAct | npu.LoadWeight) else -cycles, index)
            for index, (item, cycles) in enumerate(zip(self.items, ahead, strict=True))
        ]

    def _order_around_barriers(self) -> None:
        """Only loads of constant weights may cross a barrier."""
        barrier, since = list[int](), list[int]()
        for index, item in enumerate(self.items):
            if not isinstance(item, npu.Instruction):
                self.after[index].update(barrier, since)
                barrier, since = [index], []
            elif not (isinstance(item, npu.LoadWeight) and item.source.memory is Memory.CONSTANTS):
                self.after[index].update(barrier)
                since.append(index)

    def _release(self, indices: Sequence[int]) -> None:
        waiting = list(indices)
        while waiting:
            index = waiting.pop()
            if isinstance(item := self.items[index], npu.Instruction):
                insort(self.ready[item.engine], index, key=self.rank.__getitem__)
            else:
                self.started[index] = True
                self.order.append(item)
                waiting += self._freed_by(index)

    def _freed_by(self, index: int) -> Iterator[int]:
        for follower in self.followers[index]:
            self.missing[follower] -= 1
            if not self.missing[follower]:
                yield follower

    def _try_open(self, chain: _Chain) -> bool:
        """Gives a new chain the next banks of the accumulators, if it may have them now.

        A chain may overtake another only if it can then finish, or it could hold on to sums that
        the other needs room for.
        """
        if chain is not self.oldest and not all(
            self.started[other] or self.chain_of.get(other) is chain
            for member in chain.members[1:]
            for other in self.after[member]
        ):
            return False
        capacity, bank = self.target.sram.accumulator_bytes, self.target.sram.bank_bytes
        banks = ((1 << round_up(chain.size, bank) // bank) - 1) << self.next_sums // bank
        banks = (banks | banks >> capacity // bank) & ((1 << capacity // bank) - 1)
        if banks & self.busy_banks:
            return False
        chain.sums, chain.banks = Operand(Memory.ACC, self.next_sums, window=(0, capacity)), banks
        self.busy_banks |= banks
        self.next_sums = (self.next_sums + round_up(chain.size, bank)) % capacity
        while self.oldest and self.oldest.sums:
            self.oldest = next(self.unstarted, None)
        return True

    def _try_start(self, engine: Engine, index: int, held_ports: int) -> bool:
        item, chain, members = self.items[index], self.chain_of.get(index), [index]
        assert isinstance(item, npu.Instruction)
        needed, (work, lead, bus_bytes) = self.ports[index], self.timings[index]
        if isinstance(item, npu.LoadWeight):
            item, members = self.joiner.joined(index, self.ready[engine])
            needed = ports(item.accesses(self.target), self.target)
            work, lead, bus_bytes = item.timing(self.target)
        if needed & held_ports or (chain and not chain.sums and not self._try_open(chain)):
            return False
        if chain and isinstance(item, npu.Mac | npu.Drain):
            item = replace(item, sums=chain.sums)
        self.running[engine] = _Running(
            members, needed, self.now + lead + work, self.now + lead, bus_bytes
        )
        for member in members:
            self.ready[engine].remove(member)
            self.started[member] = True
        self.order.append(item)
        return True

    def _advance(self) -> None:
        """Moves on to the next time at which something changes, and ends what is done."""
        running = self.running.values()
        moving = [r for r in running if r.bytes_left and r.on_bus <= self.now]
        rate = self.bytes_per_cycle / max(len(moving), 1)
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
        for engine, work in list(self.running.items()):
            if not work.bytes_left and work.until <= then:
                del self.running[engine]
                for member in work.members:
                    if (chain := self.chain_of.get(member)) and member == chain.members[-1]:
                        self.busy_banks &= ~chain.banks
                    self._release(list(self._freed_by(member)))

    def run(self) -> list[npu.Item]:
        self._release([index for index, count in enumerate(self.missing) if not count])
        while True:
            idle = [
                (self.rank[ready[0]], e)
                for e, ready in self.ready.items()
                if ready and e not in self.running
            ]
            for _, engine in sorted(idle):
                held = 0
                for work in self.running.values():
                    held |= work.ports
                choices = self.ready[engine][: CHOICES if self.running else None]
                any(self._try_start(engine, index, held) for index in choices)
            if not self.running:
                assert all(self.started), "the oldest instruction can always start"
                return self.order
            self._advance()


@dataclass(frozen=True)
class SchedulePass(ModulePass):
    """Orders each core's instructions so that transfers and computation overlap.

    It plays the program against the cost rules. Each idle engine takes the most urgent instruction
    whose bytes and ports are free, so loads run ahead and independent tiles fill the array's
    waits. Sums get their place in the accumulators as they start, and weight loads that are ready
    together become one transfer. Instructions then stand in the order that they started in, which
    in-order issue can follow without a stall.
    """

    name = "npu-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        cores = max((len(program.cores) for program in npu.programs(op)), default=1)
        rate = target_of(op).dram.bytes_per_cycle / cores

        def schedule(
            items: Sequence[npu.Item], header: npu.Header, target: Target
        ) -> list[npu.Item] | None:
            return _Scheduler(items, target, rate).run() if awaits_order(items) else None

        rewrite_cores(op, schedule)


def awaits_order(items: Sequence[npu.Item]) -> bool:
    """Whether a core is as lowering left it: straight, with no events, and all sums at 0."""
    return is_straight(tuple(items)) and not any(
        isinstance(item, npu.Instruction)
        and (item.wait or item.signal or (isinstance(item, npu.Mac) and item.sums.window))
        for item in items
    )
