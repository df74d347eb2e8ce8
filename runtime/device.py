"""What the runtime asks of a device."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..dialects.arithmetic import Array
from ..dialects.npu import Program
from ..errors import Error
from ..simulator.machine import Machine
from ..simulator.timeline import Timeline
from ..targets import Target

Loaded = TypeVar("Loaded")  # a device's own record of a program


@dataclass(frozen=True)
class DeviceOptions:
    """`observe` names observation points. The state after a fault goes to `dump_folder`."""

    jitter: int | None = None
    observe: tuple[str, ...] = ()
    dump_folder: Path | None = None
    waves: Path | None = None  # an FST file, for a device that has waveforms


@dataclass(eq=False)
class Job(Generic[Loaded]):
    """Passes of one program. Arrays are `[passes, *shape]`, one for each placement.

    The first `kept` outputs are states, placed like the first inputs. Where the next job has those
    very arrays as inputs, a device that still holds them need not copy them in.
    """

    program: Loaded
    inputs: Sequence[Array]
    outputs: Sequence[Array] = field(default_factory=list[Array])
    kept: int = 0


class Device(ABC, Generic[Loaded]):
    """Runs programs for one target. All calls come from the thread of its event loop.

    A job goes through `preprocess`, `copy_in`, `compute` and `copy_out`, which leave its outputs
    in it, and different jobs are in different stages at once. A stage that fails raises `Error`.
    """

    passes_per_job = 1
    copy_channels = 4
    has_waves = False

    def __init__(self, target: Target, options: DeviceOptions) -> None:
        if options.waves and not self.has_waves:
            raise Error("only the RTL has waveforms; use --device rtl")
        self.target, self.options = target, options

    def new_event_loop(self) -> asyncio.AbstractEventLoop:
        """The loop that will drive this device. Its clock is the device's."""
        return asyncio.new_event_loop()

    @abstractmethod
    def load(self, program: Program) -> Loaded: ...

    def unload(self, program: Loaded) -> None:
        """Called once no job of `program` is left."""

    async def preprocess(self, job: Job[Loaded]) -> None:
        """Lays out the inputs on the host."""

    async def copy_in(self, job: Job[Loaded], channel: int) -> None:
        """Moves the inputs to the device."""

    @abstractmethod
    async def compute(self, job: Job[Loaded], cores: Sequence[int]) -> None:
        """Runs the program on `cores`, which no other job holds."""

    async def copy_out(self, job: Job[Loaded], channel: int) -> None:
        """Moves the outputs to the host."""

    def release(self, job: Job[Loaded]) -> None:
        """Called once for each job, however it ends."""

    async def check_registers(self) -> bool:
        """Raises `Error` if the registers misbehave. False if the device has none."""
        return False

    def timeline(self, program: Program) -> Timeline:
        """When each operation of a pass runs. By default, that is simulated."""
        return Machine(program, self.target, self.options.jitter).timeline

    def statistics(self) -> dict[str, float]:
        """Counts since the device was opened. Any thread may call this, and `observations`."""
        return {}

    def observations(self) -> list[dict[str, Any]]:
        """What the chosen observation points saw, as Chrome trace events."""
        return []
