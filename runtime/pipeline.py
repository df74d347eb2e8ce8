"""Takes jobs through a device's four stages, so that different jobs overlap."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from ..dialects.arithmetic import Array
from .device import Device, Job

STAGED_JOBS = 2  # one being preprocessed, and one that waits for admission


class Units:
    """Numbered resources, handed out in the order in which they were asked for."""

    def __init__(self, count: int) -> None:
        self._free, self._turn = asyncio.Queue[int](), asyncio.Lock()
        for unit in range(count):
            self._free.put_nowait(unit)

    @asynccontextmanager
    async def take(self, count: int = 1) -> AsyncGenerator[list[int]]:
        async with self._turn:  # or two takers could each hold a part of what both need
            units = [await self._free.get() for _ in range(count)]
        try:
            yield units
        finally:
            for unit in units:
                self._free.put_nowait(unit)


class Pipeline:
    """Each stage serves one job at a time, but for compute, which serves as many as have cores.

    A job is admitted to the device only with a DMA channel, which it keeps until it has been
    copied out. So an admitted job can always finish, and the channels bound the queues before the
    last three stages. Until it is admitted, it keeps its place in the first, and holds up others.
    """

    def __init__(self, device: Device[Any]) -> None:
        self._device = device
        self._staging = asyncio.Semaphore(STAGED_JOBS)
        self._channels, self._cores = Units(device.copy_channels), Units(device.target.cores)
        self._preprocess, self._copy_in, self._copy_out = (asyncio.Lock() for _ in range(3))

    async def run(
        self,
        program: object,
        core_count: int,
        convert_inputs: Callable[[], Sequence[Array]],
        kept: int = 0,
    ) -> Sequence[Array]:
        device = self._device
        async with AsyncExitStack() as held:
            async with self._staging:
                async with self._preprocess:
                    job = Job(program, convert_inputs(), kept=kept)
                    held.callback(device.release, job)
                    await device.preprocess(job)
                (channel,) = await held.enter_async_context(self._channels.take())
            async with self._copy_in:
                await device.copy_in(job, channel)
            async with self._cores.take(core_count) as cores:
                await device.compute(job, cores)
            async with self._copy_out:
                await device.copy_out(job, channel)
        return job.outputs
