"""Finds where cores must meet: they exchange data only through DRAM."""

from collections.abc import Iterable
from typing import NamedTuple

from ...dialects.npu import Memory


class Use(NamedTuple):
    """A core reads or writes some part of a DRAM buffer."""

    memory: Memory
    start: int
    stop: int
    writes: bool

    def conflicts(self, other: "Use") -> bool:
        overlaps = (
            self.memory is other.memory and self.start < other.stop and other.start < self.stop
        )
        return overlaps and (self.writes or other.writes)


class Exchange:
    """Follows the groups in order. Those with no barrier between them run side by side."""

    def __init__(self) -> None:
        self.since_barrier: set[tuple[int, Use]] = set()

    def needs_barrier(self, uses: Iterable[set[Use]]) -> bool:
        """Whether the next group, with these uses on each core, has to wait for other cores."""
        group = {(core, use) for core, own in enumerate(uses) for use in own}
        needed = any(
            core != other and use.conflicts(theirs)
            for core, use in group
            for other, theirs in self.since_barrier
        )
        self.since_barrier = group if needed else self.since_barrier | group
        return needed
