"""The engines' instructions, each declared once: fields, engine, memory, time and values.

A feature-map operand has two strides in NHWC (row, column), or three in NC1HWC0 (row, column,
block of C0 bytes). Accumulators hold 32-bit sums, densely, as `[rows, columns, channels]`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import gcd, prod
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ...targets import Target, cost
from ...targets.actions import Actions
from .. import arithmetic, windows
from ..arithmetic import PARAMETER_BYTES, Array, DType, Rescale, WriteBack
from ..fp16_sums import Passes
from ..windows import Normalization, PoolKind, Window
from .fields import (
    Acc,
    Act,
    Code,
    Destination,
    Dram,
    LayerIndex,
    Shape,
    Signals,
    Size,
    StridedAcc,
    StridedWeight,
    SumType,
    ValueType,
    Waits,
    Weight,
)
from .operands import DRAM, SRAMS, Access, Operand

SUM_BYTES = 4
TABLE_BYTES = cost.TABLE_BYTES

Extent = tuple[Size, Size, Size]  # rows, columns, channels


class Engine(StrEnum):
    LOAD_ACT = "load_act"
    LOAD_WEIGHT = "load_weight"
    MAC = "mac"
    VECTOR = "vector"
    POOL = "pool"
    CHANNEL = "channel"
    STORE = "store"


class Slot(StrEnum):
    LOAD_ACT = "load_act"
    LOAD_WEIGHT = "load_weight"
    COMPUTE = "compute"
    WRITE_BACK = "write_back"


SLOTS = dict.fromkeys(Engine, Slot.COMPUTE) | {
    Engine.LOAD_ACT: Slot.LOAD_ACT,
    Engine.LOAD_WEIGHT: Slot.LOAD_WEIGHT,
    Engine.STORE: Slot.WRITE_BACK,
}
_STEP_COUNTS = {
    Engine.VECTOR: "vector_steps",
    Engine.POOL: "window_steps",
    Engine.CHANNEL: "window_steps",
}


class Timing(NamedTuple):
    """An operation takes `lead` cycles, then the longer of `work` and its time on the bus."""

    work: int
    lead: int = 0
    bus_bytes: int = 0


@dataclass(frozen=True)
class Instruction:
    """Work for one engine. `layer` indexes the program's layers, for reports and faults."""

    mnemonic: ClassVar[str]
    ENGINE: ClassVar[Engine]
    OPCODE: ClassVar[int | None] = None  # of 16 bits, for an instruction from a plug-in

    wait: Waits = field(default=(), kw_only=True)
    signal: Signals = field(default=(), kw_only=True)
    layer: LayerIndex = field(default=0, kw_only=True)

    @property
    def engine(self) -> Engine:
        return self.ENGINE

    def changed(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, but several times faster."""
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", vars(self) | fields)
        return copy

    def accesses(self, target: Target) -> tuple[Access, ...]:
        """All that it reads and writes, reads first."""
        raise NotImplementedError

    def timing(self, target: Target) -> Timing:
        raise NotImplementedError

    def actions(self, target: Target) -> Actions:
        """What it costs in energy, besides DRAM: by default each access once, and its steps."""
        counts: dict[str, int] = {}
        for operand, shape, writes in self.accesses(target):
            if operand.memory in SRAMS:
                name = f"{operand.memory}_{'writes' if writes else 'reads'}"
                counts[name] = counts.get(name, 0) + prod(shape)
        if name := _STEP_COUNTS.get(self.engine):
            counts[name] = max(0, self.timing(target).work - target.engines.startup_cycles)
        return Actions(**counts)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        """An array for each access that writes, given the bytes of each one that reads.

        All have a leading axis of passes, of length 1 in weight SRAM. A result may have any type
        and shape that give its access's bytes.
        """
        raise NotImplementedError


def feature_map(
    target: Target, operand: Operand, extent: Extent, dtype: DType, writes: bool = False
) -> Access:
    rows, columns, channels = extent
    run, block = channels * dtype.bytes, target.array.depth
    inner = (run // block, block) if len(operand.strides) == 3 else (run,)
    return Access(operand, (rows, columns, *inner), writes)


def typed(data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """The bytes of a read as `[passes, *shape]` values."""
    return data.view(dtype.numpy).reshape(len(data), *shape)


def _bus_bytes(target: Target, access: Access) -> int:
    return cost.bus_bytes(target, *access.runs()) if access.operand.memory in DRAM else 0


def _store_timing(target: Target, work: int, destination: Access) -> Timing:
    bus_bytes = _bus_bytes(target, destination)
    latency = target.dram.latency if bus_bytes else 0
    return Timing(work, target.engines.startup_cycles + latency, bus_bytes)


@dataclass(frozen=True)
class Nop(Instruction):
    """Only waits and signals, for an operation that needs more events than it can name."""

    mnemonic = "nop"
    on: Engine

    @property
    def engine(self) -> Engine:
        return self.on

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return ()

    def timing(self, target: Target) -> Timing:
        return Timing(1)

    def actions(self, target: Target) -> Actions:
        return Actions()

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return ()


@dataclass(frozen=True)
class Copy(Instruction):
    source: Act
    destination: Act
    shape: Shape

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return Access(self.source, self.shape), Access(self.destination, self.shape, True)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return reads


@dataclass(frozen=True)
class LoadAct(Copy):
    """Copies from DRAM to activation SRAM. `shape` has up to four dimensions, the last in bytes."""

    mnemonic = "load_act"
    ENGINE = Engine.LOAD_ACT
    source: Dram

    def timing(self, target: Target) -> Timing:
        source, destination = self.accesses(target)
        work = cost.stream_cycles(target, *destination.runs())
        return Timing(work, target.dram.latency, _bus_bytes(target, source))


@dataclass(frozen=True)
class LoadWeight(Instruction):
    """Copies from DRAM to weight SRAM.

    If `compressed` is not zero, the source is one run of that many bytes: a mask with a bit for
    each byte of `shape`, lowest bit first and padded to a whole byte, then the non-zero bytes.
    """

    mnemonic = "load_weight"
    ENGINE = Engine.LOAD_WEIGHT
    source: Dram
    destination: StridedWeight
    shape: Shape
    compressed: Size = 0

    def accesses(self, target: Target) -> tuple[Access, ...]:
        source = Access(self.source, (self.compressed,) if self.compressed else self.shape)
        return source, Access(self.destination, self.shape, True)

    def timing(self, target: Target) -> Timing:
        source, destination = self.accesses(target)
        work = cost.stream_cycles(target, *destination.runs())
        if self.compressed:
            work = max(work, cost.expand_cycles(target, prod(self.shape)))
        return Timing(work, target.dram.latency, _bus_bytes(target, source))

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        if not self.compressed:
            return reads
        packed, size = reads[0][0], prod(self.shape)
        mask_bytes = cost.ceil_div(size, 8)
        present = np.unpackbits(packed[:mask_bytes], count=size, bitorder="little").view(np.bool_)
        (positions,) = present.nonzero()
        if mask_bytes + len(positions) > len(packed):
            raise ValueError("the mask of the compressed weights names more bytes than follow it")
        expanded = np.zeros(size, np.uint8)
        expanded[positions] = packed[mask_bytes : mask_bytes + len(positions)]
        return [expanded]


@dataclass(frozen=True)
class Store(Copy):
    """Copies from activation SRAM to DRAM or activation SRAM."""

    mnemonic = "store"
    ENGINE = Engine.STORE
    destination: Destination

    def timing(self, target: Target) -> Timing:
        accesses = self.accesses(target)
        work = max(cost.stream_cycles(target, *access.runs()) for access in accesses)
        return _store_timing(target, work, accesses[1])


@dataclass(frozen=True)
class Mac(Instruction):
    """Base of the array's instructions, which slide `window` over an `input` of `extent`.

    Taps outside the input read `pad_value`. The `size` rows and columns of sums overwrite the
    accumulators, or with `accumulate` add to them: INT32 for INT8 operands, FP32 for FP16.
    """

    ENGINE = Engine.MAC
    input: Act
    weights: Weight
    sums: Acc
    extent: Extent
    size: tuple[Size, Size]
    window: Window = field(default=Window(), kw_only=True)
    dtype: ValueType = field(default=DType.I8, kw_only=True)
    pad_value: Code = field(default=0, kw_only=True)
    accumulate: bool = field(default=False, kw_only=True)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """The weights lie densely in this shape."""
        raise NotImplementedError

    @property
    def output_channels(self) -> int:
        raise NotImplementedError

    @property
    def spans(self) -> bool:
        pixel_bytes = self.extent[2] * self.dtype.bytes
        return windows.spans_taps(self.input.strides, pixel_bytes, self.window)

    @property
    def macs(self) -> int:
        return prod(self.size) * prod(self.weight_shape)

    def accesses(self, target: Target) -> tuple[Access, ...]:
        sums = (prod(self.size) * self.output_channels * SUM_BYTES,)
        return (
            feature_map(target, self.input, self.extent, self.dtype),
            Access(self.weights, (prod(self.weight_shape) * self.dtype.bytes,)),
            *([Access(self.sums, sums)] if self.accumulate else []),
            Access(self.sums, sums, True),
        )

    def _actions(self, passes_in_a_sum: int, reads_of_a_window: int) -> Actions:
        """Each pass but a sum's first reads the accumulators. Padding is multiplied, not read."""
        pixels, item, is_integer = prod(self.size), self.dtype.bytes, self.dtype.is_integer
        sums = pixels * self.output_channels * SUM_BYTES
        taps = prod(self.window.taps_inside(i, self.size[i], self.extent[i]) for i in (0, 1))
        return Actions(
            int8_macs=self.macs if is_integer else 0,
            fp16_macs=0 if is_integer else self.macs,
            act_reads=reads_of_a_window * taps * self.extent[2] * item,
            weight_reads=prod(self.weight_shape) * item,
            acc_reads=sums * (passes_in_a_sum - 1 + self.accumulate),
            acc_writes=sums * passes_in_a_sum,
        )

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        convolve = windows.convolve if isinstance(self, Conv) else windows.convolve_depthwise
        x, rule = typed(reads[0], self.extent, self.dtype), (self.window, self.size, self.pad_value)
        (kernel,) = typed(reads[1], self.weight_shape, self.dtype)
        sum_type = np.int32 if self.dtype.is_integer else np.float32
        onto = reads[2].view(sum_type) if self.accumulate else None
        return [convolve(x, kernel, *rule, Passes.of(target, self.spans), onto)]


@dataclass(frozen=True)
class Conv(Mac):
    """A convolution or matrix product. Weights are `[filters, kernel rows, taps, channels]`.

    An activation vector spans neighbouring taps when they are contiguous in SRAM.
    """

    mnemonic = "conv"
    filters: Size

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (self.filters, *self.window.kernel, self.extent[2])

    @property
    def output_channels(self) -> int:
        return self.filters

    def timing(self, target: Target) -> Timing:
        depth = self.extent[2] * self.dtype.bytes
        passes = cost.conv_passes(target, self.window.kernel, depth, self.filters, self.spans)
        return Timing(cost.conv_cycles(target, passes, prod(self.size)))

    def actions(self, target: Target) -> Actions:
        depth = self.extent[2] * self.dtype.bytes
        passes = cost.conv_passes(target, self.window.kernel, depth, 1, self.spans)
        return self._actions(passes, cost.ceil_div(self.filters, target.array.width))


@dataclass(frozen=True)
class Depthwise(Mac):
    """A depthwise convolution. Weights are `[kernel rows, taps, channels]`."""

    mnemonic = "depthwise"

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (*self.window.kernel, self.extent[2])

    @property
    def output_channels(self) -> int:
        return self.extent[2]

    def timing(self, target: Target) -> Timing:
        window, run = self.window, self.extent[2] * self.dtype.bytes
        pitch, step = self.input.strides[1], gcd(self.input.address, *self.input.strides)
        taps = (window.kernel, run, pitch, window.dilation[1])
        return Timing(cost.depthwise_cycles(target, *taps, prod(self.size), step))

    def actions(self, target: Target) -> Actions:
        rows, taps = self.window.kernel
        return self._actions(rows * cost.ceil_div(taps, target.array.depthwise_taps), 1)


@dataclass(frozen=True)
class Drain(Instruction):
    """Takes sums out of the accumulators, through the write-back path, to SRAM or DRAM.

    `parameters` holds two words for each channel: its bias, of the sums' type, and its packed
    multiplier. `residual` is a feature map of `residual_dtype`, used if `write_back` says so.
    With a row and a column stride, `sums` is part of a larger tile.
    """

    mnemonic = "drain"
    ENGINE = Engine.STORE
    sums: StridedAcc
    parameters: Weight
    destination: Destination
    extent: Extent
    write_back: WriteBack = WriteBack()
    sums_dtype: SumType = DType.I32
    dtype: ValueType = DType.I8
    residual: Act | None = None
    residual_dtype: ValueType = DType.I8
    table: Weight | None = None

    def accesses(self, target: Target) -> tuple[Access, ...]:
        rows, columns, channels = self.extent
        sums = (rows, columns, channels * SUM_BYTES)
        reads = [
            Access(self.sums, sums if self.sums.strides else (prod(sums),)),
            Access(self.parameters, (channels * PARAMETER_BYTES,)),
        ]
        if self.residual:
            reads.append(feature_map(target, self.residual, self.extent, self.residual_dtype))
        if self.table:
            reads.append(Access(self.table, (TABLE_BYTES,)))
        return *reads, feature_map(target, self.destination, self.extent, self.dtype, True)

    def timing(self, target: Target) -> Timing:
        """All its maps are walked together, so the one with the shortest runs sets the pace."""
        accesses, values = self.accesses(target), prod(self.extent)
        maps = [(accesses[-1], self.dtype)]
        maps += [(accesses[2], self.residual_dtype)] if self.residual else []
        runs = max(access.runs()[0] for access in (accesses[0], *(access for access, _ in maps)))
        run = max(1, values // runs)
        work = max(
            cost.stream_cycles(target, runs, run * dtype.bytes, target.array.width * dtype.bytes)
            for _, dtype in maps
        )
        work += cost.parameter_delay(target, self.extent[2], values, run, bool(self.table))
        return _store_timing(target, work, accesses[-1])

    def actions(self, target: Target) -> Actions:
        values = prod(self.extent)
        parameters = cost.parameters_read(target, self.extent[2], values) * PARAMETER_BYTES
        reads = parameters + TABLE_BYTES * bool(self.table)
        return super().actions(target)._replace(weight_reads=reads, drained_values=values)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        sums = typed(reads[0], self.extent, self.sums_dtype)
        words = reads[1].view(np.int32).reshape(-1, 2)
        bias = words[:, 0].view(sums.dtype)
        scales = arithmetic.unpack_multipliers(words[:, 1]).astype(np.float32)
        residual = typed(reads[2], self.extent, self.residual_dtype) if self.residual else None
        table = reads[-1][0].view(np.int8) if self.table else None
        steps = self.write_back
        return [arithmetic.write_back(sums, bias, scales, steps, self.dtype, residual, table)]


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
