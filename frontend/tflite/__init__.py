"""TFLite in. Each operator is spelled in ONNX nodes, so both formats share every later rule."""

from . import layers as layers
from . import moves as moves
from . import numbers as numbers
from .model import as_onnx

__all__ = ["as_onnx"]
