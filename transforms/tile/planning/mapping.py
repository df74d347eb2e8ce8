"""Maps one band of a layer onto its engine, and says what that costs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from functools import cache
from itertools import product
from math import lcm, prod
from typing import NamedTuple

from ....dialects.arithmetic import PARAMETER_BYTES, DType
from ....dialects.nn import Shape, op_type
from ....dialects.npu import Engine, Memory, Operand
from ....dialects.npu.instructions import SUM_BYTES, TABLE_BYTES, tap_cycles
from ....dialects.tile import weights
from ....dialects.tile.boxes import Extent, extent_of, size_of, whole
from ....dialects.tile.buffers import Buffer, Space, dram_granule
from ....dialects.tile.layers import (
    ConvLayer,
    Layer,
    LookupLayer,
    LrnLayer,
    MapLayer,
    MatMulLayer,
    PoolLayer,
    ProductLayer,
)
from ....targets import Target, cost
from ....targets.cost import ceil_div, round_up
from ... import vector
from ..selection import SELECTIONS, Place, Tile

WEIGHT_TILES = 3  # in the ring at once: one in use, one arriving, and room for unequal sizes
SMALL_TILES = 12  # for layers with few pixels, which wait for each tile and should start early
STORE_SHARE = 0.5  # of a write-back's time, which the array's work hides in part
FOLDS = range(2, 33)
FOLD_GAIN = 0.95  # folding multiplies the weights, so it must save more than this


class Work(NamedTuple):
    """The cost of one band. `cycles` are on `engine`, and `store` on the write-back path."""

    engine: Engine
    cycles: float
    store: float = 0
    pieces: int = 1
    weight_bytes: int = 0
    weight_loads: int = 1  # how often the band loads its weights, if none are left from the last
    parameter_bytes: int = 0
    piece: Extent | None = None
    depth: Extent | None = None
    fold: int = 1
    weights_vary: bool = False  # from row to row, so that the next band needs others


def balanced(size: int, most: int, unit: int) -> int:
    """A step of at most `most` that cuts `size` about evenly; a multiple of `unit`, or `size`."""
    if size <= most:
        return size
    count = ceil_div(size, max(most - most % unit, unit))
    return min(size, round_up(ceil_div(size, count), unit))


def _counted(size: int, step: int) -> Iterator[tuple[int, int]]:
    """`size` in steps, as pairs of a count and a length: the full steps, then any rest."""
    full, rest = divmod(size, step)
    return ((count, part) for count, part in ((full, step), (1, rest)) if count and part)


def _group_width(layer: ProductLayer) -> int | None:
    """The filters in each group, if they read only some of the channels and more than one."""
    if isinstance(layer, ConvLayer) and layer.kernel.groups > 1 and not layer.is_channelwise:
        return layer.extent[2] // layer.kernel.groups
    return None


def _chunks(layer: ProductLayer, size: int, step: int) -> Iterable[tuple[int, int, Extent]]:
    """`size` filters in steps, as a count, a length and the sum's size. That follows the groups."""
    if not _group_width(layer):
        return ((count, part, layer.depth_size(part)) for count, part in _counted(size, step))
    spans = ((low, min(low + step, size)) for low in range(0, size, step))
    kinds = Counter((high - low, size_of(layer.depth((low, high)))) for low, high in spans)
    return ((count, *kind) for kind, count in kinds.items())


