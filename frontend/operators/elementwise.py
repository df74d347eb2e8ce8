"""Arithmetic and activations. Each node becomes one `nn.map`."""

import math
from collections.abc import Callable
from functools import reduce
from operator import add, mul, neg, sub

import numpy as np

from ..formulas import (
    Formula,
    clamp,
    compute,
    cos,
    erf,
    exp,
    log,
    maximum,
    minimum,
    rint,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from ..node import Node
from ..registry import newer_operator, operator
from ..values import Value, constant

Function = Callable[..., Formula]


def formula(op_type: str, domain: str = "", **defaults: float) -> Callable[[Function], Function]:
    """Registers a function of a node's inputs, and of the attributes that have `defaults`."""

    def register(function: Function) -> Function:
        @operator(op_type, domain=domain, attributes=" ".join(defaults))
        def _(node: Node) -> Value:
            def body(*inputs: Formula) -> Formula:
                return function(*inputs, **(defaults | node.attributes))

            return compute(body, *node.inputs)

        return function

    return register


def _chained(combine: Callable[[Formula, Formula], Formula]) -> Function:
    def chain(*inputs: Formula) -> Formula:
        return reduce(combine, inputs)

    return chain


_PRIMITIVES: dict[str, Function] = {
    "Add": add,
    "Sub": sub,
    "Mul": mul,
    "Div": Formula.__truediv__,
    "Sum": _chained(add),
    "Min": _chained(minimum),
    "Max": _chained(maximum),
    "Neg": neg,
    "Abs": abs,
    "Exp": exp,
    "Log": log,
    "Sqrt": sqrt,
    "Erf": erf,
    "Tanh": tanh,
    "Round": rint,
    "Sigmoid": sigmoid,
}
for _op_type, _function in _PRIMITIVES.items():
    formula(_op_type)(_function)


@newer_operator("Sin", "Cos")
def sinusoid(node: Node) -> Value:
    return compute(sin if node.op_type == "Sin" else cos, node.inputs[0])


@formula("Mean")
def mean(*inputs: Formula) -> Formula:
    return reduce(add, inputs) / len(inputs)


@formula("Reciprocal")
def reciprocal(x: Formula) -> Formula:
    return 1 / x


@formula("Relu")
def relu(x: Formula) -> Formula:
    return maximum(x, 0)


def _sloped(x: Formula, slope: Formula | float) -> Formula:
    return relu(x) + minimum(x, 0) * slope


@operator("PRelu")
def parametric_relu(node: Node) -> Value:
    x, slope = node.inputs
    if not slope.is_constant or not np.ptp(slope.array):
        return compute(_sloped, x, constant(slope.array.flat[0]) if slope.is_constant else slope)

    def negative_part(x: Formula) -> Formula:
        return minimum(x, 0)

    def weighted_sum(x: Formula, negative: Formula, weight: Formula) -> Formula:
        return x + negative * weight

    # A table and a linear map, which the array can take, are faster than one map.
    weight = constant(slope.array.astype(np.float32) - 1)
    return compute(weighted_sum, x, compute(negative_part, x), weight)


@formula("LeakyRelu", alpha=0.01)
def leaky_relu(x: Formula, alpha: float) -> Formula:
    return maximum(x, x * alpha) if 0 < alpha <= 1 else _sloped(x, alpha)


@formula("HardSigmoid", alpha=0.2, beta=0.5)
def hard_sigmoid(x: Formula, alpha: float, beta: float) -> Formula:
    return clamp(x * alpha + beta, 0, 1)


@formula("HardSwish")
def hard_swish(x: Formula) -> Formula:
    return x * hard_sigmoid(x, 1 / 6, 0.5)


@formula("Swish", alpha=1.0)
@formula("QuickGelu", "com.microsoft", alpha=1.702)
def swish(x: Formula, alpha: float) -> Formula:
    return x * sigmoid(x if alpha == 1 else x * alpha)


@formula("Elu", alpha=1.0)
def elu(x: Formula, alpha: float) -> Formula:
    return relu(x) + (exp(minimum(x, 0)) - 1) * alpha


@formula("Selu", alpha=1.67326319217681884765625, gamma=1.05070102214813232421875)
def selu(x: Formula, alpha: float, gamma: float) -> Formula:
    return elu(x, alpha) * gamma


@formula("Celu", alpha=1.0)
def celu(x: Formula, alpha: float) -> Formula:
    return relu(x) + minimum((exp(x / alpha) - 1) * alpha, 0)


@formula("Softplus")
def softplus(x: Formula) -> Formula:
    return relu(x) + log(exp(-abs(x)) + 1)  # log(1 + exp(x)) would overflow


@formula("Softsign")
def softsign(x: Formula) -> Formula:
    return x / (abs(x) + 1)


@formula("Mish")
def mish(x: Formula) -> Formula:
    return x * tanh(softplus(x))


@formula("Gelu", "com.microsoft")
def exact_gelu(x: Formula) -> Formula:
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


def tanh_gelu(x: Formula) -> Formula:
    return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


@operator("Gelu", attributes="approximate")
def gelu(node: Node) -> Value:
    forms = {"none": exact_gelu, "tanh": tanh_gelu}
    return compute(forms[node.attribute("approximate", "none")], node.inputs[0])


_POWERS: dict[float, Callable[[Formula], Formula]] = {
    -1: reciprocal,
    0.5: sqrt,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}


@operator("Pow")
def power(node: Node) -> Value:
    exponent = node.inputs[1]
    known = exponent.array.item() if exponent.is_constant and exponent.size == 1 else math.nan

    def body(x: Formula, y: Formula) -> Formula:
        return _POWERS[known](x) if known in _POWERS else x**y

    return compute(body, *node.inputs)


@operator("Clip", attributes="min max")
def clip(node: Node) -> Value:
    limits: dict[Callable[[Formula, Formula], Formula], Value] = {}
    for position, name, function in ((1, "min", maximum), (2, "max", minimum)):
        if name in node.attributes:
            limits[function] = constant(np.float32(node.attributes[name]))
        elif limit := node.optional(position):
            limits[function] = limit

    def body(x: Formula, *bounds: Formula) -> Formula:
        for function, bound in zip(limits, bounds, strict=True):
            x = function(x, bound)
        return x

    return compute(body, node.inputs[0], *limits.values()) if limits else node.inputs[0]


def constant_condition(node: Node) -> bool:
    """The condition must be constant, as an attention mask is, and the data float."""
    return node.inputs[0].is_constant and node.inputs[1].is_float


@operator("Where", data=constant_condition)
def where(node: Node) -> Value:
    condition, *choices = node.inputs
    # Limits choose exactly, where a product with 0 would turn an infinite fill into NaN.
    ceiling = np.where(condition.array, np.inf, -np.inf).astype(np.float32)
    for (x, fill), high in ((choices, ceiling), (choices[::-1], -ceiling)):
        if fill.is_constant:
            limits = (np.where(high > 0, limit, fill.array) for limit in (-high, high))
            return compute(clamp, x, *map(constant, limits))

    def body(x: Formula, y: Formula, ceiling: Formula) -> Formula:
        return maximum(minimum(x, ceiling), minimum(y, -ceiling))

    return compute(body, *choices, constant(ceiling))
