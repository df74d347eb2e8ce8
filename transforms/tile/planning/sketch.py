"""The cost model: a quick estimate of one way to run a group, from a band in its middle."""

from dataclasses import dataclass, field
from functools import cache
from math import ceil, prod
from typing import NamedTuple

from ....dialects.npu import Engine
from ....dialects.tile.boxes import Box, Extent, Span, extent_of, hull, size_of, whole, widened
from ....dialects.tile.buffers import Buffer, dram_buffer, dram_granule
from ....dialects.tile.layers import ProductLayer
from ....dialects.tile.ops import Dataflow
from ....dialects.tile.pipeline import slab_share
from ....dialects.tile.unrolling import kept_granule
from ....targets import Target
from ....targets.cost import ceil_div, round_up
from .graph import Graph, Options
from .layouts import Layouts
from .mapping import Mapper, Work, scratch_bytes

# Spare rows let a line buffer's writer run while its readers do. A group has them at the
# level NONE, between different ENGINES only, or on ALL its buffers.
NONE, ENGINES, ALL = range(3)
Levels = tuple[int, int, int]

OVERLAP = 5  # engines overlap imperfectly, so their times combine as this norm, not as a maximum
LOAD_BYTES_PER_GRAIN = 4


class Tuning(NamedTuple):
    """The cost model's free parameters. `--tune` tries each of `TUNINGS`."""

    traffic: float = 0.1  # the price of a cycle on the bus that other work hides
    stall: float = 0.5  # the share of a write-back that the array waits for, without spare rows
    accumulator_tiles: int = 2


TUNINGS = (
    Tuning(),
    Tuning(traffic=0.0),
    Tuning(traffic=0.5),
    Tuning(stall=0.1),
    Tuning(stall=1.5),
    Tuning(accumulator_tiles=3),
    Tuning(accumulator_tiles=4),
)


class Grain(NamedTuple):
    """How large bands are: about `cycles` of work each, or else all rows in `bands` bands."""

    cycles: int = 0
    bands: int = 0


class Traffic(NamedTuple):
    """What a tensor that crosses the group's edge costs, if it lives in DRAM."""

    sram: Levels
    bus: float
    engine: float  # cycles on `load_act`, or added on `store`
    exposed: float  # the first or last transfer, which other work may not hide


@dataclass
class Sketch:
    """Layers `first` to `last` as one loop. `bands` and `spare` are by tensor; `~t` is a copy."""

    first: int
    last: int
    splits: Extent
    cores: int
    dataflow: Dataflow = Dataflow.WEIGHT
    bands: dict[int, int] = field(default_factory=dict[int, int])
    spare: dict[int, Levels] = field(default_factory=dict[int, Levels])
    depth: Extent | None = None
    engines: dict[Engine, float] = field(default_factory=dict[Engine, float])
    weight_bus: float = 0
    ramp: float = 0
    stalls: float = 0
    sram: Levels = (0, 0, 0)
    loads: dict[int, Traffic] = field(default_factory=dict[int, Traffic])
    stores: dict[int, Traffic] = field(default_factory=dict[int, Traffic])

    def sram_needed(self, resident: frozenset[int], level: int) -> int:
        total = self.sram[level]
        for traffics in (self.loads, self.stores):
            for tensor, traffic in traffics.items():
                if tensor not in resident:
                    total += traffic.sram[level]
        return total

    def cycles(self, resident: frozenset[int], level: int, traffic_price: float = 0) -> float:
        loads = [traffic for t, traffic in self.loads.items() if t not in resident]
        stores = [traffic for t, traffic in self.stores.items() if t not in resident]
        bus = self.weight_bus + sum(traffic.bus for traffic in loads + stores)
        times = self.engines | {Engine.LOAD_ACT: sum(traffic.engine for traffic in loads)}
        times[Engine.STORE] = times.get(Engine.STORE, 0) + sum(t.engine for t in stores)
        if level == NONE:
            busy = sum(times.values()) + self.weight_bus
        else:
            busy = (bus**OVERLAP + sum(time**OVERLAP for time in times.values())) ** (1 / OVERLAP)
        exposed = self.ramp + sum(traffic.exposed for traffic in loads + stores)
        return busy + exposed + (self.stalls if level < ALL else 0) + traffic_price * bus


class _Need(NamedTuple):
    """What a group's later layers ask of a tensor: in the slab, and in one band of each."""

    box: Box
    rows: Span
    step: int  # new rows for each band of the first reader
    only_array: bool


