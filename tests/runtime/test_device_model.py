"""The chip, through its registers alone."""

import asyncio

import numpy as np
import pytest
from device_rigs import EDGE32, SIZE, copy_program, rows

from npuc.backend import registers as reg
from npuc.backend.encoding import encode_core
from npuc.simulator.device import SimulatedBoard
from npuc.simulator.machine import Machine

FIRMWARE, RING, CODE, INPUT, OUTPUT = 0x100, 0x1000, 0x2000, 0x3000, 0x4000


class Bench:
    def __init__(self):
        self.board, self.interrupts = SimulatedBoard(EDGE32, dram_bytes=1 << 20), []
        self.board.on_interrupt(lambda: self.interrupts.append(self.board.loop.time()))
        self.put(FIRMWARE, self.board.firmware)
        self.put(INPUT, rows().tobytes())

    def __getitem__(self, register):
        return self.board.read(register.offset)

    def __setitem__(self, register, value):
        self.board.write(register.offset, value)

    def put(self, address, data):
        self.board.dram[address : address + len(data)] = list(data)

    def wait(self, seconds=1e-3):
        self.board.loop.run_until_complete(asyncio.sleep(seconds))

    def power_up(self):
        self[reg.POWER] = 1
        self.wait()
        self[reg.RESET] = 0

    def boot(self, commands=(reg.COMMIT, reg.CLEAR_SRAM, reg.LOAD_FIRMWARE)):
        self.power_up()
        self[reg.FIRMWARE_BASE], self[reg.FIRMWARE_BYTES] = FIRMWARE, len(self.board.firmware)
        self[reg.RING_BASE], self[reg.RING_SLOTS] = RING, 4
        self[reg.IRQ_ENABLE] = reg.DONE.mask | reg.FAULT.mask
        for command in commands:
            self[reg.COMMAND] = command.mask
            self.wait()

    def describe(self, index, **changes):
        code = encode_core(copy_program().cores[0], EDGE32)
        self.put(CODE, len(code).to_bytes(4, "little") + code)
        words = {"cores": 1, "code_base": CODE, "code_bytes": 4 + len(code)}
        words |= {"input_base": INPUT, "input_bytes": SIZE}
        words |= {"output_base": OUTPUT, "output_bytes": SIZE} | changes
        descriptor = np.zeros(1, reg.DESCRIPTOR)
        for name, value in words.items():
            descriptor[name] = value
        descriptor["checksum"] = reg.descriptor_checksum(descriptor.tobytes(), index)
        self.put(RING + index % 4 * reg.DESCRIPTOR.itemsize, descriptor.tobytes())

    def run(self, index, **changes):
        self.describe(index, **changes)
        self[reg.DOORBELL] = index + 1
        self.wait()

    @property
    def output(self):
        return self.board.dram[OUTPUT : OUTPUT + SIZE].view(np.int8)


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.board.loop.close()


def test_registers_have_offsets_of_their_own():
    offsets = [register.offset for register in reg.REGISTERS]
    assert len(set(offsets)) == len(offsets) > 15
    assert not any(offset % 4 for offset in offsets)


def test_registers_read_as_ones_until_the_clock_is_stable(bench):
    assert {bench[register] for register in reg.REGISTERS} == {0xFFFFFFFF}
    bench[reg.POWER] = 1
    bench.wait(19e-6)
    assert bench[reg.ID] == 0xFFFFFFFF
    bench.wait(2e-6)
    assert bench[reg.ID] == 0x4E505501


def test_reset_holds_registers_at_zero(bench):
    bench.power_up()
    bench[reg.SCRATCH] = 7
    assert bench[reg.SCRATCH] == 7
    bench[reg.RESET] = 1
    bench[reg.SCRATCH] = 8
    assert bench[reg.SCRATCH] == 0


def test_writes_to_reserved_and_read_only_addresses_are_ignored(bench):
    bench.power_up()
    before = [bench[register] for register in reg.REGISTERS]
    for offset in (0x1C, 0x19, 0x800, reg.ID.offset, reg.RING_TAIL.offset):
        bench.board.write(offset, 5)
    assert [bench[register] for register in reg.REGISTERS] == before
    assert bench.board.read(0x1C) == 0


