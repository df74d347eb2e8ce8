"""Reductions over any axes."""

from collections.abc import Callable, Sequence
from math import prod

from ...dialects.windows import PoolKind
from ..formulas import Formula, compute, exp, largest, log, smallest, sqrt, total
from ..node import Node
from ..registry import constant_parameters, operator
from ..values import Value, channels_first, channels_last, reshape, transpose
from .pooling import pool_globally


def _log_sum_exp(x: Formula, count: int) -> Formula:
    peak = largest(x)
    return log(total(exp(x - peak))) + peak


# Each takes the values, and how many there are.
_REDUCTIONS: dict[str, Callable[[Formula, int], Formula]] = {
    "ReduceSum": lambda x, _: total(x),
    "ReduceMean": lambda x, count: total(x) / count,
    "ReduceMax": lambda x, _: largest(x),
    "ReduceMin": lambda x, _: smallest(x),
    "ReduceL1": lambda x, _: total(abs(x)),
    "ReduceL2": lambda x, _: sqrt(total(x * x)),
    "ReduceSumSquare": lambda x, _: total(x * x),
    "ReduceLogSum": lambda x, _: log(total(x)),
    "ReduceLogSumExp": _log_sum_exp,
}
_POOLS = {"ReduceSum": PoolKind.SUM, "ReduceMean": PoolKind.MEAN, "ReduceMax": PoolKind.MAX}


def _merge_axes(x: Value, axes: Sequence[int]) -> tuple[Value, int]:
    """Makes one axis of the sorted `axes`, where the last of them was, and says which it is."""
    last = axes[-1] if axes else x.rank - 1
    kept = [axis for axis in range(last + 1) if axis not in axes]
    x = transpose(x, (*kept, *axes, *range(last + 1, x.rank)))
    merged = prod(x.shape[len(kept) : last + 1])
    return reshape(x, (*x.shape[: len(kept)], merged, *x.shape[last + 1 :])), len(kept)


@operator(
    *_REDUCTIONS, attributes="axes keepdims noop_with_empty_axes", rules=[constant_parameters]
)
def reduction(node: Node) -> Value:
    """Sums, means and maxima over an image's rows and columns run on the `pool` engine."""
    x = node.inputs[0]
    axes = sorted({range(x.rank)[axis] for axis in node.integers(1, "axes")})
    if not axes and not node.attribute("noop_with_empty_axes", 0):
        axes = list(range(x.rank))
    kind = _POOLS.get(node.op_type) if x.rank == 4 else None
    if kind and axes == [2, 3]:
        return reshape(channels_first(pool_globally(channels_last(x), kind)), node.shape)
    if kind and axes == [1, 2]:
        return reshape(pool_globally(x, kind), node.shape)
    merged, axis = _merge_axes(x, axes)

    def body(values: Formula) -> Formula:
        return _REDUCTIONS[node.op_type](values, merged.shape[axis])

    return reshape(compute(body, merged, axis=axis), node.shape)
