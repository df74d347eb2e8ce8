"""Joins the manifest's ports with the types of the segments.

While a segment has tensor types, its ports convert to and from real values, and the types say how
those are stored. The host does both in one step.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from ..manifest import Manifest, NpuStep, Port
from ..module import manifest_of, segments
from .tensors import Tensor


def stored_port(port: Port, tensor: Tensor) -> Port:
    """The port that converts to and from stored values."""
    if not (tensor.quantization and tensor.dtype.is_integer):
        return port
    scale = np.array(port.scale) * tensor.rescale.multiplier
    offset = np.array(port.offset) / tensor.rescale.multiplier + tensor.rescale.zero_point
    # Where the host holds the same codes, only float32's rounding keeps these from being whole.
    scale = np.where(np.abs(scale - 1) < 1e-6, 1, scale)
    offset = np.where(np.abs(offset - np.rint(offset)) < 1e-4, np.rint(offset), offset)
    return replace(port, scale=tuple(scale.tolist()), offset=tuple(offset.tolist()))


def stored_manifest(
    module: ModuleOp, convert: Callable[[Port, Tensor], Port] = stored_port
) -> Manifest | None:
    """The manifest whose ports convert to and from stored values."""
    types = {segment.sym_name.data: segment.function_type for segment in segments(module)}

    def ports(old: Sequence[Port], kinds: Sequence[Attribute]) -> tuple[Port, ...]:
        return tuple(map(convert, old, map(Tensor.of, kinds)))

    def converted(step: NpuStep) -> NpuStep:
        inputs, outputs = types[step.segment].inputs.data, types[step.segment].outputs.data
        return replace(
            step, inputs=ports(step.inputs, inputs), outputs=ports(step.outputs, outputs)
        )

    if not (manifest := manifest_of(module)):
        return None
    steps = (
        converted(s) if isinstance(s, NpuStep) and s.segment in types else s for s in manifest.steps
    )
    return replace(manifest, steps=tuple(steps))
