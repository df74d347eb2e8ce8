"""Runs host steps: by onnxruntime, but for the nodes that have a registered kernel.

A kernel is registered under its operator's type, as `domain.Type` outside ONNX's own domain. It
takes the `NodeProto` and the input arrays (None for an omitted one), and returns a list of arrays.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ..dialects.arithmetic import Array
from ..dialects.manifest import HostNode, HostStep
from ..errors import Error
from ..simulator.host import run_host_step
from .registry import HOST_KERNELS, load_entry, registered

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

Kernel = Callable[..., Sequence[Array]]
HostFunction = Callable[[Mapping[str, Array]], dict[str, Array]]


def host_function(step: HostStep) -> HostFunction:
    """What turns one pass's tensors into the step's outputs."""
    if entries := registered(HOST_KERNELS):
        from onnx import ModelProto  # slow to import, and most runs need none of it

        model = ModelProto.FromString(step.model)
        used = {_kernel_name(node) for node in model.graph.node} & entries.keys()
        if kernels := {name: load_entry(entries[name]) for name in used}:
            return partial(_run_node_by_node, step, model, kernels)
    return partial(run_host_step, step)


def _kernel_name(node: "NodeProto") -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _run_node_by_node(
    step: HostStep, model: "ModelProto", kernels: Mapping[str, Kernel], inputs: Mapping[str, Array]
) -> dict[str, Array]:
    from onnx import numpy_helper

    tensors = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    tensors |= inputs
    for node in model.graph.node:
        if kernel := kernels.get(_kernel_name(node)):
            try:
                results = kernel(node, *(tensors.get(name) for name in node.input))
                tensors.update(zip(node.output, results, strict=True))
            except Exception as error:
                raise Error(f"the host kernel of node {node.name!r} failed: {error}") from error
        else:
            tensors |= run_host_step(_alone(step, model, node, tensors), tensors)
    return {name: tensors[name] for name in step.outputs}


def _alone(
    step: HostStep, model: "ModelProto", node: "NodeProto", tensors: Mapping[str, Array]
) -> HostStep:
    """A step of just `node`."""
    from onnx import helper

    inputs = tuple(name for name in dict.fromkeys(_names_read(node)) if name in tensors)
    outputs = tuple(filter(None, node.output))
    graph = helper.make_graph(
        [node],
        "node",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(tensors[name].dtype), None
            )
            for name in inputs
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    alone = helper.make_model(
        graph,
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        functions=model.functions,
    )
    nodes = (HostNode(node.name, node.op_type, ""),)
    return replace(
        step, inputs=inputs, outputs=outputs, nodes=nodes, model=alone.SerializeToString()
    )


def _names_read(node: "NodeProto") -> Iterator[str]:
    """The body of an If or a Loop may read tensors from outside it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)
