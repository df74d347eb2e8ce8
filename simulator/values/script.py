"""Computes a program's values, a whole instruction at a time, in the order of a timeline.

An operation reads all its operands when it starts and writes all its results when it ends. So one
that starts too soon, for want of an event, reads stale bytes.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import DRAM, Header, Instruction, LoadWeight, Memory
from ...targets import Target
from ..faults import Fault, FaultKind, Violation, layer_name
from ..timeline import Operation, Timeline
from .memory import POISON, Location, locate
from .overflow import overflowed
from .underflow import UnderflowWatch

Memories = Sequence[Mapping[Memory, Array]]  # what each core sees: its own SRAMs, and all DRAM
Log = dict[int, list[Array]]


class Task(NamedTuple):
    """An operation, with its addresses worked out. The DMA erratum loses its last `lost_bytes`."""

    operation: Operation
    instruction: Instruction
    reads: tuple[Location, ...]
    writes: tuple[Location, ...]
    lost_bytes: int


class Script:
    """The starts and ends of a timeline's instructions, ready to be played on any memories."""

    def __init__(self, header: Header, target: Target, timeline: Timeline) -> None:
        self._header, self._target, self._watch = header, target, UnderflowWatch(header)
        self.tasks = [
            self._task(op, op.instruction) for op in timeline.operations if op.instruction
        ]
        starts = [(task.operation.start, True, i) for i, task in enumerate(self.tasks)]
        ends = [(task.operation.end, False, i) for i, task in enumerate(self.tasks)]
        self._moments = sorted(moment for moment in starts + ends if moment[0] >= 0)

    def play(
        self,
        memories: Memories,
        until: int | None = None,
        log: Log | None = None,
    ) -> None:
        """Runs through the cycle `until`. `log` gets the bytes that each of `tasks` leaves."""
        results: dict[int, list[Array]] = {}
        watch = self._watch
        with np.errstate(all="ignore", under="call", call=watch.note):
            for cycle, starts, index in self._moments:
                if until is not None and cycle > until:
                    return
                task = self.tasks[index]
                memory = memories[task.operation.core]
                if starts:
                    results[index] = self._compute(task, memory)
                    for result in results[index][-1:]:
                        watch.observe(task.operation.layer, task.instruction, result)
                    continue
                for location, data in zip(task.writes, results.pop(index), strict=True):
                    _write(task, location, memory[location.memory], data)
                if log is not None:
                    log[index] = [at.read(memory[at.memory]).copy() for at in task.writes]
        watch.warn()

    def _task(self, operation: Operation, instruction: Instruction) -> Task:
        accesses = instruction.accesses(self._target)
        reads = tuple(locate(access) for access in accesses if not access.writes)
        writes = tuple(locate(access) for access in accesses if access.writes)
        multiple, lost_bytes = self._target.errata.dma_drops_last_beat, 0
        if multiple and operation.dram_bytes and operation.dram_bytes % multiple == 0:
            _, run = next(access for access in accesses if access.operand.memory in DRAM).runs()
            lost_bytes = (run - 1) % self._target.dram.beat_bytes + 1
        return Task(operation, instruction, reads, writes, lost_bytes)

    def _compute(self, task: Task, memory: Mapping[Memory, Array]) -> list[Array]:
        reads = [location.read(memory[location.memory]) for location in task.reads]
        if task.lost_bytes and _is_compressed(task):
            reads[0] = reads[0].copy()
            reads[0][:, -task.lost_bytes :] = POISON
        try:
            results = self._execute(task, reads)
            results = [at.as_bytes(values) for at, values in zip(task.writes, results, strict=True)]
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            address = str(task.instruction.accesses(self._target)[-1].operand)
            violation = Violation(FaultKind.MALFORMED, f"its fields disagree ({error})", address)
            raise Fault(violation, self._header, task.operation, task.operation.start) from None
        if results and overflowed(task.instruction, reads, results[-1]):
            layer = layer_name(self._header, task.operation.layer)
            warnings.warn(
                f"FP16 overflow in layer {layer!r}: finite values became infinite, so results may "
                "be wrong. Check the scale of the input, or give such inputs to --calib.",
                RuntimeWarning,
                stacklevel=1,
            )
        return results

    def _execute(self, task: Task, reads: list[Array]) -> list[Array]:
        """All passes at once, unless their weights differ, as in a product of two activations."""
        for index, (location, data) in enumerate(zip(task.reads, reads, strict=True)):
            if len(data) > 1 and (location.memory is Memory.WEIGHT or _is_compressed(task)):
                if (data != data[0]).any():
                    passes = ([x[i % len(x), None] for x in reads] for i in range(len(data)))
                    results = (task.instruction.values(one, self._target) for one in passes)
                    return [np.stack(parts) for parts in zip(*results, strict=True)]
                reads[index] = data[:1]
        return [  # a view would change if its memory did before the operation ends
            data.copy() if any(np.may_share_memory(data, read) for read in reads) else data
            for data in task.instruction.values(reads, self._target)
        ]


def _is_compressed(task: Task) -> bool:
    return isinstance(task.instruction, LoadWeight) and task.instruction.compressed > 0


def _write(task: Task, location: Location, memory: Array, data: Array) -> None:
    if task.lost_bytes and not _is_compressed(task):
        kept = location.read(memory).reshape(len(memory), -1).copy()
        kept[:, : -task.lost_bytes] = data.reshape(len(data), -1)[:, : -task.lost_bytes]
        data = kept
    location.write(memory, data)
