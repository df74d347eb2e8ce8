"""Writes a map's body anew, with its constant factors folded and chosen terms in FP16."""

from collections.abc import Sequence, Set
from dataclasses import replace
from math import sqrt
from typing import NamedTuple

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale, to_float32
from ...dialects.expressions import REDUCTIONS, Primitive, Term, constant
from ...dialects.terms import Terms
from . import bounds
from .bounds import LEAST, LEAST_NORMAL, OVERFLOW, Bounds

F16, F32 = DType.F16, DType.F32
ROWS, COLUMNS, LANES = range(3)  # a map reduces the last, or else the one before
MODEST = 1e12  # a factor is put off while it and the value are within this, so float32 holds all
WHOLE_IN_FP16 = 2048


class Unsafe(Exception):
    """A term could overflow."""


class Operand(NamedTuple):
    """What is known of the stored values of an operand, or of the result."""

    dtype: DType
    axes: frozenset[int]
    stored: Bounds


class Floor(NamedTuple):
    """A row's value is at least `factor * |x| ** power` for each `x` in that row of a term."""

    position: int
    factor: float
    power: int


class Value(NamedTuple):
    """The value at `position` of the old body is `unit` times `term` of the new one."""

    term: int
    bounds: Bounds
    axes: frozenset[int]
    unit: float = 1
    position: int = -1
    is_whole: bool = False  # the term is an integer
    is_half: bool = False  # FP16 holds the term exactly
    is_coarse: bool = False  # the term is a multiple of the least FP16 value
    floor: Floor | None = None
    inverse: Floor | None = None  # the floor of its reciprocal
    is_reduced: bool = False
    is_stored: bool = False  # an operand, or no more rounded than if it had been one


def _as_share(quotient: Value, x: Value, divisor: Floor | None) -> Value:
    """`x` over a sum or a norm of its own row is bounded, whatever its size."""
    if not divisor or (divisor.position, divisor.power) != (x.position, 1):
        return quotient
    size = 1 / divisor.factor
    return quotient._replace(bounds=quotient.bounds.within(-size, size))


