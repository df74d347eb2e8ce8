"""MatMul and Gemm. A product with a constant matrix is a 1 x 1 convolution."""

from math import prod

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.windows import Window
from ...errors import Error
from ..formulas import Formula, compute
from ..node import Node
from ..registry import operator
from ..values import Value, apply, broadcast, constant, reshape, transpose, with_rank
from .filters import Filters


def _flipped(x: Value) -> Value:
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _is_weights(x: Value) -> bool:
    return x.is_constant and prod(x.shape[:-2]) == 1


def _dense(x: Value, weights: Value, bias: Array | None = None, gain: float = 1) -> Value:
    """`x[..., K]` times constant `weights[C, K]`."""
    filters = Filters.of(reshape(weights, (-1, 1, 1, x.shape[-1])), bias, gain)
    image = with_rank(x, 4) if x.rank <= 4 else reshape(x, (x.shape[0], -1, *x.shape[-2:]))
    return reshape(filters.convolve(image, Window(), image.shape[1:3]), (*x.shape[:-1], -1))


def product_of_rows(a: Value, b: Value) -> Value:
    """`a[..., M, K]` times `b[..., C, K]`, with the leading axes broadcast."""
    leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*leading, a.shape[-2], b.shape[-2])
    if _is_weights(b) and not a.is_constant:
        return reshape(_dense(a, b), shape)
    if _is_weights(a) and not b.is_constant:
        return reshape(_flipped(_dense(b, a)), shape)
    if prod(b.shape[:-2]) == 1:
        a, b = (reshape(x, (1, 1, -1, x.shape[-1])) for x in (a, b))
    else:
        stack = (prod(leading[:-1]), leading[-1])
        a, b = (
            reshape(broadcast(x, (*leading, *x.shape[-2:])), (*stack, *x.shape[-2:]))
            for x in (a, b)
        )
    macs = a.size * b.shape[2]
    return reshape(apply(nn.MatMul(), [a, b], (*a.shape[:3], b.shape[2]), macs=macs), shape)


@operator("MatMul")
def matmul(node: Node) -> Value:
    a, b = node.inputs
    result = product_of_rows(with_rank(a, 2), _flipped(b) if b.rank > 1 else with_rank(b, 2))
    return reshape(result, node.shape)


@operator("Gemm", attributes="alpha beta transA transB")
def gemm(node: Node) -> Value:
    a, b = node.inputs[:2]
    a = _flipped(a) if node.attribute("transA", 0) and a.rank > 1 else a
    b = b if node.attribute("transB", 0) else _flipped(b)
    if a.shape[-1] != b.shape[-1]:
        raise Error(f"it cannot multiply rows of {a.shape[-1]} values by columns of {b.shape[-1]}")
    alpha, beta = node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    addend = node.optional(2) if beta else None
    if b.is_constant and not a.is_constant:
        if addend is None:
            return _dense(a, b, gain=alpha)
        if addend.is_constant and prod(addend.shape[:-1]) == 1:
            bias = np.broadcast_to(addend.array.reshape(-1), b.shape[:1]).astype(np.float32)
            return _dense(a, b, bias * np.float32(beta), alpha)

    def finish(product: Formula, c: Formula) -> Formula:
        product = product if alpha == 1 else product * alpha
        return product + (c if beta == 1 else c * beta) if addend else product

    result = reshape(product_of_rows(with_rank(a, 2), b), (*a.shape[:-1], -1))
    return compute(finish, result, addend or constant(0)) if addend or alpha != 1 else result
