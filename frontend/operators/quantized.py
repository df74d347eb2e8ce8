"""QuantizeLinear, DequantizeLinear and Cast: how 8-bit codes become real values on a grid.

QuantizeLinear is a map that rounds to its grid. The codes are held as the real values that they
stand for, so a DequantizeLinear with the same scale and zero point has nothing left to do.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx

from ...dialects.arithmetic import Array
from ...dialects.nn import Quantization
from ...errors import Error
from ..formulas import Formula, clamp, compute, rint
from ..node import Node
from ..registry import constant_parameters, float_or_8_bit_data, newer_operator, operator
from ..values import CODES, FLOATS, Value, constant, copy

MICROSOFT = "com.microsoft"
QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "QLinear", "QGemm")  # how their names begin

_UINT8_SHIFT = 128  # a grid's codes are INT8


def grid_of(scale: float, zero: int, dtype: np.dtype[Any]) -> Quantization:
    """The grid whose codes of `dtype` stand for `(code - zero) * scale`."""
    if not 0 < scale < np.inf:
        raise Error(f"its scale must be positive and finite, not {scale}")
    return Quantization(float(scale), int(zero) - _UINT8_SHIFT * (dtype == np.uint8))


def zero_code(grid: Quantization, dtype: np.dtype[Any]) -> int:
    return grid.zero_point + _UINT8_SHIFT * bool(dtype == np.uint8)


def real_values(codes: Array, grid: Quantization) -> Array:
    return (codes.astype(np.float32) - zero_code(grid, codes.dtype)) * np.float32(grid.scale)


def expected_grid(
    name: str,
    value: Value,
    readers: Mapping[str, Sequence[onnx.NodeProto]],
    values: Mapping[str, Value],
) -> Quantization | None:
    """The grid on which an 8-bit tensor from the host is first dequantized.

    Any grid gives the right values; this one saves a `regrid`.
    """
    while value.is_8_bit and name in readers and (reader := readers[name][0]).op_type != "Cast":
        if reader.op_type.startswith(QUANTIZED):
            following = [*reader.input, "", ""][list(reader.input).index(name) + 1 :]
            scale, zero = (values.get(k, constant(0)).constant for k in following[:2])
            if (
                scale is not None
                and zero is not None
                and scale.size == zero.size == 1
                and scale > 0
            ):
                return grid_of(scale.item(), zero.item(), value.dtype)
            break
        name = reader.output[0]
    return grid_of(1, 0, value.dtype) if value.is_8_bit else None


def regrid(x: Value, grid: Quantization) -> Value:
    """The same 8-bit codes, standing for the values of another grid."""
    if x.is_constant:
        return constant(real_values(x.array, grid))
    old = x.grid
    assert old
    if old == grid:
        return x

    def body(x: Formula) -> Formula:
        return (rint(x / old.scale) + (old.zero_point - grid.zero_point)) * grid.scale

    return compute(body, x, grid=grid)


def _parameters(node: Node) -> tuple[Array, Array]:
    """The scale and the zero point, each ready to broadcast against the first input."""
    x, scale, zero = node.inputs[0], node.inputs[1].array, node.parameter(2)
    zero = np.zeros(1, np.int8) if zero is None else zero

    def spread(parameter: Array) -> Array:
        if parameter.size == 1:
            return parameter.reshape(())
        axis = node.axis(1)
        if block := node.attribute("block_size", 0):
            return parameter.take(np.arange(x.shape[axis]) // block, axis)
        return parameter.reshape(x.shape[axis], *[1] * (x.rank - 1 - axis))

    return spread(scale.astype(np.float32)), spread(zero.astype(np.float32))


def _real_type(node: Node) -> np.dtype[Any]:
    return node.inferred.get(node.proto.output[0], node.inputs[1]).dtype


def _code_type(node: Node) -> np.dtype[Any]:
    typed = node.inferred.get(node.proto.output[0]) or node.optional(2)
    return typed.dtype if typed else np.dtype(np.uint8)


def dequantize_constant(node: Node) -> Value:
    """Weights of at most 8 bits keep their scales, so that a convolution can keep their codes."""
    codes = node.inputs[0].array
    scale, zero = _parameters(node)
    real = codes.astype(np.float32)
    real -= zero
    real *= scale
    real = real.astype(_real_type(node), copy=False)
    keeps_codes = codes.dtype.itemsize == 1 and "int" in codes.dtype.name
    return constant(real, np.broadcast_to(scale, codes.shape) if keeps_codes else None)


def gives_8_bit_codes(node: Node) -> bool:
    """The result must be int8 or uint8."""
    return _code_type(node) in CODES


def takes_8_bit_codes(node: Node) -> bool:
    """The data must be int8 or uint8, and the result float32 or float16."""
    return node.inputs[0].is_8_bit and _real_type(node) in FLOATS


_QUANTIZE: dict[str, Any] = {
    "attributes": "axis block_size output_dtype saturate",
    "rules": [constant_parameters, gives_8_bit_codes],
}
_DEQUANTIZE: dict[str, Any] = {
    "attributes": "axis block_size output_dtype",
    "rules": [constant_parameters],
    "data": takes_8_bit_codes,
}


@operator("QuantizeLinear", **_QUANTIZE)
@operator("QuantizeLinear", domain=MICROSOFT, **_QUANTIZE)
def quantize(node: Node) -> Value:
    """The rounding point is kept."""
    x, dtype = node.inputs[0], _code_type(node)
    scale, zero = _parameters(node)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if scale.size == zero.size == 1:
        grid = grid_of(scale.item(), int(zero.item()), dtype)

        def to_grid(x: Formula) -> Formula:
            return clamp(rint(x / grid.scale), low - zero.item(), high - zero.item()) * grid.scale

        codes = copy(x) if x.grid == grid else compute(to_grid, x, grid=grid)
    else:

        def to_codes(x: Formula, scale: Formula, zero: Formula) -> Formula:
            return clamp(rint(x / scale) + zero, low, high)

        codes = compute(to_codes, x, constant(scale), constant(zero), grid=grid_of(1, 0, dtype))
    codes.dtype = dtype
    return codes


def _from_codes(codes: Formula, scale: Formula, zero: Formula) -> Formula:
    return (codes - zero) * scale


@operator("DequantizeLinear", **_DEQUANTIZE)
@operator("DequantizeLinear", domain=MICROSOFT, **_DEQUANTIZE)
def dequantize(node: Node) -> Value:
    """On a constant, it gives a convolution or matrix product the model's own integer weights."""
    x = node.inputs[0]
    if x.is_constant:
        return dequantize_constant(node)
    scale, zero = _parameters(node)
    if scale.size == zero.size == 1:
        real = copy(regrid(x, grid_of(scale.item(), int(zero.item()), x.dtype)))
    else:
        codes = regrid(x, grid_of(1, 0, x.dtype))
        real = compute(_from_codes, codes, constant(scale), constant(zero))
    real.dtype = _real_type(node)
    return real


