"""The copies that the three DMA channels make."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ....targets import Target, cost
from ...arithmetic import Array
from ..fields import (
    Act,
    Destination,
    Dram,
    Shape,
    Size,
    StridedWeight,
)
from ..operands import DRAM, Access
from .base import Engine, Instruction, Timing


def _bus_bytes(target: Target, access: Access) -> int:
    return cost.bus_bytes(target, *access.runs()) if access.operand.memory in DRAM else 0


def store_timing(target: Target, work: int, destination: Access) -> Timing:
    bus_bytes = _bus_bytes(target, destination)
    latency = target.dram.latency if bus_bytes else 0
    return Timing(work, target.engines.startup_cycles + latency, bus_bytes)


@dataclass(frozen=True)
class Copy(Instruction):
    source: Act
    destination: Act
    shape: Shape

    def accesses(self, target: Target) -> tuple[Access, ...]:
        return Access(self.source, self.shape), Access(self.destination, self.shape, True)

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        return reads


@dataclass(frozen=True)
class LoadAct(Copy):
    """Copies from DRAM to activation SRAM. `shape` has up to four dimensions, the last in bytes."""

    mnemonic = "load_act"
    ENGINE = Engine.LOAD_ACT
    source: Dram

    def timing(self, target: Target) -> Timing:
        source, destination = self.accesses(target)
        work = cost.stream_cycles(target, *destination.runs())
        return Timing(work, target.dram.latency, _bus_bytes(target, source))


@dataclass(frozen=True)
class LoadWeight(Instruction):
    """Copies from DRAM to weight SRAM.

    If `compressed` is not zero, the source is one run of that many bytes: a mask with a bit for
    each byte of `shape`, lowest bit first and padded to a whole byte, then the non-zero bytes.
    """

    mnemonic = "load_weight"
    ENGINE = Engine.LOAD_WEIGHT
    source: Dram
    destination: StridedWeight
    shape: Shape
    compressed: Size = 0

    def accesses(self, target: Target) -> tuple[Access, ...]:
        source = Access(self.source, (self.compressed,) if self.compressed else self.shape)
        return source, Access(self.destination, self.shape, True)

    def timing(self, target: Target) -> Timing:
        source, destination = self.accesses(target)
        work = cost.stream_cycles(target, *destination.runs())
        if self.compressed:
            work = max(work, cost.expand_cycles(target, prod(self.shape)))
        return Timing(work, target.dram.latency, _bus_bytes(target, source))

    def values(self, reads: Sequence[Array], target: Target) -> Sequence[Array]:
        if not self.compressed:
            return reads
        packed, size = reads[0][0], prod(self.shape)
        mask_bytes = cost.ceil_div(size, 8)
        present = np.unpackbits(packed[:mask_bytes], count=size, bitorder="little").view(np.bool_)
        (positions,) = present.nonzero()
        if mask_bytes + len(positions) > len(packed):
            raise ValueError("the mask of the compressed weights names more bytes than follow it")
        expanded = np.zeros(size, np.uint8)
        expanded[positions] = packed[mask_bytes : mask_bytes + len(positions)]
        return [expanded]


@dataclass(frozen=True)
class Store(Copy):
    """Copies from activation SRAM to DRAM or activation SRAM."""

    mnemonic = "store"
    ENGINE = Engine.STORE
    destination: Destination

    def timing(self, target: Target) -> Timing:
        accesses = self.accesses(target)
        work = max(cost.stream_cycles(target, *access.runs()) for access in accesses)
        return store_timing(target, work, accesses[1])
