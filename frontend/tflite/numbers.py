"""Operators that compute value by value, or along axes."""

from math import inf

import numpy as np

from ...errors import Error
from ..values import Value, constant, positions
from .spelling import Refused, Spelling, builtin

_CLAMPS = {"RELU": (0, inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_NAMESAKES = {
    "ABS": "Abs",
    "ADD": "Add",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "LOG_SOFTMAX": "LogSoftmax",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "PRELU": "PRelu",
    "ROUND": "Round",
    "SELECT_V2": "Where",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}


def activated(op: Spelling, x: Value, kind: str = "") -> Value:
    """`x` after the clamp `kind`, or else after the operator's fused activation."""
    kind = kind or op.choice("FusedActivationFunction", "ActivationFunctionType")
    if kind not in ("NONE", *_CLAMPS):
        raise Refused(f"it cannot end in the fused activation {kind}")
    if kind == "RELU":
        return op.add("Relu", x)
    return x if kind == "NONE" else op.add("Clip", x, *_CLAMPS[kind])


def _reals(op: Spelling) -> list[Value]:
    return list(map(op.real, range(len(op.operator.inputs))))


@builtin(*_NAMESAKES)
def namesake(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    return activated(op, op.add(_NAMESAKES[op.code], *_reals(op)))


@builtin(*_CLAMPS)
def clamp(op: Spelling) -> Value:
    """As Relu or Clip."""
    return activated(op, op.real(0), op.code)


@builtin("LEAKY_RELU")
def leaky_relu(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    return op.add("LeakyRelu", op.real(0), alpha=float(op.option("Alpha")))


@builtin("GELU")
def gelu(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    return op.add("Gelu", op.real(0), approximate="tanh" if op.option("Approximate") else "none")


@builtin("SOFTMAX")
def softmax(op: Spelling) -> Value:
    """As Softmax, after a Mul by any `beta`."""
    x, beta = op.real(0), op.option("Beta")
    return op.add("Softmax", x if beta == 1 else op.add("Mul", x, beta))


@builtin("SELECT")
def select(op: Spelling) -> Value:
    """As Where. A condition of one axis chooses along the first."""
    condition, x, y = _reals(op)
    shape = condition.shape + (1,) * (x.rank - condition.rank)
    return op.add("Where", op.reshape(condition, shape), x, y)


@builtin("ADD_N", "NOT_EQUAL", "RSQRT", "SQUARE", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")
def formula(op: Spelling) -> Value:
    """As the few nodes of its formula."""
    x, *others = _reals(op)
    match op.code:
        case "ADD_N":
            for y in others:
                x = op.add("Add", x, y)
            return x
        case "NOT_EQUAL":
            return op.add("Not", op.add("Equal", x, *others))
        case "RSQRT":
            return op.add("Reciprocal", op.add("Sqrt", x))
        case "SQUARE" | "SQUARED_DIFFERENCE":
            x = op.add("Sub", x, *others) if others else x
            return op.add("Mul", x, x)
        case _ if x.is_float:
            quotient = op.add("Floor", op.add("Div", x, *others))
            if op.code == "FLOOR_DIV":
                return quotient
            return op.add("Sub", x, op.add("Mul", quotient, *others))
        case _:
            rest = op.add("Mod", x, *others)
            return (
                rest if op.code == "FLOOR_MOD" else op.add("Div", op.add("Sub", x, rest), *others)
            )


@builtin("QUANTIZE", "DEQUANTIZE", "DENSIFY")
def conversion(op: Spelling) -> Value:
    """The rounding point is kept. FP16, INT4 and sparse weights are unpacked at compile time."""
    x = op.stored(0) if op.code == "DENSIFY" else op.real(0)
    return op.cast(x, np.float32) if op.code == "DEQUANTIZE" else x


@builtin("CAST")
def cast(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    return op.cast(op.stored(0), op.operator.outputs[0].dtype)


@builtin("FAKE_QUANT")
def fake_quant(op: Spelling) -> Value:
    """As Clip and Round, on a range that is moved to hold zero exactly."""
    low, high = np.float32(op.option("Min")), np.float32(op.option("Max"))
    if not (low < high and 2 <= op.option("NumBits") <= 16):
        raise Error("its range is empty, or its bits are not from 2 to 16")
    steps = 2 ** op.option("NumBits") - 1
    scale = (high - low) / np.float32(steps)
    zero = np.floor(np.clip(-low / scale, 0, steps) + 0.5).item()
    codes = op.add("Round", op.add("Div", op.real(0), scale.item()))
    return op.add("Mul", op.add("Clip", codes, -zero, steps - zero), scale.item())


@builtin(*_REDUCTIONS)
def reduction(op: Spelling) -> Value:
    """As a reduction over constant axes."""
    x = op.real(0)
    axes = sorted({range(x.rank)[axis] for axis in op.integers(1)})
    keep = int(op.option("KeepDims"))
    return op.add(_REDUCTIONS[op.code], x, axes, keepdims=keep) if axes else x


@builtin("L2_NORMALIZATION")
def l2_normalization(op: Spelling) -> Value:
    """As the few nodes of its formula."""
    x = op.real(0)
    length = op.add("Max", op.add("ReduceL2", x, [-1]), 1e-6)
    return activated(op, op.add("Div", x, length))


@builtin("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    kind, (axis,) = op.code.title().replace("_", ""), op.integers(1)
    return op.add(kind, op.stored(0), axis=axis, keepdims=0)


@builtin("TOPK_V2")
def top_k(op: Spelling) -> list[Value]:
    """As ONNX's operator of the same meaning."""
    return op.add_many(2, "TopK", op.real(0), op.integers(1))


@builtin("CUMSUM")
def running_sum(op: Spelling) -> Value:
    """As ONNX's operator of the same meaning."""
    flags = {name.lower(): int(op.option(name)) for name in ("Exclusive", "Reverse")}
    return op.add("CumSum", op.real(0), op.array(1), **flags)


@builtin("ONE_HOT")
def one_hot(op: Spelling) -> Value:
    """As the few nodes of its formula."""
    indices, (depth,) = op.stored(0), op.integers(1)
    axis = range(indices.rank + 1)[op.option("Axis")]
    classes = positions(depth).astype(indices.dtype).reshape(-1, *[1] * (indices.rank - axis))
    is_hit = op.add("Equal", op.add("Unsqueeze", indices, [axis]), constant(classes))
    return op.add("Where", is_hit, op.real(2), op.real(3))
