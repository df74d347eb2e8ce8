"""Which tensors must share a range, and which channels a gain."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator
from math import gcd, inf

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.module import segments
from ...dialects.windows import PoolKind
from ..nn.forms import is_homogeneous
from .graph import is_join, keeps_values, kernel_ops, results_of, tensors
from .storage import Storage

Link = tuple[Array, Array]


def range_groups(storage: Storage, requantized: Container[SSAValue] = ()) -> list[list[SSAValue]]:
    """The INT8 tensors, grouped by the moves between them, which never change a scale.

    Those that are `requantized` on their way into a join keep a range of their own.
    """
    narrow = storage.int8_tensors()
    index = {value: position for position, value in enumerate(narrow)}
    links = [
        (np.array([index[value]]), np.array([index[operand]]))
        for value in narrow
        if isinstance(op := value.owner, nn.KernelOp) and _keeps_range(op)
        for operand in op.inputs
        if operand in index and not (operand in requantized and is_join(op))
    ]
    groups = defaultdict[int, list[SSAValue]](list)
    for value, label in zip(narrow, _components(len(narrow), links), strict=True):
        groups[label].append(value)
    return list(groups.values())


def _keeps_range(op: nn.KernelOp) -> bool:
    if isinstance(pool := op.kernel, nn.Pool) and pool.kind is PoolKind.MEAN:
        slides = pool.window.slides(op.tensor.shape[1:3])
        return slides and not nn.constraints_of(op).rescaling_pools
    return keeps_values(op.kernel)


def carries_gains(op: nn.KernelOp) -> bool:
    """Whether `op` is a map that must pass its operands' gains on, as a sum and a ReLU can."""
    allowed = nn.constraints_of(op)
    if not isinstance(op.kernel, nn.Map) or (allowed.scaling and allowed.residual):
        return False
    return is_homogeneous(op.kernel) and len(set(map(channel_count, op.inputs))) == 1


def channel_classes(
    module: ModuleOp, equalized: Collection[SSAValue] = ()
) -> dict[SSAValue, Array]:
    """A label for each channel of each tensor. Channels with one label need one gain.

    A convolution can give each channel its own gain, and undo any. Moves, pools and residuals
    carry gains along. Maps do the work only for the `equalized` tensors, and for those that their
    gains are carried to. Everything else has one scale for a whole tensor.
    """
    channels: dict[SSAValue, Array] = {}
    count = 0
    for value in tensors(module):
        size = channel_count(value)
        channels[value] = np.arange(count, count + size)
        count += size
    ops = kernel_ops(module)
    maps = {op for op in ops if isinstance(op.kernel, nn.Map) and not carries_gains(op)}
    links = [link for op in ops if op not in maps for link in _links(op, channels)]
    free = np.zeros(count, bool)
    if equalized:
        labels = _components(count, links)
        free[np.concatenate([labels[channels[value]] for value in equalized])] = True
        free = free[labels]
    sides = (channels[value] for op in maps for value in (op.result, *op.inputs))
    links += [_uniform(side) for side in sides if not free[side].all()]
    for segment in segments(module):
        links += [_uniform(channels[value]) for value in (*segment.args, *results_of(segment))]
    labels = _components(count, links)
    return {value: labels[indices] for value, indices in channels.items()}


def channel_count(value: SSAValue) -> int:
    return (1, *nn.Tensor.of(value).shape)[-1]


def _uniform(channels: Array) -> Link:
    return channels, np.full_like(channels, channels[0])


def _links(op: nn.KernelOp, channels: dict[SSAValue, Array]) -> Iterator[Link]:
    kernel, result = op.kernel, channels[op.result]
    operands = [channels[operand] for operand in op.inputs]
    if isinstance(kernel, nn.Product) and kernel.write_back.residual:
        yield result, operands[-1]
    match kernel:
        case nn.Conv():
            if not set(kernel.write_back.clamp) <= {-inf, 0, inf}:
                yield _uniform(result)
        case nn.Pool():
            yield result, operands[0]
        case nn.Scanning():
            yield from ((result, operand) for operand in operands)
        case nn.Map() if carries_gains(op):
            yield from ((result, operand) for operand in operands)
        case nn.Reshape():
            period = gcd(len(result), len(operands[0]))
            for side in (result, operands[0]):
                yield side, np.resize(result[:period], len(side))
        case nn.Move():
            if kernel.fill:
                yield _uniform(result)
            for piece in kernel.pieces:
                source, last = operands[piece.operand], len(piece.axes) - 1
                at, taken = piece.positions(last)
                if piece.axes[last] == last:
                    yield result[at], source[taken]
                else:
                    yield _uniform(np.concatenate([result[at], source]))
        case _:
            yield from map(_uniform, (result, *operands))


def _components(count: int, links: Iterable[Link]) -> Array:
    """For each of `count` items, the first item that links connect it to."""
    labels = np.arange(count)
    ends = np.concatenate([np.zeros((2, 0), int), *map(np.stack, links)], axis=1)
    while not np.array_equal(*(roots := labels[ends])):
        np.minimum.at(labels, roots.max(0), roots.min(0))
        while not np.array_equal(labels, labels[labels]):
            labels = labels[labels]
    return labels
