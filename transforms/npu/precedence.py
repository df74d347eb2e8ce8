"""The code of all cores as one graph, whose edges are what a schedule must keep."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from ...dialects import npu
from ...dialects.npu import DRAM, Engine, Memory
from ...targets import Target
from .accumulators import Chain, find_chains
from .cores import accesses_of
from .dependences import dependences

EVERY_CORE = -1


def phases(items: Sequence[npu.Item]) -> Iterator[Sequence[npu.Item]]:
    """The stretches of a core's code between the barriers of all cores."""
    barriers = [
        i for i, item in enumerate(items) if isinstance(item, npu.Barrier) and item.all_cores
    ]
    return (items[start + 1 : stop] for start, stop in pairwise([-1, *barriers, len(items)]))


class Precedence:
    """`items` are in an order that is right, and `after[i]` are those that item `i` must follow.

    The cores take turns from one barrier to the next, and a barrier is one item for them all. Only
    work that depends on another core follows it, and it follows only what that work depends on.
    `accesses` leave out the accumulators of a core with `chains`, whose banks are yet to be chosen.
    """

    def __init__(self, cores: Sequence[Sequence[npu.Item]], target: Target) -> None:
        self.items: list[npu.Item] = []
        self.core_of: list[int] = []
        for number, phase in enumerate(zip(*map(phases, cores), strict=True)):
            if number:
                self._add(EVERY_CORE, [npu.FULL_BARRIER])
            for core, items in enumerate(phase):
                self._add(core, items)
        self.accesses = [accesses_of(item, target) for item in self.items]
        self.after: list[set[int]] = [set() for _ in self.items]
        self.chains = [self._link_core(core) for core in range(len(cores))]
        if len(cores) > 1:
            self._link_through_barriers()

    def _add(self, core: int, items: Sequence[npu.Item]) -> None:
        self.items += items
        self.core_of += [core] * len(items)

    def code_of(self, core: int) -> dict[int, npu.Item]:
        """The instructions of one core, by their indices."""
        return {i: item for i, item in enumerate(self.items) if self.core_of[i] == core}

    def _link_core(self, core: int) -> list[Chain]:
        """Adds the edges within a core, and returns its chains of sums."""
        own = list(self.code_of(core))
        chains = find_chains((index, self.items[index], self.accesses[index]) for index in own)
        sums = Memory.ACC
        for chain in chains:
            for index in chain.members:
                elsewhere = [a for a in self.accesses[index] if a.operand.memory is not sums]
                self.accesses[index] = tuple(elsewhere)
            for earlier, later in pairwise(chain.members):
                self.after[later].add(earlier)
        found = dependences([self.accesses[index] for index in own], exact=False)
        is_renumbered = len(own) < len(self.items)
        for index, earlier in zip(own, found, strict=True):
            self.after[index].update(map(own.__getitem__, earlier) if is_renumbered else earlier)
        return chains

    def _link_through_barriers(self) -> None:
        """Leads each dependence between cores through the last barrier before its later end."""
        in_dram = [[a for a in own if a.operand.memory in DRAM] for own in self.accesses]
        barrier = 0
        for index, earlier in enumerate(dependences(in_dram)):
            if (core := self.core_of[index]) == EVERY_CORE:
                barrier = index
            elif foreign := {i for i in earlier if i < barrier and self.core_of[i] != core}:
                self.after[barrier] |= foreign
                self.after[index].add(barrier)

    def barrier_on(self, core: int, index: int) -> npu.Barrier:
        """The barrier at `index` as one core has it: it waits only for what others need."""
        awaited = (self.items[i] for i in self.after[index] if self.core_of[i] == core)
        engines = {item.engine for item in awaited if isinstance(item, npu.Instruction)}
        return npu.Barrier(tuple(engine for engine in Engine if engine in engines), all_cores=True)