class Folding:
    """The terms at the positions in `narrow` take FP16 operands; the body's length is the result's.

    A term's own result is float32 until a reader rounds it, which lowering does in the same step.
    `length` is that of the reduced axis.
    """

    def __init__(
        self, kernel: nn.Map, operands: Sequence[Operand], length: int, narrow: Set[int]
    ) -> None:
        self.old, self.operands, self.length = kernel, operands, length
        self.reduced = {LANES if kernel.axis == LANES else COLUMNS}
        self.terms, self.values = Terms(), list[Value]()
        self.moves_operand = False  # by no more than its own rounding
        for position, term in enumerate(kernel.body):
            value = self._value(term, position in narrow, position == len(kernel.body) - 1)
            if value.unit != 1 and not (
                MODEST**-2 < abs(value.unit) < MODEST**2
                and value.bounds.size < abs(value.unit) * MODEST**3
            ):
                raise Unsafe
            self.values.append(value._replace(position=position))
        last = self.values[-1]
        self.result = self._in_fp16(last, last.unit) if len(kernel.body) in narrow else last

    @property
    def kernel(self) -> nn.Map:
        old, multiplier = self.old, self.result.unit * self.old.result.multiplier
        sources = tuple(Rescale(1, old.source(k).zero_point) for k in range(len(self.operands)))
        result = Rescale(to_float32(multiplier), old.result.zero_point)
        return nn.Map(self.terms.expression(self.result.term), old.axis, sources, result)

    def _value(self, term: Term, narrow: bool, is_last: bool) -> Value:
        if term.primitive is Primitive.INPUT:
            return self._input(int(term.value))
        if term.primitive is Primitive.CONSTANT:
            return self._constant(term.value)
        a, b = (self.values[term.operands[k]] for k in (0, -1))
        factor = self._number(b)
        match term.primitive:
            case Primitive.NEG:
                return self._times(a, -1)
            case Primitive.MUL if factor:
                return self._times(a, factor)
            case Primitive.MUL if factor := self._number(a):
                return self._times(b, factor)
            case Primitive.DIV if factor:
                return self._times(a, 1 / factor)
            case Primitive.MUL if narrow and not is_last and self._is_weighed(a, b):
                return self._weighed(a, b)
            case Primitive.MUL:
                return self._product(a, b, narrow, is_last)
            case Primitive.DIV:
                return self._quotient(a, b, narrow, is_last)
            case Primitive.ADD | Primitive.SUB | Primitive.MIN | Primitive.MAX:
                return self._aligned(term.primitive, a, b, narrow)
            case primitive if primitive in REDUCTIONS:
                return self._reduction(primitive, a, narrow)
            case primitive:
                operands = (self._in(self.values[k], 1, narrow) for k in term.operands)
                value, floor = self._apply(primitive, 1, *operands), a.floor
                if primitive is Primitive.SQRT and floor and floor.power == 2:
                    return value._replace(floor=Floor(floor.position, sqrt(floor.factor), 1))
                return value

    def _input(self, index: int) -> Value:
        (dtype, axes, stored), source = self.operands[index], self.old.source(index)
        if zero := source.zero_point:
            stored = Bounds(stored.low - zero, stored.high - zero, float(dtype.is_integer))
        return Value(
            self.terms.input(index),
            stored.times(source.multiplier),
            axes,
            source.multiplier,
            is_whole=dtype.is_integer,
            is_half=dtype is DType.I8 or (dtype is F16 and not zero),
            is_stored=True,
        )

    def _constant(self, number: float) -> Value:
        return Value(self.terms.constant(number), Bounds.of(np.array([number])), frozenset())

    def _number(self, x: Value) -> float:
        """A constant that can be put off as a factor, or else 0."""
        is_constant = self.terms[x.term].primitive is Primitive.CONSTANT
        return x.bounds.low if is_constant and 1 / MODEST < x.bounds.size < MODEST else 0

    def _times(self, x: Value, factor: float) -> Value:
        floor = x.floor._replace(factor=x.floor.factor * factor) if x.floor and factor > 0 else None
        value = x._replace(bounds=x.bounds.times(factor), unit=x.unit * factor)
        value = value._replace(floor=floor, inverse=None)
        return value if x.bounds.size < MODEST else self._in(value, 1, narrow=False)

    def _in(self, x: Value, unit: float, narrow: bool) -> Value:
        """The same value as a multiple of `unit`, in FP16 or in float32."""
        if narrow:
            return self._in_fp16(x, unit)
        if x.unit == unit:
            return x
        if unit != 1 and x.bounds.size > abs(unit) * MODEST**3:
            raise Unsafe
        term = self._converted(x, unit, F32)
        value = x._replace(term=term, unit=unit, is_stored=False)
        return value._replace(is_whole=False, is_half=False, is_coarse=False)

    def _in_fp16(self, x: Value, unit: float) -> Value:
        size = (x.bounds.size + x.bounds.error) / abs(unit)
        if size >= OVERFLOW:
            raise Unsafe
        term = self._converted(x, unit, F16)
        is_exact = x.unit == unit and (x.is_half or (x.is_whole and size <= WHOLE_IN_FP16))
        if self.terms[term].primitive is Primitive.CONSTANT:
            is_exact = self.terms[term].value * unit == x.bounds.low
        if is_exact:
            return x._replace(term=term, unit=unit, is_whole=x.is_whole and x.unit == unit)
        rounded = x.bounds.rounded(0 if x.is_coarse and x.unit == unit else abs(unit))
        return x._replace(term=term, unit=unit, bounds=rounded, is_whole=False)

    def _converted(self, x: Value, unit: float, dtype: DType) -> int:
        term, ratio = self.terms[x.term], x.unit / unit
        if term.primitive is Primitive.CONSTANT:
            return self.terms.constant(float(constant(term.value * ratio, dtype)), dtype)
        if (term.primitive, dtype) == (Primitive.DIV, F32):
            dividend = self.terms[term.operands[0]]
            if (dividend.primitive, dividend.dtype, dividend.value) == (Primitive.CONSTANT, F32, 1):
                return self.terms.apply(Primitive.DIV, self.terms.constant(ratio), term.operands[1])
        return self.terms.convert(x.term, dtype, ratio)

    def _apply(self, primitive: Primitive, unit: float, *operands: Value) -> Value:
        term = self.terms.apply(primitive, *(x.term for x in operands), dtype=F32)
        a, b = operands[0], operands[-1]
        found = bounds.after(primitive, a.bounds, b.bounds)
        is_reduced = any(x.is_reduced for x in operands) and self.reduced.isdisjoint(
            a.axes | b.axes
        )
        return Value(term, found, a.axes | b.axes, unit, is_reduced=is_reduced)

    def _product(self, a: Value, b: Value, narrow: bool, is_last: bool) -> Value:
        """The operand that changes less often takes all factors, the result's included."""
        if a is b:
            x = self._in(a, a.unit, narrow)
            value = self._apply(Primitive.MUL, a.unit**2, x, x)
            return value._replace(is_whole=a.is_whole, floor=Floor(a.position, 1, 2))
        a, b = (b, a) if a.axes < b.axes else (a, b)
        unit = 1 / self.old.result.multiplier if is_last else 1
        if not is_last and not b.axes < a.axes:
            unit = a.unit * b.unit
        x, factor = (
            self._in(a, a.unit, narrow),
            self._in(b, unit / a.unit, narrow and LANES in b.axes),
        )
        value = self._apply(Primitive.MUL, unit, x, factor)
        if narrow:
            value = value._replace(term=self.terms.scale(x.term, factor.term, F32))
        return _as_share(value, a, b.inverse)

    def _is_weighed(self, x: Value, weights: Value) -> bool:
        """Whether a map over the channels reads an operand only times a constant for each."""
        uses = sum(term.operands.count(x.position) for term in self.old.body)
        is_operand = self.old.body[x.position].primitive is Primitive.INPUT and x.is_half
        is_constant = weights.is_stored and [*weights.axes] == [LANES]
        is_even = weights.bounds.least > 4 * LEAST_NORMAL * weights.bounds.size > 0
        return self.old.axis == LANES and uses == 1 and is_operand and is_constant and is_even

    def _weighed(self, x: Value, weights: Value) -> Value:
        """The product in FP16, which is exact for an operand that is two roundings away.

        No factor exceeds a half, so that the row can be centred without an overflow. So a subnormal
        product is twice as coarse as the operand is in its heaviest channel.
        """
        self.moves_operand = True
        factor = self._in_fp16(weights, 2 * weights.bounds.size)
        term = self.terms.scale(self._in_fp16(x, x.unit).term, factor.term, F16)
        exact, unit = bounds.product(x.bounds, weights.bounds), x.unit * factor.unit
        widened = self.terms.convert(term, F32)
        return Value(widened, exact, x.axes | weights.axes, unit, is_half=True, is_stored=True)

    def _quotient(self, a: Value, b: Value, narrow: bool, is_last: bool) -> Value:
        """A divisor of 0 gives the same infinity or NaN through its reciprocal."""
        if b.axes < a.axes and (b.bounds.gap > MODEST**-2 or (b.is_stored and b.is_half)):
            inverse = self._apply(Primitive.DIV, 1 / b.unit, self._constant(1), b)
            if not b.bounds.gap:
                most = 1 / (LEAST * abs(b.unit))
                inverse = inverse._replace(bounds=Bounds(-most, most))
            return self._product(a, inverse._replace(inverse=b.floor), narrow, is_last)
        x, y = self._in(a, a.unit, narrow), self._in(b, b.unit, narrow)
        value = _as_share(self._apply(Primitive.DIV, a.unit / b.unit, x, y), a, b.floor)
        return value._replace(inverse=b.floor if self._number(a) == 1 else None)

    def _aligned(self, primitive: Primitive, a: Value, b: Value, narrow: bool) -> Value:
        """Both in the unit of the one that it costs more to convert."""

        def stiffness(x: Value) -> tuple[int, bool]:
            return len(x.axes), not (x.is_stored and x.is_whole)

        lead = max(a, b, key=stiffness)
        unit = 1 if lead.is_reduced else abs(lead.unit)
        is_stored = a.is_stored and a.is_half
        centres = primitive is Primitive.SUB and is_stored and b.is_reduced and not b.is_half
        centres = (
            centres and narrow and b.bounds.size < 1.001 * a.bounds.size and not b.bounds.error
        )
        if centres and 2 * a.bounds.size >= OVERFLOW * unit:
            unit *= 2
        x, y = self._in(a, unit, narrow), self._in(b, unit, narrow)
        if centres:
            self.moves_operand, x, y = (
                True,
                x._replace(bounds=a.bounds),
                y._replace(bounds=b.bounds),
            )
        value = self._apply(primitive, unit, x, y)
        value = value._replace(is_whole=x.is_whole and y.is_whole, is_coarse=narrow)
        is_peak = self.old.body[b.position] == Term(Primitive.REDUCE_MAX, (a.position,))
        if primitive is Primitive.SUB and is_peak:
            return value._replace(bounds=replace(value.bounds, high=0, peak=0))
        grows = primitive is Primitive.MAX or (primitive is Primitive.ADD and b.bounds.low >= 0)
        return value._replace(floor=a.floor) if grows else value

    def _reduction(self, primitive: Primitive, x: Value, narrow: bool) -> Value:
        is_sum = primitive is Primitive.REDUCE_SUM
        taken = self._in(x, x.unit if is_sum else abs(x.unit), narrow)
        term = self.terms.convert(self.terms.apply(primitive, taken.term), F32)
        value = taken._replace(term=term, axes=x.axes - self.reduced, is_reduced=True)
        value = value._replace(floor=None, inverse=None, is_stored=False)
        if not is_sum:
            return value._replace(bounds=replace(taken.bounds, peak=-bounds.HUGE))
        found = bounds.row_total(taken.bounds, self.length if self.reduced <= x.axes else 1)
        floor = x.floor or Floor(x.position, 1, 1) if x.bounds.low >= 0 else None
        return value._replace(bounds=found, floor=floor, is_whole=False, is_half=False)
