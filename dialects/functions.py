"""The functions of the vector engine, on float32 values."""

import math
from collections.abc import Callable

import numpy as np

from .arithmetic import Array

# A least-squares fit of atanh(erf(x)) / x as a polynomial in x², from the highest power down.
ERF_FIT = (1.3098304e-7, -5.4075659e-6, 8.5716717e-5, -6.1411444e-4, -1.9869508e-4, 0.10277203)


def _rounded_once(function: Callable[..., Array]) -> Callable[..., Array]:
    # NumPy's float32 functions vary with the processor; a rounded float64 result does not.
    def apply(*operands: Array) -> Array:
        return function(*(np.asarray(x, np.float64) for x in operands)).astype(np.float32)

    return apply


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.flat), np.float64, x.size).reshape(x.shape)


def rough_erf(x: Array) -> Array:
    x = x.clip(-5, 5)
    squares, total = x * x, np.zeros_like(x)
    for coefficient in ERF_FIT:
        total += coefficient
        total *= squares
    return np.tanh((total + 2 / math.sqrt(math.pi)) * x)


exp, log, tanh, erf, sin, cos, power = map(
    _rounded_once, (np.exp, np.log, np.tanh, _erf, np.sin, np.cos, np.power)
)


def less(x: Array, y: Array) -> Array:
    return np.less(x, y).astype(np.result_type(x, y))


def equal(x: Array, y: Array) -> Array:
    return np.equal(x, y).astype(np.result_type(x, y))


def select(condition: Array, chosen: Array, otherwise: Array) -> Array:
    return np.where(condition != 0, chosen, otherwise)
