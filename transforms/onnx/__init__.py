"""Lowers quantized `nn` to standard ONNX operators between QuantizeLinear and DequantizeLinear."""

from .lower import lower
from .patterns import TO_ONNX

__all__ = ["TO_ONNX", "lower"]
