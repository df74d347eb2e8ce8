"""Chooses the instructions for one tile, once its buffers have addresses."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import product
from operator import attrgetter
from typing import NamedTuple, cast

from ...dialects import nn, npu
from ...dialects.arithmetic import PARAMETER_BYTES, DType, Rescale
from ...dialects.npu import Operand
from ...dialects.tile import weights
from ...dialects.tile.blocks import Block, Vector
from ...dialects.tile.boxes import Box, Extent, corner_of, size_of
from ...dialects.tile.buffers import Buffer
from ...dialects.tile.layers import (
    Layer,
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

Strides = tuple[int, ...]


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
        memory, address, strides, window, register = self.base
        (row, column, channel), (top, left, first) = position, self.origin
        offset = self.distance((0, column - left, channel - first))
        start, size = window or (address, self.buffer.extent[0] * strides[0])
        offset = (address - start + offset + (row - top) * strides[0]) % size
        window = (start, size) if memory is npu.Memory.ACT else None
        return Operand(memory, start + offset, strides, window, register)

    def tile(self, box: Box) -> Operand:
        return self.at(corner_of(box))


class _Axis(NamedTuple):
    """One dimension of a copy, with its stride in bytes on each side."""

    length: int
    source: int
    destination: int


class Copy(NamedTuple):
    """The first fields of a DMA transfer or a `move`."""

    source: Operand
    destination: Operand
    shape: tuple[int, ...]


def _joined(axes: Sequence[_Axis], run: int) -> tuple[list[_Axis], int]:
    """Joins axes that continue each other, or the contiguous `run`. The outermost comes first."""
    joined = [_Axis(run, 1, 1)]
    for axis in sorted(axes, key=attrgetter("destination")):
        length, source, destination = joined[-1]
        if (axis.source, axis.destination) == (length * source, length * destination):
            joined[-1] = _Axis(axis.length * length, source, destination)
        elif axis.length > 1:
            joined.append(axis)
    contiguous, *outer = joined
    return outer[::-1], contiguous.length


def _strided(source: Operand, destination: Operand, axes: Sequence[_Axis], run: int) -> Copy:
    lengths, taking, placing = zip(*axes, strict=True) if axes else ((), (), ())
    return Copy(_by(source, taking), _by(destination, placing), (*lengths, run))


def _by(operand: Operand, strides: Strides) -> Operand:
    memory, address, _, window, register = operand
    return Operand(memory, address, strides, window, register)


def transfer(source: Place, destination: Place, box: Box) -> Copy:
    """The operands and shape that copy `box`. Rows stay a dimension, so that tiles look alike."""
    start, landing = source.tile(box), destination.tile(box)
    item = source.buffer.dtype.bytes
    taking, placing, shape = _layout(start.strides, landing.strides, size_of(box), item)
    return Copy(_by(start, taking), _by(landing, placing), shape)


@lru_cache(maxsize=1024)
def _layout(source: Strides, destination: Strides, size: Extent, item: int) -> Sequence[Strides]:
    """The strides on each side of a transfer, and its shape."""
    down, across = (_Axis(size[axis], source[axis], destination[axis]) for axis in (0, 1))
    run = size[2] * item
    if in_blocks := [side for side in (source, destination) if len(side) == 3]:
        block = in_blocks[0][1]  # NC1HWC0: each block of channels is a run of its own
        steps = (side[2] if side in in_blocks else block for side in (source, destination))
        inner, run = [across, _Axis(run // block, *steps)], block
    else:
        inner, run = _joined([across], run)
    lengths, taking, placing = zip(down, *inner, strict=True)
    return taking, placing, (*lengths, run)


def _moves(block: Block, source: Place, result: Place) -> Iterator[npu.Move]:
    """One move, or one for each position along the shortest axes if there are too many."""
    start, landing = source.at(block.source), result.at(block.result)
    axes = [
        _Axis(length, source.distance(source_step), result.distance(result_step))
        for length, source_step, result_step in block.dimensions
    ]
    same_start = (start.memory, start.address) == (landing.memory, landing.address)
    if same_start and all(axis.source == axis.destination for axis in axes):
        return  # already in place
    axes, run = _joined(axes, result.buffer.dtype.bytes)
    # Of equal lengths the outermost goes first, since the innermost may continue a run.
    looped = sorted(axes, key=attrgetter("length"))[: max(0, len(axes) - MOVE_DIMENSIONS)]
    kept = [axis for axis in axes if axis not in looped]
    for position in product(*(range(axis.length) for axis in looped)):
        taken = sum(i * axis.source for i, axis in zip(position, looped, strict=True))
        placed = sum(i * axis.destination for i, axis in zip(position, looped, strict=True))
        yield npu.Move(*_strided(start.shifted(taken), landing.shifted(placed), kept, run))


class Tile(NamedTuple):
    """One `box` of a layer that is no product, and where its sources and its result lie.

    A move or reshape may take only a `part` of its sources. A lookup has its `table`, and a map
    may have `scratch` for spills.
    """

    target: Target
    layer: Layer
    box: Box
    sources: Sequence[Place]
    result: Place
    part: Box | None = None
    is_first: bool = True
    table: Operand | None = None
    scratch: Operand | None = None

    def reads(self, source: int) -> Box:
        return self.layer.reads(source, self.box) or self.box

    def input(self, source: int) -> Operand:
        """The first value that the tile reads of a source, with its row and column strides."""
        return self.sources[source].tile(self.reads(source))

    @property
    def output(self) -> Operand:
        return self.result.tile(self.box)

    @property
    def extent(self) -> Extent:
        return size_of(self.box)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Those of the sources, and of the result."""
        return tuple(x.dtype for x in (*self.layer.operands, self.layer.result))

    @property
    def rescales(self) -> tuple[Rescale, ...]:
        """From their stored values to real ones, for a plug-in's op."""
        return cast(nn.Custom, self.layer.kernel).rescales


