"""Compiles a tile of `nn.map` to the fastest vector program that fits the registers."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from ...dialects import nn, npu
from ...dialects.arithmetic import DType
from ...dialects.expressions import LANES
from ...dialects.npu.vector import AXES, Routine, Stream
from ...dialects.npu.vector_steps import NUMBER_BITS, REGISTER_BYTES, File, usable_registers
from ...dialects.npu.vector_timing import routine_cycles
from ...errors import Error
from ...targets import Target
from ...targets.schema import LEAST_INPUTS, LEAST_STEPS, LEAST_TABLES
from .allocate import Allocation, allocate
from .dataflow import Node, Outline, build_graph, reduced_axis, used_operands, with_constant
from .lanes import block_families, merge_axes
from .schedule import Reuse, schedule, shared_nodes

Shapes = Sequence[Sequence[int]]

PLAIN = Reuse(hoist=False)
FILES = (File.VECTOR, File.ACCUMULATOR, File.SCALAR, File.SPILL)
SPARE_SLOTS = 8  # if a map spills at all, faster programs may spill this much more


class View(NamedTuple):
    """A tile `[rows, columns, channels]` in activation SRAM. An axis of size 1 broadcasts.

    The operand has the strides of a row and a column; channels are contiguous.
    """

    operand: npu.Operand
    shape: tuple[int, int, int]
    dtype: DType


def lower_map(
    kernel: nn.Map,
    inputs: Sequence[View],
    output: View,
    scratch: npu.Operand | None,
    target: Target,
    tables: npu.Operand | None = None,
) -> list[npu.Instruction]:
    """The instructions for one tile of a map of rank 4. The tile holds all of a reduced axis.

    `scratch` has room for `scratch_bytes`, and `tables` holds the kernel's.
    """
    routine = _compile(kernel, tuple(map(_unplaced, (*inputs, output))), target)
    views = [inputs[operand] for operand in used_operands(kernel)]
    *sources, destination = (
        view.operand._replace(strides=stream.strides)
        for view, stream in zip((*views, output), (*routine.inputs, routine.output), strict=True)
    )
    assert scratch or not routine.spill_bytes
    spill_area = scratch._replace(strides=()) if scratch and routine.spill_bytes else None
    (rows, columns, channels), (down, across, deep) = routine.shape, routine.block
    instruction = npu.Vector(
        inputs=tuple(sources),
        input_dtypes=tuple(view.dtype for view in views),
        output=destination,
        dtype=output.dtype,
        shape=(rows, columns, channels),
        block=(down, across, deep),
        steps=routine.steps,
        spill_area=spill_area,
        spill_bytes=routine.spill_bytes,
        tables=tables if routine.tables else None,
    )
    return [instruction]


def scratch_bytes(
    kernel: nn.Map, shapes: Shapes, dtypes: Sequence[DType], target: Target | None
) -> int:
    """The most that any tile spills; with no target, on the fewest registers that one may have.

    `shapes` and `dtypes` are the operands', and then the result's.
    """
    files = _Files.of(target) if target else _Files()
    space, graph, axis = _analyse(kernel, _dense(shapes, dtypes))
    return _spill_slots(Outline.of(graph), space.output, axis, files) * REGISTER_BYTES


def fits_any_engine(kernel: nn.Map, shapes: Shapes, dtypes: Sequence[DType]) -> bool:
    """Whether the plain program keeps the least limits that a target may have."""
    if len(used_operands(kernel)) > LEAST_INPUTS or len(kernel.tables) > LEAST_TABLES:
        return False
    if len(kernel.body) > LEAST_STEPS:
        return False
    space, graph, axis = _analyse(kernel, _dense(shapes, dtypes))
    plain = _plain(Outline.of(graph), space.output, axis, _Files())
    return plain is not None and len(plain.steps) + 2 * AXES <= LEAST_STEPS  # with its loops


def map_cycles(kernel: nn.Map, shapes: Shapes, dtypes: Sequence[DType], target: Target) -> int:
    """The time for whole tensors, if each sample were one dense tile."""
    routine = _compile(kernel, _dense(shapes, dtypes), target)
    return shapes[-1][0] * (target.engines.startup_cycles + routine_cycles(routine, target))


class _Files(NamedTuple):
    """The registers of each kind that a program may use. The defaults are the fewest."""

    vector: range = range(8)
    accumulator: range = range(1)
    scalar: range = range(2)
    spill: range = range(1 << NUMBER_BITS)

    @staticmethod
    def of(target: Target) -> "_Files":
        return _Files(*(usable_registers(target, file) for file in FILES))


class _Tile(NamedTuple):
    """A view without its address."""

    shape: tuple[int, ...]
    stream: Stream


def _tile(shape: Sequence[int], strides: Sequence[int], dtype: DType) -> _Tile:
    moving = (s * (n > 1) for n, s in zip(shape, (*strides, dtype.bytes), strict=True))
    return _Tile(tuple(shape), Stream(tuple(moving), dtype))


def _unplaced(view: View) -> _Tile:
    return _tile(view.shape, view.operand.strides, view.dtype)


def _dense(shapes: Shapes, dtypes: Sequence[DType]) -> tuple[_Tile, ...]:
    return tuple(
        _tile((rows, columns, depth), (columns * depth * dtype.bytes, depth * dtype.bytes), dtype)
        for (_, rows, columns, depth), dtype in zip(shapes, dtypes, strict=True)
    )


@lru_cache(maxsize=1024)
def _analyse(kernel: nn.Map, tiles: tuple[_Tile, ...]) -> tuple[Routine, list[Node], int | None]:
    """The space that the program walks, its graph, and the axis that it reduces, if any."""
    axis = reduced_axis(kernel)
    *inputs, output = (tiles[operand] for operand in (*used_operands(kernel), -1))
    shape = tuple(max(tile.shape[a] for tile in (*inputs, output)) for a in range(AXES))
    streams = tuple(tile.stream for tile in inputs)
    space = merge_axes(Routine(shape, (1,) * AXES, streams, output.stream, ()), axis)
    described = [
        (
            stream.dtype,
            frozenset(
                a for a in range(AXES) if (tile.shape[a] > 1 if a == axis else stream.strides[a])
            ),
        )
        for tile, stream in zip(inputs, space.inputs, strict=True)
    ]
    graph = build_graph(kernel, described, output.stream.dtype)
    return space, graph, axis if any(axis in node.axes for node in graph) else None


def _fit(
    graph: list[Node], space: Routine, axis: int | None, reuse: Reuse, files: _Files
) -> Allocation | None:
    ops = schedule(graph, space, axis, reuse, len(files.accumulator))
    return allocate(ops, dict(zip(FILES, files, strict=True)))


@lru_cache(maxsize=1024)
def _plain(outline: Outline, output: Stream, axis: int | None, files: _Files) -> Allocation | None:
    """The plain program on register pairs, which is the same for every tile."""
    graph, space = outline.graph(), Routine((1, 1, LANES), (1, 1, LANES), (), output, ())
    unspilled = _fit(graph, space, axis, PLAIN, files._replace(spill=range(0)))
    return unspilled or _fit(graph, space, axis, PLAIN, files)


def _spill_slots(outline: Outline, output: Stream, axis: int | None, files: _Files) -> int:
    if not (plain := _plain(outline, output, axis, files)):
        raise Error("an element-wise expression has too many live values for the vector engine")
    return plain.spill_slots and min(plain.spill_slots + SPARE_SLOTS, len(files.spill))


@lru_cache(maxsize=1024)
def _compile(kernel: nn.Map, tiles: tuple[_Tile, ...], target: Target) -> Routine:
    space, graph, axis = _analyse(kernel, tiles)
    routine = _fastest(Outline.of(graph), space, axis, target)
    return routine._replace(steps=tuple(with_constant(step, graph) for step in routine.steps))


@lru_cache(maxsize=1024)  # maps that differ only in their constants share this
def _fastest(outline: Outline, space: Routine, axis: int | None, target: Target) -> Routine:
    def price(routine: Routine) -> tuple[bool, int]:
        return len(routine.steps) > target.vector.max_steps, routine_cycles(routine, target)

    return min(_candidates(outline, space, axis, target), key=price)


def _candidates(
    outline: Outline, space: Routine, axis: int | None, target: Target
) -> Iterator[Routine]:
    """Programs for each way to fill the lanes, from the greediest to the first that fits well."""
    graph, files = outline.graph(), _Files.of(target)
    files = files._replace(spill=range(_spill_slots(outline, space.output, axis, files)))
    reductions = [node.step for node in graph if node.reduces]
    reuses = [*(Reuse(True, sweep) for sweep in range(graph[-1].stage)), Reuse(True), PLAIN]
    if shared_nodes(graph, axis):
        reuses.insert(0, Reuse(True, 0, shared=True))
    for blocks in block_families(space.shape, axis, reductions):
        for block, reuse in ((block, reuse) for block in blocks for reuse in reuses):
            blocked = space._replace(block=block)
            if fitted := _fit(graph, blocked, axis, reuse, files):
                spill_bytes = fitted.spill_slots * REGISTER_BYTES
                yield blocked._replace(steps=fitted.steps, spill_bytes=spill_bytes)
                is_short = len(fitted.steps) <= target.vector.max_steps
                if reuse.hoist and is_short and not fitted.evictions:
                    break
