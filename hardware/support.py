"""What the RTL leaves out. Each check raises an `Error` that names the first such thing."""

from collections.abc import Iterator
from math import gcd, prod

from ..dialects.arithmetic import DType
from ..dialects.npu import (
    Access,
    Conv,
    Drain,
    Instruction,
    LoadWeight,
    Lrn,
    Mac,
    Memory,
    Operand,
    Pool,
    Program,
    Vector,
    as_bundle,
)
from ..dialects.npu.footprint import reach
from ..dialects.npu.instructions import TABLE_BYTES
from ..dialects.npu.vector_check import exceeded_limit
from ..dialects.npu.vector_steps import CODES
from ..errors import Error
from ..simulator.faults import layer_name
from ..targets import Target, cost

WORD_BYTES = 4
LEAST_STARTUP_CYCLES = 16
LEAST_LATENCY = 16
TABLE_MARGIN = 6  # cycles of the start-up in which the vector engine fetches no table
RECOMPILE = "compile the model again"


def check_target(target: Target) -> None:
    for holds, lack in _target_rules(target):
        if not holds:
            raise Error(f"the RTL cannot be built for {target.name!r}: it {lack}")


def _target_rules(target: Target) -> Iterator[tuple[bool, str]]:
    array, sram, dram, errata = target.array, target.sram, target.dram, target.errata
    row = sram.lanes * sram.lane_bytes
    widest = max(array.depth, 2 * array.width, target.engines.bytes_per_cycle, 32) + WORD_BYTES
    yield target.cores == 1, "has no second core"
    yield not (errata.dma_drops_last_beat or errata.stale_after_sleep), "has no errata"
    yield sram.lane_bytes == WORD_BYTES, f"needs sram.lane_bytes = {WORD_BYTES}"
    for key, value in {
        "sram.lanes": sram.lanes,
        "sram.bank_bytes": sram.bank_bytes,
        "fetch.buffer_bytes": target.fetch.buffer_bytes,
    }.items():
        yield value.bit_count() == 1, f"needs a power of two for {key}"
    yield row <= cost.LONGEST_ROW, f"needs sram.lanes of at most {cost.LONGEST_ROW // WORD_BYTES}"
    yield (
        row >= widest,
        f"needs sram.lanes of at least {widest // WORD_BYTES} for its widest access",
    )
    sums_bytes = WORD_BYTES * max(array.depth, array.width)
    yield sram.bank_bytes >= sums_bytes, f"needs sram.bank_bytes of at least {sums_bytes}"
    longest = max(sram.activation_bytes, sram.weight_bytes, sram.accumulator_bytes)
    buffers = (target.fetch.buffer_bytes, cost.parameter_channels(target) * cost.PARAMETER_BYTES)
    yield longest >= max(buffers), f"needs one SRAM of at least {max(buffers)} bytes"
    yield dram.bytes_per_cycle <= dram.beat_bytes, "moves at most dram.beat_bytes in a cycle"
    yield dram.latency >= LEAST_LATENCY, f"needs a dram.latency of at least {LEAST_LATENCY}"
    startup = target.engines.startup_cycles
    fetches = target.vector.max_tables * max(2 * TABLE_BYTES // row, 4)
    least = max(LEAST_STARTUP_CYCLES, fetches + TABLE_MARGIN)
    yield startup >= least, f"needs {least} engines.startup_cycles"
    is_in_words = target.engines.bytes_per_cycle % WORD_BYTES == 0
    yield is_in_words, f"needs a multiple of {WORD_BYTES} for engines.bytes_per_cycle"


def check_program(program: Program, target: Target) -> None:
    header = program.header
    for number, item in enumerate(item for core in program.cores for item in core):
        for instruction in as_bundle(item).slots:
            for lack in _lacks(instruction, target):
                layer = layer_name(header, instruction.layer)
                where = f"{instruction.mnemonic} of bundle {number} (layer {layer!r})"
                raise Error(f"the RTL cannot run {where}: {lack}")


def _lacks(instruction: Instruction, target: Target) -> Iterator[str]:
    if instruction.OPCODE is not None:
        yield "it has no instructions from plug-ins; use the simulator"
    if isinstance(instruction, Lrn):
        yield "it has no LRN engine; use the simulator"
    has_float_sums = isinstance(instruction, Drain) and instruction.sums_dtype is DType.F32
    if has_float_sums or (isinstance(instruction, Mac) and instruction.dtype is DType.F16):
        yield "it has no FP16 array; compile with --precision int8, or use the simulator"
    if isinstance(instruction, Conv) and instruction.spans:
        window = instruction.window
        if min(window.kernel[1], window.dilation[1]) > 1:
            yield "its vectors do not span dilated taps"
    if isinstance(instruction, Drain):
        yield from _drain_lacks(instruction)
    if isinstance(instruction, Vector):
        if limit := exceeded_limit(instruction, target):
            yield f"{limit}; {RECOMPILE}"
        if any(step.zero_points[0] and step.source not in CODES for step in instruction.steps):
            yield f"it converts from a zero point only in INT8 or INT16; {RECOMPILE}"
    pool = instruction if isinstance(instruction, Pool) else None
    if pool and pool.rescale.zero_point and not pool.input_dtype.is_integer:
        yield "a pool's float input has no zero point"
    if isinstance(instruction, LoadWeight) and instruction.compressed:
        if len(instruction.shape) > 1:
            yield "it expands weights only into one run"
        if prod(instruction.shape) > (most := 8 * cost.mask_bytes(target)):
            yield f"it expands at most {most:,} bytes at once; {RECOMPILE}"
    if not all(map(_is_in_words, _word_operands(instruction))):
        yield f"sums, parameters and tables must lie on multiples of {WORD_BYTES} bytes"
    for access in instruction.accesses(target):
        yield from _window_lacks(access, target)


def _drain_lacks(drain: Drain) -> Iterator[str]:
    if not drain.residual:
        return
    in_blocks = len(drain.residual.strides) == len(drain.destination.strides) == 3
    if in_blocks and drain.residual_dtype is not drain.dtype:
        yield "a residual and a destination that are both in NC1HWC0 must have one type"
    rescale = drain.write_back.residual
    if drain.residual_dtype is DType.F16 and rescale and rescale.zero_point:
        yield "an FP16 residual has no zero point"


def _word_operands(instruction: Instruction) -> list[Operand]:
    if isinstance(instruction, Drain):
        return [instruction.sums, instruction.parameters, *filter(None, [instruction.table])]
    return [instruction.sums] if isinstance(instruction, Mac) else []


def _is_in_words(operand: Operand) -> bool:
    return gcd(operand.address, *operand.strides) % WORD_BYTES == 0


def _window_lacks(access: Access, target: Target) -> Iterator[str]:
    operand = access.operand
    if not operand.window:
        return
    start, size = operand.window
    row = target.sram.lanes * target.sram.lane_bytes
    if operand.memory is Memory.ACC:  # its rows have a lane for each sum of a pass
        row = max(row, WORD_BYTES << (max(target.array.depth, target.array.width) - 1).bit_length())
    if gcd(start, size) % row:
        yield f"a window must start and end on multiples of {row} bytes; {RECOMPILE}"
    low, high = reach(access.shape, operand.strides)
    first, last = (0, size - 1) if operand.register else (operand.address - start,) * 2
    if first + low < -size or last + high > 2 * size:
        yield "an operand may wrap around its window only once"
