"""How much of an SRAM holds live data: bytes from their write until their last read."""

from ...dialects.npu import Memory
from ...dialects.npu.footprint import footprint
from ...targets import Target
from ..timeline import Timeline


def occupancy(timeline: Timeline, target: Target, memory: Memory) -> list[tuple[int, int]]:
    """Pairs of a cycle and the live bytes from then on, in the core that has most of them."""
    moments = [
        (cycle, starts, operation.core, accesses)
        for operation in timeline.operations
        if operation.instruction
        and (
            accesses := [
                a for a in operation.instruction.accesses(target) if a.operand.memory is memory
            ]
        )
        for cycle, starts in ((operation.start, True), (operation.end, False))
    ]
    moments.sort(key=lambda moment: moment[:2], reverse=True)
    live, levels = [0] * target.cores, dict[int, int]()
    for cycle, starts, core, accesses in moments:  # backwards, as for liveness in a compiler
        levels.setdefault(cycle, max(mask.bit_count() for mask in live))
        for access in reversed(accesses):
            start, _, mask = footprint(access)
            if not access.writes:
                live[core] |= mask << start
            elif starts:
                live[core] &= ~(mask << start)
    return sorted(levels.items())
