"""One descriptor's work: its code is decoded from DRAM, and runs on the regions that it maps."""

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise
from random import Random

import numpy as np

from ...backend.encoding import decode_core
from ...backend.registers import CODE, CODE_LENGTH, DESCRIPTOR, REGIONS, descriptor_checksum
from ...dialects.arithmetic import Array
from ...dialects.npu import (
    DRAM,
    SRAMS,
    Bundle,
    Engine,
    Header,
    LayerDescriptor,
    Mac,
    Memory,
    Program,
)
from ...errors import Error
from ...targets import Target
from ...targets.actions import Actions
from ..faults import CoreState, Fault
from ..machine import Machine
from ..timeline import Operation
from ..values.memory import poisoned_srams


class Task:
    """After `start`, it has `cycles` to go. If `log` then says why, it will never finish."""

    def __init__(self, descriptor: bytes, index: int, dram: Array, target: Target) -> None:
        self.index, self._target = index, target
        self.started = self.finished = False
        self.cycles, self.dram_bytes, self.log = 0, 0, ""
        self._machine: Machine | None = None
        self._stopped_at: Fault | Operation | None = None
        self._state: tuple[CoreState, ...] = ()
        words = np.frombuffer(descriptor, DESCRIPTOR)[0]
        self.cores = int(words["cores"])
        self._regions: dict[str, Array] = {}
        if words["checksum"] != descriptor_checksum(descriptor, index):
            self.log = "the descriptor is damaged, or was not written before the doorbell"
        elif not 0 < self.cores < 1 << target.cores:
            self.log = "the descriptor names no core, or one that is not there"
        for region in REGIONS:
            # Translation: an address is an offset into one of these views, and cannot leave it.
            base, size = int(words[f"{region}_base"]), int(words[f"{region}_bytes"])
            self._regions[region] = dram[base : base + size]
            if base % target.dram.beat_bytes or base + size > len(dram):
                self.log = self.log or f"the {region} region is misaligned, or lies outside DRAM"

    def start(self, jitter: int | None, stale: bool) -> None:
        self.started = True
        if self.log:
            return
        code, sizes = self._regions[CODE].tobytes(), tuple(len(self._regions[m]) for m in DRAM)
        try:
            constants, cores = self._regions[Memory.CONSTANTS].tobytes(), self.cores.bit_count()
            self._machine = _machine(code, constants, cores, sizes, self._target, jitter, stale)
            timeline = self._machine.timeline
            self.cycles, self.dram_bytes = timeline.cycles, timeline.dram_bytes
        except Fault as fault:
            self.cycles = fault.cycle
        except Error as error:
            self.log = str(error)

    @property
    def actions(self) -> Actions:
        return self._machine.actions if self._machine else Actions()

    def finish(self) -> None:
        self._execute()
        self.finished = not self.log

    def hang(self, random: Random) -> bool:
        """Runs up to one of its transfers, which never ends. False if it has none."""
        operations = self._machine.timeline.operations if self.dram_bytes and self._machine else ()
        if transfers := [op for op in operations if op.instruction and op.dram_bytes]:
            self._stopped_at = random.choice(transfers)
            self._execute(until=self._stopped_at.start)
        return bool(transfers)

    def flip_bit(self, random: Random) -> None:
        regions = [self._regions[name] for name in (CODE, Memory.CONSTANTS)]
        if regions := [region for region in regions if len(region)]:
            region = random.choice(regions)
            region[random.randrange(len(region))] ^= 1 << random.randrange(8)

    def describe(self, snapshot: Array) -> None:
        """Fills a blank record of `snapshot_layout`."""
        snapshot["log"] = self.log.encode("ascii", "replace")
        if self._stopped_at:
            snapshot["core"], snapshot["bundle"] = self._stopped_at.core, self._stopped_at.bundle
        for record, state in zip(snapshot["cores"], self._state, strict=False):
            record["program_counter"], record["events"] = state.program_counter, state.events
            for places, engine in zip(record["queues"], Engine, strict=True):
                bundles = state.queues.get(engine, ())
                places[: len(bundles)] = bundles
            for memory in SRAMS:
                record[str(memory)] = state.srams[memory]

    def _execute(self, until: int | None = None) -> None:
        if not self._machine or self.log:
            return
        srams = poisoned_srams(self._target)
        try:
            self._machine.execute({m: self._regions[m] for m in DRAM}, srams, until)
            if until is not None:
                self._state = self._machine.state(until, srams)
        except Fault as fault:
            self._stopped_at, self._state = fault, fault.state
            place = f" at {fault.address}" if fault.address else ""
            self.log = f"{fault.kind}{place} ({fault.detail})"
        except Exception as error:  # it would otherwise be lost in the event loop, and hang
            self.log = str(error) or type(error).__name__


@lru_cache(maxsize=16)
def _machine(
    code: bytes,
    constants: bytes,
    cores: int,
    sizes: tuple[int, ...],
    target: Target,
    jitter: int | None,
    stale: bool,
) -> Machine:
    table = cores * CODE_LENGTH.itemsize
    lengths = np.frombuffer(code[:table].ljust(table), CODE_LENGTH).tolist()
    if table + sum(lengths) != len(code):
        raise Error("the lengths of the cores' code do not add up to the code region's")
    bounds = pairwise(accumulate(lengths, initial=table))
    decoded = [decode_core(code[start:stop], target) for start, stop in bounds]
    size = dict(zip(DRAM, sizes, strict=True))
    slots = [slot for core in decoded for bundle in core for slot in bundle.slots]
    header = Header(
        "task",
        input_bytes=size[Memory.INPUT],
        output_bytes=size[Memory.OUTPUT],
        arena_bytes=size[Memory.ARENA],
        layers=(LayerDescriptor(),) * (1 + max((slot.layer for slot in slots), default=0)),
        constants=constants,  # for the time of compressed loads: the values come from DRAM
    )
    bundles = tuple(tuple(map(_with_stale_sums, core)) if stale else core for core in decoded)
    return Machine(Program(header, bundles), target, jitter)


def _with_stale_sums(bundle: Bundle) -> Bundle:
    """The sleep erratum: the array adds to what its accumulators hold, and never overwrites."""
    slots = (replace(s, accumulate=True) if isinstance(s, Mac) else s for s in bundle.slots)
    return replace(bundle, slots=tuple(slots))
