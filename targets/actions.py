"""What a machine does that costs energy, as counts that plain counters in hardware can keep."""

from collections.abc import Iterable
from typing import NamedTuple


class Actions(NamedTuple):
    """Reads and writes are in bytes: those that a port is asked for, not its whole width."""

    int8_macs: int = 0
    fp16_macs: int = 0
    act_reads: int = 0
    act_writes: int = 0
    weight_reads: int = 0
    weight_writes: int = 0
    acc_reads: int = 0
    acc_writes: int = 0
    drained_values: int = 0
    vector_steps: int = 0  # cycles of the vector engine, without its start-ups
    window_steps: int = 0  # the same for `pool` and `channel`
    dram_beats: int = 0  # those of fetch included
    fetch_beats: int = 0


def summed(counts: Iterable[Actions]) -> Actions:
    return Actions(*map(sum, zip(*counts, strict=True)))
