"""Refuses a segment that is too large, before much time goes into tiling it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

from ....dialects.tile.boxes import Extent
from ....dialects.tile.layers import ConvLayer, Layer, ProductLayer
from ....dialects.tile.schedule import Dataflow, Loop, Schedule
from ....errors import Error
from ....limits import MAX_DRAM_BYTES, MAX_EXECUTED_INSTRUCTIONS
from ....targets.cost import ceil_div
from .model import Model

WAY_OUT = "use a smaller input or batch, or cut the model with --outputs"


def check_layers(model: Model) -> None:
    """Before planning, by what each layer needs at the least."""
    graph, target = model.graph, model.target
    for index, pin in enumerate(graph.pins):
        if (loop := pin.loop) and not 0 <= loop.first_core <= target.cores - loop.cores:
            cause = f"its cores must be among the {target.cores} of {target.name}"
            raise Error(f"{graph.names[index]}: {cause}")
    _check_dram(model, [range(len(graph.layers))] * bool(graph.layers))
    _check_total(model, ((i, _fewest_instructions(model, i)) for i in range(len(graph.layers))))


def check_plan(model: Model, groups: Sequence[tuple[Loop, dict[int, Schedule]]]) -> None:
    """Before unrolling, by the groups and tiles that were chosen."""
    _check_dram(model, (schedules for _, schedules in groups))
    _check_total(model, (count for g in groups for count in _planned_instructions(model, *g)))


def _check_dram(model: Model, groups: Iterable[Collection[int]]) -> None:
    """Results, arguments and constants stay in DRAM throughout. So does what enters or leaves a
    group, while that runs."""
    graph, sizes = model.graph, [buffer.size(model.target) for buffer in model.dram]
    lasting = {*graph.results, *range(len(graph.layers), len(graph.tensors))}
    held = sum(sizes[tensor] for tensor in lasting.difference(graph.stacks))
    held += sum(x.kernel.weights.size for x in graph.layers if isinstance(x, ConvLayer))
    for group in groups:
        last = max(group)
        passing = {tensor for index in group for tensor in graph.inputs[index]}.difference(group)
        passing |= {index for index in group if graph.last_read[index] > last}
        if held + sum(sizes[tensor] for tensor in passing - lasting) > MAX_DRAM_BYTES:
            limit = f"{MAX_DRAM_BYTES >> 20} MiB of DRAM"
            raise Error(f"{graph.names[last]} needs more than {limit}; {WAY_OUT}")


def _check_total(model: Model, counts: Iterable[tuple[int, float]]) -> None:
    """`counts` are pairs of a layer and its instructions."""
    total, target = 0.0, model.target
    for index, count in counts:
        total += count
        if total > MAX_EXECUTED_INSTRUCTIONS * target.cores:
            limit = f"{MAX_EXECUTED_INSTRUCTIONS:,} instructions on {target.name}"
            name = model.graph.names[index]
            raise Error(f"by {name} the model needs over {limit}; {WAY_OUT}")


def _per_tile(layer: Layer, channels: int, depth: Extent | None) -> int:
    """A `mac` for each part of the sum, and a `drain`."""
    if not (isinstance(layer, ProductLayer) and depth):
        return 1
    return prod(map(ceil_div, layer.depth_size(channels), depth)) + 1


def _fewest_instructions(model: Model, index: int) -> float:
    layer = model.graph.layers[index]
    if not isinstance(layer, ProductLayer):
        return layer.result.size * layer.result.dtype.bytes / model.target.sram.activation_bytes
    work = model.work(index, layer.extent, False)
    count = work.pieces * _per_tile(layer, (work.piece or layer.extent)[2], work.depth)
    # Pieces could be twice as large. Weights that do not stay need a load for each part.
    return count if work.weight_loads > 1 else count / 2


def _planned_instructions(
    model: Model, loop: Loop, schedules: dict[int, Schedule]
) -> Iterator[tuple[int, float]]:
    for index, schedule in schedules.items():
        layer = model.graph.layers[index]
        rows, columns, channels = map(ceil_div, layer.extent, loop.splits)
        tile = schedule.piece or (min(schedule.band or rows, rows), columns, channels)
        count = layer.result.size / prod(tile) * _per_tile(layer, tile[2], schedule.depth)
        loads_each_part = loop.dataflow is Dataflow.OUTPUT
        yield index, count * (len(layer.operands) + 1 if loads_each_part else 1)
