"""Memory images and expected results of one pass, as `$readmemh` files for checking RTL."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from ..backend.loadable import Loadable
from ..dialects.arithmetic import Array
from ..dialects.npu import Engine, Memory
from .machine import Machine
from .placements import unpack
from .steps import run_manifest
from .values.script import Log

FORMAT_VERSION = 1
LINE_BYTES = 32


def export_rtl(loadable: Loadable, inputs: Mapping[str, Array]) -> dict[str, bytes]:
    """File contents by name. Each line is a 256-bit word, with its lowest address rightmost."""
    files: dict[str, bytes] = {}

    def run(number: int, machine: Machine, arguments: Sequence[Array]) -> list[Array]:
        (dram, *_) = memories = machine.load(arguments)
        written: Log = {}
        machine.play(memories, log=written)
        index, results = _results(machine, written)
        images = {f"code{core}": [code] for core, code in enumerate(loadable.code[number])}
        for memory in (Memory.CONSTANTS, Memory.INPUT, Memory.OUTPUT):
            images[memory] = [dram[memory].tobytes()]
        for name, blocks in (images | {"index": index, "results": results}).items():
            files[f"segment{number}_{name}.hex"] = _hex_file(blocks)
        return unpack(machine.program.header.outputs, dram[Memory.OUTPUT])

    machines = [Machine(program, loadable.target) for program in loadable.programs]
    segments = {
        machine.program.header.name: machine.segment._replace(run=partial(run, number, machine))
        for number, machine in enumerate(machines)
    }
    run_manifest(loadable.manifest, segments, [inputs])
    return files


def _results(machine: Machine, written: Log) -> tuple[list[bytes], list[bytes]]:
    """For each write, in the order in which they end, a record of eight words and its bytes."""
    index, results, line = list[bytes](), list[bytes](), 0
    for number, blocks in written.items():
        operation, instruction, *_ = machine.script.tasks[number]
        engine = list(Engine).index(instruction.engine)
        writes = (access for access in instruction.accesses(machine.target) if access.writes)
        for (operand, *_), data in zip(writes, blocks, strict=True):
            where = (list(Memory).index(operand.memory), operand.address)
            record = (operation.core, operation.bundle, engine, operation.end, *where)
            index.append(np.array([*record, line, data.size]).astype("<u4").tobytes())
            results.append(data.tobytes())
            line += -(-data.size // LINE_BYTES)
    return index, results


def _hex_file(blocks: Iterable[bytes]) -> bytes:
    """Each block starts on a new line."""
    data = b"".join(block + bytes(-len(block) % LINE_BYTES) for block in blocks)
    words = np.frombuffer(data, np.uint8).reshape(-1, LINE_BYTES)[:, ::-1].tobytes()
    lines = words.hex("\n", LINE_BYTES)
    return f"// npuc RTL export, version {FORMAT_VERSION}\n{lines}\n".encode()
