"""ONNX to the `nn` dialect. The names beside `import_model` are what a plug-in's importer needs."""

from . import operators as operators
from .formulas import compute
from .importer import import_model
from .node import Node
from .registry import operator
from .values import Value, apply

__all__ = ["Node", "Value", "apply", "compute", "import_model", "operator"]
