"""Imports the ONNX operator as `star.relu`."""

from npuc.frontend import Node, Value, apply, operator

from .dialect import StarRelu


@operator("StarRelu", domain="com.example", attributes="scale bias")
def star_relu(node: Node) -> Value:
    """A squared ReLU, scaled and shifted."""
    (x,) = node.inputs
    return apply(StarRelu(node.attribute("scale", 1.0), node.attribute("bias", 0.0)), [x], x.shape)
