"""One pattern for each `nn` op. Its docstring is its row in the manual."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TypeVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.locations import refusal
from ...dialects.syntax import plain
from ..conversion import Patterns
from ..export import Part, Unsupported, takes_of, with_node
from ..nn.parts import Axes
from ..quantize.tabulate import CODES
from . import maps, moves, windows
from .graph import FLOAT, Graph, Tensor, as_codes
from .views import CHANNELS_FIRST, View

Pattern = TypeVar("Pattern", bound=Callable[..., View])


@dataclass
class Lowering:
    graph: Graph
    views: dict[SSAValue, View] = field(default_factory=dict[SSAValue, View])


TO_ONNX = Patterns[Lowering]()


def lowers(*kinds: type[nn.KernelOp]) -> Callable[[Pattern], Pattern]:
    """Enters a function of the graph, the op, and its inputs."""

    def enter(build: Pattern) -> Pattern:
        @TO_ONNX.of(*kinds)
        def pattern(op: nn.KernelOp, rewriter: PatternRewriter, lowering: Lowering) -> None:
            graph, views = lowering.graph, lowering.views
            graph.stem = next(iter(with_node(op).origin.nodes), op.kernel.mnemonic)
            try:
                if op.offsets or (op.tensor.dtype.is_integer and not op.tensor.quantization):
                    raise Unsupported("an integer tensor has one scale and zero point")
                views[op.result] = build(graph, op, *(views[x] for x in op.inputs))
            except Unsupported as rule:
                raise refusal(with_node(op), f"in ONNX {rule.cause}; {rule.way_out}") from None

        pattern.__doc__ = build.__doc__
        return build

    return enter


def _leading_order(graph: Graph, views: Sequence[View]) -> Axes:
    """That of the largest which is computed. Of equals, one that a window has made goes first."""

    def weight(x: View) -> tuple[bool, int, bool]:
        return x.source.name not in graph.constants, prod(x.shape), x.order == CHANNELS_FIRST

    return max(views, key=weight).order


def _between_scalings(
    graph: Graph, op: nn.KernelOp, inputs: Sequence[Tensor], compute: Callable[..., Tensor]
) -> Tensor:
    """`compute` takes and gives real values. It is told of the grid, if that follows at once."""
    *factors, last = plain(op.scaling, [1.0] * (len(inputs) + 1))
    grid = op.tensor.quantization
    reals = list(map(graph.scaled, map(graph.real, inputs), factors))
    return graph.rounded(graph.scaled(compute(reals, grid if last == 1 else None), 1 / last), grid)


@lowers(nn.ConstantOp)
def constant(graph: Graph, op: nn.ConstantOp) -> View:
    """An initializer."""
    values, grid = op.kernel.value, op.tensor.quantization
    return View.of(
        graph.constant(as_codes(values, graph.codes) if grid else values.astype(FLOAT), grid)
    )


@lowers(nn.ConvOp)
def convolution(graph: Graph, op: nn.ConvOp, x: View) -> View:
    """`Conv`, or `Gemm` for a dense layer, with INT8 weights and an INT32 bias, or else in float16.
    Limits that the result's range does not imply are `Relu`, `Clip`, `Max` or `Min`."""
    return windows.convolve(graph, op, x)


@lowers(nn.MatMulOp)
def product(graph: Graph, op: nn.MatMulOp, a: View, b: View) -> View:
    """`MatMul`, with `Mul` and `Add` for constant factors and terms."""
    result, lhs, rhs = op.tensor, nn.Tensor.of(op.lhs), nn.Tensor.of(op.rhs)
    if not a.shape[:2] == b.shape[:2] == result.shape[:2]:
        raise Unsupported("the heads of a product lie apart")
    bias, multipliers = op.kernel.parameters(result.shape[3], lhs.dtype)
    units = multipliers.astype(np.float64) * result.rescale.multiplier
    factors = units / (lhs.rescale.multiplier * rhs.rescale.multiplier)
    operands = map(graph.real, (a.stored(graph), b.stored(graph, (0, 1, 3, 2))))
    y = graph.add("MatMul", *operands, shape=result.shape)
    if np.ptp(factors):
        y = graph.add("Mul", y, graph.constant(factors.astype(FLOAT)))
    else:
        y = graph.scaled(y, factors[0].item())
    if bias.any():
        y = graph.add("Add", y, graph.constant((bias * units).astype(FLOAT)))
    return View.of(graph.written_back(y, windows.real_clamp(op, op.kernel), result.quantization))


