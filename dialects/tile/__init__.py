"""The `tile` dialect: in what order tiles are copied and computed, in named memory spaces."""

from xdsl.ir import Dialect

from .buffers import BufferType
from .checks import InContext
from .ops import (
    AllocOp,
    BoxAttr,
    BoxType,
    ComputeOp,
    ConstantOp,
    CopyOp,
    ForOp,
    InputOp,
    LayerOp,
    LayerType,
    LoopOp,
    MultiplyOp,
    NotesAttr,
    OutputOp,
    ParametersOp,
    RepeatOp,
    ScanOp,
    UnrolledOp,
    ViewOp,
    WeightsOp,
    WriteBackOp,
)
from .schedule import Schedule, ScheduleAttr

_OPS = [
    InputOp,
    OutputOp,
    ConstantOp,
    AllocOp,
    ViewOp,
    LayerOp,
    LoopOp,
    ForOp,
    CopyOp,
    ComputeOp,
    UnrolledOp,
    WeightsOp,
    ParametersOp,
    RepeatOp,
    ScanOp,
    MultiplyOp,
    WriteBackOp,
]
for _op in _OPS:
    _op.traits.add_trait(InContext())

TILE = Dialect(
    "tile", list(_OPS), [BoxAttr, BoxType, BufferType, LayerType, NotesAttr, ScheduleAttr]
)

__all__ = [
    "TILE",
    "AllocOp",
    "ComputeOp",
    "ConstantOp",
    "CopyOp",
    "ForOp",
    "InputOp",
    "LayerOp",
    "LoopOp",
    "MultiplyOp",
    "OutputOp",
    "ParametersOp",
    "RepeatOp",
    "ScanOp",
    "Schedule",
    "ScheduleAttr",
    "UnrolledOp",
    "ViewOp",
    "WeightsOp",
    "WriteBackOp",
]
