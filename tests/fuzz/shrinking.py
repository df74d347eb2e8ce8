"""Makes a failing case smaller, for as long as it fails in the same way."""

from dataclasses import replace

import onnx
from onnx_graphs import random_feeds, reference


def shrink(case, still_fails):
    while smaller := next(filter(still_fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case):
    size = _size(case.model)
    if case.target:
        yield replace(case, target={})
    for model in _variants(case.model):
        if model.graph.input and model.graph.node and _size(model) < size:
            yield replace(case, model=model)
    for key in case.target:
        yield replace(case, target=_without(case.target, key))
    for key in _without(case.options, "precision"):
        yield replace(case, options=_without(case.options, key))


def _size(model):
    return len(model.graph.node), len(model.graph.output)


def _without(fields, key):
    return {name: value for name, value in fields.items() if name != key}


def _variants(model):
    """The model with fewer outputs, an earlier output, a tensor as an input, or a node skipped."""
    outputs = [output.name for output in model.graph.output]
    activations = {value.name for value in model.graph.input}
    nodes = []
    for node in model.graph.node:
        if activations.intersection(node.input):
            activations.update(node.output)
            nodes += [node] * (node.op_type != "QuantizeLinear")
    names = [name for node in nodes for name in node.output]
    every_tensor = _cut(model, names)
    feeds = random_feeds(every_tensor)
    shapes = {name: x.shape for name, x in (feeds | reference(every_tensor, feeds)).items()}
    for name in names:
        yield _cut(model, [name])
    for name in outputs:
        yield _cut(model, [other for other in outputs if other != name])
    for node in reversed(nodes):
        name = node.output[0]
        if name not in outputs:
            yield _cut(model, outputs, inputs={name: shapes[name]} if len(node.output) == 1 else {})
            for source in node.input:
                if shapes.get(source) == shapes[name]:
                    yield _cut(model, outputs, renamed={name: source})


def _cut(model, outputs, inputs=None, renamed=None):
    """The part of a model that `outputs` need, given the further `inputs` of these shapes."""
    inputs, renamed = inputs or {}, renamed or {}
    needed, nodes = set(outputs), []
    for original in reversed(model.graph.node):
        if needed.intersection(original.output) - inputs.keys():
            node = onnx.NodeProto()
            node.CopyFrom(original)
            node.input[:] = [renamed.get(name, name) for name in node.input]
            needed.update(node.input)
            nodes.insert(0, node)
    fed = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, inputs[n]) for n in inputs]
    graph = onnx.helper.make_graph(
        nodes,
        model.graph.name,
        [value for value in (*model.graph.input, *fed) if value.name in needed],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [constant for constant in model.graph.initializer if constant.name in needed],
    )
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
