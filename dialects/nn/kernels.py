"""What each `nn` op computes: its parameters, its rules and its meaning, as a plain value.

A kernel holds its own weights, and every integer parameter that the hardware will use, so
`evaluate` needs nothing from its operands' types. The `tile` dialect runs the same kernels on
parts of tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from xdsl.utils.exceptions import VerifyException

from .. import expressions, windows
from ..arithmetic import Array, DType, Rescale, WriteBack, convert, look_up, multipliers, write_back
from ..expressions import Expression, Primitive
from ..windows import Normalization, PoolKind, Window
from .tensors import Layout, Tensor


def require(condition: object, rule: str) -> None:
    if not condition:
        raise VerifyException(rule)


class Kernel(ABC):
    """Base of the frozen dataclasses that `nn` ops carry."""

    mnemonic: ClassVar[str]

    @abstractmethod
    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        """Raises VerifyException unless the types suit this kernel."""

    @abstractmethod
    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array: ...


def _check_feature_maps(x: Tensor, result: Tensor, window: Window) -> None:
    require(len(x.shape) == len(result.shape) == 4, "operand and result must have rank 4")
    require(Layout.NCHW not in (x.layout, result.layout), "channels must come last")
    require(x.shape[0] == result.shape[0], "the batch size must not change")
    require(
        min(*window.kernel, *window.stride, *window.dilation) >= 1 and min(window.pad) >= 0,
        "kernel, stride and dilation must be positive, and padding must not be negative",
    )


@dataclass(frozen=True, eq=False)
class Constant(Kernel):
    """A tensor that is known at compile time."""

    mnemonic = "constant"
    value: Array

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(not operands, "a constant has no operands")
        found = (self.value.shape, DType.of(self.value))
        require(found == (result.shape, result.dtype), "the value must have the result's type")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return self.value


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Kernel):
    """Sums of products that leave through the write-back path.

    `bias` (i32 or f32) and `multipliers` have one value for each output channel. With
    `write_back.residual`, the last operand is the residual. `table` has 256 INT8 entries.
    """

    bias: Array | None = None
    multipliers: Array | None = None
    write_back: WriteBack = WriteBack()
    table: Array | None = None

    factors: ClassVar[int]  # operands before the residual

    @abstractmethod
    def sums(self, operands: Sequence[Array], result: Tensor) -> Array: ...

    def parameters(self, channels: int, operand: DType) -> tuple[Array, Array]:
        """The bias and multipliers, with defaults filled in."""
        zeros = np.zeros(channels, np.int32 if operand.is_integer else np.float32)
        return (
            zeros if self.bias is None else self.bias,
            np.ones(channels, np.float32) if self.multipliers is None else self.multipliers,
        )

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        steps = self.write_back
        count = self.factors + bool(steps.residual)
        require(len(operands) == count, f"expected {count} operands")
        require(
            not steps.residual or operands[-1].shape == result.shape,
            "the residual must have the result's shape",
        )
        bias, scales = self.parameters(result.shape[-1], operands[0].dtype)
        require(
            bias.shape == scales.shape == result.shape[-1:],
            "bias and multipliers need one value for each output channel",
        )
        require(
            DType.of(bias) is (DType.I32 if operands[0].dtype.is_integer else DType.F32),
            "the bias must have the type of the sums",
        )
        scalars = [step.multiplier for step in (steps.rounded, steps.residual) if step]
        require(
            result.dtype is DType.F32
            or all(np.array_equal(multipliers(m), m) for m in (scales, scalars)),
            "a multiplier has more than 22 significant bits",
        )
        if self.table is not None:
            require(
                self.table.shape == (256,) and DType.of(self.table) is result.dtype is DType.I8,
                "a table has 256 INT8 entries and gives an INT8 result",
            )
            require(steps.clamp == WriteBack().clamp, "a table takes the place of the clamp")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        bias, scales = self.parameters(result.shape[-1], DType.of(operands[0]))
        residual = operands[-1] if self.write_back.residual else None
        sums = self.sums(operands, result)
        return write_back(sums, bias, scales, self.write_back, result.dtype, residual, self.table)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Product):
    """A 2-D convolution in NHWC. A product with a constant matrix is one with a 1 x 1 kernel.

    `weights` is `[output channels, kernel rows, kernel columns, input channels / groups]`, of the
    operand's type, or i16 within ±255 where centred weights exceed INT8. The array has no zero
    points: `pad_value` is the input's, and the bias makes up for it.
    """

    mnemonic = "conv"
    factors = 1
    weights: Array
    window: Window = Window()
    groups: int = 1
    pad_value: int = 0

    @property
    def is_depthwise(self) -> bool:
        return self.groups == len(self.weights) > 1 and self.weights.shape[3] == 1

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        super().check(operands, result)
        x = operands[0]
        _check_feature_maps(x, result, self.window)
        require(
            self.groups >= 1 and x.shape[3] % self.groups == result.shape[3] % self.groups == 0,
            "groups must divide the input and output channels",
        )
        expected = (result.shape[3], *self.window.kernel, x.shape[3] // self.groups)
        require(self.weights.shape == expected, f"weights must have the shape {list(expected)}")
        stored = DType.of(self.weights)
        require(
            stored is x.dtype or (stored, x.dtype) == (DType.I16, DType.I8),
            "weights must have the operand's type",
        )
        require(
            stored is not DType.I16 or -256 <= self.weights.min() <= self.weights.max() <= 254,
            "two INT8 passes reach only weights from -256 to 254",
        )

    def sums(self, operands: Sequence[Array], result: Tensor) -> Array:
        x, geometry = operands[0], (self.window, (result.shape[1], result.shape[2]), self.pad_value)
        weights = self.weights
        if self.is_depthwise:
            return windows.convolve_depthwise(x, weights[..., 0].transpose(1, 2, 0), *geometry)
        if weights.dtype == np.int16:  # each pass on its own is exact in float32
            first = weights.clip(-128, 127)
            passes = [first, weights - first]
        else:
            passes = [weights]
        groups = [
            sum(windows.convolve(part, w, *geometry) for w in terms)
            for part, *terms in zip(
                np.split(x, self.groups, -1),
                *(np.split(w, self.groups) for w in passes),
                strict=True,
            )
        ]
        return np.concatenate(groups, -1) if self.groups > 1 else np.asarray(groups[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Product):
    """The product of two activations: `[N, H, M, K]` and `[N, H, C, K]` give `[N, H, M, C]`.

    In INT8 both have the zero point 0, since no bias could make up for another.
    """

    mnemonic = "matmul"
    factors = 2

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        super().check(operands, result)
        a, b = operands[0].shape, operands[1].shape
        require(
            len(a) == len(b) == 4 and (*a[:2], a[3]) == (*b[:2], b[3]),
            "operands must be [N, H, M, K] and [N, H, C, K]",
        )
        require(result.shape == (*a[:3], b[2]), "the result must be [N, H, M, C]")
        require(operands[0].dtype is operands[1].dtype, "operands must have one element type")

    def sums(self, operands: Sequence[Array], result: Tensor) -> Array:
        a, b = (x.astype(np.float32) for x in operands[:2])
        return windows.product(a, b, operands[0].dtype.kind == "i")


@dataclass(frozen=True)
class Pool(Kernel):
    """Pooling in NHWC: of the input less `rescale.zero_point`, times `rescale.multiplier`."""

    mnemonic = "pool"
    kind: PoolKind
    window: Window
    rescale: Rescale = Rescale()
    zero_point: int = 0

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(len(operands) == 1, "expected one operand")
        _check_feature_maps(operands[0], result, self.window)
        require(operands[0].shape[3] == result.shape[3], "the channels must not change")
        scale = self.rescale.multiplier
        require(
            result.dtype is DType.F32 or float(multipliers(scale)) == scale,
            "a multiplier has more than 22 significant bits",
        )

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        size = (result.shape[1], result.shape[2])
        return windows.pool(
            operands[0], self.kind, self.window, size, self.rescale, result.dtype, self.zero_point
        )


@dataclass(frozen=True)
class Lrn(Kernel):
    """Normalization across the last axis. All its numbers are exact in float32."""

    mnemonic = "lrn"
    rule: Normalization
    source: Rescale = Rescale()
    result: Rescale = Rescale()

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require([x.shape for x in operands] == [result.shape], "the shape must not change")
        require(self.rule.size >= 1, "the size must be positive")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return windows.normalize(operands[0], self.rule, self.source, self.result, result.dtype)


@dataclass(frozen=True)
class Map(Kernel):
    """An element-wise expression in float32, which may reduce along one `axis`.

    Operands have the result's rank, and axes of size 1 broadcast. A reduction keeps its axis with
    size 1. Each operand is converted on the way in, as `(x - zero_point) * multiplier` by its
    entry in `sources`, if there are any. The result is multiplied by `result.multiplier`, and
    rounded around its zero point. Those multipliers are float32.
    """

    mnemonic = "map"
    body: Expression
    axis: int | None = None
    sources: tuple[Rescale, ...] = ()
    result: Rescale = Rescale()

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        rank = len(result.shape)
        require(operands and self.body, "expected an operand and a term")
        require(all(len(x.shape) == rank for x in operands), "operands need the result's rank")
        require(len(self.sources) in (0, len(operands)), "expected one source for each operand")
        reduces = any(term.primitive in expressions.REDUCTIONS for term in self.body)
        require(
            self.axis in (range(rank) if reduces else [None]),
            "a reduction, and only a reduction, needs an axis of the result",
        )
        shapes: list[tuple[int, ...]] = []
        for position, term in enumerate(self.body):
            leaf = term.primitive in (Primitive.INPUT, Primitive.CONSTANT)
            arity = 0 if leaf else 2 if term.primitive in expressions.BINARY else 1
            require(
                len(term.operands) == arity and all(0 <= k < position for k in term.operands),
                f"term {position} needs {arity} earlier terms",
            )
            if term.primitive is Primitive.INPUT:
                require(0 <= term.value < len(operands), f"term {position} names no operand")
                shapes.append(operands[int(term.value)].shape)
                continue
            sizes = [{shapes[k][axis] for k in term.operands} - {1} for axis in range(rank)]
            require(all(len(s) <= 1 for s in sizes), f"term {position} does not broadcast")
            reduced = self.axis if term.primitive in expressions.REDUCTIONS else None
            shapes.append(
                tuple(1 if a == reduced else max(s, default=1) for a, s in enumerate(sizes))
            )
        require(shapes[-1] == result.shape, f"the last term has the shape {list(shapes[-1])}")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        inputs = [x.astype(np.float32, copy=False) for x in operands]
        with np.errstate(all="ignore"):
            for index, source in enumerate(self.sources):
                inputs[index] = (inputs[index] - source.zero_point) * np.float32(source.multiplier)
            values = expressions.evaluate(self.body, inputs, self.axis)
            scaled = values * np.float32(self.result.multiplier)
        return convert(scaled, result.dtype, self.result.zero_point)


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


@dataclass(frozen=True)
class Run:
    """Along one axis, `count` outputs from `at` take the inputs `start`, `start + step`, ...

    Each input is taken `repeat` times before the next.
    """

    at: int
    count: int
    start: int = 0
    step: int = 1
    repeat: int = 1

    def indices(self) -> Array:
        return self.start + self.step * (np.arange(self.count) // self.repeat)


@dataclass(frozen=True)
class Piece:
    """The part of a move's result that comes from one operand.

    Result axis `a` walks the operand's axis `axes[a]` as `runs[a]` say. The piece is every
    combination of one position from each axis.
    """

    operand: int
    axes: tuple[int, ...]
    runs: tuple[tuple[Run, ...], ...]

    def positions(self, axis: int) -> tuple[Array, Array]:
        """Result positions along `axis`, and the operand positions that they take."""
        runs = self.runs[axis]
        return (
            np.concatenate([np.arange(run.at, run.at + run.count) for run in runs]),
            np.concatenate([run.indices() for run in runs]),
        )


@dataclass(frozen=True)
class Move(Kernel):
    """Rearranges values: transposes, slices, joins, pads, gathers, repeats and layout changes.

    Pieces do not overlap. What they leave uncovered is `fill`, a stored value rather than a real
    one. Operands have the result's rank and element type.
    """

    mnemonic = "move"
    pieces: tuple[Piece, ...]
    fill: float = 0.0

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        rank = len(result.shape)
        require(
            all((len(x.shape), x.dtype) == (rank, result.dtype) for x in operands),
            "operands need the result's rank and element type",
        )
        require(
            operands and {piece.operand for piece in self.pieces} == set(range(len(operands))),
            "each piece names an operand, and each operand has a piece",
        )
        for piece in self.pieces:
            require(
                sorted(piece.axes) == list(range(rank)) and len(piece.runs) == rank,
                "a piece needs a permutation of the axes, and runs for each",
            )
            for size, axis, runs in zip(result.shape, piece.axes, piece.runs, strict=True):
                require(runs and all(min(r.count, r.repeat) >= 1 for r in runs), "a run is empty")
                for run in runs:
                    ends = (run.start, run.start + run.step * ((run.count - 1) // run.repeat))
                    require(
                        0 <= min(ends) <= max(ends) < operands[piece.operand].shape[axis]
                        and 0 <= run.at <= size - run.count,
                        "a run is out of bounds",
                    )

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        moved = np.full(result.shape, self.fill, result.dtype.numpy)
        for piece in self.pieces:
            values = operands[piece.operand].transpose(piece.axes)
            places: list[Array] = []
            for axis in range(values.ndim):
                at, taken = piece.positions(axis)
                places.append(at)
                if not np.array_equal(
                    taken, range(operands[piece.operand].shape[piece.axes[axis]])
                ):
                    values = values.take(taken, axis)
            spans = tuple(slice(at[0], at[-1] + 1) for at in places)
            solid = all((np.diff(at) == 1).all() for at in places)
            moved[spans if solid else np.ix_(*places)] = values
        return moved


@dataclass(frozen=True)
class Reshape(Kernel):
    """The same values in the same order, under the result's shape."""

    mnemonic = "reshape"

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        require(
            [(x.size, x.dtype) for x in operands] == [(result.size, result.dtype)],
            "the size and element type must not change",
        )

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return operands[0].reshape(result.shape)
