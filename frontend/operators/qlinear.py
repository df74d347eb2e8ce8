"""The QLinear operators, each imported as DequantizeLinear, a float operator and QuantizeLinear."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from ...errors import Error
from ..node import Node
from ..registry import convert, operator
from ..values import Value, channels_first, channels_last, constant
from .quantized import MICROSOFT
from .sliding import WINDOW_ATTRIBUTES

_OPSET = 21


def _run(op_type: str, inputs: Sequence[Value | None], opset: int = _OPSET, **given: Any) -> Value:
    """Imports a node that the model does not have, under that operator's own rules."""
    names = [f"input {k}" if value else "" for k, value in enumerate(inputs)]
    reads = {name: value for name, value in zip(names, inputs, strict=True) if value}
    return convert(Node(helper.make_node(op_type, names, ["y"], **given), {"": opset}, reads))[0]


def _scale(node: Node, position: int) -> Value:
    scale = node.optional(position)
    if scale is None or not scale.is_constant:
        raise Error(f"its input {position} must be a scale")
    return constant(scale.array.astype(np.float32))


def _real(node: Node, first: int, axis: int = 1) -> Value:
    """The input at `first`, dequantized by the scale and zero point that follow it."""
    inputs = [node.optional(first), _scale(node, first + 1), node.optional(first + 2)]
    return _run("DequantizeLinear", inputs, axis=axis)


def _codes(node: Node, y: Value, first: int, like: int = 0) -> Value:
    """`y` quantized by the scale at `first`; with no zero point, to the type of input `like`."""
    zero = node.optional(first + 1) or constant(np.zeros((), node.inputs[like].dtype))
    return _run("QuantizeLinear", [y, _scale(node, first), zero])


def _bias(node: Node, position: int, gain: float = 1) -> Value | None:
    """An INT32 bias is in units of the product of both factors' scales."""
    if codes := node.optional(position):
        unit = _scale(node, 1).array * _scale(node, 4).array * np.float32(gain)
        return constant(codes.array.astype(np.float32) * unit)
    return None


def constant_scales(node: Node) -> bool:
    """The data must be int8 or uint8. Scales, zero points and the bias must be constant."""
    operands = [node.optional(position) for position in range(len(node.proto.input))]
    # Each tensor of data is followed by its scale, which no zero point is.
    return all(
        value.is_constant or (value.is_8_bit and following is not None and following.is_float)
        for value, following in zip(operands, [*operands[1:], None], strict=True)
        if value
    )


def _qlinear(*op_types: str, domain: str = MICROSOFT, attributes: str = "") -> Callable[..., Any]:
    return operator(*op_types, domain=domain, attributes=attributes, data=constant_scales)


@_qlinear("QLinearConv", domain="", attributes=f"{WINDOW_ATTRIBUTES} group")
def conv(node: Node) -> Value:
    """Under the rules of Conv."""
    inputs = [_real(node, 0), _real(node, 3, axis=0), _bias(node, 8)]
    return _codes(node, _run("Conv", inputs, **node.attributes), 6)


@_qlinear("QLinearMatMul", domain="")
def matmul(node: Node) -> Value:
    return _codes(node, _run("MatMul", [_real(node, 0, axis=-2), _real(node, 3, axis=-1)]), 6)


@_qlinear("QGemm", attributes="alpha transA transB")
def gemm(node: Node) -> Value:
    weights = _real(node, 3, axis=0 if node.attribute("transB", 0) else 1)
    bias = _bias(node, 6, node.attribute("alpha", 1.0))
    y = _run("Gemm", [_real(node, 0), weights, bias], **node.attributes)
    return _codes(node, y, 7) if node.optional(7) else y


@_qlinear("QLinearAdd", "QLinearMul")
def binary(node: Node) -> Value:
    y = _run(node.op_type.removeprefix("QLinear"), [_real(node, 0), _real(node, 3)])
    return _codes(node, y, 6)


@_qlinear("QLinearSigmoid", "QLinearLeakyRelu", attributes="alpha")
def activation(node: Node) -> Value:
    y = _run(node.op_type.removeprefix("QLinear"), [_real(node, 0)], **node.attributes)
    return _codes(node, y, 3)


@_qlinear("QLinearSoftmax", attributes="axis opset")
def softmax(node: Node) -> Value:
    y = _run("Softmax", [_real(node, 0)], node.attributes["opset"], axis=node.attribute("axis", -1))
    return _codes(node, y, 3)


@_qlinear("QLinearGlobalAveragePool", attributes="channels_last")
@_qlinear(
    "QLinearAveragePool",
    attributes="auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
)
def pool(node: Node) -> Value:
    attributes = dict(node.attributes)
    is_last = attributes.pop("channels_last", 0)
    x = channels_first(_real(node, 0)) if is_last else _real(node, 0)
    y = _run(node.op_type.removeprefix("QLinear"), [x], **attributes)
    return _codes(node, channels_last(y) if is_last else y, 3)


@_qlinear("QLinearConcat", attributes="axis")
def concat(node: Node) -> Value:
    parts = [_real(node, first) for first in range(2, len(node.proto.input), 3)]
    return _codes(node, _run("Concat", parts, **node.attributes), 0, like=1)
