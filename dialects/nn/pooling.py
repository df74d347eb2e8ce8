"""The kernels that combine neighbouring values without weights."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import windows
from ..arithmetic import Array, Rescale
from ..windows import Normalization, PoolKind, Window
from .kernels import Kernel, check_feature_maps
from .tensors import Tensor, require


@dataclass(frozen=True)
class Pool(Kernel):
    """Pooling in NHWC: of the input less `rescale.zero_point`, times `rescale.multiplier`."""

    mnemonic = "pool"
    kind: PoolKind
    window: Window
    rescale: Rescale = Rescale()
    zero_point: int = 0

    def check(self, operands: Sequence[Tensor], result: Tensor) -> None:
        check_feature_maps(operands[0], result, self.window)
        require(operands[0].shape[3] == result.shape[3], "the channels must not change")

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
