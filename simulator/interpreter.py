"""Runs a whole module, at any stage: its host steps, its ports and its segments."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp

from ..dialects.arithmetic import Array
from ..dialects.manifest import HostStep
from ..dialects.module import manifest_of, segments
from ..dialects.nn import Tensor
from .host import run_host_step
from .nn_interpreter import Observer, run_nn


def interpret(
    module: ModuleOp, inputs: Mapping[str, Array], observe: Observer | None = None
) -> dict[str, Array]:
    """The model's outputs for one pass. `observe` sees each `nn` op."""
    manifest = manifest_of(module)
    assert manifest
    by_name = {segment.sym_name.data: segment for segment in segments(module)}
    tensors = dict(inputs)
    for step in manifest.steps:
        if isinstance(step, HostStep):
            tensors |= run_host_step(step, tensors)
            continue
        segment = by_name[step.segment]
        types = [Tensor.of(argument) for argument in segment.body.block.args]
        arguments = [
            port.to_device(tensors[port.tensor.name], tensor.shape, tensor.dtype)
            for port, tensor in zip(step.inputs, types, strict=True)
        ]
        for port, values in zip(step.outputs, run_nn(segment, arguments, observe), strict=True):
            tensors[port.tensor.name] = port.to_host(values)
    return {output.name: tensors[output.name] for output in manifest.outputs}
