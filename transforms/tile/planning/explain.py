"""Says in words what the planner chose for each layer, for `npuc profile`."""

from dataclasses import replace

from ....dialects.tile.schedule import Dataflow, Schedule
from .bands import Cutting, Grain, Sketcher
from .model import Model
from .pinned import check_store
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


def explained(model: Model, groups: list[Group]) -> list[Schedule]:
    """Each layer's schedule, with its group and its notes."""
    graph = model.graph
    in_scans = {tensor for home in graph.homes for tensor in home.tensors}
    notes: list[list[str]] = [[] for _ in graph.layers]
    for group in groups:
        step, (first, last, *_), sketch = group.step, group.step.span, group.step.choice.sketch
        for index, schedule in group.schedules.items():
            check_store(graph.names[index], graph.pins[index], schedule, sketch.dataflow)
            if (schedule.fold or 1) > 1:
                notes[index].append(f"{schedule.fold} pixels share the lanes")
        if sketch.dataflow is not Dataflow.WEIGHT:
            notes[first].append(f"{sketch.dataflow}-stationary")
        for tensor in step.stores - step.resident - set(graph.results) - in_scans:
            reader, operand = next(r for r in graph.readers[tensor] if r[0] > last)
            if graph.is_weights(reader, operand):
                reason = "it is the second operand of a matrix product"
            elif sketch.is_pinned:
                continue
            else:
                reason = _why_not_fused(model, first, reader)
            notes[tensor].append(
                f"not fused with the next layer, so its result goes through DRAM: {reason}"
            )
    return [
        replace(
            schedule,
            group=number,
            notes=graph.pins[index].notes
            if group.step.choice.sketch.is_pinned
            else tuple(notes[index]),
        )
        for number, group in enumerate(groups)
        for index, schedule in group.schedules.items()
    ]
