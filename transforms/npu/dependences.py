"""Which instructions must follow which, from the bytes that they touch.

Dependences are between strided footprints rather than values. So a reused address makes one, and
two channel slices of the same rows do not.
"""

from collections import defaultdict
from collections.abc import Iterable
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


def dependences(instructions: Iterable[Iterable[Access]]) -> list[set[int]]:
    """For each instruction, the earlier ones that wrote what it touches, or read what it writes."""
    writers: dict[Page, list[tuple[int, int]]] = defaultdict(list)
    readers: dict[Page, list[tuple[int, int]]] = defaultdict(list)
    found: list[set[int]] = []
    for index, accesses in enumerate(instructions):
        earlier: set[int] = set()
        for access in accesses:
            if access.operand.memory in READ_ONLY:
                continue
            for page, mask in _pages(access):
                if not access.writes:
                    earlier.update([other for other, theirs in writers[page] if theirs & mask])
                    readers[page].append((index, mask))
                    continue
                for users in (writers, readers):  # the overwritten bytes leave the record
                    remaining: list[tuple[int, int]] = []
                    for other, theirs in users[page]:
                        if shared := theirs & mask:
                            earlier.add(other)
                            theirs ^= shared
                        if theirs:
                            remaining.append((other, theirs))
                    users[page] = remaining
                writers[page].append((index, mask))
        earlier.discard(index)
        found.append(earlier)
    return found
