"""Runs a host step: by onnxruntime, but for the nodes to which a plug-in gives a kernel."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from .. import plugins
from ..dialects.arithmetic import Array
from ..dialects.manifest import HostStep
from ..errors import Error


def run_host_step(step: HostStep, tensors: Mapping[str, Array]) -> dict[str, Array]:
    try:
        return dict(zip(step.outputs, _run(step, tensors), strict=True))
    except Exception as error:  # onnxruntime's exceptions have no common base
        nodes = ", ".join(repr(node.node) for node in step.nodes[:3])
        raise Error(f"the host cannot run the nodes {nodes}: {error}") from error


def _run(step: HostStep, tensors: Mapping[str, Array]) -> list[Array]:
    session, outputs = _session(step.model), list(step.outputs)
    if step.batch == 1:
        return session.run(outputs, {name: tensors[name] for name in step.inputs})
    samples = {
        value.name: tensors[value.name].reshape(step.batch, *value.shape)
        for value in session.get_inputs()
    }
    results = [
        session.run(outputs, {name: values[sample, ...] for name, values in samples.items()})
        for sample in range(step.batch)
    ]
    return [np.concatenate([np.atleast_1d(r[k]) for r in results]) for k in range(len(outputs))]


@lru_cache(maxsize=16)
def _session(serialized: bytes) -> Any:
    # Imported here, since most programs have no host step and onnx is slow to load.
    import onnx

    from ..dialects.host import open_session, stored_tensors
    from .host_kernels import KernelSession, kernel_name

    model = onnx.ModelProto.FromString(serialized)
    if any(tensor.external_data for tensor in stored_tensors(model)):
        raise Error("they refer to a file outside the loadable")
    entries = plugins.registered(plugins.HOST_KERNELS)
    if used := entries.keys() & map(kernel_name, model.graph.node):
        return KernelSession(model, {name: plugins.load(entries[name]) for name in used})
    return open_session(serialized)