@pytest.mark.parametrize("left_out", [reg.COMMIT, reg.CLEAR_SRAM, reg.LOAD_FIRMWARE])
def test_nothing_runs_if_a_step_of_booting_is_left_out(bench, left_out):
    bench.boot([step for step in reg.COMMANDS[:3] if step is not left_out])
    bench.run(0)
    assert not bench[reg.STATUS] & reg.LOAD_FIRMWARE.mask
    assert bench[reg.RING_TAIL] == 0


def test_damaged_firmware_does_not_start(bench):
    bench.board.dram[FIRMWARE + 5] ^= 1
    bench.boot()
    assert not bench[reg.STATUS] & reg.LOAD_FIRMWARE.mask


def test_a_shadowed_register_reads_back_at_once_and_acts_after_commit(bench):
    bench.boot()
    bench[reg.RING_BASE] = 0x8000
    assert bench[reg.RING_BASE] == 0x8000
    assert not bench[reg.STATUS] & reg.COMMIT.mask
    bench.run(0)
    assert bench[reg.RING_TAIL] == 1
    bench[reg.COMMAND] = reg.COMMIT.mask
    bench.wait()
    bench.run(1)
    assert bench[reg.STATUS] & reg.FAULTED.mask


def test_a_task_runs_the_bytes_in_dram_in_its_simulated_time(bench):
    bench.boot()
    started, timeline = bench.board.loop.time(), Machine(copy_program(), EDGE32).timeline
    bench.run(0)
    np.testing.assert_array_equal(bench.output, np.roll(rows().ravel(), -32))
    latency = bench.board.costs.interrupt_seconds
    assert bench.interrupts == [pytest.approx(started + timeline.cycles * 1e-9 + latency, abs=1e-9)]
    counts = [bench[counter] for counter in reg.COUNTERS]
    assert counts == [1, timeline.cycles, timeline.dram_bytes // 32]


def test_interrupts_are_cleared_by_writing_ones_and_merge_until_then(bench):
    bench.boot()
    for index in range(6):  # round the ring of four
        bench.run(index)
    assert (len(bench.interrupts), bench[reg.RING_TAIL]) == (1, 6)
    bench[reg.IRQ_STATUS] = reg.FAULT.mask
    assert bench[reg.IRQ_STATUS] == reg.DONE.mask
    bench[reg.IRQ_STATUS] = reg.DONE.mask
    assert bench[reg.IRQ_STATUS] == 0
    bench.run(6)
    assert len(bench.interrupts) == 2


def test_a_doorbell_before_its_descriptor_faults(bench):
    bench.boot()
    for index in range(4):
        bench.run(index)
    bench[reg.DOORBELL] = 5  # the slot still holds a descriptor from the last lap
    bench.describe(4)
    bench.wait()
    assert bench[reg.RING_TAIL] == 4
    assert bench[reg.STATUS] & reg.FAULTED.mask


@pytest.mark.parametrize(
    "changes",
    [
        {"output_bytes": SIZE - 1},
        {"input_bytes": 0},
        {"output_base": OUTPUT + 1},
        {"output_base": (1 << 20) - 32},
        {"code_bytes": 50},
        {"cores": 2},
    ],
    ids=str,
)
def test_a_task_cannot_leave_what_its_descriptor_maps(bench, changes):
    bench.boot()
    bench.describe(0, **changes)
    before = bench.board.dram.copy()
    bench.run(0, **changes)
    assert (bench[reg.IRQ_STATUS], bench[reg.RING_TAIL]) == (reg.FAULT.mask, 0)
    np.testing.assert_array_equal(bench.board.dram, before)


def test_sleep_suspends_a_task_and_waking_resumes_it(bench):
    bench.boot()
    bench.describe(0)
    bench[reg.DOORBELL] = 1
    bench.wait(100e-9)
    bench[reg.POWER] = 0
    bench.wait()
    assert bench[reg.RING_TAIL] == 0xFFFFFFFF
    assert not bench.output.any()
    bench[reg.POWER] = 1
    bench.wait()
    assert bench[reg.RING_TAIL] == 1
    np.testing.assert_array_equal(bench.output, np.roll(rows().ravel(), -32))
