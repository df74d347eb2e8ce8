"""Executes vector programs on the bytes of the registers that they name.

No turn of a loop depends on another but through an accumulator, so all turns run at once: a
register is an array `[samples, turns along each of the three axes, bytes]`, with size 1 along
whatever its content does not depend on.
"""

from collections.abc import Sequence

import numpy as np

from ...targets.cost import round_up
from ..arithmetic import Array, DType, canonical, convert, look_up
from ..expressions import FOLDING, Primitive, compute, constant, reduce, rescale
from .instructions import TABLE_BYTES
from .vector import AXES, Routine
from .vector_steps import (
    ACCUMULATOR_BYTES,
    IDENTITIES,
    REGISTER_BYTES,
    File,
    Opcode,
    Register,
    Step,
    accumulator_lanes,
    pitch,
    registers_for,
)

ONE_TURN = (1,) * (1 + AXES)


def run_routine(routine: Routine, reads: Sequence[Array]) -> list[Array]:
    """The bytes of the spill area, if there is one, and of the output. It must be sound."""
    streams, tables = zip(reads, routine.inputs, strict=False), reads[len(routine.inputs) :]
    inputs = [data.view(stream.dtype.numpy)[..., 0] for data, stream in streams]
    engine = _Engine(routine, inputs, [t for x in tables for t in x[0].reshape(-1, TABLE_BYTES)])
    with np.errstate(divide="ignore", over="ignore", invalid="ignore"):  # underflow is watched
        for step in routine.steps:
            engine.run(step)
    return [engine.spill_area(), engine.output] if routine.spill_bytes else [engine.output]


