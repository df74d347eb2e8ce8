"""A convolution's weights and bias, as INT8 codes or in FP16."""

import zlib
from dataclasses import dataclass, replace

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Correction
from ...errors import Error

INT32_MAX = 2**31 - 1
LARGEST_CODE = 127
DEEPEST = 1 << 22  # products in one INT8 sum
SAFE_FP16 = (2.0**-8, 2.0**15)  # a channel's largest weight; beyond these it is rescaled


@dataclass(frozen=True, eq=False)
class Filters:
    """Channel `c` computes `weights[c] · x * scales[c] + bias[c]`."""

    weights: Array
    scales: Array
    bias: Array

    @property
    def rows(self) -> Array:
        return self.weights.reshape(len(self.weights), -1)

    def rescaled(self, units: Array) -> "Filters":
        """The same function, with each channel's weights counted in its own `units`."""
        weights = self.weights * (1 / units).astype(np.float32).reshape(-1, 1, 1, 1)
        return replace(self, weights=weights, scales=self.scales * units)


def filters_of(conv: nn.Conv, input_gains: Array, output_gains: Array) -> Filters:
    """The filters that take an input with one set of gains to a result with another."""
    weights, channels = conv.weights, len(conv.weights)
    if (input_gains != 1).any():
        undo = np.broadcast_to(1 / input_gains, conv.groups * weights.shape[3]).astype(np.float32)
        undo = undo.reshape(conv.groups, -1).repeat(channels // conv.groups, 0)
        weights = weights * undo[:, None, None]
    bias, scales = conv.parameters(channels, DType.F32)
    scales = scales.astype(np.float64) * output_gains
    return Filters(weights, scales, bias * scales)


def in_code_units(
    filters: Filters, input_scale: float, per_tensor: bool, coverage: float = 1
) -> Filters:
    """Scales `coverage` times the largest weight to 127, or less if a sum could overflow INT32.

    That also serves a dead channel, whose bias alone then sets its scale.
    """
    signs = np.where(filters.scales < 0, -1.0, 1.0)
    scales, magnitudes = np.abs(filters.scales), np.abs(filters.rows)
    steps = magnitudes.max(1) * scales * coverage / LARGEST_CODE
    # Each weight may be rounded up by a whole step, and meets an input of up to 255 steps.
    room = INT32_MAX - 256 * magnitudes.shape[1]
    if magnitudes.shape[1] > DEEPEST:
        raise Error(f"a sum of {magnitudes.shape[1]} products could overflow INT32")
    worst = 256 * magnitudes.sum(1, np.float64) * scales + 2 * np.abs(filters.bias) / input_scale
    steps = np.maximum(steps, worst / room).clip(min=1e-30)
    if per_tensor:
        steps = np.full_like(steps, steps.max())
    factors = (signs * scales / steps).astype(np.float32).reshape(-1, 1, 1, 1)
    return Filters(filters.weights * factors, steps, filters.bias)


def nearest_codes(weights: Array) -> Array:
    return np.rint(weights).clip(-LARGEST_CODE, LARGEST_CODE)


def rounded(filters: Filters, correction: Correction | None) -> Filters:
    codes, bias = nearest_codes(filters.weights), filters.bias
    if correction and correction.bias.shape != bias.shape:
        raise Error("its bias correction does not fit it")
    if correction and correction.rounding:
        codes += _unpack_rounding(correction.rounding, codes.size).reshape(codes.shape)
    codes.clip(-LARGEST_CODE, LARGEST_CODE, out=codes)
    return Filters(codes, filters.scales, bias + correction.bias if correction else bias)


def pack_rounding(changes: Array) -> bytes:
    packer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    return packer.compress(changes.astype(np.int8).tobytes()) + packer.flush()


def _unpack_rounding(packed: bytes, count: int) -> Array:
    try:
        return np.frombuffer(zlib.decompressobj().decompress(packed, count + 1), np.int8, count)
    except (zlib.error, ValueError):
        raise Error("its weight rounding does not fit it") from None


def integer_parameters(filters: Filters, grid: nn.Quantization) -> tuple[Array, Array, Array]:
    """Weights, a bias that makes up for the input's zero point, and the real value of a sum's unit.

    `filters` has whole weights within ±255.
    """
    if filters.weights.max() > 254:  # two passes reach -256 but not +255
        filters = filters.rescaled(np.where(filters.rows.max(1) > 254, -1.0, 1.0))
    narrow = filters.weights.min() >= -128 and filters.weights.max() <= 127
    weights = filters.weights.astype(np.int8 if narrow else np.int16)
    rows, units = weights.reshape(len(weights), -1), filters.scales * grid.scale
    bias = np.divide(filters.bias, units, out=np.zeros_like(units), where=units != 0)
    bias = np.rint(bias) - grid.zero_point * rows.sum(1, np.int64)
    # Float32 rounds the largest biases that a model can hold, by up to this much.
    if np.abs(bias).max() > INT32_MAX * (1 + 2.0**-14):
        raise Error("its bias overflows INT32")
    deep = rows.shape[1] * 255 * 128 > INT32_MAX
    if deep and 128 * np.abs(rows.astype(np.int16)).sum(1, np.int64).max() > INT32_MAX:
        raise Error("its sums could overflow INT32")
    return weights, bias.clip(-INT32_MAX, INT32_MAX).astype(np.int32), units


def in_fp16_range(filters: Filters) -> Filters:
    """Moves a power of two into the scale of each channel whose weights FP16 cannot hold."""
    largest = np.abs(filters.rows).max(1)
    unsafe = (largest > 1e-30) & (largest < SAFE_FP16[0]) | (largest > SAFE_FP16[1])
    if not unsafe.any():
        return filters
    return filters.rescaled(np.where(unsafe, np.ldexp(0.5, np.frexp(largest)[1]), 1.0))
