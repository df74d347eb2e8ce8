"""Writes a map's body term by term. Each method gives the position of its term.

body = Terms()
x = body.input(0, DType.I8)
body.lookup(body.apply(Primitive.DISTANCE, x, body.apply(Primitive.REDUCE_MAX, x)), powers)
kernel = nn.Map(body.expression(), axis=3)
"""

from collections.abc import Sequence
from dataclasses import replace
from math import copysign

import numpy as np

from .arithmetic import Array, DType
from .expressions import REDUCTIONS, Expression, Primitive, Term, constant, total_type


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
        replace(body[k], operands=tuple(places[o] for o in body[k].operands)) for k in places
    )


class Terms:
    """Equal terms appear once."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self._places: dict[tuple[Term, float], int] = {}
        self._latest = 0

    def __getitem__(self, position: int) -> Term:
        return self.terms[position]

    def add(self, term: Term) -> int:
        self._latest = self._places.setdefault((term, copysign(1, term.value)), len(self.terms))
        self.terms += [term] * (self._latest == len(self.terms))
        return self._latest

    def input(self, index: int, dtype: DType = DType.F32) -> int:
        return self.add(Term(Primitive.INPUT, value=index, dtype=dtype))

    def constant(self, value: float, dtype: DType = DType.F32) -> int:
        return self.add(Term(Primitive.CONSTANT, value=float(constant(value, dtype)), dtype=dtype))

    def apply(self, primitive: Primitive, *operands: int, dtype: DType | None = None) -> int:
        """By default in its operands' type, and for a sum in 32 bits."""
        source = self[operands[0]].dtype
        usual = total_type(REDUCTIONS[primitive], source) if primitive in REDUCTIONS else source
        return self.add(Term(primitive, operands, dtype=dtype or usual))

    def convert(
        self, x: int, dtype: DType, multiplier: float = 1, zero_points: tuple[int, int] = (0, 0)
    ) -> int:
        if (self[x].dtype, multiplier, zero_points) == (dtype, 1, (0, 0)):
            return self.add(self[x])
        return self.scale(x, self.constant(multiplier), dtype, zero_points)

    def scale(
        self, x: int, factor: int, dtype: DType, zero_points: tuple[int, int] = (0, 0)
    ) -> int:
        """A conversion whose multiplier is a term, in FP16 or float32."""
        return self.add(Term(Primitive.CONVERT, (x, factor), dtype=dtype, zero_points=zero_points))

    def lookup(self, x: int, table: Array) -> int:
        entries = table.astype(np.int8).tobytes()
        return self.add(Term(Primitive.LOOKUP, (x,), dtype=DType.I8, table=entries))

    def expression(self, result: int | None = None) -> Expression:
        """All that `result` needs, which by default is the latest term."""
        return live(self.terms, self._latest if result is None else result)
