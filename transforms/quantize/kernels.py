"""Turns each float32 kernel into one that works on stored values."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import TypeVar

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, WriteBack, multiplier, multipliers
from ...dialects.calibration import Calibration, Correction
from ...dialects.expressions import Primitive, Term
from ...errors import Error
from . import weights
from .encoding import Encoding
from .sharing import carries_gains

P = TypeVar("P", bound=nn.Product)

IDENTITY = (Term(Primitive.INPUT),)


def lower_kernel(
    op: nn.KernelOp,
    kernel: nn.Kernel,
    operands: Sequence[Encoding],
    result: Encoding,
    calibration: Calibration | None,
    correction: Correction | None,
) -> nn.Kernel:
    """`kernel` is the op's own, or stands in for it."""
    match kernel:
        case nn.Conv():
            return _conv(kernel, operands, result, calibration, correction)
        case nn.MatMul():
            return _matmul(
                kernel, nn.Tensor.of(op.inputs[0]).shape[-1], op.tensor, operands, result
            )
        case nn.Pool():
            ratio = multiplier(kernel.rescale.multiplier * operands[0].scale / result.scale)
            rescale = Rescale(ratio, operands[0].zero_point)
            return replace(kernel, rescale=rescale, zero_point=result.zero_point)
        case nn.Lrn():
            return replace(kernel, source=operands[0].to_real, result=result.from_real)
        case nn.Map() if carries_gains(op):
            return _map(kernel, list(map(_with_gains_kept, operands)), _with_gains_kept(result))
        case nn.Map():
            return _map(kernel, operands, result)
        case nn.Move():
            fill = replace(result, gains=result.gains[:1]).encode(np.array(kernel.fill))
            return replace(kernel, fill=float(fill))
        case nn.Reshape() | nn.Scanning():
            return kernel
        case nn.Custom():
            rescales = (Rescale(side.step, side.zero_point) for side in (*operands, result))
            return replace(kernel, rescales=tuple(rescales))
        case _:
            raise Error(f"{op.name} has no quantized form; lower it to nn ops first")


def conversion(source: Encoding, result: Encoding) -> nn.Map:
    """Changes the element type of a tensor, and keeps its gains."""
    return _map(nn.Map(IDENTITY), [_with_gains_kept(source)], _with_gains_kept(result))


def _with_gains_kept(encoding: Encoding) -> Encoding:
    return Encoding(encoding.dtype, encoding.grid)


def _map(kernel: nn.Map, operands: Sequence[Encoding], result: Encoding) -> nn.Map:
    sources = tuple(operand.to_real for operand in operands)
    plain = all(source == Rescale() for source in sources)
    return replace(kernel, sources=() if plain else sources, result=result.from_real)


def _conv(
    conv: nn.Conv,
    operands: Sequence[Encoding],
    result: Encoding,
    calibration: Calibration | None,
    correction: Correction | None,
) -> nn.Conv:
    x = operands[0]
    filters = weights.filters_of(conv, x.gains, result.gains)
    if x.grid and x.dtype is DType.I8:
        if calibration:
            coverage = correction.coverage if correction else 1
            filters = weights.in_code_units(
                filters, x.scale, calibration.scheme.per_tensor, coverage
            )
            filters = weights.rounded(filters, correction)
        stored, bias, units = weights.integer_parameters(filters, x.grid)
    else:
        filters = weights.in_fp16_range(filters)
        stored, units = filters.weights.astype(np.float16), filters.scales
        bias = np.divide(filters.bias, units, out=np.zeros_like(units), where=units != 0)
        bias = bias.astype(np.float32)
    conv = replace(conv, weights=stored, pad_value=x.zero_point)
    return _with_write_back(conv, bias, units, operands[-1], result)


def _matmul(
    matmul: nn.MatMul, depth: int, tensor: nn.Tensor, operands: Sequence[Encoding], result: Encoding
) -> nn.MatMul:
    bias, scales = matmul.parameters(tensor.shape[-1], DType.F32)
    unit = operands[0].step * operands[1].step
    bias = bias.astype(np.float64) / unit
    integer = operands[0].dtype is DType.I8
    if integer and max(depth * 128 * 128, np.abs(bias).max()) > weights.INT32_MAX:
        raise Error("its sums could overflow INT32")
    bias = np.rint(bias).astype(np.int32) if integer else bias.astype(np.float32)
    units = scales.astype(np.float64) * unit * result.gains
    matmul = replace(matmul, zero_points=(operands[0].zero_point, operands[1].zero_point))
    return _with_write_back(matmul, bias, units, operands[-1], result)


def _with_write_back(
    kernel: P, bias: Array, units: Array, residual: Encoding, result: Encoding
) -> P:
    """`units` are what one unit of each channel's sum is worth, with the result's gains."""
    steps = WriteBack(zero_point=result.zero_point, clamp=_clamp(kernel.write_back.clamp, result))
    if added := kernel.write_back.residual:
        ratio = multiplier(added.multiplier * residual.scale / result.scale)
        steps = replace(steps, residual=Rescale(ratio, residual.zero_point))
    scales = multipliers(units / result.scale)
    return replace(
        kernel,
        bias=bias if bias.any() else None,
        multipliers=scales if (scales != 1).any() else None,
        write_back=steps,
    )


def _clamp(real: tuple[float, float], result: Encoding) -> tuple[float, float]:
    low, high = replace(result, gains=result.gains[:1]).encode(np.array(real)).tolist()
    if result.dtype is not DType.I8:
        return low, high
    return (float(low) if low > -128 else -inf, float(high) if high < 127 else inf)
