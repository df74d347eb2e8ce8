"""Lowers quantized `nn` to the built-in operators of TFLite."""

from .graph import FIXED
from .lower import lower, require_no_host
from .patterns import TO_TFLITE

__all__ = ["FIXED", "TO_TFLITE", "lower", "require_no_host"]
