"""Runs a program on both the RTL and the simulator, and names the first place where they differ."""

from dataclasses import dataclass

import numpy as np

from ..backend import registers as reg
from ..dialects.arithmetic import Array
from ..dialects.npu import Memory, Program, Vector
from ..simulator.faults import layer_name
from ..simulator.machine import Machine
from ..simulator.timeline import Operation, Timeline
from ..simulator.values.script import Log
from ..targets.actions import Actions
from .machine import RtlMachine
from .trace import TraceReader


@dataclass(frozen=True)
class Comparison:
    """`bytes_differ` and `cycles_differ` each describe the first such operation, or are empty."""

    simulated: Timeline
    measured: Timeline
    simulated_actions: Actions
    measured_actions: Actions
    bytes_differ: str
    cycles_differ: str
    output_region: Array


def compare(rtl: RtlMachine, program: Program, input_region: Array) -> Comparison:
    """Each instruction's results are compared as it ends. SRAMs start with the same poison."""
    machine, log, wrong = Machine(program, rtl.target), Log(), list[str]()
    memories = machine.poisoned_memories(input_region[None])
    machine.play(memories, log=log)
    numbers = {task.operation: number for number, task in enumerate(machine.script.tasks)}

    def check(own: Operation, trace: TraceReader) -> None:
        number = numbers[trace.originals[own]]
        task = machine.script.tasks[number]
        results = list(zip(task.writes, log[number], strict=True))
        # A spill area also has idle lanes, whose bytes nothing defines.
        for place, expected in results[-1:] if isinstance(task.instruction, Vector) else results:
            found = place.read(rtl.memory(place.memory)[None])
            if not wrong and not np.array_equal(found, expected):
                wrong.append(f"{_name(own, program)} {_bytes(found[0], expected[0], place.memory)}")

    rtl.command(reg.CLEAR_SRAM)
    before = rtl.actions()
    trace = rtl.execute(program, input_region, check)
    counted = Actions(*(now - then for now, then in zip(rtl.actions(), before, strict=True)))
    output = rtl.memory(Memory.OUTPUT).copy()
    if not wrong and not np.array_equal(output, expected := memories[0][Memory.OUTPUT][0]):
        wrong.append(f"the program {_bytes(output, expected, Memory.OUTPUT)}")
    simulated, twins = machine.timeline, {old: new for new, old in trace.originals.items()}
    late = _first_late(simulated, twins, program)
    actions = machine.actions
    return Comparison(simulated, trace.timeline, actions, counted, "".join(wrong), late, output)


def _name(operation: Operation, program: Program) -> str:
    what = operation.instruction.mnemonic if operation.instruction else "the fetch"
    layer = layer_name(program.header, operation.layer)
    return f"{what} of bundle {operation.bundle} (layer {layer!r})"


def _bytes(found: Array, expected: Array, memory: Memory) -> str:
    places = np.argwhere(found != expected)
    first = tuple(places[0].tolist())
    return (
        f"leaves {len(places)} of {found.size} bytes different in {memory}; at {list(first)} "
        f"the RTL has {found[first]:#04x} and the simulator {expected[first]:#04x}"
    )


def _first_late(simulated: Timeline, twins: dict[Operation, Operation], program: Program) -> str:
    """The earliest issue, start or end that comes in different cycles."""
    found: list[tuple[int, str]] = []
    for operation in simulated.operations:
        twin = twins.get(operation, Operation(0, 0, 0, None))
        moments = (
            ("is issued", operation.issued, twin.issued),
            ("starts", operation.start, twin.start),
            ("ends", operation.end, twin.end),
        )
        for what, expected, cycle in moments:
            if cycle != expected:
                text = f"{what} in cycle {cycle} on the RTL, and {expected} on the simulator"
                when = min(cycle, expected) if cycle >= 0 else expected
                found.append((when, f"{_name(operation, program)} {text}"))
    return min(found, key=lambda difference: difference[0], default=(0, ""))[1]
