"""Computes weighted means under a short softmax on the array and the `pool` engine."""

from dataclasses import replace
from math import prod

import numpy as np
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array, DType, Rescale, WriteBack
from ...dialects.expressions import Primitive, Term
from ...dialects.nn import Tensor, moves
from ...dialects.nn.rewriting import (
    Builder,
    is_private,
    lanes_of,
    producer,
    reshape_source,
    rule,
    shape_of,
)
from ...dialects.windows import PoolKind, Window
from . import bodies
from .hoist_over_joins import MANY_ROWS, SOFTMAX

EXPONENTIAL = (Term(Primitive.INPUT), Term(Primitive.EXP, (0,)))
QUOTIENT = (Term(Primitive.INPUT), Term(Primitive.INPUT, value=1), Term(Primitive.DIV, (0, 1)))


@rule(nn.Conv)
def expectation_on_array(op: nn.KernelOp, kernel: nn.Conv, build: Builder) -> SSAValue | None:
    """Each group of `op` reads one softmax, and gives `Σ w exp(x - max) / Σ exp(x - max)`."""
    odds, (*level, count) = reshape_source(op.inputs[0]), op.tensor.shape
    softmax, bins = producer(odds, nn.Map), shape_of(odds)[-1]
    if not softmax or softmax.kernel != nn.Map(SOFTMAX, 3) or not bodies.is_plain(softmax):
        return None
    is_sum = (kernel.window, kernel.write_back, kernel.groups) == (Window(), WriteBack(), count)
    is_short = kernel.weights.shape[3] == bins and max(bins, count) <= lanes_of(odds)
    if not (is_sum and is_short and is_private(odds) and is_private(op.inputs[0])):
        return None
    if shape_of(op.inputs[0])[:-1] != (*level,) or prod(level) < MANY_ROWS:
        return None
    inner = replace(softmax.origin, tensor="")

    def image(channels: int) -> Tensor:
        return Tensor((*level, channels))

    def picked(value: SSAValue, take: Array) -> SSAValue:
        result = Tensor.of(value).with_shape((*level, len(take)))
        return build.op(moves.take(shape_of(value), {3: take}), [value], result)

    def dense(weights: Array) -> nn.Conv:
        return nn.Conv(weights=weights.astype(np.float32)[:, None, None, :])

    # With the bins outermost, those of one softmax are neighbouring pixels to a pool.
    order = np.argsort(np.tile(np.arange(bins), count), kind="stable")
    logits = picked(build.reshape(softmax.inputs[0], (*level, count * bins)), order)
    spread = build.reshape(logits, (*level[:-1], level[-1] * bins, count))
    pool = nn.Pool(PoolKind.MAX, Window(kernel=(1, bins), stride=(1, bins)))
    largest = build.op(pool, [spread], image(count), inner)
    members = np.tile(np.eye(count), bins)
    less = replace(dense(-members.T), write_back=WriteBack(residual=Rescale()))
    shifted = build.op(less, [largest, logits], image(count * bins), inner)
    powers = build.op(nn.Map(EXPONENTIAL), [shifted], image(count * bins), inner)
    bias, scales = kernel.parameters(count, DType.F32)
    values = (kernel.weights[:, 0, 0] + bias[:, None]) * scales[:, None]
    both = dense(np.concatenate([members * values.T.ravel(), members]))
    sums = build.op(both, [powers], image(2 * count), replace(op.origin, tensor=""))
    halves = [picked(sums, half) for half in np.arange(2 * count).reshape(2, count)]
    return build.op(nn.Map(QUOTIENT), halves, op.tensor, replace(op.origin, macs=0))
