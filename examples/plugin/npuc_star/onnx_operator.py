"""Imports the ONNX operator as `star.relu`."""

from npuc.dialects.syntax import number
from npuc.frontend import Node, Value, apply, operator

from .dialect import StarReluOp


@operator("StarRelu", domain="com.example", attributes="scale bias")
def star_relu(node: Node) -> Value:
    """A squared ReLU, scaled and shifted."""
    (x,), scale, bias = node.inputs, node.attribute("scale", 1.0), node.attribute("bias", 0.0)
    return apply(StarReluOp, [x], x.shape, scale=number(scale), bias=number(bias))
