"""Computes the nodes whose outputs are known at compile time."""

from collections.abc import Mapping
from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.calibration import FIRST_GRAPH
from ..dialects.host import open_session, subgraphs
from ..errors import Error
from .host_models import host_outputs, refusal, wrap
from .node import Node
from .operators.quantized import MICROSOFT, dequantize_constant, zero_code
from .registry import Unsupported, convert, has_plug_in
from .values import CODES, Value, check_size, constant, upstream

_RANDOM = ("Random", "Bernoulli", "Multinomial")
# Their importers take constants too, and keep the scales of dequantized weights.
_REARRANGEMENTS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
_OPSET_WITH_4_BITS = 21


def can_fold(node: Node) -> bool:
    if node.op_type in ("Shape", "Size") and node.inferred:
        return node.inputs[0].is_static
    if _gives_nothing(node):
        return True
    if not all(value.is_constant for value in node.reads.values()):
        return False
    if node.op_type == "DequantizeLinear":  # onnxruntime has one too, for which ONNX infers nothing
        return True
    return (
        bool(outputs := folded_outputs(node))
        and all(v.host_type and v.host_type.HasField("tensor_type") for v in outputs.values())
        and not node.op_type.startswith(_RANDOM)
        and not any(True for _ in subgraphs(node.proto))  # a loop may never end
    )


def folded_outputs(node: Node) -> Mapping[str, Value]:
    """The types of the outputs. Those of onnxruntime's own operators, only it can tell."""
    if node.proto.domain == MICROSOFT:
        with suppress(Error):
            return host_outputs(node)
    return node.inferred


def _gives_nothing(node: Node) -> bool:
    outputs = [node.inferred.get(name) for name in node.proto.output if name]
    is_empty = all(value and value.is_static and not value.size for value in outputs)
    return is_empty and not FIRST_GRAPH.get()


def fold(node: Node) -> list[Value]:
    """One constant for each output that has a name."""
    match node.op_type:
        case "Shape":
            sizes = node.inputs[0].shape[node.attribute("start", 0) : node.attributes.get("end")]
            return [constant(np.array(sizes, np.int64))]
        case "Size":
            return [constant(np.int64(node.inputs[0].size))]
        case _ if _gives_nothing(node):
            outputs = (node.inferred[name] for name in node.proto.output if name)
            return [constant(np.zeros(value.shape, value.dtype)) for value in outputs]
        case "Constant" if "value" in node.attributes:
            return [constant(numpy_helper.to_array(node.attributes["value"]))]
        case "Constant" if "sparse_value" in node.attributes:
            return [constant(_dense(node.attributes["sparse_value"]))]
        case "DequantizeLinear":
            return [dequantize_constant(node)]
        case op_type if (
            op_type in _REARRANGEMENTS
            and node.inputs[0].steps is not None
            and not has_plug_in(node)
        ):
            return convert(node)
        case _ if (sizes := _arranged_sizes(node)) is not None:
            return [constant(sizes)]
        case _:
            return [constant(array) for array in _evaluate(node)]


def _arranged_sizes(node: Node) -> Array | None:
    """Exporters put each shape together from many such nodes, too many for a session each."""
    if node.proto.domain or any(x.dtype != np.int64 for x in node.inputs):
        return None
    arrays = [x.array for x in node.inputs]
    match node.op_type, arrays:
        case "Unsqueeze", [x, *_] if node.inferred[node.proto.output[0]].is_static:
            return x.reshape(node.shape)
        case "Concat", _:
            return np.concatenate(arrays, node.axis(0))
        case "Gather", [x, at] if x.ndim == 1 and ((-len(x) <= at) & (at < len(x))).all():
            return np.asarray(x[at])
        case _:
            return None


def fold_by_plug_in(node: Node) -> list[Value]:
    """Like `fold`, by the ops that a plug-in's importer gives. Raises Unsupported if it cannot."""
    if FIRST_GRAPH.get():
        raise Unsupported("The calibration was made without it.")
    results, types = dict(zip(node.proto.output, convert(node), strict=False)), folded_outputs(node)
    names = list(filter(None, node.proto.output))
    made = upstream(results.values(), lambda value: not value.is_constant)
    if set(names) - set(results) or any(value.name for value in made):
        raise Unsupported("It does not give a constant for each output.")
    for value in made:
        assert value.kernel
        operands = [np.atleast_1d(x.array).astype(np.float32) for x in value.operands]
        array = value.kernel.evaluate(operands, nn.Tensor(value.shape or (1,)))
        value.constant = array.reshape(value.shape)
    return [_as_stored(results[name], types.get(name, results[name]).dtype) for name in names]


def _as_stored(x: Value, dtype: np.dtype[Any]) -> Value:
    array = x.array
    if x.grid and dtype in CODES:
        array = np.rint(array / x.grid.scale) + zero_code(x.grid, dtype)
    return constant(array.astype(dtype), x.steps)


def _dense(sparse: onnx.SparseTensorProto) -> Array:
    """Each index is a flat position, or a row of coordinates."""
    check_size(shape := tuple(sparse.dims))
    values = numpy_helper.to_array(sparse.values)
    dense = np.zeros(prod(shape), values.dtype)
    if values.size:
        indices = numpy_helper.to_array(sparse.indices)
        axes = shape if indices.ndim == 2 else dense.shape
        dense[np.ravel_multi_index(tuple(indices.reshape(len(values), -1).T), axes)] = values
    return dense.reshape(shape)


def _is_narrow(x: Value | Array) -> bool:
    """bfloat16, float8, int4 and the like. float32 holds all their values."""
    return x.dtype.type.__module__ == "ml_dtypes"


def _evaluate(node: Node) -> list[Array]:
    """onnxruntime has few kernels for narrow types and cannot return them, so it sees float32."""
    proto = onnx.NodeProto()
    proto.CopyFrom(node.proto)
    # These inputs are there for their type.
    typed = {"QuantizeLinear": proto.input[2:], "BitCast": proto.input}.get(node.op_type, ())
    reads = {
        name: constant(x.array.astype(np.float32)) if _is_narrow(x) and name not in typed else x
        for name, x in node.reads.items()
    }
    for entry in proto.attribute:
        if entry.HasField("t") and _is_narrow(array := numpy_helper.to_array(entry.t)):
            entry.t.CopyFrom(numpy_helper.from_array(array.astype(np.float32)))
    narrow = {name: x.dtype for name, x in folded_outputs(node).items() if _is_narrow(x)}
    names = list(filter(None, proto.output))
    results = [f"{name} as float32" if name in narrow else name for name in names]
    casts = [
        helper.make_node("Cast", [name], [result], to=onnx.TensorProto.FLOAT)
        for name, result in zip(names, results, strict=True)
        if name in narrow
    ]
    opsets = {**node.opsets, "": _OPSET_WITH_4_BITS} if proto.domain else node.opsets
    try:
        arrays = open_session(wrap([proto, *casts], reads, results, opsets)).run(None, {})
    except Exception as error:
        raise refusal(error) from None
    return [
        x.astype(narrow.get(k, x.dtype), copy=False) for k, x in zip(names, arrays, strict=True)
    ]
