"""Runs plain sums, means and maxima over many pixels on the `pool` engine."""

from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.expressions import Expression, Primitive, Term
from ...dialects.nn.rewriting import Builder, apply_rules, reshape_source, rule, shape_of
from ...dialects.windows import PoolKind, Window
from . import bodies
from .scale_on_array import FEW_VALUES, fills_lanes


def _pool_kind(kernel: nn.Map, count: int) -> PoolKind | None:
    x, total = Term(Primitive.INPUT), Term(Primitive.REDUCE_SUM, (0,))
    divisor, quotient = Term(Primitive.CONSTANT, value=count), Term(Primitive.DIV, (1, 2))
    kinds: dict[Expression, PoolKind] = {
        (x, Term(Primitive.REDUCE_MAX, (0,))): PoolKind.MAX,
        (x, total): PoolKind.SUM,
        (x, total, divisor, quotient): PoolKind.MEAN,
    }
    return kinds.get(kernel.body)


@rule(nn.Map)
def to_pool(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    x, axis = op.inputs[0], kernel.axis
    *pixels, channels = shape = shape_of(x)
    if axis is None or axis == len(pixels) or not bodies.is_plain(op) or op.tensor.quantization:
        return None
    kind = _pool_kind(kernel, shape[axis])
    if not kind or not fills_lanes(x) or prod(shape[1:]) <= FEW_VALUES:
        return None
    image = shape_of(reshape_source(x))
    if len(image) != 4 or image[3] != channels:
        image = (prod(pixels[:-2]), *(1, *pixels)[-2:], channels)
    after = prod(pixels[axis + 1 :])
    for rows, columns in ((image[1], image[2]), (1, image[2]), (image[1], 1)):
        if rows * columns == shape[axis] and after == image[2] // columns:
            pool = nn.Pool(kind, Window(kernel=(rows, columns)))
            result = nn.Tensor((image[0], image[1] // rows, after, channels))
            pooled = build.op(pool, [build.reshape(x, image)], result, op.origin)
            return build.reshape(pooled, op.tensor.shape)
    return None


@dataclass(frozen=True)
class PoolReductions(ModulePass):
    """Turns a float map that only sums, averages or takes the maximum over pixels into a pool.

    Import cannot tell which axis of a sequence or a flattened image will come to hold the
    channels. Once that is the last, a reduction of a large tensor over its rows, its columns or
    both is several times faster on the `pool` engine, and needs no reshape.
    """

    name = "nn-pool-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, to_pool, once=True)