@lowers(nn.PoolOp)
def pool(graph: Graph, op: nn.PoolOp, x: View) -> View:
    """`MaxPool`, `AveragePool` or `GlobalAveragePool`. A dilated mean is a `Conv`."""
    return windows.pool(graph, op, x)


@lowers(nn.LrnOp)
def local_response(graph: Graph, op: nn.LrnOp, x: View) -> View:
    """`LRN`."""
    image = x if len(x.shape) == 4 else x.reshaped((1, 1, prod(x.shape[:-1]), x.shape[-1]))
    rule = op.kernel.rule
    alpha, beta, bias = map(float, (rule.alpha, rule.beta, rule.bias))

    def normalize(reals: list[Tensor], _: object) -> Tensor:
        return graph.add("LRN", *reals, size=rule.size, alpha=alpha, beta=beta, bias=bias)

    y = _between_scalings(graph, op, [image.stored(graph, CHANNELS_FIRST)], normalize)
    return View.of(y, CHANNELS_FIRST).reshaped(x.shape)


@lowers(nn.ReshapeOp)
def reshape(graph: Graph, op: nn.ReshapeOp, x: View) -> View:
    """`Reshape`, once an operator needs it."""
    return x.reshaped(op.tensor.shape)


@lowers(nn.MoveOp)
def move(graph: Graph, op: nn.MoveOp, *sources: View) -> View:
    """`Slice`, `Concat`, `Pad`, `Resize` and `Transpose`. An irregular order is a `Gather`."""
    pieces, shape = op.kernel.pieces, op.tensor.shape
    views = [sources[piece.operand].transposed(graph, piece.axes) for piece in pieces]
    takes = [takes_of(piece, shape) for piece in pieces]
    if all(map(np.array_equal, takes[0], map(range, views[0].shape))):
        return views[0]
    order = _leading_order(graph, views)
    parts = [
        Part(x.stored(graph, order), tuple(take[axis] for axis in order))
        for x, take in zip(views, takes, strict=True)
    ]
    fill = op.tensor.rescale.to_real(np.array(op.kernel.fill)).item()
    return View.of(moves.assemble(graph, parts, fill), order)


@lowers(nn.MapOp)
def elementwise(graph: Graph, op: nn.MapOp, *inputs: View) -> View:
    """The float32 operators of its formula, such as `Add`, `Mul`, `Erf`, `Where` and `ReduceSum`.
    `Relu`, `Clip`, `LeakyRelu`, `Elu`, `HardSwish`, `Sigmoid`, `Softmax` and `ReduceMean` are
    recognized within it."""
    kernel, first, order = op.kernel, inputs[0], _leading_order(graph, inputs)
    if kernel.is_typed:
        raise Unsupported("a map computes in float32")
    axis = 0 if kernel.axis is None else order.index(kernel.axis)

    def compute(reals: list[Tensor], grid: nn.Quantization | None) -> Tensor:
        return maps.compute(graph, kernel.body, reals, axis, grid)

    places = {(x.shape, x.source.shape, *x.factors) for x in inputs}
    if kernel.axis is None and len(places) == 1:  # any order will do
        y = _between_scalings(graph, op, [x.source for x in inputs], compute)
        return replace(first, source=y)
    y = _between_scalings(graph, op, [x.stored(graph, order) for x in inputs], compute)
    return View.of(y, order)


@lowers(nn.LookupOp, nn.FunctionOp)
def table(graph: Graph, op: nn.KernelOp, x: View) -> View:
    """A plug-in's function of one INT8 value: `Cast`, and a `Gather` from its 256 results."""
    source, grid = x.source, op.tensor.quantization
    if not (source.grid and grid):
        raise Unsupported("a table takes and gives INT8")
    entries = op.kernel.evaluate([CODES], nn.Tensor(CODES.shape, DType.I8))
    entries = np.roll(entries, 128 * (source.dtype == np.int8))  # negative indices count back
    operands = (
        graph.constant(as_codes(entries, graph.codes)),
        graph.cast(source, np.dtype(np.int32)),
    )
    return replace(x, source=graph.add("Gather", *operands, shape=source.shape, grid=grid))
