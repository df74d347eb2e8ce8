"""A TFLite model as plain values, and its bytes. Names are those of TFLite's schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

SCHEMA_VERSION = 3
SIGNATURE = "serving_default"
ALIGNMENT = 16  # microcontrollers read weights in place


@dataclass(eq=False)
class Tensor:
    """With `scales`, a code `q` stands for `(q - zero_point) * scale`, by index along `axis`."""

    name: str
    shape: Sequence[int]
    dtype: DTypeLike
    scales: Sequence[float] = ()
    zero_points: Sequence[int] = ()
    axis: int = 0
    data: NDArray[Any] | None = None


@dataclass(eq=False)
class Operator:
    """A built-in operator, as `Operator("ADD", [a, b], [y], "AddOptions", {"PotScaleInt16": 0})`.

    An input that is left out is None. An option is a number, or a list of INT32.
    """

    code: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    table: str = ""
    options: Mapping[str, float | Sequence[int]] = field(default_factory=dict[str, float])
    version: int = 1


def serialize(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], operators: Sequence[Operator]
) -> bytes:
    """One graph, with a signature that calls its inputs and outputs by their tensors' names."""
    used = [*inputs, *(t for op in operators for t in (*op.inputs, *op.outputs) if t), *outputs]
    tensors = {tensor: index for index, tensor in enumerate(dict.fromkeys(used))}
    stored = [tensor.data for tensor in tensors if tensor.data is not None]
    codes = list(dict.fromkeys((op.code, op.version) for op in operators))
    file = _File(sum(data.nbytes for data in stored) + 1024 * len(tensors))
    buffers = [file.table("Buffer")]  # the first is that of all tensors without data

    def indices(listed: Sequence[Tensor | None]) -> int:
        return file.vector([tensors[tensor] if tensor else -1 for tensor in listed])

    def write_tensor(tensor: Tensor) -> int:
        if tensor.data is not None:
            buffers.append(file.table("Buffer", Data=file.aligned(tensor.data, tensor.dtype)))
        quantization = len(tensor.scales) and file.table(
            "QuantizationParameters",
            Scale=file.vector(tensor.scales, np.float32),
            ZeroPoint=file.vector(tensor.zero_points, np.int64),
            QuantizedDimension=tensor.axis,
        )
        return file.table(
            "Tensor",
            Name=file.builder.CreateString(tensor.name),
            Shape=file.vector(tensor.shape),
            Type=getattr(file.schema.TensorType, np.dtype(tensor.dtype).name.upper()),
            Buffer=0 if tensor.data is None else len(buffers) - 1,
            Quantization=quantization,
            HasRank=True,
        )

    def write_operator(op: Operator) -> int:
        options = {
            k: file.vector(v) if isinstance(v, Sequence) else v for k, v in op.options.items()
        }
        return file.table(
            "Operator",
            OpcodeIndex=codes.index((op.code, op.version)),
            Inputs=indices(op.inputs),
            Outputs=indices(op.outputs),
            BuiltinOptionsType=getattr(file.schema.BuiltinOptions, op.table or "NONE"),
            BuiltinOptions=file.table(op.table, **options) if op.table else 0,
        )

    def write_code(name: str, version: int) -> int:
        code = getattr(file.schema.BuiltinOperator, name)
        return file.table(
            "OperatorCode", DeprecatedBuiltinCode=min(code, 127), BuiltinCode=code, Version=version
        )

    def named(ports: Sequence[Tensor]) -> int:
        return file.tables(
            [
                file.table(
                    "TensorMap", Name=file.builder.CreateString(t.name), TensorIndex=tensors[t]
                )
                for t in ports
            ]
        )

    graph = file.table(
        "SubGraph",
        Name=file.builder.CreateString("main"),
        Tensors=file.tables([write_tensor(tensor) for tensor in tensors]),
        Inputs=indices(inputs),
        Outputs=indices(outputs),
        Operators=file.tables([write_operator(op) for op in operators]),
    )
    signature = file.table(
        "SignatureDef",
        SignatureKey=file.builder.CreateString(SIGNATURE),
        Inputs=named(inputs),
        Outputs=named(outputs),
    )
    model = file.table(
        "Model",
        Version=SCHEMA_VERSION,
        Description=file.builder.CreateString("npuc"),
        OperatorCodes=file.tables([write_code(*code) for code in codes]),
        Subgraphs=file.tables([graph]),
        Buffers=file.tables(buffers),
        SignatureDefs=file.tables([signature]),
    )
    file.builder.Finish(model, file_identifier=b"TFL3")
    return bytes(file.builder.Output())


class _File:
    """A flatbuffer under construction. Each method gives the offset of what it wrote."""

    def __init__(self, size: int) -> None:
        self.schema: Any = import_module("tflite")
        self.builder: Any = import_module("flatbuffers").Builder(size)

    def table(self, kind: str, **fields: float) -> int:
        getattr(self.schema, f"{kind}Start")(self.builder)
        for name, value in fields.items():
            getattr(self.schema, f"{kind}Add{name}")(self.builder, value)
        return self.builder.EndObject()

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def vector(self, values: Sequence[float], dtype: DTypeLike = np.int32) -> int:
        return self.builder.CreateNumpyVector(np.array(values, dtype))

    def aligned(self, data: NDArray[Any], dtype: DTypeLike) -> int:
        raw = data.astype(np.dtype(dtype).newbyteorder("<")).tobytes()
        self.builder.Prep(ALIGNMENT, len(raw))
        return self.builder.CreateByteVector(raw)
