"""Collapses chains of reshapes and moves, such as a channel shuffle, into one move."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn import Tensor
from ...dialects.nn.rewriting import REARRANGING, Builder, apply_rules, producer, rule, shape_of
from . import parts
from .parts import Part

MAX_CHAIN = 8
BATCH = 1 << 16  # positions traced at once


def chain_to(value: SSAValue) -> list[nn.KernelOp]:
    """The reshapes and the moves of one piece, with no fill, that lead up to `value`."""
    chain: list[nn.KernelOp] = []
    while len(chain) < MAX_CHAIN and (op := producer(value, *REARRANGING)):
        if isinstance(op.kernel, nn.Move) and (
            len(op.kernel.pieces) > 1 or not parts.cover(parts.of(op))
        ):
            break
        chain.insert(0, op)
        value = op.inputs[0]
    return chain


def trace(chain: Sequence[nn.KernelOp], positions: Array) -> Array:
    """Where in the chain's operand the values at these flat `positions` of its result lie."""
    for op in reversed(chain):
        if isinstance(op.kernel, nn.Move):
            (part,) = parts.of(op)
            positions = _follow(part, positions)
    return positions


def _follow(part: Part, positions: Array) -> Array:
    shape, found = shape_of(part.source), np.zeros_like(positions)
    for axis, take in zip(part.axes[::-1], part.takes[::-1], strict=True):
        positions, index = np.divmod(positions, len(take)) if len(take) > 1 else (positions, 0)
        found += (take * prod(shape[axis + 1 :]))[index]
    return found


def _as_part(chain: Sequence[nn.KernelOp]) -> Part | None:
    """The part that does the work of `chain`, give or take axes of size 1.

    The edges of the result suggest it, and then all positions must agree.
    """
    source, result = chain[0].inputs[0], chain[-1].tensor
    shape = shape_of(source)
    takes: list[Array] = list(np.unravel_index(trace(chain, np.array([0])), shape))
    walked: list[int] = []
    for axis, size in enumerate(result.shape):
        if size > 1:
            edge = np.arange(size) * prod(result.shape[axis + 1 :])
            along = np.unravel_index(trace(chain, edge), shape)
            moving = [a for a, take in enumerate(along) if (take != take[0]).any()]
            if len(moving) != 1 or moving[0] in walked:
                return None
            walked += moving
            takes[moving[0]] = along[moving[0]]
    order = iter(walked)
    axes = tuple(next(order) if axis in walked else axis for axis in range(len(shape)))
    part = Part(source, axes, tuple(takes[axis] for axis in axes))
    for start in range(0, result.size, BATCH):
        positions = np.arange(start, min(start + BATCH, result.size))
        if not np.array_equal(_follow(part, positions), trace(chain, positions)):
            return None
    return part


@rule(*REARRANGING)
def collapse_chain(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    if not any(producer(value, *REARRANGING) for value in op.operands):
        return None
    chain = chain_to(op.result)
    for first in range(len(chain) - 2):
        steps, source = chain[first:], chain[first].inputs[0]
        if not shape_of(source) or not any(isinstance(s.kernel, nn.Reshape) for s in steps[:-1]):
            break
        if part := _as_part(steps):
            result = Tensor.of(source).with_shape(tuple(map(len, part.takes)))
            return build.reshape(parts.assemble(build, [part], result), op.tensor.shape)
    return None


@dataclass(frozen=True)
class TraceMoves(ModulePass):
    """Makes one move of a chain of reshapes and moves that amounts to an index map for each axis.

    A channel shuffle is such a chain: reshape, transpose, reshape. The pass follows every
    position through the chain, so it needs to know none of the ways in which models spell them.
    """

    name = "nn-trace-moves"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, collapse_chain, once=True, backwards=True)
