"""Finds the stretches of code that repeat, but for a constant step in each address."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise, zip_longest
from math import gcd
from typing import NamedTuple

import numpy as np

from ...backend.execution import form_of, operands
from ...dialects.arithmetic import Array
from ...dialects.npu import SRAMS, Barrier, Instruction, Operand, sram_bytes
from ...dialects.npu.footprint import footprint
from ...targets import Target
from ...targets.cost import window_unit

PERIODS_TRIED = 12  # at each instruction: the distances to its next few recurrences
LONGEST_PERIOD = 4096
LEAST_SAVING = 6  # instructions; fewer do not pay for a loop and its registers
NO_WINDOW = 2**62  # no two steps are equal modulo this

Window = tuple[int, int] | None


class Repeat(NamedTuple):
    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns

    @property
    def saving(self) -> int:
        """In instructions."""
        return self.period * (self.turns - 1)


class Repeats:
    """Two instructions are of one kind if they differ in nothing but their addresses."""

    def __init__(self, code: Sequence[Instruction | Barrier], target: Target) -> None:
        self._code, self._target = code, target
        kinds: dict[Hashable, int] = {}
        self._kinds = [kinds.setdefault(form_of(part), len(kinds)) for part in code]
        self.addresses = list(map(addresses_of, code))
        places: list[list[int]] = [[] for _ in kinds]
        for place, kind in enumerate(self._kinds):
            places[kind].append(place)
        self._windows = list(map(self._windows_of_kind, places))
        sizes = ([x[1] if x else NO_WINDOW for x in windows] for windows in self._windows)
        self._address_table, self._size_table = _table(self.addresses), _table(sizes)[self._kinds]

    def windows(self, place: int) -> list[Window]:
        """For each operand, its own window, or one around the buffers that it uses in turn."""
        return self._windows[self._kinds[place]]

    def steps(self, place: int, period: int) -> list[int]:
        """How far each operand moves from one turn to the next."""
        moves = zip(self.addresses[place], self.addresses[place + period], strict=True)
        return [
            (after - before) % window[1] if window else after - before
            for (before, after), window in zip(moves, self.windows(place), strict=True)
        ]

    def best(self) -> list[Repeat]:
        """Repeats that do not overlap, in order. Those that save most are chosen first."""
        candidates = [
            (-repeat.saving, repeat) for repeat in self._all() if repeat.saving >= LEAST_SAVING
        ]
        heapify(candidates)
        taken, chosen = bytearray(len(self._code)), list[Repeat]()
        while candidates:
            _, repeat = heappop(candidates)
            if taken.find(1, repeat.start, repeat.stop) < 0:
                chosen.append(repeat)
                taken[repeat.start : repeat.stop] = b"\1" * (repeat.stop - repeat.start)
                continue
            stop = repeat.start
            while (start := taken.find(0, stop, repeat.stop)) >= 0:
                stop = taken.find(1, start, repeat.stop)
                stop = repeat.stop if stop < 0 else stop
                rest = Repeat(start, repeat.period, (stop - start) // repeat.period)
                if rest.saving >= LEAST_SAVING:
                    heappush(candidates, (-rest.saving, rest))
        return sorted(chosen)

    def _all(self) -> list[Repeat]:
        """The search for each period only moves forwards, which keeps the time linear."""
        searched, found = defaultdict[int, int](int), list[Repeat]()
        for period, place in _recurrences(np.array(self._kinds, np.int32)):
            if place >= searched[period]:
                searched[period] = self._follow(place, period, found)
        return found

    def _follow(self, place: int, period: int, found: list[Repeat]) -> int:
        """Adds the repeats around `place`, and returns where kinds stop recurring at `period`."""
        kinds, start, stop = self._kinds, place, place
        while start and kinds[start - 1] == kinds[start - 1 + period]:
            start -= 1
        while stop + period < len(kinds) and kinds[stop] == kinds[stop + period]:
            stop += 1
        if stop - start >= max(period, LEAST_SAVING):
            moves = (
                self._address_table[start + period : stop + period]
                - self._address_table[start:stop]
            )
            steps = moves % self._size_table[start:stop]
            uneven = (start + (steps[:-period] != steps[period:]).any(1).nonzero()[0]).tolist()
            for before, after in pairwise([start - 1, *uneven, stop - period]):
                turns = 2 + (after - before - 1) // period
                if turns > 2 or before < start:
                    found.append(Repeat(before + 1, period, turns))
        return stop

    def _windows_of_kind(self, places: list[int]) -> list[Window]:
        part = self._code[places[0]]
        return [
            operand.window or self._ring(part, operand, (self.addresses[at][k] for at in places))
            for k, operand in enumerate(operands(part))
        ]

    def _ring(self, part: Instruction | Barrier, operand: Operand, used: Iterable[int]) -> Window:
        """A window changes nothing if each use of the operand lies wholly inside it."""
        addresses = sorted(set(used)) if operand.memory in SRAMS else []
        spacings = {after - before for before, after in pairwise(addresses)}
        if len(spacings) != 1 or isinstance(part, Barrier):
            return None
        (spacing,) = spacings
        uses = [footprint(a) for a in part.accesses(self._target) if a.operand is operand]
        apart = all(
            operand.address == use.start and use.stop - use.start <= spacing for use in uses
        )
        inside = addresses[-1] + spacing <= sram_bytes(self._target, operand.memory)
        window = addresses[0], spacing * len(addresses)
        in_rows = gcd(*window) % window_unit(self._target) == 0
        return window if apart and inside and in_rows else None


def addresses_of(part: Instruction | Barrier) -> list[int]:
    return [operand.address for operand in operands(part)]


def _table(rows: Iterable[list[int]]) -> Array:
    """Short rows are filled with ones."""
    rows = list(rows)
    columns = list(zip_longest(*rows, fillvalue=1))
    return np.array(columns, np.int64).reshape(len(columns), len(rows)).T


def _recurrences(kinds: Array) -> Iterable[tuple[int, int]]:
    """Periods, each with the places at which a kind recurs after it and a repeat might lie."""
    count, tried = len(kinds), np.arange(1, PERIODS_TRIED + 1, dtype=np.int32)
    by_kind = np.argsort(kinds, kind="stable").astype(np.int32)
    others = by_kind[(np.arange(count, dtype=np.int32)[:, None] + tried).clip(max=count - 1)]
    periods = others - by_kind[:, None]
    valid = (kinds[others] == kinds[by_kind, None]) & (periods > 0) & (periods <= LONGEST_PERIOD)
    places, periods = by_kind[valid.nonzero()[0]], periods[valid]

    def recurs(distance: Array | int) -> Array:
        at = places + distance
        return (
            (at >= 0)
            & (at + periods < count)
            & (kinds[at % count] == kinds[(at + periods) % count])
        )

    # At least half of a repeat's first turns lies on one side of the place.
    half = np.maximum(periods, LEAST_SAVING) // 2
    likely = recurs(1) & recurs(half) | recurs(-1) & recurs(-half)
    keys = np.sort(periods[likely].astype(np.int64) * count + places[likely])
    firsts = keys[np.diff(keys, prepend=-2) > 1]  # a neighbour would lead to the same repeats
    return (divmod(key, count) for key in firsts.tolist())
