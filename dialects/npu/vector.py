"""Programs of the `vector` engine: their streams, and their time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from typing import Annotated, NamedTuple

from ...targets import Target, cost
from ..arithmetic import DType
from ..expressions import Primitive
from .fields import Bits
from .vector_steps import REGISTER_BYTES, File, Opcode, Step, accumulator_lanes, registers_for

AXES = 3
MAX_LANES = REGISTER_BYTES  # a register of INT8 values
FUNCTIONS = frozenset(
    Primitive(name) for name in ("div", "sqrt", "exp", "log", "tanh", "erf", "sin", "cos")
)

Lanes = Annotated[int, Bits(MAX_LANES.bit_length())]


class Stream(NamedTuple):
    """An input or the output, without its address. A stride of zero repeats it along an axis."""

    strides: tuple[int, ...]
    dtype: DType

    def extents(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many different positions it has along each axis of `shape`."""
        return tuple(n if stride else 1 for n, stride in zip(shape, self.strides, strict=False))


class Routine(NamedTuple):
    """All of a `Vector` but its addresses and events. The tiles of a layer share a few of these."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    inputs: tuple[Stream, ...]
    output: Stream
    steps: tuple[Step, ...]
    spill_bytes: int = 0

    @property
    def lanes(self) -> int:
        return prod(self.block)

    @property
    def tables(self) -> int:
        """How many it reads, from the first on."""
        lookups = (step for step in self.steps if step.opcode is Opcode.LOOKUP)
        return max((x.number + 1 for step in lookups for x in step.registers[2:]), default=0)

    def turns(self, axis: int) -> int:
        """How often a loop along `axis` runs."""
        return cost.ceil_div(self.shape[axis], self.block[axis])

    def dtypes(self, step: Step) -> tuple[DType, ...]:
        """The type of the values in each of a step's registers."""
        match step.opcode:
            case Opcode.LOAD:
                return (self.inputs[step.registers[1].number].dtype,) * 2
            case Opcode.STORE:
                return (self.output.dtype,)
            case Opcode.LOOKUP:
                return (DType.I8,) * 3
            case _:
                types = step.types or (DType.F32,)
                return (*types, *types[-1:] * 3)[: len(step.registers)]


@lru_cache(maxsize=4096)
def routine_cycles(routine: Routine, target: Target) -> int:
    """The time of all steps, without the start-up."""
    return sum(
        count * step_weight(step.primitive, target) * _step_cycles(routine, step, block, target)
        for step, count, block in _executed(routine)
    )


@lru_cache(maxsize=4096)
def routine_bytes(routine: Routine) -> tuple[int, int]:
    """What its steps read from activation SRAM, and what they write there."""
    reads = writes = 0
    for step, count, block in _executed(routine):
        match step.opcode:
            case Opcode.LOAD:
                stream = routine.inputs[step.registers[1].number]
                reads += count * prod(_runs(stream, () if step.registers[0].single else block))
            case Opcode.STORE:
                writes += count * prod(_runs(routine.output, routine.output.extents(block)))
            case Opcode.RELOAD:
                reads += count * _widest(routine, step, block) * REGISTER_BYTES
            case Opcode.SPILL:
                writes += count * _widest(routine, step, block) * REGISTER_BYTES
            case _:
                pass
    return reads, writes


def _executed(routine: Routine) -> Iterator[tuple[Step, int, tuple[int, ...]]]:
    """Each step that does work, with how often it runs on a block of each shape."""
    loops = list[int]()
    blocks = _blocks(routine, loops)
    for step in routine.steps:
        if step.opcode in (Opcode.FOR, Opcode.END):
            loops = [*loops, step.registers[0].number] if step.registers else loops[:-1]
            blocks = _blocks(routine, loops)
        else:
            yield from ((step, count, block) for count, block in blocks)


def step_weight(primitive: Primitive | None, target: Target) -> int:
    if primitive is Primitive.POW:
        return target.vector.pow_weight
    return target.vector.function_weight if primitive in FUNCTIONS else target.vector.weight


def _blocks(routine: Routine, loops: list[int]) -> list[tuple[int, tuple[int, ...]]]:
    """How often a step inside `loops` works on a block of each shape."""
    choices: list[list[tuple[int, int]]] = []
    for axis, (extent, size) in enumerate(zip(routine.shape, routine.block, strict=True)):
        whole, rest = divmod(extent, size) if axis in loops else (1, 0)
        choices.append([(whole, size), (1, rest)] if rest else [(whole, size)])
    return [
        (prod(count for count, _ in choice), tuple(size for _, size in choice))
        for choice in product(*choices)
    ]


def _widest(routine: Routine, step: Step, block: tuple[int, ...]) -> int:
    """The registers of the step's widest operand or result."""
    return max(
        1 if register.single or file is File.SCALAR else registers_for(prod(block), dtype)
        for file, register, dtype in zip(
            step.files, step.registers, routine.dtypes(step), strict=True
        )
        if file not in (File.INPUT, File.TABLE)
    )


def _step_cycles(routine: Routine, step: Step, block: tuple[int, ...], target: Target) -> int:
    """One for each register, and at least one for each run."""
    registers = _widest(routine, step, block)
    match step.opcode:
        case Opcode.FOLD:  # each halving writes one register
            return accumulator_lanes(step.dtype).bit_length() - 1
        case Opcode.START:
            return registers_for(accumulator_lanes(step.dtype), step.dtype)
        case Opcode.LOAD | Opcode.READ if step.registers[0].single:
            return 1
        case Opcode.LOAD:
            stream = routine.inputs[step.registers[1].number]
            return max(registers, _access_cycles(stream, block, target))
        case Opcode.STORE:
            output = routine.output
            return max(registers, _access_cycles(output, output.extents(block), target))
        case _ if File.SPILL in step.files:
            return cost.stream_cycles(target, registers, REGISTER_BYTES, REGISTER_BYTES)
        case _:
            return registers


def _access_cycles(stream: Stream, block: tuple[int, ...], target: Target) -> int:
    return cost.stream_cycles(target, *_runs(stream, block), REGISTER_BYTES)


def _runs(stream: Stream, block: tuple[int, ...]) -> tuple[int, int]:
    """The number of runs in a block, and their bytes.

    One value may fill neighbouring lanes at no cost. Any other repetition is read again.
    """
    axes = [(n, stride) for n, stride in zip(block, stream.strides, strict=False) if n > 1]
    run = stream.dtype.bytes
    if axes and not axes[-1][1]:
        while axes and not axes[-1][1]:
            axes.pop()
    else:
        while axes and axes[-1][1] == run:
            run *= axes.pop()[0]
    return prod(n for n, _ in axes), run
