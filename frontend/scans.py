"""Repeats a time step, as a scan or else one step after the other."""

from collections.abc import Callable

from ..dialects.nn.scans import ScanIn, ScanNext, ScanOut, ScanState
from .values import Value, apply, take, upstream

LEAST_SCAN = 8  # steps; fewer are no slower to compile one by one

Advance = Callable[[Value, list[Value]], tuple[Value, list[Value]]]


def run_steps(
    advance: Advance, inputs: Value, steps: range, states: list[Value]
) -> tuple[list[Value], list[Value]]:
    """The outputs, in parts that follow `steps`, and the last states. Time is the second axis.

    `advance` takes a step's input and the states, and gives its output and the next states. The
    first and last steps stay out of the scan. So constant states fold, and the types of the model's
    inputs and outputs do not decide those that the scan carries.
    """
    outputs: list[Value] = []
    is_long = len(steps[1:-1]) >= LEAST_SCAN
    singly = (steps[k : k + 1] for k in range(len(steps)))
    for part in (steps[:1], steps[1:-1], steps[-1:]) if is_long else singly:
        if len(part) > 1:
            output, states = _scan(advance, inputs, part, states)
        else:
            output, states = advance(take(inputs, {1: range(part[0], part[0] + 1)}), states)
        outputs.append(output)
    return outputs, states


def _scan(
    advance: Advance, inputs: Value, steps: range, states: list[Value]
) -> tuple[Value, list[Value]]:
    times, (samples, _, *rest) = len(steps), inputs.shape
    step = apply(ScanIn(times, steps.start, steps.step), [inputs], (samples, 1, *rest))
    carried = [apply(ScanState(times), [x], x.shape) for x in states]
    output, following = advance(step, carried)
    for value in upstream([output, *following], lambda x: x.serial > step.serial):
        value.macs *= times
    pairs = zip(carried, following, strict=True)
    return (
        apply(ScanOut(times, steps.step < 0), [output], (samples, times, *output.shape[2:])),
        [apply(ScanNext(times), pair, pair[0].shape) for pair in pairs],
    )
