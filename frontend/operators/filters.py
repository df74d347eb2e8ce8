"""Constant weights, on their way into an `nn.conv`."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.nn.base import frozen
from ...dialects.windows import Window
from ...errors import Error
from ..values import Value, apply


@dataclass(frozen=True)
class Filters:
    """`weights` is `[output channels, rows, columns, depth]`, and `bias` is in real units.

    With `scales`, the weights are a pre-quantized model's own integers, less their zero point.
    """

    weights: Array
    bias: Array | None = None
    scales: Array | None = None

    @staticmethod
    def of(weights: Value, bias: Array | None, gain: float = 1) -> "Filters":
        real = np.ascontiguousarray(weights.array, np.float32)
        if bias is not None and bias.shape != real.shape[:1]:
            raise Error(f"its bias needs {len(real)} values, but has the shape {list(bias.shape)}")
        if not np.isfinite(real).all() or (bias is not None and not np.isfinite(bias).all()):
            raise Error("its weights or bias hold NaN or infinity")
        if weights.steps is not None:
            steps = weights.steps[:, :1, :1, :1]
            is_even = not any(weights.steps.strides[1:]) or (weights.steps == steps).all()
            if gain > 0 and (steps > 0).all() and is_even:
                codes = real / steps
                return Filters(
                    np.rint(codes, out=codes), bias, steps.reshape(-1) * np.float32(gain)
                )
        return Filters(real if gain == 1 else real * np.float32(gain), bias)

    def shared(self) -> "Filters":
        """The same, in memory that all their convolutions will hold together."""
        return replace(self, weights=frozen(self.weights))

    def convolve(
        self, x: Value, window: Window, size: tuple[int, ...], groups: int = 1, macs: int = -1
    ) -> Value:
        """The convolution of NHWC `x`, with `size` rows and columns. It counts its own `macs`."""
        if self.weights.shape[3] * groups != x.shape[3] or len(self.weights) % groups:
            raise Error(f"its weights do not suit {x.shape[3]} input channels in {groups} groups")
        bias = self.bias
        if bias is not None:
            bias = (bias if self.scales is None else bias / self.scales).astype(np.float32)
        kernel = nn.Conv(
            weights=frozen(self.weights),
            bias=bias,
            multipliers=self.scales,
            window=window,
            groups=groups,
        )
        macs = x.shape[0] * prod(size) * self.weights.size if macs < 0 else macs
        return apply(kernel, [x], (x.shape[0], *size, len(self.weights)), macs=macs)
