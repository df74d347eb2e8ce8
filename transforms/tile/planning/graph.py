"""A segment as the planner sees it: numbered layers and tensors."""

from dataclasses import dataclass
from functools import cached_property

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


@dataclass(frozen=True)
class Graph:
    """Layer `i` makes tensor `i`. Arguments, constants and stacks have the numbers after those.

    `results` must reach DRAM. They include the parts of stacks, and `stacks` has that of each.
    """

    layers: tuple[Layer, ...]
    inputs: tuple[tuple[int, ...], ...]
    tensors: tuple[nn.Tensor, ...]
    results: tuple[int, ...]
    names: tuple[str, ...]
    pins: tuple[Schedule, ...]  # what each layer's op already says
    stacks: dict[int, int]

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
        for tensor in self.results:
            last[tensor] = len(self.layers)
        return last

    def is_weights(self, index: int, operand: int) -> bool:
        """Whether the operand goes to weight SRAM, which only DRAM can fill."""
        return operand == 1 and isinstance(self.layers[index], MatMulLayer)

    @cached_property
    def awaited(self) -> list[int]:
        """For each layer, the last one whose result it can only take from DRAM, or -1."""
        last_parts = {stack: part for part, stack in sorted(self.stacks.items())}
        return [
            max(
                t if self.is_weights(index, operand) and t < index else last_parts.get(t, -1)
                for operand, t in enumerate(inputs)
            )
            for index, inputs in enumerate(self.inputs)
        ]

    @cached_property
    def needs_dram(self) -> frozenset[int]:
        weights = (
            t for t, readers in enumerate(self.readers) if any(self.is_weights(*r) for r in readers)
        )
        return frozenset({*self.results, *weights, *range(len(self.layers), len(self.tensors))})
