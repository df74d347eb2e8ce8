"""Compiles `nn.map` to programs of the vector engine: lanes, order of steps, and registers."""

from .lower import View, lower_map, map_cycles, scratch_bytes
from .split_reductions import SplitReductions

PASSES = (SplitReductions,)

__all__ = ["PASSES", "SplitReductions", "View", "lower_map", "map_cycles", "scratch_bytes"]
