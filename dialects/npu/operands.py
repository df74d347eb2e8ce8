"""Memories, and the strided operands that instructions have in them."""

from enum import StrEnum
from functools import lru_cache
from math import prod
from typing import NamedTuple, Self

from xdsl.parser import AttrParser

from ...targets import Target


class Memory(StrEnum):
    """An SRAM of the core, or a DRAM region whose base address the driver chooses."""

    ACT = "act"
    WEIGHT = "weight"
    ACC = "acc"
    CONSTANTS = "constants"
    ARENA = "arena"
    INPUT = "input"
    OUTPUT = "output"


SRAMS = (Memory.ACT, Memory.WEIGHT, Memory.ACC)
DRAM = (Memory.CONSTANTS, Memory.ARENA, Memory.INPUT, Memory.OUTPUT)
WRITABLE_DRAM = (Memory.ARENA, Memory.OUTPUT)


def sram_bytes(target: Target, memory: Memory) -> int:
    sram = target.sram
    sizes = (sram.activation_bytes, sram.weight_bytes, sram.accumulator_bytes)
    return sizes[SRAMS.index(memory)]


class Operand(NamedTuple):
    """Where an instruction's data lies: `act[4096 + r3 by 1792, 32 wrap 4096, 7168]`.

    The instruction gives the shape. Its innermost dimension is a run of contiguous bytes, and
    `strides` are those of the others, in bytes, outermost first. The scalar `register` is added to
    the address at issue; r0 is always zero. With a `window` (start and size, SRAM only), the
    address of each byte wraps around inside it.
    """

    memory: Memory
    address: int
    strides: tuple[int, ...] = ()
    window: tuple[int, int] | None = None
    register: int = 0

    def shifted(self, distance: int) -> "Operand":
        address = self.address + distance
        if self.window:
            start, size = self.window
            address = start + (address - start) % size
        return Operand(self.memory, address, self.strides, self.window, self.register)

    def __str__(self) -> str:
        text = f"{self.address} + r{self.register}" if self.register else str(self.address)
        if self.strides:
            text += f" by {', '.join(map(str, self.strides))}"
        if self.window:
            text += f" wrap {self.window[0]}, {self.window[1]}"
        return f"{self.memory}[{text}]"

    @classmethod
    def parse(cls, parser: AttrParser) -> Self:
        def integers(keyword: str) -> tuple[int, ...]:
            if not parser.parse_optional_keyword(keyword):
                return ()
            values = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_integer)
            return tuple(values)

        memory = Memory(parser.parse_keyword_in(list(Memory)))
        with parser.in_square_brackets():
            address, register = parser.parse_integer(), "r0"
            if parser.parse_optional_punctuation("+"):
                register = parser.parse_identifier()
            if not (register.startswith("r") and register[1:].isdigit()):
                parser.raise_error("expected a scalar register, such as r1")
            strides, window = integers("by"), integers("wrap")
            if len(window) not in (0, 2):
                parser.raise_error("a window has a start and a size")
        wrap = (window[0], window[1]) if window else None
        return cls(memory, address, strides, wrap, int(register[1:]))


class Access(NamedTuple):
    """Bytes that an instruction reads or writes. `shape` ends with the length of a run."""

    operand: Operand
    shape: tuple[int, ...]
    writes: bool = False

    def runs(self) -> tuple[int, int]:
        """The number of contiguous runs, and their length, with touching neighbours joined."""
        return _runs(self.shape, self.operand.strides)[0]

    def axes(self) -> tuple[tuple[int, int], ...]:
        """The count and stride of each axis that lies between those runs."""
        return _runs(self.shape, self.operand.strides)[1]


@lru_cache(maxsize=4096)
def _runs(
    shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[tuple[int, int], tuple[tuple[int, int], ...]]:
    *counts, run = shape
    while counts and (counts[-1] == 1 or strides[len(counts) - 1] == run):
        run *= counts.pop()
    axes = ((count, stride) for count, stride in zip(counts, strides, strict=False) if count > 1)
    return (prod(counts), run), tuple(axes)
