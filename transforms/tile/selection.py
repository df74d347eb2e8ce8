"""Chooses the instructions for one tile, once its buffers have addresses."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from ...dialects import npu
from ...dialects.arithmetic import PARAMETER_BYTES, DType
from ...dialects.npu import Operand
from ...dialects.tile import ops, weights
from ...dialects.tile.blocks import Block, Vector
from ...dialects.tile.boxes import Box, Extent, corner_of, size_of
from ...dialects.tile.buffers import Buffer
from ...dialects.tile.layers import (
    Layer,
    LookupLayer,
    LrnLayer,
    MapLayer,
    PoolLayer,
    ProductLayer,
    RearrangingLayer,
)
from ...targets import Target
from .. import vector

MOVE_DIMENSIONS = 3  # besides the contiguous run
SUMS = Operand(npu.Memory.ACC, 0)  # `npu-schedule` spreads them over the accumulators


class Place(NamedTuple):
    """A tensor in memory. Its element at `origin` is at `base`, the start of its buffer."""

    buffer: Buffer
    base: Operand
    origin: Extent = (0, 0, 0)

    @staticmethod
    def of(target: Target, buffer: Buffer, start: Operand, origin: Extent = (0, 0, 0)) -> "Place":
        return Place(buffer, start._replace(strides=buffer.strides(target)), origin)

    def distance(self, step: Vector) -> int:
        """In NC1HWC0, the step in channels must be whole blocks."""
        row, column, *block = self.base.strides
        channel = step[2] * self.buffer.dtype.bytes
        within_pixel = channel // column * block[0] if block else channel
        return step[0] * row + step[1] * column + within_pixel

    def at(self, position: Vector) -> Operand:
        """The operand that starts at `position`. In SRAM, its rows wrap around the buffer."""
        (memory, address, strides, *_), rows = self.base, self.buffer.extent[0]
        (row, column, channel), (top, left, first) = position, self.origin
        offset = self.distance(((row - top) % rows, column - left, channel - first))
        window = (address, rows * strides[0]) if memory is npu.Memory.ACT else None
        return Operand(memory, address + offset, strides, window)

    def tile(self, box: Box) -> Operand:
        return self.at(corner_of(box))


def _joined(
    dimensions: Sequence[tuple[int, int, int]], run: int
) -> tuple[list[tuple[int, int, int]], int]:
    """Joins the (length, source stride, destination stride) that continue each other, or `run`."""
    joined = [(run, 1, 1)]
    for length, source, destination in sorted(dimensions, key=lambda dimension: dimension[2]):
        inner, inner_source, inner_destination = joined[-1]
        if (source, destination) == (inner * inner_source, inner * inner_destination):
            joined[-1] = (length * inner, inner_source, inner_destination)
        elif length > 1:
            joined.append((length, source, destination))
    return joined[:0:-1], joined[0][0]


def _strided(
    source: Operand, destination: Operand, dimensions: Sequence[tuple[int, int, int]], run: int
) -> tuple[Operand, Operand, tuple[int, ...]]:
    return (
        source._replace(strides=tuple(d[1] for d in dimensions)),
        destination._replace(strides=tuple(d[2] for d in dimensions)),
        (*(d[0] for d in dimensions), run),
    )


def transfer(
    source: Place, destination: Place, box: Box
) -> tuple[Operand, Operand, tuple[int, ...]]:
    """The operands and shape that copy `box`. Rows stay a dimension, so that tiles look alike."""
    rows, columns, channels = size_of(box)
    a, b = source.tile(box), destination.tile(box)
    run = channels * source.buffer.dtype.bytes
    inner = [(columns, a.strides[1], b.strides[1])]
    for blocked in (a, b):
        if len(blocked.strides) == 3:
            block = blocked.strides[1]
            steps = [x.strides[2] if len(x.strides) == 3 else block for x in (a, b)]
            inner, run = [inner[0], (run // block, steps[0], steps[1])], block
            return _strided(a, b, [(rows, a.strides[0], b.strides[0]), *inner], run)
    inner, run = _joined(inner, run)
    return _strided(a, b, [(rows, a.strides[0], b.strides[0]), *inner], run)


def _copies(block: Block, source: Place, result: Place) -> Iterator[npu.Move]:
    start, landing = source.at(block.source), result.at(block.result)
    steps = [
        (d.length, source.distance(d.source_step), result.distance(d.result_step))
        for d in block.dimensions
    ]
    if start[:2] == landing[:2] and all(a == b for _, a, b in steps):
        return  # already in place
    dimensions, run = _joined(steps, result.buffer.dtype.bytes)
    shortest = sorted(dimensions)[: max(0, len(dimensions) - MOVE_DIMENSIONS)]
    kept = [dimension for dimension in dimensions if dimension not in shortest]
    for position in product(*(range(dimension[0]) for dimension in shortest)):
        a, b = (sum(i * d[k] for i, d in zip(position, shortest, strict=True)) for k in (1, 2))
        yield npu.Move(*_strided(start.shifted(a), landing.shifted(b), kept, run))


def rearrange(
    layer: RearrangingLayer,
    box: Box,
    part: Box | None,
    first: bool,
    sources: Sequence[Place],
    result: Place,
) -> Iterator[npu.Instruction]:
    if first and layer.fill is not None:
        _, destination, shape = transfer(result, result, box)
        yield npu.Fill(destination, shape, layer.fill, layer.result.dtype)
    for operand, source in enumerate(sources):
        for block in layer.blocks(operand, box, part):
            yield from _copies(block, source, result)


def multiply(
    layer: ProductLayer,
    box: Box,
    source: Place,
    filters: Operand,
    load: ops.Weights,
    accumulate: bool,
) -> npu.Mac:
    """`load` has put the weights at `filters`."""
    read, (rows, columns, channels) = layer.reads(0, box, load.part), size_of(box)
    operands = (source.tile(read), filters, SUMS, size_of(read), (rows, columns // load.fold))
    depthwise = weights.runs_depthwise(layer, load.fold)
    build = npu.Depthwise if depthwise else partial(npu.Conv, filters=channels * load.fold)
    return build(
        *operands,
        window=weights.folded_window(layer.local_window(box, load.part), load.fold),
        dtype=layer.operands[0].dtype,
        pad_value=layer.pad_value,
        accumulate=accumulate,
        layer=load.layer,
    )


def write_back(
    layer: ProductLayer,
    box: Box,
    places: Sequence[Place],
    parameters: Operand,
    load: ops.Parameters,
) -> npu.Drain:
    """`places` are any residual, and the result."""
    (rows, columns, channels), kernel, fold = size_of(box), layer.kernel, load.fold
    operands = [place.tile(box) for place in places]
    if fold > 1:
        operands = [x._replace(strides=(x.strides[0], x.strides[1] * fold)) for x in operands]
    return npu.Drain(
        SUMS,
        parameters,
        operands[-1],
        (rows, columns // fold, channels * fold),
        kernel.write_back,
        DType.I32 if layer.operands[0].dtype.is_integer else DType.F32,
        layer.result.dtype,
        operands[0] if len(places) == 2 else None,
        places[0].buffer.dtype if len(places) == 2 else DType.I8,
        None if kernel.table is None else parameters.shifted(channels * fold * PARAMETER_BYTES),
        layer=load.layer,
    )


def compute(
    target: Target,
    layer: Layer,
    box: Box,
    sources: Sequence[Place],
    result: Place,
    extra: Operand | None,
) -> list[npu.Instruction]:
    """A tile of a pool, LRN, lookup or map. `extra` is its table, or its room for spills."""
    reads = [layer.reads(operand, box) or box for operand in range(len(sources))]
    source, output = sources[0].tile(reads[0]), result.tile(box)
    types = (layer.operands[0].dtype, layer.result.dtype)
    match layer:
        case PoolLayer(kernel=pool):
            geometry = (size_of(reads[0]), size_of(box)[:2], pool.kind, layer.local_window(box))
            return [npu.Pool(source, output, *geometry, *types, pool.rescale, pool.zero_point)]
        case LrnLayer(kernel=lrn):
            return [npu.Lrn(source, output, size_of(box), lrn.rule, *types, lrn.source, lrn.result)]
        case LookupLayer() if extra:
            source, output, shape = transfer(sources[0], result, box)
            return [npu.Lookup(source, output, extra, shape)]
        case MapLayer(kernel=kernel):
            views = [
                vector.View(place.tile(read), size_of(read), place.buffer.dtype)
                for place, read in zip((*sources, result), (*reads, box), strict=True)
            ]
            return vector.lower_map(kernel, views[:-1], views[-1], extra, target)
        case _:
            raise ValueError("no instruction computes this layer")
