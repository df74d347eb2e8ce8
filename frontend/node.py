"""An ONNX node as its importer sees it, with the types that ONNX infers for its outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..dialects.arithmetic import Array
from ..dialects.host import subgraphs
from ..dialects.nn import Shape
from ..errors import Error
from .values import VARYING, Value

SHAPE_VALUES = 64  # shape inference sees the content of constants up to this size

T = TypeVar("T")


def nested_nodes(proto: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those in its subgraphs at any depth."""
    yield proto
    for graph in subgraphs(proto):
        for inner in graph.node:
            yield from nested_nodes(inner)


def schema_of(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(proto.op_type, opsets.get(proto.domain, 0), proto.domain)
    except onnx.defs.SchemaError:
        return None


def type_of(value: Value) -> onnx.TypeProto:
    if value.host_type:
        return value.host_type
    return _tensor_type(value.dtype, value.shape)


@lru_cache(maxsize=1024)
def _tensor_type(dtype: np.dtype[Any], shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def value_of(described: onnx.TypeProto) -> Value:
    """A value that the host has. A sequence, or a tensor of unknown rank, has one varying axis."""
    tensor = described.tensor_type
    sizes = [dim.dim_value if dim.HasField("dim_value") else VARYING for dim in tensor.shape.dim]
    shape = tuple(max(size, VARYING) for size in sizes) if tensor.HasField("shape") else (VARYING,)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else object
    return Value(shape, np.dtype(dtype), host_type=described)


@dataclass(frozen=True, eq=False)
class Node:
    """`reads` has the value of each tensor that the node names, in a subgraph too."""

    proto: onnx.NodeProto
    opsets: Mapping[str, int]
    reads: Mapping[str, Value] = field(repr=False)

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def opset(self) -> int:
        return self.opsets.get(self.proto.domain, 1)

    @cached_property
    def inputs(self) -> list[Value]:
        """Those that are given. Use `optional` for one that may be left out."""
        return [self.reads[name] for name in self.proto.input if name]

    def optional(self, position: int) -> Value | None:
        names = self.proto.input
        return self.reads.get(names[position]) if position < len(names) else None

    @cached_property
    def attributes(self) -> dict[str, Any]:
        found = {entry.name: helper.get_attribute_value(entry) for entry in self.proto.attribute}
        return {k: v.decode(errors="replace") if type(v) is bytes else v for k, v in found.items()}

    def attribute(self, name: str, default: T) -> T:
        return self.attributes.get(name, default)

    def parameter(self, position: int, attribute: str = "") -> Array | None:
        """An optional constant input, which older opsets give as `attribute`."""
        if attribute in self.attributes:
            return np.asarray(self.attributes[attribute])
        value = self.optional(position)
        return value.array if value else None

    def integers(self, position: int, attribute: str = "") -> list[int]:
        """A `parameter` as a list, which is empty if it is left out."""
        found = self.parameter(position, attribute)
        return [] if found is None else found.reshape(-1).tolist()

    def axis(self, default: int) -> int:
        """The `axis` attribute, counted from the front of the first input."""
        return range(self.inputs[0].rank)[self.attribute("axis", default)]

    @cached_property
    def inferred(self) -> dict[str, Value]:
        """The outputs whose type ONNX can infer. Refuses a node that breaks ONNX's own rules."""
        schema = schema_of(self.proto, self.opsets)
        if schema is None:
            return {}
        types = {name: type_of(value) for name, value in self.reads.items()}
        small = {
            name: numpy_helper.from_array(value.array)
            for name, value in self.reads.items()
            if value.is_constant and value.size <= SHAPE_VALUES
        }
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        try:
            found = onnx.shape_inference.infer_node_outputs(
                schema, self.proto, types, small, opset_imports=opsets
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise Error(f"is not valid ONNX: {str(error).splitlines()[0]}") from None
        return {k: value_of(described) for k, described in found.items() if described.ByteSize()}

    @property
    def shape(self) -> Shape:
        """The inferred shape of the first output."""
        return self.inferred[self.proto.output[0]].shape
