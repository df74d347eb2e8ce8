"""Number formats, rescaling and the write-back path: the arithmetic of all three dialects.

Every rounding is to the nearest, ties to even. A multiplier is a fixed-point number: a signed
mantissa of 22 bits and a shift. Its product with a 32-bit sum has at most 53 bits, so float64
computes the integer arithmetic exactly.
"""

from ctypes import c_float
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, cached_property
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..targets.cost import PARAMETER_BYTES as PARAMETER_BYTES

Array = NDArray[Any]

MANTISSA_BITS = 22
MAX_SHIFT = 127
FRACTION_BITS = 16  # kept by both terms when a residual is added on the way to INT8
FP16_HOLDS = (2.0**-17, 65504.0)  # the sizes that keep seven bits or more


class DType(StrEnum):
    I8 = "i8"
    F16 = "f16"
    I32 = "i32"
    F32 = "f32"
    I16 = "i16"  # only for weights whose centred values exceed INT8

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY_TYPES[self]

    @cached_property
    def bytes(self) -> int:
        return _NUMPY_TYPES[self].itemsize

    @cached_property
    def is_integer(self) -> bool:
        return _NUMPY_TYPES[self].kind == "i"

    @staticmethod
    def of(array: Array) -> "DType":
        return _dtype_for(array.dtype)


_NUMPY_TYPES = {dtype: np.dtype(f"<{dtype[0]}{int(dtype[1:]) // 8}") for dtype in DType}


@cache
def _dtype_for(dtype: np.dtype[Any]) -> DType:
    return DType(f"{dtype.kind}{8 * dtype.itemsize}")


with np.errstate(invalid="ignore"):  # some are signalling NaNs
    _HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def widened(values: Array) -> Array:
    """In float32. NumPy's own conversion of FP16 takes three times as long as a table."""
    if values.dtype != np.float16 or not values.ndim:
        return values.astype(np.float32, copy=False)
    return _HALVES.take(values.view(np.uint16), mode="wrap")


def canonical(values: Array) -> Array:
    """Floats in which every NaN is the quiet one with no sign and no payload."""
    is_nan = np.isnan(values)
    return np.where(is_nan, values.dtype.type(np.nan), values) if is_nan.any() else values


def _with_sign(values: Array, x: Array, y: Array, combine: np.ufunc) -> Array:
    """Floats take the sign that `combine` makes of the operands' sign bits."""
    if values.dtype.kind != "f":
        return values
    bits = f"u{values.itemsize}"
    signs = combine(*(np.asarray(operand, values.dtype).view(bits) for operand in (x, y)))
    return np.copysign(values, signs.view(values.dtype))


def maximum(x: Array, y: Array) -> Array:
    """As in IEEE 754-2019: NaN if either is, and -0 is less than 0."""
    return _with_sign(np.maximum(x, y), x, y, np.bitwise_and)


def minimum(x: Array, y: Array) -> Array:
    return _with_sign(np.minimum(x, y), x, y, np.bitwise_or)


def convert(values: Array, dtype: DType, zero_point: int = 0) -> Array:
    """Rounds real values to `dtype`. Integers saturate and take NaN as 0; floats overflow."""
    if not dtype.is_integer:
        with np.errstate(over="ignore"):
            return canonical(values).astype(dtype.numpy)
    limits = np.iinfo(dtype.numpy)
    rounded = np.asarray(np.rint(values, dtype=np.float64))
    rounded[np.isnan(rounded)] = 0
    rounded += zero_point
    return rounded.clip(limits.min, limits.max, out=rounded).astype(dtype.numpy)


def to_float32(value: float) -> float:
    return c_float(value).value


def count_saturated(codes: Array) -> int:
    """How many unrounded `codes` lie more than a step beyond INT8."""
    return int(np.count_nonzero((codes < -129) | (codes > 128)))


