"""The tables and constants of the function unit. They are derived in decimal arithmetic, which is
the same on every computer, and far more precise than they are.
"""

from collections.abc import Callable
from decimal import Context, Decimal, localcontext
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np

from .arithmetic import Array

VALUE_BITS = 31  # the fraction of a coefficient
LOG2_E_BITS, LN2_BITS = 34, 28
LEAST_EXPONENT, GREATEST_EXPONENT = -172, 104  # of a float32, as an integer of 24 bits times 2ᵉ
NODES = (1, 8, 18, 25)  # in 26ths of a row: nearly Chebyshev's, which keep the error least

_PRECISE = Context(prec=70)
_LN2 = _PRECISE.ln(2)
LOG2_E = round(_PRECISE.divide(1 << LOG2_E_BITS, _LN2))
LN2 = round(_PRECISE.multiply(1 << LN2_BITS, _LN2))


class Table(NamedTuple):
    """A cubic for each step of `2⁻ᵇⁱᵗˢ` from `start`. It meets `function` at the NODES."""

    function: Callable[[Decimal], Decimal]
    bits: int
    rows: int
    start: float = 0


def _series(term: Decimal, ratio: Callable[[int], Decimal]) -> Decimal:
    """The sum in which term n, from 1, is `ratio(n)` times the one before it."""
    total, n = Decimal(0), 0
    while total + term != total:
        total, n = total + term, n + 1
        term *= ratio(n)
    return total


@cache
def _pi() -> Decimal:
    with localcontext(_PRECISE):
        return _series(Decimal(2), lambda n: Decimal(n) / (2 * n + 1))


def _exp2(x: Decimal) -> Decimal:
    return (x * _LN2).exp()


def _log2_over_excess(x: Decimal) -> Decimal:
    return x.ln() / _LN2 / (x - 1)


def _tanh_over_x(x: Decimal) -> Decimal:
    return (1 - 2 / ((2 * x).exp() + 1)) / x


def _erf_over_x(x: Decimal) -> Decimal:
    return _series(2 / _pi().sqrt(), lambda n: 2 * x * x / (2 * n + 1)) / (x * x).exp()


def _sine_over_quarters(quarters: Decimal) -> Decimal:
    angle = quarters * _pi() / 2
    return _series(_pi() / 2, lambda n: -angle * angle / (2 * n * (2 * n + 1)))


EXP2 = Table(_exp2, bits=4, rows=16)
LOG2 = Table(_log2_over_excess, bits=6, rows=48, start=0.75)
TANH = Table(_tanh_over_x, bits=4, rows=144)
ERF = Table(_erf_over_x, bits=4, rows=64)
SINE = Table(_sine_over_quarters, bits=4, rows=16)


@cache
def coefficients(table: Table) -> Array:
    """`[4, rows]` integers, from the constant term up, for an offset from 0 to 1 in the row."""
    with localcontext(Context(prec=30)):
        nodes, basis = [Decimal(node) / 26 for node in NODES], list[list[Decimal]]()
        for node in nodes:  # Lagrange's cubic, which is 1 at this node and 0 at the others
            a, b, c = others = [other for other in nodes if other != node]
            scale = (1 << VALUE_BITS) / prod((node - other for other in others), start=Decimal(1))
            basis.append([k * scale for k in (-a * b * c, a * b + b * c + c * a, -a - b - c, 1)])
        start, step = Decimal(table.start), Decimal(2) ** -table.bits
        values = [
            [table.function(start + (r + t) * step) for r in range(table.rows)] for t in nodes
        ]
        exact = np.array(basis, object).T @ np.array(values, object)
        return np.array([[round(value) for value in column] for column in exact], np.int64)


def turn() -> int:
    """`2ᵉ / 2π` for the greatest exponent, with 96 bits of fraction."""
    with localcontext(_PRECISE):
        return int(2 ** (GREATEST_EXPONENT + 96) / (2 * _pi()))


@cache
def turn_windows() -> Array:
    """`[2, exponents]`: the first 64 bits of the fraction of `2ᵉ / 2π`, and the next 32."""
    bits = turn()
    windows = [bits >> shift for shift in range(GREATEST_EXPONENT - LEAST_EXPONENT, -1, -1)]
    return np.array([divmod(window % 2**96, 2**32) for window in windows], np.uint64).T.copy()
