"""One way to run a group, with its estimated time and memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ....dialects.npu import Engine
from ....dialects.tile.boxes import Extent
from ....dialects.tile.schedule import Dataflow

# Spare rows let a line buffer's writer run while its readers do. A group has them at the
# level NONE, between different ENGINES only, or on ALL its buffers.
NONE, ENGINES, ALL = range(3)
Levels = tuple[int, int, int]  # a figure for each of the three

OVERLAP = 5  # engines overlap imperfectly, so their times combine as this norm, not as a maximum
CROWDED = 0.25  # of the array's time, that is not hidden if no buffer has its banks to itself


def overlapped(times: Iterable[float]) -> float:
    return sum([time**OVERLAP for time in times]) ** (1 / OVERLAP)


def everywhere(size: int) -> Levels:
    return size, size, size


class Traffic(NamedTuple):
    """What a tensor that crosses the group's edge costs, if it lives in DRAM."""

    sram: Levels
    bus: float
    engine: float  # cycles on `load_act`, or added on `store`
    exposed: float  # the first or last transfer, which other work may not hide


@dataclass(eq=False)
class Sketch:
    """Layers `first` to `last` as one loop, with its times in cycles.

    `bands` and `spare` are rows, by tensor; the band at `~t` is that of the copy of `t` to DRAM.
    `loads` and `stores` are the tensors that cross the group's edge, which may yet be resident.
    """

    first: int
    last: int
    splits: Extent
    cores: int
    dataflow: Dataflow = Dataflow.WEIGHT
    bands: dict[int, int] = field(default_factory=dict[int, int])
    spare: dict[int, Levels] = field(default_factory=dict[int, Levels])
    depth: Extent | None = None  # of a part, in an output-stationary loop
    first_core: int = 0
    is_pinned: bool = False  # read from the ops' schedules, so nothing is estimated
    engines: dict[Engine, float] = field(default_factory=dict[Engine, float])
    weight_bus: float = 0
    ramp: float = 0  # to fill and empty the pipeline, and to hand over between engines
    fill: float = 0  # the first of those two
    stalls: float = 0  # which spare rows on all buffers would remove
    sram: Levels = (0, 0, 0)  # besides that of `loads` and `stores`
    loads: dict[int, Traffic] = field(default_factory=dict[int, Traffic])
    stores: dict[int, Traffic] = field(default_factory=dict[int, Traffic])

    def sram_levels(self, resident: frozenset[int]) -> Levels:
        least, some, most = self.sram
        for traffics in (self.loads, self.stores):
            for tensor, ((a, b, c), _, _, _) in traffics.items():
                if tensor not in resident:
                    least, some, most = least + a, some + b, most + c
        return least, some, most

    def sram_needed(self, resident: frozenset[int], level: int) -> int:
        return self.sram_levels(resident)[level]

    def crowding(self, free: int, bank: int) -> float:
        """The cycles lost if, with only `free` bytes between them, its buffers share banks.

        A vector engine that sets the pace always holds a port, so write-backs wait for it.
        """
        array = self.engines.get(Engine.MAC, 0)
        if not 0 < array < self.engines.get(Engine.VECTOR, 0):
            return 0
        return CROWDED * array * max(0, 1 - 2 * free / (bank * len(self.bands)))

    def stop_cycles(self, resident: frozenset[int]) -> float:
        """What is lost if all engines finish in the middle of the work, and start again."""
        stores = (traffic for t, traffic in self.stores.items() if t not in resident)
        return self.fill + self.cores * sum(traffic.exposed for traffic in stores)

    def bus_cycles(self, resident: frozenset[int]) -> float:
        crossing = (*self.loads.items(), *self.stores.items())
        return self.weight_bus + sum(traffic.bus for t, traffic in crossing if t not in resident)

    def busy(self, resident: frozenset[int]) -> dict[Engine | None, float]:
        """The cycles of each engine that computes and, at None, of the bus."""
        return {None: self.bus_cycles(resident), **self.engines}

    def cycles(self, resident: frozenset[int], level: int, traffic_price: float = 0) -> float:
        times = self.engines.copy()
        bus = edges = 0.0
        for engine, traffics in ((Engine.LOAD_ACT, self.loads), (Engine.STORE, self.stores)):
            moving = 0.0
            for tensor, (_, on_bus, on_engine, exposed) in traffics.items():
                if tensor not in resident:
                    bus, moving, edges = bus + on_bus, moving + on_engine, edges + exposed
            times[engine] = times.get(engine, 0) + moving
        bus += self.weight_bus
        if level == NONE:
            busy = sum(times.values()) + self.weight_bus
        else:
            busy = overlapped([*times.values(), bus])
        # All cores want the bus at once for their first and last transfers.
        exposed = self.ramp + edges * self.cores
        return busy + exposed + (self.stalls if level < ALL else 0) + traffic_price * bus
