"""How an access falls into contiguous runs, and which transfers the DMA erratum affects."""

from ..dialects.npu import DRAM, Access
from ..targets import Target, cost


def separate_runs(access: Access) -> tuple[list[tuple[int, int]], int]:
    """The count and stride of each axis that lies between runs, and the length of a run."""
    *counts, run = access.shape
    axes = [axis for axis in zip(counts, access.operand.strides, strict=False) if axis[0] > 1]
    while axes and axes[-1][1] == run:
        run *= axes.pop()[0]
    return axes, run


def is_aligned(access: Access, target: Target) -> bool:
    """Whether every run starts on a beat."""
    beat, (axes, _) = target.dram.beat_bytes, separate_runs(access)
    return not (access.operand.address % beat or any(stride % beat for _, stride in axes))


def loses_last_beat(access: Access, target: Target) -> bool:
    multiple = target.errata.dma_drops_last_beat
    if not multiple or access.operand.memory not in DRAM:
        return False
    return cost.bus_bytes(target, *access.runs()) % multiple == 0
