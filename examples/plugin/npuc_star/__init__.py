"""Adds the ONNX operator com.example.StarRelu to npuc. Importing this registers it."""

from xdsl.universe import Universe

from . import lowering as lowering
from . import onnx_operator as onnx_operator
from .dialect import STAR

UNIVERSE = Universe(all_dialects={STAR.name: lambda: STAR})
