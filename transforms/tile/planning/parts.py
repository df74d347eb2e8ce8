"""The output-stationary way to run one layer, in which any layer fits.

Each slab is one tile. It is finished in parts, and each part loads only what it reads.
"""

from collections.abc import Iterable, Iterator
from math import prod
from typing import NamedTuple

from ....dialects.npu import Engine
from ....dialects.tile import pipeline
from ....dialects.tile.boxes import Extent, at_seams, size_of, widened
from ....dialects.tile.layers import ProductLayer, RearrangingLayer
from ....dialects.tile.ops import Dataflow
from ....dialects.tile.unrolling import parts
from ....targets.cost import ceil_div
from .sketch import Model, Sketch, Traffic

NOTHING = (0, 0, 0)


class Cut(NamedTuple):
    splits: Extent
    depth: Extent | None


class Sizes(NamedTuple):
    """The largest tile, the largest read of each operand, and the most parts in a tile."""

    tile: Extent
    reads: tuple[Extent, ...]
    parts: int


def _largest(a: Extent, b: Extent) -> Extent:
    return max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])


def measure(model: Model, index: int, cut: Cut, slabs: Iterable[Extent]) -> Sizes:
    graph = model.graph
    layer, tile, most = graph.layers[index], NOTHING, 1
    reads = [NOTHING] * len(layer.operands)
    for slab in slabs:
        if not (own := pipeline.slab_share(layer, model.kept[index], slab, cut.splits)):
            continue
        tile = _largest(tile, size_of(own))
        for box in ((rows, own[1], own[2]) for rows in at_seams(own[0], layer.seam)):
            for count, part in enumerate(parts(layer, box, cut.depth), 1):
                most = max(most, count)
                for operand, tensor in enumerate(graph.inputs[index]):
                    if not graph.is_weights(index, operand) and (
                        read := layer.reads(operand, box, part)
                    ):
                        read = widened(read, model.alignments[tensor], model.extents[tensor])
                        reads[operand] = _largest(reads[operand], size_of(read))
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
            found[tensor] = found.get(tensor, 0) + model.padded(buffer.size(model.target))
    return found


def _excess(model: Model, index: int, sizes: Sizes, copies: int) -> float:
    """How many times too large the tile is for activation SRAM, or for the accumulators."""
    needed = copies * sum(_sram(model, index, sizes).values()) + model.scratch[index]
    excess = needed / model.target.sram.activation_bytes
    if isinstance(model.graph.layers[index], ProductLayer):
        piece = model.work(index, sizes.tile, True).piece or sizes.tile
        excess = max(
            excess,
            prod(sizes.tile[1:]) / prod(piece[1:]),
            sizes.tile[0] / piece[0] if not model.graph.layers[index].seam else 0,
            prod(sizes.tile) / max(prod(piece), model.mapper.sums),
        )
    return excess


def _finer(model: Model, index: int, cut: Cut) -> Iterator[Cut]:
    layer = model.graph.layers[index]
    for axis, (size, kept, own) in enumerate(
        zip(layer.extent, model.kept[index], layer.granule, strict=True)
    ):
        if cut.splits[axis] < (most := ceil_div(size, max(kept, own))):
            a, b, c = (min(most, 2 * n) if k == axis else n for k, n in enumerate(cut.splits))
            yield Cut((a, b, c), cut.depth)
    for axis, size in enumerate(cut.depth or ()):
        unit = model.target.dram.beat_bytes if axis == 2 else 1
        if size > unit and not (axis == 2 and layer.is_channelwise):
            half = ceil_div(size, 2 * unit) * unit
            a, b, c = (half if k == axis else n for k, n in enumerate(cut.depth or ()))
            yield Cut(cut.splits, (a, b, c))


def _coarsest(model: Model, index: int, cores: int) -> Cut:
    layer = model.graph.layers[index]
    if isinstance(layer, ProductLayer):
        work = model.mapper.work(
            layer, layer.extent, model.layouts.pixel(model.graph.inputs[index][0], 1), True, False
        )
        rows, columns, channels = map(ceil_div, layer.extent, work.piece or layer.extent)
        return Cut((max(rows, cores), columns, channels), work.depth)
    depth = NOTHING
    for tensor in model.graph.inputs[index]:
        depth = _largest(depth, model.extents[tensor])
    return Cut((cores, 1, 1), depth if isinstance(layer, RearrangingLayer) else None)


def _search(model: Model, index: int, cores: int, copies: int) -> tuple[Cut, Sizes] | None:
    """Cuts finer, always along the axis that helps most, until everything fits."""

    def sampled(cut: Cut) -> tuple[float, int]:
        middle = (cut.splits[0] // 2, cut.splits[1] // 2, cut.splits[2] // 2)
        sizes = measure(model, index, cut, [NOTHING, middle])
        return _excess(model, index, sizes, copies), sizes.parts

    cut: Cut | None = _coarsest(model, index, cores)
    while cut:
        if sampled(cut)[0] <= 1:
            sizes = measure(model, index, cut, pipeline.slabs(cut.splits))
            if _excess(model, index, sizes, copies) <= 1:
                return cut, sizes
        cut = min(_finer(model, index, cut), key=sampled, default=None)
    return None


def sketch_in_parts(model: Model, index: int, cores: int) -> Sketch | None:
    """None if even the smallest tile does not fit. Its SRAM figures are exact."""
    if not (found := _search(model, index, cores, 2) or _search(model, index, cores, 1)):
        return None
    cut, sizes = found
    slabs = prod(model.graph.layers[index].extent) / prod(sizes.tile)
    sketch = Sketch(index, index, cut.splits, cores, Dataflow.OUTPUT, depth=cut.depth)
    work, per_core = model.work(index, sizes.tile, True), slabs / cores
    sketch.engines = {work.engine: work.cycles * per_core, Engine.STORE: work.store * per_core}
    sketch.weight_bus = work.weight_bytes * slabs / model.target.dram.bytes_per_cycle
    sketch.sram = (model.scratch[index],) * 3
    sram = {t: (size, 2 * size, 2 * size) for t, size in _sram(model, index, sizes).items()}
    for tensor, size in zip(model.graph.inputs[index], sizes.reads, strict=True):
        if size != NOTHING:
            bus, busy = model.transfer(tensor, size, sizes.parts)
            sketch.loads[tensor] = Traffic(sram[tensor], bus * slabs, busy * per_core, 0)
    bus, busy = model.transfer(index, sizes.tile, 1)
    sketch.stores[index] = Traffic(sram.get(index, NOTHING), bus * slabs, busy * per_core, busy)
    return sketch
