"""Finds the spans of layers that differ only in their weights, so that one plan serves them all."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from .model import Model


class Span(NamedTuple):
    """Layers `first` to `last`, which run just as those of the `original` do.

    Sketches and blueprints are made for the original alone. `twins` gives its tensor for each that
    this span reads or makes.
    """

    first: int
    last: int
    original: tuple[int, int]
    twins: dict[int, int]

    def in_original(self, tensors: frozenset[int]) -> frozenset[int]:
        return frozenset([self.twins[tensor] for tensor in tensors.intersection(self.twins)])

    def from_original(self, tensors: Iterable[int]) -> set[int]:
        wanted = set(tensors)
        return {tensor for tensor, twin in self.twins.items() if twin in wanted}


def _numbered(things: Iterable[Hashable]) -> list[int]:
    """Equal things get one number, which is quicker to compare."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(thing, len(numbers)) for thing in things]


class Spans:
    """`of(first, last)` is a span. Its original is the first of its form that was asked for."""

    def __init__(self, model: Model) -> None:
        self.graph = graph = model.graph
        self.of = cache(self._span)
        self._originals: dict[Hashable, tuple[tuple[int, int], list[int]]] = {}
        pins = (replace(pin, group=None if pin.group is None else 0) for pin in graph.pins)
        self._layers = _numbered(zip(graph.layers, pins, strict=True))
        self._tensors = _numbered(
            (model.layouts.demands[tensor], model.resident_buffer(tensor), model.dram[tensor])
            for tensor in range(len(graph.tensors))
        )

    def form(self, first: int, last: int, tensors: list[int]) -> Hashable:
        """All that sketches and blueprints may know of the layers, and of their `tensors`."""
        graph, layers = self.graph, slice(first, last + 1)
        places = {tensor: place for place, tensor in enumerate(tensors)}
        return (
            tuple(self._layers[layers]),
            tuple([self._tensors[tensor] for tensor in tensors]),
            tuple([places[tensor] for tensor in chain(*graph.inputs[layers])]),
            tuple([reader > last for reader in graph.last_read[layers]]),
            graph.in_scan(first),
        )

    def _span(self, first: int, last: int) -> Span:
        made = range(first, last + 1)
        read = set(chain(*self.graph.inputs[first : last + 1])).difference(made)
        tensors = [*made, *sorted(read)]  # the order in which a group loads them
        form = self.form(first, last, tensors)
        original, twins = self._originals.setdefault(form, ((first, last), tensors))
        return Span(first, last, original, dict(zip(tensors, twins, strict=True)))
