"""Runs `npu` code that has no events yet: one instruction at a time, in the order written."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest

from ..backend.execution import unrolled
from ..dialects.npu import Barrier, Item, Program, as_bundle
from .checks import check_instruction, memory_sizes
from .faults import Fault, Violation
from .machine import Machine
from .timeline import Operation, Timeline


def has_events(program: Program) -> bool:
    bundles = (as_bundle(item) for core in program.cores for item in core)
    return any(part.wait or part.signal for bundle in bundles for part in bundle.slots)


class SequentialMachine(Machine):
    """Cores take turns from one barrier to the next. No bus is used, so no erratum shows."""

    @cached_property
    def _timing(self) -> tuple[Timeline, Fault | None]:
        header, sizes = self.program.header, memory_sizes(self.program.header, self.target)
        cores = (_phases(core, items) for core, items in enumerate(self.program.cores))
        turns = zip_longest(*cores, fillvalue=list[Operation]())
        operations = tuple(operation for turn in turns for phase in turn for operation in phase)
        for cycle, operation in enumerate(operations):
            operation.issued, operation.start, operation.end = cycle, cycle, cycle + 1
            assert operation.instruction
            try:
                check_instruction(operation.instruction, self.target, sizes)
            except Violation as violation:
                raise Fault(violation, header, operation, cycle) from None
        return Timeline(operations), None


def _phases(core: int, items: Sequence[Item]) -> Iterator[list[Operation]]:
    phase: list[Operation] = []
    for index, bundle in unrolled(items):
        phase += [Operation(core, index, part.layer, part) for part in bundle.slots]
        if isinstance(bundle.scalar, Barrier) and bundle.scalar.all_cores:
            yield phase
            phase = []
    yield phase
