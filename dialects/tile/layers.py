"""An `nn` kernel seen tile by tile.

`Layer.reads` is the one interval function: it gives the box of an operand, halo included, that a
box of the result needs. Ragged edges and padding fall out of it. A *part* narrows the work on a
box: for a product it is a box of the sum (kernel rows, taps, input channels), and for a move or
reshape a box of the source.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial, reduce

import numpy as np

from ...targets.schema import LONGEST_BEAT
from .. import nn
from ..arithmetic import Array, DType
from ..nn.base import bytes_of
from ..nn.products import by_head
from ..nn.tensors import require
from ..windows import Window
from . import blocks
from .blocks import Block
from .boxes import (
    Box,
    Extent,
    Span,
    at_seams,
    corner_of,
    distance,
    extent_of,
    hull,
    intersection,
    whole,
)


@dataclass(frozen=True, eq=False)
class Layer:
    """Base of the layers. As it stands, it reads each operand at the position that it writes."""

    operands: tuple[nn.Tensor, ...]
    result: nn.Tensor
    kernel: nn.Kernel

    @cached_property
    def extent(self) -> Extent:
        return extent_of(self.result)

    @cached_property
    def granule(self) -> Extent:
        """Tiles start at multiples of this."""
        return 1, 1, 1

    @cached_property
    def seam(self) -> int:
        """No tile crosses a multiple of this many rows; 0 if there is no such limit."""
        return 0

    @cached_property
    def is_channelwise(self) -> bool:
        """Whether some channels of the result need only the same channels of the operands."""
        return self.granule[2] == 1

    @cached_property
    def tables(self) -> bytes:
        """Those that the vector engine reads from weight SRAM."""
        return b""

    def geometry(self) -> Hashable:
        """What decides its tiles and their sizes: all but the numbers that it computes with."""
        return type(self), *((x.shape, x.dtype) for x in (*self.operands, self.result))

    def covering(self, wanted: Box) -> Box:
        """What to compute when a reader wants only this."""
        return wanted

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box | None:
        return box

    def broadcast(self, operand: int, box: Box) -> Box:
        """What `box` reads of an operand that is repeated along its axes of one value."""
        shape, sizes = self.operands[operand].shape, self.result.shape
        if shape == sizes:
            return box
        (first, low), (last, high) = divmod(box[0][0], sizes[1]), divmod(box[0][1] - 1, sizes[1])
        if shape[1] != sizes[1] or (shape[0] == 1 and first != last):
            low, high = 0, shape[1] - 1
        if shape[0] == 1:
            first = last = 0
        columns, channels = (box[a - 1] if shape[a] == sizes[a] else (0, shape[a]) for a in (2, 3))
        return (first * shape[1] + low, last * shape[1] + high + 1), columns, channels

    def outline(self, box: Box) -> object:
        """Boxes of one size and outline, whose reads have one size, are computed in one way."""
        return box[0][0] % self.seam if len(at_seams(box[0], self.seam)) > 1 else None


@dataclass(frozen=True, eq=False)
class CopyLayer(Layer):
    """A copy between DRAM and SRAM, which must start at a multiple of `alignment`."""

    alignment: Extent

    @cached_property
    def granule(self) -> Extent:
        return self.alignment


@dataclass(frozen=True, eq=False)
class LookupLayer(Layer):
    kernel: nn.Lookup

    @cached_property
    def tables(self) -> bytes:
        return self.kernel.table.tobytes()


@dataclass(frozen=True, eq=False)
class LrnLayer(Layer):
    kernel: nn.Lrn

    @cached_property
    def granule(self) -> Extent:
        return 1, 1, self.extent[2]


@dataclass(frozen=True, eq=False)
class MapLayer(Layer):
    kernel: nn.Map

    @cached_property
    def tables(self) -> bytes:
        return b"".join(self.kernel.tables)

    @cached_property
    def granule(self) -> Extent:
        sizes = self.result.shape
        rows, columns, channels = (sizes[a] if a == self.kernel.axis else 1 for a in (1, 2, 3))
        return rows, columns, channels

    @cached_property
    def seam(self) -> int:
        rows_align = all(x.shape[:2] in ((1, 1), self.result.shape[:2]) for x in self.operands)
        return 0 if rows_align and self.kernel.axis != 1 else self.result.shape[1]

    @cached_property
    def is_channelwise(self) -> bool:
        return self.kernel.axis != 3

    def geometry(self) -> Hashable:
        return super().geometry(), self.kernel.axis, len(self.tables)

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box:
        return self.broadcast(operand, box)


@dataclass(frozen=True, eq=False)
class WindowLayer(Layer):
    """A layer that slides a window over its first operand."""

    @cached_property
    def window(self) -> Window:
        raise NotImplementedError

    @cached_property
    def seam(self) -> int:
        window, height = self.window, self.result.shape[1]
        one_to_one = (window.kernel[0], window.stride[0], window.pad[0]) == (1, 1, 0)
        return 0 if one_to_one and height == self.operands[0].shape[1] else height

    def geometry(self) -> Hashable:
        return super().geometry(), self.window, self.input_channels((0, 1))

    def input_channels(self, channels: Span) -> Span:
        return channels

    def depth(self, channels: Span) -> Box:
        """All of the sum for the output `channels`."""
        rows, taps = self.window.kernel
        return (0, rows), (0, taps), self.input_channels(channels)

    def depth_size(self, channels: int) -> Extent:
        low, high = self.input_channels((0, channels))
        return *self.window.kernel, high - low

    def _reach(self, axis: int, first: int, last: int, taps: Span) -> Span:
        """The inputs under the outputs `first` to `last`, before padding is cut off."""
        window = self.window
        stride, dilation, pad = window.stride[axis], window.dilation[axis], window.pad[axis]
        low = first * stride + taps[0] * dilation - pad
        high = last * stride + (taps[1] - 1) * dilation - pad
        return low, high + 1

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box:
        if operand:
            return box
        kernel_rows, taps, channels = part or self.depth(box[2])
        _, height, width, _ = self.operands[0].shape
        rows = self.result.shape[1]
        (first, top), (last, bottom) = divmod(box[0][0], rows), divmod(box[0][1] - 1, rows)
        top, bottom = _inside(self._reach(0, top, bottom, kernel_rows), height)
        columns = _inside(self._reach(1, box[1][0], box[1][1] - 1, taps), width)
        return (first * height + top, last * height + bottom), columns, channels

    def outline(self, box: Box) -> object:
        phase = super().outline(box)
        window = self.local_window(box)
        return window if phase is None else (phase, window.pad[1])

    def local_window(self, box: Box, part: Box | None = None) -> Window:
        """The window that gives `box` from what `reads` returns. `box` must not cross a seam."""
        part = part or self.depth(box[2])
        (top, bottom), (left, right), _ = box
        first = top % self.result.shape[1]
        pads = self._pad(0, first, bottom - top, part[0]), self._pad(1, left, right - left, part[1])
        kernel = (part[0][1] - part[0][0], part[1][1] - part[1][0])
        return _window(kernel, self.window.stride, self.window.dilation, pads)

    def _pad(self, axis: int, first: int, count: int, taps: Span) -> int:
        low, high = self._reach(axis, first, first + count - 1, taps)
        if low >= self.operands[0].shape[axis + 1] or high <= 0:
            return high - low
        return -low if low < 0 else 0


_window = lru_cache(maxsize=4096)(Window)  # tiles share a few, which then compare by identity


def _inside(span: Span, size: int) -> Span:
    """`span` within `size`. It keeps one position even if all of it is padding."""
    low, high = span
    if 0 <= low < high <= size:
        return span
    return min(max(low, 0), size - 1), max(min(high, size), 1)


@dataclass(frozen=True, eq=False)
class PoolLayer(WindowLayer):
    kernel: nn.Pool

    @cached_property
    def window(self) -> Window:
        return self.kernel.window


@dataclass(frozen=True, eq=False)
class ProductLayer(WindowLayer):
    """A layer for the array. With a residual, that is its last operand."""

    kernel: nn.Product

    @cached_property
    def is_channelwise(self) -> bool:
        return False

    def pad_value(self, term: int) -> int:
        return 0

    def geometry(self) -> Hashable:
        return super().geometry(), self.terms((0, self.extent[2])), self.kernel.table is None

    def input_channels(self, channels: Span) -> Span:
        return 0, self.operands[0].shape[3]

    def terms(self, channels: Span) -> int:
        """How many passes these output channels take."""
        return 1

    def term_window(self, box: Box, part: Box, term: int) -> Window:
        return self.local_window(box, part)


@dataclass(frozen=True, eq=False)
class ConvLayer(ProductLayer):
    kernel: nn.Conv

    @cached_property
    def window(self) -> Window:
        return self.kernel.window

    def pad_value(self, term: int) -> int:
        return self.kernel.pad_value

    @cached_property
    def is_channelwise(self) -> bool:
        return self.kernel.is_depthwise

    def input_channels(self, channels: Span) -> Span:
        filters, *_, depth = self.kernel.weights.shape
        per_group = filters // self.kernel.groups
        return channels[0] // per_group * depth, -(-channels[1] // per_group) * depth

    @cached_property
    def filters(self) -> Hashable:
        """Equal for layers whose weight tiles are, as in the time steps of a recurrence."""
        weights = self.kernel.weights
        return bytes_of(weights), weights.shape, weights.dtype, self.kernel.groups, self.window

    @cached_property
    def _exceeds_int8(self) -> list[bool]:
        weights = self.kernel.weights
        if weights.dtype != np.int16:
            return []
        return (weights != weights.astype(np.int8)).any((1, 2, 3)).tolist()

    def terms(self, channels: Span) -> int:
        return 1 + any(self._exceeds_int8[slice(*channels)])

    def weights(self, channels: Span, part: Box, term: int, depthwise: bool) -> Array:
        """`[filters, kernel rows, taps, channels]`, or without `filters` if `depthwise`."""
        weights = self.kernel.weights[slice(*channels), slice(*part[0]), slice(*part[1])]
        if depthwise:
            weights = weights[..., 0].transpose(1, 2, 0)
        elif self.kernel.groups == 1:
            weights = weights[..., slice(*part[2])]
        else:  # several groups at once are one dense product, with zeros between them
            depth, per_group = weights.shape[3], self.extent[2] // self.kernel.groups
            within = np.arange(*part[2]) - (np.arange(*channels) // per_group * depth)[:, None]
            within = within[:, None, None, :]
            taken = np.take_along_axis(weights, within.clip(0, depth - 1), 3)
            weights = np.where((within >= 0) & (within < depth), taken, weights.dtype.type(0))
        if weights.dtype != np.int16:
            return weights
        first = weights.clip(-128, 127)
        return (weights - first if term else first).astype(np.int8)


@dataclass(frozen=True, eq=False)
class MatMulLayer(ProductLayer):
    """Each row of the result has weights of its own: a head of the second operand.

    The array has no zero points, and no bias can make up for one when the weights vary. So that of
    the first operand takes further terms: passes of the same weights against padding alone.
    """

    kernel: nn.MatMul

    @cached_property
    def window(self) -> Window:
        return Window()

    @cached_property
    def seam(self) -> int:
        return 1

    @cached_property
    def _offsets(self) -> list[int]:
        """INT8 values whose sum cancels the zero point."""
        offset = -self.kernel.zero_points[0]
        return [offset // 2] * 2 if offset > 127 else [offset] * bool(offset)

    def terms(self, channels: Span) -> int:
        return 1 + len(self._offsets)

    def pad_value(self, term: int) -> int:
        return self._offsets[term - 1] if term else 0

    def term_window(self, box: Box, part: Box, term: int) -> Window:
        return Window(pad=(1, 0)) if term else self.window

    def input_channels(self, channels: Span) -> Span:
        return 0, by_head(self.operands[0].shape, self.result.shape)[3]

    def covering(self, wanted: Box) -> Box:
        """Short weights lie packed in DRAM, and their load must still start on a beat."""
        rows, columns, (low, high) = wanted
        is_packed = self.operands[1].shape[3] * self.operands[1].dtype.bytes < LONGEST_BEAT
        return rows, columns, (low - low % LONGEST_BEAT if is_packed else low, high)

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box:
        if operand > 1:
            return self.broadcast(operand, box)
        depth, heads = self.depth(box[2])[2][1], self.result.shape[1]
        low, high = part[2] if part else (0, depth)
        if self.operands[operand].shape[3] == depth:
            return box[0], box[1 + operand], (low, high)
        (top, first), (bottom, last) = divmod(box[0][0], heads), divmod(box[0][1] - 1, heads)
        first, last = (first, last) if top == bottom else (0, heads - 1)
        return (top, bottom + 1), box[1 + operand], (first * depth + low, last * depth + high)

    def weights_box(self, row: int, channels: Span, part: Box) -> Box:
        """Where in the second operand the weights for a row of the result lie."""
        return self.reads(1, ((row, row + 1), (0, 1), channels), part)

    def outline(self, box: Box) -> object:
        heads = self.result.shape[1]
        is_packed = any(x.shape[:2] != self.result.shape[:2] for x in self.operands)
        return box[0][0] % heads if is_packed and len(at_seams(box[0], heads)) > 1 else None


@dataclass(frozen=True, eq=False)
class RearrangingLayer(Layer):
    """A layer that only copies blocks."""

    @cached_property
    def is_channelwise(self) -> bool:
        return False

    @property
    def fill(self) -> float | None:
        """The value of what no block covers; None if they cover all."""
        return None

    def blocks(self, operand: int, box: Box, part: Box | None = None) -> Iterator[Block]:
        raise NotImplementedError

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box | None:
        boxes = (block.source_box() for block in self.blocks(operand, box, part))
        return reduce(hull, boxes, None)

    def outline(self, box: Box) -> object:
        return [
            (operand, distance(corner_of(read), source), distance(corner_of(box), result), axes)
            for number in range(len(self.operands))
            if (read := self.reads(number, box))
            for operand, source, result, axes in self.blocks(number, box)
        ]


@dataclass(frozen=True, eq=False)
class MoveLayer(RearrangingLayer):
    kernel: nn.Move

    @cached_property
    def fill(self) -> float | None:  # pyright: ignore[reportIncompatibleMethodOverride]
        return None if self.kernel.covers(self.result) else self.kernel.fill

    @cached_property
    def channel_runs(self) -> dict[int, list[nn.Run]]:
        """The channel runs of each operand, if pixels stay where they are. Otherwise empty."""
        runs: dict[int, list[nn.Run]] = {}
        for piece in self.kernel.pieces:
            sizes = self.operands[piece.operand].shape[:3]
            if piece.axes != (0, 1, 2, 3) or sizes != self.result.shape[:3]:
                return {}
            for axis, size in enumerate(sizes):
                if not all(np.array_equal(p, np.arange(size)) for p in piece.positions(axis)):
                    return {}
            runs.setdefault(piece.operand, []).extend(piece.runs[3])
        return runs

    def geometry(self) -> Hashable:
        return super().geometry(), self.kernel.pieces

    @cached_property
    def _hull(self) -> Callable[[int, Box, Box | None], Box | None]:
        return cache(partial(RearrangingLayer.reads, self))

    @cached_property
    def _pieces(self) -> list[list[nn.Piece]]:
        """By operand."""
        found: list[list[nn.Piece]] = [[] for _ in self.operands]
        for piece in self.kernel.pieces:
            found[piece.operand].append(piece)
        return found

    def blocks(self, operand: int, box: Box, part: Box | None = None) -> Iterator[Block]:
        source = self.operands[operand]
        available = part or whole(extent_of(source))
        for piece in self._pieces[operand]:
            yield from blocks.move_blocks(piece, source, self.result, box, available)

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box | None:
        if self.channel_runs:  # the common case, where only channels matter
            first = (0, 1), (0, 1)
            found = self._hull(operand, (*first, box[2]), part and (*first, part[2]))
            read = found and (box[0], box[1], found[2])
            return intersection(read, part) if read and part else read
        return self._hull(operand, box, part)


@dataclass(frozen=True, eq=False)
class ReshapeLayer(RearrangingLayer):
    kernel: nn.Reshape

    def blocks(self, operand: int, box: Box, part: Box | None = None) -> Iterator[Block]:
        source = extent_of(self.operands[0])
        return blocks.reshape_blocks(source, self.extent, box, part or whole(source))

    def reads(self, operand: int, box: Box, part: Box | None = None) -> Box | None:
        if part:
            return super().reads(operand, box, part)
        return blocks.flat_hull(blocks.flat_span(box, self.extent), extent_of(self.operands[0]))


LAYERS: dict[type[nn.KernelOp], type[Layer]] = {  # any other op is an element-wise `Layer`
    nn.ConvOp: ConvLayer,
    nn.MatMulOp: MatMulLayer,
    nn.PoolOp: PoolLayer,
    nn.LrnOp: LrnLayer,
    nn.MapOp: MapLayer,
    nn.LookupOp: LookupLayer,
    nn.MoveOp: MoveLayer,
    nn.ReshapeOp: ReshapeLayer,
}


def layer_for(op: nn.KernelOp) -> Layer:
    """Raises VerifyException for an op that the machine cannot run."""
    operands, kernel = tuple(map(nn.Tensor.of, op.inputs)), op.kernel
    require(
        operands and all(len(tensor.shape) == 4 for tensor in (*operands, op.tensor)),
        "a layer has inputs and a result of rank 4; run nn-legalize first",
    )
    if isinstance(kernel, nn.Product):
        require(
            {operands[0].dtype, operands[-1].dtype, op.tensor.dtype} <= {DType.I8, DType.F16},
            "the array takes and gives INT8 or FP16; quantize the graph first",
        )
    if isinstance(kernel, nn.Conv) and kernel.weights.dtype == np.int16:
        low, high = kernel.weights.min(), kernel.weights.max()
        require(-256 <= low <= high <= 254, "two INT8 passes reach only weights from -256 to 254")
    if isinstance(kernel, nn.MatMul):
        require(not kernel.zero_points[1], "the array has no zero points, so its weights may not")
    return LAYERS.get(type(op), Layer)(operands, op.tensor, kernel)
