"""Byte-addressed memories, and strided reads and writes of them.

A memory is a uint8 array with a row for each independent pass, or one row that all passes share.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import SRAMS, Access, Memory, sram_bytes
from ...dialects.npu.footprint import reach
from ...targets import Target

POISON = 0x7F  # reads as the largest INT8, as an FP16 NaN, and as a huge sum


def poisoned(passes: int, size: int) -> Array:
    return np.full((passes, size), POISON, np.uint8)


def poisoned_srams(target: Target) -> list[dict[Memory, Array]]:
    """The SRAMs of each core as a program finds them, for one pass."""
    return [
        {memory: poisoned(1, sram_bytes(target, memory))[0] for memory in SRAMS}
        for _ in range(target.cores)
    ]


class _Piece(NamedTuple):
    """A box of an access that does not wrap: its first index, its shape and its address."""

    corner: tuple[int, ...]
    shape: tuple[int, ...]
    address: int

    @property
    def slices(self) -> tuple[slice, ...]:
        boxes = zip(self.corner, self.shape, strict=True)
        return slice(None), *(slice(first, first + count) for first, count in boxes)


class Location:
    """Where the bytes of an access lie. The access must have passed `check_access`."""

    __slots__ = ("_pieces", "_strides", "memory", "shape")

    def __init__(self, access: Access) -> None:
        operand = access.operand
        self.memory, self.shape = operand.memory, access.shape
        self._strides = (*operand.strides, 1)
        whole = _Piece((0,) * len(self.shape), self.shape, operand.address)
        self._pieces = list(self._unwrap(whole, *operand.window)) if operand.window else [whole]

    def read(self, memory: Array) -> Array:
        """The bytes as `[passes, *shape]`: a view where that is possible."""
        if len(self._pieces) == 1:
            return self._view(memory, self._pieces[0])
        data = np.empty((len(memory), *self.shape), np.uint8)
        for piece in self._pieces:
            data[piece.slices] = self._view(memory, piece)
        return data

    def write(self, memory: Array, values: Array) -> None:
        """`values` has a row for each pass, or one for all, of any type and shape."""
        data = self.as_bytes(values)
        if len(self._pieces) == 1:
            self._view(memory, self._pieces[0])[...] = data
            return
        for piece in self._pieces:
            self._view(memory, piece)[...] = data[piece.slices]

    def as_bytes(self, values: Array) -> Array:
        return np.ascontiguousarray(values).view(np.uint8).reshape(-1, *self.shape)

    def _view(self, memory: Array, piece: _Piece) -> Array:
        shape, strides = (len(memory), *piece.shape), (memory.strides[0], *self._strides)
        return np.ndarray(shape, np.uint8, memory, piece.address, strides)

    def _unwrap(self, piece: _Piece, start: int, size: int) -> Iterator[_Piece]:
        """Cuts along the axis of the longest stride, into slabs that are as thick as can be."""
        corner, shape = piece.corner, piece.shape
        address = start + (piece.address - start) % size
        low, high = reach(shape, self._strides[:-1])
        if address + low >= start and address + high <= start + size:
            yield _Piece(corner, shape, address)
            return
        axes = (axis for axis, count in enumerate(shape) if count > 1)
        axis = max(axes, key=lambda axis: abs(self._strides[axis]))
        stride, done = self._strides[axis], 0
        low, high = reach(_replaced(shape, axis, 1), self._strides[:-1])
        while done < shape[axis]:
            first = start + (address + done * stride - start) % size
            below, above = first + low - start, start + size - first - high
            room = 0 if min(below, above) < 0 else above if stride > 0 else below
            count = min(1 + room // abs(stride), shape[axis] - done)
            slab_corner = _replaced(corner, axis, corner[axis] + done)
            slab = _Piece(slab_corner, _replaced(shape, axis, count), first)
            yield from self._unwrap(slab, start, size)
            done += count


locate = lru_cache(maxsize=1 << 14)(Location)  # tiles come back to the same buffers


def _replaced(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
