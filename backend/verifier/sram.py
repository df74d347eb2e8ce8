"""Holds the accesses to one SRAM against each other, byte by byte."""

from collections import defaultdict

from ...dialects.npu import Access
from ...dialects.npu.footprint import Footprint, footprint
from .operations import Operation

History = list[tuple[int, Operation, Footprint]]  # each with its last tick


def first_common_byte(first: Footprint, second: Footprint) -> int:
    common = first.mask << first.start & second.mask << second.start
    return (common & -common).bit_length() - 1


class Sram:
    """Operations must come in an order in which they can run.

    Queues are short, so only the last few accesses of a lane can be unordered with a new one.
    """

    def __init__(self) -> None:
        self._written = 0
        self._seen: dict[Access, Footprint] = {}  # all their bytes are written, and stay so
        self._reads = defaultdict[int, History](list)
        self._writes = defaultdict[int, History](list)

    def record(self, operation: Operation, access: Access) -> None:
        known = self._seen.get(access)
        touched = known or footprint(access)
        self._check_races(operation, access, touched, with_writes=True)
        if access.writes:
            self._check_races(operation, access, touched, with_writes=False)
        if not known:
            self._note_first_use(operation, access, touched)
        histories = self._writes if access.writes else self._reads
        histories[operation.lane].append((operation.end, operation, touched))

    def holds(self, access: Access) -> bool:
        start, _, mask = footprint(access)
        return self._written >> start & mask == mask

    def fill(self, access: Access) -> None:
        start, _, mask = footprint(access)
        self._written |= mask << start

    def _note_first_use(self, operation: Operation, access: Access, touched: Footprint) -> None:
        if access.writes:
            self._written |= touched.mask << touched.start
        elif self._written >> touched.start & touched.mask != touched.mask:
            unwritten = Footprint(0, touched.stop, ~self._written)
            raise operation.unwritten(access, first_common_byte(touched, unwritten))
        self._seen[access] = touched

    def _check_races(
        self, operation: Operation, access: Access, touched: Footprint, with_writes: bool
    ) -> None:
        clock, (start, stop, _) = operation.clock, touched
        for lane, history in (self._writes if with_writes else self._reads).items():
            if history[-1][0] <= (passed := clock[lane]):
                continue
            for end, other, theirs in reversed(history):
                if end <= passed:
                    break
                is_near = theirs.start < stop and start < theirs.stop
                if is_near and other is not operation and touched.overlaps(theirs):
                    address = first_common_byte(touched, theirs)
                    raise operation.race(access, address, other, with_writes)
