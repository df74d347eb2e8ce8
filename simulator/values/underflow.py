"""Notices the layers whose results are all too small for FP16."""

import warnings
from collections import defaultdict

import numpy as np

from ...dialects import npu
from ...dialects.arithmetic import FP16_HOLDS, Array, DType
from ..faults import layer_name

MAGNITUDE = 0x7FFF  # these bits of an FP16 value are in the order of its size
LEAST_BITS = int(np.float16(FP16_HOLDS[0]).view(np.uint16))


class UnderflowWatch:
    """Give `note` to NumPy, to call on underflow. Small values beside large ones do no harm.

    Those of earlier passes count too, so a stream's quiet frames are judged as a batch's are.
    """

    def __init__(self, header: npu.Header) -> None:
        self._header, self._noted = header, False
        self._peaks = defaultdict[int, int](int)
        self._lossy: set[int] = set()

    def note(self, *_: object) -> None:
        self._noted = True

    def observe(self, layer: int, instruction: npu.Instruction, result: Array) -> None:
        """Takes the bytes that an instruction has just computed."""
        noted, self._noted = self._noted, False
        rounds = isinstance(instruction, npu.Drain | npu.Pool | npu.Lrn | npu.Vector)
        if rounds and instruction.dtype is DType.F16 and self._peaks[layer] < LEAST_BITS:
            peak = int((result.view(np.uint16) & MAGNITUDE).max(initial=0))
            self._peaks[layer] = max(self._peaks[layer], peak)
            self._lossy.update([layer] * noted)

    def warn(self) -> None:
        lossy, self._lossy = self._lossy, set()
        for layer in sorted(k for k in lossy if self._peaks[k] < LEAST_BITS)[:1]:
            warnings.warn(
                f"FP16 underflow in layer {layer_name(self._header, layer)!r}: all its values are "
                f"under {FP16_HOLDS[0]:.1g}, so results may be wrong. Check the scale of the "
                "input, or calibrate on such inputs.",
                RuntimeWarning,
                stacklevel=1,
            )
