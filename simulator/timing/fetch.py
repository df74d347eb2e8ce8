"""A core's instruction buffer, which fetch fills ahead of issue.

What passes through the buffer is one stream of bytes: the program, with the body of each loop
that does not fit repeated. Positions below are offsets into that stream.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ...targets import Target
from ...targets.cost import round_up

RAMP_UP_FETCHES = 3  # so that a program starts soon, fetches double this often up to a burst


class InstructionBuffer:
    """`path` has the index of each bundle that the core issues. A step is a place in it.

    `lengths` are those of the program's bundles, in bytes. They are whole beats.
    """

    def __init__(self, path: Iterable[int], lengths: Sequence[int], target: Target) -> None:
        beat = target.dram.beat_bytes
        self._capacity = target.fetch.buffer_bytes // beat * beat
        self._burst = target.fetch.burst_bytes
        self._length = round_up(self._burst >> RAMP_UP_FETCHES, beat)
        self._needs: list[int] = []  # for each step, how much must have arrived
        self._breaks: list[int] = []  # where the stream jumps in DRAM, so a transfer must end
        addresses = list(accumulate(lengths, initial=0))
        starts: list[int] = []
        repeated = address = 0
        for index in path:
            jumped_back = address - addresses[index]
            if jumped_back > self._capacity:
                self._breaks.append(repeated + address)
                repeated += jumped_back
            address = addresses[index + 1]
            starts.append(repeated + addresses[index])
            self._needs.append(repeated + address)
        self._end = repeated + address
        self._breaks.append(self._end)
        self._keeps = list(accumulate(reversed(starts), min))[::-1]  # the oldest byte still needed
        self._arrived = self._requested = self._first_missing = 0

    def holds(self, step: int) -> bool:
        return self._needs[step] <= self._arrived

    def request(self, step: int) -> tuple[int, int] | None:
        """Begins the next fetch, if there is room: its length, and the first step that it brings.

        A fetch waits for room for its whole length, unless issue has run dry.
        """
        if self._arrived < self._requested or self._arrived == self._end:
            return None
        next_break = self._breaks[bisect_right(self._breaks, self._arrived)]
        length = min(self._length, next_break - self._arrived)
        room = self._capacity - (self._arrived - self._keeps[step])
        if not room or (room < length and self.holds(step)):
            return None
        length = min(length, room)
        self._requested += length
        self._length = min(2 * self._length, self._burst)
        while self.holds(self._first_missing):
            self._first_missing += 1
        return length, self._first_missing

    def arrive(self) -> None:
        self._arrived = self._requested
