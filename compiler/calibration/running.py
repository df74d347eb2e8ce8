"""Runs a module for its statistics: roughly, and on a large frame in bands of rows."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import roughly
from ...dialects.manifest import NpuStep
from ...dialects.module import segments
from ...simulator.bands import Band, See, run_in_bands
from ...simulator.host import run_host_step
from ...simulator.interpreter import manifest_for
from ...simulator.nn_interpreter import Observer, joining_steps, on_grid, run_nn
from ...simulator.steps import from_results, to_arguments
from ...transforms.quantize.graph import repeats, results_of, segment_ops, tensors

LARGE_FRAME = 1 << 24  # values in a tensor, beyond which its segment runs in bands
MOST_VALUES = 1 << 22  # of a larger result, only evenly spaced pixels are measured


class Outcome(NamedTuple):
    """Of one pass. It has no `outputs` if one of them is huge."""

    outputs: dict[str, Array]
    results: list[Array]  # of the segments, thinned
    is_finite: bool  # in all outputs


class Runner:
    """It shows the tensors in `whole` in one band, and those in a scan with all their steps.

    A caller that will interrupt the run once it has seen some tensors names them in `until`.
    """

    def __init__(
        self, module: ModuleOp, whole: Collection[SSAValue] = (), until: Collection[SSAValue] = ()
    ) -> None:
        self._manifest, self._whole = manifest_for(module), whole
        self._segments = {segment.sym_name.data: segment for segment in segments(module)}
        self._repeats = repeats(module)
        self._framed: dict[func.FuncOp, list[nn.KernelOp]] = {}
        last = next((value for value in reversed(list(tensors(module))) if value in until), None)
        for segment in self._segments.values():
            ops = list(segment_ops(segment))
            is_large = any(op.tensor.size > LARGE_FRAME for op in ops)
            if is_large and self._repeats.keys().isdisjoint(ops):
                end = next((k + 1 for k, op in enumerate(ops) if op.result is last), None)
                self._framed[segment] = ops[:end]
        returned = (value for segment in segments(module) for value in results_of(segment))
        self.results = [value for value in returned if isinstance(value.owner, nn.KernelOp)]
        self.has_outputs = all(prod(y.shape) <= MOST_VALUES for y in self._manifest.outputs)

    @roughly()
    @np.errstate(all="ignore")
    def run(
        self,
        inputs: Mapping[str, Array],
        see: See = lambda value, band: None,
        alter: Observer | None = None,
    ) -> Outcome:
        """Shows `see` each argument and each op's result, once `alter` has had its say."""
        known, steps = self._manifest.first_states() | dict(inputs), self._manifest.steps
        results: dict[SSAValue, _Result] = {}

        def show(value: SSAValue, band: Band) -> None:
            see(value, band)
            if value in results:
                results[value].add(band)

        for step in steps:
            if not isinstance(step, NpuStep):
                known |= run_host_step(step, known)
                continue
            segment = self._segments[step.segment]
            returned, is_kept = results_of(segment), self.has_outputs or step is not steps[-1]
            results |= {value: _Result(nn.Tensor.of(value), is_kept) for value in returned}
            forms = [(x.shape, x.dtype) for x in map(nn.Tensor.of, segment.args)]
            self._run_segment(segment, to_arguments(step, forms, [known]), show, alter)
            if is_kept:
                known |= from_results(step, [results[y].whole()[None] for y in returned], 1)[0]
        outputs = {y.name: known[y.name] for y in self._manifest.outputs if y.name in known}
        is_finite = all(np.isfinite(y).all() for y in outputs.values())
        return Outcome(
            outputs if self.has_outputs else {},
            [_joined(results[value].pixels, 0) for value in self.results],
            is_finite and not any(result.hides_infinity for result in results.values()),
        )

    def _run_segment(
        self, segment: func.FuncOp, passes: Sequence[Array], show: See, alter: Observer | None
    ) -> None:
        pairs = zip(segment.args, passes, strict=True)
        arguments: dict[SSAValue, Array] = {v: on_grid(x[0], nn.Tensor.of(v)) for v, x in pairs}
        for value, x in arguments.items():
            show(value, Band(x))
        show_whole = joining_steps(lambda value, x: show(value, Band(x)), self._repeats)

        def observe(op: nn.KernelOp, operands: Sequence[Array], result: Array) -> Array | None:
            altered = alter(op, operands, result) if alter else None
            show_whole(op.result, result if altered is None else altered)
            return altered

        if segment in self._framed and not alter:
            run_in_bands(self._framed[segment], arguments, show, self._whole)
        else:
            run_nn(segment, list(arguments.values()), observe)


class _Result:
    """Some pixels of a segment's result, and all its rows if it `is_kept` for the host."""

    def __init__(self, tensor: nn.Tensor, is_kept: bool) -> None:
        self._stride = (tensor.size - 1) // MOST_VALUES + 1
        self._is_kept, self._bands, self._passed = is_kept, list[Array](), 0
        self.pixels: list[Array] = []
        self.hides_infinity = False  # or NaN, in rows that the host does not get

    def add(self, band: Band) -> None:
        pixels = band.values.reshape(-1, *band.values.shape[-1:])
        self.pixels.append(pixels[-self._passed % self._stride :: self._stride].copy())
        self._passed += len(pixels)
        if self._is_kept:
            self._bands.append(band.values)
        else:
            self.hides_infinity |= not np.isfinite(pixels).all()

    def whole(self) -> Array:
        return _joined(self._bands, 1)


def _joined(parts: list[Array], axis: int) -> Array:
    return np.concatenate(parts, axis) if parts[1:] else parts[0]
