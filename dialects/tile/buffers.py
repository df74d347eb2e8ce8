"""Buffers in named memory spaces, and how elements lie in them."""

from dataclasses import dataclass, replace
from enum import StrEnum
from math import gcd

from xdsl.ir import SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.utils.exceptions import VerifyException

from ...targets import Target
from ...targets.cost import round_up
from ..arithmetic import DType
from ..nn import Layout
from ..records import RecordAttr
from .boxes import Extent


class Space(StrEnum):
    DRAM = "dram"
    ACT = "act"
    WEIGHT = "weight"
    ACC = "acc"


@dataclass(frozen=True)
class Buffer:
    """Room for `extent` rows, columns and channels. Rows wrap around, so it can be a line buffer.

    In NHWC, a pixel's channels are followed by `gap` unused bytes. In NC1HWC0, each row holds its
    blocks of C0 bytes one after the other, so that a row is still one stretch of memory. Rows
    may have a `spacing` of several, with those of other buffers between them.
    """

    space: Space
    extent: Extent
    dtype: DType
    layout: Layout = Layout.NHWC
    gap: int = 0
    spacing: int = 1

    @property
    def pixel_bytes(self) -> int:
        return self.extent[2] * self.dtype.bytes + self.gap

    @property
    def is_dense(self) -> bool:
        return self.layout is Layout.NHWC and not self.gap

    def strides(self, target: Target) -> tuple[int, ...]:
        """Of a row, a column and, in NC1HWC0, a block."""
        row = self.extent[1] * self.pixel_bytes
        if self.layout is Layout.NC1HWC0:
            return row * self.spacing, target.array.depth, self.extent[1] * target.array.depth
        if self.space is Space.DRAM:
            row = round_up(row, target.dram.beat_bytes)
        return row * self.spacing, self.pixel_bytes

    def size(self, target: Target) -> int:
        return self.extent[0] * self.strides(target)[0]


def dram_buffer(target: Target, extent: Extent, dtype: DType) -> Buffer:
    """Each row starts on a beat. So does each pixel, unless it is smaller than one."""
    pixel, beat = extent[2] * dtype.bytes, target.dram.beat_bytes
    return Buffer(Space.DRAM, extent, dtype, gap=-pixel % beat if pixel > beat else 0)


def some_channels(whole: Buffer, count: int) -> Buffer:
    """The buffer for `count` channels that lie inside `whole`."""
    gap = whole.pixel_bytes - count * whole.dtype.bytes
    return replace(whole, extent=(*whole.extent[:2], count), gap=gap)


def one_step(whole: Buffer, steps: int) -> Buffer:
    """The buffer for one row of each sample in `whole`, whose samples have so many `steps`."""
    return replace(whole, extent=(whole.extent[0] // steps, *whole.extent[1:]), spacing=steps)


def is_stretch_of(target: Target, part: Buffer, whole: Buffer, is_last: bool) -> bool:
    """Whether the values of a DRAM buffer lie as consecutive ones do in `whole`."""

    def has_no_seams(buffer: Buffer, ends: bool) -> bool:
        is_full = buffer.strides(target)[0] == buffer.extent[1] * buffer.pixel_bytes
        return is_full or (ends and buffer.extent[0] == 1)

    same_pixels = (part.extent[2], part.gap) == (whole.extent[2], whole.gap)
    return (
        (part.space, part.dtype) == (whole.space, whole.dtype)
        and (same_pixels or part.gap == whole.gap == 0)
        and has_no_seams(part, is_last)
        and has_no_seams(whole, True)
    )


def dram_granule(target: Target, extent: Extent, dtype: DType) -> Extent:
    """A transfer to or from a DRAM buffer is aligned if it starts at a multiple of this."""
    pixel, beat = extent[2] * dtype.bytes, target.dram.beat_bytes
    if pixel < beat:
        return 1, beat // gcd(beat, pixel), extent[2]
    return 1, 1, beat // dtype.bytes


@irdl_attr_definition
class BufferType(RecordAttr[Buffer], TypeAttribute):
    name = "tile.buffer"
    record_type = Buffer


def buffer_of(value: SSAValue) -> Buffer:
    if not isinstance(value.type, BufferType):
        raise VerifyException("expected a buffer")
    return value.type.data
