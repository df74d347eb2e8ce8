"""Where a segment's buffers and constants lie, for the patterns that lower it to instructions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects import nn, npu
from ...dialects.arithmetic import Array
from ...dialects.locations import refusal
from ...dialects.npu import Memory, Operand
from ...dialects.syntax import plain
from ...dialects.tile import ops, weights
from ...dialects.tile.boxes import Box, extent_of
from ...dialects.tile.buffers import Buffer, Space, buffer_of, dram_buffer
from ...dialects.tile.layers import ConvLayer, Layer, ProductLayer
from ...errors import Error
from ...targets import Target
from ...targets.cost import round_up, window_unit
from .descriptors import describe_layers
from .exchange import Use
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


def _content(op: ops.LoadOp) -> Hashable:
    """Equal for loads of the same bytes."""
    values = map(op.properties.get, ("channels", "fold", "part", "term"))
    return op.name, op.operands[0], *map(plain, values)


def _window_unit(block: Block, target: Target) -> int:
    """Buffers that all start on rows of SRAM leave each other room to end on one too."""
    allocs = (op for op in block.ops if isinstance(op, ops.AllocOp) and op.address is not None)
    starts = (plain(op.address) for op in allocs if buffer_of(op.result).space is Space.ACT)
    unit = window_unit(target)
    return 1 if any(start % unit for start in starts) else unit


class Load(NamedTuple):
    """Weights or parameters of a layer, and their `place` in weight SRAM. Many tiles use each."""

    layer: ProductLayer
    number: int
    place: Operand
    fold: int
    part: Box  # for weights


class MemoryMap:
    """`layers` and `numbers` are by the result of each `tile.layer`."""

    def __init__(self, block: Block, target: Target) -> None:
        self.target, self._places = target, dict[SSAValue, Place]()
        self.layers: dict[SSAValue, Layer] = {
            op.results[0]: ops.layer_of(op.result)
            for op in block.ops
            if isinstance(op, ops.LayerOp)
        }
        self.numbers = {value: number for number, value in enumerate(self.layers)}
        self.groups = ops.groups_of(block)
        self._descriptors = describe_layers(block, self.layers)
        self._constants, self._input, self._output = (
            _Region(memory, target.dram.beat_bytes)
            for memory in (Memory.CONSTANTS, Memory.INPUT, Memory.OUTPUT)
        )
        self._arena_bytes, self._rings = 0, [weights.ring_of(target, x) for x in (False, True)]
        self._window_unit = _window_unit(block, target)
        self._loads: dict[SSAValue, Load] = {}
        self._inputs: list[npu.Placement] = []
        self._outputs: list[npu.Placement] = []
        for op in block.ops:
            self._place(op)
        for op in block.ops:  # last, since a result is placed at its `tile.output`
            if isinstance(op, ops.AllocOp) and op.inside:
                start = self.place(op.inside).at((plain(op.step, 0), 0, plain(op.channel)))
                self._places[op.result] = Place.of(target, buffer_of(op.result), start)
        self._add_weights()
        self.needless_loads = set(self._needless_loads())

    def _place(self, op: Operation) -> None:
        target = self.target
        match op:
            case ops.InputOp():
                self._inputs.append(self._place_port(op.tensor, op.results, self._input))
            case ops.OutputOp():
                self._outputs.append(self._place_port(op.result, op.operands, self._output))
            case ops.ConstantOp():
                buffer = buffer_of(op.result)
                value = cast(nn.ConstantOp, op.tensor.owner).kernel.value
                self._constants.add(op, _image(value, buffer, target))
                self._places[op.result] = Place.of(target, buffer, self._constants.known[op])
            case ops.AllocOp() if op.address is not None:
                buffer, address = buffer_of(op.result), plain(op.address)
                memory = Memory.ARENA if buffer.space is Space.DRAM else Memory.ACT
                window = address, round_up(buffer.size(target), self._window_unit)
                start = Operand(memory, address, window=window if memory is Memory.ACT else None)
                self._places[op.result] = Place.of(target, buffer, start)
                if memory is Memory.ARENA:
                    end = round_up(address + buffer.size(target), target.dram.beat_bytes)
                    self._arena_bytes = max(self._arena_bytes, end)
            case _:
                pass

    def _place_port(
        self, tensor: SSAValue, parts: Sequence[SSAValue], region: _Region
    ) -> npu.Placement:
        target, stored = self.target, nn.Tensor.of(tensor)
        for part in parts:
            buffer = buffer_of(part)
            self._places[part] = Place.of(target, buffer, region.reserve(buffer.size(target)))
        start, shape = self._places[parts[0]].base, stored.shape
        if len(parts) > 1:
            start = Place.of(
                target, dram_buffer(target, extent_of(stored), stored.dtype), start
            ).base
        strides = (start.strides[0] * shape[1], *start.strides)
        return npu.Placement(start._replace(strides=strides), shape, stored.dtype)

    def _add_weights(self) -> None:
        """Each ring's contents lie in the order of their first use, so that loads can be joined."""
        tiles = (op for group in self.groups for op in ops.tiles_in(*group.regions))
        loads = {
            _content(x): x for x in tiles if isinstance(x, ops.LoadOp) and len(x.operands) == 1
        }
        first: dict[Hashable, Hashable] = {}
        for key, op in sorted(loads.items(), key=lambda x: isinstance(x[1], ops.ParametersOp)):
            layer, channels, fold = self.layers[op.operands[0]], plain(op.channels), plain(op.fold)
            if isinstance(op, ops.WeightsOp):
                image = weights.weight_tile(
                    cast(ConvLayer, layer), channels, op.part.data, plain(op.term), fold
                ).tobytes()
            else:
                image = weights.parameter_image(layer, channels, fold)
            twin = (layer.filters, op.name, image) if isinstance(layer, ConvLayer) else key
            if (earlier := first.setdefault(twin, key)) is key:
                self._constants.add(key, image)
            self._constants.known[key] = self._constants.known[earlier]

    def _needless_loads(self) -> Iterator[Operation]:
        """Those whose bytes lie where they would put them, from a layer with the same weights."""
        numbers: dict[Hashable, int] = {}
        start, capacity = self._rings[0]
        held = np.zeros((self.target.cores, capacity), np.int32)  # for each byte, a load's number

        def landing(op: ops.WeightsOp, ring: Array) -> tuple[int, list[Array]]:
            first, size = plain(op.address) - start, buffer_of(op.result).size(self.target)
            number = numbers.setdefault(
                op if op.source else (self.stored(op), first), len(numbers) + 1
            )
            return number, [ring[first : first + size], ring[: max(first + size - capacity, 0)]]

        for group in self.groups:
            if isinstance(scan := group.parent_op(), ops.ScanOp) and not group.prev_op:
                # A later turn starts with what the last has left.
                for op in (op for op in scan.walk() if isinstance(op, ops.WeightsOp)):
                    number, spans = landing(op, held[0])
                    for span in spans:
                        span[span != number] = 0
            for ring, region in zip(held, group.regions, strict=False):
                for op in region.ops:
                    if isinstance(op, ops.RepeatOp):
                        ring[:] = 0
                    elif isinstance(op, ops.WeightsOp):
                        number, spans = landing(op, ring)
                        if all((span == number).all() for span in spans):
                            yield op
                        for span in spans:
                            span[:] = number

    def move_with(self, registers: Mapping[SSAValue, int]) -> None:
        """From now on, each of these buffers has its register added to its address."""
        homes = {
            x: place for x, place in self._places.items() if not isinstance(x.owner, ops.ViewOp)
        }
        self._places = {
            x: place._replace(base=place.base._replace(register=registers.get(x, 0)))
            for x, place in homes.items()
        }

    def place(self, value: SSAValue) -> Place:
        if not (place := self._places.get(value)):
            buffer, origin = ops.resolve(value)
            if buffer not in self._places:
                raise Error("tile-lower needs addresses; run tile-allocate first")
            place = self._places[value] = Place(*self._places[buffer][:2], origin)
        return place

    def stored(self, op: ops.LoadOp) -> Operand:
        """Where in DRAM a load finds its weights or parameters."""
        return self._constants.known[_content(op)]

    def load_of(self, value: SSAValue) -> Load:
        if known := self._loads.get(value):
            return known
        op = cast(ops.LoadOp, value.owner)
        ring, layer = self._rings[isinstance(op, ops.ParametersOp)], op.operands[0]
        if buffer_of(value).size(self.target) > ring[1]:
            raise refusal(
                op, f"one block of weights does not fit the weight SRAM of {self.target.name}"
            )
        place = Operand(Memory.WEIGHT, plain(op.address), window=ring)
        product, part = cast(ProductLayer, self.layers[layer]), plain(op.properties.get("part"))
        load = self._loads[value] = Load(product, self.numbers[layer], place, plain(op.fold), part)
        return load

    def dram_uses(self, tiles: Region) -> set[Use]:
        uses: set[Use] = set()
        for op in tiles.walk():
            written = op.destination if isinstance(op, ops.CopyOp | ops.WriteBackOp) else None
            for value in (value for value in op.operands if value not in self.layers):
                if buffer_of(value).space is Space.DRAM:
                    # A time step may move through all of its sequence.
                    home = ops.whole_of(value) if buffer_of(value).spacing > 1 else value
                    memory, start = self.place(home).base[:2]
                    size = buffer_of(home).size(self.target)
                    uses.add(Use(memory, start, start + size, value is written))
        return uses

    def header(self, name: str) -> npu.Header:
        return npu.Header(
            name=name,
            inputs=tuple(self._inputs),
            outputs=tuple(self._outputs),
            input_bytes=self._input.size,
            output_bytes=self._output.size,
            arena_bytes=self._arena_bytes,
            layers=self._descriptors,
            constants=b"".join(self._constants.content),
        )
