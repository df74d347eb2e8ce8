"""Tidies a model's graph: its nodes get unique names and an order, and unneeded ones go."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

import onnx
from onnx import helper

from ..dialects.host import defined_in, names_read
from ..errors import Error
from .functions import inlined_nodes, opsets_of, standard_domain
from .node import nested_nodes

OLDEST_OPSET = 7


@dataclass(frozen=True)
class Graph:
    """`nodes` are copies, in an order that runs. `stored` has initializers and Constant nodes."""

    nodes: list[onnx.NodeProto]
    stored: dict[str, onnx.TensorProto]
    inputs: list[onnx.ValueInfoProto]
    outputs: list[str]
    opsets: dict[str, int]


def tidy(model: onnx.ModelProto, cut: Sequence[str] | None) -> Graph:
    """The part of `model` that computes its outputs, or else the tensors that `cut` names."""
    opsets = opsets_of(model)
    newest = onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opsets.setdefault("", OLDEST_OPSET) <= newest:
        raise Error(f"has opset {opsets['']}; export it with one from {OLDEST_OPSET} to {newest}")
    graph, sparse = model.graph, _sparse_constants(model.graph)
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants = {*stored, *(proto.output[0] for proto in sparse)}
    inputs = [value for value in graph.input if value.name not in constants]
    nodes: list[onnx.NodeProto] = []
    for proto in named_copies([*inlined_nodes(model, opsets), *sparse]):
        if proto.op_type == "Constant" and [entry.name for entry in proto.attribute] == ["value"]:
            stored |= dict.fromkeys(proto.output, proto.attribute[0].t)
        else:
            nodes.append(proto)
    outputs = list(cut or (value.name for value in graph.output))
    return pruned(Graph(nodes, stored, inputs, outputs, opsets), inputs_too=bool(cut))


def pruned(graph: Graph, inputs_too: bool = False) -> Graph:
    """What the outputs need, in an order that runs."""
    sources = [*graph.stored, *(value.name for value in graph.inputs)]
    nodes = _needed_in_order(graph.nodes, sources, graph.outputs)
    read = {name for proto in nodes for name in names_read(proto)}.union(graph.outputs)
    inputs = [value for value in graph.inputs if value.name in read or not inputs_too]
    stored = {name: tensor for name, tensor in graph.stored.items() if name in read}
    return replace(graph, nodes=nodes, stored=stored, inputs=inputs)


def _sparse_constants(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Sparse initializers as Constant nodes, which folding makes dense."""
    return [
        helper.make_node("Constant", [], [tensor.values.name], sparse_value=tensor)
        for tensor in graph.sparse_initializer
    ]


def named_copies(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """A node with no name, or with an earlier node's, is named after its position."""
    taken = {proto.name for proto in nodes}
    seen = {""}
    copies: list[onnx.NodeProto] = []
    for position, proto in enumerate(nodes):
        # Protobuf gives bytes for a string that is not UTF-8.
        if {type(name) for name in (proto.name, *proto.input, *proto.output)} != {str}:
            raise Error(f"is damaged: a name in node {position} is not UTF-8")
        copy = onnx.NodeProto()
        copy.CopyFrom(proto)
        copy.domain = standard_domain(proto.domain)
        if proto.name in seen:
            copy.name = f"{proto.name or proto.op_type}_{position}"
            while copy.name in taken:
                copy.name += "_"
        taken.add(copy.name)
        seen.add(copy.name)
        copies.append(copy)
    return copies


def _needed_in_order(
    nodes: Sequence[onnx.NodeProto], sources: Sequence[str], outputs: Sequence[str]
) -> list[onnx.NodeProto]:
    """The nodes that `outputs` need, each after those that it reads and otherwise as given."""
    defined = Counter([*sources, *(name for proto in nodes for name in proto.output if name)])
    if repeated := [name for name, times in defined.items() if times > 1]:
        raise Error(f"defines the tensor {repeated[0]!r} more than once")
    maker = {name: index for index, proto in enumerate(nodes) for name in proto.output if name}
    waits_for: dict[int, set[int]] = {}
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name not in defined:
            close = get_close_matches(name, defined, 1)
            raise Error(
                f"has no tensor {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        if name in maker and maker[name] not in waits_for:
            read = names_read(nodes[maker[name]])
            waits_for[maker[name]] = {maker[source] for source in read if source in maker}
            pending += read
    users: dict[int, list[int]] = {index: [] for index in waits_for}
    for index, earlier in waits_for.items():
        for source in earlier:
            users[source].append(index)
    ready = sorted(index for index, earlier in waits_for.items() if not earlier)
    order: list[onnx.NodeProto] = []
    while ready:
        index = heapq.heappop(ready)
        order.append(nodes[index])
        for user in users[index]:
            waits_for[user].remove(index)
            if not waits_for[user]:
                heapq.heappush(ready, user)
    if len(order) < len(waits_for):
        raise Error("is not valid ONNX: its nodes form a cycle")
    return order


def inline_branch(proto: onnx.NodeProto, condition: bool) -> list[onnx.NodeProto]:
    """The nodes that take the place of an If whose condition is known."""
    wanted = "then_branch" if condition else "else_branch"
    branch = next(entry.g for entry in proto.attribute if entry.name == wanted)
    nodes = [helper.make_node("Constant", [], [t.name], value=t) for t in branch.initializer]
    nodes = named_copies([*nodes, *_sparse_constants(branch), *branch.node])
    # Branches of other nodes may use the same names for their own tensors.
    renamed = {name: f"{proto.name}/{name}" for name in defined_in(branch) if name}
    for top in nodes:
        top.name = f"{proto.name}/{top.name}"
        top.output[:] = [renamed.get(name, name) for name in top.output]
        for inner in nested_nodes(top):
            inner.input[:] = [renamed.get(name, name) for name in inner.input]
    results = [renamed.get(value.name, value.name) for value in branch.output]
    pairs = zip(results, proto.output, strict=True)
    return nodes + [helper.make_node("Identity", [a], [b], proto.name) for a, b in pairs]
