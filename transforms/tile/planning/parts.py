"""The output-stationary way to run one layer, for layers that no line buffer can hold.

Each slab is one tile. It is finished in parts, and each part loads only what it reads.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

from ....dialects.npu import Engine
from ....dialects.npu.instructions import SUM_BYTES
from ....dialects.tile import pipeline
from ....dialects.tile.boxes import Extent, at_seams, intersection, largest, size_of, whole, widened
from ....dialects.tile.layers import Layer, MapLayer, ProductLayer, RearrangingLayer
from ....dialects.tile.schedule import Dataflow
from ....dialects.tile.unrolling import kept_granule, parts
from ....dialects.tile.weights import parameter_size, weight_count
from ....targets.cost import ceil_div
from .mapping import balanced
from .model import Model
from .sketch import Sketch, Traffic, everywhere

NOTHING: Extent = (0, 0, 0)
LEAST_DEPTH = 128  # channels of a shallow part, whose passes then hide its loads' latency


class Cut(NamedTuple):
    """The slabs of the result, which a loop over them makes `equal`, and the size of a part."""

    splits: Extent
    depth: Extent | None
    equal: bool = False


class Sizes(NamedTuple):
    """The largest tile, the largest read of each operand, and the most parts in a tile."""

    tile: Extent
    reads: tuple[Extent, ...]
    parts: int


def needs_whole_blocks(layer: Layer) -> bool:
    """A map's buffers are never in NC1HWC0, and a long reduction needs the narrowest slabs."""
    return not isinstance(layer, MapLayer)


def _granule(model: Model, index: int) -> Extent:
    layer = model.graph.layers[index]
    return kept_granule(model.target, layer.extent, layer.result.dtype, needs_whole_blocks(layer))


def _telling_slabs(layer: Layer, splits: Extent) -> Iterator[Extent]:
    """Unless a layer rearranges, its sizes along one axis do not depend on the others."""
    if isinstance(layer, RearrangingLayer):
        yield from pipeline.slabs(splits)
    else:
        for row in ((splits[0], 1, 1), (1, splits[1], 1), (1, 1, splits[2])):
            yield from pipeline.slabs(row)


def measure(model: Model, index: int, cut: Cut, slabs: Iterable[Extent] = ()) -> Sizes:
    """Over the given `slabs`, or else over all."""
    graph = model.graph
    layer, tile, most = graph.layers[index], NOTHING, 1
    reads, granule = [NOTHING] * len(layer.operands), _granule(model, index)
    loaded = [(k, t) for k, t in enumerate(graph.inputs[index]) if not graph.is_weights(index, k)]
    for slab in slabs or _telling_slabs(layer, cut.splits):
        if not (own := pipeline.slab_share(layer, granule, slab, cut.splits, cut.equal)):
            continue
        tile = largest(tile, size_of(own))
        for box in ((rows, own[1], own[2]) for rows in at_seams(own[0], layer.seam)):
            for count, part in enumerate(parts(layer, box, cut.depth), 1):
                most = max(most, count)
                for operand, tensor in loaded:
                    if read := layer.reads(operand, box, part):
                        read = widened(read, model.alignments[tensor], model.extents[tensor])
                        reads[operand] = largest(reads[operand], size_of(read))
    return Sizes(tile, tuple(reads), most)


def _sram(model: Model, index: int, sizes: Sizes) -> dict[int, int]:
    """Bytes for one copy of each buffer, by tensor. A product's result needs none."""
    needs = list(zip(model.graph.inputs[index], sizes.reads, strict=True))
    if not isinstance(model.graph.layers[index], ProductLayer):
        needs.append((index, sizes.tile))
    found: dict[int, int] = {}
    for tensor, size in needs:
        if size != NOTHING:
            buffer = model.layouts.buffer(tensor, size)
            found[tensor] = found.get(tensor, 0) + model.room_for(buffer)
    return found


def _excess(model: Model, index: int, cut: Cut, sizes: Sizes, copies: int) -> float:
    """How many times too large the tile is, for the SRAM that it suits least."""
    sram, layer = model.target.sram, model.graph.layers[index]
    needed = copies * sum(_sram(model, index, sizes).values()) + model.scratch[index]
    shares = [needed / sram.activation_bytes]
    if isinstance(layer, ProductLayer) and cut.depth:
        channels = (0, sizes.tile[2])
        part = intersection(whole(cut.depth), layer.depth(channels)) or whole(cut.depth)
        weights = weight_count(layer, channels, part, 1) * layer.operands[0].dtype.bytes
        shares.append(prod(sizes.tile) * SUM_BYTES / sram.accumulator_bytes)
        shares.append(parameter_size(layer, channels, 1) / model.mapper.parameter_ring)
        shares.append(weights / model.mapper.weight_ring)
    return max(shares)


def _with(extent: Extent, axis: int, size: int) -> Extent:
    rows, columns, channels = (*extent[:axis], size, *extent[axis + 1 :])
    return rows, columns, channels


def _finer(model: Model, index: int, cut: Cut) -> Iterator[Cut]:
    """The cuts that halve the tile, or its parts, along one axis."""
    layer, kept = model.graph.layers[index], _granule(model, index)
    for axis, count in enumerate(cut.splits):
        most = ceil_div(layer.extent[axis], max(kept[axis], layer.granule[axis]))
        if count < most:
            yield Cut(_with(cut.splits, axis, min(most, 2 * count)), cut.depth)
    if not cut.depth:
        return
    for axis, size in enumerate(cut.depth):
        unit = model.target.dram.beat_bytes if axis == 2 else 1
        if size > unit and not (axis == 2 and layer.is_channelwise):
            yield Cut(cut.splits, _with(cut.depth, axis, ceil_div(size, 2 * unit) * unit))


