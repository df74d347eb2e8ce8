"""An estimate of a machine's area: its logic in gates, and its memories in bytes."""

from typing import NamedTuple

from . import cost
from .schema import Target

UM2_PER_MM2 = 1e6
STEP_BYTES = 18  # of a decoded step in the vector engine's store


class Logic(NamedTuple):
    """A figure for each term of the model of one core's logic."""

    core: float  # issue, DMA and the vector engine's lanes, which no field widens
    mac: float
    column: float  # of the array: its adder into the accumulators, and its write-back lane
    window_byte: float  # that `pool` and `channel` take in a cycle
    register_bit: float


# In two-input NAND gates. These are rough counts, and not yet fitted to a synthesis of the RTL.
GATES = Logic(core=400_000, mac=900, column=8_000, window_byte=2_000, register_bit=8)


def logic_terms(target: Target) -> Logic:
    """How many of each one core has."""
    array, registers = target.array, target.registers
    vector_bits = (registers.vector + 2 * registers.accumulator) * registers.vector_bits
    return Logic(
        core=1,
        mac=array.depth * array.width,
        column=array.width,
        window_byte=target.engines.bytes_per_cycle,
        register_bit=vector_bits + 32 * registers.scalar,
    )


def logic_gates(target: Target) -> float:
    """Of all cores."""
    return target.cores * sum(n * each for n, each in zip(logic_terms(target), GATES, strict=True))


def memory_bytes(target: Target) -> int:
    """Of all cores: the SRAMs, and the buffers for instructions, steps, masks and parameters."""
    sram = target.sram
    data = sram.activation_bytes + sram.weight_bytes + sram.accumulator_bytes
    steps = (target.engines.queue_depth + 2) * target.vector.max_steps * STEP_BYTES
    parameters = cost.parameter_channels(target) * cost.PARAMETER_BYTES
    buffers = target.fetch.buffer_bytes + steps + cost.mask_bytes(target) + parameters
    return target.cores * (data + buffers)


def area_mm2(target: Target) -> float:
    """Of cells and memories, without wiring, pads or a DRAM controller."""
    logic = logic_gates(target) * target.area.gate_um2
    return (logic + memory_bytes(target) * target.area.sram_byte_um2) / UM2_PER_MM2
