"""The ONNX models that host steps carry, to which onnxruntime gives their meaning."""

from collections.abc import Iterator
from typing import Any

import onnx


def stored_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor within a protobuf message: initializers and attributes, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for child in [content] if hasattr(content, "ListFields") else content:
                yield from stored_tensors(child)


def subgraphs(proto: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in proto.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def defined_in(graph: onnx.GraphProto) -> set[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    names = {value.name for value in (*graph.input, *graph.initializer, *sparse)}
    return names | {name for proto in graph.node for name in proto.output}


def names_read(proto: onnx.NodeProto) -> list[str]:
    """The node's inputs, and the outer tensors that its subgraphs use."""
    names = list(proto.input)
    for graph in subgraphs(proto):
        local = defined_in(graph)
        inside = [name for inner in graph.node for name in names_read(inner)]
        inside += [output.name for output in graph.output]
        names += [name for name in inside if name not in local]
    return [name for name in dict.fromkeys(names) if name]


def open_session(model: bytes) -> Any:
    """A session that runs `model` as written. Its exceptions have no common base class."""
    import onnxruntime  # pyright: ignore[reportMissingTypeStubs]

    runtime: Any = onnxruntime
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # sums keep their order on any machine
    # Its fallback would only print a banner, and try the same provider again.
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)
