"""Measures what a choice of precisions does to a model's results, on some samples."""

import gc
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import Calibration
from ...progress import track
from ...simulator.nn_interpreter import Observer
from ...transforms.quantize.graph import kernel_ops
from ...transforms.quantize.quantize import Lowering, Recipe, quantized_copy
from ..distance import Distance
from .passes import Passes
from .running import Outcome, Runner


def in_int8(lowering: Lowering, layers: Sequence[nn.KernelOp]) -> Observer:
    """Gives the float model the errors that `layers` alone make in INT8."""
    inputs = {layer.inputs[0] for layer in layers}

    def see(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> Array:
        stored = lowering.encodings[op.result]
        if op in layers and isinstance(op.kernel, nn.Product):
            exact, forms = replace(stored, dtype=DType.F32), lowering.operand_encodings(op)
            forms[op.kernel.factors :] = [exact] * len(forms[op.kernel.factors :])
            codes = [form.encode(x) for form, x in zip(forms, operands, strict=True)]
            kernel = lowering.kernel(op, forms, exact, op.kernel)
            result = exact.decode(kernel.evaluate(codes, nn.Tensor(op.tensor.shape)))
        return stored.decode(stored.encode(result)) if op.result in inputs else result

    return see


class Trials:
    """Measures variants of a model at the results of its segments."""

    def __init__(self, module: ModuleOp, passes: Passes, known: Sequence[Outcome] = ()) -> None:
        """`known` is what the float model gives for the passes, if it has run on them."""
        self._module, self._passes, self._runner = module, passes, Runner(module)
        outcomes = known or map(self._runner.run, track(passes, "Measuring"))
        self._expected = [outcome.results for outcome in outcomes]

    def noise(self, observe: Observer, count: int) -> float:
        """Relative to the signal, at the worst result, in the first `count` passes."""
        runs = (self._runner.run(x, alter=observe) for x in self._passes[:count])
        return self._worst([outcome.results for outcome in runs])

    def sqnr_db(self, calibration: Calibration | None, quantized: ModuleOp | None = None) -> float:
        quantized = quantized or trial_copy(self._module, calibration)
        encodings = Lowering(self._module, Recipe(not calibration, calibration)).encodings
        forms = [encodings[value] for value in self._runner.results]
        runner = Runner(quantized)
        runs = (runner.run(x).results for x in track(self._passes, "Measuring", len(self._passes)))
        real = [[form.decode(y) for form, y in zip(forms, run, strict=True)] for run in runs]
        return Distance(1, self._worst(real)).sqnr_db

    @np.errstate(all="ignore")
    def first_to_ruin(self, calibration: Calibration, sqnr_db: float) -> nn.KernelOp | None:
        """The layer at which rounding all results so far takes the model under `sqnr_db`."""
        encodings = Lowering(self._module, Recipe(calibration=calibration)).encodings
        ops = kernel_ops(self._module)

        def ruins(last: int) -> bool:
            forms = {op: encodings[op.result] for op in ops[: last + 1]}

            def see(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> Array | None:
                return forms[op].decode(forms[op].encode(result)) if op in forms else None

            return Distance(1, self.noise(see, len(self._passes))).sqnr_db < sqnr_db

        return next(iter(ops[bisect_left(range(len(ops)), True, key=ruins) :]), None)

    def _worst(self, runs: list[list[Array]]) -> float:
        distances = [Distance() for _ in runs[0]]
        for expected, actual in zip(self._expected, runs, strict=False):
            for distance, *pair in zip(distances, expected, actual, strict=True):
                distance.add(*pair)
        return max((distance.relative_noise for distance in distances), default=0)


def trial_copy(module: ModuleOp, calibration: Calibration | None) -> ModuleOp:
    """One of many copies. It first frees the last, whose weights only the collector can reach."""
    gc.collect(0)
    return quantized_copy(module, calibration)
