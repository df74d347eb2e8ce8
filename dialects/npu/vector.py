"""Programs of the `vector` engine."""

from dataclasses import dataclass

from ...targets import Target
from .instructions import Engine, Instruction, Timing
from .operands import Access


@dataclass(frozen=True)
class Vector(Instruction):
    """Runs a short program of register steps over strided streams in activation SRAM."""

    mnemonic = "vector"
    ENGINE = Engine.VECTOR

    def accesses(self, target: Target) -> tuple[Access, ...]:
        raise NotImplementedError

    def timing(self, target: Target) -> Timing:
        raise NotImplementedError
