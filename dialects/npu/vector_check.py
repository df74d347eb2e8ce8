"""The static rules of a vector program. One that keeps them has the same meaning on any engine."""

from dataclasses import dataclass, field
from functools import lru_cache

from ...errors import Error
from ...targets import Target
from .vector import AXES, MAX_LANES, Routine, Stream
from .vector_instruction import Vector
from .vector_steps import (
    REGISTER_BYTES,
    File,
    Opcode,
    Step,
    accumulator_lanes,
    pitch,
    registers_for,
    usable_registers,
)

Cell = tuple[File, int]  # one register, or one spill slot
EVERY_TURN = "every turn"


def check_vector(instruction: Vector, target: Target) -> None:
    """Raises Error unless the program is sound. Call it before `accesses` and `timing`."""
    _require(len(instruction.inputs) == len(instruction.input_dtypes), "each input needs one type")
    spill_area = instruction.spill_area
    _require(
        bool(instruction.spill_bytes) == bool(spill_area)
        and not (spill_area and spill_area.strides),
        "a spill area needs a size, and has no strides",
    )
    routine = instruction.routine
    _require(
        bool(routine.tables) == bool(instruction.tables),
        "a lookup, and only a lookup, needs tables",
    )
    _check_routine(routine, target)


def exceeded_limit(instruction: Vector, target: Target) -> str | None:
    """Why the engine cannot hold a program. The simulator runs it all the same."""
    for name, count, most in (
        ("steps", len(instruction.steps), target.vector.max_steps),
        ("inputs", len(instruction.inputs), target.vector.max_inputs),
        ("tables", instruction.routine.tables, target.vector.max_tables),
    ):
        if count > most:
            return f"a vector program has {count} {name}, and the target holds {most}"
    return None


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise Error(rule)


@lru_cache(maxsize=1024)
def _check_routine(routine: Routine, target: Target) -> None:
    streams = (*routine.inputs, routine.output)
    _require(all(len(s.strides) == AXES for s in streams), "each stream needs three strides")
    sizes = list(zip(routine.block, routine.shape, strict=True))
    _require(all(1 <= size <= extent for size, extent in sizes), "the block must fit the shape")
    _require(routine.lanes <= MAX_LANES, f"a block has at most {MAX_LANES} lanes")
    _require(
        all(size == extent for size, extent in [pair for pair in sizes if pair[0] > 1][1:]),
        "a block may cover only its outermost axis in part",
    )
    checker = _Checker(routine, target)
    for position, step in enumerate(routine.steps):
        try:
            checker.visit(position, step)
        except Error as error:
            raise Error(f"step {position}, '{step}': {error}") from None
    _require(not checker.loops, "a loop has no end")
    _require(sum(s.opcode is Opcode.STORE for s in routine.steps) == 1, "expected one store")


@dataclass
class _Loop:
    axis: int
    users: dict[Cell, set[int | str]] = field(default_factory=dict[Cell, set[int | str]])
    written: set[Cell] = field(default_factory=set[Cell])
    incoming: set[Cell] = field(default_factory=set[Cell])  # read before the loop writes them


