"""Passes into, on and out of the `tile` dialect."""

from .address_heads import AddressHeadsPass
from .allocate import AllocatePass
from .cut_scans import CutScansPass
from .group import TO_TILE, GroupPass
from .house_scans import HouseScansPass
from .lower import TO_NPU, LowerPass
from .plan import PlanAndGroupPass, PlanPass
from .selection import Tile, selects
from .split_joins import SplitJoinsPass
from .split_pools import SplitPoolsPass
from .stack_joins import StackJoinsPass
from .subsample import SubsamplePass
from .unroll import UnrollPass

PASSES = (
    CutScansPass,
    AddressHeadsPass,
    SplitPoolsPass,
    SubsamplePass,
    HouseScansPass,
    StackJoinsPass,
    SplitJoinsPass,
    PlanPass,
    GroupPass,
    PlanAndGroupPass,
    UnrollPass,
    AllocatePass,
    LowerPass,
)

__all__ = ["PASSES", "TO_NPU", "TO_TILE", "Tile", "selects"]
