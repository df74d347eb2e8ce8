"""Which instructions must follow which, from the bytes that they touch.

Dependences are between strided footprints rather than values. So a reused address makes one, and
two channel slices of the same rows do not.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ...dialects.npu import Access, Memory
from ...dialects.npu.footprint import footprint

PAGE_BYTES = 4096
READ_ONLY = (Memory.CONSTANTS, Memory.INPUT)

Page = tuple[Memory, int]


@lru_cache(maxsize=4096)
def _pages(access: Access) -> list[tuple[Page, int]]:
    """The footprint as a mask for each page, so that only nearby accesses are compared."""
    start, stop, mask = footprint(access)
    first, offset = divmod(start, PAGE_BYTES)
    bits = (mask << offset).to_bytes((stop - start + offset + 7) // 8, "little")
    size = PAGE_BYTES // 8
    masks = (int.from_bytes(bits[at : at + size], "little") for at in range(0, len(bits), size))
    return [((access.operand.memory, page), mask) for page, mask in enumerate(masks, first) if mask]


@dataclass(slots=True)
class _Users:
    """Instructions, each with the bytes of a page that it used. `ever` covers them all."""

    entries: list[tuple[int, int]] = field(default_factory=list[tuple[int, int]])
    ever: int = 0

    def add(self, index: int, mask: int) -> None:
        self.entries.append((index, mask))
        self.ever |= mask

    def of(self, mask: int) -> list[int]:
        return [index for index, theirs in self.entries if theirs & mask]

    def overwrite(self, mask: int) -> list[int]:
        """The users of these bytes, which then leave the record."""
        if not self.ever & mask:
            return []
        found, others = self.of(mask), ~mask
        self.entries = [(i, rest) for i, theirs in self.entries if (rest := theirs & others)]
        return found


def dependences(instructions: Iterable[Iterable[Access]]) -> list[set[int]]:
    """For each instruction, the earlier ones that wrote what it touches, or read what it writes."""
    pages = defaultdict[Page, tuple[_Users, _Users]](lambda: (_Users(), _Users()))
    found: list[set[int]] = []
    for index, accesses in enumerate(instructions):
        earlier: list[int] = []
        for access in accesses:
            for page, mask in () if access.operand.memory in READ_ONLY else _pages(access):
                writers, readers = pages[page]
                if access.writes:
                    earlier += writers.overwrite(mask) + readers.overwrite(mask)
                    writers.add(index, mask)
                else:
                    earlier += writers.of(mask)
                    readers.add(index, mask)
        found.append(set(earlier) - {index})
    return found
