"""Notices inputs that are unlike those that a model was calibrated on."""

import warnings
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ..dialects.arithmetic import Array, DType
from ..dialects.manifest import Manifest, NpuStep

TIMES_CALIBRATION = 10
LEAST_SHARE = 0.01


class SaturationWatch:
    """Counts the input values that lie beyond their calibrated INT8 range."""

    def __init__(self, manifest: Manifest) -> None:
        steps = (step for step in manifest.steps if isinstance(step, NpuStep))
        self._ports = {
            p.tensor.name: p for s in steps for p in s.inputs if p.saturation is not None
        }
        self._seen, self._saturated = Counter[str](), Counter[str]()

    def observe(self, inputs: Mapping[str, Array]) -> None:
        """Takes the inputs of one pass."""
        for name in self._ports.keys() & inputs.keys():
            codes = self._ports[name].to_device(inputs[name], (-1,), DType.F32)
            self._seen[name] += codes.size
            self._saturated[name] += int(np.count_nonzero(np.abs(codes + 0.5) > 128.5))

    def warn(self) -> None:
        for name, seen in sorted(self._seen.items()):
            share, expected = self._saturated[name] / seen, self._ports[name].saturation or 0
            if share > max(TIMES_CALIBRATION * expected, LEAST_SHARE):
                warnings.warn(
                    f"{share:.1%} of the values of input {name!r} saturate, against {expected:.2%} "
                    "in calibration; check the preprocessing, or calibrate on data like these",
                    stacklevel=2,
                )
