"""Addresses for buffers whose lifetimes are known."""

import random
from itertools import combinations

import pytest

from npuc.transforms.tile.planning.placement import Request, pack, spread

BANK = 64


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_together_share_no_byte(seed):
    rng = random.Random(seed)
    lives = [sorted(rng.choices(range(30), k=2)) for _ in range(40)]
    requests = [Request(8 * rng.randint(1, 12), *life) for life in lives]
    for addresses in (pack(requests, 4096), spread(requests, 4096, BANK)):
        placed = [({*range(a, a + r.size)}, r) for a, r in zip(addresses, requests, strict=True)]
        assert all(own <= {*range(4096)} for own, _ in placed)
        for (ours, a), (theirs, b) in combinations(placed, 2):
            assert a.last < b.first or b.last < a.first or ours.isdisjoint(theirs)


def test_with_room_live_buffers_share_no_bank_and_neighbours_no_byte():
    requests = [Request(24, 0, 0), Request(24, 0, 0), Request(24, 1, 1)]
    first, second, later = spread(requests, 8 * BANK, BANK)
    assert {first // BANK, (first + 23) // BANK}.isdisjoint({second // BANK, (second + 23) // BANK})
    assert min(abs(later - first), abs(later - second)) >= 24
