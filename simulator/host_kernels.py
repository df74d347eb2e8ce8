"""Runs an ONNX model node by node, so that a plug-in's kernels can stand in for onnxruntime's."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from onnx import ModelProto, NodeProto, helper, numpy_helper

from ..dialects.arithmetic import Array
from ..dialects.host import names_read, open_session
from ..plugins import host_kernel_name

Kernel = Callable[..., Sequence[Array]]  # takes the node and its inputs, None for an omitted one

_open_once = lru_cache(maxsize=256)(open_session)


def kernel_name(node: NodeProto) -> str:
    return host_kernel_name(node.domain, node.op_type)


class Input(NamedTuple):
    name: str
    shape: list[int]


class KernelSession:
    """Has those calls of an onnxruntime session that a host step needs."""

    def __init__(self, model: ModelProto, kernels: Mapping[str, Kernel]) -> None:
        self._model, self._kernels = model, kernels
        self._constants = {c.name: numpy_helper.to_array(c) for c in model.graph.initializer}

    def get_inputs(self) -> list[Input]:
        return [
            Input(value.name, [axis.dim_value for axis in value.type.tensor_type.shape.dim])
            for value in self._model.graph.input
        ]

    def run(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
        tensors = {**self._constants, **inputs}
        for node in self._model.graph.node:
            if kernel := self._kernels.get(kernel_name(node)):
                results = kernel(node, *map(tensors.get, node.input))
                tensors.update(zip(node.output, results, strict=True))
            else:
                tensors |= self._run_alone(node, tensors)
        return [tensors[name] for name in outputs]

    def _run_alone(self, node: NodeProto, tensors: Mapping[str, Array]) -> dict[str, Array]:
        feeds = {name: tensors[name] for name in names_read(node) if name in tensors}
        outputs = list(filter(None, node.output))
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
        )
        whole = self._model
        alone = helper.make_model(
            graph, opset_imports=whole.opset_import, ir_version=whole.ir_version
        )
        results = _open_once(alone.SerializeToString()).run(outputs, feeds)
        return dict(zip(outputs, results, strict=True))
