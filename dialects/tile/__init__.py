"""The `tile` dialect: in what order tiles are copied and computed, in named memory spaces."""

from xdsl.ir import Dialect

from .buffers import BufferType
from .ops import OPS, DescriptionAttr, LayerOp

TILE = Dialect(
    "tile",
    [LayerOp, *OPS.values()],
    [BufferType, DescriptionAttr, *(op.ATTRIBUTE for op in OPS.values())],
)
