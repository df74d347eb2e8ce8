"""An estimate of energy: counts of actions, and leakage, times the target's table."""

from enum import StrEnum

from .actions import Actions
from .area import logic_gates, memory_bytes
from .schema import KIB, Target

PJ_PER_UJ = 1e6
REFERENCE_SRAM_BYTES = 8 * KIB  # the size that `energy.sram_byte_pj` is for
REGISTERS_IN_A_STEP = 3  # two sources and a result


class Part(StrEnum):
    ARRAY = "array"
    ACTIVATION_SRAM = "activation_sram"
    WEIGHT_SRAM = "weight_sram"
    ACCUMULATOR_SRAM = "accumulator_sram"
    WRITE_BACK = "write_back"
    VECTOR = "vector"
    POOL = "pool"
    FETCH = "fetch"
    DRAM = "dram"
    LEAKAGE = "leakage"


def sram_byte_pj(target: Target, size: int) -> float:
    """To read or write a byte of a memory of `size` bytes. A larger one has longer wires."""
    table = target.energy
    return table.sram_byte_pj * (size / REFERENCE_SRAM_BYTES) ** table.sram_size_exponent


def leakage_pj(target: Target) -> float:
    """In one cycle, of all cores."""
    table = target.energy
    logic = logic_gates(target) * table.gate_leakage_nw
    return (logic + memory_bytes(target) * table.sram_byte_leakage_nw) / 1000 / target.clock_mhz


def energy_pj(target: Target, actions: Actions, cycles: float = 0) -> dict[Part, float]:
    """By part, of `actions` that take `cycles`."""
    table, sram, beat = target.energy, target.sram, target.dram.beat_bytes

    def memory(size: int, reads: int, writes: int = 0) -> float:
        return (reads + writes) * sram_byte_pj(target, size)

    register, fetched = target.registers.vector_bits // 8, actions.fetch_beats * beat
    operands = memory(target.registers.vector * register, REGISTERS_IN_A_STEP * register)
    return {
        Part.ARRAY: actions.int8_macs * table.int8_mac_pj + actions.fp16_macs * table.fp16_mac_pj,
        Part.ACTIVATION_SRAM: memory(sram.activation_bytes, actions.act_reads, actions.act_writes),
        Part.WEIGHT_SRAM: memory(sram.weight_bytes, actions.weight_reads, actions.weight_writes),
        Part.ACCUMULATOR_SRAM: memory(
            sram.accumulator_bytes, actions.acc_reads, actions.acc_writes
        ),
        Part.WRITE_BACK: actions.drained_values * table.drained_value_pj,
        Part.VECTOR: actions.vector_steps * (table.vector_step_pj + operands),
        Part.POOL: actions.window_steps * target.engines.bytes_per_cycle * table.window_byte_pj,
        Part.FETCH: memory(target.fetch.buffer_bytes, fetched, fetched),
        Part.DRAM: actions.dram_beats * beat * table.dram_byte_pj,
        Part.LEAKAGE: cycles * leakage_pj(target),
    }
