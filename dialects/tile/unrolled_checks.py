"""Follows the tiles of one core: each must lie in its tensor, and find its operands in place."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache
from math import prod
from typing import TypeVar

import numpy as np
from xdsl.ir import Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from ...targets import Target
from ..arithmetic import DType
from ..nn import Layout
from ..nn.tensors import require
from ..npu.instructions import SUM_BYTES
from ..syntax import plain
from . import ops, weights
from .boxes import Box, Extent, Span, at_seams, intersection, shifted, size_of, whole, widened
from .buffers import Space, buffer_of
from .layers import (
    ConvLayer,
    Layer,
    MapLayer,
    MatMulLayer,
    ProductLayer,
    RearrangingLayer,
    ReshapeLayer,
    WindowLayer,
)

Load = TypeVar("Load", ops.WeightsOp, ops.ParametersOp)
ACT, DRAM, EITHER = (Space.ACT,), (Space.DRAM,), (Space.ACT, Space.DRAM)


def require_copy(op: ops.CopyOp) -> None:
    spaces = {buffer_of(value).space for value in (op.source, op.destination)}
    require(spaces == set(EITHER), "a copy goes between dram and act")


def require_operands(op: ops.ComputeOp, layer: Layer) -> None:
    require(len(op.sources) == len(layer.operands), "expected a buffer for each input of the layer")
    require(
        not op.scratch
        or (isinstance(layer, MapLayer) and buffer_of(op.scratch).space is Space.ACT),
        "only a map spills, and to a buffer in act",
    )


def _require_tile(layer: Layer, box: Box) -> None:
    require(intersection(box, whole(layer.extent)) == box, "the box is outside the tensor")
    require(widened(box, layer.granule, layer.extent) == box, "the box cuts a reduction")
    require(len(at_seams(box[0], layer.seam)) == 1, "the box crosses from one sample to the next")


class TileChecker:
    def __init__(self, target: Target) -> None:
        self.target, self.layer = target, cache(ops.layer_of)
        self.rows: dict[SSAValue, dict[int, int]] = defaultdict(dict)  # the tensor's row in each
        self.moves, self.turn = dict[SSAValue, Extent](), 0  # of the current tile.repeat
        self.last_written: dict[SSAValue, tuple[int, Span]] = {}  # the origin, and the rows
        self.load_count = 0
        self.last_load = np.zeros(target.sram.weight_bytes, np.int32)  # its number, for each byte
        self.loads: dict[SSAValue, tuple[int, list[slice]]] = {}
        self.sums: tuple[SSAValue, SSAValue, int, Box] | None = None  # with layer, fold and box

    def check(self, op: Operation) -> None:
        if isinstance(op, ops.CopyOp | ops.ComputeOp):
            in_loop = (op.at, *map(op.properties.get, ("band", "piece", "depth")))
            require(
                op.box and not any(x is not None for x in in_loop), "a tile has a box, and no band"
            )
        match op:
            case ops.CopyOp():
                require_copy(op)
                box, dtype = plain(op.box), buffer_of(op.source).dtype
                self._access(op.source, box, dtype, EITHER)
                self._access(op.destination, box, dtype, EITHER, writes=True)
            case ops.WeightsOp():
                self._weights(op)
            case ops.ParametersOp():
                layer = self.layer(op.layer)
                if not layer.tables:
                    self._product(op)
                self._load(
                    op, weights.parameter_size(layer, plain(op.channels), plain(op.fold)), DType.I8
                )
            case ops.MultiplyOp():
                self._multiply(op)
            case ops.WriteBackOp():
                self._write_back(op)
            case ops.ComputeOp():
                self._compute(op)
            case _:
                require(isinstance(op, ops.ViewOp), f"{op.name} cannot stand in tile.unrolled")

    def _access(
        self,
        value: SSAValue,
        box: Box,
        dtype: DType,
        spaces: Collection[Space] = ACT,
        *,
        writes: bool = False,
        dense: bool = False,
    ) -> None:
        home, (origin, left, first) = ops.resolve(value)
        buffer, step = buffer_of(home), self.moves.get(home)
        rows, columns, channels = shifted(box, step, self.turn) if step else box
        require(buffer.space in spaces, f"expected a buffer in {' or '.join(spaces)}")
        require(buffer.dtype is dtype, f"expected a buffer of {dtype}")
        require(buffer.is_dense or not dense, "expected a buffer in NHWC with no gap")
        top = rows[0] if buffer.space is Space.ACT else origin  # in SRAM, rows wrap around
        local = (
            (rows[0] - top, rows[1] - top),
            (columns[0] - left, columns[1] - left),
            (channels[0] - first, channels[1] - first),
        )
        if intersection(local, whole(buffer.extent)) != local:
            raise VerifyException(f"the tile does not fit a buffer of {list(buffer.extent)}")
        if buffer.layout is Layout.NC1HWC0:
            edges = (edge * dtype.bytes % self.target.array.depth for edge in local[2])
            require(not any(edges), "a tile in NC1HWC0 takes whole blocks")
        if buffer.space is Space.DRAM:
            is_own = isinstance(ops.whole_of(home).owner, ops.AllocOp)
            require(is_own or not writes, "inputs and constants are read-only")
            start = local[1][0] * buffer.pixel_bytes + local[2][0] * dtype.bytes
            require(start % self.target.dram.beat_bytes == 0, "in dram, a tile starts on a beat")
            return
        held = self.rows[home]
        if writes:
            self._forget_far_rows(home, origin, rows)
        for row in range(*rows):
            slot = (row - origin) % buffer.extent[0]
            if writes:
                held[slot] = row
            elif held.get(slot, slot) != row:
                raise VerifyException(f"row {row} is not in its line buffer; give that more rows")

    def _forget_far_rows(self, home: SSAValue, origin: int, rows: Span) -> None:
        """A ring may be padded, so rows are only sure to lie apart if they are near each other."""
        earlier, (low, high) = self.last_written.get(home, (origin, rows))
        self.last_written[home] = origin, rows
        if earlier != origin or not low <= rows[0] <= high:
            held, size = self.rows[home], buffer_of(home).extent[0]
            for slot, row in held.items():
                if earlier != origin or not rows[1] - size <= row < rows[0] + size:
                    held[slot] = -1

    def _product(self, load: ops.WeightsOp | ops.ParametersOp) -> ProductLayer:
        if not isinstance(layer := self.layer(load.layer), ProductLayer):
            raise VerifyException("the layer is no product")
        require(len(load.channels) == 2, "channels have a start and an end")
        (low, high), fold = plain(load.channels), plain(load.fold)
        require(0 <= low < high <= layer.extent[2], "the channels are outside the tensor")
        may_fold = isinstance(layer, ConvLayer) and high - low == layer.extent[2]
        require(
            fold == 1 or (may_fold and 1 < fold <= layer.extent[1]),
            "only the whole pixels of one row of a convolution fold",
        )
        return layer

    def _load(self, op: ops.LoadOp, count: int, dtype: DType) -> None:
        buffer = buffer_of(op.result)
        require(
            (buffer.space, prod(buffer.extent), buffer.dtype) == (Space.WEIGHT, count, dtype),
            f"the result must hold {count} values of {dtype}, in weight",
        )
        start, capacity = weights.ring_of(self.target, isinstance(op, ops.ParametersOp))
        first, size, end = plain(op.address), count * dtype.bytes, start + capacity
        require(
            size <= capacity, f"{size:,} bytes do not fit a ring of {capacity:,} in weight SRAM"
        )
        require(start <= first < end, f"its address must lie in its ring, from {start} to {end}")
        spans = [
            slice(first, min(first + size, end)),
            slice(start, max(first + size - capacity, start)),
        ]
        self.load_count += 1
        self.loads[op.result] = self.load_count, spans
        for span in spans:
            self.last_load[span] = self.load_count

    def _loaded(self, value: SSAValue, kind: type[Load]) -> Load:
        if not isinstance(load := value.owner, kind) or value not in self.loads:
            raise VerifyException(f"expected the result of an earlier {kind.name}")
        number, spans = self.loads[value]
        is_whole = all((self.last_load[span] == number).all() for span in spans)
        require(is_whole, "its weights or parameters do not stay in weight SRAM")
        return load

    def _weights(self, op: ops.WeightsOp) -> None:
        layer, channels, part = self._product(op), plain(op.channels), op.part.data
        everything, dtype, fold = layer.depth(channels), layer.operands[0].dtype, plain(op.fold)
        require(intersection(part, everything) == part, "the part is outside the sum")
        require(
            (fold == 1 or part == everything) and (not layer.is_channelwise or part[2] == channels),
            "this sum cannot be cut into such parts",
        )
        require(plain(op.term) in range(layer.terms(channels)), "the weights have no such term")
        require(
            bool(op.source) == isinstance(layer, MatMulLayer),
            "only a matmul's weights come from a buffer",
        )
        if op.source and isinstance(layer, MatMulLayer):
            self._access(op.source, layer.weights_box(plain(op.row), channels, part), dtype, DRAM)
        self._load(op, weights.weight_count(layer, channels, part, fold), dtype)

    def _take_sums(self, taken: SSAValue | None, load: Load, box: Box) -> ProductLayer:
        layer, fold = self._product(load), plain(load.fold)
        _require_tile(layer, box)
        require(
            box[2] == plain(load.channels) and size_of(box)[1] % fold == 0,
            "the box does not match the channels and fold that were loaded",
        )
        require(
            self.sums == (taken and (taken, load.layer, fold, box)),
            "each sum must be added to, or written back, before the next starts",
        )
        self.sums = None
        return layer

    def _multiply(self, op: ops.MultiplyOp) -> None:
        load, box = self._loaded(op.weights, ops.WeightsOp), op.box.data
        layer, fold = self._take_sums(op.onto, load, box), plain(load.fold)
        require(buffer_of(op.result).space is Space.ACC, "the result must be a buffer in acc")
        require(
            prod(size_of(box)) * SUM_BYTES <= self.target.sram.accumulator_bytes,
            "the sums do not fit the accumulators",
        )
        terms = layer.terms(box[2]) if isinstance(layer, MatMulLayer) else 1
        require(plain(op.term) in range(terms), "the input has no such term")
        read = layer.reads(0, box, load.part.data)
        self._access(op.source, read, layer.operands[0].dtype, dense=fold > 1)
        self.sums = op.result, load.layer, fold, box

    def _write_back(self, op: ops.WriteBackOp) -> None:
        load, box = self._loaded(op.parameters, ops.ParametersOp), op.box.data
        layer, dense = self._take_sums(op.sums, load, box), plain(load.fold) > 1
        require(
            bool(op.residual) == bool(layer.kernel.write_back.residual),
            "it takes a residual if its layer does",
        )
        if op.residual:
            self._access(
                op.residual, layer.broadcast(-1, box), layer.operands[-1].dtype, dense=dense
            )
        self._access(op.destination, box, layer.result.dtype, EITHER, writes=True, dense=dense)
        widths = {buffer_of(x).extent[2] for x in (op.residual, op.destination) if x}
        require(
            not dense or widths == {layer.extent[2]},
            "folded pixels need buffers with just their own channels",
        )

    def _compute(self, op: ops.ComputeOp) -> None:
        layer, box, part = self.layer(op.layer), plain(op.box), plain(op.part)
        require(not isinstance(layer, ProductLayer), "a product takes tile.multiply")
        require_operands(op, layer)
        _require_tile(layer, box)
        require(
            not part or (isinstance(layer, RearrangingLayer) and min(size_of(part)) > 0),
            "only a move or reshape takes a part, and no empty one",
        )
        require(
            isinstance(layer, WindowLayer)
            or all(buffer_of(x).layout is Layout.NHWC for x in (*op.sources, op.destination)),
            "only convolutions and pools take NC1HWC0",
        )
        for operand, tensor in enumerate(layer.operands):
            if read := layer.reads(operand, box, part):
                self._access(op.sources[operand], read, tensor.dtype)
        table = op.table and self._loaded(op.table, ops.ParametersOp).layer
        require(
            table is (op.layer if layer.tables else None),
            "a lookup, and only a lookup, takes its own table",
        )
        if dense := isinstance(layer, ReshapeLayer):  # its copies run on from row to row
            _, columns, channels = (buffer := buffer_of(op.destination)).extent
            require(
                columns <= layer.extent[1] and channels <= layer.extent[2] and buffer.spacing == 1,
                "a reshape's buffer has no more columns or channels than its result",
            )
        self._access(op.destination, box, layer.result.dtype, writes=True, dense=dense)
