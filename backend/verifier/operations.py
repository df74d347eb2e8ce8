"""An executed instruction, and its place in the order that every timing keeps.

Each engine of each core is a lane. Its nth operation starts at tick 2n - 1 and ends at tick 2n. A
clock holds, for every lane, the last tick that is sure to have passed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ...dialects.npu import Access, Engine, Instruction, LayerDescriptor, Memory
from ...errors import Error
from ..messages import describe

Clock = Sequence[int]

LANES = {engine: lane for lane, engine in enumerate(Engine)}


def later(first: Clock, second: Clock) -> list[int]:
    """What is sure to have passed when both clocks have."""
    return [a if a > b else b for a, b in zip(first, second, strict=True)]


@dataclass(eq=False, slots=True)
class Operation:
    """Once it has started, `clock` is that moment's and `end` is its own last tick."""

    core: int
    bundle: int
    instruction: Instruction
    layers: Sequence[LayerDescriptor]
    accesses: tuple[Access, ...] = ()
    ports: int = 0
    lane: int = 0
    end: int = 0
    clock: Clock = ()

    def __str__(self) -> str:
        core = f" of core {self.core}" if self.core else ""
        return f"{describe(self.instruction, self.layers)} in bundle {self.bundle}{core}"

    def fault(self, cause: str) -> Error:
        return Error(f"{self}: {cause}")

    def race(self, access: Access, address: int, other: "Operation", other_writes: bool) -> Error:
        verbs = ("reads", "writes")
        missing = "event" if other.core == self.core else "barrier"
        return self.fault(
            f"race: it {verbs[access.writes]} {place(access.operand.memory, address)}, which "
            f"{other} {verbs[other_writes]}, and no {missing} orders the two"
        )

    def unwritten(self, access: Access, address: int) -> Error:
        where = place(access.operand.memory, address)
        return self.fault(f"it reads {where}, which nothing is sure to have written by then")


def place(memory: Memory, address: int) -> str:
    return f"{memory}[{address}]"
