"""Writes an `nn.map` as Python arithmetic: `compute(lambda x: x * sigmoid(x), value)`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ..dialects import nn
from ..dialects.expressions import REDUCTIONS, Primitive, Term
from ..dialects.nn import Shape
from .values import Value, apply, with_rank


@dataclass(frozen=True, eq=False)
class Formula:
    """A primitive on other formulas, or a leaf: a tensor or a number."""

    primitive: Primitive
    operands: tuple["Formula", ...] = ()
    leaf: Value | float = 0.0

    def __add__(self, other: "Operand") -> "Formula":
        return _combine(Primitive.ADD, self, other)

    def __sub__(self, other: "Operand") -> "Formula":
        return _combine(Primitive.SUB, self, other)

    def __rsub__(self, other: float) -> "Formula":
        return _combine(Primitive.SUB, other, self)

    def __mul__(self, other: "Operand") -> "Formula":
        return _combine(Primitive.MUL, self, other)

    def __truediv__(self, other: "Operand") -> "Formula":
        return _combine(Primitive.DIV, self, other)

    def __rtruediv__(self, other: float) -> "Formula":
        return _combine(Primitive.DIV, other, self)

    def __pow__(self, other: "Operand") -> "Formula":
        return _combine(Primitive.POW, self, other)

    def __rpow__(self, other: float) -> "Formula":
        return _combine(Primitive.POW, other, self)

    def __neg__(self) -> "Formula":
        return _combine(Primitive.NEG, self)

    def __abs__(self) -> "Formula":
        return _combine(Primitive.ABS, self)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Formula | float


def _combine(primitive: Primitive, *operands: Operand) -> Formula:
    terms = (x if isinstance(x, Formula) else Formula(Primitive.CONSTANT, leaf=x) for x in operands)
    return Formula(primitive, tuple(terms))


def _unary(primitive: Primitive) -> Callable[[Formula], Formula]:
    return lambda x: _combine(primitive, x)


exp = _unary(Primitive.EXP)
log = _unary(Primitive.LOG)
sqrt = _unary(Primitive.SQRT)
tanh = _unary(Primitive.TANH)
erf = _unary(Primitive.ERF)
sin = _unary(Primitive.SIN)
cos = _unary(Primitive.COS)
rint = _unary(Primitive.ROUND)
total = _unary(Primitive.REDUCE_SUM)
largest = _unary(Primitive.REDUCE_MAX)
smallest = _unary(Primitive.REDUCE_MIN)


def maximum(x: Formula, y: Operand) -> Formula:
    return _combine(Primitive.MAX, x, y)


def minimum(x: Formula, y: Operand) -> Formula:
    return _combine(Primitive.MIN, x, y)


def less(x: Formula, y: Operand) -> Formula:
    return _combine(Primitive.LESS, x, y)


def equal(x: Formula, y: Operand) -> Formula:
    return _combine(Primitive.EQUAL, x, y)


def select(condition: Formula, chosen: Operand, otherwise: Operand) -> Formula:
    return _combine(Primitive.SELECT, condition, chosen, otherwise)


def clamp(x: Formula, low: Operand, high: Operand) -> Formula:
    return minimum(maximum(x, low), high)


def sigmoid(x: Formula) -> Formula:
    return 1 / (exp(-x) + 1)


_broadcast = lru_cache(maxsize=256)(np.broadcast_shapes)


def _leaf(value: Value, rank: int) -> Formula:
    if value.is_constant and value.size == 1:
        return Formula(Primitive.CONSTANT, leaf=float(value.array.item()))
    return Formula(Primitive.INPUT, leaf=with_rank(value, rank))


def compute(
    function: Callable[..., Formula],
    *values: Value,
    axis: int | None = None,
    grid: nn.Quantization | None = None,
) -> Value:
    """One map that applies `function` to broadcast `values`. Its reductions run along `axis`."""
    rank = max(value.rank for value in values)
    leaves = {value: _leaf(value, rank) for value in values}
    operands: list[Value] = []
    terms: list[Term] = []
    shapes: list[Shape] = []
    placed: dict[Formula, int] = {}

    def place(formula: Formula) -> int:
        if formula in placed:
            return placed[formula]
        if isinstance(formula.leaf, Value):
            term, shape = Term(Primitive.INPUT, value=len(operands)), formula.leaf.shape
            operands.append(formula.leaf)
        else:
            sources = tuple(map(place, formula.operands))
            term = Term(formula.primitive, sources, float(np.float32(formula.leaf)))
            shape = _broadcast((1,) * rank, *(shapes[k] for k in sources))
        if formula.primitive in REDUCTIONS:
            shape = tuple(1 if a == axis else size for a, size in enumerate(shape))
        placed[formula] = len(terms)
        terms.append(term)
        shapes.append(shape)
        return placed[formula]

    place(function(*(leaves[value] for value in values)))
    return apply(nn.Map(tuple(terms), axis), operands, shapes[-1], grid=grid)
