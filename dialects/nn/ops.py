"""The `nn` ops that have no weights."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsolatedFromAbove

from ..arithmetic import DType, Rescale, multiplier, to_float32
from ..records import RecordAttr
from ..syntax import INTEGER, INTEGERS, NUMBER, integer, integers, number, plain
from ..windows import Normalization, PoolKind
from .base import KernelOp, constant, derived, parameter
from .body import expression_of, inputs_of, region_of, state_of
from .elementwise import Lookup, Map
from .movement import Move, Piece, Reshape, Stack
from .pooling import Lrn, Pool
from .product_ops import ONES, ZEROS, window_of, window_properties
from .tensors import QuantizationAttr, Tensor, require


@irdl_attr_definition
class PoolKindAttr(RecordAttr[PoolKind]):
    name = "nn.pool_kind"
    record_type = PoolKind


@irdl_attr_definition
class PiecesAttr(RecordAttr[tuple[Piece, ...]]):
    name = "nn.pieces"
    record_type = tuple[Piece, ...]


def _in_float32(rescale: Rescale) -> Rescale:
    return Rescale(to_float32(rescale.multiplier), rescale.zero_point)


def _inverse(rescale: Rescale) -> Rescale:
    require(rescale.multiplier, "a result cannot be multiplied by 0")
    return Rescale(1 / rescale.multiplier, rescale.zero_point)


class _InFloat32(KernelOp):
    """Base of the ops that convert their inputs to real values, and their result from them."""

    def conversions(self) -> list[Rescale]:
        *sources, result = self.rescales()
        return list(map(_in_float32, (*sources, _inverse(result))))

    def converting(self, *wanted: Rescale) -> Self:
        if any(x != Rescale() for x in (*wanted, *self.rescales())):
            rounded = list(map(_in_float32, wanted))
            self.adjust([*wanted[:-1], _inverse(wanted[-1])], lambda: self.conversions() == rounded)
        return self

    def verify_(self) -> None:
        super().verify_()
        layouts = {Tensor.of(value).layout for value in (*self.inputs, self.result)}
        require(len(layouts - {None}) < 2, "inputs need the result's layout; transpose them first")


@irdl_op_definition
class MapOp(_InFloat32):
    """An element-wise function, which may reduce along one `axis`.

    The body takes the real value of each source, rounded to its argument's type, and yields the
    real value of the result. Sources have the result's rank, and axes of size 1 broadcast.
    `nn.reduce` keeps its axis with size 1. `arith` and `math` ops compute in f32, and `nn.apply`
    in any type.
    """

    name = "nn.map"
    sources = var_operand_def(TensorType)
    axis = opt_prop_def(INTEGER)
    body = region_def("single_block")

    traits = traits_def(IsolatedFromAbove())

    KERNEL: ClassVar = Map

    def state(self) -> object:
        return super().state(), state_of(self.regions[0].block)

    @derived
    def kernel(self) -> Map:
        block, (*sources, result) = self.body.block, self.conversions()
        require(inputs_of(block) == len(sources), "the body needs an argument for each source")
        converts = any(source != Rescale() for source in sources)
        return Map(expression_of(block), plain(self.axis), tuple(sources) * converts, result)

    @classmethod
    def from_kernel(cls, kernel: Map, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        axis = None if kernel.axis is None else integer(kernel.axis)
        op = cls.of(
            inputs, result=result.type, regions=[region_of(kernel.body, len(inputs))], axis=axis
        )
        return op.converting(*(kernel.sources or [Rescale()] * len(inputs)), kernel.result)


@irdl_op_definition
class LrnOp(_InFloat32):
    """`x / (bias + alpha / size * Σx²) ** beta`, summed over `size` neighbouring channels."""

    name = "nn.lrn"
    input = operand_def(TensorType)
    size = prop_def(INTEGER)
    alpha = prop_def(NUMBER)
    beta = prop_def(NUMBER)
    bias = prop_def(NUMBER)

    KERNEL: ClassVar = Lrn

    @derived
    def kernel(self) -> Lrn:
        rule = Normalization(*map(plain, (self.size, self.alpha, self.beta, self.bias)))
        return Lrn(rule, *self.conversions())

    @classmethod
    def from_kernel(cls, kernel: Lrn, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        rule = kernel.rule
        alpha, beta, bias = map(number, (rule.alpha, rule.beta, rule.bias))
        op = cls.of(
            inputs, result=result.type, size=integer(rule.size), alpha=alpha, beta=beta, bias=bias
        )
        return op.converting(kernel.source, kernel.result)


@irdl_op_definition
class PoolOp(KernelOp):
    """The `max`, `sum` or `mean` of each window, in NHWC. Padding counts for nothing."""

    name = "nn.pool"
    input = operand_def(TensorType)
    kind = prop_def(PoolKindAttr)
    window = prop_def(INTEGERS)
    stride = prop_def(INTEGERS, default_value=ONES)
    dilation = prop_def(INTEGERS, default_value=ONES)
    pad = prop_def(INTEGERS, default_value=ZEROS)

    KERNEL: ClassVar = Pool

    @derived
    def kernel(self) -> Pool:
        source, result = self.rescales()
        ratio = source.multiplier / result.multiplier
        rescale = Rescale(
            ratio if self.tensor.dtype is DType.F32 else multiplier(ratio), source.zero_point
        )
        window = window_of(plain(self.window), self.stride, self.dilation, self.pad)
        return Pool(self.kind.data, window, rescale, result.zero_point)

    @classmethod
    def from_kernel(cls, kernel: Pool, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        properties = window_properties(kernel.window)
        properties["window"] = integers(*kernel.window.kernel)
        op = cls.of(inputs, result=result.type, kind=PoolKindAttr(kernel.kind), **properties)
        scale, wanted = result.rescale.multiplier, kernel.rescale
        seen = [
            Rescale(wanted.multiplier * scale, wanted.zero_point),
            Rescale(scale, kernel.zero_point),
        ]
        op.adjust(seen, lambda: op.kernel == kernel)
        return op


class OnCodes(KernelOp):
    """Base of the ops that never work out a real value."""

    def verify_(self) -> None:
        require(self.scaling is self.offsets is None, f"{self.name} takes no scaling or offsets")
        super().verify_()


@irdl_op_definition
class LookupOp(OnCodes):
    """Any function of one INT8 value: a table of 256 results, from -128 up.

    `domain` is the input's grid that the table was made for, and the table's type has the result's.
    """

    name = "nn.lookup"
    input = operand_def(TensorType)
    table = operand_def(TensorType)
    domain = opt_prop_def(QuantizationAttr)

    KERNEL: ClassVar = Lookup

    def state(self) -> object:
        return super().state(), getattr(self._operands[1].owner, "value", None)

    @property
    def input_positions(self) -> Sequence[int]:
        return (0,)

    @derived
    def kernel(self) -> Lookup:
        is_own = plain(self.domain) == Tensor.of(self.input).quantization
        require(is_own, "the table was made for another scale or zero point than the input has")
        return Lookup(parameter(self.table, "table", self.tensor.quantization))

    @classmethod
    def from_kernel(cls, kernel: Lookup, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        grid, table = Tensor.of(inputs[0]).quantization, constant(kernel.table, result.quantization)
        return cls.of(inputs, table, result=result.type, domain=grid and QuantizationAttr(grid))


@irdl_op_definition
class MoveOp(OnCodes):
    """Rearranges values: transposes, slices, joins, pads, gathers, repeats and layout changes.

    Its `pieces` do not overlap. What they leave uncovered is the real value `fill`.
    """

    name = "nn.move"
    sources = var_operand_def(TensorType)
    pieces = prop_def(PiecesAttr)
    fill = prop_def(NUMBER, default_value=number(0))

    KERNEL: ClassVar = Move

    @derived
    def kernel(self) -> Move:
        fill, result = plain(self.fill), self.tensor
        if result.dtype.is_integer:
            fill = float(result.rescale.to_stored(np.array([fill]), result.dtype)[0])
        return Move(self.pieces.data, fill)

    @classmethod
    def from_kernel(cls, kernel: Move, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        fill, rescale = kernel.fill, result.rescale
        if result.quantization and result.dtype is DType.I8:
            real = float(f"{(fill - rescale.zero_point) * rescale.multiplier:.6g}")
            fill = 0 if kernel.covers(result) else real
        return cls.of(
            inputs, result=result.type, pieces=PiecesAttr(kernel.pieces), fill=number(fill)
        )


@irdl_op_definition
class ReshapeOp(OnCodes):
    """The same values in the same order, under the result's shape."""

    name = "nn.reshape"
    input = operand_def(TensorType)

    KERNEL: ClassVar = Reshape

    @property
    def kernel(self) -> Reshape:
        return Reshape()

    @classmethod
    def from_kernel(cls, kernel: Reshape, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        return cls.of(inputs, result=result.type)


@irdl_op_definition
class StackOp(OnCodes):
    """The values of each operand after those of the last, under the result's shape.

    With `channels`, that holds within each pixel; otherwise it makes a segment's result. It is no
    layer: each operand is stored straight to its place in DRAM.
    """

    name = "nn.stack"
    parts = var_operand_def(TensorType)
    channels = opt_prop_def(UnitAttr)

    KERNEL: ClassVar = Stack

    def verify_(self) -> None:
        super().verify_()
        readers = (use.operation.name for use in self.result.uses)
        is_result = all(name == "func.return" for name in readers)
        require(self.channels or is_result, "only func.return may read it")

    @property
    def kernel(self) -> Stack:
        return Stack(bool(self.channels))

    @classmethod
    def from_kernel(cls, kernel: Stack, inputs: Sequence[SSAValue], result: Tensor) -> Self:
        return cls.of(inputs, result=result.type, channels=UnitAttr() if kernel.channels else None)
