"""Follows the tiles of one core: each must lie in its tensor, and find its operands in place."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from math import prod
from typing import TypeVar

from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from ...targets import Target
from ..arithmetic import DType
from ..nn import Layout
from ..nn.kernels import require
from ..npu.instructions import SUM_BYTES
from . import ops, weights
from .boxes import Box, at_seams, intersection, size_of, whole, widened
from .buffers import Space, buffer_of
from .layers import (
    ConvLayer,
    Layer,
    LookupLayer,
    MapLayer,
    MatMulLayer,
    ProductLayer,
    RearrangingLayer,
    ReshapeLayer,
    WindowLayer,
)

L = TypeVar("L", bound=Layer)
Load = TypeVar("Load", ops.Weights, ops.Parameters)
ACT, DRAM, EITHER = (Space.ACT,), (Space.DRAM,), (Space.ACT, Space.DRAM)


def layer_numbered(layers: dict[int, Layer], number: int, kind: type[L] = Layer) -> L:
    if number not in layers:
        raise VerifyException(f"no tile.layer has the index {number}")
    if not isinstance(layer := layers[number], kind):
        raise VerifyException(f"layer {number} is of the wrong kind for this op")
    return layer


def require_operands(operands: Sequence[SSAValue], *counts: int) -> None:
    require(len(operands) in counts, f"expected {' or '.join(map(str, counts))} operands")


def require_copy(operands: Sequence[SSAValue]) -> None:
    require_operands(operands, 2)
    spaces = {buffer_of(value).space for value in operands}
    require(spaces == set(EITHER), "a copy goes between dram and act")


def _require_tile(layer: Layer, box: Box) -> None:
    require(intersection(box, whole(layer.extent)) == box, "the box is outside the tensor")
    require(widened(box, layer.granule, layer.extent) == box, "the box cuts a reduction")
    require(len(at_seams(box[0], layer.seam)) == 1, "the box crosses from one sample to the next")


class TileChecker:
    def __init__(self, layers: dict[int, Layer], target: Target) -> None:
        self.layers, self.target = layers, target
        self.rows: dict[SSAValue, dict[int, int]] = defaultdict(dict)  # the tensor's row in each
        self.rings = [weights.Ring(target, size) for size in weights.ring_bytes(target)]
        self.loads: dict[SSAValue, tuple[weights.Ring, int]] = {}
        self.sums: tuple[SSAValue, int, int, Box] | None = None  # with their layer, fold and box

    def check(self, op: ops.TileOp) -> None:
        match fields := op.fields:
            case ops.Copy(number, box):
                layer_numbered(self.layers, number)
                require_copy(op.operands)
                dtype = buffer_of(op.operands[0]).dtype
                self._access(op.operands[0], box, dtype, EITHER)
                self._access(op.operands[1], box, dtype, EITHER, writes=True)
            case ops.Weights():
                self._weights(op, fields)
            case ops.Parameters(number, channels, fold):
                layer = layer_numbered(self.layers, number)
                if not isinstance(layer, LookupLayer):
                    self._product(fields)
                self._load(op, weights.parameter_size(layer, channels, fold), DType.I8)
            case ops.Multiply(box):
                self._multiply(op, box)
            case ops.WriteBack(box):
                self._write_back(op, box)
            case ops.Compute():
                self._compute(op, fields)
            case _:
                pass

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
        buffer, (rows, columns, channels) = buffer_of(home), box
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
            is_own = isinstance(ops.fields_of(home.owner), ops.Alloc)
            require(is_own or not writes, "inputs and constants are read-only")
            return
        held = self.rows[home]
        for row in range(*rows):
            slot = (row - origin) % buffer.extent[0]
            if writes:
                held[slot] = row
            elif held.get(slot, slot) != row:
                raise VerifyException(f"row {row} is not in its line buffer; give that more rows")

    def _product(self, fields: ops.Weights | ops.Parameters) -> ProductLayer:
        layer = layer_numbered(self.layers, fields.layer, ProductLayer)
        low, high = fields.channels
        require(0 <= low < high <= layer.extent[2], "the channels are outside the tensor")
        may_fold = isinstance(layer, ConvLayer) and high - low == layer.extent[2]
        require(
            fields.fold == 1 or (may_fold and 1 < fields.fold <= layer.extent[1]),
            "only the whole pixels of one row of a convolution fold",
        )
        return layer

    def _load(self, op: ops.TileOp, count: int, dtype: DType) -> None:
        buffer, ring = buffer_of(op.results[0]), self.rings[isinstance(op.fields, ops.Parameters)]
        require(
            (prod(buffer.extent), buffer.dtype) == (count, dtype),
            f"the result must hold {count} values of {dtype}",
        )
        self.loads[op.results[0]] = ring, ring.put(count * dtype.bytes)

    def _loaded(self, value: SSAValue, kind: type[Load]) -> Load:
        if not isinstance(fields := ops.fields_of(value.owner), kind):
            raise VerifyException(f"expected the result of {ops.OPS[kind].name}")
        ring, position = self.loads[value]
        require(ring.holds(position), "its weights or parameters do not stay in weight SRAM")
        return fields

    def _weights(self, op: ops.TileOp, fields: ops.Weights) -> None:
        layer, (channels, part) = self._product(fields), (fields.channels, fields.part)
        everything, dtype = layer.depth(channels), layer.operands[0].dtype
        require(intersection(part, everything) == part, "the part is outside the sum")
        require(
            (fields.fold == 1 or part == everything)
            and (not layer.is_channelwise or part[2] == channels),
            "this sum cannot be cut into such parts",
        )
        require(fields.term in range(layer.terms(channels)), "the weights have no such term")
        require_operands(op.operands, int(isinstance(layer, MatMulLayer)))
        for source in op.operands:
            self._access(source, ((fields.row, fields.row + 1), channels, part[2]), dtype, DRAM)
        self._load(op, weights.weight_count(layer, channels, part, fields.fold), dtype)

    def _take_sums(self, taken: Sequence[SSAValue], load: Load, box: Box) -> ProductLayer:
        layer = self._product(load)
        _require_tile(layer, box)
        require(
            box[2] == load.channels and size_of(box)[1] % load.fold == 0,
            "the box does not match the channels and fold that were loaded",
        )
        require(
            self.sums == ((taken[0], load.layer, load.fold, box) if taken else None),
            "each sum must be added to, or written back, before the next starts",
        )
        self.sums = None
        return layer

    def _multiply(self, op: ops.TileOp, box: Box) -> None:
        source, filters, *sums = op.operands
        load = self._loaded(filters, ops.Weights)
        layer = self._take_sums(sums, load, box)
        require(
            prod(size_of(box)) * SUM_BYTES <= self.target.sram.accumulator_bytes,
            "the sums do not fit the accumulators",
        )
        read = layer.reads(0, box, load.part)
        self._access(source, read, layer.operands[0].dtype, dense=load.fold > 1)
        self.sums = op.results[0], load.layer, load.fold, box

    def _write_back(self, op: ops.TileOp, box: Box) -> None:
        sums, parameters, *residual, output = op.operands
        load = self._loaded(parameters, ops.Parameters)
        layer, dense = self._take_sums([sums], load, box), load.fold > 1
        require_operands(op.operands, 3 + len(layer.operands) - layer.kernel.factors)
        for value in residual:
            self._access(value, box, layer.operands[-1].dtype, dense=dense)
        self._access(output, box, layer.result.dtype, EITHER, writes=True, dense=dense)

    def _compute(self, op: ops.TileOp, fields: ops.Compute) -> None:
        layer, (*inputs, output) = layer_numbered(self.layers, fields.layer), op.operands
        require(not isinstance(layer, ProductLayer), "a product takes tile.multiply")
        count = len(layer.operands) + isinstance(layer, LookupLayer) + 1
        require_operands(op.operands, *range(count, count + 1 + isinstance(layer, MapLayer)))
        _require_tile(layer, fields.box)
        require(
            not fields.part
            or (isinstance(layer, RearrangingLayer) and min(size_of(fields.part)) > 0),
            "only a move or reshape takes a part, and no empty one",
        )
        require(
            isinstance(layer, WindowLayer)
            or all(buffer_of(value).layout is Layout.NHWC for value in op.operands),
            "only convolutions and pools take NC1HWC0",
        )
        for operand, tensor in enumerate(layer.operands):
            if read := layer.reads(operand, fields.box, fields.part):
                self._access(inputs[operand], read, tensor.dtype)
        for extra in inputs[len(layer.operands) :]:
            if isinstance(layer, LookupLayer):
                table = self._loaded(extra, ops.Parameters)
                require(table.layer == fields.layer, "the table is another layer's")
            else:
                require(buffer_of(extra).space is Space.ACT, "spills go to a buffer in act")
        dense = isinstance(layer, ReshapeLayer)
        self._access(output, fields.box, layer.result.dtype, writes=True, dense=dense)
