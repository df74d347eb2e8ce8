"""Reads a TFLite file's first graph into the plain values that the back end writes."""

import struct
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np

from ...backend.tflite.flatbuffer import SCHEMA_VERSION, Operator, Tensor
from ...dialects.arithmetic import Array
from ...dialects.manifest import MAX_RANK, NUMBER_TYPES
from ...errors import Error
from ...limits import MAX_FOLDED_BYTES, MAX_NODES
from ..functions import check_node_count
from ..values import VARYING, check_size

# What the generated readers and NumPy raise for offsets and lengths that lead nowhere.
_DAMAGE = (struct.error, TypeError, ValueError, IndexError, AttributeError, OverflowError)

schema: Any = import_module("tflite")


@dataclass(eq=False)
class Declared(Tensor):
    """`shape` has VARYING for a size that the user chooses. `fault` says why it is of no use."""

    is_state: bool = False
    fault: str = ""


@dataclass(frozen=True)
class Subgraph:
    tensors: list[Declared]
    inputs: list[Declared]
    outputs: list[Declared]
    operators: list[Operator]
    name: str
    producer: str


def read_subgraph(data: bytes) -> Subgraph:
    try:
        return _File(data).subgraph()
    except _DAMAGE:
        raise Error("is a truncated or damaged TFLite file; export or download it again") from None


@cache
def names_in(enum: str) -> dict[int, str]:
    members: Mapping[str, Any] = getattr(schema, enum).__dict__
    return {code: name for name, code in members.items() if type(code) is int}


@cache
def _fields(table: str) -> list[str]:
    return [
        name.removeprefix(f"{table}Add") for name in dir(schema) if name.startswith(f"{table}Add")
    ]


def _text(value: bytes | None) -> str:
    return (value or b"")[:4096].decode(errors="replace")


def _vector(table: Any, field: str) -> Array:
    is_empty = table is None or not getattr(table, f"{field}Length")()
    return np.zeros(0, np.int64) if is_empty else getattr(table, f"{field}AsNumpy")()


def _short(table: Any, field: str, longest: int = MAX_RANK) -> list[int]:
    if len(values := _vector(table, field)) > longest:
        raise ValueError(field)
    return values.tolist()


def _entry(table: Any, field: str, index: int) -> Any:
    """The generated readers do not check an index."""
    return getattr(table, field)(range(getattr(table, f"{field}Length")()).index(index))