class _Engine:
    def __init__(self, routine: Routine, inputs: Sequence[Array], tables: Sequence[Array]) -> None:
        self.routine, self.inputs, self.tables = routine, inputs, tables
        self.loops: list[int] = []
        self.cells: dict[tuple[File, int], Array] = {}
        self.output: Array = np.empty(0, np.uint8)

    def run(self, step: Step) -> None:
        if step.opcode in (Opcode.FOR, Opcode.END):
            opened = [register.number for register in step.registers]
            self.loops = self.loops + opened if opened else self.loops[:-1]
            return
        operands = list(zip(step.files, step.registers, self.routine.dtypes(step), strict=True))
        if step.opcode is Opcode.STORE:
            self.output = self._scatter(self._read(*operands[0]))
            return
        sources = [self._read(*operand) for operand in operands[1:]]
        result = self._result(step, sources)
        is_copy = step.opcode in (Opcode.LOAD, Opcode.SPILL, Opcode.RELOAD)
        self._write(*operands[0][:2], result if is_copy else canonical(result))

    def _result(self, step: Step, sources: list[Array]) -> Array:
        """It has one lane if all lanes are equal."""
        dtype, value = step.dtype, 0.0 if step.value is None else step.value
        match step.opcode, step.primitive:
            case Opcode.SPLAT | Opcode.SET | Opcode.START, _:
                return constant(value, dtype).reshape(*ONE_TURN, 1)
            case Opcode.CONVERT | Opcode.SCALE, _:
                return rescale(sources[0], [*sources, value][1], step.zero_points, dtype)
            case Opcode.LOOKUP, _:
                return look_up(sources[1].view(np.int8), sources[0])
            case Opcode.COMPUTE, Primitive() as primitive:
                return compute(primitive, sources, dtype)
            case Opcode.SCALAR, Primitive() as primitive:
                return compute(primitive, [sources[0], convert(sources[1], step.source)], dtype)
            case Opcode.ACCUMULATE, Primitive() as primitive:
                start = self._read(File.ACCUMULATOR, step.registers[0], dtype)
                return self._accumulate(
                    primitive, start, sources[0].astype(dtype.numpy, copy=False)
                )
            case Opcode.FOLD, Primitive() as primitive:
                return reduce(FOLDING[primitive], sources[0], -1, across_lanes=True)
            case _:  # a load, or a copy from one file to another
                return sources[0][..., : self.routine.lanes]

    def _accumulate(self, primitive: Primitive, start: Array, values: Array) -> Array:
        """The accumulator after every turn of the innermost loop, taken in order.

        A block with more lanes than the accumulator goes in as two halves, the lower one first.
        """
        axis, lanes = 1 + self.loops[-1], start.shape[-1]
        identity = constant(IDENTITIES[primitive], DType.of(start))
        values = np.where(self._busy(), values, identity)
        shape = np.broadcast_shapes(start.shape[:-1], values.shape[:-1])
        terms = np.full((*shape, round_up(values.shape[-1], lanes)), identity)
        terms[..., : values.shape[-1]] = values
        turns = np.moveaxis(terms, axis, -2)
        halves = turns.reshape(*turns.shape[:-2], -1, lanes)
        first = np.broadcast_to(np.moveaxis(start, axis, -2), halves[..., :1, :].shape)
        ordered = np.concatenate([first, halves], -2)
        return np.moveaxis(reduce(FOLDING[primitive], ordered, -2, across_lanes=False), -2, axis)

    def _busy(self) -> Array:
        """Which lanes lie inside the shape, in each turn of the open loops."""
        routine = self.routine
        extents = [routine.shape[a] if a in self.loops else routine.block[a] for a in range(AXES)]
        return self._gather(np.ones((1, *extents), bool), repeats=[False] * AXES)

    def _read(self, file: File, register: Register, dtype: DType) -> Array:
        if file is File.INPUT:
            strides = self.routine.inputs[register.number].strides
            return self._gather(self.inputs[register.number], [not s for s in strides])
        if file is File.TABLE:
            return self.tables[register.number]
        if file is File.SCALAR:
            return self.cells[file, register.number]
        if file is File.ACCUMULATOR:
            data = self.cells[file, register.number]
            return data.view(dtype.numpy)[..., : accumulator_lanes(dtype)]
        lanes = 1 if register.single else self.routine.lanes
        width = registers_for(lanes, dtype)

        def value(first: int) -> Array:
            return _join([self.cells[file, first + part] for part in range(width)], -1)

        if register.indexed:
            turns = range(self.routine.turns(self.loops[-1]))
            values = [value(register.number + turn * pitch(width)) for turn in turns]
            data = _join(values, 1 + self.loops[-1])
        else:
            data = value(register.number)
        return np.ascontiguousarray(data).view(dtype.numpy)[..., :lanes]

    def _write(self, file: File, register: Register, values: Array) -> None:
        if file is File.SCALAR:
            self.cells[file, register.number] = values
            return
        dtype = DType.of(values)
        if file is File.ACCUMULATOR:
            data = _bytes(values, accumulator_lanes(dtype), ACCUMULATOR_BYTES)
            self.cells[file, register.number] = data
            return
        lanes = 1 if register.single else self.routine.lanes
        width = registers_for(lanes, dtype)
        data = _bytes(values, lanes, width * REGISTER_BYTES)
        turns = [data]
        if register.indexed:
            axis, count = 1 + self.loops[-1], self.routine.turns(self.loops[-1])
            turns = [_turn(data, axis, turn % data.shape[axis]) for turn in range(count)]
        for turn, value in enumerate(turns):
            for part in range(width):
                cell = (file, register.number + turn * pitch(width) + part)
                self.cells[cell] = value[..., part * REGISTER_BYTES : (part + 1) * REGISTER_BYTES]

    def _gather(self, values: Array, repeats: Sequence[bool]) -> Array:
        """Cuts `[samples, *extents]` into blocks, and lays each along the lanes."""
        split = [len(values)]
        for axis, (size, repeated) in enumerate(zip(self.routine.block, repeats, strict=True), 1):
            turns = -(-values.shape[axis] // size)
            values = values.repeat(size, axis) if repeated else _pad(values, axis, turns * size)
            split += [turns, size]
        blocks = values.reshape(split).transpose(0, 1, 3, 5, 2, 4, 6)
        return blocks.reshape(*blocks.shape[: 1 + AXES], -1)

    def _scatter(self, values: Array) -> Array:
        """The bytes of the output. Along an axis where it has one position, the first lane's."""
        routine = self.routine
        turns = [routine.turns(a) if routine.output.strides[a] else 1 for a in range(AXES)]
        values = np.broadcast_to(values, (len(values), *turns, routine.lanes))
        blocks = values.reshape(len(values), *turns, *routine.block).transpose(0, 1, 4, 2, 5, 3, 6)
        whole = blocks.reshape(len(values), *np.multiply(turns, routine.block))
        rows, columns, channels = routine.output.extents(routine.shape)
        return np.ascontiguousarray(whole[:, :rows, :columns, :channels])[..., None].view(np.uint8)

    def spill_area(self) -> Array:
        """What the last turn of each loop left in the spill slots."""
        slots = {n: data for (file, n), data in self.cells.items() if file is File.SPILL}
        samples = max(map(len, slots.values()), default=1)
        area = np.zeros((samples, self.routine.spill_bytes), np.uint8)
        for slot, data in slots.items():
            area[:, slot * REGISTER_BYTES : (slot + 1) * REGISTER_BYTES] = data[:, -1, -1, -1]
        return area


def _bytes(values: Array, lanes: int, size: int) -> Array:
    """The first `lanes` of `values`, or its one lane that often, and then zeros."""
    taken = np.broadcast_to(values[..., :lanes], (*values.shape[:-1], lanes))
    return _pad(np.ascontiguousarray(taken).view(np.uint8), -1, size)


def _turn(values: Array, axis: int, turn: int) -> Array:
    return values[(slice(None),) * axis + (slice(turn, turn + 1),)]


def _join(parts: Sequence[Array], axis: int) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(np.broadcast_arrays(*parts), axis)


def _pad(values: Array, axis: int, size: int) -> Array:
    shape = list(values.shape)
    shape[axis] = size - shape[axis]
    return np.concatenate([values, np.zeros(shape, values.dtype)], axis) if shape[axis] else values
