"""The instructions that version 1 of the loadable format spelt otherwise. Loading upgrades them."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from ..dialects import npu
from ..dialects.arithmetic import DType, Rescale
from ..dialects.expressions import Primitive
from ..dialects.npu import vector_steps
from ..dialects.npu.fields import Act, Bits, Size
from ..dialects.npu.vector import Lanes
from ..dialects.npu.vector_steps import Opcode
from .codecs import FieldError

WIDEN, NARROW = 6, 7  # the other opcodes keep their numbers
PRIMITIVES = tuple(Primitive)[:20]


class Register(NamedTuple):
    number: Annotated[int, Bits(8)]
    indexed: bool = False


class Step(NamedTuple):
    opcode: Annotated[int, Bits(4)]
    registers: tuple[Register, ...] = ()
    primitive: Annotated[int, Bits(5)] | None = None
    dtype: DType | None = None
    rescale: Rescale | None = None
    value: float | None = None

    def upgraded(self) -> vector_steps.Step:
        registers = tuple(vector_steps.Register(*register) for register in self.registers)
        converts = self.opcode in (WIDEN, NARROW)
        is_whole = (self.dtype is not None, self.rescale is not None) == (converts, converts)
        if not is_whole or (self.primitive or 0) >= len(PRIMITIVES):
            raise FieldError("a step's fields do not suit its opcode")
        primitive = None if self.primitive is None else PRIMITIVES[self.primitive]
        step = vector_steps.Step(tuple(Opcode)[self.opcode], registers, primitive, value=self.value)
        if not self.dtype or not self.rescale:
            return step
        step = step._replace(opcode=Opcode.CONVERT, value=self.rescale.multiplier)
        if self.opcode == WIDEN:
            return step._replace(source=self.dtype, zero_points=(self.rescale.zero_point, 0))
        return step._replace(dtype=self.dtype, zero_points=(0, self.rescale.zero_point))


@dataclass(frozen=True)
class Vector(npu.Instruction):
    inputs: tuple[Act, ...]
    input_dtypes: tuple[DType, ...]
    output: Act
    dtype: DType
    shape: tuple[Size, Size, Size]
    block: tuple[Lanes, Lanes, Lanes]
    steps: tuple[Step, ...]
    spill_area: Act | None = None
    spill_bytes: Size = 0


def upgraded(instruction: npu.Instruction) -> npu.Instruction:
    if isinstance(instruction, Vector):
        steps = tuple(step.upgraded() for step in instruction.steps)
        return npu.Vector(**vars(instruction) | {"steps": steps})  # pyright: ignore[reportArgumentType]
    return instruction


INSTRUCTIONS = tuple(Vector if kind is npu.Vector else kind for kind in npu.INSTRUCTIONS)
