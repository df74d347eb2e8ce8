"""How much of each SRAM holds live data: bytes from their write until their last read."""

from collections import defaultdict
from operator import itemgetter

from ...dialects.npu import SRAMS, Instruction, Memory
from ...dialects.npu.footprint import footprint
from ...progress import track_long
from ...targets import Target
from ..timeline import Operation, Timeline

_Touched = dict[Memory, list[tuple[bool, int]]]  # whether each access writes, and its bytes


class _Liveness:
    """Of one SRAM in all cores. It goes backwards in time, as liveness in a compiler does."""

    def __init__(self, cores: int) -> None:
        self._live, self._counts = [0] * cores, [0] * cores
        self.levels: dict[int, int] = {}

    def step(self, cycle: int, starts: bool, core: int, accesses: list[tuple[bool, int]]) -> None:
        self.levels.setdefault(cycle, max(self._counts))
        live = self._live[core]
        for writes, mask in reversed(accesses):
            if not writes:
                live |= mask
            elif starts:
                live ^= live & mask
        if live != self._live[core]:  # counting is slow, and most accesses change nothing
            self._live[core], self._counts[core] = live, live.bit_count()


def occupancy(timeline: Timeline, target: Target) -> dict[Memory, list[tuple[int, int]]]:
    """Pairs of a cycle and the live bytes from then on, in the core that has most of them."""
    moments = [
        (cycle, starts, operation, operation.instruction)
        for operation in timeline.operations
        if operation.instruction
        for cycle, starts in ((operation.start, True), (operation.end, False))
    ]
    moments.sort(key=itemgetter(0, 1), reverse=True)
    srams = {memory: _Liveness(target.cores) for memory in SRAMS}
    running: dict[Operation, _Touched] = {}
    for cycle, starts, operation, instruction in track_long(
        moments, "Finding live bytes", len(moments)
    ):
        if (touched := running.pop(operation, None)) is None:
            touched = running[operation] = _touched(instruction, target)
        for memory, accesses in touched.items():
            srams[memory].step(cycle, starts, operation.core, accesses)
    return {memory: sorted(sram.levels.items()) for memory, sram in srams.items()}


def _touched(instruction: Instruction, target: Target) -> _Touched:
    touched: _Touched = defaultdict(list)
    for access in instruction.accesses(target):
        if access.operand.memory in SRAMS:
            start, _, mask = footprint(access)
            touched[access.operand.memory].append((access.writes, mask << start))
    return touched
