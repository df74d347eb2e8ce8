"""How a model's tensors travel between the host and the NPU segments.

The manifest is a module attribute from import on, and goes into the loadable as it is. Each NPU
step names a segment of the module: a `func.func` in `nn` and `tile`, an `npu.program` at the end.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ..errors import Error
from ..limits import MAX_DRAM_BYTES
from .arithmetic import Array, DType, canonical, convert

MAX_RANK = 32
NUMBER_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class Signature:
    """A model's input or output, for one pass. `dtype` is NumPy's name; -1 is a varying size."""

    name: str
    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Port:
    """The host's free work on one tensor that enters or leaves a segment.

    On the way in, the host's tensor is reshaped to `split`, transposed by `axes`, and reshaped to
    the segment's own shape. Its values become `x / scale + offset`, rounded to the segment's
    element type. `scale` and `offset` have one value, or one for each position along `axis` of the
    host's tensor. On the way out, all this is undone.
    """

    tensor: Signature
    split: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    scale: tuple[float, ...] = (1.0,)
    offset: tuple[float, ...] = (0.0,)
    axis: int = 0
    saturation: float | None = None  # the share of calibration values beyond an input's range

    def _affine(self) -> tuple[Array, Array]:
        shape = (-1,) + (1,) * (len(self.tensor.shape) - 1 - self.axis)
        scale, offset = (np.array(v, np.float32).reshape(shape) for v in (self.scale, self.offset))
        return scale, offset

    def to_device(self, x: Array, shape: tuple[int, ...], dtype: DType) -> Array:
        scale, offset = self._affine()
        # As in QuantizeLinear, the whole part of the offset is added after rounding.
        whole = np.rint(offset) if dtype.is_integer else np.zeros_like(offset)
        values = x.astype(np.float32) / scale + (offset - whole)
        values = convert(np.rint(values) + whole if dtype.is_integer else values, dtype)
        if self.axes:
            values = values.reshape(self.split).transpose(self.axes)
        return values.reshape(shape)

    def to_host(self, values: Array) -> Array:
        if self.axes:
            permuted = values.reshape([self.split[axis] for axis in self.axes])
            values = permuted.transpose(np.argsort(self.axes))
        scale, offset = self._affine()
        real = (values.reshape(self.tensor.shape).astype(np.float32) - offset) * scale
        dtype = np.dtype(self.tensor.dtype)
        if dtype.kind in "iu":
            return _saturated(real, dtype).reshape(self.tensor.shape)
        with np.errstate(over="ignore"):
            return canonical(real).astype(dtype).reshape(self.tensor.shape)


def _saturated(real: Array, dtype: np.dtype[Any]) -> Array:
    """NaN is 0. No float is the largest of a wide integer type, so clipping would overflow it."""
    limits, rounded = np.iinfo(dtype), np.rint(real)
    is_over = rounded >= np.float32(limits.max)
    fitting = np.where(is_over | np.isnan(rounded), 0, rounded.clip(min=limits.min))
    return np.where(is_over, dtype.type(limits.max), fitting.astype(dtype))


@dataclass(frozen=True)
class NpuStep:
    """Runs `segment`, with a port for each of its arguments and results."""

    segment: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


@dataclass(frozen=True)
class HostNode:
    node: str
    op_type: str
    reason: str


@dataclass(frozen=True)
class HostStep:
    """Runs a self-contained ONNX `model` on the host. `nodes` are those that the report lists.

    The model takes one sample. It runs `batch` times, on equal parts of axis 0 of its tensors.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: tuple[HostNode, ...]
    model: bytes
    batch: int = 1


@dataclass(frozen=True)
class ImageFormat:
    """How photos become inputs: `(pixel - mean) / std`, in 0..255 units."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False


@dataclass(frozen=True)
class State:
    """An `input` that starts as zeros, and in each later pass is the last one's `output`."""

    input: str
    output: str


@dataclass(frozen=True)
class FixedInput:
    """An input of the original model that was made a constant, with its little-endian bytes."""

    tensor: Signature
    content: bytes

    @property
    def array(self) -> Array:
        return np.frombuffer(self.content, self.tensor.dtype).reshape(self.tensor.shape)