def _in_step(wanted: int, step: int) -> int:
    """A band near `wanted` that keeps time with a reader who takes `step` rows at once."""
    return step * round(wanted / step) if wanted >= step else ceil_div(step, step // wanted)


def _added(a: Levels, b: Levels) -> Levels:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


class Model:
    """The cost model for one segment on one target."""

    def __init__(self, graph: Graph, target: Target, options: Options) -> None:
        self.graph, self.target, self.options = graph, target, options
        self.tuning = TUNINGS[options.variant % len(TUNINGS)]
        self.layouts = Layouts(graph, target, options.layout)
        self.mapper = Mapper(target, self.tuning.accumulator_tiles)
        self.work = cache(self._work)
        self.extents = [extent_of(tensor) for tensor in graph.tensors]
        types = list(zip(self.extents, (tensor.dtype for tensor in graph.tensors), strict=True))
        self.dram = [dram_buffer(target, *kind) for kind in types]
        self.alignments = [dram_granule(target, *kind) for kind in types]
        self.kept = [kept_granule(target, *kind) for kind in types]
        self.scratch = [self.padded(scratch_bytes(layer, target)) for layer in graph.layers]

    def padded(self, size: int) -> int:
        return round_up(size, self.target.dram.beat_bytes)

    def resident_buffer(self, tensor: int) -> Buffer:
        return self.layouts.buffer(tensor, self.extents[tensor])

    def _work(self, index: int, band: Extent, to_dram: bool) -> Work:
        layer, source = self.graph.layers[index], self.graph.inputs[index][0]
        channels = band[2] if layer.is_channelwise else self.extents[source][2]
        may_fold = self.options.folding and band[1] == layer.extent[1]
        return self.mapper.work(
            layer, band, self.layouts.pixel(source, channels), to_dram, may_fold
        )

    def transfer(self, tensor: int, size: Extent, count: float) -> tuple[float, float]:
        """Bus cycles for `count` transfers of `size`, and the cycles that their engine is busy."""
        buffer, (rows, columns, channels) = self.dram[tensor], size
        run = channels * buffer.dtype.bytes
        row = (
            self.padded(columns * run) if run == buffer.pixel_bytes else columns * self.padded(run)
        )
        bus = count * rows * row / self.target.dram.bytes_per_cycle
        return bus, bus + count * self.target.dram.latency

    def _wanted_rows(self, index: int, size: Extent, grain: Grain) -> int:
        rows, columns, channels = size
        layer = self.graph.layers[index]
        if grain.bands:
            wanted = ceil_div(rows, grain.bands)
        else:
            work = self.work(index, size, False)
            wanted = ceil(grain.cycles * rows / max(work.cycles, 1))
            if isinstance(layer, ProductLayer):
                wanted = min(
                    wanted,
                    max(1, self.mapper.sums // (columns * min(channels, self.target.array.width))),
                )
                if not layer.is_channelwise:
                    wanted = max(wanted, ceil_div(self.target.array.depth * work.fold, columns))
        return min(wanted, rows)

    def _line_buffer(
        self, sketch: Sketch, tensor: int, size: Extent, rows: int, spare: Levels
    ) -> Levels:
        sketch.spare[tensor] = spare
        row_bytes = size[1] * self.layouts.pixel(tensor, size[2]).pixel_bytes
        most = size[0] * min(2, ceil_div(prod(sketch.splits), sketch.cores))
        none, engines, everywhere = (
            self.padded(min(rows + more, most) * row_bytes) for more in spare
        )
        return none, engines, everywhere

    def sketch(
        self, first: int, last: int, splits: Extent, cores: int, grain: Grain
    ) -> Sketch | None:
        """None if the split leaves the sampled slab without work."""
        graph, sketch = self.graph, Sketch(first, last, splits, cores)
        slab = (splits[0] // 2, splits[1] // 2, 0)
        own = slab_share(graph.layers[last], self.kept[last], slab, splits)
        if not own:
            return None
        slabs = prod(graph.layers[last].extent) / prod(size_of(own))
        per_core = slabs if cores == 1 else ceil_div(prod(splits), cores)
        needs: dict[int, _Need] = {}
        works: list[tuple[Work, float]] = []
        for index in range(last, first - 1, -1):
            layer, need = graph.layers[index], needs.pop(index, None)
            kept = graph.last_read[index] > last
            box = need and need.box
            if kept and (own := slab_share(layer, self.kept[index], slab, splits)):
                box = hull(box, own)
            if not box:
                return None
            box = widened(box, layer.granule, layer.extent)
            size = size_of(box)
            band = self._wanted_rows(index, size, grain)
            band = _in_step(band, need.step) if need else ceil_div(size[0], ceil_div(size[0], band))
            band = sketch.bands[index] = min(round_up(band, layer.granule[0]), size[0])
            end = need.rows[1] if need else box[0][0] + (size[0] // band + 1) // 2 * band
            front = ((max(box[0][0], end - band), end), box[1], box[2])
            on_array = isinstance(layer, ProductLayer)
            direct = on_array and not need
            work, bands = self.work(index, (band, size[1], size[2]), direct), size[0] / band
            works.append((work, bands))

            step = need.step if need else band
            rows = max(end - need.rows[0] + max(0, band - step), band) if need else band
            more = max(band, step) if need and not (need.only_array and on_array) else band
            in_turn = bool(need and need.only_array and on_array and not kept)
            spare = (0, 0 if in_turn else more, more)
            sram = (0, 0, 0) if direct else self._line_buffer(sketch, index, size, rows, spare)
            if in_turn:
                sketch.stalls += self.tuning.stall * per_core * bands * work.store / work.pieces
            if kept:
                pieces = work.pieces if direct else 1
                bus, busy = self.transfer(index, (band, size[1], size[2]), bands)
                busy += (
                    pieces - 1
                ) * bands * self.target.dram.latency - direct * bands * work.store
                exposed = bus / bands / pieces + self.target.dram.latency
                sketch.stores[index] = Traffic(sram, bus * slabs, busy * per_core, exposed)
                sketch.bands[~index] = band
            else:
                sketch.sram = _added(sketch.sram, sram)
            sketch.sram = _added(sketch.sram, (self.scratch[index],) * 3)

            for operand, tensor in enumerate(graph.inputs[index]):
                if not graph.is_weights(index, operand):
                    # A join's operand may be missing from this slab, but some other reads it.
                    a, b, c = map(min, size, self.extents[tensor])
                    read = layer.reads(operand, box) or whole((a, b, c))
                    window = (layer.reads(operand, front) or read)[0]
                    step = max(1, round(band * (read[0][1] - read[0][0]) / size[0]))
                    if layer.operands[operand].shape[1] == layer.result.shape[1]:
                        step = min(step, band)
                    found = _Need(read, window, step, on_array)
                    if other := needs.get(tensor):
                        window = (min(window[0], other.rows[0]), max(window[1], other.rows[1]))
                        found = _Need(
                            hull(other.box, read), window, step, on_array and other.only_array
                        )
                    needs[tensor] = found
        for tensor, need in needs.items():
            self._add_load(sketch, tensor, need, grain, slabs, per_core)
        self._add_work(sketch, works, slabs, per_core)
        return sketch

    def _add_load(
        self, sketch: Sketch, tensor: int, need: _Need, grain: Grain, slabs: float, per_core: float
    ) -> None:
        size = size_of(widened(need.box, self.alignments[tensor], self.extents[tensor]))
        row_bytes = size[1] * size[2] * self.dram[tensor].dtype.bytes
        wanted = ceil_div(LOAD_BYTES_PER_GRAIN * (grain.cycles or 2048), row_bytes)
        band = sketch.bands[tensor] = min(_in_step(wanted, need.step), size[0])
        window = need.rows[1] - need.rows[0]
        more = max(band, need.step)
        sram = self._line_buffer(
            sketch, tensor, size, window + max(0, band - need.step), (0, more, more)
        )
        bus, busy = self.transfer(tensor, (band, size[1], size[2]), size[0] / band)
        exposed = busy * more / size[0] / 2
        sketch.loads[tensor] = Traffic(sram, bus * slabs, busy * per_core, exposed)

    def _add_work(
        self, sketch: Sketch, works: list[tuple[Work, float]], slabs: float, per_core: float
    ) -> None:
        engines, mapper = sketch.engines, self.mapper
        for work, bands in works:
            engines[work.engine] = engines.get(work.engine, 0) + work.cycles * bands * per_core
            engines[Engine.STORE] = engines.get(Engine.STORE, 0) + work.store * bands * per_core
        slowest = max(engines, key=lambda engine: (engine is not Engine.STORE, engines[engine]))
        for number, (work, bands) in enumerate(works):
            if work.engine is not slowest:
                sketch.ramp += work.cycles
            if (
                number == 0 or bands * per_core <= 1
            ):  # nothing else fills the wait for its last piece
                sketch.ramp += work.store / work.pieces / min(work.pieces, 2)
        if sketch.cores > 1:
            sketch.ramp += 2 * self.target.engines.barrier_cycles + 2 * self.target.dram.latency

        sets = sketch.splits[2] * (sketch.cores if sketch.splits[2] == 1 else 1)
        weights = sum(work.weight_bytes * work.weight_loads for work, _ in works)
        parameters = sum(work.parameter_bytes for work, _ in works)
        if weights <= mapper.weight_ring:
            loaded = weights * sets
        else:
            loaded = sum(w.weight_bytes * w.weight_loads * ceil(b) for w, b in works) * slabs
            sketch.dataflow = Dataflow.INPUT
        if parameters <= mapper.parameter_ring:
            loaded += parameters * sets
        else:
            latency = self.target.dram.latency * self.target.dram.bytes_per_cycle
            loaded += sum((w.parameter_bytes + latency) * ceil(b) for w, b in works) * slabs
        sketch.weight_bus = loaded / self.target.dram.bytes_per_cycle
