"""The `nn` dialect: what is computed, as a few hardware-sized operations on tensors."""

from xdsl.ir import Dialect

from ..module import ManifestAttr
from .kernels import (
    Constant,
    Conv,
    Kernel,
    Lookup,
    Lrn,
    Map,
    MatMul,
    Move,
    Piece,
    Pool,
    Product,
    Reshape,
    Run,
)
from .ops import KERNEL_OPS, KernelOp, Origin, OriginAttr, build, define_op
from .tensors import FormatAttr, Layout, Quantization, Shape, Tensor

NN = Dialect(
    "nn",
    list(KERNEL_OPS),
    [FormatAttr, ManifestAttr, OriginAttr, *(op.ATTRIBUTE for op in KERNEL_OPS)],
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
]
