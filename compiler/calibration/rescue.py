"""Keeps out of INT8 what it would ruin, and warns of a quantized model that is wrong even so."""

import logging
import warnings
from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.calibration import Calibration
from ...progress import track
from ...simulator.interpreter import manifest_for
from ...transforms.nn.defer_softmax import is_exponentials
from ...transforms.nn.fragile import is_softmax
from ...transforms.quantize.graph import (
    Copying,
    computing_readers,
    describe,
    kernel_ops,
    values_made,
)
from ...transforms.quantize.quantize import quantized_copy
from ...transforms.quantize.width import exact_values
from ..distance import Distance
from .finite import first_not_finite
from .passes import Passes, spread
from .running import Outcome, Runner
from .trials import Trials, trial_copy

MANY_KEYS = 512  # beyond these, an average probability is under a quarter of an INT8 step
MANY_POWERS = 4096  # for exponentials, whose largest fills the grid however many there are
POOR_DB = 20  # a cheap model under this is searched for a few layers to blame
RUINED_DB = 6  # any model under this is, and gets a warning if it stays there
GOAL_DB = 26
HALF_THE_NOISE_DB = 3
FEW_LAYERS = 4  # may always move; more must each gain
GAIN_PER_LAYER_DB = 2
MOST_LAYERS = 12
CHEAP_VALUES = 2_000_000  # that one trial computes, or holds as weights
MOST_PASSES = 8
# After these, a small error may change which values an output holds.
CHOICES = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK", "Compress", "Unique"}

log = logging.getLogger("npuc")


def unfit_for_int8(module: ModuleOp) -> list[str]:
    """The nodes that compute indices and angles, and the products with a long softmax's result."""
    if not nn.constraints_of(module).fp16:
        return []
    ops, exact = kernel_ops(module), exact_values(module)
    unfit = [op for op in ops if op.result in exact and _computes(op)]
    for op in ops:
        axis = op.kernel.axis if isinstance(op.kernel, nn.Map) else None
        most = MANY_POWERS if is_exponentials(op.result) else MANY_KEYS
        if axis is not None and op.tensor.shape[axis] > most and is_softmax(op.kernel):
            readers = computing_readers(op.result)
            unfit += [reader for reader in readers if isinstance(reader.kernel, nn.Product)]
    return _nodes(unfit)


def _computes(op: nn.KernelOp) -> bool:
    """And can do so in FP16."""
    return not (isinstance(op, nn.ConstantOp | nn.FunctionOp) or isinstance(op.kernel, Copying))


def _nodes(ops: Iterable[nn.KernelOp]) -> list[str]:
    return list(dict.fromkeys(node for op in ops for node in op.origin.nodes[:1]))