Selection = Callable[[Tile], Iterable[npu.Instruction]]
SELECTIONS: dict[type[nn.KernelOp], Selection] = {}


def selects(*kinds: type[nn.KernelOp]) -> Callable[[Selection], Selection]:
    """Enters the pattern that gives the instructions for a tile of these ops."""

    def enter(select: Selection) -> Selection:
        SELECTIONS.update(dict.fromkeys(kinds, select))
        return select

    return enter


@selects(nn.MoveOp, nn.ReshapeOp)
def rearrange(tile: Tile) -> Iterator[npu.Instruction]:
    layer = cast(RearrangingLayer, tile.layer)
    if tile.is_first and layer.fill is not None:
        _, destination, shape = transfer(tile.result, tile.result, tile.box)
        yield npu.Fill(destination, shape, layer.fill, layer.result.dtype)
    for operand, source in enumerate(tile.sources):
        for block in layer.blocks(operand, tile.box, tile.part):
            yield from _moves(block, source, tile.result)


@selects(nn.PoolOp)
def pool(tile: Tile) -> Iterator[npu.Instruction]:
    layer = cast(PoolLayer, tile.layer)
    yield npu.Pool(
        tile.input(0),
        tile.output,
        extent=size_of(tile.reads(0)),
        size=tile.extent[:2],
        kind=layer.kernel.kind,
        window=layer.local_window(tile.box),
        input_dtype=layer.operands[0].dtype,
        dtype=layer.result.dtype,
        rescale=layer.kernel.rescale,
        zero_point=layer.kernel.zero_point,
    )


@selects(nn.LrnOp)
def normalize(tile: Tile) -> Iterator[npu.Instruction]:
    lrn, (source, result) = cast(LrnLayer, tile.layer).kernel, tile.dtypes
    yield npu.Lrn(
        tile.input(0), tile.output, tile.extent, lrn.rule, source, result, lrn.source, lrn.result
    )


@selects(nn.LookupOp)
def look_up(tile: Tile) -> Iterator[npu.Instruction]:
    source, output, shape = transfer(tile.sources[0], tile.result, tile.box)
    yield npu.Lookup(source, output, cast(Operand, tile.table), shape)


@selects(nn.MapOp)
def run_program(tile: Tile) -> list[npu.Instruction]:
    layer = cast(MapLayer, tile.layer)
    views = [
        vector.View(tile.input(k), size_of(tile.reads(k)), x.dtype)
        for k, x in enumerate(layer.operands)
    ]
    output = vector.View(tile.output, tile.extent, layer.result.dtype)
    return vector.lower_map(layer.kernel, views, output, tile.scratch, tile.target, tile.table)


def multiply(
    layer: ProductLayer,
    box: Box,
    part: Box,
    fold: int,
    term: int,
    source: Place,
    filters: Operand,
    accumulate: bool,
    number: int,
) -> npu.Mac:
    read, (rows, columns, channels) = layer.reads(0, box, part), size_of(box)
    depthwise = weights.runs_depthwise(layer, fold)
    build = npu.Depthwise if depthwise else partial(npu.Conv, filters=channels * fold)
    return build(
        input=source.tile(read),
        weights=filters,
        sums=SUMS,
        extent=size_of(read),
        size=(rows, columns // fold),
        window=weights.folded_window(layer.term_window(box, part, term), fold),
        dtype=layer.operands[0].dtype,
        pad_value=layer.pad_value(term),
        accumulate=accumulate,
        layer=number,
    )


def write_back(
    layer: ProductLayer,
    box: Box,
    fold: int,
    places: Sequence[Place],
    parameters: Operand,
    number: int,
) -> npu.Drain:
    """`places` are any residual, and the result."""
    (rows, columns, channels), kernel = size_of(box), layer.kernel
    operands = [place.tile(box) for place in places]
    if has_residual := len(places) == 2:
        read = layer.broadcast(-1, box)
        strides = zip(operands[0].strides, size_of(read), size_of(box), strict=False)
        repeated = tuple(stride * (own == size) for stride, own, size in strides)
        operands[0] = _by(places[0].tile(read), repeated)
    if fold > 1:
        operands = [_by(x, (x.strides[0], x.strides[1] * fold)) for x in operands]
    size = channels * fold * PARAMETER_BYTES
    return npu.Drain(
        sums=SUMS,
        parameters=parameters,
        destination=operands[-1],
        extent=(rows, columns // fold, channels * fold),
        write_back=kernel.write_back,
        sums_dtype=DType.I32 if layer.operands[0].dtype.is_integer else DType.F32,
        dtype=layer.result.dtype,
        residual=operands[0] if has_residual else None,
        residual_dtype=places[0].buffer.dtype if has_residual else DType.I8,
        table=None if kernel.table is None else parameters.shifted(size),
        layer=number,
    )
