"""Sketches a group that runs in bands through line buffers.

The estimate follows one band in the middle of one slab, from the group's last layer back to its
first. So a longer group starts from the sketch of the shorter one.
"""

from dataclasses import dataclass
from functools import cache
from math import ceil, inf, prod
from typing import NamedTuple

from ....dialects.npu import Engine
from ....dialects.tile.boxes import Box, Extent, Span, hull, size_of, whole, widened
from ....dialects.tile.layers import Layer, ProductLayer
from ....dialects.tile.pipeline import slab_share
from ....dialects.tile.schedule import Dataflow
from ....targets.cost import ceil_div, round_up
from .mapping import WEIGHT_TILES, Work
from .model import Model
from .sketch import NONE, Levels, Sketch, Traffic, everywhere

LOAD_BYTES_PER_CYCLE = 4  # of the grain: loads of this size hide their latency
LARGE_GRAIN = 2048


class Grain(NamedTuple):
    """How large bands are: about `cycles` of work each, or else all rows in `bands` bands."""

    cycles: int = 0
    bands: int = 0


class Cutting(NamedTuple):
    """How a group that ends with layer `last` is cut."""

    last: int
    splits: Extent
    cores: int
    grain: Grain


class _Need(NamedTuple):
    """What a group's later layers ask of a tensor: in the slab, and in one band of each."""

    box: Box
    rows: Span
    step: int  # new rows for each band of the first reader
    only_array: bool  # whether all its readers are products


@dataclass(eq=False, slots=True)
class _Tail:
    """The last layers of a group, from `first` on: what they still need, and their work.

    `works` has each layer's band and their number. The fields after it are as in a `Sketch`.
    """

    first: int
    slabs: float  # how many of the sampled slab make up the whole
    per_core: float  # how many the busiest core runs
    needs: dict[int, _Need]
    works: tuple[tuple[Work, float], ...]
    bands: dict[int, int]
    spare: dict[int, Levels]
    stores: dict[int, Traffic]
    sram: Levels = (0, 0, 0)
    stalls: float = 0

    def longer(self) -> "_Tail":
        """A copy, to which the layer before is yet to be added."""
        return _Tail(
            self.first - 1,
            self.slabs,
            self.per_core,
            self.needs.copy(),
            self.works,
            self.bands.copy(),
            self.spare.copy(),
            self.stores,
            self.sram,
            self.stalls,
        )


