"""The instruction that runs a program on the `vector` engine."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...targets import Target
from ...targets.actions import Actions
from ..arithmetic import Array, DType
from .fields import Act, Size, Weight
from .instructions import TABLE_BYTES, Engine, Instruction, Timing
from .operands import Access, Operand
from .vector import Lanes, Routine, Stream
from .vector_engine import run_routine
from .vector_steps import Step
from .vector_timing import routine_bytes, routine_cycles


@dataclass(frozen=True)
class Vector(Instruction):
    """Runs a short program of register steps over strided streams in activation SRAM.

    The streams have three strides, one for each axis of `shape`; zero broadcasts. A step works on
    one `block` of that space, with a lane for each position, and `for` loops move the block along
    an axis. Lanes past the end of an axis are idle. Only accumulators carry a value from one turn
    of a loop to the next, and only they and indexed registers keep one after it. The `tables`
    that its steps look values up in lie one after another.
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
    tables: Weight | None = None

    @property
    def routine(self) -> Routine:
        inputs = (
            Stream(x.strides, t) for x, t in zip(self.inputs, self.input_dtypes, strict=False)
        )
        output = Stream(self.output.strides, self.dtype)
        spill_bytes = self.spill_bytes if self.spill_area else 0
        return Routine(self.shape, self.block, tuple(inputs), output, self.steps, spill_bytes)

    def accesses(self, target: Target) -> tuple[Access, ...]:
        """The inputs, any tables, any spill area, and the output."""

        def stream(operand: Operand, dtype: DType, writes: bool = False) -> Access:
            extents = Stream(operand.strides, dtype).extents(self.shape)
            return Access(operand, (*extents, dtype.bytes), writes)

        spills = [Access(self.spill_area, (self.spill_bytes,), True)] if self.spill_area else []
        reads = map(stream, self.inputs, self.input_dtypes)
        tables = [Access(self.tables, (self.routine.tables * TABLE_BYTES,))] if self.tables else []
        return *reads, *tables, *spills, stream(self.output, self.dtype, True)

    def timing(self, target: Target) -> Timing:
        return Timing(target.engines.startup_cycles + routine_cycles(self.routine, target))

    def actions(self, target: Target) -> Actions:
        reads, writes = routine_bytes(self.routine)
        return super().actions(target)._replace(act_reads=reads, act_writes=writes)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return run_routine(self.routine, reads)
