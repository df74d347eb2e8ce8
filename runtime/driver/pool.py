"""The allocator of the device's DRAM."""

from bisect import insort
from typing import NamedTuple

from ...errors import Error
from ...targets.cost import round_up


class Buffer(NamedTuple):
    address: int
    size: int

    @property
    def span(self) -> slice:
        return slice(self.address, self.address + self.size)


class Pool:
    """Gives the lowest gap that fits, so a buffer takes the place of one whose life has ended."""

    def __init__(self, size: int, alignment: int) -> None:
        self._size, self._alignment = size, alignment
        self._live: list[Buffer] = []
        self.used_bytes = self.peak_bytes = 0

    def allocate(self, size: int) -> Buffer:
        address = 0
        for buffer in self._live:
            if address + size <= buffer.address:
                break
            address = round_up(buffer.span.stop, self._alignment)
        if address + size > self._size:
            raise Error(
                f"the device has no room for {size:,} more bytes, with {self.used_bytes:,} of "
                f"{self._size:,} in use; close another session"
            )
        insort(self._live, buffer := Buffer(address, size))
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        return buffer

    def free(self, buffer: Buffer) -> None:
        self._live.remove(buffer)
        self.used_bytes -= buffer.size
