"""What one pass of a model with states leaves for the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..dialects.arithmetic import Array
from ..dialects.manifest import Manifest, NpuStep
from ..dialects.npu import Header

Stored = dict[str, Sequence[Array]]  # by segment: the outputs that stay on the device, as they lie


@dataclass(frozen=True)
class Carried:
    states: Mapping[str, Array]
    stored: Stored = field(default_factory=Stored)


def kept_count(manifest: Manifest, step: NpuStep, header: Header) -> int:
    """How many of a program's first outputs can be its next inputs, just as they lie in DRAM."""
    pairs = {(state.input, state.output) for state in manifest.states}
    sides = zip(step.inputs, step.outputs, header.inputs, header.outputs, strict=False)
    count = 0
    for taken, given, source, result in sides:
        if (
            (taken.tensor.name, given.tensor.name) not in pairs
            or replace(given, tensor=taken.tensor, saturation=taken.saturation) != taken
            or replace(result, operand=result.operand._replace(memory=source.operand.memory))
            != source
        ):
            break
        count += 1
    return count
