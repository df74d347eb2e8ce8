"""The ops that sum products: `nn.conv` and `nn.matmul`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf, isfinite, prod
from typing import Any, ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
)

from ..arithmetic import Array, DType, Rescale, WriteBack, multipliers
from ..locations import Origin
from ..syntax import INTEGER, INTEGERS, NUMBERS, SEGMENT_SIZES, integer, integers, numbers, plain
from ..windows import Window
from .base import ConstantOp, KernelOp, constant, derived, parameter
from .constraints import constraints_of
from .products import Conv, MatMul, Product
from .tensors import Quantization, QuantizationAttr, Tensor, require

ONES, ZEROS = integers(1, 1), integers(0, 0)


def window_of(kernel: Sequence[int], *properties: Attribute) -> Window:
    """`properties` are the stride, the dilation and the padding."""
    pairs: list[Any] = [tuple(kernel), *map(plain, properties)]
    require(all(len(pair) == 2 for pair in pairs), "a window has rows and columns")
    return Window(*pairs)


def window_properties(window: Window) -> dict[str, Any]:
    return {name: integers(*getattr(window, name)) for name in ("stride", "dilation", "pad")}


def _grid(attribute: QuantizationAttr | None) -> Rescale | None:
    if attribute:
        Tensor((), DType.I8, None, attribute.data).check()
    return attribute and Rescale(attribute.data.scale, attribute.data.zero_point)


def _unit(factors: Sequence[Rescale]) -> float:
    """What 1 in a sum of their products is worth."""
    return prod(factor.multiplier for factor in factors)


@lru_cache(maxsize=256)
def _input_positions(kind: type[Product], counts: tuple[int, ...]) -> tuple[int, ...]:
    """The factors and any residual, given how many values each operand has."""
    *before, residual, _ = counts
    return (*range(kind.factors), *[sum(before)] * residual)


class ProductOp(KernelOp):
    """Base of the products. With `s` for the scales of the factors that are inputs, the result is

        clamp((sum + bias) * s * scales + residual)

    `bias` counts in units of the sum; it and `scales` have a value for each output channel.
    `rounding` is a grid that the product is rounded to before the residual joins it. A `table`
    takes the place of the clamp: it maps the codes of the grid `domain` to those of the result.
    `macs` are the nominal multiply-accumulates, where the model's differ from the op's.
    """

    clamp = prop_def(NUMBERS, default_value=numbers(-inf, inf))
    rounding = opt_prop_def(QuantizationAttr)
    domain = opt_prop_def(QuantizationAttr)
    macs = opt_prop_def(INTEGER)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def state(self) -> object:
        owners = [value.owner for value in self._operands]
        return super().state(), [type(x) is ConstantOp and x.properties["value"] for x in owners]

    @property
    def input_positions(self) -> Sequence[int]:
        return _input_positions(self.KERNEL, plain(self.properties[SEGMENT_SIZES]))

    def verify_(self) -> None:
        super().verify_()
        allowed = constraints_of(self)
        for role in ("residual", "table"):
            is_allowed = getattr(allowed, role) or not getattr(self, role)
            require(is_allowed, f"a product of the {allowed.backend} back end takes no {role}")

    def _own_macs(self) -> int:
        raise NotImplementedError

    @property
    def origin(self) -> Origin:
        return Origin.at(self.location, plain(self.macs, self._own_macs()))

    @origin.setter
    def origin(self, origin: Origin) -> None:
        self.location = origin.location
        self.macs = (
            None if origin.macs == self._own_macs() or origin == Origin() else integer(origin.macs)
        )

    def _product_fields(self, factors: int) -> dict[str, Any]:
        """Those of the kernel. Integer sums are scaled in fixed point."""
        bias, scales, table = (getattr(self, role) for role in ("bias", "scales", "table"))
        rescales, result = self.rescales(), self.tensor
        require(len(result.shape) == 4, "operand and result must have rank 4")
        require(bool(table) == bool(self.domain), "a table needs a domain, and only a table")
        last, rounding = _grid(self.domain) or rescales[-1], _grid(self.rounding)
        require(not table or rescales[-1] == result.rescale, "a table's result has no scaling")

        def fixed(real: Any) -> Array:
            return np.asarray(real, np.float32) if result.dtype is DType.F32 else multipliers(real)

        def onto_last(grid: Rescale) -> Rescale:
            return Rescale(float(fixed(grid.multiplier / last.multiplier)), grid.zero_point)

        unit = np.divide(_unit(rescales[:factors]), (rounding or last).multiplier)
        own = parameter(scales, "scales") if scales else np.ones(result.shape[-1:])
        limits = np.array(plain(self.clamp)) / last.multiplier
        require(limits.shape == (2,), "a clamp has two limits")
        low, high = (
            np.rint(limits) + last.zero_point if result.dtype.is_integer else limits
        ).tolist()
        residual = onto_last(rescales[factors]) if rescales[factors:-1] else None
        return {
            "bias": bias and parameter(bias, "bias"),
            "multipliers": fixed(own.astype(np.float64) * unit) if scales or unit != 1 else None,
            "write_back": WriteBack(
                rounding and onto_last(rounding), residual, last.zero_point, (low, high)
            ),
            "table": table and parameter(table, "table", result.quantization),
            "table_scale": last.multiplier if table else 1.0,
        }

    @classmethod
    def _from_product(
        cls,
        kernel: Product,
        factors: Sequence[SSAValue],
        zero_points: Sequence[int],
        inputs: Sequence[SSAValue],
        result: Tensor,
        **properties: Any,
    ) -> Self:
        steps, own = kernel.write_back, [Tensor.of(value).rescale for value in inputs]
        last = first = result.rescale.multiplier
        if kernel.table is not None:
            domain = Quantization(kernel.table_scale, steps.zero_point)
            properties["domain"], last = QuantizationAttr(domain), domain.scale
            first = last
        if steps.rounded:
            rounding = Quantization(steps.rounded.multiplier * last, steps.rounded.zero_point)
            properties["rounding"], first = QuantizationAttr(rounding), rounding.scale
        unit = np.divide(_unit(own[: kernel.factors]), first)
        scales = None
        if kernel.multipliers is not None or unit != 1:
            wanted = kernel.parameters(result.shape[-1], DType.F32)[1].astype(np.float64)
            scales = constant((wanted / unit).astype(np.float32))
        limits = [(limit - steps.zero_point) * last for limit in steps.clamp]
        if result.dtype.is_integer:
            limits = [float(f"{limit:.6g}") if isfinite(limit) else limit for limit in limits]
        op = cls.of(
            *factors,
            None if kernel.bias is None else constant(kernel.bias),
            scales,
            inputs[kernel.factors :],
            None if kernel.table is None else constant(kernel.table, result.quantization),
            result=result.type,
            clamp=numbers(*limits),
            **properties,
        )
        seen = [Rescale(x.multiplier, zero) for x, zero in zip(own, zero_points, strict=False)]
        if steps.residual:
            seen.append(Rescale(steps.residual.multiplier * last, steps.residual.zero_point))
        zero = steps.zero_point if kernel.table is None else result.rescale.zero_point
        seen.append(Rescale(result.rescale.multiplier, zero))
        op.adjust(
            seen,
            lambda: op._product_fields(kernel.factors)["write_back"].residual == steps.residual,
        )
        return op


def _shifted(bias: Array | None, weights: Array, zero_point: int) -> Array | None:
    """The bias that gives the same sums from an input that is lower by `zero_point`."""
    if not zero_point or weights.dtype.kind != "i":
        return bias
    require(
        bias is None or (bias.shape, bias.dtype) == (weights.shape[:1], np.int32),
        "the bias needs an i32 for each filter",
    )
    share = zero_point * weights.reshape(len(weights), -1).sum(1, np.int32)
    shifted = share if bias is None else bias + share
    return shifted if shifted.any() else None


@irdl_op_definition
class ConvOp(ProductOp):
    """A 2-D convolution in NHWC. A product with a constant matrix is one with a 1 x 1 kernel.

    `weights` is `[output channels, kernel rows, kernel columns, input channels / groups]`, of the
    input's type, or i16 where centred weights exceed INT8. `pad` is the padding before the first
    row and column; that after the last follows from the result's shape.
    """

    name = "nn.conv"
    input = operand_def(TensorType)
    weights = operand_def(TensorType)
    bias = opt_operand_def(TensorType)
    scales = opt_operand_def(TensorType)
    residual = opt_operand_def(TensorType)
    table = opt_operand_def(TensorType)
    stride = prop_def(INTEGERS, default_value=ONES)
    dilation = prop_def(INTEGERS, default_value=ONES)
    pad = prop_def(INTEGERS, default_value=ZEROS)
    groups = prop_def(INTEGER, default_value=integer(1))

    KERNEL: ClassVar = Conv

    @derived
    def kernel(self) -> Conv:
        weights, zero_point = parameter(self.weights, "weights"), self.rescales()[0].zero_point
        require(weights.ndim == 4, "weights must have rank 4")
        fields = self._product_fields(1)
        fields["bias"] = _shifted(fields["bias"], weights, -zero_point)
        window = window_of(weights.shape[1:3], self.stride, self.dilation, self.pad)
        return Conv(
            weights=weights,
            window=window,
            groups=plain(self.groups),
            pad_value=zero_point,
            **fields,
        )

    def _own_macs(self) -> int:
        _, weights, *_ = self._operands
        return self.tensor.size * prod(Tensor.of(weights).shape[1:])

    @classmethod
    def from_kernel(cls, kernel: Conv, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        return cls._from_product(
            replace(kernel, bias=_shifted(kernel.bias, kernel.weights, kernel.pad_value)),
            [inputs[0], constant(kernel.weights)],
            [kernel.pad_value],
            inputs,
            result,
            groups=integer(kernel.groups),
            **window_properties(kernel.window),
        )


@irdl_op_definition
class MatMulOp(ProductOp):
    """The product of two activations: `[N, H, M, K]` and `[N, H, C, K]` give `[N, H, M, C]`.

    Either may hold its heads side by side instead, as `[N, 1, M, H * K]` or `[1, N, M, H * K]`.
    """

    name = "nn.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    bias = opt_operand_def(TensorType)
    scales = opt_operand_def(TensorType)
    residual = opt_operand_def(TensorType)
    table = opt_operand_def(TensorType)

    KERNEL: ClassVar = MatMul

    @derived
    def kernel(self) -> MatMul:
        lhs, rhs, *_ = self.rescales()
        return MatMul(zero_points=(lhs.zero_point, rhs.zero_point), **self._product_fields(2))

    def _own_macs(self) -> int:
        return Tensor.of(self._operands[0]).size * (1, *self.tensor.shape)[-1]

    @classmethod
    def from_kernel(cls, kernel: MatMul, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        return cls._from_product(kernel, inputs[:2], kernel.zero_points, inputs, result)
