"""What is sure of a map's term for any operands: its range, and how far FP16 has moved it.

Float32's own rounding, which is 8,192 times finer than FP16's, is left out.
"""

from dataclasses import dataclass, replace
from math import erf, exp, expm1, log, sqrt, tanh

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.expressions import Primitive

HUGE = 1e60  # stands for no limit, so that no bound is ever NaN
ROUNDING = 2.0**-11  # of FP16, relative to a normal value
LEAST, LEAST_NORMAL = 2.0**-24, 2.0**-14
OVERFLOW = 65520.0  # the least that FP16 rounds to infinity


@dataclass(frozen=True)
class Bounds:
    """The exact value `v` is from `low` to `high`, and 0 or at least `least` in size.

    The computed one is within `relative * |v| + absolute` of it. Some value in each row of a
    reduction is `peak` or more.
    """

    low: float = -HUGE
    high: float = HUGE
    least: float = 0
    relative: float = 0
    absolute: float = 0
    peak: float = -HUGE

    def __post_init__(self) -> None:
        if max(abs(self.low), abs(self.high), abs(self.relative), abs(self.absolute)) <= HUGE:
            return
        for name in ("low", "high", "relative", "absolute"):
            if abs(value := getattr(self, name)) > HUGE:
                object.__setattr__(self, name, HUGE if value > 0 else -HUGE)

    @staticmethod
    def of(values: Array) -> "Bounds":
        if not np.isfinite(values).all():
            return Bounds()
        least = np.abs(values[values != 0].astype(np.float64)).min(initial=HUGE)
        return Bounds(float(values.min()), float(values.max()), float(least))

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def gap(self) -> float:
        """Its distance from 0."""
        return max(self.low, -self.high, 0)

    @property
    def error(self) -> float:
        return self.relative * self.size + self.absolute

    @property
    def share(self) -> float:
        """The error as a share of the value."""
        return self.relative + (self.absolute and self.absolute / max(self.gap, 1 / HUGE))

    def times(self, factor: float) -> "Bounds":
        low, high = sorted((self.low * factor, self.high * factor))
        size, peak = abs(factor), self.peak * factor if factor > 0 else -HUGE
        return Bounds(low, high, self.least * size, self.relative, self.absolute * size, peak)

    def within(self, low: float, high: float) -> "Bounds":
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def rounded(self, unit: float) -> "Bounds":
        """Once it is held in FP16, as a multiple of `unit`."""
        is_normal = max(self.least, self.gap) >= 2 * LEAST_NORMAL * unit
        flushed = 0 if is_normal else ROUNDING * LEAST_NORMAL * unit
        relative = self.relative + ROUNDING * (1 + self.relative)
        return replace(self, relative=relative, absolute=self.absolute * (1 + ROUNDING) + flushed)


def product(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    relative = a.relative + b.relative + a.relative * b.relative
    absolute = a.absolute * (b.size + b.error) + b.absolute * (a.size + a.error)
    low = a.gap**2 if a is b else min(corners)
    return Bounds(low, max(corners), min(a.least * b.least, HUGE), relative, absolute)


def reciprocal(x: Bounds) -> Bounds:
    relative = x.share / (1 - x.share) if x.share < 1 else HUGE
    return Bounds(1 / x.high, 1 / x.low, 0, relative) if x.gap else Bounds(relative=relative)


def total(a: Bounds, b: Bounds) -> Bounds:
    a, b = (a, b) if a.size >= b.size else (b, a)
    relative, absolute = max(a.relative, b.relative), a.absolute + b.absolute
    if min(a.low, b.low) < 0 < max(a.high, b.high):  # they may cancel, but |a| <= |a + b| + |b|
        relative, absolute = a.relative, absolute + (a.relative + b.relative) * b.size
    return Bounds(a.low + b.low, a.high + b.high, 0, relative, absolute)


def row_total(x: Bounds, length: int) -> Bounds:
    if x.low < 0:
        return Bounds(x.low * length, x.high * length, absolute=x.error * length)
    return Bounds(max(x.low * length, x.peak), x.high * length, 0, x.relative, x.absolute * length)


def after(primitive: Primitive, a: Bounds, b: Bounds) -> Bounds:
    """The bounds of an element-wise primitive. One with a single operand ignores `b`."""
    match primitive:
        case Primitive.ADD:
            return total(a, b)
        case Primitive.SUB:
            return total(a, b.times(-1))
        case Primitive.MUL:
            return product(a, b)
        case Primitive.DIV:
            return product(a, reciprocal(b))
        case Primitive.MIN | Primitive.MAX:
            pick = min if primitive is Primitive.MIN else max
            errors = max(a.relative, b.relative), max(a.absolute, b.absolute)
            return Bounds(pick(a.low, b.low), pick(a.high, b.high), min(a.least, b.least), *errors)
        case Primitive.ABS:
            return replace(a, low=a.gap, high=a.size, peak=-HUGE)
        case Primitive.SQRT:
            relative = 1 - sqrt(1 - a.share) if a.share < 1 else HUGE
            return Bounds(sqrt(max(a.low, 0)), sqrt(max(a.high, 0)), 0, relative)
        case Primitive.EXP:
            low, high, peak = (exp(min(x, log(HUGE))) for x in (a.low, a.high, a.peak))
            return Bounds(low, high, 0, expm1(min(a.error, log(HUGE))), 0, peak)
        case Primitive.TANH | Primitive.ERF:  # both grow less than in proportion
            function = tanh if primitive is Primitive.TANH else erf
            return Bounds(function(a.low), function(a.high), 0, a.relative, 1.13 * a.absolute)
        case Primitive.SIN | Primitive.COS:
            return Bounds(-1, 1, absolute=a.error)
        case _:
            return Bounds(absolute=HUGE if a.error or b.error else 0)
