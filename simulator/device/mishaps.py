"""The faults that can be injected into the device model."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from random import Random


class Mishap(StrEnum):
    LOST_INTERRUPT = "lost interrupt"  # each interrupt is a chance for these two
    DOUBLED_INTERRUPT = "doubled interrupt"
    DROPPED_WRITE = "dropped register write"  # each write
    SLEEP_AT_ACCESS = "sleep before a register access"  # each read and write
    SLEEP_IN_TASK = "sleep during a task"  # each start of a task, for these three
    HUNG_DMA = "hung DMA"
    FLIPPED_BIT = "flipped bit in code or weights"


class Mishaps:
    """Each mishap strikes at its rate of the chances that it has. `counts` tells how often."""

    def __init__(self, rates: Mapping[Mishap, float] | None = None, seed: int = 0) -> None:
        self.rates, self.random = dict(rates or {}), Random(seed)
        self.counts, self.chances = Counter[Mishap](), Counter[Mishap]()
        self._planned: set[tuple[Mishap, int]] = set()

    def plan(self, mishap: Mishap, after: int = 0) -> None:
        """Makes `mishap` strike once, when it has let `after` more chances pass."""
        self._planned.add((mishap, self.chances[mishap] + after))

    def strikes(self, mishap: Mishap) -> bool:
        planned = (mishap, self.chances[mishap]) in self._planned
        struck = planned or self.random.random() < self.rates.get(mishap, 0)
        self.chances[mishap] += 1
        self.counts[mishap] += struck
        return struck
