"""Wraps nodes in ONNX models of their own, for onnxruntime to run now or on the host."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import plugins
from ..dialects.arithmetic import Array
from ..dialects.host import open_session
from ..errors import Error
from .graph import OLDEST_OPSET
from .node import Node, nested_nodes, schema_of, type_of, value_of
from .values import Value

IR_VERSION = 10


def wrap(
    nodes: Sequence[onnx.NodeProto],
    reads: Mapping[str, Value],
    outputs: Iterable[str],
    opsets: Mapping[str, int],
) -> bytes:
    """A model that holds the constants among `reads`, and takes the others as inputs."""
    inputs = [helper.make_value_info(k, type_of(v)) for k, v in reads.items() if not v.is_constant]
    stored = [numpy_helper.from_array(v.array, k) for k, v in reads.items() if v.is_constant]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "host", inputs, results, stored)
    # The oldest opset with the same meaning, since onnxruntime may not know the newest yet.
    versions = {"": OLDEST_OPSET}
    for proto in (inner for top in nodes for inner in nested_nodes(top)):
        schema = schema_of(proto, opsets)
        version = schema.since_version if schema else opsets.get(proto.domain, 1)
        versions[proto.domain] = max(version, versions.get(proto.domain, 1))
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    model = helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION)
    return model.SerializeToString()


def refusal(error: Exception) -> Error:
    detail = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error)).partition("\n")[0]
    return Error(f"onnxruntime cannot run it: {detail[:300]}")


def _session_for(node: Node) -> Any:
    model = wrap([node.proto], node.reads, filter(None, node.proto.output), node.opsets)
    try:
        return open_session(model)
    except Exception as error:
        raise refusal(error) from None


def host_outputs(node: Node) -> dict[str, Value]:
    """The node's outputs on the host. Refuses a node that onnxruntime cannot run."""
    if kernel := host_kernel(node):
        return _tried_on_zeros(node, kernel)
    outputs = _session_for(node).get_outputs()
    return {found.name: node.inferred.get(found.name) or _value(found) for found in outputs}


def host_kernel(node: Node) -> Callable[..., Sequence[Array]] | None:
    name = plugins.host_kernel_name(node.proto.domain, node.op_type)
    entry = plugins.registered(plugins.HOST_KERNELS).get(name)
    return plugins.load(entry) if entry and not node.inferred else None


def _tried_on_zeros(node: Node, kernel: Callable[..., Sequence[Array]]) -> dict[str, Value]:
    """The outputs of a plug-in's operator, of which ONNX knows nothing."""
    if not all(value.is_static for value in node.inputs):
        raise Error("a plug-in's kernel cannot follow a size that depends on the data")
    arrays = {
        name: value.array if value.is_constant else np.zeros(value.shape, value.dtype)
        for name, value in node.reads.items()
    }
    results = map(np.asarray, kernel(node.proto, *map(arrays.get, node.proto.input)))
    named = zip(node.proto.output, results, strict=True)
    return {name: Value(result.shape, result.dtype) for name, result in named if name}


def _value(output: Any) -> Value:
    """An output of one of onnxruntime's own operators. It gives no axes for an unknown rank."""
    element = onnx.TensorProto.DataType.Value(output.type.removeprefix("tensor(")[:-1].upper())
    return value_of(helper.make_tensor_type_proto(element, output.shape or None))
