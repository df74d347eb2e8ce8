"""The time of a vector program, and its traffic. docs/vector.md gives the rules in words."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from ...targets import Target, cost
from ..expressions import Primitive
from .vector import FUNCTIONS, Routine, Stream
from .vector_steps import (
    REGISTER_BYTES,
    File,
    Opcode,
    Step,
    accumulator_lanes,
    pitch,
    registers_for,
)

FUNCTION_LANES = 8  # that enter the function unit in a cycle
SPILL_DEPTH = 5  # cycles until a reload would find what was spilled
DEPTHS: dict[Primitive | None, int] = {  # cycles from the last lanes' entry to their result
    **dict.fromkeys(FUNCTIONS, 6),
    Primitive.DIV: 4,
    Primitive.SQRT: 4,
    Primitive.LOG: 9,
    Primitive.POW: 13,
}

Block = tuple[int, ...]
Cell = tuple[File, int]  # a vector register, or half an accumulator


class _Span(NamedTuple):
    """Some steps in a row, with the registers that their first cycle `needs`, and any that are
    `late`: still in the lanes' second stage when the last cycle is over.
    """

    cycles: int = 0
    needs: frozenset[Cell] = frozenset()
    late: frozenset[Cell] = frozenset()

    def then(self, other: "_Span", times: int = 1) -> "_Span":
        """`times` over, and then the other."""
        if not (self.cycles and other.cycles):
            return self if self.cycles else other
        wait = not self.late.isdisjoint(other.needs)
        return _Span((self.cycles + wait) * times + other.cycles, self.needs, other.late)


@lru_cache(maxsize=4096)
def routine_cycles(routine: Routine, target: Target) -> int:
    """The time of all steps, without the start-up. Their constants have no part in it."""
    steps = tuple([step._replace(value=None, zero_points=(0, 0)) for step in routine.steps])
    return _cycles(routine._replace(steps=steps), target)


@lru_cache(maxsize=4096)
def _cycles(routine: Routine, target: Target) -> int:
    def run(position: int, block: Block, turn: int) -> tuple[_Span, int]:
        """The steps up to the end of their loop, and the position after it."""
        span = _Span()
        while position < len(routine.steps) and routine.steps[position].opcode is not Opcode.END:
            step, position = routine.steps[position], position + 1
            if step.opcode is not Opcode.FOR:
                span = span.then(_step_span(routine, step, block, turn, target))
                continue
            axis = step.registers[0].number
            last = routine.turns(axis) - 1
            rest = routine.shape[axis] - last * block[axis]
            loop, after = run(position, (*block[:axis], rest, *block[axis + 1 :]), last)
            if last:  # turns are independent, so the first stands for all but the last
                loop = run(position, block, 0)[0].then(loop, last)
            span, position = span.then(loop), after
        return span, position + 1

    return run(0, routine.block, 0)[0].cycles


def step_weight(primitive: Primitive | None, target: Target) -> int:
    if primitive is Primitive.POW:
        return target.vector.pow_weight
    return target.vector.function_weight if primitive in FUNCTIONS else target.vector.weight


def _is_slow(step: Step) -> bool:
    """Whether it rounds or multiplies, and so takes both stages of the lanes."""
    if step.opcode in (Opcode.CONVERT, Opcode.SCALE) or step.primitive is Primitive.MUL:
        return True
    if not step.primitive or step.dtype.is_integer:
        return False
    return step.primitive not in (Primitive.MIN, Primitive.MAX) or step.types[-1] is not step.dtype


def _step_span(routine: Routine, step: Step, block: Block, turn: int, target: Target) -> _Span:
    count, weight = _step_count(routine, step, block, target), step_weight(step.primitive, target)
    if step.opcode in (Opcode.LOAD, Opcode.STORE, Opcode.RELOAD):
        return _Span(weight * count)
    if step.opcode is Opcode.SPILL:
        return _Span(max(weight * count, count + SPILL_DEPTH))
    operands = list(zip(step.files, step.registers, routine.dtypes(step), strict=True))

    def cells(which: slice, lane: int) -> Iterator[Cell]:
        for file, (number, indexed, single), dtype in operands[which]:
            part = 0 if single else lane * dtype.bytes // REGISTER_BYTES
            if file is File.ACCUMULATOR:
                halves = (0, 1) if step.opcode is Opcode.FOLD else (part % 2,)
                yield from ((file, 2 * number + half) for half in halves)
            elif file is File.VECTOR:
                width = 1 if single or not indexed else registers_for(routine.lanes, dtype)
                yield file, number + indexed * turn * pitch(width) + part

    needs = frozenset(cells(slice(step.opcode is not Opcode.ACCUMULATE, None), 0))
    if not _is_slow(step):
        return _Span(weight * count, needs)
    busy, lanes = count, prod(block)
    if step.opcode is Opcode.FOLD:  # each halving waits for the one before
        busy = 2 * count - 1
    elif depth := DEPTHS.get(step.primitive):
        is_single = all(x.single for file, x, _ in operands if file is File.VECTOR)
        busy = (1 if is_single else cost.ceil_div(lanes, FUNCTION_LANES)) + depth
    if weight * count > busy:
        return _Span(weight * count, needs)
    return _Span(busy, needs, frozenset(cells(slice(1), lanes - 1)))


def _widest(routine: Routine, step: Step, block: Block) -> int:
    """The registers of the step's widest operand or result."""
    return max(
        1 if register.single or file is File.SCALAR else registers_for(prod(block), dtype)
        for file, register, dtype in zip(
            step.files, step.registers, routine.dtypes(step), strict=True
        )
        if file not in (File.INPUT, File.TABLE)
    )


