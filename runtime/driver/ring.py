"""The driver's side of the descriptor ring."""

from collections.abc import Mapping

import numpy as np

from ...backend import registers as reg
from ...dialects.arithmetic import Array
from ...errors import Error
from .control import Control, DeviceFault
from .pool import Buffer

SLOTS = 32
RING_BYTES = SLOTS * reg.DESCRIPTOR.itemsize


def describe_task(cores: int, regions: Mapping[str, Buffer], alignment: int) -> Array:
    """A descriptor without its checksum. The task can reach `regions`, and nothing else."""
    descriptor = np.zeros(1, reg.DESCRIPTOR)
    descriptor["cores"] = cores
    for name in reg.REGIONS:
        if regions[name].address % alignment:
            raise Error(
                f"the {name} buffer at {regions[name].address:#x} is misaligned; "
                f"it must start on a multiple of {alignment} bytes"
            )
        descriptor[f"{name}_base"], descriptor[f"{name}_bytes"] = regions[name]
    return descriptor


class Ring:
    """As after a reset. `len` counts the descriptors that have been posted and not yet retired."""

    def __init__(self, control: Control, memory: Array) -> None:
        self._control, self._slots = control, memory.view(reg.DESCRIPTOR)
        self._head = self._tail = 0

    def __len__(self) -> int:
        return (self._head - self._tail) % reg.RING_INDICES

    def post(self, descriptor: Array) -> None:
        """The descriptor comes before the doorbell, and counts as posted even if that fails."""
        descriptor["checksum"] = reg.descriptor_checksum(descriptor.tobytes(), self._head)
        self._slots[self._head % SLOTS] = descriptor[0]
        self._head = (self._head + 1) % reg.RING_INDICES
        self.ring_doorbell()

    def ring_doorbell(self) -> None:
        self._control.configure(reg.DOORBELL, self._head)

    def retire(self) -> int:
        """How many tasks have finished since the last call. Interrupts are never counted."""
        tail = self._control.read(reg.RING_TAIL)
        finished = (tail - self._tail) % reg.RING_INDICES
        if finished > len(self):
            raise DeviceFault(f"the ring's tail, {tail}, has passed its head, {self._head}")
        self._tail = tail
        return finished
