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
