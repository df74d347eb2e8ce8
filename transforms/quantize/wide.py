"""Gives an INT8 product an input of 16 bits, as two rows against the same weights.

The first row holds the input on a coarse grid, and the second what that leaves, magnified. The
array takes as long for one row as for dozens, so a layer of few rows pays only for two maps.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil, inf, log2, prod

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, multipliers
from ...dialects.expressions import Primitive, Term
from ...dialects.windows import Window
from .encoding import Encoding

Emit = Callable[[nn.Kernel, Sequence[SSAValue], nn.Tensor], SSAValue]

FINE = 254  # steps of the second row in one of the first; half of it must fit INT8
HEADROOM = 4  # at least, beyond the calibrated range
LARGEST_PART = 2.0**15  # that a row's result can reach in FP16, whatever the input
ROWS = 2  # the axis that holds the two

SPLIT = (  # (x - round(x / step) * taken) * magnified
    *(Term(Primitive.INPUT, value=index) for index in range(4)),
    Term(Primitive.MUL, (0, 1)),
    Term(Primitive.ROUND, (4,)),
    Term(Primitive.MUL, (5, 2)),
    Term(Primitive.SUB, (0, 6)),
    Term(Primitive.MUL, (7, 3)),
)


def allows_wide(constraints: nn.Constraints) -> bool:
    return constraints.fp16 and constraints.expressions


def can_be_wide(op: nn.KernelOp) -> bool:
    return isinstance(op.kernel, nn.Conv) and op.kernel.groups == 1


def is_matrix_product(op: nn.KernelOp) -> bool:
    """Whether it multiplies each row of its input by one matrix."""
    kernel = op.kernel
    is_matrix = isinstance(kernel, nn.Conv) and kernel.window == Window() and kernel.groups == 1
    return is_matrix and nn.Tensor.of(op.inputs[0]).shape[:3] == op.tensor.shape[:3]


def in_two_rows(
    emit: Emit,
    conv: nn.Conv,
    inputs: Sequence[SSAValue],
    grid: nn.Quantization,
    result: Encoding,
    tensor: nn.Tensor,
    real: nn.Conv,
) -> SSAValue:
    """`conv` is the `real` product alone, from codes of `grid.scale` around zero to FP16."""
    image = nn.Tensor.of(inputs[0]).shape
    # Under a window, each of the two rows is a whole image.
    is_matrix = conv.window == Window() and image[:3] == tensor.shape[:3]
    count = prod(image[:3]) if is_matrix else image[0]

    def reshaped(value: SSAValue, shape: nn.Shape) -> SSAValue:
        given = nn.Tensor.of(value)
        if given.shape == shape:
            return value
        return emit(nn.Reshape(), [value], given.with_shape(shape))

    def by_row(*values: float) -> SSAValue:
        array = np.array(values, np.float32).reshape(1, 1, -1, 1)
        return emit(nn.Constant(array), [], nn.Tensor(array.shape))

    def in_rows(shape: nn.Shape, rows: int) -> nn.Shape:
        return 1, count, rows, prod(shape) // count

    def doubled(shape: nn.Shape) -> nn.Shape:
        return in_rows(shape, 2) if is_matrix else (2 * count, *shape[1:])

    x, *residual = (reshaped(x, in_rows(nn.Tensor.of(x).shape, 1)) for x in inputs)
    step = 2.0 ** ceil(log2(HEADROOM * grid.scale * (128 + abs(grid.zero_point)) / 127))
    operands = [x, by_row(1 / step), by_row(0, step), by_row(1, FINE)]
    split = nn.Map(SPLIT, None, _sources(operands), Rescale(1 / step))
    rows = emit(
        split, operands, nn.Tensor(in_rows(image, 2), DType.I8, None, nn.Quantization(step))
    )

    bias, scales = conv.parameters(len(conv.weights), DType.I8)
    bias = np.rint(bias * (grid.scale / step * FINE / (FINE + 1))).astype(np.int32)  # both add it
    scales = scales.astype(np.float64) * (step / grid.scale)
    unit = _unit_of_parts(conv.weights, bias, scales)
    conv = replace(conv, bias=bias if bias.any() else None, multipliers=multipliers(scales / unit))
    parts = emit(
        conv, [reshaped(rows, doubled(image))], nn.Tensor(doubled(tensor.shape), DType.F16)
    )

    operands = [reshaped(parts, in_rows(tensor.shape, 2)), by_row(unit, unit / FINE), *residual]
    stored = Encoding(result.dtype, result.grid)
    body = _sum_of_rows(real, float(result.gains[0]))
    total = nn.Map(body, ROWS, _sources(operands), stored.from_real)
    return reshaped(
        emit(total, operands, tensor.with_shape(in_rows(tensor.shape, 1))), tensor.shape
    )


def _sources(operands: Sequence[SSAValue]) -> tuple[Rescale, ...]:
    sources = tuple(nn.Tensor.of(operand).rescale for operand in operands)
    return sources if any(source != Rescale() for source in sources) else ()


def _unit_of_parts(weights: Array, bias: Array, scales: Array) -> float:
    sums = 128 * np.abs(weights.astype(np.int16)).sum((1, 2, 3), np.int64) + np.abs(bias)
    return 2.0 ** ceil(log2(max((sums * np.abs(scales)).max() / LARGEST_PART, 1e-30)))


def _sum_of_rows(real: nn.Conv, gain: float) -> tuple[Term, ...]:
    """With the rest of the product's write-back. Only a uniform gain meets a limit other than 0."""
    body = [Term(Primitive.INPUT), Term(Primitive.INPUT, value=1), Term(Primitive.MUL, (0, 1))]
    body.append(Term(Primitive.REDUCE_SUM, (2,)))

    def apply(primitive: Primitive, *operand: Term) -> None:
        last = len(body) - 1
        body.extend([*operand, Term(primitive, (last, last + len(operand)))])

    if added := real.write_back.residual:
        factor = Term(Primitive.CONSTANT, value=added.multiplier)
        scaled = [factor, Term(Primitive.MUL, (len(body), len(body) + 1))]
        apply(Primitive.ADD, Term(Primitive.INPUT, value=2), *scaled * (added.multiplier != 1))
    for primitive, limit in zip((Primitive.MAX, Primitive.MIN), real.write_back.clamp, strict=True):
        if abs(limit) < inf:
            apply(primitive, Term(Primitive.CONSTANT, value=limit * gain))
    return tuple(body)
