"""The rules that the machine applies to an instruction as it issues it."""

from collections.abc import Mapping
from math import prod

from ..backend.descriptors import region_bytes
from ..backend.transfers import is_aligned
from ..dialects.npu import (
    DRAM,
    SRAMS,
    Access,
    Header,
    Instruction,
    Lrn,
    Mac,
    Memory,
    Pool,
    Vector,
    sram_bytes,
)
from ..dialects.npu.footprint import first_port, reach
from ..dialects.npu.operands import WRITABLE_DRAM
from ..dialects.npu.vector_check import check_vector
from ..errors import Error
from ..limits import MAX_WORKING_VALUES
from ..targets import Target
from .faults import FaultKind, Violation


def memory_sizes(header: Header, target: Target) -> dict[Memory, int]:
    return {memory: sram_bytes(target, memory) for memory in SRAMS} | region_bytes(header)


def check_instruction(
    instruction: Instruction, target: Target, sizes: Mapping[Memory, int]
) -> None:
    """Raises a `Violation` unless the instruction is well formed, aligned and in range."""
    _check_fields(instruction, target)
    for access in instruction.accesses(target):
        check_access(access, sizes)
        if access.operand.memory in DRAM:
            _check_transfer(access, target)


def port_conflict(instruction: Instruction, shared: int, target: Target) -> Violation:
    """Names the first of the `shared` ports, which are bits as in `footprint.ports`."""
    memory, bank, writes = first_port(shared, target)
    detail = (
        f"{instruction.mnemonic} and another slot of the bundle need "
        f"the {'write' if writes else 'read'} port of bank {bank}"
    )
    return Violation(FaultKind.PORT_CONFLICT, detail, f"{memory}[{bank * target.sram.bank_bytes}]")


def _check_fields(instruction: Instruction, target: Target) -> None:
    events = target.events
    if len(instruction.wait) > events.max_waits or len(instruction.signal) > events.max_signals:
        raise Violation(FaultKind.MALFORMED, "it names more events than the machine allows")
    for event in instruction.wait + instruction.signal:
        if not 0 <= event < events.count:
            raise Violation(FaultKind.MALFORMED, f"there is no event {event}")
    if isinstance(instruction, Mac | Pool):
        window = instruction.window
        if min(*window.kernel, *window.stride, *window.dilation) < 1 or min(window.pad) < 0:
            raise Violation(FaultKind.MALFORMED, "its window is empty")
    if working_values(instruction) > MAX_WORKING_VALUES:
        raise Violation(FaultKind.MALFORMED, f"it covers over {MAX_WORKING_VALUES:,} values")
    if isinstance(instruction, Vector):
        try:
            check_vector(instruction, target)
        except Error as error:
            raise Violation(FaultKind.MALFORMED, str(error)) from None


def working_values(instruction: Instruction) -> int:
    """The values that it works on at once: for a sliding window, those of the padded input."""
    if isinstance(instruction, Mac | Pool):
        window, (rows, columns) = instruction.window, instruction.size
        return window.extent(0, rows) * window.extent(1, columns) * instruction.extent[2]
    if isinstance(instruction, Lrn):
        rows, columns, channels = instruction.extent
        return rows * columns * (channels + instruction.rule.size)
    if isinstance(instruction, Vector):
        return prod(instruction.shape)
    return 0


def check_access(access: Access, sizes: Mapping[Memory, int]) -> None:
    operand, shape, _ = access
    size = sizes[operand.memory]
    if len(operand.strides) != len(shape) - 1 or min(shape, default=0) < 1:
        detail = f"the operand does not describe a shape of {list(shape)}"
        raise Violation(FaultKind.MALFORMED, detail, str(operand))
    if prod(shape) > max(size, MAX_WORKING_VALUES):
        detail = f"the operand covers over {MAX_WORKING_VALUES:,} bytes"
        raise Violation(FaultKind.MALFORMED, detail, str(operand))
    if operand.window:
        low, length = operand.window
        high = low + length
        if length < 1 or operand.memory in DRAM:
            detail = "a window must have a size, and lie in SRAM"
            raise Violation(FaultKind.MALFORMED, detail, str(operand))
    else:
        low, high = reach(shape, operand.strides)
        low, high = low + operand.address, high + operand.address
    if low < 0 or high > size:
        detail = f"it touches bytes {low} to {high - 1}, and {operand.memory} has {size}"
        raise Violation(FaultKind.OUT_OF_RANGE, detail, str(operand))


def _check_transfer(access: Access, target: Target) -> None:
    operand, beat = access.operand, target.dram.beat_bytes
    if access.writes and operand.memory not in WRITABLE_DRAM:
        raise Violation(FaultKind.OUT_OF_RANGE, f"{operand.memory} is read-only", str(operand))
    if len(access.shape) > target.dma.dimensions:
        detail = f"a transfer has at most {target.dma.dimensions} dimensions"
        raise Violation(FaultKind.MALFORMED, detail, str(operand))
    if not is_aligned(access, target):
        detail = f"each run in DRAM must start on a multiple of {beat} bytes"
        raise Violation(FaultKind.MISALIGNED, detail, str(operand))
