"""Holds the transfers of all cores against each other, beat by beat.

Every run starts on a beat, so two that touch one beat both touch its first byte, and what has been
written of a beat is always its beginning. Keeping state for whole beats therefore loses nothing.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import Access, Header, Memory, Operand
from ...dialects.npu.operands import WRITABLE_DRAM
from ...errors import Error
from ...targets import Target
from ...targets.cost import ceil_div
from ..descriptors import region_bytes
from .operations import Operation, place

TICK = np.dtype(np.int32)


class _Trail(NamedTuple):
    """What one lane has done to a region: for each beat, the last of `operations` to touch it."""

    operations: dict[int, Operation]  # by their last tick
    ticks: Array


class _Beats(NamedTuple):
    """Those of an access, from its first: `[*runs, beats of a run]`."""

    shape: tuple[int, ...]
    steps: tuple[int, ...]
    tick_steps: tuple[int, ...]  # the same in bytes of a trail's ticks
    covered: Array  # how many bytes a run covers of each of its beats

    def of(self, values: Array, first: int) -> Array:
        """A view of an array that has a value for each beat of the region."""
        size = values.itemsize
        steps = self.steps if size == 1 else self.tick_steps
        return np.ndarray(self.shape, values.dtype, values, first * size, steps)


@lru_cache(maxsize=4096)
def _beats(shape: tuple[int, ...], strides: tuple[int, ...], beat: int) -> _Beats:
    access = Access(Operand(Memory.ARENA, 0, strides), shape)
    axes, run = access.axes(), access.runs()[1]
    covered = np.full(ceil_div(run, beat), beat, np.uint8)
    covered[-1] = (run - 1) % beat + 1
    steps = (*(stride // beat for _, stride in axes), 1)
    counts = (*(count for count, _ in axes), len(covered))
    return _Beats(counts, steps, tuple(TICK.itemsize * step for step in steps), covered)


class Dram:
    """Operations must come in an order in which they can run. The host has written all inputs."""

    def __init__(self, header: Header, target: Target) -> None:
        self._header, self._beat = header, target.dram.beat_bytes
        sizes = region_bytes(header)
        self._written = {
            memory: np.zeros(ceil_div(sizes[memory], self._beat), np.uint8)
            for memory in WRITABLE_DRAM
        }
        self._trails = {memory: dict[tuple[int, bool], _Trail]() for memory in WRITABLE_DRAM}
        self._seen: set[Access] = set()  # all their bytes are written, and stay so

    def record(self, operation: Operation, access: Access) -> None:
        memory = access.operand.memory
        if memory not in WRITABLE_DRAM:
            return
        (beats, first), known = self._beats(access), access in self._seen
        written, trails = self._written[memory], self._trails[memory]
        for (lane, writes), trail in trails.items():
            passed = operation.clock[lane]
            if (writes or access.writes) and next(reversed(trail.operations)) > passed:
                ticks = beats.of(trail.ticks, first)
                if (last := int(ticks.max())) > passed:
                    address = self._first_address(access, ticks == last)
                    raise operation.race(access, address, trail.operations[last], writes)
        if not known:
            if access.writes:
                np.maximum(view := beats.of(written, first), beats.covered, out=view)
            elif np.count_nonzero(missing := beats.of(written, first) < beats.covered):
                address = self._first_address(access, missing)
                raise operation.unwritten(access, address + int(written[address // self._beat]))
            self._seen.add(access)
        if not (trail := trails.get(key := (operation.lane, access.writes))):
            trail = trails[key] = _Trail({}, np.zeros(len(written), TICK))
        trail.operations[operation.end] = operation
        beats.of(trail.ticks, first).fill(operation.end)

    def holds(self, access: Access) -> bool:
        beats, first = self._beats(access)
        written = self._written.get(access.operand.memory)
        return written is None or bool((beats.of(written, first) >= beats.covered).all())

    def check_outputs(self) -> None:
        if self._written[Memory.OUTPUT].min(initial=self._beat) == self._beat:
            return
        offsets = np.arange(self._beat, dtype=np.uint8)
        for index, tensor in enumerate(self._header.outputs):
            address, strides = tensor.operand.address, (*tensor.operand.strides, 1)
            shape = (*tensor.shape[:-1], tensor.shape[-1] * tensor.dtype.bytes)
            last = address + int(np.dot(np.subtract(shape, 1), strides))
            written = offsets < self._written[Memory.OUTPUT][: last // self._beat + 1, None]
            own = np.ndarray(shape, np.bool_, written, address, strides)
            if not own.all():
                address += int(np.dot(np.unravel_index(own.argmin(), shape), strides))
                raise Error(f"nothing writes {place(Memory.OUTPUT, address)}, in output {index}")

    def _beats(self, access: Access) -> tuple[_Beats, int]:
        operand, beat = access.operand, self._beat
        return _beats(access.shape, operand.strides, beat), operand.address // beat

    def _first_address(self, access: Access, where: Array) -> int:
        beats, first = self._beats(access)
        numbers = np.arange(len(self._written[access.operand.memory]), dtype=TICK)
        return int(beats.of(numbers, first)[where].min()) * self._beat
