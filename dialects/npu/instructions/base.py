"""What every instruction declares, and the one that only waits and signals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import prod
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from ....targets import Target, cost
from ....targets.actions import Actions
from ...arithmetic import Array, DType
from ..fields import (
    LayerIndex,
    Signals,
    Size,
    Waits,
)
from ..operands import SRAMS, Access, Operand

SUM_BYTES = 4
TABLE_BYTES = cost.TABLE_BYTES

Extent = tuple[Size, Size, Size]  # rows, columns, channels
P = TypeVar("P")
T = TypeVar("T")

_MEMO = "_memo"


class Engine(StrEnum):
    LOAD_ACT = "load_act"
    LOAD_WEIGHT = "load_weight"
    MAC = "mac"
    VECTOR = "vector"
    POOL = "pool"
    CHANNEL = "channel"
    STORE = "store"


class Slot(StrEnum):
    LOAD_ACT = "load_act"
    LOAD_WEIGHT = "load_weight"
    COMPUTE = "compute"
    WRITE_BACK = "write_back"


SLOTS = dict.fromkeys(Engine, Slot.COMPUTE) | {
    Engine.LOAD_ACT: Slot.LOAD_ACT,
    Engine.LOAD_WEIGHT: Slot.LOAD_WEIGHT,
    Engine.STORE: Slot.WRITE_BACK,
}
_STEP_COUNTS = {
    Engine.VECTOR: "vector_steps",
    Engine.POOL: "window_steps",
    Engine.CHANNEL: "window_steps",
}


class Timing(NamedTuple):
    """An operation takes `lead` cycles, then the longer of `work` and its time on the bus."""

    work: int
    lead: int = 0
    bus_bytes: int = 0


@dataclass(frozen=True)
class Instruction:
    """Work for one engine. `layer` indexes the program's layers, for reports and faults."""

    mnemonic: ClassVar[str]
    ENGINE: ClassVar[Engine]
    OPCODE: ClassVar[int | None] = None  # of 16 bits, for an instruction from a plug-in

    wait: Waits = field(default=(), kw_only=True)
    signal: Signals = field(default=(), kw_only=True)
    layer: LayerIndex = field(default=0, kw_only=True)

    @property
    def engine(self) -> Engine:
        return self.ENGINE

    def changed(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, but several times faster."""
        copy, state = object.__new__(type(self)), self.__dict__ | fields
        state.pop(_MEMO, None)
        object.__setattr__(copy, "__dict__", state)
        return copy

    def accesses(self, target: Target) -> tuple[Access, ...]:
        """All that it reads and writes, reads first."""
        raise NotImplementedError

    def timing(self, target: Target) -> Timing:
        raise NotImplementedError

    def actions(self, target: Target) -> Actions:
        """What it costs in energy, besides DRAM: by default each access once, and its steps."""
        counts: dict[str, int] = {}
        for operand, shape, writes in self.accesses(target):
            if operand.memory in SRAMS:
                name = f"{operand.memory}_{'writes' if writes else 'reads'}"
                counts[name] = counts.get(name, 0) + prod(shape)
        if name := _STEP_COUNTS.get(self.engine):
            counts[name] = max(0, self.timing(target).work - target.engines.startup_cycles)
        return Actions(**counts)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        """An array for each access that writes, given the bytes of each one that reads.

        All have a leading axis of passes, of length 1 in weight SRAM. A result may have any type
        and shape that give its access's bytes.
        """
        raise NotImplementedError


def remembered(derive: Callable[[P], T]) -> Callable[[P], T]:
    """Keeps the result with the instruction: hashing one takes as long as deriving most things."""
    key = object()

    def recall(instruction: P) -> T:
        memo = instruction.__dict__.setdefault(_MEMO, {})
        if (known := memo.get(key)) is None:
            known = memo[key] = derive(instruction)
        return known

    return recall


def feature_map(
    target: Target, operand: Operand, extent: Extent, dtype: DType, writes: bool = False
) -> Access:
    rows, columns, channels = extent
    run = channels * dtype.bytes
    if len(operand.strides) != 3:
        return Access(operand, (rows, columns, run), writes)
    return Access(operand, (rows, columns, run // target.array.depth, target.array.depth), writes)


def typed(data: Array, shape: tuple[int, ...], dtype: DType) -> Array:
    """The bytes of a read as `[passes, *shape]` values."""
    return data.view(dtype.numpy).reshape(len(data), *shape)


@dataclass(frozen=True)
class Nop(Instruction):
    """Only waits and signals, for an operation that needs more events than it can name."""

    mnemonic = "nop"
    on: Engine

    @property
    def engine(self) -> Engine:
        return self.on

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return ()

    def timing(self, target: Target) -> Timing:
        return Timing(1)

    def actions(self, target: Target) -> Actions:
        return Actions()

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return ()
