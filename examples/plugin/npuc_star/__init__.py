"""Adds the ONNX operator com.example.StarRelu to npuc."""

from xdsl.universe import Universe

from .dialect import STAR
from .lowering import LowerStar

UNIVERSE = Universe(
    all_dialects={STAR.name: lambda: STAR}, all_passes={LowerStar.name: lambda: LowerStar}
)
