"""The device that hands programs straight to the simulator."""

from collections.abc import Sequence

from ..dialects.npu import Program
from ..errors import Error
from ..simulator.machine import Machine
from ..targets import Target
from .device import Device, DeviceOptions, Job


class DirectSimulator(Device[Machine]):
    passes_per_job = 256
    copy_channels = 1  # nothing overlaps, so reading further ahead would only take memory

    def __init__(self, target: Target, options: DeviceOptions) -> None:
        if options.observe or options.dump_folder:
            raise Error("observation points and state dumps need registers; use --device driver")
        super().__init__(target, options)

    def load(self, program: Program) -> Machine:
        return Machine(program, self.target, self.options.jitter)

    async def compute(self, job: Job[Machine], cores: Sequence[int]) -> None:
        job.outputs = job.program.run(job.inputs)
