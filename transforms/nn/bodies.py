"""The bodies of maps: joining them, and tidying them up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term
from ...dialects.nn import Shape
from ...dialects.nn.rewriting import constant_of, shape_of
from ...dialects.terms import Terms
from ...dialects.terms import live as live


def is_plain(op: nn.KernelOp) -> bool:
    """Whether `op` is a map in float32 throughout, which converts nothing on the way."""
    return (
        isinstance(kernel := op.kernel, nn.Map)
        and (kernel.sources, kernel.result) == ((), Rescale())
        and not kernel.is_typed
        and all(nn.Tensor.of(value).dtype is DType.F32 for value in (op.result, *op.inputs))
    )


def domain(op: nn.KernelOp) -> Shape:
    """The shape that an op's operands broadcast to."""
    return tuple(map(max, zip(*map(shape_of, op.inputs), strict=True)))


def join(ops: Sequence[nn.KernelOp]) -> tuple[nn.Map, list[SSAValue]]:
    """The kernel and operands of one map that computes the last of `ops`, with the rest inside.

    Equal terms and equal operands appear once, and scalar constants become terms.
    """
    inside: dict[SSAValue, nn.KernelOp] = {op.result: op for op in ops}
    kernels = {op: cast(nn.Map, op.kernel) for op in ops}
    terms, places = Terms(), dict[SSAValue, int]()
    operands: list[SSAValue] = []

    def read(value: SSAValue, keep: bool) -> int:
        known = constant_of(value)
        if value in inside:
            if value not in places:
                places[value] = compute(inside[value])
            return places[value]
        if known is not None and known.size == 1 and not keep:
            return terms.add(Term(Primitive.CONSTANT, value=known.item()))
        if value not in operands:
            operands.append(value)
        return terms.input(operands.index(value))

    def compute(op: nn.KernelOp) -> int:
        body, inputs = kernels[op].body, op.inputs
        all_known = all(constant_of(value) is not None for value in inputs)
        moved: list[int] = []
        for term in live(body, len(body) - 1):
            if term.primitive is Primitive.INPUT:
                moved.append(read(inputs[int(term.value)], all_known))
            else:
                sources = tuple(moved[position] for position in term.operands)
                moved.append(terms.add(replace(term, operands=sources)))
        return moved[-1]

    body = terms.expression(compute(ops[-1]))
    axes = [kernel.axis for kernel in kernels.values()]
    reduces = any(term.primitive in REDUCTIONS for term in body)
    axis = next(axis for axis in axes if axis is not None) if reduces else None
    return nn.Map(body, axis), operands


def without_reductions(body: Expression) -> Expression:
    """The same values, given that the reduced axis has size 1."""
    terms, places = Terms(), list[int]()
    for term in body:
        operands = tuple(places[position] for position in term.operands)
        if term.primitive in REDUCTIONS:
            places.append(terms.convert(operands[0], term.dtype))
        else:
            places.append(terms.add(replace(term, operands=operands)))
    return terms.expression(places[-1])
