"""Joins weight loads, since the bus idles through each transfer's latency."""

from collections.abc import Container, Mapping
from dataclasses import replace

from ...dialects import npu
from ...dialects.npu import Memory
from ...targets import Target
from ...targets.cost import round_up

RING_SHARE = 3  # a transfer may fill this part of its ring
ALWAYS_WORTH_BYTES = 3072  # about twice what the bus could move during one latency


class LoadJoiner:
    """Finds loads that continue each other both in DRAM and in their ring.

    Nothing can use a transfer until all of it has arrived. So transfers grow from the start of the
    program, where the array waits for the first, and shrink towards the end.
    """

    def __init__(self, items: Mapping[int, npu.Item], target: Target) -> None:
        self.loads = {
            index: item
            for index, item in items.items()
            if isinstance(item, npu.LoadWeight)
            and item.source.memory is Memory.CONSTANTS
            and len(item.shape) == 1
            and item.destination.window
            and not item.compressed
        }
        self.next: dict[int, int] = {}
        self.limits: dict[int, int] = {}
        latest: dict[object, int] = {}
        total, before = sum(load.shape[0] for load in self.loads.values()), 0
        for index, load in self.loads.items():
            ring = load.destination.window
            if ring in latest:
                previous = self.loads[latest[ring]]
                size = round_up(previous.shape[0], target.dram.beat_bytes)
                if (previous.source.shifted(size), previous.destination.shifted(size)) == (
                    load.source,
                    load.destination,
                ):
                    self.next[latest[ring]] = index
            latest[ring] = index
            ramp = max(ALWAYS_WORTH_BYTES, min(before, (total - before) // 2))
            self.limits[index] = min(ramp, (ring or (0, 0))[1] // RING_SHARE)
            before += load.shape[0]
        self.items = items

    def joined(self, index: int, ready: Container[int]) -> tuple[npu.LoadWeight, list[int]]:
        """The load at `index` with those that may join it now, and all their indices."""
        first, members = self.items[index], [index]
        assert isinstance(first, npu.LoadWeight)
        size = first.shape[0]
        while (following := self.next.get(members[-1])) is not None and following in ready:
            load = self.loads[following]
            longer = load.source.address + load.shape[0] - first.source.address
            if longer > self.limits[index]:
                break
            size = longer
            members.append(following)
        return replace(first, shape=(size,)) if members[1:] else first, members
