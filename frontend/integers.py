"""Says whether float32, in which the NPU holds integers, keeps all that matters of them.

A value is exact up to some size. Beyond that it keeps its sign, and float32's precision. So any
token compares rightly with a padding token, though two tokens may not with each other.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.expressions import Primitive
from .values import Value, upstream

EXACT_SIZE = 2**24


class Size(NamedTuple):
    largest: float
    exact_up_to: float = EXACT_SIZE

    @property
    def is_sound(self) -> bool:
        return self.exact_up_to >= EXACT_SIZE / 2


def _size_of_constant(values: Array) -> Size:
    return Size(float(np.abs(values, dtype=np.float64).max(initial=0)))


def _combined(primitive: Primitive | None, sizes: Sequence[Size]) -> Size:
    """With no primitive, the result holds the operands' own values."""
    sizes = sizes[1:] if primitive is Primitive.SELECT else sizes
    largest, exact = [size.largest for size in sizes], min(size.exact_up_to for size in sizes)
    match primitive:
        case Primitive.ADD | Primitive.SUB:
            return Size(sum(largest), exact - min(largest))
        case Primitive.MUL:
            return Size(min(largest) and largest[0] * largest[1], exact)
        case Primitive.LESS | Primitive.EQUAL:
            return Size(1, EXACT_SIZE if min(largest) < exact else -inf)
        case _:
            return Size(max(largest), exact)


def size_of(value: Value) -> Size:
    """Of a boolean or an integer, or of the map that is about to become one."""
    made = upstream([value], lambda x: bool(x.kernel) and (x is value or not _is_small(x)))
    sizes: dict[Value, Size] = {}

    def size(x: Value) -> Size:
        if x.is_constant:
            return _size_of_constant(x.array)
        return sizes.get(x) or Size(1 if x.dtype.kind == "b" else 255 if x.is_8_bit else inf)

    for x in made:
        operands, terms = list(map(size, x.operands)), list[Size]()
        for term in x.kernel.body if isinstance(x.kernel, nn.Map) else ():
            if term.primitive is Primitive.INPUT:
                terms.append(operands[int(term.value)])
            elif term.primitive is Primitive.CONSTANT:
                terms.append(Size(abs(term.value)))
            else:
                terms.append(_combined(term.primitive, [terms[k] for k in term.operands]))
        is_sound = all(term.is_sound for term in terms)
        sizes[x] = (
            (terms[-1] if is_sound else Size(inf, -inf)) if terms else _combined(None, operands)
        )
    return size(value)


def _is_small(value: Value) -> bool:
    return value.dtype.kind == "b" or value.is_8_bit
