"""Says in words what the planner chose for each layer, for `npuc profile`."""

from ....dialects.tile.ops import Dataflow
from .bands import Cutting, Grain, Sketcher
from .model import Model
from .search import LONGEST_GROUP, Group
from .sketch import NONE


def _why_not_fused(model: Model, first: int, reader: int) -> str:
    """Why the group from `first` does not go on to `reader`."""
    if not model.options.fusion:
        return "fusion is off"
    if reader - first >= LONGEST_GROUP:
        return "the group would be too long"
    sketch = Sketcher(model).sketch(first, Cutting(reader, (1, 1, 1), 1, Grain(cycles=256)))
    if sketch and sketch.dataflow is Dataflow.INPUT:
        return "their weights do not fit weight SRAM together"
    if not sketch or sketch.sram_needed(frozenset(), NONE) > model.target.sram.activation_bytes:
        return "their line buffers do not fit activation SRAM"
    return "the smaller tiles would cost more than the traffic"


def explain(model: Model, groups: list[Group]) -> list[tuple[str, ...]]:
    graph = model.graph
    notes: list[list[str]] = [[] for _ in graph.layers]
    for step, blueprint in groups:
        sketch = step.sketch
        for stage, _ in blueprint.stages:
            if stage.layer is not None and stage.fold > 1:
                notes[stage.layer].append(f"{stage.fold} pixels share the lanes")
        if sketch.dataflow is not Dataflow.WEIGHT:
            notes[sketch.first].append(f"{sketch.dataflow}-stationary")
        for tensor in sketch.stores.keys() - step.resident - set(graph.results):
            reader, operand = next(r for r in graph.readers[tensor] if r[0] > sketch.last)
            if graph.is_weights(reader, operand):
                reason = "it is the second operand of a matrix product"
            else:
                reason = _why_not_fused(model, sketch.first, reader)
            notes[tensor].append(
                f"not fused with the next layer, so its result goes through DRAM: {reason}"
            )
    return [tuple(found) for found in notes]
