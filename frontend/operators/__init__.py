"""The importers of ONNX operators. Loading a module registers those in it."""

from . import (
    convolution,
    einsum,
    elementwise,
    logic,
    matrices,
    movement,
    normalization,
    pooling,
    qlinear,
    quantized,
    recurrent,
    reductions,
    resize,
    scatter,
)

__all__ = [
    "convolution",
    "einsum",
    "elementwise",
    "logic",
    "matrices",
    "movement",
    "normalization",
    "pooling",
    "qlinear",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "scatter",
]
