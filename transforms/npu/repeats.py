"""Finds the stretches of code that repeat, but for a constant step in each address."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from itertools import pairwise
from math import gcd
from typing import NamedTuple

from ...backend.execution import operands, with_operands
from ...dialects.npu import SRAMS, Barrier, Instruction, Operand, sram_bytes
from ...dialects.npu.footprint import footprint
from ...targets import Target
from ...targets.cost import window_unit

PERIODS_TRIED = 12  # at each instruction: the distances to its next few recurrences
LONGEST_PERIOD = 4096
LEAST_SAVING = 6  # instructions; fewer do not pay for a loop and its registers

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
        kinds: dict[Instruction | Barrier, int] = {}
        self._kinds = [kinds.setdefault(with_operands(x, _unplaced), len(kinds)) for x in code]
        self._addresses = [[operand.address for operand in operands(x)] for x in code]
        self._places = defaultdict[int, list[int]](list)
        for place, kind in enumerate(self._kinds):
            self._places[kind].append(place)
        self._windows: dict[int, list[Window]] = {}

    def windows(self, place: int) -> list[Window]:
        """For each operand, its own window, or one around the buffers that it uses in turn."""
        kind = self._kinds[place]
        if kind not in self._windows:
            used = zip(*(self._addresses[other] for other in self._places[kind]), strict=True)
            self._windows[kind] = [
                operand.window or self._ring(self._code[place], operand, sorted(set(addresses)))
                for operand, addresses in zip(operands(self._code[place]), used, strict=True)
            ]
        return self._windows[kind]

    def steps(self, place: int, period: int) -> list[int]:
        """How far each operand moves from one turn to the next."""
        moves = zip(self._addresses[place], self._addresses[place + period], strict=True)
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
        later = [list[int]()] * len(self._code)
        for places in self._places.values():
            for index, place in enumerate(places):
                later[place] = places[index + 1 : index + 1 + PERIODS_TRIED]
        searched, found = defaultdict[int, int](int), list[Repeat]()
        for place, recurrences in enumerate(later):
            for period in (other - place for other in recurrences):
                if place >= searched[period] and period <= LONGEST_PERIOD:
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
            steps = {at: self.steps(at, period) for at in range(start, stop)}
            uneven = [at for at in range(start, stop - period) if steps[at] != steps[at + period]]
            for before, after in pairwise([start - 1, *uneven, stop - period]):
                turns = 2 + (after - before - 1) // period
                if turns > 2 or before < start:
                    found.append(Repeat(before + 1, period, turns))
        return stop

    def _ring(self, part: Instruction | Barrier, operand: Operand, addresses: list[int]) -> Window:
        """A window changes nothing if each use of the operand lies wholly inside it."""
        spacings = {after - before for before, after in pairwise(addresses)}
        if len(spacings) != 1 or operand.memory not in SRAMS or isinstance(part, Barrier):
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


def _unplaced(operand: Operand) -> Operand:
    return Operand(operand.memory, 0, operand.strides, operand.window)
