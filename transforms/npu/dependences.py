"""Which instructions must follow which, from the bytes that they touch.

Dependences are between strided footprints rather than values. So a reused address makes one, and
two channel slices of the same rows do not.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from ...dialects.npu import Access, Memory
from ...dialects.npu.footprint import footprint

PAGE_BYTES = 4096
READ_ONLY = (Memory.CONSTANTS, Memory.INPUT)

Users = list[tuple[int, int]]  # instructions, each with a mask of bytes


def _page_masks(access: Access) -> Iterator[tuple[int, int]]:
    """The footprint as a mask for each page, so that only nearby accesses are compared."""
    start, stop, mask = footprint(access)
    first, offset = divmod(start, PAGE_BYTES)
    bits = (mask << offset).to_bytes((stop - start + offset + 7) // 8, "little")
    size = PAGE_BYTES // 8
    masks = (int.from_bytes(bits[at : at + size], "little") for at in range(0, len(bits), size))
    return enumerate(masks, first)


@dataclass(slots=True)
class _Page:
    """The instructions that use a page, each with its bytes. `ever` covers all that were used."""

    writers: Users = field(default_factory=Users)
    readers: Users = field(default_factory=Users)
    ever: int = 0


def _overwritten(users: Users, mask: int, earlier: set[int]) -> Users:
    """Adds the users of `mask` to `earlier`, and gives them all without those bytes."""
    remaining = Users()
    for index, theirs in users:
        if shared := theirs & mask:
            earlier.add(index)
            theirs ^= shared
        if theirs:
            remaining.append((index, theirs))
    return remaining


def dependences(instructions: Iterable[Iterable[Access]]) -> list[set[int]]:
    """For each instruction, the earlier ones that wrote what it touches, or read what it writes."""
    pages = defaultdict[tuple[Memory, int], _Page](_Page)

    @lru_cache(maxsize=4096)
    def touched_by(access: Access) -> list[tuple[_Page, int]]:
        memory = access.operand.memory
        masks = () if memory in READ_ONLY else _page_masks(access)
        return [(pages[memory, number], mask) for number, mask in masks if mask]

    found: list[set[int]] = []
    for index, accesses in enumerate(instructions):
        earlier = set[int]()
        for access in accesses:
            for page, mask in touched_by(access):
                if not access.writes:
                    for other, theirs in page.writers:
                        if theirs & mask:
                            earlier.add(other)
                elif page.ever & mask:
                    page.writers = _overwritten(page.writers, mask, earlier)
                    page.readers = _overwritten(page.readers, mask, earlier)
                (page.writers if access.writes else page.readers).append((index, mask))
                page.ever |= mask
        found.append(earlier - {index})
    return found
