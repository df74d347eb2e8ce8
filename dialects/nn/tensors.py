"""Tensor types, whose encoding attribute gives the layout and the quantization."""

from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from math import inf, prod
from typing import Any, cast

import numpy as np
from xdsl.dialects import builtin
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from ..arithmetic import DType, Rescale, to_float32
from ..records import RecordAttr, format_float, parse_record

Shape = tuple[int, ...]

MAX_VALUES = 1 << 32
_AS_STORED = Rescale()


def require(condition: object, rule: str) -> None:
    if not condition:
        raise VerifyException(rule)


class Layout(StrEnum):
    """What the axes mean. A shape is always listed in the order that it is stored in."""

    NCHW = "NCHW"
    NHWC = "NHWC"
    NC1HWC0 = "NC1HWC0"


@dataclass(frozen=True)
class Quantization:
    """The real value of a code `q` is `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", to_float32(self.scale))

    def __str__(self) -> str:
        """With no more digits than float32 needs."""
        zero_point = f", zero_point = {self.zero_point}" if self.zero_point else ""
        return f"<scale = {format_float(np.float32(self.scale))}{zero_point}>"

    @classmethod
    def parse(cls, parser: AttrParser) -> "Quantization":
        return parse_record(parser, cls)


@irdl_attr_definition
class QuantizationAttr(RecordAttr[Quantization]):
    name = "nn.quantization"
    record_type = Quantization


@dataclass(frozen=True)
class Format:
    layout: Layout | None = None
    quantization: Quantization | None = None


@irdl_attr_definition
class FormatAttr(RecordAttr[Format]):
    """The encoding of a tensor type."""

    name = "nn.format"
    record_type = Format


ELEMENT_TYPES: dict[DType, Attribute] = {
    DType.I8: builtin.i8,
    DType.F16: builtin.f16,
    DType.I16: builtin.i16,
    DType.I32: builtin.i32,
    DType.F32: builtin.f32,
}


@dataclass(frozen=True)
class Tensor:
    """A tensor type as a plain value."""

    shape: Shape
    dtype: DType = DType.F32
    layout: Layout | None = None
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def rescale(self) -> Rescale:
        """From a stored value to the real one."""
        grid = self.quantization if self.dtype.is_integer else None
        return Rescale(grid.scale, grid.zero_point) if grid else _AS_STORED

    def check(self) -> None:
        """In float32, a quantization says that the values are rounded to that grid."""
        require(min(self.shape, default=1) > 0, "a tensor's sizes must be known, and positive")
        require(self.size <= MAX_VALUES, f"a tensor has at most {MAX_VALUES:,} values")
        require(
            self.layout in (None, Layout.NCHW, Layout.NHWC)
            and (not self.layout or len(self.shape) == 4),
            "a layout is NCHW or NHWC, and needs rank 4",
        )
        if grid := self.quantization:
            require(self.dtype is not DType.F16, "an f16 tensor holds real values, with no scale")
            require(
                0 < grid.scale < inf and -128 <= grid.zero_point <= 127,
                "a scale must be positive, and a zero point within INT8",
            )

    def with_shape(self, shape: Shape) -> "Tensor":
        """The type of these values once rearranged, when the layout no longer holds."""
        return Tensor(shape, self.dtype, None, self.quantization)

    @property
    def type(self) -> Attribute:
        return _tensor_type(self)

    @staticmethod
    def of(value: SSAValue | Attribute) -> "Tensor":
        # Passes ask all the time. Types are immutable but slow to hash, so each keeps its answer.
        found: Any = getattr(value, "_type", value)
        try:
            return found.nn_tensor
        except AttributeError:
            object.__setattr__(found, "nn_tensor", _read_type(found))
            return found.nn_tensor


@lru_cache(maxsize=1024)
def _tensor_type(tensor: Tensor) -> Attribute:
    encoding = Format(tensor.layout, tensor.quantization)
    attribute = builtin.NoneAttr() if encoding == Format() else FormatAttr(encoding)
    return builtin.TensorType(ELEMENT_TYPES[tensor.dtype], _sizes(tensor.shape), attribute)


@lru_cache(maxsize=1024)
def _sizes(shape: Shape) -> builtin.ArrayAttr[builtin.IntAttr]:
    return builtin.ArrayAttr(map(_size, shape))


@lru_cache(maxsize=1024)
def _size(size: int) -> builtin.IntAttr:
    return builtin.IntAttr(size)


def _read_type(found: Attribute) -> Tensor:
    if isinstance(found, builtin.TensorType):
        tensor = cast(builtin.TensorType[Attribute], found)
        encoding = tensor.encoding.data if isinstance(tensor.encoding, FormatAttr) else Format()
        for dtype, element in ELEMENT_TYPES.items():
            if element == tensor.element_type:
                return Tensor(tensor.get_shape(), dtype, encoding.layout, encoding.quantization)
    raise VerifyException("expected a tensor of i8, i16, i32, f16 or f32")
