"""Works a sketch out exactly: its stages, and the size of each line buffer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import cast

from ....dialects.arithmetic import DType
from ....dialects.tile import pipeline
from ....dialects.tile.boxes import Box, Extent, hull, largest, size_of
from ....dialects.tile.buffers import Buffer, Space
from ....dialects.tile.layers import MoveLayer, ProductLayer, ReshapeLayer
from ....dialects.tile.schedule import Dataflow, Load, Loop, Schedule
from ....dialects.tile.turns import row_turns
from ....dialects.tile.unrolling import copy_layer
from ....targets.cost import ceil_div
from .model import Model
from .parts import NOTHING, Cut, measure, needs_whole_blocks
from .sketch import NONE, Sketch
from .turns import choose_slab_turn, choose_turns

Slabs = Sequence[pipeline.Boxes]
Homes = Mapping[Hashable, Hashable]  # the line buffer in which each key lies


@dataclass
class Blueprint:
    """One group. `schedules` are by layer. The key `t` is tensor `t` in SRAM, and `~t` in DRAM.

    `buffers` are the loop's own. `aliases` are keys that lie inside another's buffer, with the
    channel at which they start there.
    """

    loop: Loop
    schedules: dict[int, Schedule] = field(default_factory=lambda: {})
    buffers: dict[Hashable, Buffer] = field(default_factory=lambda: {})
    aliases: dict[int, tuple[int, int]] = field(default_factory=lambda: {})

    def home(self, key: int) -> tuple[int, int]:
        """The key of the buffer in which `key` lies, and its first channel there."""
        offset = 0
        while key in self.aliases:
            key, more = self.aliases[key]
            offset += more
        return key, offset

    def home_of(self, key: Hashable) -> Hashable:
        return self.home(cast(int, key))[0]

    def add_buffer(
        self, key: Hashable, least: Buffer, pinned: Buffer | None, roomy: bool
    ) -> Buffer:
        """A pinned buffer keeps its layout and, if `roomy`, any rows and columns to spare."""
        if pinned:
            extent = largest(least.extent, pinned.extent) if roomy else least.extent
            least = replace(pinned, extent=extent)
        self.buffers[key] = least
        return least


def work_out(
    model: Model, sketch: Sketch, resident: frozenset[int], level: int, may_loop: bool
) -> Blueprint:
    pinned = model.graph.pins[sketch.first].loop
    found = _work_out(model, sketch, resident, level, may_loop, pinned.slab_turn if pinned else 0)
    if pinned or found.loop.turn or sketch.splits == (1, 1, 1):
        return found
    numbered = _stages(model, sketch, resident)
    stages = [(None if n is None else found.schedules[n], stage) for n, stage in numbered]
    turn = choose_slab_turn(model, sketch, resident, level, stages, found.home_of, may_loop)
    return _work_out(model, sketch, resident, level, may_loop, turn) if turn else found


def _work_out(
    model: Model,
    sketch: Sketch,
    resident: frozenset[int],
    level: int,
    may_loop: bool,
    slab_turn: int,
) -> Blueprint:
    in_parts = sketch.dataflow is Dataflow.OUTPUT
    loop = Loop(
        splits=sketch.splits,
        cores=sketch.cores,
        dataflow=sketch.dataflow,
        whole_blocks=not in_parts or needs_whole_blocks(model.graph.layers[sketch.first]),
        first_core=sketch.first_core,
        estimate=round(sketch.cycles(resident, level)),
        slab_turn=slab_turn,
    )
    blueprint = Blueprint(loop)
    if in_parts:
        _in_parts(blueprint, model, sketch, resident, level)
    else:
        _in_bands(blueprint, model, sketch, resident, level, may_loop)
    for index, schedule in blueprint.schedules.items():
        if scratch := model.scratch[index]:
            blueprint.buffers["scratch", index] = Buffer(Space.ACT, (1, 1, scratch), DType.I8)
        if index in resident:
            schedule = replace(schedule, buffer=model.resident_buffer(index), resident=True)
        own = blueprint.loop if index == sketch.first else None
        blueprint.schedules[index] = replace(schedule, loop=own, scratch=scratch)
    return blueprint


def _in_parts(
    blueprint: Blueprint, model: Model, sketch: Sketch, resident: frozenset[int], level: int
) -> None:
    """An output-stationary loop. Each buffer holds one tile or, with spare rows, two."""
    index, pin = sketch.first, model.graph.pins[sketch.first]
    sizes = measure(model, index, Cut(sketch.splits, sketch.depth, blueprint.loop.slab_turn > 0))
    pinned = {load.input: load.buffer for load in pin.loads}

    def buffer(key: Hashable, tensor: int, size: Extent, given: Buffer | None) -> Buffer:
        copies = 1 if level == NONE or given else 2
        least = model.layouts.buffer(tensor, (copies * size[0], size[1], size[2]))
        return blueprint.add_buffer(key, least, given, level != NONE)

    loads = tuple(
        Load(operand, size[0], buffer(("operand", operand), tensor, size, pinned.get(operand)))
        for operand, (tensor, size) in enumerate(
            zip(model.graph.inputs[index], sizes.reads, strict=True)
        )
        if tensor not in resident and size != NOTHING  # weights come straight from DRAM
    )
    schedule = Schedule(depth=pin.depth or sketch.depth, loads=loads)
    if index not in resident and not isinstance(model.graph.layers[index], ProductLayer):
        own = buffer(index, index, sizes.tile, pin.buffer)
        schedule = replace(schedule, buffer=own, store=sizes.tile[0])
    blueprint.schedules[index] = schedule


def _stages(
    model: Model, sketch: Sketch, resident: frozenset[int]
) -> list[tuple[int | None, pipeline.Stage]]:
    """Loads, then layers with their numbers, then stores."""
    graph = model.graph

    def copy(tensor: int, source: int, output: int) -> tuple[None, pipeline.Stage]:
        layer = copy_layer(model.target, model.extents[tensor], graph.tensors[tensor].dtype)
        kept = model.kept[tensor] if output < 0 else None
        return None, pipeline.Stage(layer, (source,), output, sketch.bands.get(output, 1), kept)

    def operand_key(index: int, operand: int) -> int:
        tensor = graph.inputs[index][operand]
        on_chip = tensor in resident or tensor in sketch.loads or sketch.first <= tensor < index
        return tensor if on_chip and not graph.is_weights(index, operand) else ~tensor

    stages: list[tuple[int | None, pipeline.Stage]] = []
    stages += [copy(t, ~t, t) for t in sorted(sketch.loads) if t not in resident]
    stores: list[int] = []
    for index in range(sketch.first, sketch.last + 1):
        inputs = tuple(operand_key(index, operand) for operand in range(len(graph.inputs[index])))
        to_dram = index in sketch.stores and index not in resident
        direct = to_dram and index not in sketch.spare  # from the accumulators, with no line buffer
        kept = model.kept[index] if direct or index in resident else None
        output = ~index if direct else index
        stage = pipeline.Stage(
            graph.layers[index], inputs, output, sketch.bands.get(index, 1), kept
        )
        stages.append((index, stage))
        if to_dram and not direct:
            stores.append(index)
    return stages + [copy(t, t, ~t) for t in stores]


def _find_aliases(
    blueprint: Blueprint, model: Model, sketch: Sketch, resident: frozenset[int]
) -> None:
    """Lets the parts of a channel join be made in place, and a channel slice be read in place."""
    graph, layers = model.graph, range(sketch.first, sketch.last + 1)

    def may_lie_in(tensor: int, join: int) -> bool:
        readers = [reader for reader, _ in graph.readers[tensor] if reader in layers]
        must_be_dense = tensor in layers and isinstance(graph.layers[tensor], ReshapeLayer)
        return tensor not in resident and readers == [join] and not must_be_dense

    for index in reversed(layers):
        layer = graph.layers[index]
        if not isinstance(layer, MoveLayer) or layer.fill is not None:
            continue
        for operand, (run, *others) in layer.channel_runs.items():
            tensor = graph.inputs[index][operand]
            if others or (run.step, run.repeat) != (1, 1):
                continue
            joins_all = run.count == model.extents[tensor][2]
            is_slice = run.count == layer.extent[2]
            if sketch.is_pinned and operand not in (
                *graph.pins[index].holds,
                graph.pins[index].within,
            ):
                continue
            if joins_all and may_lie_in(tensor, index):
                blueprint.aliases[tensor] = (index, run.at)
            elif is_slice and index not in resident and index not in blueprint.aliases:
                blueprint.aliases[index] = (tensor, run.start)


def _in_bands(
    blueprint: Blueprint,
    model: Model,
    sketch: Sketch,
    resident: frozenset[int],
    level: int,
    may_loop: bool,
) -> None:
    """A loop through line buffers, which get the rows that its order needs, and spare ones."""
    numbers, stages = zip(*_stages(model, sketch, resident), strict=True)
    if (model.options.aliasing or sketch.is_pinned) and sketch.splits[2] == 1:
        _find_aliases(blueprint, model, sketch, resident)
    homes = {stage.output: blueprint.home(stage.output)[0] for stage in stages if stage.output >= 0}
    homes = {key: home for key, home in homes.items() if home not in resident}
    (slabs,) = pipeline.dealt(stages, sketch.splits, 1, blueprint.loop.slab_turn > 0)
    lead, turn = choose_turns(
        model, sketch, resident, level, stages, lambda key: homes.get(key, key), may_loop
    )
    blueprint.loop = replace(blueprint.loop, lead=lead, turn=turn)
    extents = _slab_extents(blueprint, stages, slabs, homes)
    rows = _live_rows(blueprint.loop, stages, slabs, homes)
    in_flight, graph = min(2, ceil_div(len(slabs), sketch.cores)), model.graph
    layers = range(sketch.first, sketch.last + 1)
    pinned = {index: graph.pins[index].buffer for index in layers}
    for index in layers:
        inputs = dict(enumerate(graph.inputs[index]))
        pinned |= {inputs.get(load.input, -1): load.buffer for load in graph.pins[index].loads}
    # The bands of a turn line up, which leaves a load less slack than it has in straight code.
    ahead = sum(x.sram[level] - x.sram[NONE] for x in sketch.loads.values())
    free = model.target.sram.activation_bytes - sketch.sram_needed(resident, level)
    has_room = turn and not resident and 0 < 2 * ahead < free
    for home in dict.fromkeys(homes.values()):
        height, columns, channels = extents.get(home, (1, 1, 1))
        spare = max(sketch.spare[key][level] for key in homes if homes[key] == home)
        spare += sketch.bands[home] if has_room and home in sketch.loads else 0
        height = min(rows.get(home, 1) + spare, in_flight * height)
        least = model.layouts.buffer(home, (height, columns, channels))
        blueprint.add_buffer(home, least, pinned.get(home), level != NONE)
    copies = {x.output: x.band for index, x in zip(numbers, stages, strict=True) if index is None}
    for index, stage, boxes in zip(numbers, stages, zip(*slabs, strict=True), strict=True):
        if index is not None:
            schedule = _staged(blueprint, index, stage, copies)
            sizes = {size_of(box) for box in boxes if box}
            pin = graph.pins[cast(int, index)]
            piece, depth, fold = _map_product(blueprint, model, stage, sizes, pin)
            blueprint.schedules[index] = replace(schedule, piece=piece, depth=depth, fold=fold)


def _staged(
    blueprint: Blueprint, index: int, stage: pipeline.Stage, copies: dict[int, int]
) -> Schedule:
    """A layer's band, buffers and copies. It takes from `copies` the loads that it needs first."""
    inputs = list(enumerate(cast(tuple[int, ...], stage.inputs)))
    inside = {key: home for key, (home, _) in blueprint.aliases.items()}
    first_read = ((k, key) for k, key in inputs if key >= 0 and key in copies)
    return Schedule(
        band=stage.band,
        loads=tuple(Load(k, copies.pop(key), blueprint.buffers.get(key)) for k, key in first_read),
        buffer=blueprint.buffers.get(index),
        store=copies.get(~index),
        holds=tuple(k for k, key in inputs if inside.get(key) == index),
        within=next((k for k, key in inputs if inside.get(index) == key), None),
    )


