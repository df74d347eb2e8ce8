"""The kinds of field that instructions have. Their widths follow from the target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from ...targets import Target
from ..arithmetic import DType, Rescale, WriteBack
from ..windows import Normalization, Window
from .operands import DRAM, SRAMS, WRITABLE_DRAM, Memory, Operand, sram_bytes


@dataclass(frozen=True)
class Bits:
    """An integer field. With `short`, one more bit chooses between that width and the full one."""

    width: int
    signed: bool = False
    short: int = 0

    def bits(self, target: Target) -> int:
        return self.width


@dataclass(frozen=True)
class SizeBits(Bits):
    """Wide enough to count the bytes of the largest SRAM."""

    width: int = 0

    def bits(self, target: Target) -> int:
        return max(sram_bytes(target, memory) for memory in SRAMS).bit_length()


@dataclass(frozen=True)
class EventBits(Bits):
    width: int = 0

    def bits(self, target: Target) -> int:
        return (target.events.count - 1).bit_length()


@dataclass(frozen=True)
class ScalarRegisterBits(Bits):
    width: int = 0

    def bits(self, target: Target) -> int:
        return (target.registers.scalar - 1).bit_length()


@dataclass(frozen=True)
class In:
    """The memories that an operand may name, and how many strides it may have."""

    memories: tuple[Memory, ...]
    max_strides: int = 3


@dataclass(frozen=True)
class Only:
    """The types that a field may name."""

    dtypes: tuple[DType, ...]


@dataclass(frozen=True)
class AtMost:
    """The longest that a list may be. An instruction with an unlimited list has no fixed length."""

    count: Callable[[Target], int]


Size = Annotated[int, SizeBits(short=7)]
Event = Annotated[int, EventBits()]
ScalarRegister = Annotated[int, ScalarRegisterBits()]
Word = Annotated[int, Bits(32, signed=True, short=16)]
Code = Annotated[int, Bits(8, signed=True)]  # an INT8 value
LayerIndex = Annotated[int, Bits(16, short=7)]
ValueType = Annotated[DType, Only((DType.I8, DType.F16))]
SumType = Annotated[DType, Only((DType.I32, DType.F32))]

Shape = Annotated[tuple[Size, ...], AtMost(lambda target: target.dma.dimensions)]
Waits = Annotated[tuple[Event, ...], AtMost(lambda target: target.events.max_waits)]
Signals = Annotated[tuple[Event, ...], AtMost(lambda target: target.events.max_signals)]

Act = Annotated[Operand, In((Memory.ACT,))]
Weight = Annotated[Operand, In((Memory.WEIGHT,), max_strides=0)]
Acc = Annotated[Operand, In((Memory.ACC,), max_strides=0)]
Dram = Annotated[Operand, In(DRAM)]
StridedAcc = Annotated[Operand, In((Memory.ACC,), max_strides=2)]
StridedWeight = Annotated[Operand, In((Memory.WEIGHT,))]
Destination = Annotated[Operand, In((Memory.ACT, *WRITABLE_DRAM))]

# Records that all dialects share know nothing of targets, so their integers get a width here.
SHARED_RECORDS: dict[type, Bits] = {
    Window: SizeBits(short=2),
    Normalization: SizeBits(),
    Rescale: Bits(8, signed=True),
    WriteBack: Bits(8, signed=True),
}
