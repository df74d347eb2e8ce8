"""Which instructions must follow which, from the bytes that they touch.

Dependences are between strided footprints rather than values. So a reused address makes one, and
two channel slices of the same rows do not.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from math import gcd

from ...dialects.npu import Access, Memory
from ...dialects.npu.operands import SRAMS
from ...progress import track_long
from .marks import UNMARKED, Marks, in_arrays, in_masks

READ_ONLY = (Memory.CONSTANTS, Memory.INPUT)


def _marks(accesses: set[Access], exact: bool) -> dict[Access, Marks]:
    """For each access to a memory that can be written."""
    by_memory = defaultdict[Memory, list[Access]](list)
    for access in accesses:
        by_memory[access.operand.memory].append(access)
    found: dict[Access, Marks] = {}
    for memory, own in by_memory.items():
        if memory not in READ_ONLY:
            cell = 0
            for (_, address, strides, window, _), shape, _ in own:
                cell = gcd(cell, address, *strides, *window or (), shape[-1] * exact)
            found.update((in_masks if memory in SRAMS else in_arrays)(own, cell or 1))
    return found


def dependences(instructions: Sequence[Sequence[Access]], exact: bool = True) -> list[set[int]]:
    """For each instruction, the earlier ones that wrote what it touches, or read what it writes.

    Each cell is marked with its writer: on the way forwards the last, and on the way back the next.
    A cell is the most bytes of a memory such that all runs start on one. Unless `exact`, a run may
    end inside a cell, which leaves out only what the rest implies.
    """
    marks_of = _marks(set(chain.from_iterable(instructions)), exact).get
    found: list[set[int]] = []
    history: list[tuple[int, Marks, bool]] = []
    for index, accesses in enumerate(track_long(instructions, "Ordering", len(instructions))):
        earlier: set[int] = set()
        for access in accesses:
            if marks := marks_of(access):
                history.append((index, marks, access.writes))
                if access.writes:
                    marks.replace(index, earlier)
                else:
                    marks.collect(earlier)
        earlier -= {index, UNMARKED}
        found.append(earlier)
    for index, marks, writes in reversed(history):
        if writes:
            marks.replace(index)
        else:
            writers: set[int] = set()
            marks.collect(writers)
            for writer in writers:
                if writer > index:  # a cell that is not written again still has its last writer
                    found[writer].add(index)
    return found
