"""The array's instructions, and the write-back of their sums."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import gcd, prod

import numpy as np

from ....targets import Target, cost
from ....targets.actions import Actions
from ... import arithmetic, windows
from ...arithmetic import PARAMETER_BYTES, Array, DType, WriteBack
from ...fp16_sums import Passes
from ...windows import Window
from ..fields import (
    Acc,
    Act,
    Code,
    Destination,
    Size,
    StridedAcc,
    SumType,
    ValueType,
    Weight,
)
from ..operands import Access
from .base import SUM_BYTES, TABLE_BYTES, Engine, Extent, Instruction, Timing, feature_map, typed
from .transfers import store_timing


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
        source = feature_map(target, self.input, self.extent, self.dtype)
        weights = Access(self.weights, (prod(self.weight_shape) * self.dtype.bytes,))
        if self.accumulate:
            return source, weights, Access(self.sums, sums), Access(self.sums, sums, True)
        return source, weights, Access(self.sums, sums, True)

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
        return store_timing(target, work, accesses[-1])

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
