"""Reads an ONNX file with its external weights, or a TFLite file, and says what any other is."""

import os
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ..dialects.host import stored_tensors
from ..dialects.metadata import ModelMetadata
from ..errors import Error
from .functions import check_node_count
from .signature import Shapes

# What people pass for a model: the bytes that it starts with, and the way out.
_OTHER_FORMATS = [
    (b"version https://git-lfs", "is a Git LFS pointer, not a model; run `git lfs pull`"),
    (b"PK\x03\x04", "is a zip archive, such as a PyTorch checkpoint; export it to ONNX first"),
]


def read_model(
    source: Path | onnx.ModelProto,
    shapes: Shapes | None = None,
    fixed: Mapping[str, ArrayLike] | None = None,
    cut: Sequence[str] | None = None,
) -> onnx.ModelProto:
    """A model that holds all its weights. That of a TFLite file is for these inputs and outputs."""
    model = _parse(source, shapes or {}, fixed or {}, cut) if isinstance(source, Path) else source
    if not model.graph.output or not model.opset_import:
        raise Error("has no outputs or no opset: it is truncated, or not an ONNX model")
    check_node_count(len(model.graph.node))
    for tensor in stored_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            if not isinstance(source, Path):
                raise Error("its external weights are not loaded; pass the model's path instead")
            _load_external(tensor, source.parent)
    return model


def metadata_of(model: onnx.ModelProto) -> ModelMetadata:
    def text(value: str | bytes) -> str:  # protobuf gives bytes for a string that is not UTF-8
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return ModelMetadata(
        text(model.producer_name),
        text(model.graph.name),
        text(model.graph.doc_string),
        text(model.domain),
        text(model.doc_string),
        model.model_version if model.HasField("model_version") else ModelMetadata.version,
        {text(entry.key): text(entry.value) for entry in model.metadata_props},
    )


def _parse(
    path: Path, shapes: Shapes, fixed: Mapping[str, ArrayLike], cut: Sequence[str] | None
) -> onnx.ModelProto:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot be read: {error.strerror}") from None
    for magic, message in _OTHER_FORMATS:
        if data.startswith(magic):
            raise Error(message)
    if data.startswith(b"TFL3", 4):
        from .tflite import as_onnx

        return as_onnx(data, shapes, fixed, cut)
    if path.suffix.lower() == ".tflite":
        raise Error("is truncated, or not a TFLite model; export or download it again")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError:
        raise Error("is truncated, or not an ONNX model; export or download it again") from None


def _load_external(tensor: onnx.TensorProto, folder: Path) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    weights = f"its external weights {location!r}"
    try:
        # Only the name is the model's doing. Links are the user's, as in Hugging Face's cache.
        path = Path(os.path.normpath(folder.resolve() / location))
        if not path.is_relative_to(folder.resolve()):
            raise Error(f"{weights} lie outside its folder; copy them beside the model")
        if not path.is_file():
            raise Error(f"{weights} are missing; put them beside the model")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", 0)) or _stored_bytes(tensor)
        if not 0 <= offset <= offset + length <= size:
            raise Error(f"{weights} are truncated, or a Git LFS pointer; download them again")
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except (OSError, ValueError, KeyError) as error:
        raise Error(f"{weights} cannot be read: {error}") from None
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _stored_bytes(tensor: onnx.TensorProto) -> int:
    """Types narrower than a byte are packed: eight values take as many bytes as one has bits."""
    eight = np.zeros(8, helper.tensor_dtype_to_np_dtype(tensor.data_type))
    return -(-prod(tensor.dims) * len(numpy_helper.from_array(eight).raw_data) // 8)
