"""Chooses how each tensor lies in activation SRAM.

The write-back path and the DMA engines can write any layout, so a conversion costs nothing, and
each tensor takes the layout that is fastest for all its readers together. Dense NHWC lets a
convolution's vectors span pixels. NC1HWC0, or a gap after each pixel, keeps the taps of a
depthwise convolution in different lanes.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ....dialects.arithmetic import DType
from ....dialects.nn import Layout
from ....dialects.tile.boxes import Extent, whole
from ....dialects.tile.buffers import Buffer, Space
from ....dialects.tile.layers import (
    ConvLayer,
    Layer,
    MoveLayer,
    PoolLayer,
    ProductLayer,
    RearrangingLayer,
    ReshapeLayer,
)
from ....targets import Target, cost
from .graph import Graph


def pixel_cycles(target: Target, layer: ConvLayer, source: Buffer) -> int:
    """The array's cycles for one output pixel, reading from `source`."""
    run, window = source.extent[2] * source.dtype.bytes, layer.window
    if layer.is_channelwise:
        pitch = source.strides(target)[1]
        return cost.depthwise_pixel_cycles(target, window.kernel, run, pitch, window.dilation[1])
    spans = source.is_dense and window.dilation[1] == 1
    return cost.conv_passes(target, window.kernel, run, layer.extent[2], spans)


def _takes_blocks(layer: Layer) -> bool:
    if isinstance(layer, ConvLayer):
        return layer.is_channelwise or layer.kernel.groups == 1
    return isinstance(layer, PoolLayer)


class Demands(NamedTuple):
    """All that a tensor's layout depends on. With no `convs` to suit, it is dense."""

    dtype: DType
    convs: tuple[ConvLayer, ...] = ()
    allows_blocks: bool = False


class Layouts:
    """`pixel(tensor, channels)` is a buffer of one pixel, which stands for the layout."""

    def __init__(self, graph: Graph, target: Target, enabled: bool) -> None:
        self.graph, self.target, self.enabled = graph, target, enabled
        self.ragged = self._find_ragged()
        self.demands = [self._demands(tensor) for tensor in range(len(graph.tensors))]
        self._pixel = cache(self._best_pixel)

    def pixel(self, tensor: int, channels: int) -> Buffer:
        return self._pixel(self.demands[tensor], channels)

    def buffer(self, tensor: int, extent: Extent) -> Buffer:
        pixel = self.pixel(tensor, extent[2])
        return Buffer(Space.ACT, extent, pixel.dtype, pixel.layout, pixel.gap)

    def _find_ragged(self) -> set[int]:
        """The tensors of which a tile may take channels that are not whole blocks."""
        ragged: set[int] = set()
        for index, layer in reversed(list(enumerate(self.graph.layers))):
            for operand, tensor in enumerate(self.graph.inputs[index]):
                everything = (0, self.graph.tensors[tensor].shape[3])
                if isinstance(layer, MoveLayer) and layer.channel_runs:
                    read = layer.reads(operand, whole(layer.extent))
                    cuts = index in ragged or not read or read[2] != everything
                elif isinstance(layer, ProductLayer) and not operand and not layer.is_channelwise:
                    cuts = not _takes_blocks(layer)
                else:
                    cuts = index in ragged or isinstance(layer, RearrangingLayer)
                if cuts:
                    ragged.add(tensor)
        return ragged

    def _demands(self, tensor: int) -> Demands:
        graph, target = self.graph, self.target
        dtype, block = graph.tensors[tensor].dtype, target.array.depth
        readers = [(graph.layers[index], operand) for index, operand in graph.readers[tensor]]
        convs = tuple(x for x, operand in readers if isinstance(x, ConvLayer) and operand == 0)
        writers = graph.layers[tensor : tensor + 1]  # none, for an argument or a constant
        if (
            not self.enabled
            or any(tensor in home.tensors for home in graph.homes)
            or not any(conv.is_channelwise for conv in convs)
            or any(isinstance(writer, ReshapeLayer) for writer in writers)
        ):
            return Demands(dtype)
        units = (graph.tensors[tensor].shape[3], target.array.width)
        allows_blocks = (
            all(unit * dtype.bytes % block == 0 for unit in units)
            and target.dram.beat_bytes % block == 0
            and tensor not in self.ragged
            and all(map(_takes_blocks, [*writers, *(layer for layer, _ in readers)]))
        )
        return Demands(dtype, convs, allows_blocks)

    def _best_pixel(self, demands: Demands, channels: int) -> Buffer:
        (dtype, convs, allows_blocks), target = demands, self.target
        dense, block = Buffer(Space.ACT, (1, 1, channels), dtype), target.array.depth
        if not convs:
            return dense
        candidates = [dense]
        if allows_blocks and dense.pixel_bytes % block == 0:
            candidates.append(replace(dense, layout=Layout.NC1HWC0))
        step = max(target.sram.lane_bytes, dtype.bytes)
        gaps = range(step - dense.pixel_bytes % step, 2 * block + 1, step)
        candidates += [replace(dense, gap=gap) for gap in gaps if gap % dtype.bytes == 0]

        def cycles(buffer: Buffer) -> int:
            return sum(pixel_cycles(target, c, buffer) * c.extent[0] * c.extent[1] for c in convs)

        return min(candidates, key=cycles)
