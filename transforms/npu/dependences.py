"""Which instructions must follow which, from the bytes that they touch.

Dependences are between strided footprints rather than values. So a reused address makes one, and
two channel slices of the same rows do not.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from math import gcd

from ...dialects.npu import Access, Memory, Operand
from ...dialects.npu.footprint import footprint
from ...progress import track_long
from ...targets.cost import ceil_div

PAGE_CELLS = 3072  # Python allocates a mask of up to this many bits quickly
READ_ONLY = (Memory.CONSTANTS, Memory.INPUT)

Users = dict[int, list[int]]  # by a mask of cells, the instructions that have used them


@lru_cache(maxsize=1 << 14)  # scheduling and synchronizing ask for the same
def _page_masks(access: Access, cell: int) -> list[tuple[int, int]]:
    """The footprint as a mask for each page, so that only nearby accesses are compared."""
    if cell > 1:
        (memory, address, strides, window, _), (*counts, run), _ = access
        window = window and (window[0] // cell, window[1] // cell)
        operand = Operand(memory, address // cell, tuple([x // cell for x in strides]), window)
        access = Access(operand, (*counts, ceil_div(run, cell)))
    start, stop, mask = footprint(access)
    first, offset = divmod(start, PAGE_CELLS)
    if stop - start + offset <= PAGE_CELLS:
        return [(first, mask << offset)]
    bits = (mask << offset).to_bytes((stop - start + offset + 7) // 8, "little")
    size = PAGE_CELLS // 8
    masks = [int.from_bytes(bits[at : at + size], "little") for at in range(0, len(bits), size)]
    return [page for page in enumerate(masks, first) if page[1]]


def _overwrite(page: tuple[Users, Users], mask: int, earlier: set[int]) -> None:
    """Adds the users of `mask` to `earlier`, and takes those cells from them."""
    for users in page:
        for theirs in list(users):
            if common := theirs & mask:
                indices = users.pop(theirs)
                earlier.update(indices)
                if common != theirs:
                    users.setdefault(theirs ^ common, []).extend(indices)


def dependences(instructions: Sequence[Sequence[Access]], exact: bool = True) -> list[set[int]]:
    """For each instruction, the earlier ones that wrote what it touches, or read what it writes.

    A mask has a bit for each cell: the most bytes of a memory such that all runs start on one.
    Unless `exact`, a run may end inside a cell, which leaves out only what the rest implies.
    """
    pages = defaultdict[tuple[Memory, int], tuple[Users, Users]](lambda: ({}, {}))
    cells = dict.fromkeys(Memory, 0)
    for (memory, address, strides, window, _), shape, _ in set(chain.from_iterable(instructions)):
        cells[memory] = gcd(cells[memory], address, *strides, *window or (), shape[-1] * exact)

    @lru_cache(maxsize=1 << 14)
    def touched_by(access: Access) -> list[tuple[tuple[Users, Users], int]]:
        """The writers and readers of each of its pages, and its mask there."""
        memory = access.operand.memory
        masks = () if memory in READ_ONLY else _page_masks(access, cells[memory])
        return [(pages[memory, number], mask) for number, mask in masks]

    found: list[set[int]] = []
    for index, accesses in enumerate(track_long(instructions, "Ordering", len(instructions))):
        earlier: set[int] = set()
        for access in accesses:
            if access.writes:
                for page, mask in touched_by(access):
                    _overwrite(page, mask, earlier)
                    page[0][mask] = [index]
            else:
                for (writers, readers), mask in touched_by(access):
                    for theirs, others in writers.items():
                        if theirs & mask:
                            earlier.update(others)
                    readers.setdefault(mask, []).append(index)
        earlier.discard(index)
        found.append(earlier)
    return found
