"""The device that runs programs on the RTL, in Verilator."""

import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from ..dialects.npu import Program
from ..errors import Error
from ..hardware.machine import RtlMachine
from ..hardware.support import check_program, check_target
from ..simulator.timeline import Timeline
from ..targets import Target
from .device import Device, DeviceOptions, Job


class RtlDevice(Device[Program]):
    """`jitter` seeds random stalls on the AXI port. It is built when the first program runs."""

    copy_channels = 1
    has_waves = True

    def __init__(self, target: Target, options: DeviceOptions) -> None:
        if options.observe or options.dump_folder:
            raise Error("the RTL has no observation points or state dumps; use --waves")
        check_target(target)
        super().__init__(target, options)
        self._machine: RtlMachine | None = None
        self._programs = 0
        self._timelines = WeakKeyDictionary[Program, Timeline]()
        self._lock = threading.Lock()  # a report may come from another thread

    def load(self, program: Program) -> Program:
        check_program(program, self.target)
        self._programs += 1
        return program

    def unload(self, program: Program) -> None:
        """The last one completes the file of waves."""
        self._programs -= 1
        with self._lock:
            if self._machine and not self._programs:
                self._machine.board.close()
                self._machine = None

    async def compute(self, job: Job[Program], cores: Sequence[int]) -> None:
        with self._lock:
            job.outputs, self._timelines[job.program] = self._built().run(job.program, job.inputs)

    def timeline(self, program: Program) -> Timeline:
        """That of its latest pass. If it has had none, it gets one on zeros."""
        with self._lock:
            if program not in self._timelines:
                zeros = np.zeros(program.header.input_bytes, np.uint8)
                self._timelines[program] = self._built().execute(program, zeros).timeline
            return self._timelines[program]

    def _built(self) -> RtlMachine:
        if not self._machine:
            self._machine = RtlMachine(self.target, self.options.jitter, self.options.waves)
        return self._machine
