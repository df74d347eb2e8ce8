"""Operators with weights or windows. ONNX has their channels first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import Error
from ..values import Value, check_size, constant, positions
from .numbers import activated
from .spelling import Refused, Spelling, builtin, is_quantized


def image(op: Spelling, position: int = 0) -> Value:
    rank = op.stored(position).rank
    return op.real(position, (0, rank - 1, *range(1, rank - 1)))


def result(op: Spelling, x: Value) -> Value:
    return op.add("Transpose", activated(op, x), perm=(0, *range(2, x.rank), 1))


def _sliding(op: Spelling, x: Value, kernel: Sequence[int], dilates: bool = True) -> dict[str, Any]:
    axes = "DHW"[-len(kernel) :]
    strides = [op.option(f"Stride{axis}") for axis in axes]
    dilations = [op.option(f"Dilation{axis}Factor", 1) for axis in axes]
    if min(*kernel, *strides, *dilations) < 1:
        raise Error("its window, strides and dilations must be positive")
    pads = [
        max((size - 1) // stride * stride + (taps - 1) * dilation + 1 - size, 0)
        for size, taps, stride, dilation in zip(
            x.shape[2:], kernel, strides, dilations, strict=True
        )
    ]
    if op.choice("Padding", "Padding") == "VALID":
        pads = [0] * len(pads)
    before = [total // 2 for total in pads]
    found = {"kernel_shape": kernel, "strides": strides}
    found["pads"] = [*before, *(total - total // 2 for total in pads)]
    return found | {"dilations": dilations} if dilates else found


def _bias(op: Spelling, position: int, source: int = 0) -> Value | None:
    """Integers count in units of the sum, whatever scale the file notes for them."""
    if not op.has(position):
        return None
    if (bias := op.stored(position)).is_float:
        return bias
    x, weights = op.tensor(source), op.tensor(1)
    if not (is_quantized(x) and is_quantized(weights)):
        raise Error("an integer bias needs a quantized input and quantized weights")
    units = np.multiply(x.scales, weights.scales)
    return constant((op.array(position) * units).astype(np.float32))


@builtin("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolution(op: Spelling) -> Value:
    """As Conv, with groups, a depth multiplier and dilations."""
    axes = {"CONV_2D": (0, 3, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}.get(op.code, (3, 0, 1, 2))
    x, weights = image(op), op.real(1, axes)
    window, groups = _sliding(op, x, weights.shape[2:]), x.shape[1] // weights.shape[1]
    return result(op, op.add("Conv", x, weights, _bias(op, 2), group=groups, **window))


@builtin("TRANSPOSE_CONV")
def transposed_convolution(op: Spelling) -> Value:
    """As ConvTranspose."""
    x, weights, sizes = image(op, 2), op.real(1, (3, 0, 1, 2)), op.integers(0)[1:3]
    # It is padded as the convolution is that goes the other way.
    window = _sliding(op, Value((1, 1, *sizes)), weights.shape[2:])
    axes = zip(x.shape[2:], weights.shape[2:], window["strides"], window["pads"], strict=False)
    spare = np.array([(n - 1) * stride + taps - before for n, taps, stride, before in axes]) - sizes
    window["pads"][2:], window["output_padding"] = spare.clip(0).tolist(), (-spare).clip(0).tolist()
    return result(op, op.add("ConvTranspose", x, weights, _bias(op, 3, 2), **window))


@builtin("FULLY_CONNECTED")
def fully_connected(op: Spelling) -> Value:
    """As MatMul and Add. The weights must not be shuffled."""
    if op.option("WeightsFormat"):
        raise Refused("its weights are shuffled")
    x, weights = op.real(0), op.real(1, (1, 0))
    if not op.option("KeepNumDims"):
        x = op.reshape(x, (x.size // weights.shape[0], weights.shape[0]))
    product, bias = op.add("MatMul", x, weights), _bias(op, 2)
    return activated(op, op.add("Add", product, bias) if bias else product)


@builtin("BATCH_MATMUL")
def batch_matmul(op: Spelling) -> Value:
    """As MatMul."""

    def factor(position: int, flag: str) -> Value:
        *leading, rows, columns = range(op.stored(position).rank)
        return op.real(position, (*leading, columns, rows) if op.option(flag) else ())

    return op.add("MatMul", factor(0, "AdjX"), factor(1, "AdjY"))


@builtin("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(op: Spelling) -> Value:
    """As MaxPool or AveragePool. Padding does not count."""
    x = image(op)
    window = _sliding(op, x, [op.option("FilterHeight"), op.option("FilterWidth")], dilates=False)
    if op.code == "L2_POOL_2D":
        return result(op, op.add("Sqrt", op.add("AveragePool", op.add("Mul", x, x), **window)))
    return result(op, op.add("MaxPool" if op.code == "MAX_POOL_2D" else "AveragePool", x, **window))


@builtin("LOCAL_RESPONSE_NORMALIZATION")
def local_response(op: Spelling) -> Value:
    """As LRN."""
    size = 2 * op.option("Radius") + 1
    alpha, beta, bias = (float(op.option(name)) for name in ("Alpha", "Beta", "Bias"))
    return result(op, op.add("LRN", image(op), size=size, alpha=alpha * size, beta=beta, bias=bias))


@builtin("RESIZE_BILINEAR")
def resize_bilinear(op: Spelling) -> Value:
    """As Resize, with either `align_corners` or `half_pixel_centers`."""
    x, mode = image(op), "align_corners" if op.option("AlignCorners") else "asymmetric"
    mode = "half_pixel" if op.option("HalfPixelCenters") else mode
    check_size(sizes := [*x.shape[:2], *op.integers(1)])
    resized = op.add(
        "Resize", x, None, None, sizes, mode="linear", coordinate_transformation_mode=mode
    )
    return result(op, resized)


@builtin("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(op: Spelling) -> Value:
    """As Gather, of the rows and columns that LiteRT takes."""
    x, offset = op.real(0), np.float32(op.option("HalfPixelCenters") / 2)
    for axis, new in zip((1, 2), op.integers(1), strict=True):
        old, ends = x.shape[axis], int(op.option("AlignCorners") and new > 1)
        scale = np.float32(old - ends) / np.float32(new - ends)
        sources = ((positions(new).astype(np.float32) + offset) * scale).astype(np.float64)
        nearest = np.floor(sources + op.option("AlignCorners") / 2).clip(0, old - 1)
        x = op.add("Gather", x, nearest.astype(np.int64), axis=axis)
    return x


@builtin("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def blocks(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    if (size := op.option("BlockSize")) < 1:
        raise Error("its block size must be positive")
    return result(op, op.add(op.code.title().replace("_", ""), image(op), blocksize=size))
