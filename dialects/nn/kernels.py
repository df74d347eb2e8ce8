"""What each `nn` op computes: its parameters, its rules and its meaning, as a plain value.

A kernel holds its own weights, and every integer parameter that the hardware will use, so
`evaluate` needs nothing from its operands' types. The `tile` dialect runs the same kernels on
parts of tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.utils.exceptions import VerifyException

from ..arithmetic import Array, DType
from ..windows import Window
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


def check_feature_maps(x: Tensor, result: Tensor, window: Window) -> None:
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
