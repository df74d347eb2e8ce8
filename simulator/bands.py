"""Runs an `nn` segment on a frame that is too large to hold, a band of rows at a time.

In each round, every op computes its next rows, as far as those of its operands are there. A row is
dropped once all its readers are past it. So only an op that needs all of an operand, such as a
global pool, makes a whole tensor stay in memory.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.nn.movement import Run
from ..progress import track
from .nn_interpreter import evaluate_kernel, window_for_rows

ROUND_VALUES = 1 << 20  # of the largest tensor, that a round computes


class Band(NamedTuple):
    """The rows of a tensor from `first` on. By default, all of it."""

    values: Array
    first: int = 0
    is_last: bool = True


See = Callable[[SSAValue, Band], None]


def run_in_bands(
    ops: Sequence[nn.KernelOp],
    arguments: Mapping[SSAValue, Array],
    see: See,
    whole: Container[SSAValue] = (),
) -> None:
    """Shows `see` each op's result from top to bottom, in one band if it is among the `whole`."""
    held = {value: _Rows(value) for value in (*arguments, *(op.result for op in ops))}
    rounds = -(-max(op.tensor.size for op in ops) // ROUND_VALUES)
    layers = [_Layer(op, held, op.result in whole, rounds) for op in ops]
    for value, x in arguments.items():
        held[value].append(x)
    for share in track(range(1, rounds + 1), "Running layers"):
        while any(layer.result.end < layer.result.height * share // rounds for layer in layers):
            for layer in layers:
                if band := layer.advance():
                    see(layer.op.result, band)


def _height(tensor: nn.Tensor) -> int:
    """Anything but a single image counts as one row."""
    return tensor.shape[1] if len(tensor.shape) > 2 and tensor.shape[0] == 1 else 1


class _Rows:
    """Those of a tensor that have been computed, and may still be read."""

    def __init__(self, value: SSAValue) -> None:
        self.tensor = nn.Tensor.of(value)
        self.height, self.end = _height(self.tensor), 0
        self.wanted: dict[tuple[nn.KernelOp, int], int] = {}  # each reader's next row
        self._bands = deque[tuple[range, Array]]()

    @property
    def is_complete(self) -> bool:
        return self.end == self.height

    def shape(self, count: int) -> nn.Shape:
        shape = self.tensor.shape
        return shape if count == self.height else (1, count, *shape[2:])

    def append(self, values: Array) -> None:
        rows = range(self.end, self.end + (values.shape[1] if self.height > 1 else 1))
        self._bands.append((rows, values))
        self.end = rows.stop
        self.drop_unwanted()

    def drop_unwanted(self) -> None:
        while self._bands and self._bands[0][0].stop <= min(self.wanted.values(), default=self.end):
            self._bands.popleft()

    def read(self, rows: range) -> Array:
        parts = [
            x if own == rows else x[:, max(rows.start - own.start, 0) : rows.stop - own.start]
            for own, x in self._bands
            if own.start < rows.stop and rows.start < own.stop
        ]
        if not parts:  # a window that lies in the padding
            return np.empty(self.shape(0), self.tensor.dtype.numpy)
        return np.concatenate(parts, 1) if parts[1:] else parts[0]


class _Layer:
    """An op, which computes the rows of its result in multiples of a grain."""

    def __init__(
        self, op: nn.KernelOp, held: Mapping[SSAValue, _Rows], is_whole: bool, rounds: int
    ) -> None:
        self.op, self.result = op, held[op.result]
        self._operands = [held[value] for value in op.inputs]
        height = self.result.height
        self._grain = height if is_whole else _grain(op)
        # All keep pace with each other, or the rows of the quickest would pile up.
        self._pace, self._due = height / rounds, 0.0
        self._reserve()

    def advance(self) -> Band | None:
        first, height = self.result.end, self.result.height

        def must_wait(end: int) -> bool:
            reads = zip(self._operands, self._part(range(first, end))[1], strict=True)
            return any(rows.stop > operand.end for operand, rows in reads)

        self._due = min(self._due, first + self._grain) + self._pace
        due = height if self._grain == height else min(int(self._due), height)
        ends = range(first + self._grain, due + 1, self._grain)
        if not (count := bisect_left(ends, True, key=must_wait)):
            return None
        kernel, reads = self._part(rows := range(first, ends[count - 1]))
        operands = list(map(_Rows.read, self._operands, reads))
        tensor = replace(self.result.tensor, shape=self.result.shape(len(rows)))
        self.result.append(values := evaluate_kernel(kernel, operands, tensor))
        self._reserve()
        return Band(values, first, self.result.is_complete)

    def _reserve(self) -> None:
        rest = range(self.result.end, self.result.height)
        reads = self._part(rest)[1] if rest else [rest] * len(self._operands)
        for index, (operand, rows) in enumerate(zip(self._operands, reads, strict=True)):
            operand.wanted[self.op, index] = rows.start if rows else operand.height
            operand.drop_unwanted()

    def _part(self, rows: range) -> tuple[nn.Kernel, list[range]]:
        """The kernel that gives only these rows, and the rows that it takes of each operand."""
        kernel, heights = self.op.kernel, [operand.height for operand in self._operands]
        if len(rows) == self.result.height:
            return kernel, list(map(range, heights))
        if isinstance(kernel, nn.Move):
            return _move_for_rows(kernel, rows, len(heights))
        if isinstance(kernel, nn.Reshape):
            ends = (row * heights[0] // self.result.height for row in (rows.start, rows.stop))
            return kernel, [range(*ends)]
        reads = [rows if height > 1 else range(1) for height in heights]
        if isinstance(kernel, nn.Conv | nn.Pool):
            window, taken = window_for_rows(kernel.window, rows)
            kernel, reads[0] = replace(kernel, window=window), range(heights[0])[taken]
        return kernel, reads


def _grain(op: nn.KernelOp) -> int:
    kernel, height = op.kernel, _height(op.tensor)
    operands = [nn.Tensor.of(value) for value in op.inputs]
    if isinstance(kernel, nn.Reshape):
        return height // gcd(height, _height(operands[0]))
    if isinstance(kernel, nn.Move):
        is_by_rows = height > 1 and all(piece.axes[1] == 1 for piece in kernel.pieces)
    elif isinstance(kernel, nn.Map):
        is_by_rows = kernel.axis != 1
    else:
        is_by_rows = isinstance(kernel, nn.Conv | nn.Pool | nn.Lookup | nn.Lrn | nn.Custom)
    return 1 if is_by_rows and all(x.shape[:1] == (1,) for x in operands) else height


def _move_for_rows(move: nn.Move, rows: range, operands: int) -> tuple[nn.Move, list[range]]:
    pairs = [  # of a row of the band, and the operand's row that it takes
        [
            (at - rows.start, run.start + run.step * ((at - run.at) // run.repeat))
            for run in piece.runs[1]
            for at in range(max(run.at, rows.start), min(run.at + run.count, rows.stop))
        ]
        for piece in move.pieces
    ]
    taken: list[list[int]] = [[] for _ in range(operands)]
    for piece, found in zip(move.pieces, pairs, strict=True):
        taken[piece.operand] += [row for _, row in found]
    reads = [range(min(found), max(found) + 1) if found else range(0) for found in taken]
    pieces = (
        replace(piece, runs=(piece.runs[0], runs, *piece.runs[2:]))
        for piece, found in zip(move.pieces, pairs, strict=True)
        if (runs := tuple(Run(at, 1, row - reads[piece.operand].start) for at, row in found))
    )
    return replace(move, pieces=tuple(pieces)), reads
