"""Finds the floats that end as an index, an angle or a jump, and so must not be rounded on the way.

FP16 holds whole numbers only up to 2,048, and an angle of 1,000 only to half a radian.
"""

from dataclasses import replace
from math import prod

import onnx
from onnx import TensorProto, numpy_helper

from ..dialects import nn
from ..dialects.arithmetic import FP16_HOLDS, DType
from ..dialects.calibration import FIRST_GRAPH
from ..dialects.host import names_read
from ..dialects.windows import Window
from .formulas import Formula, compute, total
from .graph import Graph
from .node import nested_nodes
from .values import Value, apply, constant, reshape, upstream

SHALLOW = 8  # terms in a sum of products that the vector engine takes, as for a point's coordinates
_EXACT_READERS = {"Sin", "Cos", "Tan", "Floor", "Ceil", "Mod", "Equal", "OneHot", "Range"}
_WHOLE = (TensorProto.INT64, TensorProto.INT32, TensorProto.INT16, TensorProto.UINT16)
# Their results take nothing from the last bits of their inputs.
_BARRIERS = {"Shape", "Size", "ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "QuantizeLinear"}
_PRODUCTS = {"Conv", "Einsum", "Gemm", "MatMul"}


def _reads_exactly(proto: onnx.NodeProto) -> bool:
    if proto.op_type == "Cast":
        return any(entry.name == "to" and entry.i in _WHOLE for entry in proto.attribute)
    return proto.op_type in _EXACT_READERS


def _switches(graph: Graph) -> set[str]:
    """What ReLU may make zero for a divisor with a tiny guard: the quotient jumps with its sign."""

    def is_tiny(name: str) -> bool:
        known = graph.stored.get(name)
        if known is None or prod(known.dims) != 1 or known.data_type != TensorProto.FLOAT:
            return False
        return 0 < numpy_helper.to_array(known).item() < FP16_HOLDS[0]

    divisors, guarded, found = set[str](), set[str](), set[str]()
    for proto in reversed(graph.nodes):
        kind, reads = proto.op_type, proto.input
        divisors.update(reads[1:] if kind == "Div" else ())
        if guarded.intersection(proto.output):
            is_layer = kind in _PRODUCTS and any(name in graph.stored for name in reads)
            if not is_layer and kind not in _BARRIERS:
                (found if kind == "Relu" else guarded).update(reads)
        elif kind in ("Add", "Max", "Clip") and divisors.intersection(proto.output):
            guarded.update(reads if any(map(is_tiny, reads)) else ())
    return found


def exact_names(graph: Graph) -> set[str]:
    """The tensors on the way to such a use, back to the results of the last products."""
    if FIRST_GRAPH.get():
        return set()
    found = _switches(graph)
    for proto in reversed(graph.nodes):
        passes_on = proto.op_type not in _BARRIERS | _PRODUCTS and found.intersection(proto.output)
        if passes_on or any(map(_reads_exactly, nested_nodes(proto))):
            found.update(names_read(proto))
    return found


def without_rounding(result: Value) -> Value:
    """A node's result, with its shallow products as maps: the array would round their factors."""
    twins: dict[Value, Value] = {}
    for value in upstream([result], lambda made: bool(made.kernel) and not made.origin):
        assert value.kernel
        operands = [twins.get(x, x) for x in value.operands]
        same = apply(value.kernel, operands, value.shape, grid=value.grid)
        twins[value] = _as_map(same) or replace(value, operands=same.operands, serial=same.serial)
    return twins.get(result, result)


def _as_map(value: Value) -> Value | None:
    kernel, a = value.kernel, value.operands[0]
    if not isinstance(kernel, nn.Product) or a.shape[-1] > SHALLOW or a.grid or value.grid:
        return None
    if not isinstance(kernel, nn.Conv):
        b = reshape(value.operands[1], (*a.shape[:2], 1, -1, a.shape[-1]))
    elif (kernel.window, kernel.groups, value.shape[:3]) == (Window(), 1, a.shape[:3]):
        b = constant(kernel.weights[:, 0, 0])
    else:
        return None
    bias, scales = (constant(v[:, None]) for v in kernel.parameters(value.shape[-1], DType.F32))

    def body(x: Formula, y: Formula, bias: Formula, scale: Formula) -> Formula:
        return (total(x * y) + bias) * scale

    rows = reshape(a, (*a.shape[:3], 1, -1))
    return reshape(compute(body, rows, b, bias, scales, axis=4), value.shape)
