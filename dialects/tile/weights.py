"""What goes into weight SRAM, and for how long it stays.

Weight SRAM is two rings, each filled in order: one for weights, and one for parameters and tables.
They lie in different banks, since the array and the write-back path read at the same time.
"""

from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from ...targets import Target
from ...targets.cost import round_up, window_unit
from ..arithmetic import PARAMETER_BYTES, Array, pack_multipliers
from ..npu.instructions import TABLE_BYTES
from ..windows import Window
from .boxes import Box, Span, size_of
from .layers import ConvLayer, Layer, ProductLayer

PARAMETER_SHARE = 3 / 32  # holds the parameters of most groups whose weights fit the rest
LEAST_PARAMETER_BYTES = 1024


def ring_bytes(target: Target) -> tuple[int, int]:
    """The sizes of the weight ring, which comes first, and of the parameter ring."""
    total = target.sram.weight_bytes
    wanted = round_up(max(int(total * PARAMETER_SHARE), LEAST_PARAMETER_BYTES), window_unit(target))
    whole_banks = round_up(wanted, target.sram.bank_bytes)
    parameters = whole_banks if whole_banks <= total // 2 else wanted
    return total - parameters, parameters


def folded_window(window: Window, fold: int) -> Window:
    """The window of a convolution that computes `fold` neighbouring pixels as one."""
    return window if fold == 1 else _folded(window, fold)


@lru_cache(maxsize=1024)
def _folded(window: Window, fold: int) -> Window:
    return replace(
        window,
        kernel=(window.kernel[0], window.extent(1, fold)),
        stride=(window.stride[0], window.stride[1] * fold),
        dilation=(window.dilation[0], 1),
    )


def folded_weights(weights: Array, window: Window, fold: int) -> Array:
    """A copy of each filter for each of `fold` pixels, moved along by the stride."""
    if fold == 1:
        return weights
    filters, rows, _, depth = weights.shape
    folded = np.zeros((fold, filters, rows, window.extent(1, fold), depth), weights.dtype)
    for pixel in range(fold):
        first = pixel * window.stride[1]
        folded[pixel, :, :, first : first + window.extent(1) : window.dilation[1]] = weights
    return folded.reshape(fold * filters, *folded.shape[2:])


def runs_depthwise(layer: ProductLayer, fold: int) -> bool:
    """A folded depthwise convolution runs as a dense one."""
    return layer.is_channelwise and fold == 1


def weight_count(layer: ProductLayer, channels: Span, part: Box, fold: int) -> int:
    rows, taps, depth = size_of(part)
    if runs_depthwise(layer, fold):
        return prod(size_of(part))
    taps = layer.window.extent(1, fold) if fold > 1 else taps
    return fold * (channels[1] - channels[0]) * rows * taps * depth


def parameter_size(layer: Layer, channels: Span, fold: int) -> int:
    if not isinstance(layer, ProductLayer):
        return len(layer.tables)
    table = 0 if layer.kernel.table is None else TABLE_BYTES
    return fold * (channels[1] - channels[0]) * PARAMETER_BYTES + table


def parameter_image(layer: Layer, channels: Span, fold: int) -> bytes:
    """A bias and a packed multiplier for each channel, then the table if there is one."""
    if not isinstance(layer, ProductLayer):
        return layer.tables
    bias, multipliers = layer.kernel.parameters(layer.extent[2], layer.operands[0].dtype)
    chosen, table = slice(*channels), layer.kernel.table
    words = np.stack([bias[chosen].view(np.int32), pack_multipliers(multipliers[chosen])], 1)
    return words.tobytes() * fold + (b"" if table is None else table.tobytes())


def ring_of(target: Target, parameters: bool) -> tuple[int, int]:
    """The start and size of a ring."""
    sizes = ring_bytes(target)
    return sizes[0] * parameters, sizes[parameters]


def weight_tile(layer: ConvLayer, channels: Span, part: Box, term: int, fold: int) -> Array:
    tile = layer.weights(channels, part, term, runs_depthwise(layer, fold))
    return folded_weights(tile, layer.window, fold)
