"""What each `nn` op computes: its parameters, its rules and its meaning, as a plain value.

An op derives its kernel from its operands, properties and types. The kernel holds the weights, and
works on stored values, so `evaluate` needs no scales from types. Passes, the planner and the
interpreters all do their arithmetic on kernels.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..arithmetic import Array, DType
from ..syntax import Nominal
from ..windows import Window
from .tensors import Layout, Tensor, require


class Kernel(metaclass=Nominal):
    """Base of the frozen dataclasses that say what `nn` ops compute."""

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
        found = (self.value.shape, DType.of(self.value))
        require(found == (result.shape, result.dtype), "the value must have the result's type")

    def evaluate(self, operands: Sequence[Array], result: Tensor) -> Array:
        return self.value
