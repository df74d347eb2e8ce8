"""One pattern for each `nn` op. Its docstring is its row in the manual."""

from collections.abc import Callable
from itertools import groupby
from math import isclose, prod
from typing import Any, TypeVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ...backend.tflite.flatbuffer import Tensor
from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.locations import refusal
from ...dialects.nn.base import parameter
from ...dialects.syntax import plain
from ...dialects.windows import Window
from ..conversion import Patterns
from ..export import Part, Unsupported, takes_of, with_node
from ..nn.forms import PAIRWISE, Form, form_of_op
from ..nn.linear import Linear, linear_form
from ..quantize.graph import computing_readers
from ..quantize.tabulate import CODES
from . import moves, windows
from .graph import FIXED, FLOAT, ORIGINAL, Graph, Grid, codes, grid_of, integers, limits, shaped

Pattern = TypeVar("Pattern", bound=Callable[..., Tensor])

TO_TFLITE = Patterns[Graph]()
MOST_BROADCAST_AXES = 5
# Beyond these, the kernels of LiteRT and TFLite Micro abort the process.
FINEST_EXPONENT = 2.0**-25  # the scale of what SOFTMAX, LOGISTIC and TANH read
FINEST_SUM = 2.0**-18  # the scale of a sum, against that of an operand


def stored(value: SSAValue) -> Tensor:
    """A new tensor of the type of `value`."""
    tensor = nn.Tensor.of(value)
    if tensor.dtype is DType.F32 and not computing_readers(value):  # part of a widened output
        return Tensor("", tensor.shape, FLOAT)
    if tensor.dtype is not DType.I8 or not tensor.quantization:
        raise Unsupported(
            "every tensor is INT8, and the model leaves one here without a scale", ORIGINAL
        )
    return codes(tensor.shape, tensor.quantization)


def lowers(*kinds: type[nn.KernelOp]) -> Callable[[Pattern], Pattern]:
    """Enters a function of the graph, the op, its result's type and its inputs' tensors."""

    def enter(build: Pattern) -> Pattern:
        @TO_TFLITE.of(*kinds)
        def pattern(op: nn.KernelOp, rewriter: PatternRewriter, graph: Graph) -> None:
            origin = op.origin
            graph.stem = origin.tensor or next(iter(origin.nodes), op.kernel.mnemonic)
            try:
                *_, result = map(stored, (*op.inputs, op.result))
                made = build(graph, op, result, *(graph.values[x] for x in op.inputs))
                graph.define(op.result, made, origin.tensor)
            except Unsupported as rule:
                raise refusal(with_node(op), f"in TFLite {rule.cause}; {rule.way_out}") from None

        pattern.__doc__ = build.__doc__
        return build

    return enter


def _is_rescaled(op: nn.KernelOp) -> bool:
    return any(plain(op.offsets, [])) or not np.allclose(plain(op.scaling, [1]), 1, rtol=1e-5)


def _require_own_scales(op: nn.KernelOp) -> None:
    if _is_rescaled(op):
        raise Unsupported("only weights can undo a gain", "calibrate with --backend tflite")


@lowers(nn.ConstantOp)
def constant(graph: Graph, op: nn.ConstantOp, result: Tensor) -> Tensor:
    """A tensor with data."""
    return codes(result.shape, grid_of(result), op.kernel.value)


@lowers(nn.ConvOp)
def convolution(graph: Graph, op: nn.ConvOp, result: Tensor, x: Tensor) -> Tensor:
    """`CONV_2D` or `DEPTHWISE_CONV_2D`, also for a dense layer. Padding other than SAME is a `PAD`,
    and limits that no activation has are `MAXIMUM` and `MINIMUM`."""
    if op.offsets:
        _require_own_scales(op)
    conv = op.kernel
    bias = parameter(op.bias, "bias") if op.bias else np.zeros(len(conv.weights))
    multipliers, clamp = conv.parameters(len(bias), DType.I8)[1], conv.write_back.clamp
    return windows.convolve(graph, x, conv.window, conv.weights, bias, multipliers, result, clamp)


