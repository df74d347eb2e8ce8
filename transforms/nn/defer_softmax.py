"""Divides by a softmax's sums after the product with the values, where there is less to divide.

    softmax(scores + mask) @ V   is   (e @ V) / (e @ 1),   with   e = exp(x - max(x))

The largest `e` of every row is 1, so all rows use the whole INT8 grid.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, WriteBack
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.expressions import Expression, Primitive, Term
from ...dialects.nn.rewriting import (
    Builder,
    apply_rules,
    constant_of,
    is_private,
    kernel_of,
    producer,
    reshape_source,
    rule,
    shape_of,
)
from . import bodies, safe_softmax

ABSORBING = -(2.0**25)  # in float32, adding less than this leaves next to nothing of a score

_X, _Y = Term(Primitive.INPUT), Term(Primitive.INPUT, value=1)
QUOTIENT = (_X, _Y, Term(Primitive.DIV, (0, 1)))
KEPT_QUOTIENT = (*QUOTIENT, Term(Primitive.INPUT, value=2), Term(Primitive.MUL, (2, 3)))
LEVELLED = (
    _X,
    Term(Primitive.REDUCE_MAX, (0,)),
    Term(Primitive.CONSTANT, value=ABSORBING),
    Term(Primitive.MAX, (1, 2)),
    Term(Primitive.SUB, (0, 3)),
)


def _operands(body: Expression, position: int, primitive: Primitive) -> tuple[int, ...]:
    """Those of the term at `position` if it is such a one, and otherwise none."""
    return body[position].operands if body[position].primitive is primitive else ()


def _against_own(body: Expression, position: int, combine: Primitive, by: Primitive) -> int | None:
    """The `x` of a term `combine(x, by(x))`."""
    pair = _operands(body, position, combine)
    return pair[0] if pair and _operands(body, pair[1], by) == pair[:1] else None


def exponent_of(body: Expression) -> int | None:
    """Where `x` stands in a body that gives `exp(x - max(x))`."""
    inner = _operands(body, len(body) - 1, Primitive.EXP)
    return _against_own(body, inner[0], Primitive.SUB, Primitive.REDUCE_MAX) if inner else None


def is_exponentials(value: SSAValue) -> bool:
    """Whether `value` is a softmax before its division."""
    kernel = kernel_of(value, nn.Map)
    return bool(kernel) and exponent_of(kernel.body) is not None


def weighs_by_exponentials(value: SSAValue) -> bool:
    """Whether `value` is a side of the division."""
    op = producer(value, nn.Product)
    return bool(op) and is_exponentials(op.inputs[0])


def is_levelled(mask: SSAValue) -> bool:
    """Whether each row has a largest value of 0, unless all of it absorbs the scores."""
    mask = reshape_source(mask)
    if (known := constant_of(mask)) is not None:
        peaks = known.max(-1).astype(np.float32)
        return bool(((peaks == 0) | (peaks < ABSORBING)).all())
    return bool(kernel := kernel_of(mask, nn.Map)) and kernel.body == LEVELLED


def scores_of(op: nn.KernelOp) -> list[SSAValue]:
    """The scores and any levelled mask, if `op` is the exponentials of no more than their sum."""
    body = op.kernel.body if isinstance(op.kernel, nn.Map) else ()
    if not body or (exponent := exponent_of(body)) is None:
        return []
    leaves = [body[k] for k in _operands(body, exponent, Primitive.ADD) or (exponent,)]
    if any(leaf.primitive is not Primitive.INPUT for leaf in leaves):
        return []
    found = sorted((op.inputs[int(x.value)] for x in leaves), key=lambda x: -nn.Tensor.of(x).size)
    return found if all(map(is_levelled, found[1:])) else []


def _without_division(value: SSAValue) -> tuple[nn.KernelOp, Expression] | None:
    """The softmax along the last axis that `value` alone is made of, and the body of its `e`."""
    source = reshape_source(value)
    op = producer(source, nn.Map)
    if not (op and is_private(value) and is_private(source) and bodies.is_plain(op)):
        return None
    kernel, shape = cast(nn.Map, op.kernel), op.tensor.shape
    if kernel.axis != len(shape) - 1 or shape[-1] != shape_of(value)[-1]:
        return None
    last = safe_softmax.guarded_term(op) or len(kernel.body) - 1
    if (powers := _against_own(kernel.body, last, Primitive.DIV, Primitive.REDUCE_SUM)) is None:
        return None
    body = bodies.live(kernel.body, powers)
    return None if exponent_of(body) is None else (op, body)


def _under_shape(op: nn.KernelOp, shape: nn.Shape, build: Builder) -> list[SSAValue] | None:
    """The operands of a map, such that it gives `shape`. Only its leading axes may differ."""
    own = op.tensor.shape
    if own == shape:
        return list(op.inputs)
    operands: list[SSAValue] = []
    for value in op.inputs:
        sizes = (1, 1, *shape_of(value))
        is_whole, is_shared = sizes[2:-2] == own[:-2], set(sizes[:-2]) == {1}
        if (1, *own)[-2] != shape[2] or not (is_whole or is_shared):
            return None
        operands.append(build.reshape(value, (*(shape[:2] if is_whole else (1, 1)), *sizes[-2:])))
    return operands


def _level_mask(body: Expression, operands: list[SSAValue], build: Builder) -> None:
    """Shifts the rows of a mask that heads or queries share, so that FP16 can add it."""
    addends = [body[k] for k in _operands(body, cast(int, exponent_of(body)), Primitive.ADD)]
    places = [int(term.value) for term in addends if term.primitive is Primitive.INPUT]
    if len(places) == len(operands) == 2:
        mask, scores = sorted(places, key=lambda k: nn.Tensor.of(operands[k]).size)
        tensor = nn.Tensor.of(operands[mask])
        is_shared = tensor.size < nn.Tensor.of(operands[scores]).size
        if is_shared and not tensor.quantization and tensor.shape[3] > 1:
            operands[mask] = build.op(nn.Map(LEVELLED, 3), [operands[mask]], tensor)


@rule(nn.MatMul)
def divide_later(op: nn.KernelOp, kernel: nn.MatMul, build: Builder) -> SSAValue | None:
    shape = shape_of(op.inputs[0])
    is_bare = kernel.bias is None and kernel.write_back == WriteBack()
    if not is_bare or not (found := _without_division(op.inputs[0])):
        return None
    softmax, body = found
    if not (operands := _under_shape(softmax, shape, build)):
        return None
    kept = safe_softmax.kept_rows(softmax, operands, build)
    _level_mask(body, operands, build)
    nodes, rows = softmax.origin.nodes, nn.Tensor((*shape[:3], 1))
    powers = build.op(nn.Map(body, 3), operands, nn.Tensor(shape), nn.Origin(nodes))
    # Sums of many keys must not overflow FP16, nor those of one underflow.
    factor = np.float32(2.0 ** -(shape[3].bit_length() // 2))
    scales = kernel.parameters(op.tensor.shape[3], DType.F32)[1] * factor
    weighed = build.op(
        replace(kernel, multipliers=scales),
        [powers, op.inputs[1]],
        nn.Tensor(op.tensor.shape),
        replace(op.origin, tensor=""),
    )
    ones = nn.Conv(weights=np.full((1, 1, 1, shape[3]), factor))
    sums = build.op(ones, [powers], rows, nn.Origin(op.origin.nodes))
    last = nn.Map(KEPT_QUOTIENT if kept else QUOTIENT)
    return build.op(last, [weighed, sums, *kept], op.tensor, replace(op.origin, macs=0))


@dataclass(frozen=True)
class DeferSoftmax(ModulePass):
    """Moves the division of a float softmax past the matrix product that reads it.

    The softmax becomes `exp(x - max(x))`, the array sums its rows, and a map divides the product's
    result by those sums. A mask that is smaller than the scores is first shifted, once, so that the
    largest value of each row is 0. A softmax that is a rounding point, or has other readers, stays
    whole, and so does any for a back end without tables. `Where(IsNaN(p), 0, p)`, PyTorch's guard
    for a row that is all masked, becomes a factor of 0 or 1 on each row of the result.
    """

    name = "nn-defer-softmax"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if nn.constraints_of(op).table and not FIRST_GRAPH.get():
            apply_rules(op, divide_later, once=True)
