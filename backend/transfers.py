"""Which DRAM transfers are aligned, and which the DMA erratum affects."""

from ..dialects.npu import DRAM, Access
from ..targets import Target, cost


def is_aligned(access: Access, target: Target) -> bool:
    """Whether every run starts on a beat."""
    beat = target.dram.beat_bytes
    return not (access.operand.address % beat or any(step % beat for _, step in access.axes()))


def loses_last_beat(access: Access, target: Target) -> bool:
    multiple = target.errata.dma_drops_last_beat
    if not multiple or access.operand.memory not in DRAM:
        return False
    return cost.bus_bytes(target, *access.runs()) % multiple == 0