@lowers(nn.MatMulOp)
def product(graph: Graph, op: nn.MatMulOp, result: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`BATCH_MATMUL`, and a `MUL` for a constant factor."""
    bias, multipliers = op.kernel.parameters(result.shape[3], DType.I8)
    if bias.any() or np.ptp(multipliers) or multipliers[0] <= 0 or op.offsets:
        raise Unsupported("a product of activations has one positive factor, and no bias")
    grid = grid_of(result)
    own = Grid(a.scales[0] * b.scales[0] / float(multipliers[0]), grid.zero_point)
    if isclose(own.scale, grid.scale, rel_tol=1e-5):
        return graph.clamp(
            graph.add("BATCH_MATMUL", [a, b], result, AdjY=True), op.kernel.write_back.clamp
        )
    sums = graph.add("BATCH_MATMUL", [a, b], codes(result.shape, own), AdjY=True)
    factor = codes((1, 1, 1, 1), Grid(grid.scale / own.scale), np.array(1))  # changes no code
    return graph.clamped("MUL", [sums, factor], result, op.kernel.write_back.clamp)


@lowers(nn.PoolOp)
def pool(graph: Graph, op: nn.PoolOp, result: Tensor, x: Tensor) -> Tensor:
    """`MAX_POOL_2D` or `AVERAGE_POOL_2D`; `MEAN` for whole axes. A sum, or a mean that counts
    its padding, is a `DEPTHWISE_CONV_2D`. A dilated maximum is slices and `MAXIMUM`."""
    return windows.pool(graph, x, op.kernel, result)


@lowers(nn.ReshapeOp)
def reshape(graph: Graph, op: nn.ReshapeOp, result: Tensor, x: Tensor) -> Tensor:
    """`RESHAPE`."""
    return graph.reshape(x, result.shape)


@lowers(nn.MoveOp)
def move(graph: Graph, op: nn.MoveOp, result: Tensor, *sources: Tensor) -> Tensor:
    """`STRIDED_SLICE`, `CONCATENATION`, `PAD`, `PADV2`, `RESIZE_NEAREST_NEIGHBOR` and `TRANSPOSE`.
    Shuffles of channels and pixels are slices and joins. An irregular order is a `GATHER`."""
    parts = [
        Part(moves.transpose(graph, sources[p.operand], p.axes), takes_of(p, result.shape))
        for p in op.kernel.pieces
    ]
    return moves.assemble(graph, parts, int(op.kernel.fill))


@lowers(nn.LookupOp, nn.FunctionOp)
def table(graph: Graph, op: nn.KernelOp, result: Tensor, x: Tensor) -> Tensor:
    """Any function of one value, exactly: `CAST`, `ADD` and a `GATHER` from its 256 results. NPUs
    leave those to the CPU."""
    entries = op.kernel.evaluate([CODES] * len(op.inputs), nn.Tensor(CODES.shape, DType.I8))
    signed = graph.add("CAST", [x], Tensor("", x.shape, np.int32))
    places = graph.add("ADD", [signed, integers([128])], shaped(signed, x.shape))
    return graph.add("GATHER", [codes(CODES.shape, grid_of(result), entries), places], result)


@lowers(nn.MapOp)
def elementwise(graph: Graph, op: nn.MapOp, result: Tensor, *inputs: Tensor) -> Tensor:
    """Of two tensors: `ADD`, `SUB`, `MUL`, `MAXIMUM`, `MINIMUM`. Along an axis: `SOFTMAX`, `MEAN`,
    `SUM`, `REDUCE_MAX`, `REDUCE_MIN`. Of one value: `QUANTIZE`, `DEQUANTIZE`, `RELU`, `RELU6`,
    `LEAKY_RELU`, `ELU`, `HARD_SWISH`, `LOGISTIC`, `TANH`, `ABS`, `RSQRT`; a scale and shift is a
    `DEPTHWISE_CONV_2D`; any other function goes as `nn.lookup`.
    """
    form, x, axis = form_of_op(op), inputs[0], op.kernel.axis
    if result.dtype == FLOAT:
        if form != Form("copy"):
            raise Unsupported("no operator computes in float32")
        return graph.add("DEQUANTIZE", [x], result)
    if axis is None and len(set(inputs)) == 1:
        if not form and not _is_rescaled(op) and (linear := linear_form(op.kernel, op.inputs)):
            return _scale_and_shift(graph, linear, x, result)
        is_undefined = form and form.name == "rsqrt" and x.zero_points[0] > -128  # below zero
        if not form or is_undefined or _is_rescaled(op):
            return table(graph, op, result, x)
    if not form:
        steps = dict.fromkeys(term.primitive.value for term in op.kernel.body if term.operands)
        fused = "".join(f", from there to {node!r}" for node in op.origin.nodes[1:][-1:])
        raise Unsupported(f"no INT8 operator computes {', '.join(steps)} of these tensors{fused}")
    _require_own_scales(op)
    if form.name in FIXED and x.scales[0] < FINEST_EXPONENT:
        x = graph.requantize(x, Grid(FINEST_EXPONENT))
    if form.name in PAIRWISE or form.name == "square":
        first, second = (inputs[k] for k in (form.operands * 2)[:2])
        return _pairwise(graph, form, first, second, result)
    made = (
        _function(graph, form, x, result) if axis is None else _reduce(graph, form, x, axis, result)
    )
    grid = grid_of(result)
    return graph.clamp(graph.requantize(made, grid), limits(form.clamp, grid))


def _scale_and_shift(graph: Graph, linear: Linear, x: Tensor, result: Tensor) -> Tensor:
    """Large weights give the bias a fine step."""
    grid, factor = grid_of(result), sum(linear.scales.values(), np.zeros(1)).item()
    unit = max(abs(factor) * x.scales[0], grid.scale / 256) / 127
    *pixels, channels = (1, *x.shape)
    image = x.shape if len(x.shape) == 4 else (1, 1, prod(pixels), channels)
    weights = np.full((channels, 1, 1, 1), round(factor * x.scales[0] / unit), np.int8)
    bias = np.full(channels, round(linear.shift.item() / unit))
    operands = (
        graph.reshape(x, image),
        Window(),
        weights,
        bias,
        np.full(channels, unit / grid.scale),
    )
    y = windows.convolve(graph, *operands, shaped(result, image), limits(linear.clamp, grid))
    return graph.reshape(y, result.shape)


def _function(graph: Graph, form: Form, x: Tensor, result: Tensor) -> Tensor:
    if form.name == "copy":
        return x
    options: dict[str, Any] = {"Alpha": form.slope} if form.slope else {}
    grid = FIXED.get(form.name, grid_of(result))
    return graph.add(form.name.upper(), [x], codes(x.shape, grid), **options)


def _reduce(graph: Graph, form: Form, x: Tensor, axis: int, result: Tensor) -> Tensor:
    shape = x.shape
    if form.name == "softmax":
        rows = graph.reshape(x, (prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])))
        is_last = rows.shape[2] == 1 and axis == len(shape) - 1 < moves.MOST_AXES
        rows = x if is_last else moves.transpose(graph, rows, (0, 2, 1))
        y = graph.add("SOFTMAX", [rows], codes(rows.shape, FIXED["softmax"]), Beta=1.0)
        return y if is_last else graph.reshape(moves.transpose(graph, y, (0, 2, 1)), shape)
    if len(shape) > moves.MOST_AXES:
        shape, axis = (prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])), 1
    code = {"reduce_sum": "SUM"}.get(form.name, form.name.upper())
    reduced = [1 if a == axis else size for a, size in enumerate(shape)]
    y = shaped(result if code in ("SUM", "MEAN") else x, reduced)
    graph.add(code, [graph.reshape(x, shape), integers([axis])], y, KeepDims=True)
    return graph.reshape(y, result.shape)


def _pairwise(graph: Graph, form: Form, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    grid, y = grid_of(result), result
    if form.name in ("add", "sub") and grid.scale < FINEST_SUM * max(*a.scales, *b.scales):
        raise Unsupported("a sum cannot be so much smaller than its operands")
    if len(result.shape) > moves.MOST_AXES:  # neighbours that broadcast alike become one axis
        sizes = [pair for pair in zip(a.shape, b.shape, strict=True) if pair != (1, 1)] or [(1, 1)]
        runs = groupby(sizes, lambda pair: (pair[0] == 1, pair[1] == 1))
        merged = np.array([np.prod(list(run), 0) for _, run in runs])
        if len(merged) > MOST_BROADCAST_AXES:
            raise Unsupported(f"operands broadcast over at most {MOST_BROADCAST_AXES} axes")
        a, b = graph.reshape(a, merged[:, 0].tolist()), graph.reshape(b, merged[:, 1].tolist())
        y = shaped(result, merged.max(1))
    clamp = limits(form.clamp, grid)
    if form.name in ("min", "max"):  # rounding keeps the order, so it may come first
        operands = [graph.requantize(a, grid), graph.requantize(b, grid)]
        y = graph.clamp(graph.add(f"{form.name.upper()}IMUM", operands, y), clamp)
    else:
        y = graph.clamped({"square": "MUL"}.get(form.name, form.name.upper()), [a, b], y, clamp)
    return graph.reshape(y, result.shape)
