"""What a driver sees of the device: registers, descriptors and snapshots, each declared once.

Registers are 32-bit words. All read as ones until the clock is stable. Any other offset is
reserved: it reads as zero, and a write to it is ignored.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from ..dialects.npu import DRAM, SRAMS, Engine, sram_bytes
from ..targets import Target
from ..targets.actions import Actions

ALL_ONES = 0xFFFF_FFFF  # no register of a running device holds this
IDENTITY = 0x4E50_5501  # "NPU", and the version of this map
RING_INDICES = 1 << 16  # the head and tail count descriptors modulo this
COUNTER_RANGE = 1 << 31


class RegisterAccess(StrEnum):
    READ_ONLY = "read only"
    READ_WRITE = "read, write"
    ALWAYS_ON = "read, write; takes writes while the clock is off"
    SHADOWED = "read, write; takes effect at COMMIT"
    WRITE_ONLY = "write only"
    WRITE_1_TO_CLEAR = "read, write 1 to clear"


class Bit(NamedTuple):
    name: str
    mask: int
    doc: str


@dataclass(frozen=True, eq=False)
class Register:
    """Reset clears a register and holds it at zero, unless it is `kept`."""

    name: str
    offset: int
    access: RegisterAccess
    doc: str
    bits: tuple[Bit, ...] = ()
    kept: bool = False


COMMIT = Bit("COMMIT", 1, "Makes the shadowed registers take effect.")
CLEAR_SRAM = Bit("CLEAR_SRAM", 2, "Clears every SRAM.")
LOAD_FIRMWARE = Bit("LOAD_FIRMWARE", 4, "Checks and starts the firmware, once SRAM is clear.")
SNAPSHOT = Bit("SNAPSHOT", 8, "Writes the state of the task at the ring's tail to DRAM.")
COMMANDS = (COMMIT, CLEAR_SRAM, LOAD_FIRMWARE, SNAPSHOT)
FAULTED = Bit("FAULTED", 16, "The task at the ring's tail has faulted. Only reset clears this.")

DONE = Bit("DONE", 1, "The ring's tail has moved.")
FAULT = Bit("FAULT", 2, "The task at the ring's tail has faulted.")

SEE_REGISTERS = Bit("REGISTERS", 1, "Each register write.")
SEE_INTERRUPTS = Bit("INTERRUPTS", 2, "Each interrupt.")
SEE_TASKS = Bit("TASKS", 4, "The start and end of each task.")
SEE_POWER = Bit("POWER", 8, "Sleep, wake and reset.")

_RO, _RW, _ON, _SHADOWED, _WO, _W1C = RegisterAccess

ID = Register("ID", 0x00, _RO, f"Always {IDENTITY:#010x}.", kept=True)
CORES = Register("CORES", 0x04, _RO, "How many cores there are.", kept=True)
POWER = Register("POWER", 0x08, _ON, "1 starts the clock. 0 sleeps, keeping all state.", kept=True)
RESET = Register("RESET", 0x0C, _ON, "1, as at power-on, drops all tasks until 0.", kept=True)
COMMAND = Register("COMMAND", 0x10, _WO, "Starts the commands whose bits are set.", COMMANDS)
STATUS = Register("STATUS", 0x14, _RO, "The commands that have finished.", (*COMMANDS, FAULTED))
SCRATCH = Register("SCRATCH", 0x18, _RW, "Free for software.")
FIRMWARE_BASE = Register("FIRMWARE_BASE", 0x20, _SHADOWED, "The firmware's address in DRAM.")
FIRMWARE_BYTES = Register("FIRMWARE_BYTES", 0x24, _SHADOWED, "The firmware's length.")
RING_BASE = Register("RING_BASE", 0x28, _SHADOWED, "The descriptor ring's address in DRAM.")
RING_SLOTS = Register("RING_SLOTS", 0x2C, _SHADOWED, "Descriptors in the ring: a power of two.")
SNAPSHOT_BASE = Register("SNAPSHOT_BASE", 0x30, _SHADOWED, "Where a snapshot goes in DRAM.")
DOORBELL = Register("DOORBELL", 0x40, _RW, "The ring's head: descriptors written, modulo 65536.")
RING_TAIL = Register("RING_TAIL", 0x44, _RO, "Descriptors finished, in order, modulo 65536.")
IRQ_STATUS = Register("IRQ_STATUS", 0x50, _W1C, "What has happened.", (DONE, FAULT))
IRQ_ENABLE = Register("IRQ_ENABLE", 0x54, _RW, "What raises the interrupt line.", (DONE, FAULT))
TASKS = Register("TASKS", 0x60, _RO, "Tasks finished, modulo 2^31.", kept=True)
BUSY_CYCLES = Register("BUSY_CYCLES", 0x64, _RO, "Their cycles, modulo 2^31.", kept=True)
DRAM_BEATS = Register("DRAM_BEATS", 0x68, _RO, "Their beats on the bus, modulo 2^31.", kept=True)
OBSERVE = Register(
    "OBSERVE",
    0x70,
    _RW,
    "Selects the observation points that appear in the trace.",
    (SEE_REGISTERS, SEE_INTERRUPTS, SEE_TASKS, SEE_POWER),
    kept=True,
)

# Two words for each count of `Actions`, of 31 bits each, so that neither is ever all ones.
ACTIONS = tuple(
    Register(f"ACTIONS_{name.upper()}_{half}", 0x200 + 8 * index + 4 * high, _RO, doc, kept=True)
    for index, name in enumerate(Actions._fields)
    for high, (half, doc) in enumerate(
        [("LOW", f"Their `{name}`, modulo 2^31."), ("HIGH", "The same, divided by 2^31.")]
    )
)

REGISTERS = (*(x for x in list(globals().values()) if isinstance(x, Register)), *ACTIONS)
COUNTERS = (TASKS, BUSY_CYCLES, DRAM_BEATS)

CODE = "code"
REGIONS = (CODE, *DRAM)

_WORDS = [
    ("cores", "A bit for each core that runs the task, once all of them are free."),
    *(
        word
        for region in REGIONS
        for word in (
            (f"{region}_base", f"Where the {region} region starts in DRAM: a multiple of a beat."),
            (f"{region}_bytes", f"Its length. An access to {region} beyond it is a fault."),
        )
    ),
    ("checksum", "CRC-32 of the words above, started from the descriptor's ring index."),
]
DESCRIPTOR_FIELDS = tuple((name, 4 * index, doc) for index, (name, doc) in enumerate(_WORDS))
DESCRIPTOR = np.dtype([(name, "<u4") for name, _ in _WORDS])
CODE_LENGTH = np.dtype("<u4")  # the code region starts with one for each core; their code follows


def code_region(cores: Sequence[bytes]) -> bytes:
    return np.array([len(core) for core in cores], CODE_LENGTH).tobytes() + b"".join(cores)


def descriptor_checksum(descriptor: bytes, index: int) -> int:
    """The index makes a descriptor from the ring's last lap invalid."""
    return zlib.crc32(descriptor[:-4], index)


def snapshot_layout(target: Target) -> np.dtype[Any]:
    """`core` and `bundle` tell where the task stopped, and `log` why. -1 stands for none."""
    core = [
        ("program_counter", "<i4"),
        ("events", "<i4", target.events.count),
        ("queues", "<i4", (len(Engine), target.engines.queue_depth + 1)),
        *((str(memory), "u1", sram_bytes(target, memory)) for memory in SRAMS),
    ]
    task = [("core", "<i4"), ("bundle", "<i4"), ("log", "S256")]
    return np.dtype([*task, ("cores", core, (target.cores,))])
