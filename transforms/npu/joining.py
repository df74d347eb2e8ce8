"""Joins weight loads, since the bus idles through each transfer's latency."""

from collections.abc import Container, Mapping
from typing import TypeGuard, cast

from ...dialects import npu
from ...dialects.npu import Memory
from ...targets import Target
from ...targets.cost import round_up

RING_SHARE = 3  # a transfer may fill this part of its ring
ALWAYS_WORTH_BYTES = 3072  # about twice what the bus could move during one latency


def _fills_ring(item: npu.Item) -> TypeGuard[npu.LoadWeight]:
    """Whether the item copies one run of constants, as they are, into a ring."""
    return (
        isinstance(item, npu.LoadWeight)
        and item.source.memory is Memory.CONSTANTS
        and len(item.shape) == 1
        and item.destination.window is not None
        and not item.compressed
    )


def _continues(earlier: npu.LoadWeight, later: npu.LoadWeight, target: Target) -> bool:
    size = round_up(earlier.shape[0], target.dram.beat_bytes)
    return (
        earlier.source.shifted(size) == later.source
        and earlier.destination.shifted(size) == later.destination
    )


class LoadJoiner:
    """Finds loads that continue each other both in DRAM and in their ring.

    Nothing can use a transfer until all of it has arrived. So transfers grow from the start of the
    program, where the array waits for the first, and shrink towards the end.
    """

    def __init__(self, items: Mapping[int, npu.Item], target: Target) -> None:
        self.loads = {index: item for index, item in items.items() if _fills_ring(item)}
        self.next: dict[int, int] = {}  # the load that continues each
        self.limits: dict[int, int] = {}  # the bytes to which each may grow
        latest: dict[tuple[int, int], int] = {}  # in each ring
        total, before = sum(load.shape[0] for load in self.loads.values()), 0
        for index, load in self.loads.items():
            ring = cast(tuple[int, int], load.destination.window)
            if ring in latest and _continues(self.loads[latest[ring]], load, target):
                self.next[latest[ring]] = index
            latest[ring] = index
            ramp = max(ALWAYS_WORTH_BYTES, min(before, (total - before) // 2))
            self.limits[index] = min(ramp, ring[1] // RING_SHARE)
            before += load.shape[0]

    def joined(
        self, first: npu.LoadWeight, index: int, ready: Container[int]
    ) -> tuple[npu.LoadWeight, list[int]]:
        """`first`, which is at `index`, with the loads that may join it now, and their indices."""
        members, size = [index], first.shape[0]
        while (following := self.next.get(members[-1])) is not None and following in ready:
            load = self.loads[following]
            longer = load.source.address + load.shape[0] - first.source.address
            if longer > self.limits[index]:
                break
            size = longer
            members.append(following)
        return (first.changed(shape=(size,)) if len(members) > 1 else first), members
