"""The `nn` dialect: what is computed, as a few hardware-sized operations on tensors."""

from xdsl.ir import Dialect

from ..calibration import CalibrationAttr
from ..module import ManifestAttr
from . import moves
from .elementwise import Lookup, Map
from .kernels import Constant, Kernel
from .movement import Move, Piece, Reshape, Run
from .ops import KERNEL_OPS, KernelOp, Origin, OriginAttr, build, define_op, parse_value
from .pooling import Lrn, Pool
from .products import Conv, MatMul, Product
from .tensors import FormatAttr, Layout, Quantization, Shape, Tensor

NN = Dialect(
    "nn",
    list(KERNEL_OPS),
    [CalibrationAttr, FormatAttr, ManifestAttr, OriginAttr, *(op.ATTRIBUTE for op in KERNEL_OPS)],
)

__all__ = [
    "NN",
    "Constant",
    "Conv",
    "Kernel",
    "KernelOp",
    "Layout",
    "Lookup",
    "Lrn",
    "Map",
    "MatMul",
    "Move",
    "Origin",
    "OriginAttr",
    "Piece",
    "Pool",
    "Product",
    "Quantization",
    "Reshape",
    "Run",
    "Shape",
    "Tensor",
    "build",
    "define_op",
    "moves",
    "parse_value",
]