def pack_multipliers(real: ArrayLike) -> Array:
    """The nearest multipliers, as words: the mantissa above an 8-bit signed right shift."""
    values = np.asarray(real, np.float64)
    shift = np.minimum(MANTISSA_BITS - np.frexp(values)[1], MAX_SHIFT)
    if not (np.abs(values) < 2.0**MAX_SHIFT).all():  # beyond it, float32 could not hold one
        raise OverflowError("a multiplier is out of range")
    mantissa = np.rint(np.ldexp(values, shift)).astype(np.int32)
    return (mantissa << 8) | (shift.astype(np.int32) & 0xFF)


def unpack_multipliers(words: ArrayLike) -> Array:
    packed = np.asarray(words, np.int32)
    return np.ldexp((packed >> 8).astype(np.float64), -packed.astype(np.int8).astype(np.int32))


def multipliers(real: ArrayLike) -> Array:
    """The nearest values that multipliers can hold. They are exact in float32."""
    return unpack_multipliers(pack_multipliers(real)).astype(np.float32)


def multiplier(real: float) -> float:
    return float(multipliers(real))


@dataclass(frozen=True)
class Rescale:
    """The value `(q - zero_point) * multiplier`."""

    multiplier: float = 1.0
    zero_point: int = 0

    def to_real(self, stored: Array) -> Array:
        return (stored.astype(np.float32) - self.zero_point) * np.float32(self.multiplier)

    def to_stored(self, real: Array, dtype: DType) -> Array:
        return convert(real / np.float32(self.multiplier), dtype, self.zero_point)


@dataclass(frozen=True)
class WriteBack:
    """What happens to a sum after its channel's bias and multiplier, in this order.

    `rounded`: round and saturate to INT8 around its zero point, then rescale by it.
    `residual`: add a second tensor, rescaled by it.
    `zero_point`: added after rounding to INT8.
    `clamp`: limits of the stored value. A table can take its place.
    """

    rounded: Rescale | None = None
    residual: Rescale | None = None
    zero_point: int = 0
    clamp: tuple[float, float] = (-inf, inf)


@np.errstate(over="ignore", invalid="ignore")
def write_back(
    sums: Array,
    bias: Array,
    channel_multipliers: Array,
    steps: WriteBack,
    dtype: DType,
    residual: Array | None = None,
    table: Array | None = None,
) -> Array:
    """Turns sums, with channels last, into a tensor of `dtype`. `table[0]` is the image of -128.

    From INT32 to INT8 it computes in fixed point, and otherwise in FP32.
    """
    is_fixed = sums.dtype.kind == "i" and dtype is DType.I8
    values = np.add(sums, bias, dtype=np.float64 if sums.dtype.kind == "i" else np.float32)
    values = values if is_fixed else values.astype(np.float32, copy=False)
    if (channel_multipliers != 1).any():
        values *= channel_multipliers
    if steps.rounded:
        zero = steps.rounded.zero_point
        np.rint(values, out=values).clip(-128 - zero, 127 - zero, out=values)
        values *= steps.rounded.multiplier
    if steps.residual and residual is not None:
        addend = np.subtract(residual, steps.residual.zero_point, dtype=values.dtype)
        addend *= steps.residual.multiplier
        if is_fixed:
            values, addend = _to_fraction_bits(values), _to_fraction_bits(addend)
        values += addend
    low, high = steps.clamp
    if dtype is DType.F32:  # the float model, which the array does not run
        return values.clip(low, high, out=values) if low > -inf or high < inf else values
    if dtype is not DType.I8:
        values = maximum(values, np.array(low, np.float32)) if low > -inf else values
        return convert(minimum(values, np.array(high, np.float32)) if high < inf else values, dtype)
    if not is_fixed or (residual is not None and residual.dtype.kind == "f"):
        values[np.isnan(values)] = 0
    np.rint(values, out=values)
    values += steps.zero_point
    result = values.clip(max(low, -128), min(high, 127), out=values).astype(np.int8)
    return result if table is None else look_up(table, result)


def _to_fraction_bits(values: Array) -> Array:
    values *= 2.0**FRACTION_BITS
    np.rint(values, out=values)
    values *= 2.0**-FRACTION_BITS
    return values


def look_up(table: Array, codes: Array) -> Array:
    """The entries of a 256-entry table for INT8 `codes`."""
    return table.take(codes.view(np.uint8) ^ 0x80)
