"""The scalar expressions that `nn.map` computes, and the meaning of each primitive.

An expression is a map's body as a plain list of terms. Each refers to earlier ones by position,
and the last is the result: `[input(0), constant(0.5), mul(0, 1)]`. All values are float32.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from typing import cast

import numpy as np

from . import functions
from .arithmetic import Array, canonical, maximum, minimum
from .records import format_float

LANES = 16  # float32 values in a register pair


class Primitive(StrEnum):
    """Loadables store a member's position, so a new one goes last."""

    INPUT = "input"
    CONSTANT = "constant"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"
    MIN = "min"
    MAX = "max"
    POW = "pow"
    NEG = "neg"
    ABS = "abs"
    EXP = "exp"
    LOG = "log"
    SQRT = "sqrt"
    TANH = "tanh"
    ERF = "erf"
    ROUND = "round"
    REDUCE_SUM = "reduce_sum"
    REDUCE_MAX = "reduce_max"
    REDUCE_MIN = "reduce_min"
    SIN = "sin"
    COS = "cos"
    LESS = "less"  # 1 or 0
    EQUAL = "equal"
    SELECT = "select"  # its second operand where the first is not 0, and elsewhere its third


UNARY: dict[Primitive, Callable[[Array], Array]] = {
    Primitive.NEG: np.negative,
    Primitive.ABS: np.abs,
    Primitive.EXP: functions.exp,
    Primitive.LOG: functions.log,
    Primitive.SQRT: np.sqrt,
    Primitive.TANH: functions.tanh,
    Primitive.ERF: functions.erf,
    Primitive.ROUND: np.rint,
    Primitive.SIN: functions.sin,
    Primitive.COS: functions.cos,
}
BINARY: dict[Primitive, Callable[[Array, Array], Array]] = {
    Primitive.ADD: np.add,
    Primitive.SUB: np.subtract,
    Primitive.MUL: np.multiply,
    Primitive.DIV: np.divide,
    Primitive.MIN: minimum,
    Primitive.MAX: maximum,
    Primitive.POW: functions.power,
    Primitive.LESS: functions.less,
    Primitive.EQUAL: functions.equal,
}
ELEMENTWISE: dict[Primitive, Callable[..., Array]] = {
    **UNARY,
    **BINARY,
    Primitive.SELECT: functions.select,
}
REDUCTIONS = {
    Primitive.REDUCE_SUM: Primitive.ADD,
    Primitive.REDUCE_MAX: Primitive.MAX,
    Primitive.REDUCE_MIN: Primitive.MIN,
}
ROUGH: dict[Primitive, Callable[..., Array]] = {
    Primitive.ADD: np.add,
    Primitive.MIN: np.minimum,
    Primitive.MAX: np.maximum,
    Primitive.POW: np.power,
    Primitive.LOG: np.log,
    Primitive.EXP: np.exp,
    Primitive.TANH: np.tanh,
    Primitive.ERF: functions.rough_erf,
}
is_rough = ContextVar("is_rough", default=False)


def arity(primitive: Primitive) -> int:
    """How many operands a primitive takes, unless it is an input or a constant."""
    return 3 if primitive is Primitive.SELECT else 1 + (primitive in BINARY)


@contextmanager
def roughly() -> Generator[None]:
    """For statistics: sums and functions are many times faster, and their last bits may be off."""
    token = is_rough.set(True)
    try:
        yield
    finally:
        is_rough.reset(token)


@dataclass(frozen=True)
class Term:
    """`operands` are positions of earlier terms. `value` is a constant, or an input's index."""

    primitive: Primitive
    operands: tuple[int, ...] = ()
    value: float = 0

    def __str__(self) -> str:
        if self.primitive is Primitive.INPUT:
            return f"input({int(self.value)})"
        if self.primitive is Primitive.CONSTANT:
            return f"constant({format_float(np.float32(self.value))})"
        return f"{self.primitive}({', '.join(map(str, self.operands))})"


Expression = tuple[Term, ...]


def combine_along(primitive: Primitive, x: Array, axis: int) -> Array:
    """Combines the values along `axis` first to last, and leaves it with size 1."""
    if primitive is Primitive.ADD:
        return np.add.accumulate(x, axis).take([-1], axis)
    x = np.moveaxis(x, axis, 0)
    while half := len(x) // 2:  # an extreme is the same in any order
        x = BINARY[primitive](x[:-half], x[half:])
    return np.moveaxis(x, 0, axis)


def reduce(primitive: Primitive, x: Array, axis: int, across_lanes: bool) -> Array:
    """Reduces `axis` to size 1, in an order that is the same on every target.

    Values are combined first to last. With `across_lanes`, value i goes to lane i % 16 in that
    way, and the lanes are then folded in half four times.
    """
    if is_rough.get():
        return cast(np.ufunc, ROUGH[REDUCTIONS[primitive]]).reduce(x, axis, keepdims=True)
    if primitive is not Primitive.REDUCE_SUM:
        return combine_along(REDUCTIONS[primitive], x, axis)
    x = np.moveaxis(x, axis, 0)
    if across_lanes:
        x = np.pad(x, [(0, -len(x) % LANES)] + [(0, 0)] * (x.ndim - 1))
        x = np.add.accumulate(x.reshape(-1, LANES, *x.shape[1:]))[-1]
        while len(x) > 1:
            x = x[: len(x) // 2] + x[len(x) // 2 :]
    return np.moveaxis(combine_along(Primitive.ADD, x, 0), 0, axis)


def evaluate(expression: Expression, inputs: Sequence[Array], axis: int | None = None) -> Array:
    """The expression on broadcast float32 `inputs`. Only the last axis reduces across lanes."""
    values: list[Array] = []
    with np.errstate(all="ignore"):
        for term in expression:
            operands = [values[position] for position in term.operands]
            if term.primitive is Primitive.INPUT:
                values.append(inputs[int(term.value)])
            elif term.primitive is Primitive.CONSTANT:
                values.append(np.array(term.value, np.float32))
            elif term.primitive in REDUCTIONS:
                assert axis is not None
                last = axis % operands[0].ndim == operands[0].ndim - 1
                values.append(reduce(term.primitive, operands[0], axis, last))
            elif term.primitive in ROUGH and is_rough.get():
                values.append(ROUGH[term.primitive](*operands))
            else:
                values.append(ELEMENTWISE[term.primitive](*operands))
    return values[-1] if is_rough.get() else canonical(values[-1])
