"""PyTorch exports attention's weights as `Where(IsNaN(p), 0, p)`.

Only a row that is all minus infinity makes a softmax `p` NaN, and the mask alone says which those
are. So the mask can be made finite, and the rows zeroed once they are shorter.
"""

from math import inf
from typing import cast

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.expressions import Primitive as P
from ...dialects.expressions import Term
from ...dialects.nn.rewriting import Builder, constant_of, producer, reshape_source

_X, _ZERO, _ONE = Term(P.INPUT), Term(P.CONSTANT), Term(P.CONSTANT, value=1)
FINITE = (_X, Term(P.CONSTANT, value=float(np.finfo(np.float32).min)), Term(P.MAX, (0, 1)))
ANY_FINITE = (_X, Term(P.REDUCE_MAX, (0,)), Term(P.CONSTANT, value=-inf), Term(P.LESS, (2, 1)))


def _masks(op: nn.KernelOp) -> list[int]:
    """The places of the operands that are not scores."""
    return [k for k, x in enumerate(op.inputs) if not producer(reshape_source(x), nn.MatMul)]


def guarded_term(op: nn.KernelOp) -> int | None:
    """Where `p` stands in a map that ends in the guard, and starts with scores plus any mask."""
    body = cast(nn.Map, op.kernel).body
    if body[-1].primitive is not P.SELECT or len(_masks(op)) != len(op.inputs) - 1:
        return None
    test, zero, p = body[-1].operands
    if body[test].primitive is not P.SELECT:
        return None
    guard = [Term(P.EQUAL, (p, p)), _ZERO, _ONE, _ZERO]
    is_guard = [body[k] for k in (*body[test].operands, zero)] == guard
    rows = next((body[t.operands[0]] for t in body if t.primitive is P.REDUCE_MAX), _ZERO)
    addends = [body[k] for k in rows.operands] if rows.primitive is P.ADD else [rows]
    return p if is_guard and all(term.primitive is P.INPUT for term in addends) else None


def kept_rows(op: nn.KernelOp, operands: list[SSAValue], build: Builder) -> list[SSAValue]:
    """If the guard of `op` can act: 1 or 0 for each row. Its mask in `operands` becomes finite."""
    for place in _masks(op) if guarded_term(op) else ():
        mask = operands[place]
        if (known := constant_of(mask)) is None or known.max(-1).min() == -inf:
            shape = nn.Tensor.of(mask).shape
            operands[place] = build.op(nn.Map(FINITE), [mask], nn.Tensor(shape))
            return [build.op(nn.Map(ANY_FINITE, 3), [mask], nn.Tensor((*shape[:3], 1)))]
    return []
