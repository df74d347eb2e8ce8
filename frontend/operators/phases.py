"""Interleaves the phases of a transposed convolution.

An image's channels are ordered by the row and column within a block, and then by channel. Wide
pixels are moved by one strided move, which fuses with its neighbours. Thin ones and large blocks
occur at a model's ends, where a transpose folds into a port and costs nothing.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from ...dialects import nn
from ...dialects.nn import moves
from ...dialects.windows import Pair
from ..values import (
    Value,
    apply,
    concatenate,
    positions,
    reshape,
    take,
    transpose,
)

WIDE = 16  # channels
MAX_PHASES = 16  # positions in a block that are worth an op or a piece each


def spread_blocks(parts: Sequence[Value], block: Pair, kept: Sequence[range]) -> Value:
    """Spreads the channels of equal NHWC `parts` over blocks; gives the `kept` rows and columns."""
    samples, height, width, depth = parts[0].shape
    channels = depth * len(parts) // (block[0] * block[1])
    is_cut = len(kept[0]) < block[0] or len(kept[1]) < block[1]
    if channels < WIDE or not 1 < block[0] * block[1] <= MAX_PHASES or is_cut:
        x = concatenate(parts, 3)
        if block[0] > 1:
            x = transpose(reshape(x, (samples * height, width, block[0], -1)), (0, 2, 1, 3))
        x = reshape(x, (samples, height * block[0], width * block[1], channels))
        return take(x, {1: kept[0], 2: kept[1]})
    rows, columns = _phases(kept[0], block[0]), _phases(kept[1], block[1])
    pieces: list[nn.Piece] = []
    for cell, (row, column) in enumerate(product(rows, columns)):
        part, first = divmod(cell * channels, depth)
        runs = (moves.whole(samples), row, column, (nn.Run(0, channels, first),))
        pieces.append(nn.Piece(part, (0, 1, 2, 3), runs))
    shape = (samples, *map(len, kept), channels)
    return apply(nn.Move(tuple(pieces)), parts, shape, grid=parts[0].grid)


def _phases(kept: range, size: int) -> list[moves.Runs]:
    """For each position within a block of `size`, the runs that fill it along one axis."""
    source, phase = np.divmod(kept.start + positions(len(kept)), size)
    return [moves.runs_of(np.where(phase == wanted, source, -1)) for wanted in range(size)]
