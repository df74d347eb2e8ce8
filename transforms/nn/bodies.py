"""The bodies of maps: joining them, and tidying them up."""

from collections.abc import Sequence
from math import copysign
from typing import cast

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term
from ...dialects.nn import Shape
from ...dialects.nn.rewriting import constant_of, shape_of


def is_plain(op: nn.KernelOp) -> bool:
    """Whether `op` is a map in float32 throughout, which converts nothing on the way."""
    return (
        isinstance(kernel := op.kernel, nn.Map)
        and (kernel.sources, kernel.result) == ((), Rescale())
        and all(nn.Tensor.of(value).dtype is DType.F32 for value in (op.result, *op.inputs))
    )


def domain(op: nn.KernelOp) -> Shape:
    """The shape that an op's operands broadcast to."""
    return tuple(map(max, zip(*map(shape_of, op.inputs), strict=True)))


def live(body: Sequence[Term], result: int) -> Expression:
    """The terms that the one at `result` needs."""
    needed = {result}
    for position in range(result, -1, -1):
        if position in needed:
            needed.update(body[position].operands)
    if len(needed) == result + 1:
        return tuple(body[: result + 1])
    places = {position: place for place, position in enumerate(sorted(needed))}
    return tuple(
        Term(body[k].primitive, tuple(places[o] for o in body[k].operands), body[k].value)
        for k in places
    )


def join(ops: Sequence[nn.KernelOp]) -> tuple[nn.Map, list[SSAValue]]:
    """The kernel and operands of one map that computes the last of `ops`, with the rest inside.

    Equal terms and equal operands appear once, and scalar constants become terms.
    """
    inside: dict[SSAValue, nn.KernelOp] = {op.result: op for op in ops}
    kernels = {op: cast(nn.Map, op.kernel) for op in ops}
    terms: list[Term] = []
    places: dict[object, int] = {}
    operands: list[SSAValue] = []

    def add(term: Term) -> int:
        place = places.setdefault((term, copysign(1, term.value)), len(terms))
        terms.extend([term] * (place == len(terms)))
        return place

    def read(value: SSAValue, keep: bool) -> int:
        known = constant_of(value)
        if value in inside:
            if value not in places:
                places[value] = compute(inside[value])
            return places[value]
        if known is not None and known.size == 1 and not keep:
            return add(Term(Primitive.CONSTANT, value=known.item()))
        if value not in operands:
            operands.append(value)
        return add(Term(Primitive.INPUT, value=operands.index(value)))

    def compute(op: nn.KernelOp) -> int:
        body, inputs = kernels[op].body, op.inputs
        all_known = all(constant_of(value) is not None for value in inputs)
        moved: list[int] = []
        for term in live(body, len(body) - 1):
            if term.primitive is Primitive.INPUT:
                moved.append(read(inputs[int(term.value)], all_known))
            else:
                sources = tuple(moved[position] for position in term.operands)
                moved.append(add(Term(term.primitive, sources, term.value)))
        return moved[-1]

    result = compute(ops[-1])
    body = live(terms, result)
    axes = [kernel.axis for kernel in kernels.values()]
    reduces = any(term.primitive in REDUCTIONS for term in body)
    axis = next(axis for axis in axes if axis is not None) if reduces else None
    return nn.Map(body, axis), operands


def without_reductions(body: Expression) -> Expression:
    """The same values, given that the reduced axis has size 1."""
    places: list[int] = []
    terms: list[Term] = []
    for term in body:
        operands = tuple(places[position] for position in term.operands)
        places.append(operands[0] if term.primitive in REDUCTIONS else len(terms))
        terms.append(Term(term.primitive, operands, term.value))
    return live(terms, places[-1])
