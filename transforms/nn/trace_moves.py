"""The `nn-trace-moves` pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.nn import Shape, Tensor
from . import parts
from .parts import Part
from .rewriting import REARRANGING, Builder, apply_rules, producer, rule, shape_of

MAX_CHAIN = 8


def chain_to(value: SSAValue) -> list[nn.KernelOp]:
    """The reshapes and the moves of one operand, with no fill, that lead up to `value`."""
    chain: list[nn.KernelOp] = []
    while len(chain) < MAX_CHAIN and (op := producer(value, *REARRANGING)):
        if len(op.inputs) > 1 or (isinstance(op.kernel, nn.Move) and not parts.cover(parts.of(op))):
            break
        chain.insert(0, op)
        value = op.inputs[0]
    return chain


def trace(chain: Sequence[nn.KernelOp]) -> Array:
    """For each value of the chain's result, its flat position in the chain's operand."""
    source = Tensor.of(chain[0].inputs[0])
    positions = np.arange(source.size, dtype=np.int32).reshape(source.shape)
    for op in chain:
        positions = op.kernel.evaluate([positions], Tensor(op.tensor.shape, DType.I32))
    return positions


def _as_part(source: SSAValue, positions: Array) -> Part | None:
    """The part that takes `positions` from `source`, give or take axes of size 1."""
    shape: Shape = shape_of(source)
    positions = positions.squeeze()
    takes: list[Array] = list(np.unravel_index(positions.ravel()[:1], shape))
    walked: list[int] = []
    for axis in range(positions.ndim):
        edge = positions[(0,) * axis + (slice(None),) + (0,) * (positions.ndim - 1 - axis)]
        along = np.unravel_index(edge, shape)
        moving = [a for a, take in enumerate(along) if (take != take[0]).any()]
        if len(moving) != 1 or moving[0] in walked:
            return None
        walked += moving
        takes[moving[0]] = along[moving[0]]
    order = iter(walked)
    axes = tuple(next(order) if axis in walked else axis for axis in range(len(shape)))
    grid = np.ix_(*(takes[axis] * int(np.prod(shape[axis + 1 :])) for axis in axes))
    if not np.array_equal(np.squeeze(sum(grid)), positions):
        return None
    return Part(source, axes, tuple(takes[axis] for axis in axes))


@rule(nn.Kernel)
def collapse_chain(op: nn.KernelOp, kernel: nn.Kernel, build: Builder) -> SSAValue | None:
    chain = chain_to(op.result)
    for first in range(len(chain) - 2):
        steps, source = chain[first:], chain[first].inputs[0]
        if not shape_of(source) or not any(isinstance(s.kernel, nn.Reshape) for s in steps[:-1]):
            break
        if part := _as_part(source, trace(steps)):
            result = replace(Tensor.of(source), shape=tuple(map(len, part.takes)))
            result = replace(result, layout=None) if part.permutes else result
            return build.reshape(build.move([part], result), op.tensor.shape)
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
