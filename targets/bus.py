"""The DRAM bus, which all active transfers of all cores share equally."""

from heapq import heappop, heappush
from itertools import count
from math import lcm
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from .cost import ceil_div
from .schema import Target

T = TypeVar("T")


class Bus(Generic[T]):
    """Each cycle's bytes are split evenly. A transfer keeps its share to the end of its last cycle.

    Bytes are counted in a fraction that any number of sharers divides, so nothing is rounded.
    """

    def __init__(self, target: Target) -> None:
        most_transfers = target.cores * (target.dma.channels + 1)  # the DMA channels, and fetch
        self._parts_per_byte = lcm(*range(1, most_transfers + 1))
        self._parts_per_cycle = target.dram.bytes_per_cycle * self._parts_per_byte
        self._served = 0  # what a transfer would have got, had it been active from the start
        self._transfers: list[tuple[int, int, T]] = []  # by the `_served` at which they finish
        self._order = count()
        self._now = 0
        self._history: list[tuple[int, int, int]] = []  # a cycle, `_served` then, and the share
        self.next_finish: int | None = None

    def join(self, now: int, amount: int, transfer: T) -> int:
        """Gives a mark for `times`."""
        self._advance(now)
        finish = self._served + amount * self._parts_per_byte
        heappush(self._transfers, (finish, next(self._order), transfer))
        self._predict()
        return len(self._history) - 1

    def times(self, mark: int, amounts: NDArray[np.int64]) -> NDArray[np.int64]:
        """When a transfer that has finished had moved each of `amounts`."""
        history = np.array(self._history[mark:], np.int64)
        cycles, served, shares = history[:, 0], history[:, 1], history[:, 2]
        wanted = amounts * self._parts_per_byte + self._history[mark][1]
        at = np.searchsorted(served, wanted) - 1
        return cycles[at] - (served[at] - wanted) // shares[at]

    def take_finished(self, now: int) -> list[T]:
        """To be called at `next_finish`, before anything joins in that cycle."""
        self._advance(now)
        finished: list[T] = []
        while self._transfers and self._transfers[0][0] <= self._served:
            finished.append(heappop(self._transfers)[2])
        self._predict()
        return finished

    def _share(self) -> int:
        return self._parts_per_cycle // len(self._transfers)

    def _advance(self, now: int) -> None:
        if self._transfers:
            self._served += (now - self._now) * self._share()
        self._now = now

    def _predict(self) -> None:
        self.next_finish = None
        if self._transfers:
            self._history.append((self._now, self._served, self._share()))
            left = self._transfers[0][0] - self._served
            self.next_finish = self._now + ceil_div(left, self._share())