def keeps_8_bit_type(node: Node) -> bool:
    """From int8 or uint8 to the same type."""
    return node.inputs[0].is_8_bit and _code_type(node) == node.inputs[0].dtype


_on_codes = partial(
    newer_operator, takes=keeps_8_bit_type, rules=[constant_parameters], data=float_or_8_bit_data
)


@_on_codes("Cast", attributes="round_mode saturate to")
def cast_codes(node: Node) -> Value:
    return node.inputs[0]


@_on_codes("Clip")
def clip_codes(node: Node) -> Value:
    x = node.inputs[0]
    assert x.grid
    ends = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    given = zip(ends, map(node.parameter, (1, 2)), strict=True)
    codes = np.array([end if limit is None else limit.item() for end, limit in given], x.dtype)
    low, high = real_values(codes, x.grid).tolist()
    return compute(partial(clamp, low=low, high=high), x, grid=x.grid)


def casts_to_float(node: Node) -> bool:
    """The data must be numbers, and the result float32 or float16."""
    return node.inputs[0].dtype.kind in "fiub" and node.inferred[node.proto.output[0]].is_float


@operator("Cast", attributes="round_mode saturate to", data=casts_to_float)
def cast(node: Node) -> Value:
    """The precision of the compiled program takes the place of the model's float types."""
    x = node.inputs[0]
    return regrid(x, grid_of(1, 0, x.dtype)) if x.is_8_bit else x