class Check:
    """Runs a few samples through the float model, and through quantized forms of it."""

    def __init__(self, module: ModuleOp, passes: Passes) -> None:
        self._module, ops = module, kernel_ops(module)
        weights = sum(op.kernel.weights.size for op in ops if isinstance(op.kernel, nn.Conv))
        values = values_made(module)
        count = int(np.clip(CHEAP_VALUES // 2 // values, 1, MOST_PASSES))
        self._is_cheap = values + weights <= CHEAP_VALUES
        self._indices = spread(len(passes), count)
        self._all_passes, self._kept = passes, dict[int, Outcome]()

    def keep(self, index: int, outcome: Outcome) -> None:
        """Spares running the float model on that pass again."""
        if index in self._indices:
            self._kept[index] = outcome

    @cached_property
    def _passes(self) -> Passes:
        return [self._all_passes[index] for index in self._indices]

    @cached_property
    def _expected(self) -> list[Outcome]:
        runner, passes = Runner(self._module), zip(self._indices, self._passes, strict=True)
        return [self._kept.get(index) or _quietly(runner, inputs) for index, inputs in passes]

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self._module, self._passes, self._expected)

    def sqnr_db(self, calibration: Calibration | None, quantized: ModuleOp | None = None) -> float:
        """At the worst output of floats; or result, if the host chooses or an output is huge."""
        quantized = quantized or trial_copy(self._module, calibration)
        chooses = any(node.op_type in CHOICES for node in manifest_for(self._module).host_nodes)
        if chooses or not (runner := Runner(quantized)).has_outputs:
            return self._trials.sqnr_db(calibration, quantized)
        distances: dict[str, Distance] = {}
        for inputs, outcome in zip(track(self._passes, "Measuring"), self._expected, strict=True):
            expected = outcome.outputs
            for name, actual in _quietly(runner, inputs).outputs.items():
                if actual.dtype.kind == "f" and actual.shape == expected[name].shape:
                    distances.setdefault(name, Distance()).add(expected[name], actual)
        return min((d.sqnr_db for d in distances.values() if d.signal), default=np.inf)

    def rescued(
        self, calibration: Calibration, quantized: ModuleOp, keep_int8: Collection[str]
    ) -> Calibration:
        """With the few layers in FP16, if there are such, that ruin the outputs in INT8."""

        @cache
        def accuracy(*nodes: str) -> float:
            moved = replace(calibration, fp16=(*calibration.fp16, *nodes))
            return self.sqnr_db(moved, None if nodes else quantized)

        before, chosen = accuracy(), list[str]()
        if not nn.constraints_of(self._module).fp16:
            self._warn_if_poor(calibration, before)
            return calibration
        if before >= (POOR_DB if self._is_cheap else RUINED_DB):
            return calibration
        layers = filter(_computes, kernel_ops(self._module))
        nodes = _nodes(op for op in layers if set(op.origin.nodes).isdisjoint(keep_int8))
        goal = min(GOAL_DB, accuracy(*nodes) - 1)
        most = np.clip((goal - before) / GAIN_PER_LAYER_DB, FEW_LAYERS, MOST_LAYERS)
        # The shortest run of layers that meets the goal ends in one that it needs.
        while goal - before >= RUINED_DB and accuracy(*chosen) < goal and len(chosen) + 1 <= most:
            ends = range(1, len(nodes))
            last = bisect_left(ends, True, key=lambda n: accuracy(*chosen, *nodes[:n]) >= goal)
            chosen.append(nodes[last])
            del nodes[last:]
        if not chosen or accuracy(*chosen) < goal:
            self.warn_if_ruined(calibration, before)
            return calibration
        log.info(
            f"INT8 gives {before:.1f} dB on the samples. With {', '.join(map(repr, chosen[::-1]))} "
            f"in FP16 it gives {accuracy(*chosen):.1f} dB, so that is done; --int8 NODE forbids it."
        )
        calibration = replace(calibration, fp16=(*calibration.fp16, *chosen[::-1]))
        self.warn_if_ruined(calibration, accuracy(*chosen))
        return calibration

    def warn_if_ruined(self, calibration: Calibration | None, sqnr_db: float) -> None:
        if sqnr_db >= (RUINED_DB if calibration else POOR_DB):
            return
        quantized = quantized_copy(self._module, calibration)
        culprit = next(filter(None, (first_not_finite(quantized, x) for x in self._passes)), None)
        found = (
            f"{describe(culprit)} gives NaN or infinity once the model is quantized"
            if culprit
            else f"the quantized model reaches only {sqnr_db:.1f} dB on the calibration samples"
        )
        advice = "--precision mixed" if calibration else "--precision mixed, which scales tensors"
        warnings.warn(f"{found}; npuc compare shows where, or try {advice}", stacklevel=1)

    def _warn_if_poor(self, calibration: Calibration, sqnr_db: float) -> None:
        """Without FP16 nothing rescues a model, so the user hears of it sooner."""
        if sqnr_db >= POOR_DB:
            return
        culprit = self._trials.first_to_ruin(calibration, max(sqnr_db, 0) + HALF_THE_NOISE_DB)
        advice = "--outputs can end it before the layers that INT8 ruins"
        if culprit and (nodes := culprit.origin.nodes):
            ends = " to ".join(map(repr, dict.fromkeys((nodes[0], nodes[-1]))))
            advice = f"half of the error has come by the layer of {ends}, and {advice}"
        found = f"the quantized model reaches only {sqnr_db:.1f} dB on the calibration samples"
        warnings.warn(f"{found}; {advice}", stacklevel=1)


def _quietly(runner: Runner, inputs: Mapping[str, Array]) -> Outcome:
    with warnings.catch_warnings(action="ignore"):
        return runner.run(inputs)
