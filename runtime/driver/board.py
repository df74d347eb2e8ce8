"""What the driver needs of the machine that it runs on. A port to hardware implements this."""

import asyncio
from collections.abc import Callable
from typing import Any, Literal, Protocol

from ...dialects.arithmetic import Array


class Board(Protocol):
    loop: asyncio.AbstractEventLoop
    dram: Array  # the device's memory, mapped as bytes
    firmware: bytes
    copy_channels: int

    def read(self, offset: int) -> int: ...

    def write(self, offset: int, value: int) -> None:
        """Earlier writes to `dram` must reach the device first."""

    def on_interrupt(self, handler: Callable[[], None]) -> None:
        """Has `loop` call `handler` after each rising edge of the interrupt line."""

    async def copy_in(self, channel: int, data: Array, address: int) -> None: ...

    async def copy_out(self, channel: int, address: int, size: int) -> Array: ...

    async def charge(self, work: Literal["preprocess", "checksum"], size: int) -> None:
        """Lets simulated time pass for work on the host. Real time has passed already."""

    def observations(self) -> list[dict[str, Any]]:
        """What the selected observation points saw, as Chrome trace events."""
        ...
