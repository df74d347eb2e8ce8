"""The functions of the vector engine, defined to the bit by integer operations.

All share one scheme: reduce the float32 argument to a fixed-point position in a table, evaluate
that row's cubic, multiply by a factor, and round once. A pair `(m, e)` of integers is `m · 2ᵉ`.
`>>` rounds down. docs/arithmetic.md gives the errors and the special values.
"""

from collections.abc import Callable
from functools import wraps

import numpy as np

from . import cubics
from .arithmetic import Array, canonical
from .cubics import LN2_BITS, LOG2_E_BITS, VALUE_BITS, Table

OFFSET_BITS = 26  # of a position within its row
POWER_BITS = 30  # the fraction of an exponent of two
POWER_LIMIT = 256  # two to this is infinite, and its reciprocal is zero
LOGARITHM_BITS = 34  # significant bits of a logarithm to base two, before its factor
ANGLE_BITS = 30  # significant bits of a reduced angle
SMALL_ANGLE = 2.0**-12  # below it, an angle is its own sine
CHUNK = 1 << 14  # values at a time, so that they stay in the cache


def _elementwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Gives `function` flat float32 operands of one length."""

    @wraps(function)
    def apply(*operands: Array) -> Array:
        arrays = np.broadcast_arrays(*(np.asarray(x, np.float32) for x in operands))
        flat, result = [x.ravel() for x in arrays], np.empty(arrays[0].size, np.float32)
        with np.errstate(all="ignore"):
            for first in range(0, len(result), CHUNK):
                result[first : first + CHUNK] = function(*(x[first : first + CHUNK] for x in flat))
        return canonical(result).reshape(arrays[0].shape)

    return apply


def _unpack(x: Array) -> tuple[Array, Array]:
    """`(m, e)`, with all 24 bits in `m` unless it is 0. What is not finite gives 0."""
    fraction, exponent = np.frexp(np.where(np.isfinite(x), x, 0))
    return (fraction * 2**24).astype(np.int64), exponent - 24


def _pack(m: Array, e: Array | int) -> Array:
    """The nearest float32. A sticky bit stands for the lowest ten, so float64 holds the rest."""
    kept = (m | ((m & 1023) + 1023)) >> 10 << 10
    return np.ldexp(kept.astype(np.float64), e).astype(np.float32)


def _leading(m: Array, bits: int) -> tuple[Array, Array]:
    """`(m, e)` with no more than the leading `bits` of `m`."""
    dropped = np.frexp((np.abs(m) >> bits).astype(np.float64))[1]  # an exact count of bits
    return m >> dropped, dropped


def _fixed(m: Array, e: Array, bits: int) -> Array:
    """`(m, e)` with `bits` of fraction. It must have at least as many."""
    return m >> np.clip(-e - bits, 0, 63)


def _cubic(table: Table, position: Array) -> Array:
    """The table's function, with VALUE_BITS of fraction. `position` counts rows, in fixed point."""
    row, offset = position >> OFFSET_BITS, position & (1 << OFFSET_BITS) - 1
    highest, *others = cubics.coefficients(table)[::-1]
    value = highest.take(row)
    for column in others:
        value *= offset
        value >>= OFFSET_BITS
        value += column.take(row)
    return value


def _exp2(m: Array, e: Array) -> Array:
    """Two to the power of a product of over 40 bits, or of 0."""
    limit = POWER_LIMIT << POWER_BITS
    power = _fixed(m, e, POWER_BITS).clip(-limit, limit)
    value = _cubic(cubics.EXP2, power & (1 << POWER_BITS) - 1)
    return _pack(value << 24, (power >> POWER_BITS).astype(np.int32) - (VALUE_BITS + 24))


def _log2(x: Array) -> tuple[Array, Array]:
    """`(m, e)` for `log₂|x|`, as `n + (f - 1) · g(f)` where `|x| = f · 2ⁿ` and `¾ ≤ f < 1½`."""
    m, e = _unpack(np.abs(x))
    is_low = m < 3 << 22
    f, n = np.where(m, m << is_low, 1 << 24), e + 24 - is_low
    value = _cubic(cubics.LOG2, (f - (3 << 22)) << (cubics.LOG2.bits + OFFSET_BITS - 24))
    total = (n.astype(np.int64) << (VALUE_BITS + 24)) + (f - (1 << 24)) * value
    m, e = _leading(total, LOGARITHM_BITS)
    return m, e - (VALUE_BITS + 24)


