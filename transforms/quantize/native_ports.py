"""Makes a model's inputs and outputs the INT8 tensors that its layers read and write."""

from collections import Counter
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.manifest import NpuStep, Port, Signature
from ...dialects.module import manifest_of, segments, set_manifest
from ...errors import Error
from ..nn import strides
from ..nn.parts import inverse
from .graph import own_ports


def channels_last(port: Port, stored: nn.Shape) -> Port:
    """The port of the host's tensor with axis 1 last, if the layers take that for the channels."""
    shape = port.tensor.shape
    if len(shape) < 3:
        return port
    axes = (0, *range(2, len(shape)), 1)
    split, order = (port.split, port.axes) if port.axes else (shape, tuple(range(len(shape))))
    view = strides.transposed(tuple(split[axis] for axis in order), inverse(order))
    moved = strides.permute(view, shape, axes)
    is_relabelled = moved == view and len(shape) == len(stored) == 4 and shape[3] != stored[3]
    if moved is None or not (len(moved) < len(view) or is_relabelled):
        return port
    sizes, order = strides.as_transposition(moved) if len(moved) > 1 else ((), ())
    return replace(
        port,
        tensor=replace(port.tensor, shape=tuple(shape[axis] for axis in axes)),
        split=tuple(sizes[axis] for axis in order),
        axes=inverse(order),
    )


def native_grids(module: ModuleOp) -> dict[Signature, nn.Quantization]:
    """Of the inputs and outputs that hold the layers' own codes."""
    grids = {port.tensor: nn.Tensor.of(x).quantization for port, x in own_ports(module)}
    return {tensor: grid for tensor, grid in grids.items() if grid and tensor.dtype == "int8"}


@dataclass(frozen=True)
class NativePorts(ModulePass):
    """Under the constraint `native_io`, gives the manifest INT8 inputs and outputs, channels last.

    They hold the codes of the segment's own arguments and results, whose types have the scales.
    Axis 1 goes last where the layers take it for the channels, and any other tensor keeps its
    shape. One that a host step or a second segment touches stays as it is.
    The segments do not change.
    """

    name = "nn-native-ports"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (nn.constraints_of(op).native_io and (manifest := manifest_of(op))):
            return
        types = {segment.sym_name.data: segment.function_type for segment in segments(op)}
        own = {tensor.name for tensor in (*manifest.inputs, *manifest.outputs)}
        ends = Counter(
            x if isinstance(x, str) else x.tensor.name
            for step in manifest.steps
            for x in (*step.inputs, *step.outputs)
        )
        changed: dict[str, Signature] = {}

        def native(port: Port, tensor: nn.Tensor) -> Port:
            if (name := port.tensor.name) not in own or ends[name] > 1:
                return port
            if not (tensor.dtype is DType.I8 and (grid := tensor.quantization)):
                raise Error(f"{name!r} is a float in the model, with no scale for --native-io")
            signature = replace(port.tensor, dtype="int8")
            codes = (1 / grid.scale,), (-grid.zero_point * grid.scale,)
            new = channels_last(Port(signature, port.split, port.axes, *codes), tensor.shape)
            changed[name] = new.tensor
            return new

        def converted(step: NpuStep) -> NpuStep:
            kind = types[step.segment]
            return replace(
                step,
                inputs=tuple(map(native, step.inputs, map(nn.Tensor.of, kind.inputs))),
                outputs=tuple(map(native, step.outputs, map(nn.Tensor.of, kind.outputs))),
            )

        steps = tuple(converted(s) if isinstance(s, NpuStep) else s for s in manifest.steps)
        inputs, outputs = (
            tuple(changed.get(tensor.name, tensor) for tensor in side)
            for side in (manifest.inputs, manifest.outputs)
        )
        set_manifest(op, replace(manifest, inputs=inputs, outputs=outputs, steps=steps))
