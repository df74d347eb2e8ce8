"""The outcome of a timing simulation: when each operation ran, and what held it up."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from ..dialects.npu import Engine, Instruction
from ..progress import track_long
from ..targets import Target
from ..targets.actions import Actions, summed

FETCH = "fetch"


class Stall(StrEnum):
    """Why a core did not issue a bundle."""

    FETCH = "instruction fetch"
    QUEUE = "full queue"
    BARRIER = "barrier"


@dataclass(eq=False, slots=True)
class Operation:
    """One executed instruction, with its registers added in, or one instruction fetch.

    Times are in cycles, and `end` is exclusive; -1 stands for what a fault prevented. `after` is
    the last to end of the operations that it needed: the one before it on its engine, and those
    whose events it took. `stall` is what last held up its core's issue before it.
    """

    core: int
    bundle: int
    layer: int
    instruction: Instruction | None
    issued: int = -1
    start: int = -1
    end: int = -1
    dram_bytes: int = 0
    after: "Operation | None" = None
    stall: Stall = Stall.FETCH

    @property
    def engine(self) -> Engine | str:
        return self.instruction.engine if self.instruction else FETCH

    def actions(self, target: Target) -> Actions:
        beats = self.dram_bytes // target.dram.beat_bytes
        own = self.instruction.actions(target) if self.instruction else Actions(fetch_beats=beats)
        return own._replace(dram_beats=beats) if beats else own


@dataclass(frozen=True)
class Timeline:
    """The operations of one pass of a program, in the order in which they started."""

    operations: tuple[Operation, ...]

    @property
    def cycles(self) -> int:
        return max((operation.end for operation in self.operations), default=0)

    @property
    def dram_bytes(self) -> int:
        return sum(operation.dram_bytes for operation in self.operations)

    def tracked(self, description: str) -> Iterable[Operation]:
        """The operations, with a bar if they are many."""
        return track_long(self.operations, description, len(self.operations))

    def actions(self, target: Target) -> Actions:
        """Of all cores. Each turn of a loop is here, so nothing is extrapolated."""
        return summed(operation.actions(target) for operation in self.tracked("Counting actions"))
