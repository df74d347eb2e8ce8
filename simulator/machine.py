"""The simulated machine: one program on one target, with its timing and its values."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from ..dialects.arithmetic import Array
from ..dialects.npu import DRAM, SRAMS, Memory, Program
from ..errors import Error
from ..targets import Target
from ..targets.actions import Actions
from .checks import memory_sizes, working_values
from .faults import CoreState, Fault
from .placements import pack, unpack
from .steps import Segment
from .timeline import Timeline
from .timing import Simulation
from .values.memory import poisoned, poisoned_srams
from .values.script import Log, Memories, Script

MOST_PASSES_AT_ONCE = 16  # more would push a tile's temporaries out of the host's caches
MOST_BYTES_AT_ONCE = 256 << 20

# A run, its report and its trace all ask for the same timeline.
_timelines = WeakKeyDictionary[Program, dict[tuple[Target, int | None], Timeline]]()


class Machine:
    """Timing is worked out once, when it is first needed. Runs share nothing that changes."""

    def __init__(self, program: Program, target: Target, jitter: int | None = None) -> None:
        self.program, self.target, self.jitter = program, target, jitter
        self._sizes = memory_sizes(program.header, target)

    @property
    def timeline(self) -> Timeline:
        timeline, fault = self._timing
        if fault:
            raise fault
        return timeline

    @cached_property
    def actions(self) -> Actions:
        return self.timeline.actions(self.target)

    @property
    def segment(self) -> Segment:
        return Segment([(at.shape, at.dtype) for at in self.program.header.inputs], self.run)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The results for the program's arguments. All have a leading axis of passes."""
        header, step = self.program.header, self._passes_at_once
        batches: list[list[Array]] = []
        for first in range(0, len(inputs[0]) if inputs else 1, step):
            memories = self.load([x[first : first + step] for x in inputs])
            self.play(memories)
            batches.append(unpack(header.outputs, memories[0][Memory.OUTPUT]))
        return [np.concatenate(parts) for parts in zip(*batches, strict=True)]

    def load(self, inputs: Sequence[Array]) -> Memories:
        """Memories as a run finds them: constants and `inputs` in DRAM, and poison elsewhere."""
        header = self.program.header
        return self.poisoned_memories(pack(header.inputs, inputs, header.input_bytes))

    def poisoned_memories(self, region: Array) -> Memories:
        """The same, given the input region of each pass."""
        header, sizes = self.program.header, self._sizes
        passes = len(region)
        dram = {
            Memory.CONSTANTS: np.frombuffer(header.constants, np.uint8)[None],
            Memory.INPUT: region,
            Memory.ARENA: poisoned(passes, header.arena_bytes),
            Memory.OUTPUT: poisoned(passes, header.output_bytes),
        }
        rows = dict.fromkeys(SRAMS, passes) | ({Memory.WEIGHT: 1} if self._shares_weights else {})
        return [
            dram | {memory: poisoned(rows[memory], sizes[memory]) for memory in SRAMS}
            for _ in range(max(1, len(self.program.cores)))
        ]

    def execute(
        self,
        regions: Mapping[Memory, Array],
        srams: Sequence[Mapping[Memory, Array]] | None = None,
        until: int | None = None,
    ) -> None:
        """One pass, in place, on flat uint8 DRAM `regions`; with `until`, through that cycle."""
        for memory in DRAM:
            if regions[memory].size < self._sizes[memory]:
                raise Error(
                    f"the {memory} region has {regions[memory].size} bytes, "
                    f"and the program needs {self._sizes[memory]}"
                )
        memories = [
            {memory: data.reshape(1, data.size) for memory, data in {**regions, **own}.items()}
            for own in srams or poisoned_srams(self.target)
        ]
        self.play(memories, until)

    def state(self, cycle: int, srams: Sequence[Mapping[Memory, Array]]) -> tuple[CoreState, ...]:
        """The state of each core at the end of `cycle`, or at an earlier fault."""
        simulation, _ = self._simulate(cycle)
        cores = zip(simulation.registers(), srams, strict=False)
        return tuple(CoreState(*registers, own) for registers, own in cores)

    @cached_property
    def script(self) -> Script:
        return Script(self.program.header, self.target, self._timing[0])

    def play(self, memories: Memories, until: int | None = None, log: Log | None = None) -> None:
        """`Script.play`, with the state of the machine added to a fault."""
        try:
            self.script.play(memories, until, log)
            if (fault := self._timing[1]) and (until is None or fault.cycle <= until):
                raise fault
        except Fault as fault:
            srams = [{memory: seen[memory][0] for memory in SRAMS} for seen in memories]
            fault.state = self.state(fault.cycle, srams)
            raise

    def _simulate(self, until: int | None = None) -> tuple[Simulation, Fault | None]:
        simulation = Simulation(self.program, self.target, self.jitter)
        try:
            simulation.run(until)
        except Fault as fault:
            return simulation, fault
        return simulation, None

    @cached_property
    def _timing(self) -> tuple[Timeline, Fault | None]:
        known, key = _timelines.setdefault(self.program, {}), (self.target, self.jitter)
        if key not in known:
            simulation, fault = self._simulate()
            if fault:
                return simulation.timeline, fault
            known[key] = simulation.timeline
        return known[key], None

    @cached_property
    def _shares_weights(self) -> bool:
        """Passes that run together need only one weight SRAM, if it holds only constants."""
        loads = (t for t in self.script.tasks if any(w.memory is Memory.WEIGHT for w in t.writes))
        return all(read.memory is Memory.CONSTANTS for load in loads for read in load.reads)

    @cached_property
    def _passes_at_once(self) -> int:
        instructions = (task.instruction for task in self.script.tasks)
        each = sum(size for memory, size in self._sizes.items() if memory is not Memory.CONSTANTS)
        each += 8 * max(map(working_values, instructions), default=0)
        return max(1, min(MOST_PASSES_AT_ONCE, MOST_BYTES_AT_ONCE // each))
