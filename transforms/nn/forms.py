"""Recognizes the maps that other formats have an operator for, however their bodies spell them."""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term, evaluate

P = Primitive
_SIZES = np.concatenate([np.geomspace(1e-6, 1e6, 97), np.arange(0.1, 8, 0.1)])
PROBES = np.concatenate([-_SIZES, _SIZES]).astype(np.float32)
FAR = np.array([-1e30, 1e30], np.float32)

PAIRWISE = (P.ADD, P.SUB, P.MUL, P.MIN, P.MAX)
FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "hard_swish": lambda x: x * (x / 6 + 0.5).clip(0, 1),
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "abs": np.abs,
    "square": np.square,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
SOFTMAX = (
    Term(P.INPUT),
    Term(P.REDUCE_MAX, (0,)),
    Term(P.SUB, (0, 1)),
    Term(P.EXP, (2,)),
    Term(P.REDUCE_SUM, (3,)),
    Term(P.DIV, (3, 4)),
)


class Form(NamedTuple):
    """`name` is one of these, of the `operands`, and its result is limited to `clamp`.

    | `copy`, `leaky_relu`, or one of `FUNCTIONS` | of one value |
    | `add`, `sub`, `mul`, `min`, `max` | of two |
    | `softmax`, `mean`, `reduce_sum`, `reduce_max`, `reduce_min` | along the map's axis |
    """

    name: str
    operands: tuple[int, ...] = (0,)
    clamp: tuple[float, float] = (-inf, inf)
    slope: float = 0  # of a leaky ReLU


def form_of(kernel: nn.Map, length: int = 0) -> Form | None:
    """`length` is that of the axis along which it reduces."""
    body = kernel.body
    if any(term.primitive in REDUCTIONS for term in body):
        return _reduction(body, length)
    if {term.value for term in body if term.primitive is P.INPUT} == {0}:
        return _function(body)
    term, low, high = body[-1], -inf, inf
    while term.primitive in (P.MIN, P.MAX):
        inner, limit = sorted((body[k] for k in term.operands), key=_is_constant)
        if not _is_constant(limit):
            break
        bound = min(max(limit.value, low), high)
        low, high = (bound, high) if term.primitive is P.MAX else (low, bound)
        term = inner
    operands = [body[k] for k in term.operands]
    if term.primitive in PAIRWISE and all(x.primitive is P.INPUT for x in operands):
        return Form(term.primitive.value, tuple(int(x.value) for x in operands), (low, high))
    return None


def form_of_op(op: nn.KernelOp) -> Form | None:
    if not isinstance(kernel := op.kernel, nn.Map):
        return None
    shape = nn.Tensor.of(op.inputs[0]).shape
    return form_of(kernel, 0 if kernel.axis is None else shape[kernel.axis])


def _is_constant(term: Term) -> bool:
    return term.primitive is P.CONSTANT


def _reduction(body: Expression, length: int) -> Form | None:
    x, total = Term(P.INPUT), Term(P.REDUCE_SUM, (0,))
    names: dict[Expression, str] = {(x, Term(p, (0,))): p.value for p in REDUCTIONS}
    names[x, total, Term(P.CONSTANT, value=length), Term(P.DIV, (1, 2))] = "mean"
    names[SOFTMAX] = "softmax"
    return Form(names[body]) if body in names else None


def _may_hide_from_probes(body: Expression, term: Term) -> bool:
    """Any test but that of the input's sign could single out values between two probes."""
    operands = [body[k] for k in term.operands]
    if term.primitive is P.LESS:
        return set(operands) != {Term(P.INPUT), Term(P.CONSTANT)}
    return term.primitive is P.EQUAL or (
        term.primitive is P.SELECT and operands[0].primitive is not P.LESS
    )


@np.errstate(all="ignore")
def _function(body: Expression) -> Form | None:
    if any(_may_hide_from_probes(body, term) for term in body):
        return None
    values, x = evaluate(body, [PROBES]), PROBES.astype(np.float64)

    def gives(expected: Array) -> bool:
        return np.allclose(values, expected, rtol=1e-5, atol=2e-7, equal_nan=True)

    ends = evaluate(body, [FAR])
    low, high = np.where(ends == FAR, (-inf, inf), ends).tolist()
    if low <= high and gives(x.clip(low, high)):
        return Form("copy", clamp=(low, high))
    slope = float(ends[0] / FAR[0])
    if 0 < slope < 1 and gives(np.maximum(x, x * slope)):
        return Form("leaky_relu", slope=slope)
    return next((Form(name) for name, function in FUNCTIONS.items() if gives(function(x))), None)


def is_homogeneous(kernel: nn.Map) -> bool:
    """Whether a positive factor on all operands is one on the result."""
    form = form_of(kernel) if kernel.axis is None else None
    names = ("copy", "leaky_relu", "abs", "add", "sub", "min", "max")
    return bool(form and form.name in names and set(form.clamp) <= {-inf, 0, inf})
