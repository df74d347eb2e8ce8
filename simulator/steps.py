"""Walks a manifest: host steps, and NPU segments between their ports."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..dialects.arithmetic import Array, DType
from ..dialects.manifest import HostStep, Manifest, NpuStep
from ..errors import Error
from .host import run_host_step

Tensors = Mapping[str, Array]


class Segment(NamedTuple):
    """A segment at any stage. `run` takes and gives arrays with a leading axis of passes."""

    inputs: Sequence[tuple[tuple[int, ...], DType]]
    run: Callable[[Sequence[Array]], Sequence[Array]]


def run_manifest(
    manifest: Manifest, segments: Mapping[str, Segment], passes: Sequence[Tensors]
) -> list[dict[str, Array]]:
    """The model's outputs for the inputs of each pass."""
    known = [dict(inputs) for inputs in passes]
    for step in manifest.steps:
        for tensors, results in zip(known, run_step(step, segments, known), strict=True):
            tensors |= results
    return [{output.name: tensors[output.name] for output in manifest.outputs} for tensors in known]


def run_step(
    step: NpuStep | HostStep, segments: Mapping[str, Segment], passes: Sequence[Tensors]
) -> list[dict[str, Array]]:
    """The tensors that one step adds to those of each pass."""
    if isinstance(step, HostStep):
        return [run_host_step(step, tensors) for tensors in passes]
    segment = segments.get(step.segment)
    if not segment or len(segment.inputs) != len(step.inputs):
        raise Error(f"there is no segment {step.segment!r} with {len(step.inputs)} arguments")
    arguments = [
        np.stack([port.to_device(tensors[port.tensor.name], *form) for tensors in passes])
        for port, form in zip(step.inputs, segment.inputs, strict=True)
    ]
    for port, values in zip(step.inputs, arguments, strict=True):
        _warn_of_overflow(port.tensor.name, values, passes)
    results = list(zip(step.outputs, segment.run(arguments), strict=True))
    return [
        # A segment with no arguments runs once for all passes.
        {port.tensor.name: port.to_host(values[index % len(values)]) for port, values in results}
        for index in range(len(passes))
    ]


def _warn_of_overflow(name: str, converted: Array, passes: Sequence[Tensors]) -> None:
    infinities = np.isinf(converted).sum() if converted.dtype == np.float16 else 0
    if infinities and infinities > sum(np.isinf(tensors[name]).sum() for tensors in passes):
        message = f"FP16 overflow in {name!r}: it enters the NPU with values beyond 65504"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