class _Checker:
    def __init__(self, routine: Routine, target: Target) -> None:
        self.routine, self.target = routine, target
        self.loops: list[_Loop] = []
        self.valid: set[Cell] = set()

    def visit(self, position: int, step: Step) -> None:
        _require(step.is_well_formed, "its fields do not suit its opcode")
        for file, register in zip(step.files, step.registers, strict=True):
            _require(register.number < self._size(file), f"{file}{register.number} does not exist")
            first = usable_registers(self.target, file).start
            _require(register.number >= first, f"{file}{register.number} is reserved for addresses")
            _require(
                not register.indexed or (file is File.VECTOR and self.loops),
                "only a vector register in a loop can be indexed",
            )
            _require(
                not register.single or file in (File.VECTOR, File.SPILL),
                "only a vector register or a spill slot can be single",
            )
        if File.SPILL in step.files:
            _require(len({x.single for x in step.registers}) == 1, "it must keep the value's width")
        lanes = accumulator_lanes(step.dtype)
        fits, rule = self.routine.lanes <= lanes, f"an accumulator has {lanes} lanes"
        match step.opcode:
            case Opcode.FOR:
                axis = step.registers[0].number
                _require(axis not in self._open_axes(), "that axis has an open loop")
                self.loops.append(_Loop(axis))
            case Opcode.END:
                _require(self.loops, "no loop is open")
                self._close(self.loops.pop())
            case Opcode.LOAD:
                axes = self._moving_axes(self.routine.inputs[step.registers[1].number])
                _require(axes <= self._open_axes(), "it needs a loop along each axis of its input")
            case Opcode.STORE:
                turning = {axis for axis in self._open_axes() if self.routine.turns(axis) > 1}
                _require(
                    self._moving_axes(self.routine.output) == turning,
                    "it needs a loop along each axis of the output, and no other",
                )
            case Opcode.ACCUMULATE:
                _require(self.loops, "it must be in a loop")
                is_along = self.routine.block[self.loops[-1].axis] == self.routine.lanes
                _require(fits or is_along, f"{rule}; more must lie along the loop's axis")
            case Opcode.READ:
                _require(fits or step.registers[0].single, rule)
            case _:
                pass
        self._follow_registers(position, step)

    def _size(self, file: File) -> int:
        sizes = {
            File.AXIS: AXES,
            File.INPUT: len(self.routine.inputs),
            File.SPILL: self.routine.spill_bytes // REGISTER_BYTES,
        }
        return sizes.get(file, usable_registers(self.target, file).stop)

    def _open_axes(self) -> set[int]:
        return {loop.axis for loop in self.loops}

    def _moving_axes(self, stream: Stream) -> set[int]:
        return {a for a in range(AXES) if stream.strides[a] and self.routine.turns(a) > 1}

    def _follow_registers(self, position: int, step: Step) -> None:
        has_result = step.signature.result is not None
        cells = [self._cells(step, index) for index in range(len(step.registers))]
        results, sources = cells[:has_result], cells[has_result:]
        if step.opcode is Opcode.ACCUMULATE:  # no other step of its loop may see the partial sums
            results = [[(cell, f"step {position}") for cell, _ in cells[0]]]
            sources += results
        for writes, operands in ((False, sources), (True, results)):
            for cell, user in (pair for operand in operands for pair in operand):
                _require(writes or cell in self.valid, f"{cell[0]}{cell[1]} holds no value")
                self.valid.add(cell)
                for loop in self.loops:
                    innermost = loop is self.loops[-1]
                    loop.users.setdefault(cell, set()).add(user if innermost else EVERY_TURN)
                    if writes:
                        loop.written.add(cell)
                    elif cell not in loop.written:
                        loop.incoming.add(cell)

    def _cells(self, step: Step, index: int) -> list[tuple[Cell, int | str]]:
        """The registers of one operand, each with the turn of the innermost loop that uses it."""
        file, (first, indexed, single) = step.files[index], step.registers[index]
        if file in (File.AXIS, File.INPUT, File.TABLE):
            return []
        dtype = self.routine.dtypes(step)[index]
        is_single = single or file in (File.ACCUMULATOR, File.SCALAR)
        width = 1 if is_single else registers_for(self.routine.lanes, dtype)
        turns = self.routine.turns(self.loops[-1].axis) if indexed else 1
        last = first + (turns - 1) * pitch(width) + width - 1
        _require(last < self._size(file), f"{file}{last} does not exist")
        _require(
            file is not File.VECTOR or width == 1 or first % 2 == 0,
            "a value wider than a register must start at an even one",
        )
        return [
            ((file, first + turn * pitch(width) + part), turn if indexed else EVERY_TURN)
            for turn in range(turns)
            for part in range(width)
        ]

    def _close(self, loop: _Loop) -> None:
        for cell in sorted(loop.written):
            shared = EVERY_TURN in loop.users[cell]
            _require(
                len(loop.users[cell]) == 1 and not (shared and cell in loop.incoming),
                f"{cell[0]}{cell[1]} would carry a value from one turn to another",
            )
            if shared:
                self.valid.discard(cell)