def _slab_extents(
    blueprint: Blueprint, stages: Sequence[pipeline.Stage], slabs: Slabs, homes: Homes
) -> dict[Hashable, Extent]:
    """The most that any slab puts through each line buffer."""
    extents: dict[Hashable, Extent] = {}
    for boxes in slabs:
        spans: dict[Hashable, Box] = {}
        for stage, box in zip(stages, boxes, strict=True):
            if box and stage.output in homes:
                home, offset = blueprint.home(cast(int, stage.output))
                shifted = (box[0], box[1], (box[2][0] + offset, box[2][1] + offset))
                spans[home] = hull(spans.get(home), shifted)
        for home, span in spans.items():
            extents[home] = largest(extents.get(home, NOTHING), size_of(span))
    return extents


def _live_rows(
    loop: Loop, stages: Sequence[pipeline.Stage], slabs: Slabs, homes: Homes
) -> dict[Hashable, int]:
    """The most rows that each line buffer must hold at once."""
    # Slabs with the same rows run in the same order, unless a layer trades rows for columns.
    if not any(isinstance(stage.layer, ReshapeLayer | MoveLayer) for stage in stages):
        slabs = list({tuple(box and box[0] for box in boxes): boxes for boxes in slabs}.values())
    rows: dict[Hashable, int] = {}
    for boxes in slabs:
        found = row_turns(stages, boxes, loop.lead, loop.turn, lambda key: homes.get(key, key))
        order: list[pipeline.Band] = []
        for alike in found:  # the first two and the last show all that happens between turns
            first = pipeline.interleave(stages, alike.boxes[0])
            for turn in sorted({0, min(1, alike.times - 1), alike.times - 1}):
                order += _moved(
                    stages, first, {k: turn * n[0] for k, n in alike.steps.items()}, homes
                )
        for home, live in pipeline.live_rows(stages, order, homes).items():
            rows[home] = max(rows.get(home, 1), live)
    return rows


