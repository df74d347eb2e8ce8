"""Spreads a core's sums over its accumulators, so that the array and write-back can overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...dialects import npu
from ...dialects.npu import Access, Memory, Operand
from ...targets import Target
from ...targets.cost import ceil_div

START = Operand(Memory.ACC, 0)


@dataclass(eq=False)
class Chain:
    """The `mac` instructions that build some sums, and the `drain` that takes them away."""

    members: list[int]
    size: int  # of the sums, in bytes
    sums: Operand | None = None  # their place, once the chain has been opened
    banks: int = 0  # a bit for each that it holds


def find_chains(code: Iterable[tuple[int, npu.Item, Sequence[Access]]]) -> list[Chain]:
    """Empty unless the accumulators hold one set of sums at a time, as lowering leaves them."""
    chains: list[Chain] = []
    is_open = False
    for index, item, accesses in code:
        in_sums = [access for access in accesses if access.operand.memory is START.memory]
        if isinstance(item, (npu.Mac, npu.Drain)):
            starts = isinstance(item, npu.Mac) and not item.accumulate
            if starts == is_open or item.sums != START:
                return []
            size = in_sums[0].shape[-1]
            if starts:
                chains.append(Chain([], size))
            elif size != chains[-1].size:
                return []
            chains[-1].members.append(index)
            is_open = isinstance(item, npu.Mac)
        elif in_sums:
            return []
    return [] if is_open else chains


class Accumulators:
    """Hands out whole banks, in a ring. `oldest` is the first chain that has had none yet."""

    def __init__(self, chains: Sequence[Chain], target: Target) -> None:
        self._capacity, self._bank = target.sram.accumulator_bytes, target.sram.bank_bytes
        self._chains = iter(chains)
        self._next_bank = self._busy_banks = 0
        self.oldest = next(self._chains, None)
        self.open: list[Chain] = []

    def try_open(self, chain: Chain) -> bool:
        """Gives `chain` the next banks, if they are free."""
        count, total = ceil_div(chain.size, self._bank), self._capacity // self._bank
        banks = ((1 << count) - 1) << self._next_bank
        banks = (banks | banks >> total) & ((1 << total) - 1)  # wrapped around the ring
        if banks & self._busy_banks:
            return False
        chain.sums = Operand(Memory.ACC, self._next_bank * self._bank, window=(0, self._capacity))
        chain.banks = banks
        self.open.append(chain)
        self._busy_banks |= banks
        self._next_bank = (self._next_bank + count) % total
        while self.oldest and self.oldest.sums:
            self.oldest = next(self._chains, None)
        return True

    def close(self, chain: Chain) -> None:
        self._busy_banks &= ~chain.banks
        self.open.remove(chain)
