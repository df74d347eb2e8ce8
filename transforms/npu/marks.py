"""A mark on each cell of a memory, which an access reads or sets for all of its cells at once.

SRAM is small, wraps around, and is shared out by the byte, which suits bit masks. A tile in DRAM
lies in many rows among those of many others, which suits a strided view of an array.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import gcd
from operator import itemgetter
from typing import NamedTuple, Protocol

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import Access, Memory, Operand
from ...dialects.npu.footprint import footprint, reach
from ...targets.cost import ceil_div, round_up

PAGE_CELLS = 3072  # Python allocates a mask of up to this many bits quickly
UNMARKED = -1
MARK = np.dtype(np.int32)

Page = list[tuple[int, int]]  # masks that share no cell, each with its mark; the newest first


class Marks(Protocol):
    """Those on the cells of one access."""

    def collect(self, found: set[int]) -> None:
        """Adds them to `found`, perhaps with `UNMARKED`."""

    def replace(self, mark: int, found: set[int] | None = None) -> None:
        """Collects them, if there is a set to add to, and leaves `mark` on every cell."""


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


class _Masked:
    def __init__(self, pages: list[tuple[Page, int]]) -> None:
        self._pages = pages  # each with the access's mask there

    def collect(self, found: set[int]) -> None:
        for page, mask in self._pages:
            for theirs, mark in page:
                if common := theirs & mask:
                    found.add(mark)
                    if common == mask:
                        break

    def replace(self, mark: int, found: set[int] | None = None) -> None:
        for page, mask in self._pages:
            kept = [(mask, mark)]
            for theirs, old in page:
                if common := theirs & mask:
                    if found is not None:
                        found.add(old)
                    if common == theirs:
                        continue
                    theirs ^= common
                kept.append((theirs, old))
            page[:] = kept


def in_masks(accesses: Sequence[Access], cell: int) -> Iterator[tuple[Access, Marks]]:
    pages = defaultdict[int, Page](list)
    for access in accesses:
        yield access, _Masked([(pages[page], mask) for page, mask in _page_masks(access, cell)])


class _Viewed:
    def __init__(self, view: Array) -> None:
        self._view = view

    def collect(self, found: set[int]) -> None:
        marks = self._view.ravel()
        found.add(marks.item(0))
        found.update(marks[1:][marks[1:] != marks[:-1]].tolist())

    def replace(self, mark: int, found: set[int] | None = None) -> None:
        if found is not None:
            self.collect(found)
        self._view.fill(mark)


class _Layout(NamedTuple):
    """The bytes of an access, from its address, with each run going on to the end of its cell."""

    low: int
    high: int
    unit: int  # divides the run and all strides
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@lru_cache(maxsize=4096)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], cell: int) -> _Layout:
    # The verifier refuses an empty run or a missing stride, but only later.
    shape = (*shape[:-1][: len(strides)], round_up(max(shape[-1], 1), cell))
    access = Access(Operand(Memory.ARENA, 0, strides), shape)
    axes, run = access.axes(), access.runs()[1]
    shape, strides = (*(count for count, _ in axes), run), tuple(stride for _, stride in axes)
    return _Layout(*reach(shape, strides), gcd(run, *strides), shape, strides)


@lru_cache(maxsize=4096)
def _view_of(layout: _Layout, unit: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Its shape and strides in an array that has a mark for each `unit` bytes."""
    *counts, run = layout.shape
    return (*counts, run // unit), tuple(x // unit * MARK.itemsize for x in (*layout.strides, unit))


def _regions(layouts: dict[Access, _Layout]) -> Iterator[tuple[int, int, list[Access]]]:
    """The start and end of each range of addresses that no access leaves, and those in it."""
    spans = [
        (access.operand.address + layout.low, access.operand.address + layout.high, access)
        for access, layout in layouts.items()
    ]
    spans.sort(key=itemgetter(0))
    start = end = spans[0][0]
    inside: list[Access] = []
    for low, high, access in spans:
        if low >= end and inside:
            yield start, end, inside
            start, inside = low, []
        end = max(end, high)
        inside.append(access)
    yield start, end, inside


def in_arrays(accesses: Sequence[Access], cell: int) -> Iterator[tuple[Access, Marks]]:
    """Cells that no access of their region parts share a mark: a thin tensor slows no other."""
    layouts = {x: _layout(x.shape, x.operand.strides, cell) for x in accesses}
    for start, end, inside in _regions(layouts):
        unit = gcd(*[gcd(x.operand.address - start, layouts[x].unit) for x in inside])
        marks = np.full((end - start) // unit, UNMARKED, MARK)
        for access in inside:
            shape, strides = _view_of(layouts[access], unit)
            offset = (access.operand.address - start) // unit * MARK.itemsize
            yield access, _Viewed(np.ndarray(shape, MARK, marks, offset, strides))
