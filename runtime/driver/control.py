"""The driver's register sequences. No write is trusted until its effect has been read."""

import asyncio
from collections.abc import Callable, Mapping

from ...backend import registers as reg
from ...backend.registers import Bit, Register
from .board import Board

WRITE_ATTEMPTS = 4
POLLS, POLL_SECONDS = 10, 10e-6


class Asleep(Exception):
    """A register read as all ones: the clock has stopped."""


class DeviceFault(Exception):
    """Something that calls for a reset."""


class Control:
    def __init__(self, board: Board) -> None:
        self._board = board

    def read(self, register: Register) -> int:
        if (value := self._board.read(register.offset)) == reg.ALL_ONES:
            raise Asleep
        return value

    def configure(self, register: Register, value: int) -> None:
        for _ in range(WRITE_ATTEMPTS):
            self._board.write(register.offset, value)
            if self.read(register) == value:
                return
        found = self.read(register)
        raise DeviceFault(f"{register.name} reads {found:#x} after writes of {value:#x}")

    async def command(self, command: Bit) -> None:
        await self._write_until(
            reg.COMMAND,
            command.mask,
            lambda: bool(self.read(reg.STATUS) & command.mask),
            f"the command {command.name} does not finish",
        )

    async def start_clock(self) -> None:
        await self._write_until(
            reg.POWER,
            1,
            lambda: self._board.read(reg.ID.offset) != reg.ALL_ONES,
            "registers read as all ones, so the clock does not start",
        )

    def halt(self) -> None:
        """Asserts reset. With the clock off it cannot be read back, so it is repeated instead."""
        for _ in range(WRITE_ATTEMPTS):
            self._board.write(reg.RESET.offset, 1)

    async def boot(self, settings: Mapping[Register, int]) -> None:
        """Reset, clock, release, settings, clear SRAMs, firmware: no other order works."""
        self.halt()
        await self.start_clock()
        if (identity := self.read(reg.ID)) != reg.IDENTITY:
            raise DeviceFault(f"ID reads {identity:#010x}, not {reg.IDENTITY:#010x}")
        self.configure(reg.RESET, 1)
        self.configure(reg.RESET, 0)
        for register, value in settings.items():
            self.configure(register, value)
        for command in (reg.COMMIT, reg.CLEAR_SRAM, reg.LOAD_FIRMWARE):
            await self.command(command)

    def acknowledge_interrupts(self) -> None:
        """If this write is lost, so is the next interrupt, and polling makes up for that."""
        if pending := self.read(reg.IRQ_STATUS):
            self._board.write(reg.IRQ_STATUS.offset, pending)

    def check_registers(self, cores: int) -> None:
        if (found := self.read(reg.CORES)) != cores:
            raise DeviceFault(f"CORES reads {found}, and the target has {cores}")
        for bit in range(32):
            self.configure(reg.SCRATCH, 1 << bit)
            self.configure(reg.SCRATCH, reg.ALL_ONES ^ 1 << bit)
        self.configure(reg.SCRATCH, 0)
        # An address line that is stuck makes a reserved address an alias of a register.
        taken = {register.offset for register in reg.REGISTERS}
        for offset in sorted({reg.SCRATCH.offset ^ 4 << bit for bit in range(10)} - taken):
            self._board.write(offset, 0x5A)
            if self._board.read(offset) == 0x5A or self.read(reg.SCRATCH):
                raise DeviceFault(f"a write to the reserved address {offset:#x} is not ignored")

    async def _write_until(
        self, register: Register, value: int, done: Callable[[], bool], otherwise: str
    ) -> None:
        for _ in range(WRITE_ATTEMPTS):
            self._board.write(register.offset, value)
            for _ in range(POLLS):
                await asyncio.sleep(POLL_SECONDS)
                if done():
                    return
        raise DeviceFault(otherwise)
