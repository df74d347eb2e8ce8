"""Compiles ONNX models for edge NPUs, and runs them on a cycle-counting simulator."""

from .errors import Error

__all__ = ["Error"]
