"""Convolutions and pools, whose padding TFLite knows only as SAME or VALID."""

from math import isclose
from typing import Any

import numpy as np

from ...backend.tflite.flatbuffer import Tensor
from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.windows import PoolKind, Window
from ..export import Unsupported, window_margins
from .graph import ORIGINAL, Clamp, Graph, grid_of, integers, shaped
from .moves import crop, pad

SAME, VALID = 0, 1
# Beyond these a channel is its bias alone, or always saturates; XNNPACK refuses such multipliers.
MULTIPLIERS = (2.0**-31, 255.0)
GROUPED_VERSION = 6


def _same_padding(x: Tensor, window: Window) -> tuple[list[int], list[int]]:
    """The rows and columns that SAME gives, and its padding before them."""
    sizes = [-(-x.shape[1 + axis] // window.stride[axis]) for axis in (0, 1)]
    return sizes, [max(window.extent(a, sizes[a]) - x.shape[1 + a], 0) // 2 for a in (0, 1)]


def _is_same(x: Tensor, window: Window, result: Tensor) -> bool:
    return _same_padding(x, window) == (list(result.shape[1:3]), list(window.pad))


def _padded(
    graph: Graph, x: Tensor, window: Window, result: Tensor, fill: int
) -> tuple[Tensor, dict[str, Any]]:
    """The input and options for which an operator slides as `window` does."""
    margins, padding = window_margins(window, x.shape, result.shape), VALID
    if np.max(margins) > 0 and _is_same(x, window, result):
        padding = SAME
    else:
        x = pad(graph, x, [(0, 0), *((a, max(b, 0)) for a, b in margins), (0, 0)], fill)
        spare = [
            0,
            *(b if b <= -s else 0 for (_, b), s in zip(margins, window.stride, strict=True)),
            0,
        ]
        x = crop(graph, x, [range(size + less) for size, less in zip(x.shape, spare, strict=True)])
    return x, {"Padding": padding, "StrideH": window.stride[0], "StrideW": window.stride[1]}


def convolve(
    graph: Graph,
    x: Tensor,
    window: Window,
    weights: Array,
    bias: Array,
    multipliers: Array,
    result: Tensor,
    clamp: Clamp = (-128, 127),
) -> Tensor:
    """`bias` is for an input less its zero point."""
    wanted = multipliers.astype(np.float64)
    multipliers = np.abs(wanted).clip(*MULTIPLIERS)
    factors = np.where(np.abs(wanted) < MULTIPLIERS[0], wanted / multipliers, np.sign(wanted))
    if (factors != 1).any():
        weights, bias = np.rint(weights * factors.reshape(-1, 1, 1, 1)), np.rint(bias * factors)
    if weights.min() < -128 or weights.max() > 127:
        cause = "weights have no zero point, and these span more than INT8 without theirs"
        raise Unsupported(cause, ORIGINAL)
    units = multipliers * result.scales[0]
    units = units[:1] if np.ptp(units) == 0 else units
    zeros, groups = [0] * len(units), x.shape[3] // weights.shape[3]
    x, options = _padded(graph, x, window, result, x.zero_points[0])
    options |= {"DilationHFactor": window.dilation[0], "DilationWFactor": window.dilation[1]}
    code, axis = "CONV_2D", 0
    if groups == x.shape[3] > 1:
        options["DepthMultiplier"] = len(weights) // groups
        code, axis, weights = "DEPTHWISE_CONV_2D", 3, weights.transpose(3, 1, 2, 0)
    scales = (units / x.scales[0]).tolist()
    filters = Tensor("", weights.shape, np.int8, scales, zeros, axis, weights)
    biases = Tensor("", bias.shape, np.int32, units.tolist(), zeros, 0, bias)
    clamped = graph.clamped(code, [x, filters, biases], result, clamp, **options)
    if code == "CONV_2D" and groups > 1:
        graph.makers[result].version = GROUPED_VERSION
    return clamped


def pool(graph: Graph, x: Tensor, kernel: nn.Pool, result: Tensor) -> Tensor:
    window, ratio, grid = kernel.window, kernel.rescale.multiplier, grid_of(result)
    is_mean, is_padded = (
        kernel.kind is PoolKind.MEAN,
        np.max(window_margins(window, x.shape, result.shape)) > 0,
    )
    is_dense = all(1 in pair for pair in zip(window.kernel, window.dilation, strict=True))
    has_factor = not isclose(ratio * grid.scale, x.scales[0], rel_tol=1e-5)
    if is_mean and not (has_factor or is_padded or window.slides(result.shape[1:3])):
        return _mean_of_axes(graph, x, window, result)
    is_usual = is_dense and not has_factor and grid_of(x) == grid
    if kernel.kind is PoolKind.SUM or (is_mean and not is_padded and not is_usual):
        ones = np.ones((x.shape[3], *window.kernel, 1), np.int8)
        multipliers = np.full(len(ones), ratio / ones[0].size if is_mean else ratio)
        return convolve(graph, x, window, ones, np.zeros(len(ones)), multipliers, result)
    if has_factor or (is_mean and not is_dense):
        raise Unsupported("a pool takes no factor, and a mean that skips padding no dilation")
    if not is_dense:
        pooled = _dilated_maximum(graph, x, window, result)
    elif is_mean and is_padded and not _is_same(x, window, result):
        pooled = _mean_without_padding(graph, x, window, result)
    else:
        pooled = _pool(graph, "AVERAGE_POOL_2D" if is_mean else "MAX_POOL_2D", x, window, result)
    return graph.requantize(pooled, grid)


def _pool(graph: Graph, code: str, x: Tensor, window: Window, result: Tensor) -> Tensor:
    (rows, columns), (x, options) = window.kernel, _padded(graph, x, window, result, -128)
    pooled = shaped(x, result.shape)
    return graph.add(code, [x], pooled, FilterHeight=rows, FilterWidth=columns, **options)


def _every(start: int, count: int, step: int) -> range:
    return range(start, start + count * step, step)


def _pixels(graph: Graph, x: Tensor, rows: range, columns: range) -> Tensor:
    return crop(graph, x, [range(x.shape[0]), rows, columns, range(x.shape[3])])


def _mean_of_axes(graph: Graph, x: Tensor, window: Window, result: Tensor) -> Tensor:
    counts = np.multiply(window.kernel, result.shape[1:3]).tolist()
    steps = np.where(np.greater(window.kernel, 1), window.dilation, window.stride).tolist()
    x = _pixels(graph, x, *map(_every, (0, 0), counts, steps))
    axes = [axis for axis in (1, 2) if result.shape[axis] == 1]
    # With both axes kept, LiteRT takes a kernel that truncates its offset, and so shifts all means.
    flat = shaped(result, [size for axis, size in enumerate(result.shape) if axis not in axes])
    return graph.reshape(graph.add("MEAN", [x, integers(axes)], flat), result.shape)


def _mean_without_padding(graph: Graph, x: Tensor, window: Window, result: Tensor) -> Tensor:
    """Explicit padding would count. So this takes every window that SAME has, and picks some."""
    before = _same_padding(x, Window(window.kernel))[1]
    starts = np.subtract(before, window.pad).tolist()
    picked = list(map(_every, starts, result.shape[1:3], window.stride))
    if any(r[0] < 0 or r[-1] >= n for r, n in zip(picked, x.shape[1:3], strict=True)):
        raise Unsupported("a mean skips no more padding than half its window")
    every = Window(window.kernel, pad=(before[0], before[1]))
    return _pixels(graph, _pool(graph, "AVERAGE_POOL_2D", x, every, x), *picked)


def _dilated_maximum(graph: Graph, x: Tensor, window: Window, result: Tensor) -> Tensor:
    margins = [
        (before, max(after, 0)) for before, after in window_margins(window, x.shape, result.shape)
    ]
    x = pad(graph, x, [(0, 0), *margins, (0, 0)], -128)
    for axis in (0, 1):
        spans, taps = [range(x.shape[1]), range(x.shape[2])], list[Tensor]()
        for start in _every(0, window.kernel[axis], window.dilation[axis]):
            spans[axis] = _every(start, result.shape[1 + axis], window.stride[axis])
            taps.append(_pixels(graph, x, *spans))
        x = taps[0]
        for tap in taps[1:]:
            x = graph.add("MAXIMUM", [x, tap], shaped(x, x.shape))
    return x
