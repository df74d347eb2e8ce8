"""Instructions that stream activation SRAM through the pool, channel or vector engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ....targets import Target, cost
from ....targets.actions import Actions
from ... import arithmetic, windows
from ...arithmetic import Array, DType, Rescale
from ...windows import Normalization, PoolKind, Window
from ..fields import (
    Act,
    Code,
    Shape,
    Size,
    Weight,
)
from ..operands import Access
from .base import TABLE_BYTES, Engine, Extent, Instruction, Timing, feature_map, typed
from .transfers import Copy


def tap_cycles(kind: PoolKind, dtype: DType) -> int:
    """A float sum is rounded in the cycle after each tap."""
    return 1 if kind is PoolKind.MAX or dtype.is_integer else 2


@dataclass(frozen=True)
class Pool(Instruction):
    """Pools the input less `rescale.zero_point`, multiplies, and rounds around `zero_point`."""

    mnemonic = "pool"
    ENGINE = Engine.POOL
    input: Act
    output: Act
    extent: Extent
    size: tuple[Size, Size]
    kind: PoolKind
    window: Window
    input_dtype: DType = DType.I8
    dtype: DType = DType.I8
    rescale: Rescale = Rescale()
    zero_point: Code = 0

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return (
            feature_map(target, self.input, self.extent, self.input_dtype),
            feature_map(target, self.output, (*self.size, self.extent[2]), self.dtype, True),
        )

    def timing(self, target: Target) -> Timing:
        run, pixels = self.extent[2] * self.input_dtype.bytes, prod(self.size)
        source, result = self.accesses(target)
        blocks = run // source.shape[-1]
        taps = prod(self.window.kernel) * tap_cycles(self.kind, self.input_dtype)
        reading = cost.window_cycles(target, pixels * blocks, taps, run // blocks)
        sides = (
            (access.shape[-1] // item, target.engines.bytes_per_cycle // item)
            for access, item in ((source, self.input_dtype.bytes), (result, self.dtype.bytes))
        )
        reading += pixels * cost.further_writes(self.extent[2], *sides)
        writing = cost.stream_cycles(target, *result.runs()) + target.engines.startup_cycles
        return Timing(max(reading, writing))

    def actions(self, target: Target) -> Actions:
        window = self.window
        taps = prod(window.taps_inside(a, self.size[a], self.extent[a]) for a in (0, 1))
        reads = taps * self.extent[2] * self.input_dtype.bytes
        return super().actions(target)._replace(act_reads=reads)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        x, result = typed(reads[0], self.extent, self.input_dtype), (self.dtype, self.zero_point)
        return [windows.pool(x, self.kind, self.window, self.size, self.rescale, *result)]


@dataclass(frozen=True)
class Lrn(Instruction):
    """Normalizes each pixel of an NHWC feature map across its channels."""

    mnemonic = "lrn"
    ENGINE = Engine.CHANNEL
    input: Act
    output: Act
    extent: Extent
    rule: Normalization
    input_dtype: DType = DType.I8
    dtype: DType = DType.I8
    source: Rescale = Rescale()
    result: Rescale = Rescale()

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return (
            feature_map(target, self.input, self.extent, self.input_dtype),
            feature_map(target, self.output, self.extent, self.dtype, True),
        )

    def timing(self, target: Target) -> Timing:
        rows, columns, channels = self.extent
        run = channels * max(self.input_dtype.bytes, self.dtype.bytes)
        return Timing(cost.window_cycles(target, rows * columns, self.rule.size, run))

    def actions(self, target: Target) -> Actions:
        taps = prod(self.extent) * self.rule.size
        return super().actions(target)._replace(act_reads=taps * self.input_dtype.bytes)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        x = typed(reads[0], self.extent, self.input_dtype)
        return [windows.normalize(x, self.rule, self.source, self.result, self.dtype)]


@dataclass(frozen=True)
class Move(Copy):
    """A strided copy within activation SRAM: a load step and a store step for each register.

    Source strides may be zero or negative, so it also repeats, reverses and transposes.
    """

    mnemonic = "move"
    ENGINE = Engine.VECTOR

    def timing(self, target: Target) -> Timing:
        width = target.registers.vector_bits // 8
        steps = sum(cost.stream_cycles(target, *a.runs(), width) for a in self.accesses(target))
        return Timing(target.vector.weight * steps + target.engines.startup_cycles)


@dataclass(frozen=True)
class Fill(Instruction):
    """Writes `value`, as a `dtype`, all over a strided part of activation SRAM."""

    mnemonic = "fill"
    ENGINE = Engine.VECTOR
    destination: Act
    shape: Shape
    value: float
    dtype: DType = DType.I8

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return (Access(self.destination, self.shape, True),)

    def timing(self, target: Target) -> Timing:
        runs = self.accesses(target)[0].runs()
        stores = cost.stream_cycles(target, *runs, target.registers.vector_bits // 8)
        return Timing(target.vector.weight * (1 + stores) + target.engines.startup_cycles)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        value = arithmetic.convert(np.array([self.value]), self.dtype)
        return [np.tile(value, prod(self.shape) // value.itemsize)]


@dataclass(frozen=True)
class Lookup(Instruction):
    """Maps INT8 values through a table: load, look up and store, for each register."""

    mnemonic = "lookup"
    ENGINE = Engine.VECTOR
    source: Act
    destination: Act
    table: Weight
    shape: Shape

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return (
            Access(self.source, self.shape),
            Access(self.table, (TABLE_BYTES,)),
            Access(self.destination, self.shape, True),
        )

    def timing(self, target: Target) -> Timing:
        source, _, destination = self.accesses(target)
        width = target.registers.vector_bits // 8
        loads, stores = (
            cost.stream_cycles(target, *a.runs(), width) for a in (source, destination)
        )
        steps = loads + max(loads, stores) + stores
        return Timing(target.vector.weight * steps + target.engines.startup_cycles)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return [arithmetic.look_up(reads[1][0], reads[0])]
