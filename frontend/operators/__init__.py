"""The importers of ONNX operators. Loading a module registers those in it."""

from . import (
    blocks,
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
    "blocks",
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
