"""The state of a device after a fault: a ZIP file of `state.json` and an image of each SRAM.

The aliases below are the file's keys, which stay as they are.
"""

import os
import zipfile
import zlib
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from ...dialects.arithmetic import Array
from ...dialects.npu import SRAMS, Engine, Program, as_bundle
from ...errors import Error
from ...files import read_bytes
from ...simulator.faults import layer_name

FORMAT_VERSION = 1
STATE = "state.json"
SUFFIX = ".npudump"
MAX_STATE_BYTES = 1 << 20
MAX_DUMP_BYTES = 1 << 30  # more than the SRAMs of any target


@dataclass(frozen=True)
class CoreDump:
    """`program_counter` is the next bundle to issue. A queue lists bundles, a running one first."""

    program_counter: Annotated[int, Field(alias="program_counter")]
    events: Annotated[list[int], Field(alias="events")]
    queues: Annotated[dict[str, list[int]], Field(alias="queues")]


@dataclass(frozen=True)
class Versioned:
    format_version: Annotated[int, Field(alias="format_version")]


@dataclass(frozen=True)
class StateDump(Versioned):
    """`core`, `bundle` and `layer` are where the task stopped, if it did."""

    target: Annotated[str, Field(alias="target")]
    program: Annotated[str, Field(alias="program")]
    cause: Annotated[str, Field(alias="cause")]
    core: Annotated[int | None, Field(alias="core")] = None
    bundle: Annotated[int | None, Field(alias="bundle")] = None
    layer: Annotated[str | None, Field(alias="layer")] = None
    cores: Annotated[tuple[CoreDump, ...], Field(alias="cores")] = ()

    def __str__(self) -> str:
        place = f", in bundle {self.bundle} of core {self.core}, layer {self.layer!r}"
        return self.cause + (place if self.bundle is not None else "")


def read_snapshot(snapshot: Array | None, target: str, program: Program, cause: str) -> StateDump:
    """`snapshot` is a record of `snapshot_layout`, or None if the device could not write one."""
    header = program.header
    if snapshot is None:
        return StateDump(FORMAT_VERSION, target, header.name, cause)
    cores = tuple(
        CoreDump(
            int(state["program_counter"]),
            state["events"].tolist(),
            {
                str(engine): queue[queue >= 0].tolist()
                for engine, queue in zip(Engine, state["queues"], strict=True)
            },
        )
        for state in snapshot["cores"][: len(program.cores)]
    )
    cause = bytes(snapshot["log"]).decode("ascii", "replace") or cause
    core, bundle = int(snapshot["core"]), int(snapshot["bundle"])
    if not (0 <= core < len(program.cores) and 0 <= bundle < len(program.cores[core])):
        return StateDump(FORMAT_VERSION, target, header.name, cause, cores=cores)
    slots = as_bundle(program.cores[core][bundle]).slots
    layer = " or ".join(dict.fromkeys(layer_name(header, slot.layer) for slot in slots))
    return StateDump(FORMAT_VERSION, target, header.name, cause, core, bundle, layer, cores)


def pack_state_dump(state: StateDump, snapshot: Array | None) -> bytes:
    members = {STATE: TypeAdapter(StateDump).dump_json(state, indent=1, by_alias=True)}
    for core, record in enumerate(
        [] if snapshot is None else snapshot["cores"][: len(state.cores)]
    ):
        members |= {f"core{core}/{sram}.bin": record[str(sram)].tobytes() for sram in SRAMS}
    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def is_state_dump(path: str | Path) -> bool:
    """Whether it is meant as one, however damaged: by its name, or as a ZIP file."""
    if Path(path).suffix.lower() == SUFFIX:
        return True
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # a pipe can be read only once
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"PK"


def describe_state_dump(path: str | Path) -> str:
    content = BytesIO(read_bytes(path))
    try:
        with zipfile.ZipFile(content) as archive, archive.open(STATE) as member:
            text, members = member.read(MAX_STATE_BYTES), archive.infolist()
            if sum(image.file_size for image in members) > MAX_DUMP_BYTES or archive.testzip():
                raise zipfile.BadZipFile
        if TypeAdapter(Versioned).validate_json(text).format_version > FORMAT_VERSION:
            raise Error(f"{path}: this state dump is from a newer npuc; upgrade npuc")
        state = TypeAdapter(StateDump).validate_json(text)
    except (OSError, KeyError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error):
        raise Error(f"{path}: damaged, or not a state dump; copy it again") from None
    lines = [f"state of {state.target!r} while it ran {state.program!r}", f"cause: {state}"]
    for index, core in enumerate(state.cores):
        events = [f"{event}={count}" for event, count in enumerate(core.events) if count]
        lines += [
            f"core {index}",
            f"  program counter: {core.program_counter}",
            f"  events: {' '.join(events) or 'all zero'}",
            *(
                f"  queue of {name}: bundles {queue}"
                for name, queue in core.queues.items()
                if queue
            ),
            *(
                f"  SRAM {image.filename}: {image.file_size} bytes, CRC-32 {image.CRC:08x}"
                for image in members
                if image.filename.startswith(f"core{index}/")
            ),
        ]
    return "".join(f"{line if line.isprintable() else ascii(line)}\n" for line in lines)
