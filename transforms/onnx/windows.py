"""Convolutions, dense layers and pools."""

from math import inf, prod
from typing import Any

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.nn.base import parameter
from ...dialects.windows import PoolKind, Window, patches
from ..export import Unsupported, window_margins
from ..nn.parts import Axes
from .graph import FLOAT, HALF, Clamp, Graph, Tensor, span
from .moves import crop, pad
from .views import CHANNELS_FIRST, View

CHANNELS_LAST = (0, 1, 2, 3)
HALF_ERROR = 2.0**-10  # of a filter's largest weight; beyond it, FP16's range has cost digits


def real_clamp(op: nn.KernelOp, product: nn.Product) -> Clamp:
    low, high = op.tensor.rescale.to_real(np.array(product.write_back.clamp)).tolist()
    return low, high


def _sliding(window: Window, source: nn.Shape, result: nn.Shape) -> dict[str, Any]:
    """ONNX's attributes and result. That may have rows and columns to spare."""
    margins = [(a, max(b, 0)) for a, b in window_margins(window, source, result)]
    sizes = [
        (source[1 + axis] + sum(margin) - window.extent(axis)) // window.stride[axis] + 1
        for axis, margin in enumerate(margins)
    ]
    found = {"kernel_shape": window.kernel, "strides": window.stride}
    found |= {"dilations": window.dilation} if max(window.dilation) > 1 else {}
    pads = np.transpose(margins).ravel().tolist()
    return found | {"pads": pads, "shape": (result[0], result[3], *sizes)}


def _image(graph: Graph, y: Tensor, result: nn.Tensor) -> View:
    kept = [range(result.shape[axis]) for axis in CHANNELS_FIRST]
    return View.of(crop(graph, y, kept), CHANNELS_FIRST)


def convolve(graph: Graph, op: nn.ConvOp, x: View) -> View:
    conv, result, source = op.kernel, op.tensor, nn.Tensor.of(op.input)
    grid = result.quantization
    attributes: dict[str, Any]
    if order := _dense_order(conv, x, result.shape, bool(source.quantization and not grid)):
        weights = conv.weights.transpose(order).reshape(len(conv.weights), -1)
        rows = x.transposed(graph, order).reshaped((prod(result.shape[:3]), weights.shape[1]))
        operand, attributes = (
            rows.stored(graph),
            {"transB": 1, "shape": (rows.shape[0], len(weights))},
        )
    else:
        operand, weights = x.stored(graph, CHANNELS_FIRST), conv.weights.transpose(CHANNELS_FIRST)
        attributes = _sliding(conv.window, x.shape, result.shape) | {"group": conv.groups}
    multipliers = conv.parameters(len(weights), source.dtype)[1].astype(np.float64)
    units = multipliers * result.rescale.multiplier  # what 1 in each channel's sum is worth
    bias = parameter(op.bias, "bias") if op.bias else np.zeros(len(weights), np.int32)
    if source.quantization:
        operands = _in_integers(graph, operand, weights, bias, units, source.quantization.scale)
    else:
        operands = _in_floats(graph, operand, weights, bias, units, result.dtype is DType.F32)
    y = graph.add("Gemm" if order else "Conv", *operands[: 2 + bool(op.bias)], **attributes)
    if source.quantization:
        y = graph.written_back(y, real_clamp(op, conv), grid)
    else:
        y = graph.rounded(graph.cast(graph.clamped(y, real_clamp(op, conv), grid), FLOAT), grid)
    return View.of(y).reshaped(result.shape) if order else _image(graph, y, result)


def _dense_order(conv: nn.Conv, x: View, result: nn.Shape, widens: bool) -> Axes | None:
    """That in which the input's values are the rows of a matrix product, if it is one.

    A 1 x 1 convolution is worth a transposition only if it `widens` integers to floats, since no
    integer kernel of Conv does that.
    """
    if conv.groups > 1:
        return None
    if conv.window == Window((x.shape[1], x.shape[2]), conv.window.stride) and result[1:3] == (
        1,
        1,
    ):
        return x.order if x.order == CHANNELS_FIRST else CHANNELS_LAST
    is_by_pixel = conv.window == Window() and x.shape[:3] == result[:3]
    is_in_rows = len(x.factors) < 2 or x.order[3] == 3
    return CHANNELS_LAST if is_by_pixel and (is_in_rows or widens) else None


