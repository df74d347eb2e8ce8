"""A core's instruction buffer, which fetch fills ahead of the decoder, and the decoder's time.

Positions count bytes of the core's code. The buffer is a ring of them.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from ...backend.encoding import bundle_bytes, encoded_bytes
from ...backend.execution import operand_fields, operands
from ...dialects.npu import Bundle, Instruction, Loop, Vector
from ...dialects.records import record_fields
from ...targets import Target
from ...targets.cost import RELOCATION_CYCLES, round_up

RAMP_UP_FETCHES = 3  # so that a program starts soon, fetches double this often up to a burst
LENGTH_CYCLES = 2  # to read a bundle's first bits, which tell its length
SCALAR_CYCLES = 2  # for the end of its slots, and its scalar


def decode_cycles(bundle: Bundle) -> int:
    """From when a bundle's length is known and all of it has arrived, until it can issue."""
    return sum(map(_instruction_cycles, bundle.slots)) + SCALAR_CYCLES


def _instruction_cycles(instruction: Instruction) -> int:
    """One for the opcode, for each field or item of an open list, and for each operand's banks."""
    kind = type(instruction)
    cycles = 1 + len(record_fields(kind)) + max(1, len(operand_fields(kind)))
    if isinstance(instruction, Vector):
        inputs = len(instruction.inputs)
        cycles += inputs + len(instruction.input_dtypes) + len(instruction.steps) + inputs - 1
    return cycles + RELOCATION_CYCLES * sum(bool(x.register) for x in operands(instruction))


class InstructionBuffer:
    """Follows issue through `bundles`, and knows of a loop only what issue has seen of it.

    The body of a loop is kept while it has turns left. One that proves too long is given up, and
    fetched again for each turn.
    """

    def __init__(self, bundles: Sequence[Bundle], target: Target) -> None:
        self._beat, self._shortest_bundle = target.dram.beat_bytes, bundle_bytes(target)
        self._capacity = target.fetch.buffer_bytes // self._beat * self._beat
        self._burst = target.fetch.burst_bytes
        self._first_length = self._length = round_up(self._burst >> RAMP_UP_FETCHES, self._beat)
        self._bundles = bundles
        self._starts = list(accumulate((encoded_bytes(x, target) for x in bundles), initial=0))
        self.index = 0  # of the bundle that is being decoded
        self._needed = self._shortest_bundle  # its end, as far as that is known
        self._arrived, self._arriving, self._restarts = 0, 0, True
        self._body, self._turns_left = range(0), 0
        self._has_jumped = self._given_up = False

    @property
    def is_finished(self) -> bool:
        return self.index == len(self._bundles)

    @property
    def has_extensions(self) -> bool:
        """That the decoder does not know of yet."""
        return self._needed < self._starts[self.index + 1]

    def holds(self) -> bool:
        return not self._restarts and self._needed <= self._arrived

    def learn_length(self) -> None:
        self._need(self._starts[self.index + 1])

    def issue(self) -> None:
        loop, self.index = self._bundles[self.index].scalar, self.index + 1
        if self._turns_left and self.index == self._body.stop:
            self.index, self._turns_left = self._body.start, self._turns_left - 1
            self._has_jumped, self._restarts = True, self._given_up
        elif isinstance(loop, Loop):
            self._body = range(self.index, self.index + loop.bundles)
            self._turns_left, self._has_jumped, self._given_up = loop.count - 1, False, False
        self._need(self._starts[self.index] + self._shortest_bundle)

    def request(self) -> tuple[int, int] | None:
        """Begins the next fetch, if there is room: its bytes, and the first bundle that it brings.

        A fetch waits for room for its whole length, unless the decoder has run dry.
        """
        if self._arriving:
            return None
        head, limit = self._starts[self.index], self._starts[-1]
        start, longest = (
            (head, self._first_length) if self._restarts else (self._arrived, self._length)
        )
        kept = self._starts[self._body.start] if self._turns_left and not self._given_up else head
        if self._turns_left and self._given_up and self._has_jumped:
            limit = self._starts[self._body.stop]
        wanted, room = min(longest, limit - start), self._capacity - (start - kept)
        if not (wanted and room) or (room < wanted and self.holds()):
            return None
        # The code follows a word with its length, so it lies askew of the beats: one more to begin.
        extra, self._restarts = self._beat * self._restarts, False
        self._arrived, self._arriving = start, min(wanted, room)
        self._length = min(2 * longest, self._burst)
        return self._arriving + extra, bisect_right(self._starts, start) - 1

    def arrive(self) -> None:
        self._arrived, self._arriving = self._arrived + self._arriving, 0

    def _need(self, position: int) -> None:
        self._needed = position
        if self._turns_left and position - self._starts[self._body.start] > self._capacity:
            self._given_up = True
