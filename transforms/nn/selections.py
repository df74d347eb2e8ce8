"""Finds the choices by a constant condition that a body spells as infinite limits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.expressions import ELEMENTWISE, Expression, Term
from ...dialects.expressions import Primitive as P


class _Selection(NamedTuple):
    """The term `source` where it is `kept`, and `fill` elsewhere."""

    source: int
    kept: Array
    fill: Array


class Selections:
    """`body` has a SELECT for each. It reads `constants` as further operands, and gives `top`.

    `operands` has the values of those that are constant.
    """

    def __init__(self, body: Expression, operands: Sequence[Array | None]) -> None:
        self.body: list[Term] = []
        self.constants: list[Array] = []
        self._first = len(operands)
        self._known: dict[int, Array] = {}
        self._found: dict[int, _Selection] = {}
        places: list[int] = []
        for term in body:
            k = self._add(replace(term, operands=tuple(places[x] for x in term.operands)))
            if term.primitive is P.CONSTANT:
                self._known[k] = np.array(term.value)
            elif term.primitive is P.INPUT and (known := operands[int(term.value)]) is not None:
                self._known[k] = known
            elif term.primitive in ELEMENTWISE and set(self.body[k].operands) <= set(self._known):
                values = [self._known[x] for x in self.body[k].operands]
                self._known[k] = np.asarray(ELEMENTWISE[term.primitive](*values))
            places.append(self._of_two(k) or self._of_one(k) or k)
        self.top = places[-1]

    def _add(self, term: Term) -> int:
        self.body.append(term)
        return len(self.body) - 1

    def _constant(self, values: Array) -> int:
        self.constants.append(values)
        return self._add(Term(P.INPUT, value=self._first + len(self.constants) - 1))

    def _of_one(self, top: int) -> int | None:
        """Limits that at each position either pin the value, or leave it free."""
        source, steps = top, list[tuple[P, Array]]()
        while (term := self.body[source]).primitive in (P.MIN, P.MAX):
            source, limit = sorted(term.operands, key=self._known.__contains__)
            if source in self._known or limit not in self._known:
                return None
            steps.insert(0, (term.primitive, self._known[limit]))
            low, high = np.array(-np.inf), np.array(np.inf)
            for primitive, values in steps:
                low, high = (ELEMENTWISE[primitive](end, values) for end in (low, high))
            kept = np.isneginf(low) & np.isposinf(high)
            if (kept | (low == high)).all() and (kept.any() or low.size > 1):
                fill = np.where(kept, 0, low)
                operands = self._constant(kept), source, self._constant(fill)
                self._found[k := self._add(Term(P.SELECT, operands))] = _Selection(
                    source, kept, fill
                )
                return k
        return None

    def _of_two(self, top: int) -> int | None:
        """The greater of two, of which each is minus infinity where the other is kept."""
        term = self.body[top]
        if term.primitive is not P.MAX or not set(term.operands) <= set(self._found):
            return None
        a, b = (self._found[k] for k in term.operands)
        if (a.kept == b.kept).any() or not all(
            (x.kept | np.isneginf(x.fill)).all() for x in (a, b)
        ):
            return None
        return self._add(Term(P.SELECT, (self._constant(a.kept), a.source, b.source)))
