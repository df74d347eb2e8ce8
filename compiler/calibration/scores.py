"""Finds the attention scores that INT8 can hold, at half the work for their softmax.

Only the scores near a row's peak have any weight. So their range goes from a little below the
lowest peak to a little above the highest, and all that lies lower may saturate.
"""

from collections.abc import Iterator, Mapping
from math import inf, log

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects.arithmetic import Array
from ...dialects.nn.rewriting import constant_of
from ...transforms.nn.defer_softmax import ABSORBING, scores_of
from ...transforms.quantize.demands import POWERS
from ...transforms.quantize.encoding import attentions
from .ranges import Limits

REACH = log(2 / POWERS.scale)  # below its peak, from where a score's exponential rounds to 0
MARGINS = (REACH, REACH / 2)  # for unseen peaks; a low one would give saturated scores a weight
WIDEST = 32  # at steps of an eighth, rounding changes an exponential by 3.6% RMS


class Peaks:
    """The lowest and highest peak of the rows of each softmax, once it has seen some passes."""

    def __init__(self, module: ModuleOp) -> None:
        self._operands: dict[SSAValue, list[SSAValue]] = {
            op.result: scores_of(op) for op in attentions(module)
        }
        self._latest = {x: constant_of(x) for found in self._operands.values() for x in found}
        self._peaks = dict.fromkeys(self._operands, (inf, -inf))

    @property
    def tensors(self) -> set[SSAValue]:
        """Those that it must see whole."""
        return {*self._operands, *self._latest}

    def see(self, value: SSAValue, values: Array) -> None:
        if value in self._latest:
            self._latest[value] = values
        if not (operands := self._operands.get(value)):
            return
        scores, *masks = (np.asarray(self._latest[x]) for x in operands)
        self._latest[operands[0]] = None
        peaks = sum(masks, scores).max(-1)
        peaks = peaks[peaks > ABSORBING / 2]  # or else all of the row is masked
        low, high = self._peaks[value]
        self._peaks[value] = float(peaks.min(initial=low)), float(peaks.max(initial=high))

    def ranges(
        self, gains: Mapping[SSAValue, Array], symmetric: bool
    ) -> Iterator[tuple[SSAValue, Limits]]:
        """Of the scores for which it is narrow enough."""
        for value, (lowest, highest) in self._peaks.items():
            scores = self._operands[value][0]
            low, high = min(lowest - REACH - MARGINS[0], 0), max(highest + MARGINS[1], 0)
            width, gain = 2 * max(-low, high) if symmetric else high - low, float(gains[scores][0])
            if lowest <= highest and width <= WIDEST:
                yield scores, (low * gain, high * gain)
