"""Passes into, on and out of the `tile` dialect."""

from .allocate import AllocatePass
from .group import GroupPass
from .lower import LowerPass
from .split_pools import SplitPoolsPass
from .subsample import SubsamplePass
from .unroll import UnrollPass

PASSES = (SplitPoolsPass, SubsamplePass, GroupPass, UnrollPass, AllocatePass, LowerPass)
