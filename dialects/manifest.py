"""How a model's tensors travel between the host and the NPU segments.

The manifest is a module attribute from import on, and goes into the loadable as it is. Each NPU
step names a segment of the module: a `func.func` in `nn` and `tile`, an `npu.program` at the end.
"""

from dataclasses import dataclass

import numpy as np

from .arithmetic import Array, DType, convert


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
            real = np.rint(real).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        with np.errstate(over="ignore"):
            return real.astype(dtype).reshape(self.tensor.shape)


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
class Manifest:
    """`steps` are in an order that runs. One pass takes `batch` samples."""

    inputs: tuple[Signature, ...]
    outputs: tuple[Signature, ...]
    steps: tuple[NpuStep | HostStep, ...]
    batch: int = 1
    image: ImageFormat = ImageFormat()

    @property
    def host_nodes(self) -> list[HostNode]:
        return [node for step in self.steps if isinstance(step, HostStep) for node in step.nodes]
