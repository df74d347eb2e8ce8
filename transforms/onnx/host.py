"""Puts the nodes of host steps back into one graph."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, version_converter

from ...dialects.host import defined_in, subgraphs
from ...dialects.manifest import HostStep
from ...errors import Error
from ..export import WAY_OUT
from .graph import Graph


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _graphs(inner)


def names_in(model: onnx.ModelProto) -> Iterator[str]:
    for graph in _graphs(model.graph):
        yield from defined_in(graph)
        yield from (node.name for node in graph.node)


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Renames tensors, also where subgraphs read them."""
    for inner in _graphs(graph):
        for listed in (side for node in inner.node for side in (node.input, node.output)):
            listed[:] = [names.get(name, name) for name in listed]
        for value in (*inner.input, *inner.output, *inner.initializer, *inner.value_info):
            value.name = names.get(value.name, value.name)


def in_opset(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """With the same nodes, unless an operator has taken other inputs or attributes since."""
    (own,) = (entry.version for entry in model.opset_import if not entry.domain)
    nodes = (node for graph in _graphs(model.graph) for node in graph.node if not node.domain)
    changed = [
        node
        for node in nodes
        if onnx.defs.has(node.op_type)
        and onnx.defs.get_schema(node.op_type, opset).since_version > own
    ]
    try:
        return version_converter.convert_version(model, opset) if changed else model
    except Exception as error:  # its exceptions have no common base
        cause = str(error).partition("\n")[0][-200:]
        raise Error(
            f"ONNX cannot bring the host's node {changed[0].name!r} and its neighbours to opset "
            f"{opset} ({cause}); export the model with that opset, or {WAY_OUT}"
        ) from None


def inline(graph: Graph, step: HostStep, model: onnx.ModelProto, taken: set[str]) -> None:
    """`taken` are the names of other steps' tensors. It adds its own."""
    if step.batch == 1:
        _copy(graph, model.graph, {name: name for name in (*step.inputs, *step.outputs)}, taken)
        return

    def add(op_type: str, inputs: list[str], output: str = "", **attributes: Any) -> str:
        name = graph.fresh(f"{graph.stem}/{op_type}")
        graph.nodes.append(helper.make_node(op_type, inputs, [output or name], name, **attributes))
        return output or name

    def integers(values: object) -> str:
        return graph.constant(np.array(values, np.int64)).name

    graph.stem, results = "batch", {name: list[str]() for name in step.outputs}
    stacks = {
        x.name: add("Reshape", [x.name, integers([step.batch, *sizes])])
        for x in model.graph.input
        for sizes in [[size.dim_value for size in x.type.tensor_type.shape.dim]]
    }
    for sample in range(step.batch):
        ends = {name: add("Gather", [stack, integers(sample)]) for name, stack in stacks.items()}
        ends |= {name: graph.fresh(name) for name in step.outputs}
        _copy(graph, model.graph, ends, taken)
        for name, parts in results.items():
            parts.append(add("Expand", [ends[name], integers([1])]))  # a scalar gains an axis
    for name, parts in results.items():
        add("Concat", parts, name, axis=0)


def _copy(graph: Graph, original: onnx.GraphProto, ends: dict[str, str], taken: set[str]) -> None:
    (body := onnx.GraphProto()).CopyFrom(original)
    own = sorted(defined_in(body) - {"", *ends})
    rename(body, {name: graph.fresh(name) for name in own if name in taken} | ends)
    taken.update(own)
    graph.constants |= {x.name: numpy_helper.to_array(x) for x in body.initializer}
    graph.nodes += body.node