class _File:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, schema.Model.GetRootAs(data)
        self._tensors: list[Declared] = []
        self._spare_bytes = MAX_FOLDED_BYTES + 4 * len(data)  # tensors may share a buffer

    def subgraph(self) -> Subgraph:
        if (version := self._model.Version()) != SCHEMA_VERSION:
            raise Error(f"has version {version} of TFLite's schema; only {SCHEMA_VERSION} is known")
        graph = _entry(self._model, "Subgraphs", 0)
        check_node_count(max(graph.OperatorsLength(), graph.TensorsLength() // 4))
        self._tensors = [self._tensor(graph.Tensors(k)) for k in range(graph.TensorsLength())]
        inputs, outputs = self._listed(graph, "Inputs"), self._listed(graph, "Outputs")
        _name_apart([*inputs, *outputs, *self._tensors])
        operators = [self._operator(graph.Operators(k)) for k in range(graph.OperatorsLength())]
        if not outputs:
            raise ValueError("outputs")
        self._warn_of_other_signatures()
        texts = _text(graph.Name()), _text(self._model.Description())
        return Subgraph(self._tensors, inputs, outputs, operators, *texts)

    def _warn_of_other_signatures(self) -> None:
        entries = map(self._model.SignatureDefs, range(self._model.SignatureDefsLength()))
        if other := next((entry for entry in entries if entry.SubgraphIndex()), None):
            key = _text(other.SignatureKey())
            message = f"only the file's first graph is compiled, and not its signature {key!r}"
            warnings.warn(f"{message}; convert each signature to a file of its own", stacklevel=1)

    def _at(self, index: int) -> Declared:
        return self._tensors[range(len(self._tensors)).index(index)]

    def _listed(self, table: Any, field: str) -> list[Declared]:
        return list(map(self._at, _short(table, field, MAX_NODES)))

    def _tensor(self, table: Any) -> Declared:
        kind = names_in("TensorType").get(table.Type(), f"number {table.Type()}")
        dtype = np.dtype({"INT4": "int8"}.get(kind) or _numpy_name(kind))
        grid, shape = table.Quantization(), _short(table, "Shape")
        tensor = Declared(_text(table.Name()), shape, dtype, is_state=table.IsVariable())
        if dtype.kind in "iu" and (scales := _vector(grid, "Scale")).any():
            zero_points = _vector(grid, "ZeroPoint")
            tensor.scales, tensor.axis = scales.tolist(), grid.QuantizedDimension()
            tensor.zero_points = (
                (zero_points.tolist() or [0])
                if len(zero_points) < 2
                else (np.broadcast_to(zero_points, scales.shape).tolist())
            )
            self._spend(64 * len(scales))
        if dtype.kind == "O":
            tensor.fault = f"has the type {kind}"
        elif grid and grid.DetailsType():
            tensor.fault = "is quantized by blocks, or in a way of its own"
        elif len(raw := self._bytes(table.Buffer())) or 0 in shape:
            tensor.data = self._content(raw, kind, dtype, shape, table.Sparsity())
        elif len(signature := _short(table, "ShapeSignature")) == len(shape):
            tensor.shape = [VARYING if s < 0 else n for s, n in zip(signature, shape, strict=True)]
        return tensor

    def _spend(self, size: int) -> None:
        self._spare_bytes -= size
        if self._spare_bytes < 0:
            raise Error(f"its unpacked constants exceed the limit of {MAX_FOLDED_BYTES:,} bytes")

    def _bytes(self, index: int) -> Array:
        buffer = _entry(self._model, "Buffers", index)
        if buffer.Offset() > 1:  # newer converters put the data after the flatbuffer
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer, "Data").view(np.uint8)

    def _content(
        self, raw: Array, kind: str, dtype: np.dtype[Any], shape: list[int], sparsity: Any
    ) -> Array:
        if min(shape, default=0) < 0:
            raise ValueError(shape)
        check_size(shape)
        self._spend(prod(shape) * dtype.itemsize)
        values = raw.view(dtype.newbyteorder("<"))
        if kind == "INT4":  # the low half of a byte comes first
            values = (np.stack([values << 4, values], -1) >> 4).reshape(-1)[: prod(shape)]
        return _dense(values, shape, sparsity) if sparsity else values.reshape(shape)

    def _operator(self, table: Any) -> Operator:
        entry = _entry(self._model, "OperatorCodes", table.OpcodeIndex())
        number = entry.BuiltinCode()
        code = names_in("BuiltinOperator").get(number, f"number {number}")
        if code == "CUSTOM":
            code = f"custom operator {_text(entry.CustomCode())!r}"
        inputs = [None if k == -1 else self._at(k) for k in _short(table, "Inputs", MAX_NODES)]
        outputs = self._listed(table, "Outputs")
        self._spend(64 * (len(inputs) + len(outputs)))
        kind = names_in("BuiltinOptions").get(table.BuiltinOptionsType(), "NONE")
        if kind == "NONE" or not (place := table.BuiltinOptions()):
            return Operator(code, inputs, outputs)
        (options := getattr(schema, kind)()).Init(place.Bytes, place.Pos)
        found = {
            name: _short(options, name, MAX_NODES)
            if hasattr(options, f"{name}Length")
            else getattr(options, name)()
            for name in _fields(kind)
        }
        return Operator(code, inputs, outputs, kind, found)


def _numpy_name(kind: str) -> str:
    return kind.lower() if kind.lower() in NUMBER_TYPES else "object"


def _name_apart(tensors: Sequence[Tensor]) -> None:
    """Names may repeat or be missing. The first to have one keeps it."""
    taken, seen = {tensor.name for tensor in tensors}, {""}
    for position, tensor in enumerate(dict.fromkeys(tensors)):
        if tensor.name in seen:
            tensor.name = f"{tensor.name or 'tensor'}_{position}"
            while tensor.name in taken:
                tensor.name += "_"
        taken.add(tensor.name)
        seen.add(tensor.name)


def _dense(values: Array, shape: list[int], sparsity: Any) -> Array:
    """Levels go from the outside in. Each is dense, or lists its positions under each parent.

    The first levels walk the axes, in whole blocks, and the rest the axes within a block.
    """
    order, blocked = _short(sparsity, "TraversalOrder"), _short(sparsity, "BlockMap")
    steps = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis in blocked:
        level = _entry(sparsity, "DimMetadata", order.index(len(steps)))
        steps.append(steps[axis])
        steps[axis] *= level.DenseSize()
    places = np.zeros(1, np.int64)
    for depth, axis in enumerate(order):
        level = _entry(sparsity, "DimMetadata", depth)
        if is_dense := level.Format() == schema.DimensionType.DENSE:
            counts = np.broadcast_to(level.DenseSize(), places.shape)
        else:
            counts = np.diff(_indices(level, "ArraySegments"))
        if np.abs(counts).sum() > prod(shape):
            raise ValueError(counts)
        own: Array = (
            np.arange(int(counts.sum())) % max(int(level.DenseSize()), 1)
            if is_dense
            else _indices(level, "ArrayIndices")
        )
        places = np.repeat(places, counts) + own * steps[axis]
    dense = np.zeros(prod(shape), values.dtype)
    dense[places] = values
    return dense.reshape(shape)


def _indices(level: Any, field: str) -> Array:
    kind = names_in("SparseIndexVector").get(getattr(level, f"{field}Type")(), "")
    place = getattr(level, field)()
    (vector := getattr(schema, kind)()).Init(place.Bytes, place.Pos)
    return _vector(vector, "Values").astype(np.int64)
