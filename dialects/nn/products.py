"""The kernels of the MAC array: sums of products, and their way through write-back."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .. import windows
from ..arithmetic import Array, DType, WriteBack, write_back
from ..windows import Window
from .kernels import Kernel, check_feature_maps
from .tensors import Shape, Tensor, require

FEW_CHANNELS, MANY_ROWS = 128, 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Kernel):
    """Sums of products that leave through the write-back path.

    `bias` (i32 or f32) and `multipliers` have one value for each output channel. With
    `write_back.residual`, the last operand is the residual. `table` has 256 INT8 entries, for codes
    of `table_scale`.
    """

    bias: Array | None = None
    multipliers: Array | None = None
    write_back: WriteBack = WriteBack()
    table: Array | None = None
    table_scale: float = 1.0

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
        require(
            result.dtype is DType.I8 or not (steps.rounded or steps.zero_point),
            "only an INT8 result has a rounding or a zero point",
        )
        require(steps.clamp[0] <= steps.clamp[1], "a clamp goes from low to high")
        if steps.residual:
            self.check_residual(operands[-1].shape, result.shape)
        bias, scales = self.parameters(result.shape[-1], operands[0].dtype)
        require(
            bias.shape == scales.shape == result.shape[-1:],
            "bias and multipliers need one value for each output channel",
        )
        require(
            DType.of(bias) is (DType.I32 if operands[0].dtype.is_integer else DType.F32),
            "the bias must have the type of the sums",
        )
        if self.table is not None:
            require(
                self.table.shape == (256,) and DType.of(self.table) is result.dtype is DType.I8,
                "a table has 256 INT8 entries and gives an INT8 result",
            )
            require(steps.clamp == WriteBack().clamp, "a table takes the place of the clamp")

    def check_residual(self, residual: Shape, result: Shape) -> None:
        require(residual == result, "the residual must have the result's shape")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        bias, scales = self.parameters(result.shape[-1], DType.of(operands[0]))
        residual = operands[-1] if self.write_back.residual else None
        sums = self.sums(operands, result)
        is_narrow = 1 < len(bias) < FEW_CHANNELS and result.size > MANY_ROWS * result.shape[
            2
        ] * len(bias)
        if is_narrow and (residual is None or residual.shape == result.shape):
            # NumPy broadcasts over few channels slowly, so a whole row counts as one pixel.
            bias, scales = (np.tile(x, result.shape[2]) for x in (bias, scales))
            sums = sums.reshape(-1, len(bias))
            residual = None if residual is None else residual.reshape(sums.shape)
        values = write_back(sums, bias, scales, self.write_back, result.dtype, residual, self.table)
        return values.reshape(result.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Product):
    """A 2-D convolution in NHWC. A product with a constant matrix is one with a 1 x 1 kernel.

    `weights` is `[output channels, kernel rows, kernel columns, input channels / groups]`, of the
    operand's type, or i16 where centred weights exceed INT8. The sums are of stored values:
    `pad_value` is the input's zero point, and the bias makes up for it.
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
        check_feature_maps(x, result, self.window)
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

    def sums(self, operands: Sequence[Array], result: Tensor) -> Array:
        x, geometry = operands[0], (self.window, (result.shape[1], result.shape[2]), self.pad_value)
        weights = self.weights
        if self.is_depthwise:
            return windows.convolve_depthwise(x, weights[..., 0].transpose(1, 2, 0), *geometry)

        def convolve(part: Array, w: Array) -> Array:
            if w.dtype != np.int16:
                return windows.convolve(part, w, *geometry)
            low = w.astype(np.int8)  # each byte on its own is exact in float32
            high = (w.astype(np.int32) - low) >> 8
            return 256 * windows.convolve(part, high, *geometry) + convolve(part, low)

        parts = np.split(x, self.groups, -1)
        groups = list(map(convolve, parts, np.split(weights, self.groups)))
        return np.concatenate(groups, -1) if self.groups > 1 else np.asarray(groups[0])


def by_head(factor: Shape, result: Shape) -> Shape:
    """The shape `[N, H, M, K]` of a matrix product's factor, even if its heads lie side by side."""
    samples, heads = result[:2]
    is_packed = factor[:2] in ((samples, 1), (1, samples)) and factor[3] % heads == 0
    return (samples, heads, factor[2], factor[3] // heads) if is_packed else factor


def _heads_apart(x: Array, result: Shape) -> Array:
    samples, heads, rows, depth = shape = by_head(x.shape, result)
    return x if x.shape == shape else x.reshape(samples, rows, heads, depth).swapaxes(1, 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Product):
    """The product of two activations: `[N, H, M, K]` and `[N, H, C, K]` give `[N, H, M, C]`.

    Each is taken less its entry in `zero_points`. Either may hold its heads side by side instead,
    as `[N, 1, M, H * K]` or `[1, N, M, H * K]`. Samples, heads and rows may share the residual.
    """

    mnemonic = "matmul"
    factors = 2
    zero_points: tuple[int, int] = (0, 0)

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        super().check(operands, result)
        rule = "operands must be [N, H, M, K] and [N, H, C, K]"
        require(all(len(x.shape) == 4 for x in (*operands, result)), rule)
        a, b = (by_head(x.shape, result.shape) for x in operands[:2])
        require((*a[:2], a[3]) == (*b[:2], b[3]), rule)
        require(result.shape == (*a[:3], b[2]), "the result must be [N, H, M, C]")
        require(operands[0].dtype is operands[1].dtype, "operands must have one element type")

    def check_residual(self, residual: Shape, result: Shape) -> None:
        require(
            residual[3:] == result[3:]
            and all(own in (1, size) for own, size in zip(residual, result, strict=True)),
            "the residual must be [N, H, M, C], with 1 for any of N, H and M that share it",
        )

    def sums(self, operands: Sequence[Array], result: Tensor) -> Array:
        operands = [_heads_apart(x, result.shape) for x in operands[:2]]
        if any(self.zero_points):  # float64 is exact here, and BLAS takes no integers
            a, b = (x - np.float64(z) for x, z in zip(operands, self.zero_points, strict=True))
            return (a @ b.swapaxes(-1, -2)).astype(np.int64).astype(np.int32)
        return windows.product(operands[0], operands[1])
