"""Computes the nodes whose outputs are known at compile time."""

import numpy as np
from onnx import numpy_helper

from ..dialects.arithmetic import Array
from .host_models import refusal, session_for
from .node import Node, subgraphs
from .operators.quantized import dequantize_constant
from .registry import convert
from .values import Value, constant

_RANDOM = ("Random", "Bernoulli", "Multinomial")
# Their importers take constants too, and keep the scales of dequantized weights.
_REARRANGEMENTS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}


def can_fold(node: Node) -> bool:
    if node.op_type in ("Shape", "Size") and node.inferred:
        return node.inputs[0].is_static
    if _gives_nothing(node):
        return True
    if not all(value.is_constant for value in node.reads.values()):
        return False
    if node.op_type == "DequantizeLinear":  # onnxruntime has one too, for which ONNX infers nothing
        return True
    return (
        bool(node.inferred)
        and all(v.host_type and v.host_type.HasField("tensor_type") for v in node.inferred.values())
        and not node.op_type.startswith(_RANDOM)
        and not any(True for _ in subgraphs(node.proto))  # a loop may never end
    )


def _gives_nothing(node: Node) -> bool:
    outputs = [node.inferred.get(name) for name in node.proto.output if name]
    return all(value and value.is_static and not value.size for value in outputs)


def fold(node: Node) -> list[Value]:
    """One constant for each output that has a name."""
    match node.op_type:
        case "Shape":
            sizes = node.inputs[0].shape[node.attribute("start", 0) : node.attributes.get("end")]
            return [constant(np.array(sizes, np.int64))]
        case "Size":
            return [constant(np.int64(node.inputs[0].size))]
        case _ if _gives_nothing(node):
            outputs = (node.inferred[name] for name in node.proto.output if name)
            return [constant(np.zeros(value.shape, value.dtype)) for value in outputs]
        case "Constant" if "value" in node.attributes:
            return [constant(numpy_helper.to_array(node.attributes["value"]))]
        case "DequantizeLinear":
            return [dequantize_constant(node)]
        case op_type if op_type in _REARRANGEMENTS and node.inputs[0].steps is not None:
            return convert(node)
        case _:
            return [constant(array) for array in _evaluate(node)]


def _evaluate(node: Node) -> list[Array]:
    session = session_for(node)
    try:
        return session.run(None, {})
    except Exception as error:
        raise refusal(error) from None
