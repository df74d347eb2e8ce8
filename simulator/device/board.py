"""The chip's surroundings: DRAM, the interrupt line, DMA channels, and a host that takes time."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ...backend.registers import OBSERVE
from ...dialects.arithmetic import Array
from ...targets import Target
from .chip import FIRMWARE, Chip
from .clock import SimulatedLoop
from .mishaps import Mishap, Mishaps

DRAM_BYTES = 512 << 20


@dataclass(frozen=True)
class HostCosts:
    """Assumed, not measured. Rates are in bytes a second, of data as the device holds it."""

    preprocess: float = 0.5e9
    copy_in: float = 2e9
    copy_out: float = 2e9
    checksum: float = 8e9
    interrupt_seconds: float = 2e-6


class SimulatedBoard:
    def __init__(
        self,
        target: Target,
        jitter: int | None = None,
        costs: HostCosts = HostCosts(),
        mishaps: Mishaps | None = None,
        dram_bytes: int = DRAM_BYTES,
    ) -> None:
        self.costs, self.mishaps = costs, mishaps or Mishaps()
        self.loop: asyncio.AbstractEventLoop = SimulatedLoop()
        self.dram: Array = np.zeros(min(dram_bytes, 1 << target.dram.address_bits), np.uint8)
        self.firmware, self.copy_channels = FIRMWARE, target.cores + 3
        self.chip = Chip(target, self.dram, self.loop, self.mishaps, jitter)
        self._process = target.cores  # in the trace, after those of the cores

    def read(self, offset: int) -> int:
        return self.chip.read(offset)

    def write(self, offset: int, value: int) -> None:
        self.chip.write(offset, value)

    def on_interrupt(self, handler: Callable[[], None]) -> None:
        def deliver() -> None:
            strikes = self.mishaps.strikes
            times = 0 if strikes(Mishap.LOST_INTERRUPT) else 1 + strikes(Mishap.DOUBLED_INTERRUPT)
            for time in range(times):
                self.loop.call_later((1 + time) * self.costs.interrupt_seconds, handler)

        self.chip.on_interrupt = deliver

    async def copy_in(self, channel: int, data: Array, address: int) -> None:
        await asyncio.sleep(len(data) / self.costs.copy_in)
        self.dram[address : address + len(data)] = data

    async def copy_out(self, channel: int, address: int, size: int) -> Array:
        await asyncio.sleep(size / self.costs.copy_out)
        return self.dram[address : address + size].copy()

    async def charge(self, work: Literal["preprocess", "checksum"], size: int) -> None:
        await asyncio.sleep(size / getattr(self.costs, work))

    def observations(self) -> list[dict[str, Any]]:
        """Instants on a track for each point, in microseconds since power-on."""
        seen = self.chip.observations.copy()
        place = {"pid": self._process}
        labels = [{"name": "process_name", "args": {"name": "device"}}] + [
            {"name": "thread_name", "tid": point.mask, "args": {"name": point.name.lower()}}
            for point in OBSERVE.bits
        ]
        return [label | place | {"ph": "M"} for label in labels if seen] + [
            {
                "name": what,
                "cat": point.name.lower(),
                "ph": "i",
                "tid": point.mask,
                "ts": time * 1e6,
            }
            | place
            for time, point, what in seen
        ]
