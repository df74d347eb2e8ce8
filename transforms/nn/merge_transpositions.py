"""Merges transpositions that have reshapes between them, as when an image is cut into patches."""

from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn import Shape
from ...dialects.nn.rewriting import Builder, producer, reshape_source, shape_of, transposition_of
from . import parts, strides
from .parts import Axes, Part
from .strides import View

MAX_CHAIN = 4
MAX_PIECES = 16


def merge_transpositions(op: nn.KernelOp, build: Builder) -> SSAValue | None:
    """One move for the transposition `op` and those before it, if the channels stay last."""
    chain: list[tuple[SSAValue, Axes]] = []
    value: SSAValue = op.result
    while len(chain) < MAX_CHAIN and (found := transposition_of(value)):
        chain.insert(0, found)
        value = reshape_source(found[0])
    for first, (operand, axes) in enumerate(chain[:-1]):
        view: View | None = strides.transposed(shape_of(operand), axes)
        source = reshape_source(operand)
        if not view or (view[-1].stride == 1 and view[-1].size >= shape_of(source)[-1]):
            continue  # it leaves the channels last already
        for value, later in chain[first + 1 :]:
            view = view and strides.permute(view, shape_of(value), later)
        if not view or not (groups := strides.by_axis(view, op.tensor.shape)):
            continue
        if producer(source, nn.Kernel) and (pieces := _phases(source, groups, op.tensor.shape)):
            return parts.assemble(build, pieces, op.tensor)
        if view[-1].stride == 1:
            # Split as the result's axes are, so that maps can follow it through the reshapes.
            split, order = strides.as_transposition([f for group in groups for f in group])
            merged = build.transpose(build.reshape(source, split), order)
            return build.reshape(merged, op.tensor.shape)
    return None


class _Walk(NamedTuple):
    """A factor that lies within one axis of the source, and one of the result."""

    size: int
    source: tuple[int, int]  # the axis, and the step along it
    result: tuple[int, int]


def _walks(shape: Shape, groups: list[View]) -> list[_Walk] | None:
    """The factors of each result axis, cut where they pass from one axis of `shape` to another."""
    units = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    walks: list[_Walk] = []
    for to_axis, group in enumerate(groups):
        to_step = 1
        for left, stride in reversed(group):
            while left > 1:
                axis = next(a for a, unit in enumerate(units) if unit <= stride)
                step, inside = divmod(stride, units[axis])
                size = min(left, shape[axis] // step)
                if inside or shape[axis] % step or left % size:
                    return None
                walks.append(_Walk(size, (axis, step), (to_axis, to_step)))
                left, stride, to_step = left // size, stride * size, to_step * size
    return walks


def _phases(source: SSAValue, groups: list[View], shape: Shape) -> list[Part] | None:
    """A part for each position of the few factors that change their axis, as in DepthToSpace."""
    if len(shape_of(source)) != len(shape) or not (walks := _walks(shape_of(source), groups)):
        return None
    crossing = [walk for walk in walks if walk.source[0] != walk.result[0]]
    if prod(walk.size for walk in crossing) > MAX_PIECES:
        return None

    def take(axis: int, phase: tuple[int, ...]) -> Array:
        taken, placed = np.zeros(1, int), np.zeros(1, int)
        for walk in walks:
            counts = np.array(
                [phase[crossing.index(walk)]] if walk in crossing else range(walk.size)
            )
            if walk.source[0] == axis:
                taken = np.add.outer(counts * walk.source[1], taken).ravel()
            if walk.result[0] == axis:
                placed = np.add.outer(counts * walk.result[1], placed).ravel()
        found = np.full(shape[axis], -1)
        found[placed] = taken
        return found

    axes = tuple(range(len(shape)))
    phases = product(*(range(walk.size) for walk in crossing))
    return [Part(source, axes, tuple(take(axis, phase) for axis in axes)) for phase in phases]