def _starts(model: Model, index: int, cores: int) -> list[Cut]:
    """The cuts to refine. A product's tile fills the accumulators, or half, in a few shapes."""
    layer = model.graph.layers[index]
    if not isinstance(layer, ProductLayer):
        depth = reduce(largest, (model.extents[tensor] for tensor in model.graph.inputs[index]))
        return [Cut((cores, 1, 1), depth if isinstance(layer, RearrangingLayer) else None)]
    (rows, columns, channels), (_, column_unit, unit) = layer.extent, _granule(model, index)
    cuts: list[Cut] = []
    capacities = (model.mapper.sums, model.target.sram.accumulator_bytes // SUM_BYTES)
    for sums, blocks in product(capacities, (1, 2, 4)):
        pixels = max(1, sums // min(channels, blocks * unit))
        width = balanced(columns, pixels, column_unit)
        height = balanced(min(rows, layer.seam or rows), pixels // width, 1)
        filters = balanced(channels, min(sums // (height * width), ceil_div(channels, cores)), unit)
        splits = (ceil_div(rows, height), ceil_div(columns, width), ceil_div(channels, filters))
        depth = model.mapper.depth(layer, filters, 1)
        # Shallow parts leave room for a large tile, and only its size decides the traffic.
        residual = sum(filters * x.dtype.bytes for x in layer.operands[layer.kernel.factors :])
        room = model.target.sram.activation_bytes // 2 // (height * width) - residual
        shallow = balanced(depth[2], room // layer.operands[0].dtype.bytes, LEAST_DEPTH)
        cuts += [Cut(splits, depth), Cut(splits, _with(depth, 2, shallow))]
    return list(dict.fromkeys(cuts))


def _refined(model: Model, index: int, start: Cut, copies: int) -> tuple[Cut, Sizes] | None:
    """Cuts finer, always along the axis that helps most, until everything fits."""

    def sampled(cut: Cut) -> tuple[float, int]:
        middle = (cut.splits[0] // 2, cut.splits[1] // 2, cut.splits[2] // 2)
        sizes = measure(model, index, cut, [NOTHING, middle])
        return _excess(model, index, cut, sizes, copies), sizes.parts

    cut: Cut | None = start
    while cut:
        if sampled(cut)[0] <= 1:
            sizes = measure(model, index, cut)
            if _excess(model, index, cut, sizes, copies) <= 1:
                return cut, sizes
        cut = min(_finer(model, index, cut), key=sampled, default=None)
    return None


def sketches_in_parts(model: Model, index: int, cores: int) -> Iterator[Sketch]:
    """There are none if even the smallest tile does not fit. Their SRAM figures are exact."""
    for start in _starts(model, index, cores):
        double_buffered = _refined(model, index, start, copies=2)
        if found := double_buffered or _refined(model, index, start, copies=1):
            yield _sketch(model, index, cores, *found)


def _sketch(model: Model, index: int, cores: int, cut: Cut, sizes: Sizes) -> Sketch:
    layer = model.graph.layers[index]
    slabs = prod(layer.extent) / prod(sizes.tile)
    sketch = Sketch(index, index, cut.splits, cores, Dataflow.OUTPUT, depth=cut.depth)
    per_core = slabs if cores == 1 else ceil_div(prod(cut.splits), cores)
    if isinstance(layer, ProductLayer) and cut.depth:
        source = model.layouts.pixel(model.graph.inputs[index][0], sizes.reads[0][2])
        work = model.mapper.product(layer, sizes.tile, source, sizes.tile, cut.depth)
        if 2 * prod(sizes.tile) * SUM_BYTES > model.target.sram.accumulator_bytes:
            # With no room for the next tile's sums, the array waits for each write-back.
            sketch.ramp = per_core * model.transfer(index, sizes.tile, 1)[1]
    else:
        work = model.work(index, sizes.tile, True)
    sketch.engines = {work.engine: work.cycles * per_core, Engine.STORE: work.store * per_core}
    weights_stay = work.weight_bytes <= model.mapper.weight_ring
    loads = cut.splits[2] * cores if weights_stay else slabs
    sketch.weight_bus = work.weight_bytes * min(loads, slabs) / model.target.dram.bytes_per_cycle
    sketch.sram = everywhere(model.scratch[index])
    sram = {t: (size, 2 * size, 2 * size) for t, size in _sram(model, index, sizes).items()}
    for operand, tensor in enumerate(model.graph.inputs[index]):
        if (size := sizes.reads[operand]) != NOTHING:
            is_residual = isinstance(layer, ProductLayer) and operand > 0
            bus, busy = model.transfer(tensor, size, 1 if is_residual else sizes.parts)
            sketch.loads[tensor] = Traffic(sram[tensor], bus * slabs, busy * per_core, exposed=0)
    bus, busy = model.transfer(index, sizes.tile, 1)
    room = sram.get(index, everywhere(0))
    sketch.stores[index] = Traffic(room, bus * slabs, busy * per_core, exposed=busy)
    return sketch
