"""What a `tile.loop` means: the tiles that it runs, in order."""

import sys
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import product
from math import lcm
from typing import NamedTuple, cast

from xdsl.ir import Operation, SSAValue

from ...targets import Target
from ...targets.cost import ceil_div, round_up
from .. import nn
from ..arithmetic import DType
from . import ops, pipeline, weights
from .boxes import (
    Box,
    Extent,
    at_seams,
    corner_of,
    evenly,
    grid,
    hull,
    size_of,
    steps,
    whole,
    widened,
)
from .buffers import Buffer, BufferType, Space, buffer_of, dram_granule
from .layers import CopyLayer, Layer, LookupLayer, MatMulLayer, ProductLayer, RearrangingLayer
from .ops import Dataflow, TileOp, fields_of, resolve


def channel_granule(target: Target) -> int:
    """Slabs share out channels in multiples of this: whole beats, and whole weight blocks."""
    return round_up(target.array.width, target.dram.beat_bytes)


def kept_granule(target: Target, extent: Extent, dtype: DType, whole_blocks: bool = True) -> Extent:
    """Slabs share out a tensor that outlives them in multiples of this."""
    _, columns, channels = dram_granule(target, extent, dtype)
    if whole_blocks and channels < extent[2]:
        channels = lcm(channels, channel_granule(target))
    return 1, columns, channels


def copy_layer(target: Target, extent: Extent, dtype: DType) -> CopyLayer:
    tensor = nn.Tensor((1, *extent), dtype)
    return CopyLayer((tensor,), tensor, dram_granule(target, extent, dtype))


def parts(layer: Layer, box: Box, depth: Extent | None) -> Iterator[Box | None]:
    """The parts in which `box` is computed."""
    if isinstance(layer, ProductLayer):
        everything = layer.depth(box[2])
        yield from grid(everything, depth or size_of(everything))
    elif isinstance(layer, RearrangingLayer) and depth:
        operands = range(len(layer.operands))
        needed = reduce(hull, filter(None, (layer.reads(k, box) for k in operands)), None)
        far = (sys.maxsize, sys.maxsize, sys.maxsize)
        cells = grid(widened(needed, depth, far), depth) if needed else [whole(depth)]
        used = [cell for cell in cells if any(layer.reads(k, box, cell) for k in operands)]
        yield from used or [whole(depth)]
    else:
        yield None


class _Step(NamedTuple):
    """A stage with its op's fields, and the layer that its work is booked to."""

    stage: pipeline.Stage
    fields: ops.Stage
    operands: Sequence[SSAValue]
    owner: int


def _steps(loop: TileOp, layers: dict[int, Layer], target: Target) -> list[_Step]:
    """A store is booked to the layer that made its rows, and a load to the first to read them."""
    found = [(op, f) for op in loop.regions[0].ops if isinstance(f := fields_of(op), ops.Stage)]
    readers = {v: f.layer for op, f in reversed(found) if f.layer is not None for v in op.operands}
    writers = {op.operands[-1]: f.layer for op, f in found if f.layer is not None}
    whole_blocks = cast(ops.Loop, loop.fields).whole_blocks
    result: list[_Step] = []
    for op, fields in found:
        *inputs, output = op.operands
        if fields.layer is None:
            dram = next(b for b in map(buffer_of, op.operands) if b.space is Space.DRAM)
            layer = copy_layer(target, dram.extent, dram.dtype)
            owner = writers.get(inputs[0], readers.get(output, 0))
        else:
            layer, owner = layers[fields.layer], fields.layer
        outlives = not loop.is_ancestor(cast(Operation, output.owner))
        granule = kept_granule(target, layer.extent, layer.result.dtype, whole_blocks)
        tensors = tuple(inputs[: len(layer.operands)])
        stage = pipeline.Stage(layer, tensors, output, fields.band, granule if outlives else None)
        result.append(_Step(stage, fields, op.operands, owner))
    return result


