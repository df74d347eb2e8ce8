"""The scalar expressions that `nn.map` computes, and the meaning of each primitive.

An expression is a map's body as a plain list of terms. Each refers to earlier ones by position,
and the last is the result: `[input(0), constant(0.5), mul(0, 1)]`. Each term has a type,
which is float32 by default.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import StrEnum
from math import isnan
from typing import cast

import numpy as np

from . import functions
from .arithmetic import Array, DType, canonical, convert, look_up, maximum, minimum, widened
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
    CONVERT = "convert"  # its first operand less a zero point, times its second, plus another
    LOOKUP = "lookup"
    DISTANCE = "distance"  # |x - y| - 128, so that all 256 distances between INT8 values fit INT8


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
ON_INTEGERS: dict[Primitive, Callable[[Array, Array], Array]] = {
    Primitive.ADD: np.add,
    Primitive.SUB: np.subtract,
    Primitive.MUL: np.multiply,
    Primitive.MIN: np.minimum,
    Primitive.MAX: np.maximum,
    Primitive.DISTANCE: lambda x, y: np.abs(x - y) - 128,
}
REDUCTIONS = {
    Primitive.REDUCE_SUM: Primitive.ADD,
    Primitive.REDUCE_MAX: Primitive.MAX,
    Primitive.REDUCE_MIN: Primitive.MIN,
}
FOLDING = {combine: reduction for reduction, combine in REDUCTIONS.items()}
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
    has_two = primitive in BINARY or primitive in (Primitive.CONVERT, Primitive.DISTANCE)
    return 3 if primitive is Primitive.SELECT else 1 + has_two


def total_type(primitive: Primitive, source: DType) -> DType:
    """What a reduction by add, max or min gives: a sum has 32 bits."""
    if primitive is not Primitive.ADD:
        return source
    return DType.I32 if source.is_integer else DType.F32


def suits(primitive: Primitive, dtype: DType, sources: Sequence[DType]) -> bool:
    """Whether a primitive gives `dtype` from operands of these types."""
    if primitive in (Primitive.INPUT, Primitive.CONSTANT) or len(sources) != arity(primitive):
        return False
    if primitive is Primitive.CONVERT:
        return not sources[1].is_integer
    if primitive in (Primitive.LOOKUP, Primitive.DISTANCE):
        return {dtype, *sources} == {DType.I8}
    if primitive in REDUCTIONS:
        return dtype is total_type(REDUCTIONS[primitive], sources[0])
    is_alike = len(set(sources)) == 1 and dtype.is_integer == sources[0].is_integer
    return is_alike and primitive in (ON_INTEGERS if dtype.is_integer else ELEMENTWISE)


def compute(primitive: Primitive, operands: Sequence[Array], dtype: DType) -> Array:
    """Integers are exact, and then saturate. Floats give the float32 result, rounded to `dtype`."""
    if dtype.is_integer:
        exact = ON_INTEGERS[primitive](*(x.astype(np.int64) for x in operands))
        limits = np.iinfo(dtype.numpy)
        return np.clip(exact, limits.min, limits.max).astype(dtype.numpy)
    function = ROUGH.get(primitive) if is_rough.get() else None
    result = (function or ELEMENTWISE[primitive])(*map(widened, operands))
    return result if dtype is DType.F32 else convert(result, dtype)


def rescale(x: Array, factor: Array | float, zero_points: tuple[int, int], dtype: DType) -> Array:
    """`(x - zero_points[0]) * factor` in float32, rounded to `dtype` around `zero_points[1]`."""
    product = (widened(x) - zero_points[0]) * np.asarray(factor, np.float32)
    return product if dtype is DType.F32 else convert(product, dtype, zero_points[1])


def constant(value: float, dtype: DType) -> Array:
    single = np.array(value, np.float32)
    return single if dtype is DType.F32 and not isnan(value) else convert(single, dtype)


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
    """`operands` are positions of earlier terms. `value` is a constant, or an input's index.

    A conversion has the `zero_points` of its operand and its result. A lookup has a `table` of 256
    INT8 entries, from -128 up.
    """

    primitive: Primitive
    operands: tuple[int, ...] = ()
    value: float = 0
    dtype: DType = DType.F32
    zero_points: tuple[int, int] = (0, 0)
    table: bytes = b""

    def __str__(self) -> str:
        name = self.primitive if self.dtype is DType.F32 else f"{self.primitive}.{self.dtype}"
        if self.primitive is Primitive.INPUT:
            return f"{name}({int(self.value)})"
        if self.primitive is Primitive.CONSTANT:
            return f"{name}({format_float(np.float32(self.value))})"
        return f"{name}({', '.join(map(str, self.operands))})"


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
    dtype = total_type(REDUCTIONS[primitive], DType.of(x))
    if dtype.is_integer:  # a sum wraps around, so its order does not matter
        exact = cast(np.ufunc, ON_INTEGERS[REDUCTIONS[primitive]])
        return exact.reduce(x, axis, dtype.numpy, keepdims=True)
    x = x.astype(dtype.numpy, copy=False)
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
    """The expression on broadcast `inputs`. Only the last axis reduces across lanes."""
    values: list[Array] = []
    with np.errstate(all="ignore"):
        for term in expression:
            operands = [values[position] for position in term.operands]
            if term.primitive is Primitive.INPUT:
                values.append(inputs[int(term.value)])
            elif term.primitive is Primitive.CONSTANT:
                values.append(constant(term.value, term.dtype))
            elif term.primitive in REDUCTIONS:
                assert axis is not None
                last = axis % operands[0].ndim == operands[0].ndim - 1
                values.append(reduce(term.primitive, operands[0], axis, last))
            elif term.primitive is Primitive.CONVERT:
                values.append(rescale(operands[0], operands[1], term.zero_points, term.dtype))
            elif term.primitive is Primitive.LOOKUP:
                values.append(look_up(np.frombuffer(term.table, np.int8), np.asarray(operands[0])))
            else:
                values.append(compute(term.primitive, operands, term.dtype))
    return values[-1] if is_rough.get() else canonical(values[-1])
