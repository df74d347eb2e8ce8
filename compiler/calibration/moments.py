"""Gathers the mean and covariance of the patches that convolutions read."""

from collections.abc import Hashable
from math import prod
from typing import cast

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...simulator.bands import Band

LARGEST_BLOCK = 576  # weights of a filter whose rounding errors may make up for each other
COVARIANCE_VALUES = 1 << 22  # in one layer
PATCHES = 4096  # that a layer's covariance is estimated from
SAFE_SQUARES = (1e-20, 1e30)  # sums that float32 holds, with those of far quieter channels


class Moments:
    """Of the patches of `op`, and of any layer like it, over so many `passes`.

    A patch is cut into blocks, each all the taps of some channels, and only values within a block
    are related.
    """

    def __init__(self, op: nn.KernelOp, passes: int) -> None:
        conv = cast(nn.Conv, op.kernel)
        self._window, self._shape = conv.window, op.tensor.shape[1:3]
        self._taps, depth = prod(conv.window.kernel), conv.weights.shape[3]
        largest = min(LARGEST_BLOCK, COVARIANCE_VALUES // (self._taps * depth * conv.groups))
        widths = range(1, min(depth, largest // self._taps) + 1)
        self._width = max((width for width in widths if depth % width == 0), default=0)
        self._per_pass = -(-PATCHES // passes)
        self._random = np.random.default_rng(0)
        self._begun: dict[Hashable, tuple[Array, Array]] = {}  # patches that lack later bands
        self._waiting: list[Array] = []  # patches that are too few for a quick product
        self.count = 0
        self._centre: Array = np.zeros(())  # keeps float32 sums of squares from cancelling
        self._sums: Array = np.zeros(())
        self._products: Array | None = None

    def add(self, source: Hashable, shape: nn.Shape, band: Band) -> None:
        """Takes the next band of a `source`, which has that `shape` as a whole."""
        pixels = band.values.reshape(-1, shape[3])
        if band.first:
            places, patches = self._begun.pop(source)
            inside = (places >= (first := band.first * shape[2])) & (places < first + len(pixels))
            patches[inside] = pixels[places[inside] - first]
        else:
            places = self._some_places(shape)
            patches = pixels.take(places, 0, mode="clip")
            patches[places < 0] = 0
        if not band.is_last:
            self._begun[source] = places, patches
            return
        self._waiting.append(patches)
        self.count += len(patches)
        if sum(map(len, self._waiting)) >= self._taps * self._width:
            self._sum_waiting()

    def _some_places(self, shape: nn.Shape) -> Array:
        """`[patches, kernel rows, kernel columns]`: each tap's pixel, or -1 in the padding."""
        count, window = prod(pixels := (shape[0], *self._shape)), self._window
        chosen = np.arange(count)
        if self._per_pass < count:
            chosen = self._random.choice(count, self._per_pass, replace=False)
        image, *outputs = np.unravel_index(chosen, pixels)
        rows, columns = (
            output[:, None] * stride - pad + np.arange(taps) * dilation
            for output, taps, stride, dilation, pad in zip(
                outputs, window.kernel, window.stride, window.dilation, window.pad, strict=True
            )
        )
        rows, columns = rows[:, :, None], columns[:, None]
        inside = ((rows >= 0) & (rows < shape[1])) & ((columns >= 0) & (columns < shape[2]))
        return np.where(inside, (image[:, None, None] * shape[1] + rows) * shape[2] + columns, -1)

    @np.errstate(all="ignore")
    def _sum_waiting(self) -> None:
        if not (waiting := self._waiting):
            return
        rows, self._waiting = np.concatenate(waiting) if waiting[1:] else waiting[0], []
        if not self._centre.ndim:
            self._centre = rows.mean(0)
        rows -= self._centre
        self._sums = self._sums + rows.sum(0)
        if not self._width:
            return
        products = _squared(blocks := self.to_blocks(rows))
        if not SAFE_SQUARES[0] < products.diagonal(0, 1, 2).max() < SAFE_SQUARES[1] and rows.any():
            products = _squared(blocks.astype(np.float64))
        if self._products is None:
            self._products = products
        else:
            self._products = self._products.astype(
                np.result_type(self._products, products), copy=False
            )
            self._products += products

    def to_blocks(self, rows: Array) -> Array:
        """`[rows, kernel rows, kernel columns, channels]` as `[blocks, rows, values]`."""
        split = rows.reshape(len(rows), self._taps, -1, self._width).transpose(2, 0, 1, 3)
        return np.ascontiguousarray(split).reshape(len(split), len(rows), -1)

    def from_blocks(self, blocks: Array) -> Array:
        split = blocks.reshape(*blocks.shape[:2], *self._window.kernel, self._width)
        return split.transpose(1, 2, 3, 0, 4).reshape(*split.shape[1:4], -1)

    def mean(self, gains: Array) -> Array:
        """`[kernel rows, kernel columns, channels]`, of the patches times their `gains`."""
        self._sum_waiting()
        return (self._sums / self.count + self._centre) * gains

    def covariance(self, gains: Array) -> Array | None:
        """`[blocks, values, values]`, or None for a kernel too large to relate its taps."""
        self._sum_waiting()
        if (products := self._products) is None:
            return None
        sums = self.to_blocks(self._sums[None] / self.count**0.5).astype(products.dtype)
        factors = np.broadcast_to(gains / self.count**0.5, self._sums.shape)
        factors = self.to_blocks(factors[None]).astype(products.dtype)
        covariance = sums * sums.swapaxes(1, 2)
        np.subtract(products, covariance, out=covariance)
        # As much as rounding may have taken, so that a constant input leaves it positive.
        own = range(size := len(products[0]))
        covariance[:, own, own] += size * 2.0**-22 * products[:, own, own]
        covariance *= factors
        covariance *= factors.swapaxes(1, 2)
        return covariance.astype(np.float32, copy=False)


def _squared(blocks: Array) -> Array:
    """Into longer rows: NumPy mirrors a triangle slowly if they are a power of two apart."""
    count, _, size = blocks.shape
    out = np.empty((count, size, size + size // 32), blocks.dtype)[..., :size]
    return np.matmul(blocks.swapaxes(1, 2), blocks, out=out)
