"""Passes on the `nn` dialect: `OPTIMIZE` runs before quantization, and `LEGALIZE` after it."""

from xdsl.passes import ModulePass

from .cancel_layouts import CancelLayouts
from .canonicalize import Canonicalize
from .decode_in_place import DecodeInPlace
from .defer_softmax import DeferSoftmax
from .fold_moves import FoldMoves
from .fold_norms import FoldNorms
from .fold_ports import FoldPorts
from .fuse_maps import FuseMaps
from .fuse_products import FuseProducts
from .hoist_over_joins import HoistOverJoins
from .label_layouts import LabelLayouts
from .legalize import Legalize
from .merge_groups import MergeGroups
from .order_channels import OrderChannels
from .order_ops import OrderOps
from .pool_reductions import PoolReductions
from .scale_on_array import ScaleOnArray
from .split_maps import SplitMaps
from .trace_moves import TraceMoves
from .unroll_scans import UnrollScans

OPTIMIZE: tuple[ModulePass, ...] = (
    TraceMoves(),
    CancelLayouts(),
    DecodeInPlace(),
    FoldPorts(),
    Canonicalize(),
    FuseProducts(),
    HoistOverJoins(),
    FoldMoves(),
    FuseProducts(),
    FuseMaps(),
    DeferSoftmax(),
    FoldNorms(),
    ScaleOnArray(),
    SplitMaps(),
    PoolReductions(),
    MergeGroups(),
    OrderChannels(),
    Canonicalize(),
    FoldPorts(),
    LabelLayouts(),
)
LEGALIZE: tuple[ModulePass, ...] = (Legalize(), OrderOps(), LabelLayouts())

PASSES = tuple(dict.fromkeys(type(step) for step in (*OPTIMIZE, *LEGALIZE, UnrollScans())))
