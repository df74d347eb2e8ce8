"""Follows each value of a tensor back to its pixel and channel, through any rearrangement.

A *sheet* is an image whose pixels are still where a convolution put them. Its channels are
*columns*, numbered through all sheets. Sheets of one size form a *level*. A *place* is one number
for a column and a pixel, so an array of places says what a rearranged tensor holds.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.arithmetic import Array
from ...dialects.nn import Shape, Tensor
from ...dialects.nn.rewriting import Builder, shape_of
from . import parts
from .parts import Part


class Scattered(Exception):
    """A tensor does not hold the same columns for every pixel of a level."""


class Rows(NamedTuple):
    """`numbers[pixel]` are the rows of a matrix that belong to each pixel of a `level`."""

    level: Shape
    numbers: Array


class Sheets:
    """No sheet has more than `most_pixels`."""

    def __init__(self, build: Builder, most_pixels: int) -> None:
        self.build, self.bits = build, most_pixels.bit_length()
        self.levels: list[Shape] = []
        self._sheets: list[SSAValue] = []
        self._columns = np.zeros((3, 0), np.int32)  # the level, sheet and channel of each

    def add(self, sheet: SSAValue) -> Array:
        """The places of a new sheet."""
        shape, first = shape_of(sheet), self._columns.shape[1]
        if (first + shape[-1]) << self.bits > np.iinfo(np.int32).max:
            raise Scattered
        self.levels += [shape[:-1]] * (shape[:-1] not in self.levels)
        channels = np.arange(shape[-1], dtype=np.int32)
        own = np.broadcast_arrays(self.levels.index(shape[:-1]), len(self._sheets), channels)
        self._columns = np.concatenate([self._columns, own], axis=1, dtype=np.int32)
        self._sheets.append(sheet)
        pixels = np.arange(prod(shape[:-1]), dtype=np.int32)
        return np.add.outer(pixels, (first + channels) << self.bits).reshape(shape)

    def pixels(self, places: Array) -> Array:
        return places & ((1 << self.bits) - 1)

    def level_numbers(self, places: Array) -> Array:
        return self._columns[0][places >> self.bits]

    def rows(self, places: Array) -> Iterator[Rows]:
        """Sorts rows by level, pixel and column, given one place of each."""
        columns, pixels = places >> self.bits, self.pixels(places)
        present = np.unique(columns[pixels == 0])
        present = present[np.argsort(self._columns[0][present], kind="stable")]
        levels, counts = np.unique(self._columns[0][present], return_counts=True)
        sizes = np.array([prod(self.levels[int(level)]) for level in levels], int)
        ends = np.cumsum(np.repeat(sizes, counts))
        starts = np.full(self._columns.shape[1], -1)
        starts[present] = ends - np.repeat(sizes, counts)
        if sizes @ counts != len(places) or (slots := starts[columns]).min() < 0:
            raise Scattered
        numbers = np.full(len(places), -1)
        numbers[slots + pixels] = np.arange(len(places))
        if numbers.min() < 0:
            raise Scattered
        blocks = np.split(numbers, np.cumsum(sizes * counts)[:-1])
        for level, count, block in zip(levels, counts, blocks, strict=True):
            yield Rows(self.levels[int(level)], block.reshape(count, -1).T)

    def gather(self, level: Shape, places: Array) -> SSAValue:
        """The sheet that holds `places`, which have a row for each pixel of `level`."""
        levels, sheets, channels = self._columns[:, places[0] >> self.bits]
        in_order = self.pixels(places[0]).max() == 0 and len(places) == prod(level)
        if not (in_order and (places - places[0] == np.arange(len(places))[:, None]).all()):
            raise Scattered
        if (levels != self.levels.index(level)).any():
            raise Scattered
        found = [
            Part.whole(self._sheets[int(number)]).with_channels(
                np.where(sheets == number, channels, -1)
            )
            for number in dict.fromkeys(sheets.tolist())
        ]
        result = Tensor.of(found[0].source).with_shape((*level, len(channels)))
        if any(Tensor.of(part.source).quantization != result.quantization for part in found):
            result = replace(result, quantization=None)  # or one's grid would round the others
        return parts.assemble(self.build, found, result)
