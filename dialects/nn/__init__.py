"""The `nn` dialect: what is computed, as a few operations on tensors."""

from typing import TYPE_CHECKING, Any, cast

from xdsl.ir import Dialect

from ..calibration import CalibrationAttr, Scheme
from ..locations import Origin
from ..module import ManifestAttr
from ..syntax import parse_value
from . import moves
from .base import (
    OPS,
    ConstantOp,
    Custom,
    FunctionOp,
    KernelOp,
    build,
    only_result,
    op_type,
    ops_for,
)
from .body_ops import ApplyOp, PrimitiveAttr, ReduceOp, TableAttr, YieldOp
from .constraints import Constraints, ConstraintsAttr, constraints_of
from .elementwise import Lookup, Map
from .folds import Folds
from .kernels import Constant, Kernel
from .movement import Move, Piece, Reshape, Run, Stack
from .ops import (
    LookupOp,
    LrnOp,
    MapOp,
    MoveOp,
    PiecesAttr,
    PoolKindAttr,
    PoolOp,
    ReshapeOp,
    StackOp,
)
from .pooling import Lrn, Pool
from .product_ops import ConvOp, MatMulOp, ProductOp
from .products import Conv, MatMul, Product
from .scans import SCAN_OPS, ScanInOp, ScanNextOp, Scanning, ScanningOp, ScanOutOp, ScanStateOp
from .tensors import FormatAttr, Layout, Quantization, QuantizationAttr, Shape, Tensor

MatmulOp = MatMulOp  # as the op's name spells it
Pointwise = Map | Lookup | Custom  # the kernels that work in any layout

for _op in (
    ConstantOp,
    ConvOp,
    MatMulOp,
    PoolOp,
    LrnOp,
    MapOp,
    LookupOp,
    MoveOp,
    ReshapeOp,
    StackOp,
):
    OPS[_op.KERNEL] = _op
    _op.traits.add_trait(Folds())
    cast(Any, _op).result = property(only_result)
OPS.update((op.KERNEL, op) for op in SCAN_OPS)

NN = Dialect(
    "nn",
    [*OPS.values(), ApplyOp, ReduceOp, YieldOp],
    [
        CalibrationAttr,
        ConstraintsAttr,
        FormatAttr,
        ManifestAttr,
        PiecesAttr,
        PoolKindAttr,
        PrimitiveAttr,
        QuantizationAttr,
        TableAttr,
    ],
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in ("KERNEL_OPS", "OriginAttr", "define_op"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .. import legacy

        return getattr(legacy, name)


__all__ = [
    "NN",
    "Constant",
    "ConstantOp",
    "Constraints",
    "Conv",
    "ConvOp",
    "Custom",
    "FunctionOp",
    "Kernel",
    "KernelOp",
    "Layout",
    "Lookup",
    "LookupOp",
    "Lrn",
    "LrnOp",
    "Map",
    "MapOp",
    "MatMul",
    "MatMulOp",
    "Move",
    "MoveOp",
    "Origin",
    "Piece",
    "Pool",
    "PoolOp",
    "Product",
    "ProductOp",
    "Quantization",
    "QuantizationAttr",
    "ReduceOp",
    "Reshape",
    "ReshapeOp",
    "Run",
    "ScanInOp",
    "ScanNextOp",
    "ScanOutOp",
    "ScanStateOp",
    "Scanning",
    "ScanningOp",
    "Scheme",
    "Shape",
    "Stack",
    "StackOp",
    "Tensor",
    "YieldOp",
    "build",
    "constraints_of",
    "moves",
    "op_type",
    "ops_for",
    "parse_value",
]
