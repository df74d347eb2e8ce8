"""Runs a segment in the `tile` dialect, one tile at a time, on buffers of the stated sizes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ..dialects import nn, windows
from ..dialects.arithmetic import Array, write_back
from ..dialects.tile import ops, weights
from ..dialects.tile.blocks import Block, flat_index
from ..dialects.tile.boxes import Box, size_of
from ..dialects.tile.buffers import buffer_of
from ..dialects.tile.layers import (
    ConvLayer,
    LookupLayer,
    LrnLayer,
    MapLayer,
    PoolLayer,
    ProductLayer,
    RearrangingLayer,
)
from ..dialects.tile.unrolling import unroll
from ..targets import Target

POISON = 85  # in every new buffer, so that a read of what nothing wrote shows


class _Interpreter:
    def __init__(self, segment: func.FuncOp, inputs: Sequence[Array], target: Target) -> None:
        self.target, self.layers = target, ops.layers_of(segment.body.block)
        self.values: dict[SSAValue, Array] = dict(zip(segment.args, inputs, strict=True))

    def index(self, value: SSAValue, positions: Sequence[Array]) -> tuple[Array, tuple[Array, ...]]:
        """The array behind a buffer or view, and where the tensor's `positions` lie in it."""
        buffer, origin = ops.resolve(value)
        array = self.values[buffer]
        rows, columns, channels = (p - o for p, o in zip(positions, origin, strict=True))
        return array, (rows % len(array), columns, channels)

    def read(self, value: SSAValue, box: Box) -> Array:
        array, index = self.index(value, np.ix_(*(np.arange(*span) for span in box)))
        return array[index]

    def write(self, value: SSAValue, box: Box, tile: Array | float) -> None:
        array, index = self.index(value, np.ix_(*(np.arange(*span) for span in box)))
        array[index] = tile

    def run(self, body: Iterable[Operation]) -> None:
        for op in body:
            if isinstance(op, ops.TileOp) and (result := self.execute(op)) is not None:
                self.values[op.results[0]] = result

    def execute(self, op: ops.TileOp) -> Array | None:
        operands = op.operands
        match fields := op.fields:
            case ops.Input():
                return self.values[operands[0]].reshape(buffer_of(op.results[0]).extent)
            case ops.Output():
                return self.values[operands[0]].reshape(nn.Tensor.of(op.results[0]).shape)
            case ops.Constant(value):
                return value.reshape(buffer_of(op.results[0]).extent)
            case ops.Alloc():
                buffer = buffer_of(op.results[0])
                return np.full(buffer.extent, POISON, buffer.dtype.numpy)
            case ops.Loop():
                self.run(unroll(op, self.layers, self.target))
            case ops.Unrolled():
                for region in op.regions:
                    self.run(region.ops)
            case ops.Copy(_, box):
                self.write(operands[1], box, self.read(operands[0], box))
            case ops.Weights():
                return self.weights(fields, operands)
            case ops.Multiply(box):
                return self.multiply(box, operands)
            case ops.WriteBack(box):
                self.write_back(box, operands)
            case ops.Compute():
                self.compute(fields, operands)
            case _:
                pass
        return None

    def weights(self, fields: ops.Weights, operands: Sequence[SSAValue]) -> Array:
        if operands:
            box = ((fields.row, fields.row + 1), fields.channels, fields.part[2])
            return self.read(operands[0], box)[0, :, None, None]
        layer = cast(ConvLayer, self.layers[fields.layer])
        depthwise = weights.runs_depthwise(layer, fields.fold)
        tile = layer.weights(fields.channels, fields.part, fields.term, depthwise)
        return weights.folded_weights(tile, layer.window, fields.fold)

    def multiply(self, box: Box, operands: Sequence[SSAValue]) -> Array:
        tile = cast(ops.Weights, ops.fields_of(operands[1].owner))
        layer, size = cast(ProductLayer, self.layers[tile.layer]), size_of(box)
        depthwise = weights.runs_depthwise(layer, tile.fold)
        convolve = windows.convolve_depthwise if depthwise else windows.convolve
        sums = convolve(
            self.read(operands[0], layer.reads(0, box, tile.part)),
            self.values[operands[1]],
            weights.folded_window(layer.local_window(box, tile.part), tile.fold),
            (size[0], size[1] // tile.fold),
            layer.pad_value,
        ).reshape(size)
        return sums + self.values.pop(operands[2]) if operands[2:] else sums

    def write_back(self, box: Box, operands: Sequence[SSAValue]) -> None:
        sums, parameters, *residual, output = operands
        tile = cast(ops.Parameters, ops.fields_of(parameters.owner))
        layer = cast(ProductLayer, self.layers[tile.layer])
        bias, multipliers = layer.kernel.parameters(layer.extent[2], layer.operands[0].dtype)
        values = write_back(
            self.values.pop(sums),
            bias[slice(*tile.channels)],
            multipliers[slice(*tile.channels)],
            layer.kernel.write_back,
            layer.result.dtype,
            self.read(residual[0], box) if residual else None,
            layer.kernel.table,
        )
        self.write(output, box, values)

    def compute(self, fields: ops.Compute, operands: Sequence[SSAValue]) -> None:
        layer, box, output = self.layers[fields.layer], fields.box, operands[-1]
        if isinstance(layer, RearrangingLayer):
            if fields.first and layer.fill is not None:
                self.write(output, box, layer.fill)
            for operand in range(len(layer.operands)):
                for block in layer.blocks(operand, box, fields.part):
                    self.copy_block(block, layer, operands[operand], output)
            return
        kernel = cast(PoolLayer | LrnLayer | LookupLayer | MapLayer, layer).kernel
        if isinstance(layer, PoolLayer):
            kernel = replace(layer.kernel, window=layer.local_window(box))
        reads = [layer.reads(operand, box) or box for operand in range(len(layer.operands))]
        tiles = [self.read(value, read)[None] for value, read in zip(operands, reads, strict=False)]
        result = nn.Tensor((1, *size_of(box)), layer.result.dtype)
        self.write(output, box, kernel.evaluate(tiles, result)[0])

    def copy_block(
        self, block: Block, layer: RearrangingLayer, source: SSAValue, output: SSAValue
    ) -> None:
        lengths = [dimension.length for dimension in block.dimensions]
        counters = np.indices([1, *lengths]).reshape(len(lengths) + 1, -1).T
        source_steps = np.array([(0, 0, 0), *(d.source_step for d in block.dimensions)])
        result_steps = np.array([(0, 0, 0), *(d.result_step for d in block.dimensions)])
        taken = counters @ source_steps + block.source
        placed = counters @ result_steps + block.result
        from_array, from_index = self.index(source, list(taken.T))
        # A reshape's coordinates may overflow into the next column or row.
        positions = np.unravel_index(flat_index(cast(Any, placed.T), layer.extent), layer.extent)
        to_array, to_index = self.index(output, list(map(np.asarray, positions)))
        to_array[to_index] = from_array[from_index]


def run_tile(segment: func.FuncOp, inputs: Sequence[Array], target: Target) -> list[Array]:
    """The segment's results. A rolled loop runs the tiles that it would unroll to."""
    segment = segment.clone()  # unrolling takes a loop's buffers out of it
    interpreter = _Interpreter(segment, inputs, target)
    *body, end = segment.body.ops
    interpreter.run(body)
    return [interpreter.values[value] for value in end.operands]