def _by_filter(values: Array, weights: Array) -> Array:
    return values.reshape(-1, *[1] * (weights.ndim - 1))


def _in_integers(
    graph: Graph, x: Tensor, weights: Array, bias: Array, units: Array, step: float
) -> list[Tensor]:
    """Scales are positive, and integer kernels take only one zero point for all filters."""
    signs = np.sign(units).astype(np.int16)
    codes = weights * _by_filter(signs, weights) if (signs != 1).any() else weights
    low, high = int(codes.min()), int(codes.max())
    if high - low > 255:
        raise Unsupported("integer weights span at most 256 values")
    zero_point = min(max(-128 - low, 0), 127 - high)
    scales = np.where(signs, np.abs(units) / step, 1).astype(FLOAT)
    scales = scales if np.ptp(scales) else scales[0, ...]

    def dequantized(values: Array, scales: Array, zero_point: int) -> Tensor:
        arrays = values, np.asarray(scales), np.full(scales.shape, zero_point, values.dtype)
        operands = map(graph.constant, arrays)
        return graph.add("DequantizeLinear", *operands, shape=values.shape, dtype=FLOAT, axis=0)

    return [
        graph.real(x),
        dequantized((codes + zero_point).astype(np.int8), scales, zero_point),
        dequantized(bias * signs, scales * np.float32(step), 0),
    ]


def _in_floats(
    graph: Graph, x: Tensor, weights: Array, bias: Array, units: Array, is_wide: bool
) -> list[Tensor]:
    """In FP16, unless the result `is_wide` or the parameters do not fit."""
    arrays = weights * _by_filter(units, weights), bias * units
    with np.errstate(over="ignore"):
        rows = np.column_stack([arrays[0].reshape(len(weights), -1), arrays[1]])
        fits = (np.abs(rows.astype(HALF) - rows).max(1) <= HALF_ERROR * np.abs(rows).max(1)).all()
    dtype = HALF if fits and not is_wide else FLOAT
    # Straight after a DequantizeLinear, onnxruntime would quantize float32 weights by itself.
    x = graph.cast(graph.cast(x, HALF), dtype)
    return [x, *(graph.constant(values.astype(dtype)) for values in arrays)]


def pool(graph: Graph, op: nn.PoolOp, view: View) -> View:
    kind, window, result = op.kernel.kind, op.kernel.window, op.tensor
    steps = result.rescale.multiplier / nn.Tensor.of(op.input).rescale.multiplier
    factor, taps = op.kernel.rescale.multiplier * steps, prod(window.kernel)
    x, attributes = view.stored(graph, CHANNELS_FIRST), _sliding(window, view.shape, result.shape)
    pads = np.reshape(attributes["pads"], (2, 2))
    pads_fit = (pads < window.kernel).all()  # as onnxruntime demands of a pool
    if kind is PoolKind.MAX:
        if not pads_fit:
            lowest = span(x.grid)[0] if x.grid else -inf
            x = pad(graph, x, [(0, 0), (0, 0), *zip(*pads.tolist(), strict=True)], lowest)
            del attributes["pads"]
        y = graph.add("MaxPool", graph.real(x), **attributes)
    elif pads_fit and "dilations" not in attributes:
        factor *= taps if kind is PoolKind.SUM else 1
        if window.kernel == x.shape[2:] and not pads.any():
            y = graph.add("GlobalAveragePool", graph.real(x), shape=attributes["shape"])
        else:
            counts_padding = int(kind is PoolKind.SUM)
            y = graph.add(
                "AveragePool", graph.real(x), count_include_pad=counts_padding, **attributes
            )
    else:
        ones = graph.constant(np.ones((x.shape[1], 1, *window.kernel), FLOAT))
        y = graph.add("Conv", graph.real(x), ones, group=x.shape[1], **attributes)
        if kind is PoolKind.MEAN:
            inside = patches(np.ones((*x.shape[2:], 1), FLOAT), window, attributes["shape"][2:], 0)
            y = graph.add("Div", y, graph.constant(inside.sum((2, 3, 4)).clip(1)))
    return _image(graph, graph.rounded(graph.scaled(y, factor), result.quantization), result)
