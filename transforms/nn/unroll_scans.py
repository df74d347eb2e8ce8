"""Writes out the time steps of a scan: all of them, or several in each turn."""

from dataclasses import dataclass, replace
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.nn import scans
from ...dialects.nn.rewriting import Builder, nn_segments, shape_of
from ...dialects.nn.scans import Phase, ScanInOp, ScanNextOp, ScanOutOp, gather

Values = dict[SSAValue, SSAValue]


class _Writer:
    """Adds steps before a scan. `states` has the latest value of each, and `steps` the outputs."""

    def __init__(self, scan: Phase) -> None:
        self.scan, self.build = scan, Builder(PatternRewriter(scan.ops[0]))
        self.setters = [op for op in scan.ops if isinstance(op, ScanNextOp)]
        self.states = {
            op.carried: cast(Operation, op.carried.owner).operands[0] for op in self.setters
        }
        self.steps = {op: list[SSAValue]() for op in scan.ops if isinstance(op, ScanOutOp)}

    def like(
        self, op: nn.KernelOp, kernel: nn.Kernel, *inputs: SSAValue, steps: int = 1
    ) -> SSAValue:
        samples, _, *rest = op.tensor.shape
        tensor = op.tensor.with_shape((samples, steps, *rest))
        return self.build.op(kernel, inputs, tensor, nn.Origin(op.origin.nodes))

    def step(self, number: int, times: int = 0, turn: int = 0) -> None:
        """One copy of the body: alone, or in a scan whose turns have `turn` steps."""
        values: Values = dict(self.states)
        for op in cast(list[nn.KernelOp], self.scan.ops):
            if isinstance(op, ScanInOp):
                entry = cast(scans.ScanIn, op.kernel).after(number)
                kernel = (
                    scans.ScanIn(times, entry.first, entry.stride * turn)
                    if times
                    else nn.moves.take(
                        shape_of(op.sequence), {1: range(entry.first, entry.first + 1)}
                    )
                )
                values[op.result] = self.like(op, kernel, op.sequence)
            elif not isinstance(op, nn.ScanningOp):
                copy = self.build.rewriter.insert(op.clone(values))
                macs = op.origin.macs // self.scan.times * max(times, 1)
                name = op.origin.tensor and f"{op.origin.tensor}@{number}"
                copy.origin = replace(op.origin, tensor=name, macs=macs)
        self.states = {op.carried: values.get(op.value, op.value) for op in self.setters}
        for op, steps in self.steps.items():
            steps += (values.get(x, x) for x in op.steps)

    def turns(self, lead: int, turn: int) -> None:
        """A new scan for all that follows the `lead`."""
        times, earlier = (self.scan.times - lead) // turn, self.steps
        self.steps = {op: list[SSAValue]() for op in earlier}
        entries = self.states = {
            op.carried: self.like(op, scans.ScanState(times), self.states[op.carried])
            for op in self.setters
        }
        for number in range(lead, lead + turn):
            self.step(number, times, turn)
        self.states = {
            op.carried: self.like(op, scans.ScanNext(times), entries[op.carried], x)
            for op, x in zip(self.setters, self.states.values(), strict=True)
        }
        for op, steps in self.steps.items():
            kernel = replace(cast(scans.ScanOut, op.kernel), times=times)
            earlier[op].append(self.like(op, kernel, *steps, steps=times * len(steps)))
        self.steps = earlier

    def replace_scan(self) -> None:
        for op in self.setters:
            op.result.replace_all_uses_with(self.states[op.carried])
        for op, steps in self.steps.items():
            parts = steps[::-1] if op.backward else steps
            join = nn.moves.concatenate([*map(shape_of, parts)], 1)
            op.result.replace_all_uses_with(self.build.op(join, parts, op.tensor, op.origin))
        for op in reversed(self.scan.ops):
            self.build.rewriter.erase(op)


def unroll(scan: Phase, lead: int, turn: int = 0) -> None:
    """Writes out `lead` steps, and leaves a scan with `turn` steps in each turn for any others.

    The scan's ops must stand together.
    """
    writer = _Writer(scan)
    for number in range(lead):
        writer.step(number)
    if lead < scan.times:
        writer.turns(lead, turn)
    writer.replace_scan()


@dataclass(frozen=True)
class UnrollScans(ModulePass):
    """Replaces each scan by a copy of its ops for each time step. No value changes.

    It runs for the back ends that have no loops, and under `--disable loops`.
    """

    name = "nn-unroll-scans"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            for scan in (phase for phase in gather(segment.body.block) if phase.times):
                unroll(scan, scan.times)
