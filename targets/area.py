"""An estimate of a machine's area: its logic in gates, and its memories in bytes."""

from typing import NamedTuple

from . import cost
from .schema import Target

UM2_PER_MM2 = 1e6


class Logic(NamedTuple):
    """A figure for each term of the model of one core's logic."""

    core: float  # what no field widens: the front end, DMA, and the vector engine's lanes
    mac: float
    column: float  # of the array: its write-back lane
    window_byte: float  # that `pool` takes in a cycle
    register_bit: float  # of the vector engine
    table_byte: float  # the same
    queued_operation: float  # a place in every engine's queue
    bus_byte: float  # of the FIFO in each load channel
    crosspoint: float  # a byte of an SRAM's row, between one of its clients and a bank


# In two-input NAND gates, as benchmarks/area.py fits them to a synthesis of the RTL.
GATES = Logic(
    core=2_440_000,
    mac=976,
    column=56_500,
    window_byte=19_900,
    register_bit=17.8,
    table_byte=661,
    queued_operation=71_600,
    bus_byte=187,
    crosspoint=50,
)

ROTATOR_BANKS = 8  # a client's rotator is about as large as its paths to so many banks
STEP_BYTES = 18  # of a decoded step in the vector engine's store


def logic_terms(target: Target) -> Logic:
    """How many of each one core has."""
    array, registers, sram, dram = target.array, target.registers, target.sram, target.dram
    row = sram.lanes * sram.lane_bytes
    crossbars = (  # each one's bytes, row and clients
        (sram.activation_bytes, row, 8 + array.depthwise_taps),
        (sram.weight_bytes, row, 5),
        (sram.accumulator_bytes, max(row, 4 * _power_of_two(max(array.depth, array.width))), 4),
    )
    entries = min(registers.vector, 256) + 2 * registers.accumulator
    beats_on_the_way = dram.latency * dram.bytes_per_cycle // dram.beat_bytes + 48
    return Logic(
        core=1,
        mac=array.depth * (array.width + array.depthwise_taps),
        column=array.width,
        window_byte=target.engines.bytes_per_cycle,
        register_bit=entries * registers.vector_bits,
        table_byte=256 * target.vector.max_tables,
        queued_operation=target.engines.queue_depth + 1,
        bus_byte=_power_of_two(beats_on_the_way) * dram.beat_bytes,
        crosspoint=sum(
            (size // sram.bank_bytes + ROTATOR_BANKS) * width * clients
            for size, width, clients in crossbars
        ),
    )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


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