def _in_step(wanted: int, step: int) -> int:
    """A band near `wanted` that keeps time with a reader who takes `step` rows at once."""
    return step * round(wanted / step) if wanted >= step else ceil_div(step, step // wanted)


def _added(a: Levels, b: Levels) -> Levels:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def _reads(layer: Layer, operand: int, box: Box) -> Box | None:
    return layer.reads(operand, box)


class Sketcher:
    """Keeps each tail, so that all groups with one end and cutting share their work."""

    def __init__(self, model: Model) -> None:
        self.model, self.graph, self.target = model, model.graph, model.target
        self._tail = cache(self._extend)
        self._load, self._line_buffer = cache(self._sketch_load), cache(self._size_line_buffer)
        # Grains differ only in their bands, and often not even in those.
        self._start, self._longer = cache(self._empty_tail), cache(self._with_layer)
        self._wanted = cache(self._rows_for)
        self._own, self._reads = cache(self._share), cache(_reads)

    def sketch(self, first: int, cutting: Cutting, room: float = inf) -> Sketch | None:
        """None if the group's own buffers exceed `room`, or a layer has no work in the slab."""
        tail = self._tail(first, cutting)
        if not tail or tail.sram[NONE] > room:
            return None
        bands, spare, loads = tail.bands.copy(), tail.spare.copy(), dict[int, Traffic]()
        for tensor, need in tail.needs.items():
            load = self._load(tensor, need, cutting.grain, tail.slabs, tail.per_core)
            bands[tensor], spare[tensor], loads[tensor] = load
        sketch = Sketch(
            first,
            cutting.last,
            cutting.splits,
            cutting.cores,
            bands=bands,
            spare=spare,
            stalls=tail.stalls,
            sram=tail.sram,
            loads=loads,
            stores=tail.stores,
        )
        self._add_engines(sketch, tail)
        self._add_weights(sketch, tail)
        return sketch

    def _share(self, index: int, splits: Extent) -> Box | None:
        """What the slab that stands for all writes of a tensor that outlives the group."""
        layer, granule = self.graph.layers[index], self.model.kept[index]
        return slab_share(layer, granule, (splits[0] // 2, splits[1] // 2, 0), splits)

    def _empty_tail(self, last: int, splits: Extent, cores: int) -> _Tail | None:
        if not (own := self._own(last, splits)):
            return None
        slabs = prod(self.graph.layers[last].extent) / prod(size_of(own))
        per_core = slabs if cores == 1 else ceil_div(prod(splits), cores)
        return _Tail(last + 1, slabs, per_core, needs={}, works=(), bands={}, spare={}, stores={})

    def _extend(self, index: int, cutting: Cutting) -> _Tail | None:
        """The tail that starts with layer `index`."""
        if index > cutting.last:
            return self._start(cutting.last, cutting.splits, cutting.cores)
        if not (tail := self._tail(index + 1, cutting)):
            return None
        layer, kept = self.graph.layers[index], self.graph.last_read[index] > cutting.last
        own = self._own(index, cutting.splits) if kept else None
        need = tail.needs.get(index)
        box = hull(need and need.box, own) if own else need and need.box
        if not box:
            return None
        box = widened(box, layer.granule, layer.extent)
        return self._longer(tail, box, self._front(index, box, need, cutting.grain), kept)

    def _with_layer(self, tail: _Tail, box: Box, front: Span, kept: bool) -> _Tail:
        """`tail` after one more layer, which computes `box` and has its sampled band at `front`."""
        tail = tail.longer()
        self._add_layer(tail, size_of(box), front, tail.needs.pop(tail.first, None), kept)
        self._add_needs(tail.needs, tail.first, box, front)
        return tail

    def _front(self, index: int, box: Box, need: _Need | None, grain: Grain) -> Span:
        """The rows of the layer's sampled band. They may start before the box."""
        layer, size = self.graph.layers[index], size_of(box)
        rows, band = size[0], self._wanted(index, size, grain)
        band = _in_step(band, need.step) if need else ceil_div(rows, ceil_div(rows, band))
        band = min(round_up(self.graph.pins[index].band or band, layer.granule[0]), rows)
        end = need.rows[1] if need else box[0][0] + (rows // band + 1) // 2 * band
        return end - band, end

    def _rows_for(self, index: int, size: Extent, grain: Grain) -> int:
        """The band that `grain` asks for, in a slab of this `size`."""
        layer, (rows, columns, channels) = self.graph.layers[index], size
        if grain.bands:
            band = ceil_div(rows, grain.bands)
        else:
            work = self.model.work(index, size, False)
            band = ceil(grain.cycles * rows / max(work.cycles, 1))
            if isinstance(layer, ProductLayer):  # more than fills the accumulators gains nothing
                sums_in_row = columns * min(channels, self.target.array.width)
                band = min(band, max(1, self.model.mapper.sums // sums_in_row))
                if not layer.is_channelwise:  # a pass with few pixels takes as long as a full one
                    band = max(band, ceil_div(self.target.array.depth * work.fold, columns))
        return min(band, rows)

    def _size_line_buffer(
        self, tensor: int, size: Extent, rows: int, spare: Levels, has_more_slabs: bool
    ) -> Levels:
        """The bytes for `rows` and the spare ones, and never for more than two slabs."""
        row_bytes = size[1] * self.model.layouts.pixel(tensor, size[2]).pixel_bytes
        most = size[0] * (2 if has_more_slabs else 1)
        a, b, c = [self.model.padded(min(rows + more, most) * row_bytes) for more in spare]
        return a, b, c

    def _add_layer(
        self, tail: _Tail, size: Extent, front: Span, need: _Need | None, kept: bool
    ) -> None:
        """Adds the first layer's work, buffer and traffic."""
        model, index, latency = self.model, tail.first, self.target.dram.latency
        band = tail.bands[index] = front[1] - front[0]
        on_array = isinstance(self.graph.layers[index], ProductLayer)
        direct = on_array and not need  # straight from the accumulators to its home
        work, bands = model.work(index, (band, size[1], size[2]), direct), size[0] / band
        tail.works += ((work, bands),)
        sram: Levels = (0, 0, 0)
        if not direct:
            step, oldest = (need.step, need.rows[0]) if need else (band, front[0])
            # A writer and its readers on the one array never run at once, so need fewer spare rows.
            takes_turns = bool(need and need.only_array and on_array)
            more = band if takes_turns else max(band, step)
            spare = tail.spare[index] = (0, 0 if takes_turns and not kept else more, more)
            rows = max(front[1] - oldest + max(0, band - step), band)
            sram = self._line_buffer(index, size, rows, spare, tail.per_core > 1)
            if takes_turns and not kept:
                last_piece = work.store / work.pieces
                tail.stalls += model.tuning.stall * tail.per_core * bands * last_piece
        if kept:
            pieces = work.pieces if direct else 1
            bus, busy = model.transfer(index, (band, size[1], size[2]), bands)
            busy += (pieces - 1) * bands * latency - direct * bands * work.store
            exposed = bus / bands / pieces + latency
            traffic = Traffic(sram, bus * tail.slabs, busy * tail.per_core, exposed)
            tail.stores, tail.bands[~index] = tail.stores | {index: traffic}, band
        else:
            tail.sram = _added(tail.sram, sram)
        if scratch := model.scratch[index]:
            tail.sram = _added(tail.sram, everywhere(scratch))

    def _add_needs(self, needs: dict[int, _Need], index: int, box: Box, front: Span) -> None:
        """Adds what layer `index` asks of its operands, for `box` and for the band at `front`."""
        layer, size, band = self.graph.layers[index], size_of(box), front[1] - front[0]
        tile = ((max(box[0][0], front[0]), front[1]), box[1], box[2])
        for operand, tensor in enumerate(self.graph.inputs[index]):
            if self.graph.is_weights(index, operand):
                continue
            if not (read := self._reads(layer, operand, box)):  # another slab reads this part
                a, b, c = map(min, size, self.model.extents[tensor])
                read = whole((a, b, c))
            rows = (self._reads(layer, operand, tile) or read)[0]
            step = max(1, round(band * (read[0][1] - read[0][0]) / size[0]))
            if layer.operands[operand].shape[1] == layer.result.shape[1]:
                step = min(step, band)
            need = _Need(read, rows, step, isinstance(layer, ProductLayer))
            if other := needs.get(tensor):
                rows = (min(rows[0], other.rows[0]), max(rows[1], other.rows[1]))
                only_array = need.only_array and other.only_array
                need = _Need(hull(other.box, read), rows, step, only_array)
            needs[tensor] = need

    def _sketch_load(
        self, tensor: int, need: _Need, grain: Grain, slabs: float, per_core: float
    ) -> tuple[int, Levels, Traffic]:
        """The band, spare rows and cost of loading a tensor from DRAM."""
        model = self.model
        size = size_of(widened(need.box, model.alignments[tensor], model.extents[tensor]))
        row_bytes = size[1] * size[2] * model.dram[tensor].dtype.bytes
        wanted = ceil_div(LOAD_BYTES_PER_CYCLE * (grain.cycles or LARGE_GRAIN), row_bytes)
        band = min(_in_step(wanted, need.step), size[0])
        rows, more = need.rows[1] - need.rows[0] + max(0, band - need.step), max(band, need.step)
        sram = self._line_buffer(tensor, size, rows, (0, more, more), per_core > 1)
        bus, busy = model.transfer(tensor, (band, size[1], size[2]), size[0] / band)
        exposed = busy * more / size[0] / 2
        return band, (0, more, more), Traffic(sram, bus * slabs, busy * per_core, exposed)

    def _add_engines(self, sketch: Sketch, tail: _Tail) -> None:
        """Each engine's time, and the time to fill and empty the pipeline."""
        engines, per_core, piece = sketch.engines, tail.per_core, self.model.tuning.piece
        store = ramp = fill = 0.0
        for work, bands in tail.works:
            engines[work.engine] = engines.get(work.engine, 0) + work.cycles * bands * per_core
            store += work.store * bands * per_core
            ramp += piece * work.pieces * bands * per_core
        slowest = max(engines, key=engines.__getitem__)
        engines[Engine.STORE] = store
        for number, (work, bands) in enumerate(tail.works):
            # The end of a turn also cuts a band short.
            fill += piece if number else piece + work.store / work.pieces
            if work.engine is not slowest:
                fill += work.cycles
                ramp += work.cycles
            if number == 0 or bands * per_core <= 1:  # no other band hides its last piece
                ramp += work.store / work.pieces / min(work.pieces, 2)
        sketch.ramp, sketch.fill = ramp, fill
        if sketch.cores > 1:
            sketch.ramp += 2 * (self.target.engines.barrier_cycles + self.target.dram.latency)

    def _add_weights(self, sketch: Sketch, tail: _Tail) -> None:
        """What fits its ring is loaded once for each core or channel slab, or else each band."""
        mapper, dram, works = self.model.mapper, self.target.dram, tail.works
        sets = sketch.splits[2] if sketch.splits[2] > 1 else sketch.cores
        weights = [work.weight_bytes * work.weight_loads for work, _ in works]
        parameters = [work.parameter_bytes for work, _ in works]
        sketch.dataflow = Dataflow.WEIGHT if sum(weights) <= mapper.weight_ring else Dataflow.INPUT

        def loaded(sizes: list[int], ring: int, overhead: int) -> float:
            if sum(sizes) <= ring:
                return sum(sizes) * sets
            pairs = zip(sizes, works, strict=True)
            return sum((size + overhead) * ceil(bands) for size, (_, bands) in pairs) * tail.slabs

        in_slab, any_vary = sum(weights), False
        for size, (work, bands) in zip(weights, works, strict=True):
            if work.weights_vary:
                in_slab, any_vary = in_slab + size * (ceil(bands) - 1), True
        if any_vary and in_slab <= mapper.weight_ring:
            total = in_slab * sketch.splits[0] * sketch.splits[2]  # slabs of columns share them
        else:
            total = loaded(weights, mapper.weight_ring * (in_slab <= mapper.weight_ring), 0)
        if sketch.dataflow is Dataflow.INPUT and sum(map(bool, weights)) == 1:
            total -= self._left_in_ring(sketch, tail)
        total += loaded(parameters, mapper.parameter_ring, dram.latency * dram.bytes_per_cycle)
        sketch.weight_bus = total / dram.bytes_per_cycle

    def _left_in_ring(self, sketch: Sketch, tail: _Tail) -> float:
        """The weights of a group's one product that its bands need not load again."""
        work, bands = next((work, bands) for work, bands in tail.works if work.weight_bytes)
        if work.weights_vary or work.weight_loads > 1:
            return 0
        again = ceil(bands) * tail.slabs - max(sketch.splits[2], sketch.cores)
        return max(again, 0) * self.model.mapper.weight_ring * (1 - 1 / WEIGHT_TILES)
