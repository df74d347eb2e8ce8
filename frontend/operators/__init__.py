"""The importers of ONNX operators. Loading a module registers those in it."""

from . import (
    blocks,
    convolution,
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
