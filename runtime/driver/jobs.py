"""The device that drives the chip through its registers: maps memory and fills descriptors."""

import asyncio
import operator
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...backend import registers as reg
from ...backend.encoding import encode_core
from ...dialects.arithmetic import Array
from ...dialects.npu import Memory, Program
from ...simulator.device import SimulatedBoard
from ...simulator.placements import pack, unpack
from ...targets import Target
from ...targets.cost import round_up
from ..device import Device, DeviceOptions, Job
from .board import Board
from .pool import Buffer, Pool
from .ring import describe_task
from .supervisor import Launch, Supervisor

COUNTS = ("boots", "wakes", "interrupts", "recoveries", "reloads", "checksum_bytes")


@dataclass(eq=False)
class Image:
    """A program's code and constants, as they should be in `buffer` since epoch `mended`.

    `left` is the output buffer of its last job, and the states at the start of that.
    """

    program: Program
    content: bytes
    checksum: int
    buffer: Buffer
    regions: dict[str, Buffer]
    mended: int = 0
    left: tuple[Buffer, Sequence[Array]] | None = None


@dataclass
class _Progress:
    """What the driver holds for a job."""

    staged: Array
    launch: Launch
    buffers: dict[str, Buffer] = field(default_factory=dict[str, Buffer])
    cores: int = 0


class Driver(Device[Image]):
    def __init__(self, target: Target, options: DeviceOptions, board: Board) -> None:
        super().__init__(target, options)
        self.board, self.copy_channels = board, board.copy_channels
        self._pool = Pool(len(board.dram), target.dram.beat_bytes)
        self._images: list[Image] = []
        self._jobs: dict[Job[Image], _Progress] = {}
        self._supervisor = Supervisor(target, options, board, self._pool, self._reload)
        self._counts, self._checksum_seconds = self._supervisor.counts, 0.0
        self._own_bytes = self._pool.used_bytes

    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        return self.board.loop

    def load(self, program: Program) -> Image:
        code = reg.code_region([encode_core(core, self.target) for core in program.cores])
        constants, offset = (
            program.header.constants,
            round_up(len(code), self.target.dram.beat_bytes),
        )
        content = code.ljust(offset, b"\0") + constants
        buffer = self._pool.allocate(len(content))
        regions = {
            reg.CODE: Buffer(buffer.address, len(code)),
            Memory.CONSTANTS: Buffer(buffer.address + offset, len(constants)),
        }
        image = Image(program, content, zlib.crc32(content), buffer, regions)
        self.board.dram[buffer.span] = np.frombuffer(content, np.uint8)
        self._images.append(image)
        return image

    def unload(self, program: Image) -> None:
        self._images.remove(program)
        self._pool.free(program.buffer)
        if program.left:
            self._pool.free(program.left[0])

    async def preprocess(self, job: Job[Image]) -> None:
        header = job.program.program.header
        (staged,) = pack(header.inputs, job.inputs, header.input_bytes)
        self._jobs[job] = _Progress(staged, Launch(job.program.program))
        await self.board.charge("preprocess", len(staged))

    async def copy_in(self, job: Job[Image], channel: int) -> None:
        """States are not copied: the buffer that the last job wrote them to takes the rest."""
        image, progress, start = job.program, self._jobs[job], 0
        header = image.program.header
        (buffer, states), image.left = image.left or (None, ()), None
        buffer = progress.buffers[Memory.INPUT] = buffer or self._pool.allocate(
            len(progress.staged)
        )
        if states and all(map(operator.is_, states, job.inputs)):
            others = (tensor.operand.address for tensor in header.inputs[len(states) :])
            start = min(others, default=header.input_bytes)
        await self.board.copy_in(channel, progress.staged[start:], buffer.address + start)

    async def compute(self, job: Job[Image], cores: Sequence[int]) -> None:
        progress = self._jobs[job]
        progress.cores = sum(1 << core for core in cores)
        header = job.program.program.header
        size = max(header.output_bytes, header.input_bytes if job.kept else 0)
        progress.buffers[Memory.OUTPUT] = self._pool.allocate(size)
        await self._execute(job.program, progress)

    async def copy_out(self, job: Job[Image], channel: int) -> None:
        """A flipped bit stays until a reload, so an image that is whole now was whole all along."""
        image, progress = job.program, self._jobs[job]
        launch = progress.launch
        while not await self._ran_whole(image, launch):
            cause = "its code or weights were corrupted in DRAM"
            if image.mended <= launch.epoch:
                cause = await self._supervisor.recover(image.program, cause)
            if refusal := launch.fail(cause):
                raise refusal
            await self._execute(image, progress)
        header, address = image.program.header, progress.buffers[Memory.OUTPUT].address
        region = await self.board.copy_out(channel, address, header.output_bytes)
        job.outputs = unpack(header.outputs, region[None])
        if job.kept:
            image.left = progress.buffers.pop(Memory.OUTPUT), job.outputs[: job.kept]

    def release(self, job: Job[Image]) -> None:
        if progress := self._jobs.pop(job, None):
            for buffer in progress.buffers.values():
                self._pool.free(buffer)

    async def check_registers(self) -> bool:
        await self._supervisor.check_registers()
        return True

    def statistics(self) -> dict[str, float]:
        names = (*(counter.name.lower() for counter in reg.COUNTERS), *COUNTS)
        return {name: self._counts[name] for name in names} | {
            "checksum_seconds": self._checksum_seconds,
            "pool_bytes": self._pool.used_bytes - self._own_bytes,
            "pool_peak_bytes": self._pool.peak_bytes - self._own_bytes,
            "seconds": self.board.loop.time(),
        }

    def observations(self) -> list[dict[str, Any]]:
        return self.board.observations()

    async def _execute(self, image: Image, progress: _Progress) -> None:
        """The arena lives only this long, so all the models that take turns on a core share one."""
        arena = self._pool.allocate(image.program.header.arena_bytes)
        try:
            regions = image.regions | progress.buffers | {Memory.ARENA: arena}
            descriptor = describe_task(progress.cores, regions, self.target.dram.beat_bytes)
            await self._supervisor.run(progress.launch, descriptor)
        finally:
            self._pool.free(arena)

    async def _ran_whole(self, image: Image, launch: Launch) -> bool:
        started = self.board.loop.time()
        await self.board.charge("checksum", image.buffer.size)
        whole = image.mended <= launch.epoch and self._is_whole(image)
        self._checksum_seconds += self.board.loop.time() - started
        self._counts["checksum_bytes"] += image.buffer.size
        return whole

    def _is_whole(self, image: Image) -> bool:
        return zlib.crc32(self.board.dram[image.buffer.span].data) == image.checksum

    def _reload(self, epoch: int) -> None:
        for image in self._images:
            if not self._is_whole(image):
                self.board.dram[image.buffer.span] = np.frombuffer(image.content, np.uint8)
                image.mended = epoch
                self._counts["reloads"] += 1


def on_device_model(target: Target, options: DeviceOptions) -> Driver:
    return Driver(target, options, SimulatedBoard(target, options.jitter))
