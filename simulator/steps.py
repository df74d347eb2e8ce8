"""Walks a manifest: host steps, and NPU segments between their ports."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ..dialects.arithmetic import FP16_HOLDS, Array, DType
from ..dialects.manifest import HostStep, Manifest, NpuStep, Port
from ..errors import Error
from .host import run_host_step

Tensors = Mapping[str, Array]
Form = tuple[tuple[int, ...], DType]  # the shape and type that a segment takes in one pass


class Segment(NamedTuple):
    """A segment at any stage. `run` takes and gives arrays with a leading axis of passes."""

    inputs: Sequence[Form]
    run: Callable[[Sequence[Array]], Sequence[Array]]


def run_manifest(
    manifest: Manifest, segments: Mapping[str, Segment], passes: Sequence[Tensors]
) -> list[dict[str, Array]]:
    """The model's outputs for the inputs of each pass. A state that is not given is zero."""
    known = [manifest.first_states() | dict(inputs) for inputs in passes]
    for step in manifest.steps:
        for tensors, results in zip(known, run_step(step, segments, known), strict=True):
            tensors |= results
    return [{output.name: tensors[output.name] for output in manifest.outputs} for tensors in known]


def run_stream(
    manifest: Manifest, segments: Mapping[str, Segment], passes: Iterable[Tensors]
) -> Iterator[dict[str, Array]]:
    """The outputs of one pass after another, each of which takes the states of the last."""
    states: dict[str, Array] = {}
    for inputs in passes:
        (outputs,) = run_manifest(manifest, segments, [states | dict(inputs)])
        states = manifest.states_after(outputs)
        yield outputs


def run_step(
    step: NpuStep | HostStep, segments: Mapping[str, Segment], passes: Sequence[Tensors]
) -> list[dict[str, Array]]:
    """The tensors that one step adds to those of each pass."""
    if isinstance(step, HostStep):
        return [run_host_step(step, tensors) for tensors in passes]
    segment = segments.get(step.segment)
    if not segment or len(segment.inputs) != len(step.inputs):
        raise Error(f"there is no segment {step.segment!r} with {len(step.inputs)} arguments")
    results = segment.run(to_arguments(step, segment.inputs, passes))
    return from_results(step, results, len(passes))


def to_arguments(step: NpuStep, forms: Sequence[Form], passes: Sequence[Tensors]) -> list[Array]:
    """The host's work before a segment."""
    arguments = [
        np.stack([port.to_device(_tensor_for(port, tensors), *form) for tensors in passes])
        for port, form in zip(step.inputs, forms, strict=True)
    ]
    for port, values in zip(step.inputs, arguments, strict=True):
        _warn_of_overflow(port.tensor.name, values, passes)
        if values.dtype == np.float16 and not (np.abs(values) >= FP16_HOLDS[0]).any():
            _warn_of_underflow(port, passes)
    return arguments


def from_results(
    step: NpuStep, results: Sequence[Array], pass_count: int
) -> list[dict[str, Array]]:
    """The host's work after a segment. One with no arguments runs once for all passes."""
    outputs = list(zip(step.outputs, results, strict=True))
    return [
        {port.tensor.name: port.to_host(values[index % len(values)]) for port, values in outputs}
        for index in range(pass_count)
    ]


def _tensor_for(port: Port, tensors: Tensors) -> Array:
    """A host step's result can have a size that depends on the data."""
    name, shape = port.tensor.name, port.tensor.shape
    values = np.asarray(tensors[name])
    if values.size != prod(shape) or values.dtype.kind not in "biuf":
        raise Error(
            f"tensor {name!r} is {values.dtype} {list(values.shape)}, but the NPU program "
            f"was compiled for {port.tensor.dtype} {list(shape)}"
        )
    return values.reshape(shape)


def _warn_of_overflow(name: str, converted: Array, passes: Sequence[Tensors]) -> None:
    if converted.dtype == np.int8 and any(np.isinf(tensors[name]).any() for tensors in passes):
        message = f"{name!r} holds infinity, which saturates in INT8; calibrate on such samples"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    infinities = np.isinf(converted).sum() if converted.dtype == np.float16 else 0
    if infinities and infinities > sum(np.isinf(tensors[name]).sum() for tensors in passes):
        message = f"FP16 overflow in {name!r}: it enters the NPU with values beyond 65504"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _warn_of_underflow(port: Port, passes: Sequence[Tensors]) -> None:
    name, least = port.tensor.name, FP16_HOLDS[0]
    unrounded = (port.to_device(_tensor_for(port, x), (-1,), DType.F32) for x in passes)
    if 0 < max(float(np.abs(values).max()) for values in unrounded) < least:
        message = f"FP16 underflow in {name!r}: it enters the NPU with no value over {least:.1g}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
