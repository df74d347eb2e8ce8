"""Runs programs on the RTL as a driver would: through registers, DRAM and the interrupt line."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, count
from pathlib import Path

import numpy as np

from ..backend import registers as reg
from ..backend.descriptors import region_bytes
from ..backend.encoding import encode_core
from ..dialects.arithmetic import Array
from ..dialects.npu import DRAM, SRAMS, Memory, Program
from ..errors import Error
from ..progress import track
from ..simulator.device.chip import FIRMWARE
from ..simulator.machine import Machine
from ..simulator.placements import pack, unpack
from ..simulator.timeline import Operation, Timeline
from ..simulator.values.memory import POISON
from ..targets import Target
from ..targets.actions import Actions
from ..targets.cost import ceil_div, round_up
from .board import Board
from .support import check_program, check_target
from .trace import END_BITS, TraceReader

RING_BASE, FIRST_REGION = 0x1000, 0x2000  # after the firmware, and a ring of one descriptor
SLICE_CYCLES = 10_000  # between looks at the trace, the progress bar and the watchdog
PATIENCE = 100  # times the simulator's cycles, before a task counts as hung
COMMAND_POLLS = 100_000


class RtlMachine:
    """`stalls` seeds random stalls on the AXI port."""

    def __init__(self, target: Target, stalls: int | None = None, waves: Path | None = None):
        check_target(target)
        self.target, self.board = target, Board(target, stalls, waves)
        self._loaded: Program | None = None
        self._regions: dict[str, Array] = {}
        self._descriptor = np.zeros(1, reg.DESCRIPTOR)
        self.boot()

    def boot(self) -> None:
        """In the driver's order: reset, clock, release, settings, clear SRAMs, firmware."""
        self.board.dram[: len(FIRMWARE)] = np.frombuffer(FIRMWARE, np.uint8)
        for register, value in (
            *((reg.RESET, 1), (reg.POWER, 1), (reg.RESET, 0)),
            *((reg.FIRMWARE_BASE, 0), (reg.FIRMWARE_BYTES, len(FIRMWARE))),
            *((reg.RING_BASE, RING_BASE), (reg.RING_SLOTS, 1)),
            (reg.IRQ_ENABLE, reg.DONE.mask | reg.FAULT.mask),
        ):
            self.board.write(register.offset, value)
        for command in (reg.COMMIT, reg.CLEAR_SRAM, reg.LOAD_FIRMWARE):
            self.command(command)

    def command(self, command: reg.Bit) -> None:
        self.board.write(reg.COMMAND.offset, command.mask)
        self.board.run(1)
        if not any(self.board.read(reg.STATUS.offset) & command.mask for _ in range(COMMAND_POLLS)):
            raise Error(f"the RTL does not finish the command {command.name}")

    def actions(self) -> Actions:
        """The counters, of all tasks so far."""
        words = [self.board.read(register.offset) for register in reg.ACTIONS]
        pairs = zip(words[::2], words[1::2], strict=True)
        return Actions(*(low + high * reg.COUNTER_RANGE for low, high in pairs))

    def memory(self, memory: Memory) -> Array:
        """A copy of an SRAM, or a DRAM region of the latest program itself."""
        return self.board.sram(memory) if memory in SRAMS else self._regions[memory]

    def run(self, program: Program, inputs: Sequence[Array]) -> tuple[list[Array], Timeline]:
        """The results of each pass, as `Machine.run` gives them, and the last one's timeline."""
        header, outputs, timeline = program.header, list[Array](), Timeline(())
        for region in pack(header.inputs, inputs, header.input_bytes):
            timeline = self.execute(program, region).timeline
            outputs.append(self._regions[Memory.OUTPUT].copy())
        return unpack(header.outputs, np.stack(outputs)), timeline

    def execute(
        self,
        program: Program,
        input_region: Array,
        on_end: Callable[[Operation, TraceReader], None] | None = None,
    ) -> TraceReader:
        """One pass. `on_end` sees each instruction just after it has written its last byte."""
        simulated = Machine(program, self.target).timeline  # it describes faults better
        self.load(program)
        self._regions[Memory.INPUT][:] = input_region
        self._regions[Memory.ARENA][:] = self._regions[Memory.OUTPUT][:] = POISON
        trace, slices = (
            TraceReader(simulated, self.target),
            ceil_div(simulated.cycles, SLICE_CYCLES),
        )
        self.ring_doorbell()
        turns = (
            track(count(), "Simulating the RTL", slices) if slices > 1 and not on_end else count()
        )
        most_turns = PATIENCE * (slices + 1) + len(simulated.operations)
        for turn in turns:
            interrupted = self.board.run(SLICE_CYCLES, END_BITS if on_end else 0)
            for operation in trace.read(self.board.take_events()):
                if on_end and operation.instruction:
                    on_end(operation, trace)
            if interrupted or turn > most_turns:
                break
        status = self.board.read(reg.IRQ_STATUS.offset)
        self.board.write(reg.IRQ_STATUS.offset, status)
        if status != reg.DONE.mask:
            self.boot()
            latest = max((op.bundle for op in trace.originals if op.instruction), default=0)
            what = "faults" if status else "hangs"
            raise Error(f"the RTL {what} in program {program.header.name!r}, after bundle {latest}")
        return trace

    def load(self, program: Program) -> None:
        if program is not self._loaded:
            check_program(program, self.target)
            code = encode_core(program.cores[0] if program.cores else (), self.target)
            self.load_code(code, program.header.constants, region_bytes(program.header))
            self._loaded = program

    def load_code(self, code: bytes, constants: bytes, sizes: Mapping[Memory, int]) -> None:
        """Lays the regions out one after another, and describes them."""
        code, self._loaded = np.array(len(code), reg.CODE_LENGTH).tobytes() + code, None
        lengths = [len(code), *(sizes[memory] for memory in DRAM)]
        padded = (round_up(length, self.target.dram.beat_bytes) for length in lengths)
        *bases, end = accumulate(padded, initial=FIRST_REGION)
        if end > len(self.board.dram):
            raise Error(f"it needs {end:,} bytes of DRAM; the RTL has {len(self.board.dram):,}")
        self._descriptor["cores"] = 1
        for name, base, length in zip(reg.REGIONS, bases, lengths, strict=True):
            self._descriptor[f"{name}_base"], self._descriptor[f"{name}_bytes"] = base, length
            self._regions[name] = self.board.dram[base : base + length]
        self._regions[reg.CODE][:] = np.frombuffer(code, np.uint8)
        self._regions[Memory.CONSTANTS][:] = np.frombuffer(constants, np.uint8)

    def ring_doorbell(self) -> None:
        self.board.take_events()  # any of an earlier task
        index = self.board.read(reg.RING_TAIL.offset)
        self._descriptor["checksum"] = reg.descriptor_checksum(self._descriptor.tobytes(), index)
        self.board.dram[RING_BASE:][: reg.DESCRIPTOR.itemsize] = self._descriptor.view(np.uint8)
        self.board.write(reg.DOORBELL.offset, (index + 1) % reg.RING_INDICES)
