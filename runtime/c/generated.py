"""The C files that are written from declarations: the format, the driver's limits, the model."""

import re
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import get_args, get_type_hints

import numpy as np

from ...backend import registers
from ...dialects.manifest import MAX_RANK, HostStep, Manifest, Signature
from ...dialects.npu.properties import snake_case
from ...simulator.device.chip import FIRMWARE
from ...targets import Target
from ..driver import control, supervisor
from . import records
from .image import ModelImage

NOTICE = "/* Written by `npuc package`. */"
WORDS_A_LINE = 8


def format_header() -> str:
    """The records of a model image."""
    constants = {
        "NPU_IMAGE_MAGIC": f"{records.MAGIC:#x}u",
        "NPU_IMAGE_VERSION": records.FORMAT_VERSION,
        "NPU_ALIGNMENT": f"{records.ALIGNMENT}u",
        "NPU_TENSOR_ALIGNMENT": f"{records.TENSOR_ALIGNMENT}u",
        "NPU_VARIES": f"{records.VARIES:#x}u",
        "NPU_MAX_AXES": MAX_RANK,
    }
    parts = [*map(_enumeration, records.ENUMERATIONS), *map(_structure, records.RECORDS)]
    return _header("NPU_FORMAT_H", _defines(constants), *parts)


def target_header(target: Target) -> str:
    """What the driver needs beyond the register map. Its limits are those of the Python driver."""
    poll_us = round(control.POLL_SECONDS * 1e6)
    slowness = -(-1000 // target.clock_mhz)  # commands take cycles
    firmware = ", ".join(map(str, FIRMWARE))
    constants = {
        "NPU_MACHINE": f"{records.machine_checksum(target):#x}u",
        "NPU_CLOCK_MHZ": f"{target.clock_mhz}u",
        "NPU_DRAM_ADDRESS_BITS": target.dram.address_bits,
        "NPU_IDENTITY": f"{registers.IDENTITY:#x}u",
        "NPU_ALL_ONES": f"{registers.ALL_ONES:#x}u",
        "NPU_RING_INDICES": f"{registers.RING_INDICES}u",
        "NPU_WRITE_ATTEMPTS": control.WRITE_ATTEMPTS,
        "NPU_POLL_US": f"{poll_us}u",
        "NPU_COMMAND_US": f"{control.POLLS * poll_us * slowness}u",
        "NPU_FIRST_POLL_US": f"{round(supervisor.FIRST_POLL_SECONDS * 1e6)}u",
        "NPU_TIMEOUT_US": f"{min(supervisor.WATCHDOG_CYCLES // target.clock_mhz, 1 << 30)}u",
        "NPU_TASK_ATTEMPTS": f"{supervisor.ATTEMPTS}u",
        "NPU_MAX_WAKES": f"{supervisor.WAKES}u",
        "NPU_FIRMWARE_BYTES": f"{len(FIRMWARE)}u",
        "NPU_FIRMWARE": f"{{{firmware}}}",
    }
    return _header("NPU_TARGET_H", f"/* For {_quoted(target.name)}. */", _defines(constants))


def model_header(manifest: Manifest, image: ModelImage) -> str:
    host_steps = [step for step in manifest.steps if isinstance(step, HostStep)]
    constants = {
        "MODEL_IMAGE_BYTES": f"{image.header.bytes}u",
        "MODEL_WORKSPACE_BYTES": f"{image.header.workspace_bytes}u",
        "MODEL_MEMORY_BYTES": f"{image.header.memory_bytes}u",
        "MODEL_HOST_STEPS": len(host_steps),
    }
    summary = "".join(f" * {line}\n" for line in _summary(manifest, host_steps))
    declaration = "extern const uint32_t model_image[MODEL_IMAGE_BYTES / 4];"
    return _header("MODEL_H", f"/*\n{summary} */", _defines(constants), declaration)


def model_source(image: ModelImage) -> str:
    """In words, which a compiler reads four times as fast as bytes, and aligns."""
    digits = np.frombuffer(image.content, "<u4").astype(">u4").tobytes().hex(" ", 4)
    step = 9 * WORDS_A_LINE
    rows = (digits[at : at + step - 1].replace(" ", ",0x") for at in range(0, len(digits), step))
    words = "".join(f"0x{row},\n" for row in rows)
    return f'{NOTICE}\n#include "model.h"\n\nconst uint32_t model_image[] = {{\n{words}}};\n'


def _summary(manifest: Manifest, host_steps: list[HostStep]) -> Iterator[str]:
    def described(tensor: Signature) -> str:
        return f"{_quoted(tensor.name)}, {tensor.dtype} {list(tensor.shape)}"

    yield f"One pass takes {manifest.batch} sample(s)."
    yield from (f"input {k}: {described(x)}" for k, x in enumerate(manifest.given_inputs))
    yield from (f"output {k}: {described(y)}" for k, y in enumerate(manifest.outputs))
    for number, step in enumerate(host_steps):
        kinds = ", ".join(_quoted(node.op_type) for node in step.nodes)
        inputs, outputs = (", ".join(map(_quoted, side)) for side in (step.inputs, step.outputs))
        yield f"host step {number}: {kinds}, from [{inputs}] to [{outputs}]"


def _quoted(name: str) -> str:
    """No name can end a comment, continue its line, or hold a trigraph."""
    safe = re.sub(rb"[^\w ./:;,=+()-]", lambda found: b"\\%03o" % found[0][0], name.encode())
    return f'"{safe.decode()}"'


def _header(guard: str, *parts: str) -> str:
    opening = f"{NOTICE}\n#ifndef {guard}\n#define {guard}"
    return "\n\n".join([opening, "#include <stdint.h>", *parts, "#endif\n"])


def _defines(constants: Mapping[str, object]) -> str:
    return "\n".join(f"#define {name} {value}" for name, value in constants.items())


def _c_name(kind: type) -> str:
    return f"npu_{snake_case(kind.__name__)}"


def _enumeration(kind: type[IntEnum]) -> str:
    members = ",\n".join(f"    {_c_name(kind).upper()}_{x.name} = {x.value}" for x in kind)
    return f"/* {kind.__doc__} */\nenum {_c_name(kind)} {{\n{members}\n}};"


def _structure(record: type) -> str:
    lines = [f"/* {record.__doc__} */", f"struct {_c_name(record)} {{"]
    for name, hint in get_type_hints(record, include_extras=True).items():
        kind, *docs = get_args(hint) or (hint,)
        spelling = {int: "uint32_t", float: "float"}.get(kind) or f"struct {_c_name(kind)}"
        lines.append(f"    {spelling} {name};" + "".join(f" /* {doc} */" for doc in docs))
    return "\n".join([*lines, "};"])
