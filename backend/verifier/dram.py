"""Holds the transfers of all cores against each other, beat by beat.

Every run starts on a beat, so two that touch one beat both touch its first byte, and what has been
written of a beat is always its beginning. Keeping state for whole beats therefore loses nothing.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...dialects.arithmetic import Array
from ...dialects.npu import Access, Header, Memory
from ...dialects.npu.operands import WRITABLE_DRAM
from ...errors import Error
from ...targets import Target
from ...targets.cost import ceil_div
from ..descriptors import region_bytes
from .operations import Operation, place


class _Trail(NamedTuple):
    """What one lane has done to a region: for each beat, the last of `operations` to touch it."""

    operations: dict[int, Operation]  # by their last tick
    ticks: Array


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
        self._beats = lru_cache(maxsize=4096)(self._find_beats)
        self._seen: set[Access] = set()  # all their bytes are written, and stay so

    def record(self, operation: Operation, access: Access) -> None:
        memory = access.operand.memory
        if memory not in WRITABLE_DRAM:
            return
        (beats, covered), known = self._beats(access), access in self._seen
        written, trails = self._written[memory], self._trails[memory]

        def first_address(where: Array) -> int:
            return int(beats(np.arange(len(written), dtype=np.uint32))[where].min()) * self._beat

        for (lane, writes), trail in trails.items():
            passed = operation.clock[lane]
            if (writes or access.writes) and next(reversed(trail.operations)) > passed:
                ticks = beats(trail.ticks)
                if (last := int(ticks.max())) > passed:
                    other = trail.operations[last]
                    raise operation.race(access, first_address(ticks == last), other, writes)
        if access.writes and not known:
            np.maximum(view := beats(written), covered, out=view)
        elif not known and (missing := beats(written) < covered).any():
            address = first_address(missing)
            raise operation.unwritten(access, address + int(written[address // self._beat]))
        self._seen.add(access)
        if (key := (operation.lane, access.writes)) not in trails:
            trails[key] = _Trail({}, np.zeros(len(written), np.int32))
        trails[key].operations[operation.end] = operation
        beats(trails[key].ticks)[...] = operation.end

    def holds(self, access: Access) -> bool:
        beats, covered = self._beats(access)
        written = self._written.get(access.operand.memory)
        return written is None or bool((beats(written) >= covered).all())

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

    def _find_beats(self, access: Access) -> tuple[Callable[[Array], Array], Array]:
        """Views an array that has a value for each beat as `[*runs, beats of a run]`.

        With it comes the number of bytes that a run covers of each of its beats.
        """
        axes, run = access.axes(), access.runs()[1]
        covered = np.full(ceil_div(run, self._beat), self._beat, np.uint8)
        covered[-1] = (run - 1) % self._beat + 1
        shape = (*(count for count, _ in axes), len(covered))
        steps = (*(stride // self._beat for _, stride in axes), 1)
        first = access.operand.address // self._beat

        def view(values: Array) -> Array:
            size = values.itemsize
            return np.ndarray(shape, values.dtype, values, first * size, [s * size for s in steps])

        return view, covered
