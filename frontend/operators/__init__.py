"""The importers of ONNX operators. Loading a module registers those in it."""

from . import (
    convolution,
    einsum,
    elementwise,
    matrices,
    movement,
    normalization,
    pooling,
    qlinear,
    quantized,
    reductions,
    resize,
)

__all__ = [
    "convolution",
    "einsum",
    "elementwise",
    "matrices",
    "movement",
    "normalization",
    "pooling",
    "qlinear",
    "quantized",
    "reductions",
    "resize",
]
