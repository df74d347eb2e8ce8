"""Lowers unrolled, placed `tile` ops to `npu` instructions."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from ...dialects import nn, npu
from ...dialects.arithmetic import Array
from ...dialects.module import target_of
from ...dialects.npu import Memory, Operand
from ...dialects.tile import ops, weights
from ...dialects.tile.boxes import corner_of, size_of
from ...dialects.tile.buffers import Buffer, Space, buffer_of
from ...dialects.tile.layers import ConvLayer, ProductLayer, RearrangingLayer
from ...errors import Error
from ...targets import Target
from ...targets.cost import round_up
from ..legality import lower_segments, require_lowered
from . import selection
from .descriptors import describe_layers
from .exchange import Exchange, Use
from .selection import Place


class _Region:
    """Lays out a DRAM region, one beat-aligned item after the other."""

    def __init__(self, memory: Memory, beat: int) -> None:
        self.memory, self.beat, self.size = memory, beat, 0
        self.content: list[bytes] = []
        self.known: dict[Hashable, Operand] = {}

    def reserve(self, size: int) -> Operand:
        start = Operand(self.memory, self.size)
        self.size += round_up(size, self.beat)
        return start

    def add(self, key: Hashable, data: bytes) -> None:
        self.known[key] = self.reserve(len(data))
        self.content += [data, bytes(-len(data) % self.beat)]


def _image(value: Array, buffer: Buffer, target: Target) -> bytes:
    """The bytes of a DRAM buffer that holds `value`."""
    image = np.zeros(buffer.size(target), np.uint8)
    strides = (*buffer.strides(target), buffer.dtype.bytes)
    elements = np.ndarray(buffer.extent, buffer.dtype.numpy, image, 0, strides)
    elements[...] = value.reshape(buffer.extent)
    return image.tobytes()


class _Segment:
    """The buffers and constants of a segment, which all its cores share."""

    def __init__(self, block: Block, target: Target) -> None:
        self.target, self.layers = target, ops.layers_of(block)
        self.places: dict[SSAValue, Place] = {}
        self.groups = [op for op in block.ops if isinstance(ops.fields_of(op), ops.Unrolled)]
        self.constants, self.input, self.output = (
            _Region(memory, target.dram.beat_bytes)
            for memory in (Memory.CONSTANTS, Memory.INPUT, Memory.OUTPUT)
        )
        self.arena_bytes = 0
        self.inputs: list[npu.Placement] = []
        self.outputs: list[npu.Placement] = []
        for op in block.ops:
            if isinstance(op, ops.TileOp):
                self._place(op)
        self._add_weights()

    def _place(self, op: ops.TileOp) -> None:
        target = self.target
        match op.fields:
            case ops.Input():
                self.inputs.append(self._place_port(op.operands[0], op.results[0], self.input))
            case ops.Output():
                self.outputs.append(self._place_port(op.results[0], op.operands[0], self.output))
            case ops.Constant(value):
                buffer = buffer_of(op.results[0])
                self.constants.add(op, _image(value, buffer, target))
                self.places[op.results[0]] = Place.of(target, buffer, self.constants.known[op])
            case ops.Alloc(address) if address is not None:
                buffer = buffer_of(op.results[0])
                memory = Memory.ARENA if buffer.space is Space.DRAM else Memory.ACT
                self.places[op.results[0]] = Place.of(target, buffer, Operand(memory, address))
                if memory is Memory.ARENA:
                    end = round_up(address + buffer.size(target), target.dram.beat_bytes)
                    self.arena_bytes = max(self.arena_bytes, end)
            case ops.Loop():
                raise Error("tile-lower needs unrolled loops; run tile-unroll first")
            case _:
                pass

    def _place_port(self, tensor: SSAValue, value: SSAValue, region: _Region) -> npu.Placement:
        buffer, shape = buffer_of(value), nn.Tensor.of(tensor).shape
        self.places[value] = Place.of(self.target, buffer, region.reserve(buffer.size(self.target)))
        start = self.places[value].base
        strides = (start.strides[0] * shape[1], *start.strides)
        return npu.Placement(start._replace(strides=strides), shape, buffer.dtype)

    def _add_weights(self) -> None:
        """Each ring's contents lie in the order of their first use, so that loads can be joined."""
        tiles = [op for group in self.groups for region in group.regions for op in region.ops]
        loads = dict.fromkeys(ops.fields_of(op) for op in tiles if not op.operands)
        for fields in loads:
            if isinstance(fields, ops.Weights):
                layer = cast(ConvLayer, self.layers[fields.layer])
                depthwise = weights.runs_depthwise(layer, fields.fold)
                tile = layer.weights(fields.channels, fields.part, fields.term, depthwise)
                tile = weights.folded_weights(tile, layer.window, fields.fold)
                self.constants.add(fields, tile.tobytes())
        for fields in loads:
            if isinstance(fields, ops.Parameters):
                layer = self.layers[fields.layer]
                image = weights.parameter_image(layer, fields.channels, fields.fold)
                self.constants.add(fields, image)

    def dram_uses(self, tiles: Region) -> set[Use]:
        uses: set[Use] = set()
        for op in tiles.ops:
            writes = isinstance(ops.fields_of(op), ops.Copy | ops.WriteBack)
            for value in op.operands:
                if (buffer := buffer_of(value)).space is Space.DRAM:
                    memory, start = self.place(value).base[:2]
                    stop = start + buffer.size(self.target)
                    uses.add(Use(memory, start, stop, writes and value is op.operands[-1]))
        return uses

    def place(self, value: SSAValue) -> Place:
        if value not in self.places:
            buffer, origin = ops.resolve(value)
            if buffer not in self.places:
                raise Error("tile-lower needs addresses; run tile-allocate first")
            self.places[value] = self.places[buffer]._replace(origin=origin)
        return self.places[value]


