"""The device behind its registers: power, reset, commands, the descriptor ring and interrupts."""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...backend import registers as reg
from ...backend.registers import Bit, Register, RegisterAccess
from ...dialects.arithmetic import Array
from ...targets import Target, cost
from ...targets.actions import Actions
from .clock import Clock
from .mishaps import Mishap, Mishaps
from .task import Task

FIRMWARE = b"npuc device model: sequencer 1".ljust(64, b"\0")  # checked, but never executed
CLOCK_SETTLING_SECONDS = 20e-6
COMMAND_CYCLES = {reg.COMMIT: 0, reg.CLEAR_SRAM: 4000, reg.LOAD_FIRMWARE: 8000, reg.SNAPSHOT: 4000}
OBSERVATIONS_KEPT = 100_000

_BY_OFFSET = {register.offset: register for register in reg.REGISTERS}
_SHADOWED = [register for register in reg.REGISTERS if register.access is RegisterAccess.SHADOWED]


class Chip:
    """Tasks start in ring order as their cores come free. They retire, or fault, in ring order."""

    def __init__(
        self,
        target: Target,
        dram: Array,
        loop: asyncio.AbstractEventLoop,
        mishaps: Mishaps,
        jitter: int | None = None,
    ) -> None:
        self._target, self._dram, self._loop = target, dram, loop
        self._mishaps, self._jitter = mishaps, jitter
        self.on_interrupt: Callable[[], None] = lambda: None
        self.observations = deque[tuple[float, Bit, str]](maxlen=OBSERVATIONS_KEPT)
        self._clock = Clock(loop, target.clock_mhz)
        self._settling: asyncio.TimerHandle | None = None
        self._values = dict.fromkeys(reg.REGISTERS, 0)
        self._values |= {reg.ID: reg.IDENTITY, reg.CORES: target.cores, reg.RESET: 1}
        self._in_effect = dict.fromkeys(_SHADOWED, 0)
        self._tasks = deque[Task]()  # from the ring's tail to its head
        self._bus_free_at = 0
        # Firmware loads only after a reset and with clear SRAMs, so that is what ends this.
        self._stale = False

    def read(self, offset: int) -> int:
        if self._mishaps.strikes(Mishap.SLEEP_AT_ACCESS):
            self.sleep()
        if not self._clock.running:
            return reg.ALL_ONES
        return self._values[_BY_OFFSET[offset]] if offset in _BY_OFFSET else 0

    def write(self, offset: int, value: int) -> None:
        if self._mishaps.strikes(Mishap.SLEEP_AT_ACCESS):
            self.sleep()
        register = _BY_OFFSET.get(offset)
        if self._mishaps.strikes(Mishap.DROPPED_WRITE) or not (register and self._takes(register)):
            return
        self._observe(reg.SEE_REGISTERS, f"{register.name} = {value:#x}")
        if register.access is RegisterAccess.WRITE_1_TO_CLEAR:
            self._values[register] &= ~value
        elif register is reg.COMMAND:
            for command in reg.COMMANDS:
                if value & command.mask:
                    self._clock.after(COMMAND_CYCLES[command], partial(self._obey, command))
        else:
            self._values[register] = value & reg.ALL_ONES
        if register is reg.POWER:
            self._wake() if value & 1 else self.sleep()
        elif register is reg.RESET and value & 1:
            self._reset()
        elif register is reg.DOORBELL:
            self._fetch_descriptors()
        elif register.access is RegisterAccess.SHADOWED:
            self._values[reg.STATUS] &= ~reg.COMMIT.mask

    def sleep(self) -> None:
        self._observe(reg.SEE_POWER, "sleep")
        if self._settling:
            self._settling.cancel()
        self._settling, self._values[reg.POWER] = None, 0
        self._clock.stop()
        self._stale = self._target.errata.stale_after_sleep

    def _takes(self, register: Register) -> bool:
        if register.access is RegisterAccess.ALWAYS_ON:
            return True
        held = self._values[reg.RESET] & 1 and not register.kept
        return self._clock.running and not held and register.access is not RegisterAccess.READ_ONLY

    def _wake(self) -> None:
        if not self._settling:
            self._observe(reg.SEE_POWER, "wake")
            self._settling = self._loop.call_later(CLOCK_SETTLING_SECONDS, self._clock.start)

    def _reset(self) -> None:
        self._observe(reg.SEE_POWER, "reset")
        self._clock.cancel_all()
        self._tasks.clear()
        self._values |= {register: 0 for register in reg.REGISTERS if not register.kept}
        self._in_effect, self._bus_free_at = dict.fromkeys(_SHADOWED, 0), 0

    def _obey(self, command: Bit) -> None:
        if command is reg.COMMIT:
            self._in_effect = {register: self._values[register] for register in _SHADOWED}
        elif command is reg.SNAPSHOT:
            self._write_snapshot()
        elif command is reg.LOAD_FIRMWARE:
            image = self._bytes_at(reg.FIRMWARE_BASE, self._in_effect[reg.FIRMWARE_BYTES]).tobytes()
            if self._has(reg.LOAD_FIRMWARE) or not self._has(reg.CLEAR_SRAM) or image != FIRMWARE:
                return
            self._stale = False
        self._values[reg.STATUS] |= command.mask

    def _has(self, status: Bit) -> bool:
        return bool(self._values[reg.STATUS] & status.mask)

    def _bytes_at(self, base: Register, size: int, offset: int = 0) -> Array:
        return self._dram[self._in_effect[base] + offset :][:size]

    def _write_snapshot(self) -> None:
        layout = reg.snapshot_layout(self._target)
        snapshot: Any = np.zeros(1, layout)
        snapshot["core"] = snapshot["bundle"] = snapshot["cores"]["queues"] = -1
        if self._tasks:
            self._tasks[0].describe(snapshot[0])
        place = self._bytes_at(reg.SNAPSHOT_BASE, layout.itemsize)
        place[:] = snapshot.view(np.uint8)[: len(place)]

    def _fetch_descriptors(self) -> None:
        slots, size = self._in_effect[reg.RING_SLOTS], reg.DESCRIPTOR.itemsize
        while self._has(reg.LOAD_FIRMWARE) and len(self._tasks) < slots:
            index = (self._values[reg.RING_TAIL] + len(self._tasks)) % reg.RING_INDICES
            if index == self._values[reg.DOORBELL]:
                break
            descriptor = self._bytes_at(reg.RING_BASE, size, index % slots * size).tobytes()
            self._tasks.append(Task(descriptor.ljust(size), index, self._dram, self._target))
        busy = 0
        for task in self._tasks:
            if not task.started:
                if task.cores & busy:
                    break
                self._start(task)
            busy |= 0 if task.finished else task.cores

    def _start(self, task: Task) -> None:
        self._observe(reg.SEE_TASKS, f"start task {task.index}")
        strikes, random = self._mishaps.strikes, self._mishaps.random
        flips = strikes(Mishap.FLIPPED_BIT)
        flips_early = flips and random.random() < 0.5
        if flips_early:
            task.flip_bit(random)
        task.start(self._jitter, self._stale)
        if flips and not flips_early:
            self._clock.after(random.randint(0, task.cycles), partial(task.flip_bit, random))
        if strikes(Mishap.SLEEP_IN_TASK):
            self._clock.after(random.randint(0, task.cycles), self.sleep)
        if strikes(Mishap.HUNG_DMA) and task.hang(random):
            return
        # Tasks on different cores share the bus: together they get no more than its bandwidth.
        now = self._clock.cycle
        bus_cycles = cost.bus_cycles(self._target, task.dram_bytes)
        self._bus_free_at = max(self._bus_free_at, now) + bus_cycles
        self._clock.after(max(task.cycles, self._bus_free_at - now), partial(self._finish, task))

    def _finish(self, task: Task) -> None:
        task.finish()
        self._observe(reg.SEE_TASKS, f"{'end' if task.finished else 'fault in'} task {task.index}")
        while self._tasks and self._tasks[0].finished:
            done = self._tasks.popleft()
            self._values[reg.RING_TAIL] = (done.index + 1) % reg.RING_INDICES
            amounts = (1, done.cycles, done.dram_bytes // self._target.dram.beat_bytes)
            for counter, amount in zip(reg.COUNTERS, amounts, strict=True):
                self._values[counter] = (self._values[counter] + amount) % reg.COUNTER_RANGE
            self._count(done.actions)
            self._signal(reg.DONE)
        if self._tasks and self._tasks[0].started and self._tasks[0].log:
            self._values[reg.STATUS] |= reg.FAULTED.mask
            self._signal(reg.FAULT)
        self._fetch_descriptors()

    def _count(self, actions: Actions) -> None:
        for low, high, amount in zip(reg.ACTIONS[::2], reg.ACTIONS[1::2], actions, strict=True):
            carry, self._values[low] = divmod(self._values[low] + amount, reg.COUNTER_RANGE)
            self._values[high] = (self._values[high] + carry) % reg.COUNTER_RANGE

    def _signal(self, cause: Bit) -> None:
        """The host hears only of the line's rising edge."""
        enabled, pending = self._values[reg.IRQ_ENABLE], self._values[reg.IRQ_STATUS]
        self._values[reg.IRQ_STATUS] |= cause.mask
        if cause.mask & enabled and not pending & enabled:
            self._observe(reg.SEE_INTERRUPTS, f"interrupt {cause.name}")
            self.on_interrupt()

    def _observe(self, point: Bit, what: str) -> None:
        if self._values[reg.OBSERVE] & point.mask:
            self.observations.append((self._loop.time(), point, what))
