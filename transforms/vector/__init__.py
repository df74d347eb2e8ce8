"""Compiles `nn.map` to programs of the vector engine: lanes, order of steps, and registers."""

from .lower import View, lower_map, map_cycles, scratch_bytes

PASSES = ()

__all__ = ["PASSES", "View", "lower_map", "map_cycles", "scratch_bytes"]
