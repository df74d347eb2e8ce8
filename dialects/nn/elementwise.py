"""The kernels that compute each value from the values in its place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import expressions
from ..arithmetic import Array, DType, Rescale, look_up, widened
from ..expressions import Expression, Primitive
from .kernels import Kernel
from .tensors import Tensor, require


@dataclass(frozen=True)
class Map(Kernel):
    """An element-wise expression, which may reduce along one `axis`.

    Operands have the result's rank, and axes of size 1 broadcast. A reduction keeps its axis with
    size 1. Each operand is converted to its term's type, as `(x - zero_point) * multiplier` by its
    entry in `sources`, if there are any. The result is multiplied by `result.multiplier`, and
    rounded around its zero point. Those multipliers are float32.
    """

    mnemonic = "map"
    body: Expression
    axis: int | None = None
    sources: tuple[Rescale, ...] = ()
    result: Rescale = Rescale()

    @property
    def is_typed(self) -> bool:
        """Whether it has more than the float32 arithmetic that every back end knows."""
        return any(t.dtype is not DType.F32 or t.primitive is Primitive.CONVERT for t in self.body)

    @property
    def tables(self) -> list[bytes]:
        return list(dict.fromkeys(term.table for term in self.body if term.table))

    def source(self, index: int) -> Rescale:
        return self.sources[index] if self.sources else Rescale()

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        rank = len(result.shape)
        require(operands, "expected an operand")
        require(all(len(x.shape) == rank for x in operands), "operands need the result's rank")
        reduces = any(term.primitive in expressions.REDUCTIONS for term in self.body)
        require(
            self.axis in (range(rank) if reduces else [None]),
            "a reduction, and only a reduction, needs an axis of the result",
        )
        shapes: list[tuple[int, ...]] = []
        for term in self.body:
            if term.primitive is Primitive.INPUT:
                shapes.append(operands[int(term.value)].shape)
                continue
            sizes = [{shapes[k][axis] for k in term.operands} - {1} for axis in range(rank)]
            require(all(len(s) <= 1 for s in sizes), f"its {term.primitive} does not broadcast")
            reduced = self.axis if term.primitive in expressions.REDUCTIONS else None
            shapes.append(
                tuple(1 if a == reduced else max(s, default=1) for a, s in enumerate(sizes))
            )
        require(shapes[-1] == result.shape, f"the body gives the shape {list(shapes[-1])}")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        inputs = list(operands)
        with np.errstate(all="ignore"):
            for term in (term for term in self.body if term.primitive is Primitive.INPUT):
                index, source = int(term.value), self.source(int(term.value))
                zero_points = source.zero_point, 0
                inputs[index] = _converted(operands[index], source, zero_points, term.dtype)
            values = expressions.evaluate(self.body, inputs, self.axis)
            return _converted(values, self.result, (0, self.result.zero_point), result.dtype)


def _converted(x: Array, by: Rescale, zero_points: tuple[int, int], dtype: DType) -> Array:
    if by == Rescale() and (x.dtype == dtype.numpy or dtype is DType.F32):
        return widened(x) if dtype is DType.F32 else x
    return expressions.rescale(x, by.multiplier, zero_points, dtype)


@dataclass(frozen=True, eq=False)
class Lookup(Kernel):
    """Any function of one INT8 value, as a table of 256 INT8 entries, from -128 up."""

    mnemonic = "lookup"
    table: Array

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require([x.shape for x in operands] == [result.shape], "the shape must not change")
        require(
            self.table.shape == (256,)
            and operands[0].dtype is result.dtype is DType.of(self.table) is DType.I8,
            "a table has 256 INT8 entries, and maps INT8 to INT8",
        )

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return look_up(self.table, operands[0])