def _moved(
    stages: Sequence[pipeline.Stage],
    bands: list[pipeline.Band],
    rows: Mapping[Hashable, int],
    homes: Homes,
) -> list[pipeline.Band]:
    def moved(box: Box, key: Hashable) -> Box:
        shift = rows.get(homes.get(key, key), 0)
        return (box[0][0] + shift, box[0][1] + shift), box[1], box[2]

    return (
        [
            pipeline.Band(
                index,
                moved(box, stages[index].output),
                tuple(
                    read and moved(read, key)
                    for read, key in zip(reads, stages[index].inputs, strict=True)
                ),
            )
            for index, box, reads in bands
        ]
        if any(rows.values())
        else bands
    )


def _map_product(
    blueprint: Blueprint, model: Model, stage: pipeline.Stage, sizes: set[Extent], pin: Schedule
) -> tuple[Extent | None, Extent | None, int | None]:
    """A product's piece, depth and fold, now that its buffers are known. `sizes` are its slabs'."""
    if not (isinstance(layer := stage.layer, ProductLayer) and sizes):
        return pin.piece, pin.depth, pin.fold

    def pixel(key: Hashable) -> Buffer:
        home = blueprint.home(cast(int, key))[0]
        whole = model.dram[~home] if home < 0 else model.resident_buffer(home)
        buffer = blueprint.buffers.get(home, whole)
        return replace(buffer, extent=(1, 1, buffer.extent[2]))

    _, columns, channels = reduce(largest, sizes)
    written = [pixel(key) for key in (*stage.inputs[layer.kernel.factors :], stage.output)]
    may_fold = (
        model.options.folding
        and not (pin.piece or pin.depth or pin.fold == 1)
        and {size[1:] for size in sizes} == {layer.extent[1:]}
        and all(buffer.is_dense and buffer.extent[2] == layer.extent[2] for buffer in written)
    )
    band, to_dram = (stage.band, columns, channels), written[-1].space is Space.DRAM
    work = model.mapper.work(layer, band, pixel(stage.inputs[0]), to_dram, may_fold)
    piece, fold = pin.piece or cast(Extent, work.piece), pin.fold or work.fold
    return piece, pin.depth or model.mapper.depth(layer, piece[2], fold), fold if fold > 1 else None
