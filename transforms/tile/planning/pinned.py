"""Reads a group's sketch back from the schedules on its ops, and refuses idle pins."""

from ....dialects.tile.layers import MoveLayer, ProductLayer, RearrangingLayer
from ....dialects.tile.schedule import Dataflow, Loop, Schedule
from ....errors import Error
from .graph import Graph
from .model import Model
from .sketch import Sketch, Traffic, everywhere

NOT_ESTIMATED = Traffic(everywhere(0), 0, 0, 0)


def check_fields(graph: Graph) -> None:
    for name, layer, pin in zip(graph.names, graph.layers, graph.pins, strict=True):
        for field, is_given, kind, owner in (
            ("fold", (pin.fold or 1) > 1, ProductLayer, "a product"),
            ("piece", pin.piece, ProductLayer, "a product"),
            ("depth", pin.depth, ProductLayer | RearrangingLayer, "a product, move or reshape"),
            ("holds", pin.holds, MoveLayer, "a move"),
            ("within", pin.within is not None, MoveLayer, "a move"),
        ):
            if is_given and not isinstance(layer, kind):
                raise Error(f"{name}: `{field}` applies only to {owner}; remove it")


def check_store(name: str, pin: Schedule, chosen: Schedule, dataflow: Dataflow) -> None:
    """In an output-stationary loop, a `store` only records the rows of a slab."""
    if pin.store and not chosen.store:
        cause = "no copy takes this result from a line buffer to DRAM"
        raise Error(f"{name}: `store` does not apply, since {cause}; remove it")
    if pin.store and pin.store != chosen.store and dataflow is not Dataflow.OUTPUT:
        raise Error(f"{name}: `store` needs its group's loop and bands; pin it in planned IR")


def pinned_sketch(model: Model, first: int, last: int) -> Sketch:
    """A copy whose band is left out takes that of the layer that it serves."""
    graph, pins = model.graph, model.graph.pins
    loop = pins[first].loop or Loop()
    in_parts = loop.dataflow is Dataflow.OUTPUT
    if in_parts and (first < last or pins[first].band or pins[first].piece or pins[first].fold):
        raise Error(
            f"{graph.names[first]}: an output-stationary loop has one layer, whose tile is a slab; "
            "give splits and depth, and no band, piece or fold"
        )
    if any(
        count > size * loop.cores
        for count, size in zip(
            loop.splits, map(max, zip(*model.extents[first : last + 1], strict=True)), strict=True
        )
    ):
        raise Error(f"{graph.names[first]}: its loop's splits are finer than its tensors")
    sketch = Sketch(first, last, loop.splits, loop.cores, loop.dataflow, first_core=loop.first_core)
    sketch.depth, sketch.is_pinned, sketch.ramp = pins[first].depth, True, loop.estimate
    for index in range(first, last + 1):
        pin, band = pins[index], pins[index].band or 1
        sketch.bands |= {index: band, ~index: pin.store or band}
        bands = {load.input: load.band for load in pin.loads}
        for operand, tensor in enumerate(graph.inputs[index]):
            is_own = first <= tensor < index
            if is_own and graph.is_weights(index, operand):
                raise Error(
                    f"{graph.names[index]}: its second factor must come from an earlier group"
                )
            if not (is_own or graph.is_weights(index, operand) or tensor in sketch.loads):
                sketch.loads[tensor], sketch.spare[tensor] = NOT_ESTIMATED, everywhere(0)
                sketch.bands[tensor] = bands.get(operand, band)
        if graph.last_read[index] > last:
            sketch.stores[index] = NOT_ESTIMATED
        is_read = any(reader <= last for reader, _ in graph.readers[index])
        if is_read or not isinstance(graph.layers[index], ProductLayer):
            sketch.spare[index] = everywhere(0)
    return sketch
