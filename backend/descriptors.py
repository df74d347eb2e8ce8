"""Checks that a loadable's descriptors agree with each other, so that its users can trust them."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects.manifest import HostStep, Manifest, NpuStep, check_manifest
from ..dialects.module import manifest_of, segments
from ..dialects.npu import Header, Memory, Placement, programs
from ..errors import Error
from ..limits import MAX_DRAM_BYTES
from ..targets import Target
from .messages import require

if TYPE_CHECKING:
    from ..dialects.nn import Tensor

Sides = Sequence[Sequence["Placement | Tensor"]]

FILE_READING_OPERATORS = ("EPContext", "PythonOp", "ATen")


def check_descriptors(
    target: Target, manifest: Manifest, headers: Sequence[Header], code: Sequence[Sequence[bytes]]
) -> None:
    by_name = {header.name: header for header in headers}
    require(len(by_name) == len(headers) == len(code), "each program needs a name of its own")
    for header, cores in zip(headers, code, strict=True):
        try:
            require(0 < len(cores) <= target.cores, f"it needs 1 to {target.cores} core(s)")
            _check_header(header, target)
        except Error as error:
            raise Error(f"program {header.name!r}: {error}") from None
    _check_steps(manifest, {header.name: (header.inputs, header.outputs) for header in headers})


def check_module(module: ModuleOp) -> None:
    """The same for the manifest of IR, at any stage."""
    from ..dialects.nn import Tensor  # running a loadable needs nothing else of that dialect

    if manifest := manifest_of(module):
        tensors: dict[str, Sides] = {
            op.header.name: (op.header.inputs, op.header.outputs) for op in programs(module)
        }
        for segment in segments(module):
            sides = (segment.function_type.inputs, segment.function_type.outputs)
            tensors[segment.sym_name.data] = [list(map(Tensor.of, side)) for side in sides]
        _check_steps(manifest, tensors)


def _check_steps(manifest: Manifest, tensors: Mapping[str, Sides]) -> None:
    """`tensors` has the arguments and the results of each segment."""
    for step in manifest.steps:
        if isinstance(step, HostStep):
            _check_host_model(step.model)
        else:
            require(step.segment in tensors, f"there is no program {step.segment!r}")
            _check_ports(step, tensors[step.segment])
    check_manifest(manifest)


def region_bytes(header: Header) -> dict[Memory, int]:
    """The size of each of a program's DRAM regions."""
    return {
        Memory.CONSTANTS: len(header.constants),
        Memory.ARENA: header.arena_bytes,
        Memory.INPUT: header.input_bytes,
        Memory.OUTPUT: header.output_bytes,
    }


def _check_header(header: Header, target: Target) -> None:
    sizes, limit = region_bytes(header), min(MAX_DRAM_BYTES, 1 << target.dram.address_bits)
    require(min(sizes.values()) >= 0, "a DRAM region has a negative size")
    total = sum(sizes.values())
    require(total <= limit, f"it needs {total:,} bytes of DRAM; the limit is {limit:,}")
    require(header.layers, "it needs at least one layer")
    for layer in header.layers:
        require(min(layer.macs, layer.least_bytes) >= 0, "a layer has a negative count")
    for memory, tensors in ((Memory.INPUT, header.inputs), (Memory.OUTPUT, header.outputs)):
        for index, tensor in enumerate(tensors):
            require(
                _lies_in(tensor, memory, sizes[memory]),
                f"{memory} {index} must have rank 4, three strides, and lie in the {memory} region",
            )
        content = sum(prod(tensor.shape) * tensor.dtype.bytes for tensor in tensors)
        require(content <= sizes[memory], f"its {memory}s overlap")


def _lies_in(tensor: Placement, memory: Memory, size: int) -> bool:
    operand, shape = tensor.operand, tensor.shape
    if (operand.memory, len(shape), len(operand.strides)) != (memory, 4, 3):
        return False
    pixel_axes = zip(shape[:-1], operand.strides, strict=True)
    last_pixel = sum((count - 1) * stride for count, stride in pixel_axes)
    return (
        not (operand.window or operand.register)
        and min(shape) > 0
        and min(operand.address, *operand.strides) >= 0
        and operand.address + last_pixel + shape[-1] * tensor.dtype.bytes <= size
    )


def _check_ports(step: NpuStep, sides: Sides) -> None:
    for ports, tensors in zip((step.inputs, step.outputs), sides, strict=True):
        as_many = len(ports) == len(tensors)
        require(as_many, f"program {step.segment!r} has other tensors than ports")
        for port, tensor in zip(ports, tensors, strict=True):
            fits = prod(port.tensor.shape) == prod(tensor.shape)
            require(fits, f"the port of {port.tensor.name!r} does not fit its tensor")


def _check_host_model(model: bytes) -> None:
    """onnxruntime must find all that it needs in the model itself."""
    # Few loadables have a host step, and importing onnx takes longer than loading one.
    from google.protobuf.message import DecodeError
    from onnx import ModelProto, NodeProto, TensorProto

    try:
        proto = ModelProto.FromString(model)
    except (DecodeError, UnicodeDecodeError):
        raise Error("a host step is not an ONNX model") from None
    # onnxruntime would take a model with this mark for one in its own format, which is not checked.
    require(proto.HasField("graph") and model[4:8] != b"ORTM", "a host step is not an ONNX model")
    for part in _messages(proto):
        if isinstance(part, TensorProto):
            outside = part.external_data or part.data_location != TensorProto.DEFAULT
            require(not outside, "a host step refers to an external file")
        elif isinstance(part, NodeProto):
            loads = part.op_type in FILE_READING_OPERATORS
            require(not loads, f"a host step has a {part.op_type!r} node, which loads other code")


def _messages(message: Any) -> Iterator[Any]:
    """A protobuf message, and all those within it."""
    yield message
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(part)