class _Core:
    """Builds the ops of one core."""

    def __init__(self, target: Target, loop: TileOp, steps: list[_Step]) -> None:
        self.target, self.steps = target, steps
        self.ops: list[Operation] = []
        self.line_buffers: set[SSAValue] = {
            op.results[0] for op in loop.regions[0].ops if isinstance(fields_of(op), ops.Alloc)
        }
        self.next_row = dict.fromkeys(self.line_buffers, 0)
        self.views: dict[SSAValue, SSAValue] = {}
        self.rings = [weights.Ring(target, size) for size in weights.ring_bytes(target)]
        self.loaded: dict[Hashable, tuple[SSAValue, int]] = {}

    def add(
        self, fields: ops.Fields, inputs: Sequence[SSAValue], result: Buffer | None = None
    ) -> TileOp:
        op = ops.build(fields, inputs, result and BufferType(result))
        self.ops.append(op)
        return op

    def place(self, boxes: dict[SSAValue, Box]) -> None:
        """Gives each of `boxes` the next rows of its line buffer."""
        spans: dict[SSAValue, Box] = {}
        for value, (rows, columns, channels) in boxes.items():
            buffer, (_, _, shift) = resolve(value)
            box = (rows, columns, (channels[0] - shift, channels[1] - shift))
            spans[buffer] = hull(spans.get(buffer), box)
        for value in boxes:
            buffer, (_, _, shift) = resolve(value)
            is_line_buffer = buffer in self.line_buffers
            row, column, channel = corner_of(spans[buffer]) if is_line_buffer else (0, 0, 0)
            origin = (row - self.next_row.get(buffer, 0), column, channel + shift)
            view = self.add(ops.View(origin), [buffer], buffer_of(buffer)) if any(origin) else None
            self.views[value] = view.results[0] if view else buffer
        for buffer in self.line_buffers & spans.keys():
            rows = self.next_row[buffer] + size_of(spans[buffer])[0]
            self.next_row[buffer] = rows % buffer_of(buffer).extent[0]

    def operands(self, step: _Step) -> list[SSAValue]:
        """As the current slab sees them."""
        return [self.views.get(value) or resolve(value)[0] for value in step.operands]

    def load(
        self,
        fields: ops.Weights | ops.Parameters,
        source: Sequence[SSAValue],
        count: int,
        dtype: DType,
    ) -> SSAValue:
        """Weights or parameters in their ring, loaded now unless they are still there."""
        ring = self.rings[isinstance(fields, ops.Parameters)]
        if fields not in self.loaded or not ring.holds(self.loaded[fields][1]):
            op = self.add(fields, source, Buffer(Space.WEIGHT, (1, 1, count), dtype))
            self.loaded[fields] = op.results[0], ring.put(count * dtype.bytes)
        return self.loaded[fields][0]

    def parameters(self, step: _Step, box: Box) -> SSAValue:
        layer, fold = step.stage.layer, step.fields.fold
        channels = box[2] if isinstance(layer, ProductLayer) else (0, 0)
        size = weights.parameter_size(layer, channels, fold)
        return self.load(ops.Parameters(step.owner, channels, fold), [], size, DType.I8)

    def multiply(self, step: _Step, box: Box, part: Box, sums: SSAValue | None) -> SSAValue:
        """Adds one part to the `sums` of `box`, or starts them."""
        layer, fold = cast(ProductLayer, step.stage.layer), step.fields.fold
        operands, dtype = self.operands(step), layer.operands[0].dtype
        source, row = ([operands[1]], box[0][0]) if isinstance(layer, MatMulLayer) else ([], 0)
        count = weights.weight_count(layer, box[2], part, fold)
        result = Buffer(Space.ACC, size_of(box), DType.I32 if dtype.is_integer else DType.F32)
        for term in range(layer.terms(box[2])):
            fields = ops.Weights(step.owner, box[2], part, term, fold, row)
            tile = self.load(fields, source, count, dtype)
            inputs = [operands[0], tile, *([sums] if sums else [])]
            sums = self.add(ops.Multiply(box), inputs, result).results[0]
        assert sums
        return sums

    def compute(self, step: _Step, box: Box, loads: Sequence[_Step] = ()) -> None:
        """One tile of a stage. Each of `loads` first brings what each part reads."""
        layer, sums = step.stage.layer, None
        if isinstance(layer, CopyLayer):
            self.add(ops.Copy(step.owner, box), self.operands(step))
            return
        has_parameters = isinstance(layer, ProductLayer | LookupLayer)
        parameters = self.parameters(step, box) if has_parameters else None
        all_parts = list(parts(layer, box, step.fields.depth))
        for number, part in enumerate(all_parts):
            self.bring(step, box, part, loads, last=number == len(all_parts) - 1)
            if isinstance(layer, ProductLayer):
                sums = self.multiply(step, box, cast(Box, part), sums)
            else:
                *inputs, output = self.operands(step)
                inputs += [parameters] if parameters else []
                self.add(ops.Compute(step.owner, box, part, number == 0), [*inputs, output])
        if isinstance(layer, ProductLayer) and sums and parameters:
            residual_and_output = self.operands(step)[layer.kernel.factors :]
            self.add(ops.WriteBack(box), [sums, parameters, *residual_and_output])

    def bring(
        self, step: _Step, box: Box, part: Box | None, loads: Sequence[_Step], last: bool
    ) -> None:
        """Loads what one part reads. A residual is needed only with the `last`."""
        layer = step.stage.layer
        for load in loads:
            operand = step.stage.inputs.index(load.stage.output)
            is_residual = isinstance(layer, ProductLayer) and operand > 0
            if (read := layer.reads(operand, box, part)) and (last or not is_residual):
                read = widened(read, load.stage.layer.granule, load.stage.layer.extent)
                self.place({load.operands[-1]: read})
                self.compute(load, read)

    def band(self, step: _Step, box: Box) -> None:
        """Its pieces, with channels changing slowest, so that they share their weights."""
        layer, size = step.stage.layer, size_of(box)
        rows, columns, channels = step.fields.piece or size
        samples = at_seams(box[0], layer.seam)
        for channel_span, seamless in product(steps(box[2], channels), samples):
            for row_span, column_span in product(evenly(seamless, rows), steps(box[1], columns)):
                self.compute(step, (row_span, column_span, channel_span))

    def slab(self, position: Extent, loop: ops.Loop) -> None:
        stages = [step.stage for step in self.steps]
        boxes = pipeline.regions(stages, position, loop.splits)
        regions = [(step, box) for step, box in zip(self.steps, boxes, strict=True) if box]
        if loop.dataflow is not Dataflow.OUTPUT:
            self.place({step.operands[-1]: box for step, box in regions})
            for band in pipeline.interleave(stages, boxes):
                self.band(self.steps[band.stage], band.box)
        else:
            self.slab_in_parts(regions)

    def slab_in_parts(self, regions: Sequence[tuple[_Step, Box]]) -> None:
        """Output-stationary: loads are not stages of their own, but run for each part."""
        loads = [s for s in self.steps if s.fields.layer is None and not s.stage.kept]
        for step, box in regions:
            if not any(step is load for load in loads):
                self.place({step.operands[-1]: box})
                for rows in at_seams(box[0], step.stage.layer.seam):
                    self.compute(step, (rows, box[1], box[2]), loads)


def unroll(loop: TileOp, layers: dict[int, Layer], target: Target) -> list[Operation]:
    """The ops that replace `loop`: its line buffers, which leave it, and a `tile.unrolled`."""
    fields, found = cast(ops.Loop, loop.fields), _steps(loop, layers, target)
    slabs = list(pipeline.slabs(fields.splits))
    bodies: list[list[Operation]] = [[] for _ in range(fields.first_core)]
    for first, last in evenly((0, len(slabs)), ceil_div(len(slabs), fields.cores)):
        core = _Core(target, loop, found)
        for position in slabs[first:last]:
            core.slab(position, fields)
        bodies.append(core.ops)
    buffers = [op for op in loop.regions[0].ops if isinstance(fields_of(op), ops.Alloc)]
    for op in buffers:
        op.detach()
    return [*buffers, ops.build(ops.Unrolled(), bodies=bodies)]
