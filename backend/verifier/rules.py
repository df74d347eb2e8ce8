"""What each instruction, and each bundle, must obey whatever runs before it.

What a field cannot hold, such as a fourth wait or an f32 operand of the array, never decodes.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from math import isfinite, prod

from ...dialects.arithmetic import DType, Rescale
from ...dialects.npu import (
    DRAM,
    SRAMS,
    Access,
    Add,
    Bundle,
    Drain,
    Fill,
    Header,
    Instruction,
    LoadWeight,
    Lrn,
    Mac,
    Memory,
    Operand,
    Pool,
    Set,
    Vector,
    sram_bytes,
)
from ...dialects.npu.footprint import first_port, footprint, ports, reach
from ...dialects.npu.vector_check import check_vector
from ...dialects.npu.vector_steps import address_registers
from ...errors import Error
from ...limits import MAX_WORKING_VALUES
from ...targets import Target
from ...targets.cost import ceil_div
from ..descriptors import region_bytes
from ..execution import operands
from ..messages import require
from ..transfers import is_aligned, loses_last_beat
from .operations import Operation, place
from .sram import first_common_byte

MAX_POOL_TAPS = 1 << 28


class Rules:
    def __init__(self, header: Header, target: Target) -> None:
        self.header, self.target = header, target
        self.sizes = region_bytes(header) | {m: sram_bytes(target, m) for m in SRAMS}
        self._registers = address_registers(target)
        self._ports: dict[Access, int] = {}  # of the sound ones: tiles use few buffers
        self._checked = lru_cache(maxsize=4096)(self._check)

    def check_bundle(self, operations: Sequence[Operation]) -> None:
        """Also gives each operation its accesses and its ports."""
        for operation in operations:
            try:
                operation.accesses, operation.ports = self._checked(operation.instruction)
            except Error as error:
                raise operation.fault(str(error)) from None
        for first, second in combinations(operations, 2):
            if shared := first.ports & second.ports:
                memory, bank, writes = first_port(shared, self.target)
                raise second.fault(
                    f"port conflict: {first.instruction.mnemonic} also "
                    f"{'writes' if writes else 'reads'} the bank at "
                    + place(memory, bank * self.target.sram.bank_bytes)
                )

    def check_registers(self, index: int, bundle: Bundle) -> None:
        """Of a bundle as it is stored, before its registers are added in."""
        named = [operand.register for operand in operands(bundle.slots)]
        if isinstance(bundle.scalar, (Set, Add)):
            named.append(bundle.scalar.register)
        if (register := max(named, default=0)) >= self._registers:
            raise Error(f"bundle {index}: r{register} belongs to the vector engine")

    def _check(self, instruction: Instruction) -> tuple[tuple[Access, ...], int]:
        require(instruction.layer < len(self.header.layers), "the program has no such layer")
        _check_fields(instruction, self.target)
        accesses, held = instruction.accesses(self.target), 0
        for access in accesses:
            if (needed := self._ports.get(access)) is None:
                for problem in self._problems(access):
                    raise Error(f"{access.operand}: {problem}")
                needed = self._ports[access] = ports([access], self.target)
            held |= needed
        if isinstance(instruction, LoadWeight) and instruction.compressed:
            self._check_compressed(instruction)
        if not isinstance(instruction, Mac):  # which writes only sums, in place
            _check_no_overlap(accesses)
        return accesses, held

    def _problems(self, access: Access) -> Iterator[str]:
        """Only the first is asked for, so each test can count on those before it."""
        operand, shape, writes = access
        size = self.sizes[operand.memory]
        if len(operand.strides) != len(shape) - 1 or min(shape) < 1:
            yield f"malformed operand: it does not describe a shape of {list(shape)}"
        if prod(shape) > max(size, MAX_WORKING_VALUES):
            yield f"malformed operand: it covers over {MAX_WORKING_VALUES:,} bytes"
        low, high = reach(shape, operand.strides)
        low, high = operand.address + low, operand.address + high
        if operand.window:
            if high - low > size:
                yield f"out of range: it spans {high - low} bytes, and {operand.memory} has {size}"
            low, high = operand.window[0], sum(operand.window)
        if low < 0 or high > size:
            yield f"out of range: it reaches bytes {low} to {high - 1}, and there are {size}"
        if operand.memory in DRAM and not is_aligned(access, self.target):
            yield f"misaligned: each run must start on a multiple of {self.target.dram.beat_bytes}"
        if loses_last_beat(access, self.target):
            multiple = self.target.errata.dma_drops_last_beat
            yield f"DMA erratum: a transfer of a multiple of {multiple} bytes loses its last beat"
        if writes and _repeats_a_byte(access):
            yield "malformed operand: its runs overlap, so it writes a byte twice"

    def _check_compressed(self, load: LoadWeight) -> None:
        require(load.source.memory is Memory.CONSTANTS, "compressed weights must be constants")
        size, start = prod(load.shape), load.source.address
        mask = self.header.constants[start : start + ceil_div(size, 8)]
        non_zero = (int.from_bytes(mask, "little") & ((1 << size) - 1)).bit_count()
        needed = ceil_div(size, 8) + non_zero
        require(needed <= load.compressed, f"{load.source}: its mask asks for {needed} bytes")


def _repeats_a_byte(access: Access) -> bool:
    if access.operand.memory in SRAMS:
        return footprint(access).mask.bit_count() < prod(access.shape)
    span = access.runs()[1]  # a mask could be as long as DRAM, so ask that axes nest
    for stride, count in sorted((abs(stride), count) for count, stride in access.axes()):
        if stride < span:
            return True
        span += (count - 1) * stride
    return False


def _check_no_overlap(accesses: Sequence[Access]) -> None:
    """An engine streams, so it could overwrite what it has yet to read."""
    for first, second in combinations(accesses, 2):
        if second.writes and (memory := first.operand.memory) is second.operand.memory:
            read, written = footprint(first), footprint(second)
            if read.overlaps(written):
                where = place(memory, first_common_byte(read, written))
                raise Error(f"two of its operands overlap at {where}, and it writes one of them")


def _check_fields(instruction: Instruction, target: Target) -> None:
    match instruction:
        case Mac():
            _check_map(instruction.input, instruction.extent[2], instruction.dtype, target)
            _check_window(instruction)
        case Drain():
            _check_drain(instruction, target)
        case Pool():
            _check_map(instruction.input, instruction.extent[2], instruction.input_dtype, target)
            _check_map(instruction.output, instruction.extent[2], instruction.dtype, target)
            _check_window(instruction)
            _check_multipliers(instruction.rescale)
            taps = prod((*instruction.size, *instruction.window.kernel, instruction.extent[2]))
            require(taps <= MAX_POOL_TAPS, f"it pools over {MAX_POOL_TAPS:,} values")
        case Lrn():
            rows, columns, channels = instruction.extent
            in_nhwc = len(instruction.input.strides) == len(instruction.output.strides) == 2
            require(in_nhwc, "it works on NHWC, with two strides")
            padded = rows * columns * (channels + instruction.rule.size)
            require(instruction.rule.size and padded <= MAX_WORKING_VALUES, "its size is wrong")
            _check_multipliers(instruction.source, instruction.result)
        case Fill():
            whole = instruction.shape and instruction.shape[-1] % instruction.dtype.bytes == 0
            require(whole, "its runs must hold whole values")
        case Vector():
            check_vector(instruction, target)
        case _:
            pass


def _check_map(operand: Operand, channels: int, dtype: DType, target: Target) -> None:
    if len(operand.strides) == 3 and channels * dtype.bytes % target.array.depth:
        raise Error(f"{operand}: NC1HWC0 needs whole blocks of {target.array.depth} bytes")


def _check_window(instruction: Mac | Pool) -> None:
    window, (rows, columns) = instruction.window, instruction.size
    require(min(*window.kernel, *window.stride, *window.dilation) > 0, "its window is empty")
    padded = window.extent(0, rows) * window.extent(1, columns) * instruction.extent[2]
    require(padded <= MAX_WORKING_VALUES, "its window covers too many values")


def _check_multipliers(*rescales: Rescale | None) -> None:
    finite = all(isfinite(rescale.multiplier) for rescale in rescales if rescale)
    require(finite, "a multiplier is not finite")


def _check_drain(drain: Drain, target: Target) -> None:
    steps, channels = drain.write_back, drain.extent[2]
    require(drain.dtype is DType.I8 or not drain.table, "only i8 goes through a table")
    both_or_neither = bool(drain.residual) == bool(steps.residual)
    require(both_or_neither, "a residual needs an operand and a scale")
    require(steps.clamp[0] <= steps.clamp[1], "its clamp is empty")
    _check_multipliers(steps.rounded, steps.residual)
    _check_map(drain.destination, channels, drain.dtype, target)
    if drain.residual:
        _check_map(drain.residual, channels, drain.residual_dtype, target)