@dataclass(frozen=True)
class Manifest:
    """`steps` are in an order that runs. One pass takes `batch` samples, and all its `inputs`."""

    inputs: tuple[Signature, ...]
    outputs: tuple[Signature, ...]
    steps: tuple[NpuStep | HostStep, ...]
    batch: int = 1
    image: ImageFormat = ImageFormat()
    states: tuple[State, ...] = ()
    fixed: tuple[FixedInput, ...] = ()

    @property
    def given_inputs(self) -> list[Signature]:
        """Those that the user gives."""
        return [x for x in self.inputs if all(x.name != state.input for state in self.states)]

    def first_states(self) -> dict[str, Array]:
        states = (x for x in self.inputs if x not in self.given_inputs)
        return {x.name: np.zeros(x.shape, x.dtype) for x in states}

    def states_after(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {state.input: outputs[state.output] for state in self.states}

    @property
    def host_nodes(self) -> list[HostNode]:
        return [node for step in self.steps if isinstance(step, HostStep) for node in step.nodes]


def check_manifest(manifest: Manifest) -> None:
    """Refuses a manifest that contradicts itself. Its ports are not held against the segments."""
    image, batch = manifest.image, manifest.batch
    _require(1 <= batch <= MAX_DRAM_BYTES, f"a batch of {batch} is out of range")
    _require(
        {len(image.mean), len(image.std)} <= {1, 3} and all(image.std),
        "images need a mean and a non-zero std, of one value or three",
    )
    for tensor in (*manifest.inputs, *manifest.outputs):
        _check_signature(tensor)
    for tensor in manifest.inputs:
        name, shape = repr(tensor.name), tensor.shape
        is_fixed = -1 not in shape and tensor.dtype in NUMBER_TYPES
        _require(is_fixed, f"input {name} needs a fixed shape and a type of numbers")
        _require(
            (rows := shape[0] if shape else 1) and rows % batch == 0,
            f"input {name} has shape {list(shape)}, which cannot hold a batch of {batch}",
        )
    for entry in manifest.fixed:
        _check_signature(tensor := entry.tensor)
        is_whole = tensor.dtype in NUMBER_TYPES and -1 not in tensor.shape
        _require(
            is_whole and prod(tensor.shape) * np.dtype(tensor.dtype).itemsize == len(entry.content),
            f"the value of input {tensor.name!r} does not fit it",
        )
    _check_states(manifest)
    _check_steps(manifest)


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise Error(rule)


def _check_states(manifest: Manifest) -> None:
    inputs, outputs = ({x.name: x for x in side} for side in (manifest.inputs, manifest.outputs))
    for state in manifest.states:
        for role, name, known in (
            ("input", state.input, inputs),
            ("output", state.output, outputs),
        ):
            listed = ", ".join(map(repr, known))
            _require(name in known, f"has no {role} {name!r} for --state, only {listed}")
        taken, given = inputs[state.input], outputs[state.output]
        _require(
            (taken.shape, taken.dtype) == (given.shape, given.dtype),
            "--state needs an input and an output of one type and shape, but "
            + " and ".join(f"{x.name!r} is {x.dtype} {list(x.shape)}" for x in (taken, given)),
        )
    if manifest.states:
        _require(manifest.given_inputs, "--state leaves no input whose samples make the stream")
        _require(
            manifest.batch == 1,
            "--batch would run samples at once, and with --state each waits for the last; "
            "for several streams, give the model's own batch axis a size with --input-shape",
        )


def _check_steps(manifest: Manifest) -> None:
    known: dict[str, Signature | None] = {tensor.name: tensor for tensor in manifest.inputs}
    _require(len(known) == len(manifest.inputs), "two inputs have one name")

    def use(name: str, tensor: Signature | None = None) -> None:
        _require(name in known, f"tensor {name!r} is used before any step makes it")
        if tensor and (made := known[name]) and -1 not in (*tensor.shape, *made.shape):
            _require(prod(tensor.shape) == prod(made.shape), f"tensor {name!r} has two sizes")

    for step in manifest.steps:
        if isinstance(step, HostStep):
            _require(step.batch in (1, manifest.batch), "a host step has a batch of its own")
            for name in step.inputs:
                use(name)
            known |= dict.fromkeys(step.outputs)
        else:
            for port in (*step.inputs, *step.outputs):
                _check_signature(port.tensor)
                _require(_fits(port), f"the port of {port.tensor.name!r} does not fit its tensor")
            for port in step.inputs:
                use(port.tensor.name, port.tensor)
            known |= {port.tensor.name: port.tensor for port in step.outputs}
    for tensor in manifest.outputs:
        use(tensor.name, tensor)


def _check_signature(tensor: Signature) -> None:
    name, shape = repr(tensor.name), tensor.shape
    _require(tensor.dtype in {"object", *NUMBER_TYPES}, f"tensor {name} has an unknown type")
    _require(
        len(shape) <= MAX_RANK
        and min(shape, default=0) >= -1
        and prod(max(size, 1) for size in shape) <= MAX_DRAM_BYTES,
        f"tensor {name} has an impossible shape",
    )


def _fits(port: Port) -> bool:
    shape = port.tensor.shape
    if not (0 <= port.axis < max(len(shape), 1) and len(port.split) <= MAX_RANK):
        return False
    channels = shape[port.axis] if shape else 1
    permutes = sorted(port.axes) == list(range(len(port.split))) and prod(port.split) == prod(shape)
    return (
        port.tensor.dtype in NUMBER_TYPES
        and min((*shape, *port.split), default=1) > 0
        and (permutes or not port.axes)
        and {len(port.scale), len(port.offset)} <= {1, channels}
        and all(port.scale)
    )
