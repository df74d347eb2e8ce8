"""Programs of the `vector` engine: the instruction, the memory that it touches, and its time."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Annotated, NamedTuple

from ...targets import Target, cost
from ..arithmetic import DType
from ..expressions import LANES
from .fields import Act, Bits, Size
from .instructions import Engine, Instruction, Timing
from .operands import Access, Operand
from .vector_steps import REGISTER_BYTES, File, Opcode, Step, registers_for

AXES = 3
MAX_LANES = REGISTER_BYTES  # a register of INT8 values
FOLD_CYCLES = LANES.bit_length() - 1  # each halving writes one register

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
            case Opcode.WIDEN if step.dtype:
                return DType.F32, step.dtype
            case Opcode.NARROW if step.dtype:
                return step.dtype, DType.F32
            case _:
                return (DType.F32,) * len(step.registers)


@dataclass(frozen=True)
class Vector(Instruction):
    """Runs a short program of register steps over strided streams in activation SRAM.

    The streams have three strides, one for each axis of `shape`; zero broadcasts. A step works on
    one `block` of that space, with a lane for each position, and `for` loops move the block along
    an axis. Lanes past the end of an axis are idle. Only accumulators carry a value from one turn
    of a loop to the next, and only they and indexed registers keep one after it.
    """

    mnemonic = "vector"
    ENGINE = Engine.VECTOR
    inputs: tuple[Act, ...]
    input_dtypes: tuple[DType, ...]
    output: Act
    dtype: DType
    shape: tuple[Size, Size, Size]
    block: tuple[Lanes, Lanes, Lanes]
    steps: tuple[Step, ...]
    spill_area: Act | None = None
    spill_bytes: Size = 0

    @property
    def routine(self) -> Routine:
        inputs = (
            Stream(x.strides, t) for x, t in zip(self.inputs, self.input_dtypes, strict=False)
        )
        output = Stream(self.output.strides, self.dtype)
        spill_bytes = self.spill_bytes if self.spill_area else 0
        return Routine(self.shape, self.block, tuple(inputs), output, self.steps, spill_bytes)

    def accesses(self, target: Target) -> tuple[Access, ...]:
        """The inputs, the spill area if there is one, and the output."""

        def stream(operand: Operand, dtype: DType, writes: bool = False) -> Access:
            extents = Stream(operand.strides, dtype).extents(self.shape)
            return Access(operand, (*extents, dtype.bytes), writes)

        spills = [Access(self.spill_area, (self.spill_bytes,), True)] if self.spill_area else []
        reads = map(stream, self.inputs, self.input_dtypes)
        return *reads, *spills, stream(self.output, self.dtype, True)

    def timing(self, target: Target) -> Timing:
        return Timing(target.engines.startup_cycles + routine_cycles(self.routine, target))


@lru_cache(maxsize=4096)
def routine_cycles(routine: Routine, target: Target) -> int:
    """The time of all steps, without the start-up."""
    total, loops = 0, list[int]()
    blocks = _blocks(routine, loops)
    for step in routine.steps:
        if step.opcode in (Opcode.FOR, Opcode.END):
            loops = [*loops, step.registers[0].number] if step.registers else loops[:-1]
            blocks = _blocks(routine, loops)
        else:
            total += sum(n * _step_cycles(routine, step, block, target) for n, block in blocks)
    return total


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


def _step_cycles(routine: Routine, step: Step, block: tuple[int, ...], target: Target) -> int:
    """One cycle for each register that is written or stored, and at least one for each run."""
    registers = registers_for(prod(block), routine.dtypes(step)[0])
    match step.opcode:
        case Opcode.FOLD:
            return FOLD_CYCLES
        case Opcode.SET:
            return 1
        case Opcode.START:
            return registers_for(LANES, DType.F32)
        case Opcode.LOAD:
            stream = routine.inputs[step.registers[1].number]
            return max(registers, _access_cycles(stream, block, target))
        case Opcode.STORE:
            return _access_cycles(routine.output, routine.output.extents(block), target)
        case _ if File.SPILL in step.files:
            return cost.stream_cycles(target, registers, REGISTER_BYTES, REGISTER_BYTES)
        case _:
            return registers


def _access_cycles(stream: Stream, block: tuple[int, ...], target: Target) -> int:
    """One value may fill neighbouring lanes at no cost. Any other repetition is read again."""
    axes = [(n, stride) for n, stride in zip(block, stream.strides, strict=False) if n > 1]
    run = stream.dtype.bytes
    if axes and not axes[-1][1]:
        while axes and not axes[-1][1]:
            axes.pop()
    else:
        while axes and axes[-1][1] == run:
            run *= axes.pop()[0]
    return cost.stream_cycles(target, prod(n for n, _ in axes), run, REGISTER_BYTES)