def _step_count(routine: Routine, step: Step, block: Block, target: Target) -> int:
    """How often a step pays its weight: for each register, or each 32 bytes of each run."""
    match step.opcode:
        case Opcode.FOLD:  # each halving writes one register
            return accumulator_lanes(step.dtype).bit_length() - 1
        case Opcode.START:
            return registers_for(accumulator_lanes(step.dtype), step.dtype)
        case Opcode.LOAD | Opcode.READ if step.registers[0].single:
            return 1
        case Opcode.LOAD:
            runs, run, _ = _runs(routine.inputs[step.registers[1].number], block)
        case Opcode.STORE:
            output, is_single = routine.output, step.registers[0].single
            runs, run, _ = _runs(output, output.extents(block) if is_single else block)
        case Opcode.SPILL | Opcode.RELOAD:
            runs, run = _widest(routine, step, block), REGISTER_BYTES
        case _:
            return _widest(routine, step, block)
    return cost.stream_cycles(target, runs, run, REGISTER_BYTES)


def _runs(stream: Stream, block: Sequence[int]) -> tuple[int, int, bool]:
    """The number of runs in a block, the bytes of each one's lanes, and whether it is one value.

    One value may fill neighbouring lanes. Any other repetition is a run of its own.
    """
    axes = [(n, stride) for n, stride in zip(block, stream.strides, strict=False) if n > 1]
    run, repeats = stream.dtype.bytes, bool(axes) and not axes[-1][1]
    while axes and axes[-1][1] == (0 if repeats else run):
        run *= axes.pop()[0]
    return prod(n for n, _ in axes), run, repeats


@lru_cache(maxsize=4096)
def routine_bytes(routine: Routine) -> tuple[int, int]:
    """What its steps read from activation SRAM, and what they write there."""
    reads = writes = 0
    for step, count, block in _executed(routine):
        match step.opcode:
            case Opcode.LOAD:
                stream = routine.inputs[step.registers[1].number]
                runs, run, repeats = _runs(stream, () if step.registers[0].single else block)
                reads += count * runs * (stream.dtype.bytes if repeats else run)
            case Opcode.STORE:
                writes += count * prod(routine.output.extents(block)) * routine.output.dtype.bytes
            case Opcode.RELOAD:
                reads += count * _widest(routine, step, block) * REGISTER_BYTES
            case Opcode.SPILL:
                writes += count * _widest(routine, step, block) * REGISTER_BYTES
            case _:
                pass
    return reads, writes


def _executed(routine: Routine) -> Iterator[tuple[Step, int, Block]]:
    """Each step that does work, with how often it runs on a block of each shape."""
    loops = list[int]()
    blocks = _blocks(routine, loops)
    for step in routine.steps:
        if step.opcode in (Opcode.FOR, Opcode.END):
            loops = [*loops, step.registers[0].number] if step.registers else loops[:-1]
            blocks = _blocks(routine, loops)
        else:
            yield from ((step, count, block) for count, block in blocks)


def _blocks(routine: Routine, loops: list[int]) -> list[tuple[int, Block]]:
    """How often a step inside `loops` works on a block of each shape."""
    choices: list[list[tuple[int, int]]] = []
    for axis, (extent, size) in enumerate(zip(routine.shape, routine.block, strict=True)):
        whole, rest = divmod(extent, size) if axis in loops else (1, 0)
        choices.append([(whole, size), (1, rest)] if rest else [(whole, size)])
    return [
        (prod(count for count, _ in choice), tuple(size for _, size in choice))
        for choice in product(*choices)
    ]
