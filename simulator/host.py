"""Runs a host step through onnxruntime."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ..dialects.arithmetic import Array
from ..dialects.manifest import HostStep
from ..errors import Error


@lru_cache(maxsize=16)
def _session(model: bytes) -> Any:
    import onnxruntime  # pyright: ignore[reportMissingTypeStubs]

    runtime: Any = onnxruntime
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_host_step(step: HostStep, tensors: Mapping[str, Array]) -> dict[str, Array]:
    try:
        feeds = {name: tensors[name] for name in step.inputs}
        results = _session(step.model).run(list(step.outputs), feeds)
    except Exception as error:  # onnxruntime's exceptions have no common base
        nodes = ", ".join(repr(node.node) for node in step.nodes[:3])
        raise Error(f"onnxruntime cannot run the host nodes {nodes}: {error}") from None
    return dict(zip(step.outputs, results, strict=True))
