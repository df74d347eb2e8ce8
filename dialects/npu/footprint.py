"""The exact set of bytes that an access touches, as a bit mask, and the ports that it holds."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from ...targets import Target
from .operands import SRAMS, Access, Memory


class Footprint(NamedTuple):
    """Bit `i` of `mask` stands for the byte `start + i`. `stop` is one past the last byte."""

    start: int
    stop: int
    mask: int

    def overlaps(self, other: "Footprint") -> bool:
        if self.stop <= other.start or other.stop <= self.start:
            return False
        if self.start <= other.start:
            return bool(self.mask >> (other.start - self.start) & other.mask)
        return bool(other.mask >> (self.start - other.start) & self.mask)


def reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The lowest offset in a strided shape, and one past the highest."""
    low, high = 0, shape[-1]
    for count, stride in zip(shape, strides, strict=False):
        if stride < 0:
            low += (count - 1) * stride
        else:
            high += (count - 1) * stride
    return low, high


@lru_cache(maxsize=1024)
def _pattern(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """The mask of a strided shape, and where it starts relative to the first element."""
    mask, start = (1 << shape[-1]) - 1, 0
    for count, stride in reversed(list(zip(shape, strides, strict=False))):
        start += min(0, (count - 1) * stride)
        copies = 1
        while copies < count:
            more = min(copies, count - copies)
            mask |= mask << (more * abs(stride))
            copies += more
    return mask, start


def footprint(access: Access) -> Footprint:
    """The operand's register must already have been added to its address."""
    operand = access.operand
    mask, offset = _pattern(access.shape, operand.strides)
    start = operand.address + offset
    if operand.window:
        first, size = operand.window
        start = first + (start - first) % size
        if start + mask.bit_length() > first + size:
            unwrapped, mask, start = mask << (start - first), 0, first
            while unwrapped:
                mask |= unwrapped & ((1 << size) - 1)
                unwrapped >>= size
    return Footprint(start, start + mask.bit_length(), mask)


def _banks(access: Access, bank_bytes: int) -> int:
    """Every bank from that of the lowest byte to that of the highest, around the window."""

    def between(start: int, stop: int) -> int:
        return (2 << (stop - 1) // bank_bytes) - (1 << start // bank_bytes)

    operand = access.operand
    low, high = reach(access.shape, operand.strides)
    if not operand.window:
        return between(operand.address + low, operand.address + high)
    first, size = operand.window
    start, end = first + (operand.address + low - first) % size, first + size
    stop = start + min(high - low, size)
    return between(start, min(stop, end)) | (stop > end and between(first, stop - size))


def _row_bits(target: Target) -> int:
    """A set of ports has a row of bits for each SRAM's read ports, and one for its write ports."""
    sram = target.sram
    return max(sram.activation_bytes, sram.weight_bytes, sram.accumulator_bytes) // sram.bank_bytes


@lru_cache(maxsize=1 << 14)
def _ports(access: Access, bank_bytes: int, row_bits: int) -> int:
    if (memory := access.operand.memory) not in SRAMS:
        return 0
    banks = _banks(access, bank_bytes) << 2 * SRAMS.index(memory) * row_bits
    reads = not access.writes or memory is Memory.ACC  # each pass adds to the one before
    return banks * reads | banks * access.writes << row_bits


def ports(accesses: Iterable[Access], target: Target) -> int:
    """A bit for each SRAM port that an instruction with these accesses holds while it runs."""
    bank_bytes, row_bits, held = target.sram.bank_bytes, _row_bits(target), 0
    for access in accesses:
        held |= _ports(access, bank_bytes, row_bits)
    return held


class BankPort(NamedTuple):
    memory: Memory
    bank: int
    writes: bool


def first_port(held: int, target: Target) -> BankPort:
    row, bank = divmod((held & -held).bit_length() - 1, _row_bits(target))
    return BankPort(SRAMS[row // 2], bank, bool(row % 2))
