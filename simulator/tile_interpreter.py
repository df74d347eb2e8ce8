"""Runs a segment in the `tile` dialect, one tile at a time, on buffers of the stated sizes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from ..dialects import nn, windows
from ..dialects.arithmetic import Array, write_back
from ..dialects.fp16_sums import Passes
from ..dialects.syntax import plain
from ..dialects.tile import ops, weights
from ..dialects.tile.blocks import Block, flat_index
from ..dialects.tile.boxes import Box, Extent, size_of
from ..dialects.tile.buffers import buffer_of
from ..dialects.tile.layers import (
    ConvLayer,
    MatMulLayer,
    PoolLayer,
    ProductLayer,
    RearrangingLayer,
)
from ..dialects.tile.unrolling import new_rings, unroll
from ..targets import Target

POISON = 85  # in every new buffer, so that a read of what nothing wrote shows


class _Interpreter:
    def __init__(self, segment: func.FuncOp, inputs: Sequence[Array], target: Target) -> None:
        self.target, self.layer = target, cache(ops.layer_of)
        self.moves, self.turn = dict[SSAValue, Extent](), 0  # of the current tile.repeat
        self.values: dict[SSAValue, Array] = dict(zip(segment.args, inputs, strict=True))

    def index(self, value: SSAValue, positions: Sequence[Array]) -> tuple[Array, tuple[Array, ...]]:
        """The array behind a buffer or view, and where the tensor's `positions` lie in it."""
        buffer, origin = ops.resolve(value)
        array = self.values[buffer]
        axes = zip(positions, origin, self.moves.get(buffer, (0, 0, 0)), strict=True)
        rows, columns, channels = (at - first + self.turn * step for at, first, step in axes)
        return array, (rows % len(array), columns, channels)

    def read(self, value: SSAValue, box: Box) -> Array:
        array, index = self.index(value, np.ix_(*(np.arange(*span) for span in box)))
        return array[index]

    def write(self, value: SSAValue, box: Box, tile: Array | float) -> None:
        array, index = self.index(value, np.ix_(*(np.arange(*span) for span in box)))
        array[index] = tile

    def run(self, body: Iterable[Operation]) -> None:
        for op in body:
            if (result := self.execute(op)) is not None:
                self.values[op.results[0]] = result

    def execute(self, op: Operation) -> Array | None:
        match op:
            case nn.ConstantOp():
                return op.kernel.value
            case ops.InputOp() | ops.ConstantOp():
                return self.values[op.tensor].reshape(buffer_of(op.result).extent)
            case ops.OutputOp():
                parts = [self.values[buffer] for buffer in op.operands]
                return nn.Stack().evaluate(parts, nn.Tensor.of(op.result))
            case ops.AllocOp(inside=SSAValue()) if op.step is not None:
                return self.time_step(op.result, 0)
            case ops.AllocOp(inside=SSAValue() as outer):
                channels = self.values[outer][..., plain(op.channel) :]
                return channels[..., : buffer_of(op.result).extent[2]]
            case ops.AllocOp():
                buffer = buffer_of(op.result)
                return np.full(buffer.extent, POISON, buffer.dtype.numpy)
            case ops.LoopOp():
                self.run(child for child in op.body.ops if isinstance(child, ops.AllocOp))
                self.execute(unrolled := unroll(op, self.target, new_rings(self.target)))
                unrolled.drop_all_references()
            case ops.UnrolledOp():
                for region in op.regions:
                    self.run(region.ops)
            case ops.RepeatOp():
                for turn in range(plain(op.count)):
                    self.moves, self.turn = op.moves, turn
                    self.run(op.body.ops)
                self.moves = {}
            case ops.ScanOp():
                for turn in range(plain(op.count)):
                    self.values |= {x: self.time_step(x, turn * n[0]) for x, n in op.moves.items()}
                    self.run(op.body.ops)
                self.values |= {x: self.time_step(x, 0) for x in op.moving}
            case ops.CopyOp():
                self.write(op.destination, plain(op.box), self.read(op.source, plain(op.box)))
            case ops.WeightsOp():
                return self.weights(op)
            case ops.MultiplyOp():
                return self.multiply(op)
            case ops.WriteBackOp():
                self.write_back(op)
            case ops.ComputeOp():
                self.compute(op)
            case _:
                pass
        return None

    def time_step(self, value: SSAValue, later: int) -> Array:
        first = plain(cast(ops.AllocOp, value.owner).step) + later
        return self.values[ops.whole_of(value)][first :: buffer_of(value).spacing]

    def weights(self, op: ops.WeightsOp) -> Array:
        channels, part, row = plain(op.channels), op.part.data, plain(op.row)
        if op.source:
            box = cast(MatMulLayer, self.layer(op.layer)).weights_box(row, channels, part)
            return self.read(op.source, box)[0, :, None, None]
        layer = cast(ConvLayer, self.layer(op.layer))
        return weights.weight_tile(layer, channels, part, plain(op.term), plain(op.fold))

    def multiply(self, op: ops.MultiplyOp) -> Array:
        load, box = cast(ops.WeightsOp, op.weights.owner), op.box.data
        layer, size = cast(ProductLayer, self.layer(load.layer)), size_of(box)
        part, fold = load.part.data, plain(load.fold)
        depthwise = weights.runs_depthwise(layer, fold)
        convolve = windows.convolve_depthwise if depthwise else windows.convolve
        x = self.read(op.source, layer.reads(0, box, part))
        window = weights.folded_window(layer.term_window(box, part, plain(op.term)), fold)
        strides = buffer_of(ops.resolve(op.source)[0]).strides(self.target)
        return convolve(
            x,
            self.values[op.weights],
            window,
            (size[0], size[1] // fold),
            layer.pad_value(plain(op.term)),
            Passes.of(self.target, windows.spans_taps(strides, x[0, 0].nbytes, window)),
            self.values.pop(op.onto) if op.onto else None,
        ).reshape(size)

    def write_back(self, op: ops.WriteBackOp) -> None:
        load, box = cast(ops.ParametersOp, op.parameters.owner), op.box.data
        layer, channels = cast(ProductLayer, self.layer(load.layer)), slice(*plain(load.channels))
        bias, multipliers = layer.kernel.parameters(layer.extent[2], layer.operands[0].dtype)
        values = write_back(
            self.values.pop(op.sums),
            bias[channels],
            multipliers[channels],
            layer.kernel.write_back,
            layer.result.dtype,
            self.read(op.residual, layer.broadcast(-1, box)) if op.residual else None,
            layer.kernel.table,
        )
        self.write(op.destination, box, values)

    def compute(self, op: ops.ComputeOp) -> None:
        layer, box, output = self.layer(op.layer), plain(op.box), op.destination
        if isinstance(layer, RearrangingLayer):
            if not op.later and layer.fill is not None:
                self.write(output, box, layer.fill)
            for operand, source in enumerate(op.sources):
                for block in layer.blocks(operand, box, plain(op.part)):
                    self.copy_block(block, layer, source, output)
            return
        kernel = layer.kernel
        if isinstance(layer, PoolLayer):
            kernel = replace(layer.kernel, window=layer.local_window(box))
        tiles = [self.read(x, layer.reads(k, box) or box)[None] for k, x in enumerate(op.sources)]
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
    interpreter = _Interpreter(segment, inputs, target)
    *body, end = segment.body.ops
    interpreter.run(body)
    return [interpreter.values[value] for value in end.operands]
