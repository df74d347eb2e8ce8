"""Gives addresses to buffers whose lifetimes are known, so that live ones never overlap."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ....targets.cost import round_up

Spans = list[tuple[int, int]]  # of addresses


class Request(NamedTuple):
    """`size` bytes from group `first` to group `last`, both included."""

    size: int
    first: int
    last: int


class NoRoom(Exception):
    """`group` is the fullest of those in which a request found no place."""

    def __init__(self, group: int) -> None:
        self.group = group


class _Map:
    """Which requests are live in each group, and where they lie."""

    def __init__(self, requests: Sequence[Request], capacity: int) -> None:
        self.requests, self.capacity = requests, capacity
        self.addresses: dict[int, int] = {}
        self.live: dict[int, list[int]] = defaultdict(list)
        for number, (_, first, last) in enumerate(requests):
            for group in range(first, last + 1):
                self.live[group].append(number)

    def demand(self, group: int) -> int:
        return sum(self.requests[number].size for number in self.live[group])

    def others(self, number: int, groups: Iterable[int]) -> Spans:
        """Where the other requests of these groups lie, in order."""
        placed = {n for g in groups for n in self.live[g] if n != number and n in self.addresses}
        return sorted(
            (self.addresses[n], self.addresses[n] + self.requests[n].size) for n in placed
        )

    def gaps(self, number: int) -> Spans:
        """The free stretches in which a request fits."""
        size, first, last = self.requests[number]
        start, found = 0, list[tuple[int, int]]()
        for low, high in [*self.others(number, range(first, last + 1)), (self.capacity,) * 2]:
            if low - start >= size:
                found.append((start, low))
            start = max(start, high)
        return found


def _first_fit(
    requests: Sequence[Request],
    capacity: int,
    order: Callable[[Request], tuple[int, ...]],
    both_ends: bool,
) -> _Map:
    placed = _Map(requests, capacity)
    for number in sorted(range(len(requests)), key=lambda n: order(requests[n])):
        size, first, last = requests[number]
        if not (gaps := placed.gaps(number)):
            raise NoRoom(max(range(first, last + 1), key=placed.demand))
        from_top = both_ends and capacity - gaps[-1][1] < gaps[0][0]
        placed.addresses[number] = gaps[-1][1] - size if from_top else gaps[0][0]
    return placed


def _packed(requests: Sequence[Request], capacity: int, both_ends: bool) -> _Map:
    try:  # long-lived buffers go to the two ends, and leave one gap for the line buffers
        return _first_fit(requests, capacity, lambda r: (r.first == r.last, -r.size, *r), both_ends)
    except NoRoom:
        return _first_fit(requests, capacity, lambda r: (-r.size, *r), both_ends)


def pack(requests: Sequence[Request], capacity: int, both_ends: bool = False) -> list[int]:
    """Addresses, as low as can be, or as near either end. Raises NoRoom."""
    addresses = _packed(requests, capacity, both_ends).addresses
    return [addresses[number] for number in range(len(requests))]


def _harm(size: int, live: Spans, neighbours: Spans, bank: int, start: int) -> int:
    """A bank's bytes for each live buffer in these banks, plus the bytes that neighbours use."""
    low, high = start - start % bank, round_up(start + size, bank)
    rivals = sum(begin < high and low < end for begin, end in live)
    shared = sum(max(0, min(end, start + size) - max(begin, start)) for begin, end in neighbours)
    return rivals * bank + shared


def spread(requests: Sequence[Request], capacity: int, bank: int) -> list[int]:
    """Addresses that avoid stalls where there is room: `pack`, then a better place for each.

    A buffer should share no bank with a live one, whose port it would take, and no byte with one
    of the group just before or after, or the groups could not overlap in time.
    """
    placed = _packed(requests, capacity, True)
    for number in 2 * list(range(len(requests))):  # twice, since each move makes room for others
        size, first, last = requests[number]
        live = placed.others(number, range(first, last + 1))
        neighbours = placed.others(number, (first - 1, last + 1))
        edges = [edge for low, high in neighbours for edge in (low - size, high)]
        candidates = [
            start
            for low, high in placed.gaps(number)
            for edge in (low, high - size, *edges)
            for start in (round_up(edge, bank), (edge + size) // bank * bank - size, edge)
            if low <= start <= high - size
        ]
        harm = partial(_harm, size, live, neighbours, bank)
        placed.addresses[number] = min(candidates, key=harm)
    return [placed.addresses[number] for number in range(len(requests))]
