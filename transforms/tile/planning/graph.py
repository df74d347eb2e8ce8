"""A segment as the planner sees it: numbered layers and tensors."""

import sys
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from ....dialects import nn
from ....dialects.tile.layers import Layer, MatMulLayer
from ....dialects.tile.schedule import Dataflow, Schedule

OBJECTIVES = ("cycles", "energy")


@dataclass(frozen=True)
class Options:
    """Which optimizations the planner may use."""

    residency: bool = True
    fusion: bool = True
    aliasing: bool = True
    layout: bool = True
    folding: bool = True
    loops: bool = True
    dataflow: str = "auto"
    variant: int = 0
    turn: int = 0
    objective: str = "cycles"


class Home(NamedTuple):
    """`tensors` of a scan that lie in the buffer of the `whole`, from layer `first` to `last`."""

    whole: int
    tensors: frozenset[int]
    first: int
    last: int


@dataclass(frozen=True)
class Graph:
    """Layer `i` makes tensor `i`. The other tensors have the numbers after those.

    `results` must reach DRAM. They include the parts of stacks, and `stacks` has that of each.
    `scans` are ranges of layers, and `waits` has for some layers one that must be in an earlier
    group. Of the `homes`, some are `on_chip`.
    """

    layers: tuple[Layer, ...]
    inputs: tuple[tuple[int, ...], ...]
    tensors: tuple[nn.Tensor, ...]
    results: tuple[int, ...]
    names: tuple[str, ...]
    pins: tuple[Schedule, ...]  # what each layer's op already says
    stacks: dict[int, int]
    scans: tuple[range, ...] = ()
    waits: dict[int, int] = field(default_factory=dict[int, int])
    homes: tuple[Home, ...] = ()
    on_chip: tuple[Home, ...] = ()

    def in_scan(self, index: int) -> bool:
        return any(index in scan for scan in self.scans)

    def housed(self, first: int = 0, last: int = sys.maxsize) -> frozenset[int]:
        """The tensors of the homes that are in SRAM while some of these layers run."""
        live = (home.tensors for home in self.on_chip if home.first <= last and first <= home.last)
        return frozenset[int]().union(*live)

    def is_planned(self, first: int, last: int) -> bool:
        """Whether these layers are a group that leaves the planner no choice."""
        loop, pins = self.pins[first].loop, self.pins[first : last + 1]
        has_bands = loop and (loop.dataflow is Dataflow.OUTPUT or all(pin.band for pin in pins))
        return bool(has_bands) and pins[0].group is not None

    @cached_property
    def readers(self) -> list[list[tuple[int, int]]]:
        """For each tensor, the layers that read it and as which operand, in order."""
        found: list[list[tuple[int, int]]] = [[] for _ in self.tensors]
        for index, inputs in enumerate(self.inputs):
            for operand, tensor in enumerate(inputs):
                found[tensor].append((index, operand))
        return found

    @cached_property
    def last_read(self) -> list[int]:
        """The last layer to read each tensor. The host reads results after all layers."""
        last = [readers[-1][0] if readers else -1 for readers in self.readers]
        for tensor in chain(self.results, *(home.tensors for home in self.homes)):
            last[tensor] = len(self.layers)
        return last

    def is_weights(self, index: int, operand: int) -> bool:
        """Whether the operand goes to weight SRAM, which only DRAM can fill."""
        return operand == 1 and isinstance(self.layers[index], MatMulLayer)

    @cached_property
    def awaited(self) -> list[int]:
        """For each layer, the last one that cannot be in its group, or -1."""
        last_parts = {stack: part for part, stack in sorted(self.stacks.items())}
        return [
            max(
                self.waits.get(index, -1),
                *(
                    t if self.is_weights(index, operand) and t < index else last_parts.get(t, -1)
                    for operand, t in enumerate(inputs)
                ),
            )
            for index, inputs in enumerate(self.inputs)
        ]

    @cached_property
    def bound_to_dram(self) -> frozenset[int]:
        weights = (
            t for t, readers in enumerate(self.readers) if any(self.is_weights(*r) for r in readers)
        )
        return frozenset({*self.results, *weights})

    @cached_property
    def has_home(self) -> frozenset[int]:
        """The tensors that the search cannot make resident. That includes what enters a scan."""
        entering = (t for scan in self.scans for k in scan for t in self.inputs[k] if t < scan[0])
        return self.bound_to_dram.union(entering, *(home.tensors for home in self.homes))