@_elementwise
def exp(x: Array) -> Array:
    m, e = _unpack(x.clip(-POWER_LIMIT, POWER_LIMIT))
    return np.where(np.isnan(x), x, _exp2(m * cubics.LOG2_E, e - LOG2_E_BITS))


@_elementwise
def log(x: Array) -> Array:
    m, e = _log2(x)
    special = np.where(x == 0, -np.inf, np.where(x < 0, np.nan, x))
    return np.where((x > 0) & (x < np.inf), _pack(m * cubics.LN2, e - LN2_BITS), special)


@_elementwise
def power(x: Array, y: Array) -> Array:
    """The special cases are those of IEEE 754's `pow`."""
    (m, e), (y_m, y_e), size = _log2(x), _unpack(y), np.abs(x)
    extreme = np.where((size > 1) == (y > 0), np.float32(np.inf), np.float32(0))
    is_extreme = ((size == 0) | np.isinf(x) | np.isinf(y)) & (size != 1)
    result = np.where(is_extreme, extreme, _exp2(m * y_m, e + y_e))
    is_whole = np.rint(y) == y
    is_odd = is_whole & (np.rint(y / 2) != y / 2)
    result = np.where(np.signbit(x) & is_odd, -result, result)
    result[np.isnan(x) | np.isnan(y) | ((x < 0) & np.isfinite(x) & ~is_whole)] = np.nan
    result[(x == 1) | (y == 0)] = 1
    return result


def _saturating(table: Table, x: Array) -> Array:
    """`x · g(|x|)`, and ±1 beyond the table."""
    size = np.abs(x)
    is_beyond = size >= table.rows >> table.bits
    m, e = _unpack(np.where(is_beyond, 0, size))
    value = _cubic(table, _fixed(m << 32, e - 32, table.bits + OFFSET_BITS))
    result = np.copysign(np.where(is_beyond, 1, _pack(m * value, e - VALUE_BITS)), x)
    return np.where(np.isnan(x), x, result)


@_elementwise
def tanh(x: Array) -> Array:
    return _saturating(cubics.TANH, x)


@_elementwise
def erf(x: Array) -> Array:
    return _saturating(cubics.ERF, x)


def _sine(x: Array, quarters: int) -> Array:
    """The sine of `|x|` and so many quarter turns.

    The phase is in 2⁻⁶⁴ of a turn. Whole turns overflow, so the exponent chooses the 96 bits of
    1 / 2π that matter, and an angle of any size is reduced as well as a small one.
    """
    m, e = _unpack(np.abs(x))
    m, (high, low) = m.view(np.uint64), cubics.turn_windows().take(e - cubics.LEAST_EXPONENT, 1)
    phase = (m * high + (m * low >> 32) + np.uint64(quarters << 62)).view(np.int64)
    angle = (phase ^ phase << 1 >> 63) & (1 << 62) - 1  # from the nearest zero: odd quarters fold
    value = _cubic(cubics.SINE, angle >> (62 - cubics.SINE.bits - OFFSET_BITS))
    m, e = _leading(angle, ANGLE_BITS)
    size = _pack(m * value, e - (62 + VALUE_BITS))
    return np.where(np.isfinite(x), np.where(phase < 0, -size, size), np.nan)


@_elementwise
def sin(x: Array) -> Array:
    value = _sine(x, 0)
    return np.where(np.abs(x) < SMALL_ANGLE, x, np.where(x < 0, -value, value))


@_elementwise
def cos(x: Array) -> Array:
    return _sine(x, 1)


def less(x: Array, y: Array) -> Array:
    return np.less(x, y).astype(np.result_type(x, y))


def equal(x: Array, y: Array) -> Array:
    return np.equal(x, y).astype(np.result_type(x, y))


def select(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(condition != 0, chosen, otherwise)


# A least-squares fit of atanh(erf(x)) / x as a polynomial in x², from the highest power down.
ERF_FIT = (1.3098304e-7, -5.4075659e-6, 8.5716717e-5, -6.1411444e-4, -1.9869508e-4, 0.10277203)


def rough_erf(x: Array) -> Array:
    """For statistics only."""
    x = x.clip(-5, 5)
    squares = x * x
    total = squares * ERF_FIT[0]
    for coefficient in ERF_FIT[1:]:
        total += coefficient
        total *= squares
    total += 2 / np.pi**0.5
    total *= x
    return np.tanh(total)
