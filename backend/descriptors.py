"""Checks that a loadable's descriptors agree with each other, so that its users can trust them."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from ..dialects.manifest import HostStep, Manifest, NpuStep, Port, Signature
from ..dialects.npu import Header, Memory, Placement
from ..errors import Error
from ..limits import MAX_DRAM_BYTES
from ..targets import Target
from .messages import require

MAX_RANK = 32
NUMBER_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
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
    _check_manifest(manifest, by_name)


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


def _check_manifest(manifest: Manifest, headers: dict[str, Header]) -> None:
    image = manifest.image
    require(1 <= manifest.batch <= MAX_DRAM_BYTES, f"a batch of {manifest.batch} is out of range")
    require(image.mean and image.std and all(image.std), "images need a mean and a non-zero std")
    for tensor in (*manifest.inputs, *manifest.outputs):
        _check_signature(tensor)
    known: dict[str, Signature | None] = {tensor.name: tensor for tensor in manifest.inputs}
    require(len(known) == len(manifest.inputs), "two inputs have one name")

    def use(name: str, tensor: Signature | None = None) -> None:
        require(name in known, f"tensor {name!r} is used before any step makes it")
        if tensor and (made := known[name]) and -1 not in (*tensor.shape, *made.shape):
            require(prod(tensor.shape) == prod(made.shape), f"tensor {name!r} has two sizes")

    for step in manifest.steps:
        if isinstance(step, HostStep):
            require(step.batch in (1, manifest.batch), "a host step has a batch of its own")
            _check_host_model(step.model)
            for name in step.inputs:
                use(name)
            known |= dict.fromkeys(step.outputs)
        else:
            require(step.segment in headers, f"there is no program {step.segment!r}")
            _check_ports(step, headers[step.segment])
            for port in step.inputs:
                use(port.tensor.name, port.tensor)
            known |= {port.tensor.name: port.tensor for port in step.outputs}
    for tensor in manifest.outputs:
        use(tensor.name, tensor)


def _check_signature(tensor: Signature) -> None:
    name, shape = repr(tensor.name), tensor.shape
    require(tensor.dtype in {"object", *NUMBER_TYPES}, f"tensor {name} has an unknown type")
    require(
        len(shape) <= MAX_RANK
        and min(shape, default=0) >= -1
        and prod(max(size, 1) for size in shape) <= MAX_DRAM_BYTES,
        f"tensor {name} has an impossible shape",
    )


def _check_ports(step: NpuStep, header: Header) -> None:
    for ports, tensors in ((step.inputs, header.inputs), (step.outputs, header.outputs)):
        as_many = len(ports) == len(tensors)
        require(as_many, f"program {header.name!r} has other tensors than ports")
        for port, tensor in zip(ports, tensors, strict=True):
            _check_signature(port.tensor)
            name = port.tensor.name
            require(_fits(port, tensor), f"the port of {name!r} does not fit its tensor")


def _fits(port: Port, tensor: Placement) -> bool:
    shape, size = port.tensor.shape, prod(tensor.shape)
    if not (0 <= port.axis < max(len(shape), 1) and len(port.split) <= MAX_RANK):
        return False
    channels = shape[port.axis] if shape else 1
    permutes = sorted(port.axes) == list(range(len(port.split))) and prod(port.split) == size
    return (
        port.tensor.dtype in NUMBER_TYPES
        and min((*shape, *port.split), default=1) > 0
        and prod(shape) == size
        and (permutes or not port.axes)
        and {len(port.scale), len(port.offset)} <= {1, channels}
        and all(port.scale)
    )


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
