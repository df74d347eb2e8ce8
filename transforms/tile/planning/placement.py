"""Gives addresses to buffers whose lifetimes are known, so that live ones never overlap."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain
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
        self.starting: dict[int, list[int]] = defaultdict(list)
        for number, (_, first, last) in enumerate(requests):
            self.starting[first].append(number)
            for group in range(first, last + 1):
                self.live[group].append(number)

    def demand(self, group: int) -> int:
        return sum(self.requests[number].size for number in self.live[group])

    def _spans(self, numbers: Iterable[int]) -> Spans:
        """Where those of the requests lie that have a place, in order."""
        placed = (
            (self.addresses[n], self.requests[n].size) for n in numbers if n in self.addresses
        )
        return sorted((address, address + size) for address, size in placed)

    def rivals(self, number: int) -> Spans:
        """The other requests that are live at some time when this one is."""
        _, first, last = self.requests[number]
        later = (self.starting[group] for group in range(first + 1, last + 1))
        return self._spans({*self.live[first], *chain(*later)} - {number})

    def neighbours(self, number: int) -> Spans:
        """The requests of the groups just before and after this one's."""
        _, first, last = self.requests[number]
        return self._spans({*self.live[first - 1], *self.live[last + 1]})

    def gaps(self, size: int, rivals: Spans) -> Spans:
        """The free stretches in which `size` bytes fit."""
        start, found = 0, list[tuple[int, int]]()
        for low, high in [*rivals, (self.capacity,) * 2]:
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
        if not (gaps := placed.gaps(size, placed.rivals(number))):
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


class _Cover:
    """Measures spans, which may overlap, against a stretch of addresses, without visiting each."""

    def __init__(self, spans: Spans) -> None:
        self.begins, self.ends = [low for low, _ in spans], sorted(high for _, high in spans)
        self._begin_sums = list(accumulate(self.begins, initial=0))
        self._end_sums = list(accumulate(self.ends, initial=0))

    def meeting(self, low: int, high: int) -> int:
        return bisect_left(self.begins, high) - bisect_right(self.ends, low)

    def bytes_below(self, address: int) -> int:
        begun, ended = bisect_left(self.begins, address), bisect_left(self.ends, address)
        return self._end_sums[ended] + (begun - ended) * address - self._begin_sums[begun]


def _harm(size: int, rivals: _Cover, neighbours: _Cover, bank: int, start: int) -> int:
    """A bank's bytes for each live buffer in these banks, plus the bytes that neighbours use."""
    shared = neighbours.bytes_below(start + size) - neighbours.bytes_below(start)
    return rivals.meeting(start - start % bank, round_up(start + size, bank)) * bank + shared


def _near(edges: Iterable[int], size: int, bank: int) -> list[int]:
    """Each edge, and the nearest places from it at which `size` bytes begin or end with a bank."""
    near = ((round_up(edge, bank), (edge + size) // bank * bank - size, edge) for edge in edges)
    return list(dict.fromkeys(chain(*near)))


def _candidates(size: int, gaps: Spans, neighbours: Spans, bank: int) -> list[int]:
    """For each gap, the places near its ends, and then those beside a neighbour."""
    lows = [low for low, _ in gaps]
    found = [_near((low, high - size), size, bank) for low, high in gaps]
    for start in _near((x for low, high in neighbours for x in (low - size, high)), size, bank):
        found[bisect_right(lows, start) - 1].append(start)
    pairs = zip(gaps, found, strict=True)
    return [
        start for (low, high), starts in pairs for start in starts if low <= start <= high - size
    ]


def spread(requests: Sequence[Request], capacity: int, bank: int) -> list[int]:
    """Addresses that avoid stalls where there is room: `pack`, then a better place for each.

    A buffer should share no bank with a live one, whose port it would take, and no byte with one
    of the group just before or after, or the groups could not overlap in time.
    """
    placed = _packed(requests, capacity, True)
    for number in 2 * list(range(len(requests))):  # twice, since each move makes room for others
        size = requests[number].size
        rivals, neighbours = placed.rivals(number), placed.neighbours(number)
        candidates = _candidates(size, placed.gaps(size, rivals), neighbours, bank)
        harm = partial(_harm, size, _Cover(rivals), _Cover(neighbours), bank)
        placed.addresses[number] = min(candidates, key=harm)
    return [placed.addresses[number] for number in range(len(requests))]