class Mapper:
    """Chooses a band's pieces, parts and fold. `sums` is how many values a piece may have."""

    def __init__(self, target: Target, accumulator_tiles: int) -> None:
        self.target = target
        self.sums = target.sram.accumulator_bytes // SUM_BYTES // accumulator_tiles
        self.weight_ring, self.parameter_ring = weights.ring_bytes(target)
        self.work, self.depth = cache(self._work), cache(self._depth)
        self._value_cycles = cache(self._measure_value_cycles)

    def form(self, layer: Layer) -> Hashable:
        """All that the planner may know of a layer."""
        if isinstance(layer, ProductLayer):
            return layer.geometry()
        return layer.geometry(), self._value_cycles(layer), scratch_bytes(layer, self.target)

    def _work(
        self, layer: Layer, band: Extent, source: Buffer, to_dram: bool, may_fold: bool
    ) -> Work:
        """`source` is a pixel of the first operand's buffer."""
        if not isinstance(layer, ProductLayer):
            engine, each = self._value_cycles(layer)
            tiles = ceil_div(band[0], layer.seam) if layer.seam else 1
            return Work(engine, each * prod(band) + tiles * self.target.engines.startup_cycles)
        best = self._in_pieces(layer, band, source, to_dram, 1)
        is_thin = band[2] == layer.extent[2] < self.target.array.width
        if may_fold and is_thin and isinstance(layer, ConvLayer) and source.is_dense:
            for fold in FOLDS:
                if self._can_fold(layer, band, fold):
                    folded = self._in_pieces(layer, band, source, to_dram, fold)
                    if folded.cycles < FOLD_GAIN * best.cycles:
                        best = folded
        return best

    def _can_fold(self, layer: ConvLayer, band: Extent, fold: int) -> bool:
        """A folded layer is never cut by channels or into parts, so all of it must fit at once."""
        _, columns, channels = band
        if columns % fold:
            return False
        count = weights.weight_count(layer, (0, channels), layer.depth((0, channels)), fold)
        parameters = weights.parameter_size(layer, (0, channels), fold)
        granule = dram_granule(self.target, layer.extent, layer.result.dtype)[1]
        return (
            fold * channels <= 4 * self.target.array.width
            and count * layer.operands[0].dtype.bytes <= self.weight_ring // WEIGHT_TILES
            and parameters <= self.parameter_ring // 2
            and lcm(fold, granule) * channels <= self.sums
        )

    def _depth(self, layer: ProductLayer, channels: int, fold: int) -> Extent:
        """The largest part of the sum whose weights make one tile."""
        rows, taps, depth = max(size for *_, size in _chunks(layer, layer.extent[2], channels))
        if fold > 1:
            return rows, taps, depth
        item = layer.operands[0].dtype.bytes
        room = max(1, self.weight_ring // WEIGHT_TILES // item // channels)
        if layer.is_channelwise:
            taps = balanced(taps, room, 1)
            return balanced(rows, room // taps, 1), taps, depth
        vector_bytes = self.target.array.depth
        if isinstance(layer, MatMulLayer):
            vector_bytes = round_up(vector_bytes, self.target.dram.beat_bytes)
        depth = balanced(depth, room // (rows * taps), max(1, vector_bytes // item))
        taps = balanced(taps, room // depth, 1)
        return balanced(rows, room // (depth * taps), 1), taps, depth

    def _pieces(
        self, layer: ProductLayer, band: Extent, to_dram: bool, fold: int
    ) -> Iterator[Extent]:
        """As many pixels as the accumulators take, since each pass costs the same up to a point.

        A piece that spans groups multiplies zeros, so a grouped layer has several widths to try.
        """
        rows, columns, channels = band
        target, item = self.target, layer.operands[0].dtype.bytes
        unit, column_unit = target.array.width, fold
        if layer.is_channelwise:
            unit = max(unit, target.array.depth // item)
        if to_dram or isinstance(layer, MatMulLayer):
            unit = round_up(unit, target.dram.beat_bytes)
            column_unit = lcm(fold, dram_granule(target, layer.extent, layer.result.dtype)[1])
        # A store to DRAM holds up the write-back of later pieces, so it should be short.
        sums = self.sums // 2 if to_dram else self.sums
        most_filters = (self.parameter_ring // 2 - TABLE_BYTES) // PARAMETER_BYTES

        def filled(width: int) -> Extent:
            across = balanced(columns, sums // width, column_unit)
            return (
                balanced(min(rows, layer.seam or rows), sums // width // across, 1),
                across,
                width,
            )

        least = filled(channels if fold > 1 else min(unit, channels))
        if fold == 1 and (group := _group_width(layer)):
            yield least
            most = min(most_filters, sums // max(column_unit, target.array.depth))
            whole_groups = () if to_dram else (group * max(1, unit // group),)
            widths = (balanced(group, most, unit), 2 * unit, 4 * unit, channels, *whole_groups)
            for width in sorted({min(width, channels) for width in widths} - {least[2]}):
                if width <= most and (not to_dram or width % unit == 0 or width == channels):
                    yield filled(width)
            return
        pixels = least[0] * least[1]
        each = weights.weight_count(layer, (0, 1), layer.depth((0, 1)), 1) * item
        weight_tiles = WEIGHT_TILES if pixels >= target.array.depth else SMALL_TILES
        most = min(sums // pixels, self.weight_ring // weight_tiles // each, most_filters)
        yield least[0], least[1], max(least[2], balanced(channels, most, unit))

    def _in_pieces(
        self, layer: ProductLayer, band: Extent, source: Buffer, to_dram: bool, fold: int
    ) -> Work:
        def time(work: Work) -> float:
            stores = work.store + to_dram * work.pieces * self.target.dram.latency
            loads = cost.bus_cycles(self.target, work.weight_bytes) * band[0] / layer.extent[0]
            return work.cycles + STORE_SHARE * stores + loads

        works = [
            self.product(layer, band, source, piece, self.depth(layer, piece[2], fold), fold)
            for piece in self._pieces(layer, band, to_dram, fold)
        ]
        return min(works, key=time) if works[1:] else works[0]

    def product(
        self,
        layer: ProductLayer,
        band: Extent,
        source: Buffer,
        piece: Extent,
        depth: Extent,
        fold: int = 1,
    ) -> Work:
        """The cost of a band, in the given pieces and parts."""
        target, item = self.target, source.dtype.bytes
        seamless = min(band[0], layer.seam or band[0])
        tiles_down = ceil_div(band[0], seamless) * ceil_div(seamless, piece[0])
        tiles = tiles_down * ceil_div(band[1], piece[1])
        pixels = ceil_div(band[0] * band[1], tiles * fold)
        terms, pitch = layer.terms((0, layer.extent[2])), source.strides(target)[1]
        window = weights.folded_window(layer.window, fold)
        dilation = window.dilation[1]
        cycles = store = pieces = weight_bytes = parameter_bytes = 0
        for chunks, channels, everything in _chunks(layer, band[2], piece[2]):
            for kinds in product(*map(_counted, everything, depth)):
                (row_parts, rows), (tap_parts, taps), (deep_parts, deep) = kinds
                kernel = (rows, window.kernel[1] if fold > 1 else taps)
                if weights.runs_depthwise(layer, fold):
                    run = deep * item
                    time = cost.depthwise_cycles(target, kernel, run, pitch, dilation, pixels)
                else:
                    spans = source.is_dense and deep == source.extent[2] and dilation == 1
                    passes = cost.conv_passes(target, kernel, deep * item, channels * fold, spans)
                    time = cost.conv_cycles(target, passes, pixels)
                count = weights.weight_count(layer, (0, channels), whole((rows, taps, deep)), fold)
                parts = chunks * row_parts * tap_parts * deep_parts * terms
                cycles += parts * tiles * time
                sets = parts // terms if isinstance(layer, MatMulLayer) else parts
                weight_bytes += sets * round_up(count * item, target.dram.beat_bytes)
            drain = pixels * cost.drain_cycles(target, channels * fold)
            store += chunks * tiles * (drain + target.engines.startup_cycles)
            pieces += chunks * tiles
            parameters = weights.parameter_size(layer, (0, channels), fold)
            parameter_bytes += chunks * round_up(parameters, target.dram.beat_bytes)
        piece_overflows_ring = weight_bytes * piece[2] > self.weight_ring * band[2]
        loads = tiles if piece_overflows_ring else 1
        if isinstance(layer, MatMulLayer):
            loads = max(loads, band[0])
        return Work(
            Engine.MAC,
            cycles,
            store=store,
            pieces=pieces,
            weight_bytes=weight_bytes,
            weight_loads=loads,
            parameter_bytes=parameter_bytes,
            piece=piece,
            depth=depth,
            fold=fold,
            weights_vary=isinstance(layer, MatMulLayer),
        )

    def _measure_value_cycles(self, layer: Layer) -> tuple[Engine, float]:
        """The engine of a layer that is no product, and its cycles for each value of the result."""
        target, (rows, columns, channels) = self.target, layer.extent
        startup, size = target.engines.startup_cycles, layer.result.size
        run = channels * layer.operands[0].dtype.bytes
        if isinstance(layer, PoolLayer):
            taps = prod(layer.window.kernel) * tap_cycles(
                layer.kernel.kind, layer.operands[0].dtype
            )
            return Engine.POOL, (cost.window_cycles(target, 1, taps, run) - startup) / channels
        if isinstance(layer, LrnLayer):
            cycles = cost.window_cycles(target, 1, layer.kernel.rule.size, run) - startup
            return Engine.CHANNEL, cycles / channels
        if isinstance(layer, MapLayer):
            return Engine.VECTOR, vector.map_cycles(layer.kernel, *map_types(layer), target) / size
        if isinstance(layer, LookupLayer):
            return Engine.VECTOR, 3 / (target.registers.vector_bits // 8)  # load, look up, store
        *sources, result = (
            Place.of(target, Buffer(Space.ACT, extent_of(x), x.dtype), Operand(Memory.ACT, 0))
            for x in (*layer.operands, layer.result)
        )
        sample = (min(rows, 8), columns, channels)
        found = list(
            SELECTIONS[op_type(layer.kernel)](Tile(target, layer, whole(sample), sources, result))
        )
        engine = found[0].engine if found else Engine.VECTOR
        return engine, sum(each.timing(target).work for each in found) / prod(sample)


def map_types(layer: MapLayer) -> tuple[tuple[Shape, ...], tuple[DType, ...]]:
    tensors = (*layer.operands, layer.result)
    return tuple(x.shape for x in tensors), tuple(x.dtype for x in tensors)


def scratch_bytes(layer: Layer, target: Target) -> int:
    """The room that a layer needs for spilled registers."""
    if isinstance(layer, MapLayer):
        return vector.scratch_bytes(layer.kernel, *map_types(layer), target)
    return 0
