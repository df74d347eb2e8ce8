"""Notices inputs that are unlike those that a model was calibrated on."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf

from ..dialects.arithmetic import Array, DType, count_saturated
from ..dialects.manifest import Manifest, NpuStep, Port

TIMES_CALIBRATION = 10
LEAST_SHARE = 0.01
FEWEST_STEPS = 2  # pixels from 0 to 1 span one, where calibration had them up to 255
ADVICE = "check the preprocessing, or calibrate on data like these"


@dataclass
class _Tally:
    """What has come through a port, in unrounded INT8 codes."""

    port: Port
    values: int = 0
    saturated: int = 0
    low: float = inf
    high: float = -inf

    def add(self, x: Array) -> None:
        codes = self.port.to_device(x, (-1,), DType.F32)
        self.values += codes.size
        self.saturated += count_saturated(codes)
        self.low, self.high = min(self.low, codes.min()), max(self.high, codes.max())

    def complaints(self) -> Iterator[tuple[str, str]]:
        """Each with its kind."""
        name, expected = self.port.tensor.name, self.port.saturation or 0
        share = self.saturated / max(self.values, 1)
        if share > max(TIMES_CALIBRATION * expected, LEAST_SHARE):
            yield (
                "loud",
                (
                    f"{share:.1%} of the values of input {name!r} saturate, "
                    f"against {expected:.2%} in calibration"
                ),
            )
        elif 0 < (steps := self.high - self.low) < FEWEST_STEPS:
            yield (
                "quiet",
                f"the values of input {name!r} span only {steps:.2g} of its 255 INT8 steps",
            )


class SaturationWatch:
    """Warns of inputs that overrun their calibrated INT8 range, or all but vanish in it."""

    def __init__(self, manifest: Manifest) -> None:
        steps = (step for step in manifest.steps if isinstance(step, NpuStep))
        ports = (port for step in steps for port in step.inputs if port.saturation is not None)
        self._tallies = {port.tensor.name: _Tally(port) for port in ports}

    def observe(self, inputs: Mapping[str, Array]) -> None:
        """Takes the inputs of one pass."""
        for name in self._tallies.keys() & inputs.keys():
            self._tallies[name].add(inputs[name])

    def warn(self, said: set[tuple[str, str]]) -> None:
        """`said` gathers inputs and kinds of complaint, so that a stream hears each only once."""
        for name, tally in self._tallies.items():
            for kind, complaint in tally.complaints():
                if (name, kind) not in said:
                    said.add((name, kind))
                    warnings.warn(f"{complaint}; {ADVICE}", stacklevel=2)