class _Core:
    """Lowers the tiles of one core. Weights and parameters each go round a ring."""

    def __init__(self, segment: _Segment) -> None:
        self.segment, self.target = segment, segment.target
        self.items: list[npu.Item] = []
        self.rings = [weights.Ring(self.target, size) for size in weights.ring_bytes(self.target)]
        self.loaded: dict[SSAValue, tuple[Operand, ops.Weights | ops.Parameters]] = {}

    def lower(self, op: ops.TileOp) -> None:
        segment, operands = self.segment, op.operands
        match fields := op.fields:
            case ops.Copy(layer, box):
                source, destination = map(segment.place, operands)
                kind = npu.LoadAct if source.buffer.space is Space.DRAM else npu.Store
                self.items.append(kind(*selection.transfer(source, destination, box), layer=layer))
            case ops.Weights() | ops.Parameters():
                self._load(op, fields)
            case ops.Multiply(box):
                source, filters, *earlier_sums = operands
                address, load = self.loaded[filters]
                layer = cast(ProductLayer, segment.layers[load.layer])
                place, load = segment.place(source), cast(ops.Weights, load)
                mac = selection.multiply(layer, box, place, address, load, bool(earlier_sums))
                self.items.append(mac)
            case ops.WriteBack(box):
                _, parameters, *tensors = operands
                address, load = self.loaded[parameters]
                layer = cast(ProductLayer, segment.layers[load.layer])
                places, load = list(map(segment.place, tensors)), cast(ops.Parameters, load)
                self.items.append(selection.write_back(layer, box, places, address, load))
            case ops.Compute():
                self.items += (replace(i, layer=fields.layer) for i in self._compute(op, fields))
            case _:
                pass

    def _load(self, op: ops.TileOp, fields: ops.Weights | ops.Parameters) -> None:
        segment, buffer = self.segment, buffer_of(op.results[0])
        size = prod(buffer.extent) * buffer.dtype.bytes
        is_parameters = isinstance(fields, ops.Parameters)
        ring = self.rings[is_parameters]
        if size > ring.capacity:
            raise Error(f"one block of weights does not fit the weight SRAM of {self.target.name}")
        start = self.rings[0].capacity * is_parameters
        window = Operand(Memory.WEIGHT, start, window=(start, ring.capacity))
        destination = window.shifted(ring.put(size))
        self.loaded[op.results[0]] = destination, fields
        if isinstance(fields, ops.Weights) and op.operands:  # a matrix product's second operand
            box = ((fields.row, fields.row + 1), fields.channels, fields.part[2])
            dense = Buffer(Space.WEIGHT, size_of(box), buffer.dtype)
            landing = Place.of(self.target, dense, destination, corner_of(box))
            source, strided, shape = selection.transfer(segment.place(op.operands[0]), landing, box)
            destination = destination._replace(strides=strided.strides)
        else:
            source, shape = segment.constants.known[fields], (size,)
        self.items.append(npu.LoadWeight(source, destination, shape, layer=fields.layer))

    def _compute(self, op: ops.TileOp, fields: ops.Compute) -> Iterable[npu.Instruction]:
        segment, layer, box = self.segment, self.segment.layers[fields.layer], fields.box
        *inputs, output = op.operands
        tensors, extras = inputs[: len(layer.operands)], inputs[len(layer.operands) :]
        sources, result = list(map(segment.place, tensors)), segment.place(output)
        if isinstance(layer, RearrangingLayer):
            return selection.rearrange(layer, box, fields.part, fields.first, sources, result)
        extra = self._table_or_scratch(extras[0]) if extras else None
        return selection.compute(self.target, layer, box, sources, result, extra)

    def _table_or_scratch(self, value: SSAValue) -> Operand:
        if value in self.loaded:
            return self.loaded[value][0]
        return self.segment.place(value).base._replace(strides=())


@dataclass
class LowerSegment(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: func.FuncOp, rewriter: PatternRewriter) -> None:
        block = op.body.block
        require_lowered(op, LowerPass.name, ("func", "tile"))
        segment = _Segment(block, self.target)
        core_count = max((len(group.regions) for group in segment.groups), default=1)
        cores = [_Core(segment) for _ in range(core_count)]
        exchange = Exchange()
        for group in segment.groups:
            if core_count > 1 and exchange.needs_barrier(map(segment.dram_uses, group.regions)):
                for core in cores:
                    core.items.append(npu.FULL_BARRIER)
            for core, region in zip(cores, group.regions, strict=False):
                for tile in region.ops:
                    core.lower(cast(ops.TileOp, tile))
        header = npu.Header(
            name=op.sym_name.data,
            inputs=tuple(segment.inputs),
            outputs=tuple(segment.outputs),
            input_bytes=segment.input.size,
            output_bytes=segment.output.size,
            arena_bytes=segment.arena_bytes,
            layers=describe_layers(block),
            constants=b"".join(segment.constants.content),
        )
        program = npu.Program(header, tuple(tuple(core.items) for core in cores))
        rewriter.replace(op, npu.ProgramOp.of(program))


@dataclass(frozen=True)
class LowerPass(ModulePass):
    """Turns each segment into an `npu.program`, which is right if it runs one op at a time.

    It packs the weights, chooses the instructions for each tile, and puts a barrier between groups
    where one core depends on another. All sums still lie at the start of the accumulators, and
    there are no events yet.
    """

    name = "tile-lower"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        lower_segments(op, LowerSegment(target_of(op)))
        require_lowered(op, self.name, ("npu",))
