"""Comparisons, booleans, and the integer arithmetic that makes masks.

On the NPU a boolean is true unless it is 0, since INT8 keeps a 0 exactly but not a 1.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import add, mul, sub

import numpy as np

from ...dialects import nn
from ...dialects.expressions import Primitive
from ..formulas import Formula, Operand, compute, equal, less, maximum, minimum, select
from ..integers import size_of
from ..node import Node
from ..registry import NEWER, OPERATORS, Rule, Unsupported, newer_operator
from ..values import Value
from . import movement
from .quantized import grid_of

Function = Callable[..., Formula]
INTEGERS = np.dtype(np.int32), np.dtype(np.int64)


def _result(node: Node) -> np.dtype[np.generic]:
    return node.inferred[node.proto.output[0]].dtype


def _is_whole(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind == "b" or dtype in INTEGERS


def plain_numbers(node: Node) -> bool:
    """The data must be float32, float16, booleans, int32, int64, or 8 bits that have no scale."""
    return all(
        x.is_float
        or _is_whole(x.dtype)
        or (x.is_8_bit and x.grid in (None, grid_of(1, 0, x.dtype)))
        for x in node.inputs
    )


def gives_whole_numbers(node: Node) -> bool:
    """For booleans, int32 and int64."""
    return node.proto.output[0] in node.inferred and _is_whole(_result(node))


def _register(functions: dict[str, Function], takes: Rule | None = None, *rules: Rule) -> None:
    @newer_operator(*functions, takes=takes, rules=rules, data=plain_numbers)
    def _(node: Node) -> Value:
        result = compute(functions[node.op_type], *node.inputs)
        if not any(x.is_float for x in node.inputs) and not size_of(result).is_sound:
            raise Unsupported("Its integers may be too large for float32 to tell apart.")
        return result


def negation(x: Formula) -> Formula:
    return select(x, 0, 1)


def both(x: Formula, y: Operand) -> Formula:
    return select(x, y, 0)


def either(x: Formula, y: Operand) -> Formula:
    return select(x, 1, y)


def just_one(x: Formula, y: Formula) -> Formula:
    return select(x, negation(y), y)


def same_truth(x: Formula, y: Formula) -> Formula:
    return select(x, y, negation(y))


def greater(x: Formula, y: Formula) -> Formula:
    return less(y, x)


def at_least(x: Formula, y: Formula) -> Formula:
    return negation(less(x, y))


def at_most(x: Formula, y: Formula) -> Formula:
    return at_least(y, x)


def _unless_nan(compare: Function) -> Function:
    def body(x: Formula, y: Formula) -> Formula:
        larger = maximum(x, y)
        return both(equal(larger, larger), compare(x, y))

    return body


def is_nan(x: Formula) -> Formula:
    return negation(equal(x, x))


def reads_softmax(node: Node) -> bool:
    """For the result of a softmax, as in PyTorch's attention."""
    kernel = node.inputs[0].kernel
    body = kernel.body if isinstance(kernel, nn.Map) and kernel.axis is not None else ()
    return any(term.primitive is Primitive.EXP for term in body)


def floats(node: Node) -> bool:
    """For floats."""
    return node.inputs[0].is_float


def booleans(node: Node) -> bool:
    """For booleans."""
    return node.inputs[0].dtype.kind == "b"


@np.errstate(over="ignore")
def constants_fit_fp16(node: Node) -> bool:
    """A float constant must be exact in FP16, to which the other input may have been rounded."""
    known = [x.array for x in node.inputs if x.is_constant and x.is_float]
    return all(np.array_equal(x, x.astype(np.float16)) for x in known)


def gives_integers(node: Node) -> bool:
    """For int32 and int64."""
    return gives_whole_numbers(node) and len(node.inputs) <= 2


def condition_varies(node: Node) -> bool:
    """For a condition that is not constant, or data that are booleans, int32 or int64."""
    is_float = node.inputs[1].is_float
    return not node.inputs[0].is_constant if is_float else gives_whole_numbers(node)


def _pair(function: Function) -> Function:
    def body(*inputs: Formula) -> Formula:
        return function(inputs[0], inputs[-1])

    return body


_INCLUSIVE: dict[str, Function] = {"GreaterOrEqual": at_least, "LessOrEqual": at_most}
_register({"Not": negation, "And": both, "Or": either, "Xor": just_one})
_register({name: _unless_nan(compare) for name, compare in _INCLUSIVE.items()}, floats)
_register({"Less": less, "Greater": greater, **_INCLUSIVE})
_register({"Equal": same_truth}, booleans)
_register({"Equal": equal}, None, constants_fit_fp16)
_register({"IsNaN": is_nan}, reads_softmax)  # any other operand may be INT8, which has no NaN
_register({"Where": select}, condition_varies)
_register({"Add": add, "Sub": sub, "Mul": mul, "Neg": Formula.__neg__}, gives_integers)
_register({"Abs": Formula.__abs__, "Min": _pair(minimum), "Max": _pair(maximum)}, gives_integers)


def casts_a_mask(node: Node) -> bool:
    """For a cast to or from booleans, or from an integer to an int32 or int64 that holds it."""
    x, result = node.inputs[0], _result(node)
    if result in INTEGERS and x.dtype.kind in "iu":
        return np.can_cast(x.dtype, result) or size_of(x).largest < 2**31
    from_truth = booleans(node) and (
        result in INTEGERS or node.inferred[node.proto.output[0]].is_float
    )
    return from_truth or result.kind == "b"


@newer_operator("Cast", takes=casts_a_mask, attributes="round_mode saturate to", data=plain_numbers)
def cast(node: Node) -> Value:
    def one_or_zero(x: Formula) -> Formula:
        return select(x, 1, 0)

    def is_not_zero(x: Formula) -> Formula:
        return negation(equal(x, 0))

    def unscaled(x: Formula) -> Formula:
        return x

    x, to_truth = node.inputs[0], _result(node).kind == "b"
    if booleans(node) != to_truth:
        return compute(is_not_zero if to_truth else one_or_zero, x)
    return compute(unscaled, x) if x.is_8_bit else x


for _key, _entry in OPERATORS.items():
    if _entry.importer.__module__ == movement.__name__ and _key[1] not in ("Dropout", "Pad"):
        _moving = replace(_entry, takes=gives_whole_numbers, data=plain_numbers)
        NEWER.setdefault(_key, []).append(_moving)
