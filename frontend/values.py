"""The values that importers compute with, and the rearrangements that they all need.

A value only records how it is made. Ops are built later, from the values that the model's outputs
need, so an importer that gives up halfway leaves nothing behind.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from xdsl.ir import Attribute
from xdsl.irdl import OptionalDef, VariadicDef

from ..dialects import nn
from ..dialects.arithmetic import Array
from ..dialects.nn import Quantization, Shape, moves
from ..errors import Error
from ..limits import MAX_GATHERED, MAX_TENSOR_VALUES

FLOATS = np.dtype(np.float32), np.dtype(np.float16)
CODES = np.dtype(np.int8), np.dtype(np.uint8)
VARYING = -1  # a size that only the data decides


@dataclass(eq=False)
class Value:
    """A tensor: a `constant`, the result of a `kernel` on the NPU, or else one that the host has.

    `dtype` is its type in ONNX. On the NPU it is float32 whatever that is, and 8-bit codes are held
    as the real values that they stand for on their `grid`.
    """

    shape: Shape
    dtype: np.dtype[Any] = FLOATS[0]
    grid: Quantization | None = None
    constant: Array | None = None
    steps: Array | None = None  # of a dequantized constant: the scale of each of its values
    kernel: nn.Kernel | None = None
    operands: tuple["Value", ...] = ()
    macs: int = 0
    origin: nn.Origin | None = None
    name: str = ""  # in ONNX, unless it is internal to a node
    host_type: onnx.TypeProto | None = None  # says more than a shape can: sequences, unknown ranks
    serial: int = field(default_factory=count().__next__)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.constant is not None

    @property
    def is_static(self) -> bool:
        return VARYING not in self.shape

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def is_8_bit(self) -> bool:
        return self.dtype in CODES

    @property
    def array(self) -> Array:
        """The content of a value that the operator's rules require to be constant."""
        assert self.constant is not None
        return self.constant


def check_size(shape: Sequence[int]) -> None:
    if prod(max(size, 1) for size in shape) > MAX_TENSOR_VALUES:
        raise Error(
            f"a tensor of shape {list(shape)} exceeds the limit of {MAX_TENSOR_VALUES:,} values"
        )


def positions(size: int) -> Array:
    """0, 1, ... along an axis that is to be gathered."""
    if size > MAX_GATHERED:
        raise Error(f"an axis of {size:,} exceeds the limit of {MAX_GATHERED:,} gathered positions")
    return np.arange(size)


def upstream(roots: Iterable[Value], follow: Callable[[Value], bool]) -> list[Value]:
    """The values that `roots` are made from, oldest first, as far back as `follow` holds."""
    found: set[Value] = set()
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in found and follow(value):
            found.add(value)
            pending += value.operands
    return sorted(found, key=lambda value: value.serial)


def constant(content: ArrayLike, steps: Array | None = None) -> Value:
    array = np.asarray(content)
    return Value(array.shape, array.dtype, constant=array, steps=steps)


def apply(
    kernel: nn.Kernel | type[nn.KernelOp],
    operands: Sequence[Value],
    shape: Sequence[int],
    *,
    grid: Quantization | None = None,
    macs: int = 0,
    **properties: Attribute,
) -> Value:
    """The result, which has `shape`, of a kernel or of a plug-in's op with `properties`.

    The operands of such an op are broadcast to `shape`.
    """
    check_size(shape)
    if isinstance(kernel, type):
        _check_count(kernel, len(operands))
        kernel = nn.Custom(kernel.create(properties=properties))
        operands = [broadcast(x, shape) for x in operands]
    return Value(
        tuple(map(int, shape)), grid=grid, kernel=kernel, operands=tuple(operands), macs=macs
    )


def _check_count(op: type[nn.KernelOp], given: int) -> None:
    declared = dict(op.get_irdl_definition().operands)
    spare = [x for x in declared.values() if isinstance(x, VariadicDef)]
    is_bounded = all(isinstance(x, OptionalDef) for x in spare)
    if given < len(declared) - len(spare) or (is_bounded and given > len(declared)):
        names = ", ".join(declared)
        raise Error(f"has {given} input{'s' * (given != 1)}, but {op.name} takes ({names})")


def _rearranged(x: Value, rearrange: Callable[[Array], Array]) -> Value:
    return constant(rearrange(x.array), None if x.steps is None else rearrange(x.steps))


def copy(x: Value) -> Value:
    return apply(nn.Reshape(), [x], x.shape, grid=x.grid)


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One size may be -1."""
    known = prod(size for size in shape if size != -1)
    shape = tuple(x.size // known if size == -1 else size for size in shape)
    if prod(shape) != x.size:
        raise Error(f"a tensor of shape {list(x.shape)} cannot take the shape {list(shape)}")
    if shape == x.shape:
        return x
    if x.is_constant:
        return _rearranged(x, lambda array: array.reshape(shape))
    return apply(nn.Reshape(), [x], shape, grid=x.grid)


def with_rank(x: Value, rank: int) -> Value:
    """Adds leading axes of size 1, as broadcasting does."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def transpose(x: Value, axes: Sequence[int]) -> Value:
    if list(axes) == list(range(x.rank)):
        return x
    if x.is_constant:
        return _rearranged(x, lambda array: array.transpose(axes))
    return apply(moves.transpose(x.shape, axes), [x], [x.shape[a] for a in axes], grid=x.grid)


def channels_last(x: Value) -> Value:
    return transpose(x, (0, *range(2, x.rank), 1))


def channels_first(x: Value) -> Value:
    return transpose(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def take(x: Value, indices: Mapping[int, range | Array]) -> Value:
    """Slices or gathers along each axis named in `indices`."""
    if x.is_constant:
        grid = np.ix_(*(indices.get(axis, range(size)) for axis, size in enumerate(x.shape)))
        return _rearranged(x, lambda array: array[grid])
    shape = [len(indices[axis]) if axis in indices else size for axis, size in enumerate(x.shape)]
    return _moved(x, moves.take(x.shape, indices), shape)


def _moved(x: Value, move: nn.Move, shape: Sequence[int]) -> Value:
    if tuple(shape) == x.shape and move == moves.select(x.shape, {}, move.fill):
        return x
    return apply(move, [x], shape, grid=x.grid if _on_grid(move.fill, x.grid) else None)


def _on_grid(real: float, grid: Quantization | None) -> bool:
    if grid is None:
        return False
    steps = np.clip(np.rint(real / grid.scale), -128 - grid.zero_point, 127 - grid.zero_point)
    return bool(np.float32(steps * grid.scale) == np.float32(real))


def pad(x: Value, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Value:
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    return _moved(x, moves.pad(x.shape, before, fill), shape)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    x = with_rank(x, len(shape))
    if x.is_constant:
        check_size(shape)
        return _rearranged(x, lambda array: np.broadcast_to(array, shape))
    return _moved(x, moves.broadcast(x.shape, shape), shape)


def concatenate(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    grids = {part.grid for part in parts}
    move = moves.concatenate([part.shape for part in parts], axis)
    return apply(move, parts, shape, grid=grids.pop() if len(grids) == 1 else None)
