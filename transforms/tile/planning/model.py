"""What the planner knows about each layer and tensor of a segment, on one target."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ....dialects.tile.boxes import Extent, extent_of
from ....dialects.tile.buffers import Buffer, dram_buffer, dram_granule, some_channels
from ....dialects.tile.layers import Layer
from ....dialects.tile.unrolling import kept_granule
from ....targets import Target
from ....targets.cost import bus_bytes, round_up, window_unit
from .energy import Prices
from .graph import Graph, Options
from .layouts import Layouts
from .mapping import Mapper, Work, scratch_bytes
from .sketch import Sketch


class Tuning(NamedTuple):
    """The cost model's free parameters. `--tune` tries each of `TUNINGS`."""

    traffic: float = 0.25  # the price of a cycle on the bus that other work hides
    stall: float = 0.25  # the share of a write-back that the array waits for, without spare rows
    accumulator_tiles: int = 2  # how many pieces the accumulators hold at once
    piece: int = 24  # cycles that each piece loses to fetch, and to handing over between engines


TUNINGS = (
    Tuning(),
    Tuning(traffic=0.05),
    Tuning(traffic=0.6),
    Tuning(stall=0.05),
    Tuning(traffic=0.1, stall=0.6),
    Tuning(accumulator_tiles=3),
)


class Model:
    """The cost model. Its lists are by tensor, and `scratch` by layer.

    `dram` is a tensor's buffer there, and `alignments` the granule of a transfer to or from that.
    `kept` is the granule in which slabs may share it out. In `graph`, the first layer of each form
    stands in for the others.
    """

    def __init__(self, graph: Graph, target: Target, options: Options) -> None:
        self.tuning = TUNINGS[options.variant % len(TUNINGS)]
        self.mapper = Mapper(target, self.tuning.accumulator_tiles)
        firsts: dict[Hashable, Layer] = {}
        layers = tuple(firsts.setdefault(self.mapper.form(x), x) for x in graph.layers)
        graph = replace(graph, layers=layers)
        if options.objective == "energy":  # a fold saves time with more weights and more MACs
            options = replace(options, folding=False)
        self.graph, self.target, self.options = graph, target, options
        self.layouts = Layouts(graph, target, options.layout)
        self.prices = Prices(target) if options.objective == "energy" else None
        self.work, self._cycles = cache(self._work), cache(Sketch.cycles)
        self._window_unit = window_unit(target)
        self.extents = [extent_of(tensor) for tensor in graph.tensors]
        types = list(zip(self.extents, (tensor.dtype for tensor in graph.tensors), strict=True))
        self.dram = [dram_buffer(target, *kind) for kind in types]
        for part, stack in graph.stacks.items():
            self.dram[part] = some_channels(self.dram[stack], self.extents[part][2])
        self.alignments = [dram_granule(target, *kind) for kind in types]
        self.kept = [kept_granule(target, *kind) for kind in types]
        self.scratch = [self.padded(scratch_bytes(layer, target)) for layer in graph.layers]

    def cost(self, sketch: Sketch, resident: frozenset[int], level: int, free: int) -> float:
        """What the search minimizes. `free` are the bytes that the buffers leave."""
        if self.prices:
            return self.prices.of(sketch, resident, level)
        crowding = sketch.crowding(free, self.target.sram.bank_bytes)
        return self._cycles(sketch, resident, level, self.tuning.traffic) + crowding

    def padded(self, size: int) -> int:
        return round_up(size, self._window_unit)

    def room_for(self, buffer: Buffer) -> int:
        """The bytes that the allocator will set aside."""
        return self.padded(buffer.size(self.target))

    def resident_buffer(self, tensor: int) -> Buffer:
        pins, extent = self.graph.pins[tensor : tensor + 1], self.extents[tensor]
        pinned = next((pin.buffer for pin in pins if pin.resident), None)
        return replace(pinned, extent=extent) if pinned else self.layouts.buffer(tensor, extent)

    def _work(self, index: int, band: Extent, to_dram: bool) -> Work:
        """What a band of a layer costs, before its buffers are known."""
        layer, source = self.graph.layers[index], self.graph.inputs[index][0]
        channels = band[2] if layer.is_channelwise else self.extents[source][2]
        may_fold = self.options.folding and band[1] == layer.extent[1]
        pixel = self.layouts.pixel(source, channels)
        return self.mapper.work(layer, band, pixel, to_dram, may_fold)

    def transfer(self, tensor: int, size: Extent, count: float) -> tuple[float, float]:
        """Bus cycles for `count` transfers of `size`, and the cycles that their engine is busy."""
        buffer, (rows, columns, channels) = self.dram[tensor], size
        run = channels * buffer.dtype.bytes
        is_dense = run == buffer.pixel_bytes
        row = bus_bytes(self.target, *((1, columns * run) if is_dense else (columns, run)))
        bus = count * rows * row / self.target.dram.bytes_per_cycle
        return bus, bus + count * self.target.dram.latency
