"""Inlines a model's own functions.

ONNX's inliner drops the defaults of attributes and the opsets that only a function imports, and
refuses a function of another opset. So each call first gets a copy of its function that has no
attributes left and is in the model's opset.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import TypeVar

import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import Message
from onnx import helper

from ..errors import Error
from ..limits import MAX_NODES
from .node import nested_nodes, schema_of
from .registry import find_operator

Key = tuple[str, str, str]  # domain, name and overload
M = TypeVar("M", bound=Message)


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(f"exceeds the limit of {MAX_NODES:,} nodes")


def standard_domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(model: onnx.ModelProto) -> dict[str, int]:
    """The model's own, and for any other domain the newest that a function imports."""
    inner = (entry for function in model.functions for entry in function.opset_import)
    return _versions([*sorted(inner, key=lambda entry: entry.version), *model.opset_import])


def inlined_nodes(model: onnx.ModelProto, opsets: Mapping[str, int]) -> list[onnx.NodeProto]:
    """The graph's nodes, with no calls but to the functions that a plug-in imports."""
    functions = {
        (function.domain, function.name, function.overload): function
        for function in model.functions
        if not find_operator(function.domain, function.name)
    }

    @cache
    def inlined_size(key: Key) -> int:
        return size(functions[key].node) if key in functions else 1

    def size(nodes: Iterable[onnx.NodeProto]) -> int:
        return sum(inlined_size(_key(proto)) for top in nodes for proto in nested_nodes(top))

    def bind_calls(nodes: Iterable[onnx.NodeProto]) -> None:
        for call in [proto for top in nodes for proto in nested_nodes(top)]:
            if function := functions.get(_key(call)):
                bound = _in_opset(_with_attributes(function, call), opsets)
                bind_calls(bound.node)
                bound.name = call.op_type = f"{function.name} {len(outline.functions)}"
                bound.overload = call.overload = ""
                outline.functions.append(bound)

    try:
        check_node_count(size(model.graph.node))
        if not functions:
            return list(model.graph.node)
        outline = _without_weights(model, opsets)
        bind_calls(outline.graph.node)
        return list(onnx.inliner.inline_local_functions(outline).graph.node)
    except (RuntimeError, onnx.checker.ValidationError) as error:  # recursion is a RuntimeError
        raise Error(f"its functions cannot be inlined: {str(error).splitlines()[0]}") from None


def _key(call: onnx.NodeProto) -> Key:
    return call.domain, call.op_type, call.overload


def _versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {standard_domain(entry.domain): entry.version for entry in imports}


def _imports(opsets: Mapping[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [helper.make_opsetid(*entry) for entry in opsets.items()]


def _copy(message: M) -> M:
    copy = type(message)()
    copy.CopyFrom(message)
    return copy


def _without_weights(model: onnx.ModelProto, opsets: Mapping[str, int]) -> onnx.ModelProto:
    """All names stay, since the inliner must not give them again."""
    graph = model.graph
    stored = (*graph.initializer, *(tensor.values for tensor in graph.sparse_initializer))
    names = [onnx.TensorProto(name=tensor.name) for tensor in stored]
    outline = helper.make_graph(graph.node, "outline", graph.input, graph.output, names)
    outline.value_info.extend(graph.value_info)
    return helper.make_model(outline, opset_imports=_imports(opsets))


def _with_attributes(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.FunctionProto:
    """An attribute that the call leaves out takes its default, or else is left out in turn."""
    given = {entry.name: entry for entry in (*function.attribute_proto, *call.attribute)}
    bound = _copy(function)
    del bound.attribute[:], bound.attribute_proto[:]
    for proto in [proto for top in bound.node for proto in nested_nodes(top)]:
        for position, entry in reversed(list(enumerate(proto.attribute))):
            if entry.ref_attr_name in given:
                name = entry.name
                entry.CopyFrom(given[entry.ref_attr_name])
                entry.name = name
            elif entry.ref_attr_name:
                del proto.attribute[position]
    return bound


def _in_opset(function: onnx.FunctionProto, opsets: Mapping[str, int]) -> onnx.FunctionProto:
    """Converts the body if any of its operators changed between its opset and the model's."""
    own = {**opsets, **_versions(function.opset_import)}

    def version(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> int | None:
        return schema.since_version if (schema := schema_of(proto, opsets)) else None

    nodes = (proto for top in function.node for proto in nested_nodes(top))
    if changed := [n for n in nodes if not n.domain and version(n, own) != version(n, opsets)]:
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in names]
            for names in (function.input, function.output)
        )
        body = helper.make_graph(function.node, "body", inputs, outputs)
        refusal = Error(
            f"its function {function.name!r} has opset {own['']}, and cannot be converted to the "
            f"model's {opsets['']} (see its {changed[0].op_type}); export both with one opset"
        )
        if own[""] > opsets[""] and any(_was_redefined(n, own, opsets) for n in changed):
            raise refusal
        try:
            model = helper.make_model(body, opset_imports=_imports(own))
            body = onnx.version_converter.convert_version(model, opsets[""]).graph
        except (RuntimeError, onnx.version_converter.ConvertError):
            raise refusal from None
        stored = [helper.make_node("Constant", [], [t.name], value=t) for t in body.initializer]
        del function.node[:]
        function.node.extend([*stored, *body.node])
    del function.opset_import[:]
    function.opset_import.extend(_imports(opsets))
    return function


def _was_redefined(proto: onnx.NodeProto, new: Mapping[str, int], old: Mapping[str, int]) -> bool:
    """Whether a default changed, as Softmax's axis did. The converter takes those back wrongly."""
    now, then = (s.attributes if (s := schema_of(proto, x)) else {} for x in (new, old))
    return any(now[k].default_value != then[k].default_value for k in now.keys() & then.keys())
