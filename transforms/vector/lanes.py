"""Chooses how a tile lies along the lanes."""

from collections.abc import Iterator, Sequence

from ...dialects.arithmetic import DType
from ...dialects.expressions import LANES, Primitive
from ...dialects.npu.vector import AXES, MAX_LANES, Routine, Stream
from ...dialects.npu.vector_steps import Step, accumulator_lanes
from .dataflow import CHANNELS

HALF_LANES = LANES // 2  # a float32 value in one register, for when pairs are scarce


def merge_axes(space: Routine, reduced: int | None) -> Routine:
    """Joins each axis to the next one in, where every stream walks both as if they were one."""
    shape, streams = list(space.shape), [*space.inputs, space.output]
    inner = None
    for axis in reversed(range(AXES)):
        if axis == reduced or shape[axis] == 1:
            continue
        if inner is not None and all(
            stream.strides[axis] == stream.strides[inner] * shape[inner] for stream in streams
        ):
            shape[inner], shape[axis] = shape[inner] * shape[axis], 1
            streams = [_without(stream, axis) for stream in streams]
        else:
            inner = axis
    return space._replace(shape=tuple(shape), inputs=tuple(streams[:-1]), output=streams[-1])


def _without(stream: Stream, axis: int) -> Stream:
    return stream._replace(strides=(*stream.strides[:axis], 0, *stream.strides[axis + 1 :]))


def block_families(
    shape: tuple[int, ...], reduced: int | None, reductions: Sequence[Step]
) -> Iterator[list[tuple[int, ...]]]:
    """The ways to fill the lanes, each as a list of ever smaller blocks.

    The order of a float sum is fixed: across lanes for channels, and first to last for any other
    axis. Up to two values give the same sum in either order.
    """
    widths = (MAX_LANES, LANES, HALF_LANES)
    most = min((accumulator_lanes(step.dtype) for step in reductions), default=MAX_LANES)
    sums = any((step.primitive, step.dtype) == (Primitive.ADD, DType.F32) for step in reductions)
    others = [axis for axis in range(AXES) if axis != reduced]
    any_order = reduced is None or not sums or shape[reduced] <= 2
    if any_order or reduced != CHANNELS:
        yield _blocks(shape, others, widths[widths.index(most) :])
    if reduced is not None and (any_order or reduced == CHANNELS):
        yield _blocks(shape, [reduced], widths if any_order else widths[:2])


def _blocks(
    shape: tuple[int, ...], axes: list[int], widths: tuple[int, ...]
) -> list[tuple[int, ...]]:
    """For each width, the block that takes as much of `axes` as fits, from the innermost out."""
    blocks: list[tuple[int, ...]] = []
    for room in widths:
        block = [1] * AXES
        for axis in reversed(axes):
            block[axis] = min(shape[axis], room)
            room //= block[axis]
        blocks.append(tuple(block))
    return list(dict.fromkeys(blocks))
