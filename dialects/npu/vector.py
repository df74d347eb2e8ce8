"""Programs of the `vector` engine: their streams, and the space that they walk."""

from math import prod
from typing import Annotated, NamedTuple

from ...targets import cost
from ..arithmetic import DType
from ..expressions import Primitive
from .fields import Bits
from .vector_steps import REGISTER_BYTES, Opcode, Step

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
