"""Works a sketch out exactly: its stages, and the size of each line buffer."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import cast

from ....dialects.arithmetic import DType
from ....dialects.tile import ops, pipeline
from ....dialects.tile.boxes import Box, Extent, hull, largest, size_of
from ....dialects.tile.buffers import Buffer, Space
from ....dialects.tile.layers import MoveLayer, ProductLayer, ReshapeLayer
from ....dialects.tile.unrolling import copy_layer
from ....targets.cost import ceil_div
from .mapping import Work
from .model import Model
from .parts import NOTHING, Cut, measure, needs_whole_blocks
from .sketch import NONE, Sketch

Slabs = Sequence[Sequence[Box | None]]  # for each slab, what each stage computes in it
Homes = Mapping[Hashable, Hashable]  # the line buffer in which each key lies


@dataclass
class Blueprint:
    """One `tile.loop`. The key `t` is tensor `t` in SRAM, and `~t` is the same in DRAM.

    `stages` name their operands by key. `buffers` are the loop's own. `aliases` are keys that lie
    inside another's buffer, with the channel at which they start there.
    """

    loop: ops.Loop
    stages: list[tuple[ops.Stage, tuple[Hashable, ...]]] = field(default_factory=lambda: [])
    buffers: dict[Hashable, Buffer] = field(default_factory=lambda: {})
    aliases: dict[int, tuple[int, int]] = field(default_factory=lambda: {})

    def home(self, key: int) -> tuple[int, int]:
        """The key of the buffer in which `key` lies, and its first channel there."""
        offset = 0
        while key in self.aliases:
            key, more = self.aliases[key]
            offset += more
        return key, offset

    def add_stage(
        self, model: Model, fields: ops.Stage, inputs: tuple[Hashable, ...], output: Hashable
    ) -> None:
        """With room for spills, if its layer needs that."""
        if fields.layer is not None and (size := model.scratch[fields.layer]):
            self.buffers["scratch", fields.layer] = Buffer(Space.ACT, (1, 1, size), DType.I8)
            inputs = (*inputs, ("scratch", fields.layer))
        self.stages.append((fields, (*inputs, output)))


def work_out(model: Model, sketch: Sketch, resident: frozenset[int], level: int) -> Blueprint:
    loop = ops.Loop(
        splits=sketch.splits,
        cores=sketch.cores,
        dataflow=sketch.dataflow,
        first_core=sketch.first_core,
        estimate=round(sketch.cycles(resident, level)),
    )
    blueprint = Blueprint(loop)
    if sketch.dataflow is ops.Dataflow.OUTPUT:
        _in_parts(blueprint, model, sketch, resident, copies=1 if level == NONE else 2)
    else:
        _in_bands(blueprint, model, sketch, resident, level)
    return blueprint


def _in_parts(
    blueprint: Blueprint, model: Model, sketch: Sketch, resident: frozenset[int], copies: int
) -> None:
    """An output-stationary loop. Each buffer holds `copies` tiles."""
    index, inputs = sketch.first, list[Hashable]()
    whole_blocks = needs_whole_blocks(model.graph.layers[index])
    blueprint.loop = replace(blueprint.loop, whole_blocks=whole_blocks)
    sizes = measure(model, index, Cut(sketch.splits, sketch.depth))

    def add_buffer(key: Hashable, tensor: int, size: Extent) -> None:
        blueprint.buffers[key] = model.layouts.buffer(tensor, (copies * size[0], size[1], size[2]))

    for operand, tensor in enumerate(model.graph.inputs[index]):
        size = sizes.reads[operand]
        if tensor in resident:
            inputs.append(tensor)
        elif size == NOTHING:  # weights, which come straight from DRAM, or an unread operand
            inputs.append(~tensor)
        else:
            inputs.append(key := ("operand", operand))
            add_buffer(key, tensor, size)
            blueprint.stages.append((ops.Stage(size[0]), (~tensor, key)))
    direct = isinstance(model.graph.layers[index], ProductLayer) and index not in resident
    fields = ops.Stage(sizes.tile[0], index, depth=sketch.depth)
    blueprint.add_stage(model, fields, tuple(inputs), ~index if direct else index)
    if not direct and index not in resident:
        add_buffer(index, index, sizes.tile)
        blueprint.stages.append((ops.Stage(sizes.tile[0]), (index, ~index)))


def _stages(
    model: Model, sketch: Sketch, resident: frozenset[int]
) -> list[tuple[int | None, pipeline.Stage]]:
    """Loads, then layers with their numbers, then stores."""
    graph = model.graph

    def copy(tensor: int, source: int, output: int) -> tuple[None, pipeline.Stage]:
        layer = copy_layer(model.target, model.extents[tensor], graph.tensors[tensor].dtype)
        kept = model.kept[tensor] if output < 0 else None
        return None, pipeline.Stage(layer, (source,), output, sketch.bands[output], kept)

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
        stage = pipeline.Stage(graph.layers[index], inputs, output, sketch.bands[index], kept)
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
            if joins_all and may_lie_in(tensor, index):
                blueprint.aliases[tensor] = (index, run.at)
            elif is_slice and index not in resident and index not in blueprint.aliases:
                blueprint.aliases[index] = (tensor, run.start)


def _in_bands(
    blueprint: Blueprint, model: Model, sketch: Sketch, resident: frozenset[int], level: int
) -> None:
    """A loop through line buffers, which get the rows that its order needs, and spare ones."""
    numbers, stages = zip(*_stages(model, sketch, resident), strict=True)
    if model.options.aliasing and sketch.splits[2] == 1:
        _find_aliases(blueprint, model, sketch, resident)
    homes = {stage.output: blueprint.home(stage.output)[0] for stage in stages if stage.output >= 0}
    homes = {key: home for key, home in homes.items() if home not in resident}
    slabs = [pipeline.regions(stages, s, sketch.splits) for s in pipeline.slabs(sketch.splits)]
    extents, rows = _slab_extents(blueprint, stages, slabs, homes), _live_rows(stages, slabs, homes)
    in_flight = min(2, ceil_div(len(slabs), sketch.cores))
    for home in dict.fromkeys(homes.values()):
        height, columns, channels = extents.get(home, (1, 1, 1))
        spare = max(sketch.spare[key][level] for key in homes if homes[key] == home)
        height = min(rows.get(home, 1) + spare, in_flight * height)
        blueprint.buffers[home] = model.layouts.buffer(home, (height, columns, channels))
    for index, stage, boxes in zip(numbers, stages, zip(*slabs, strict=True), strict=True):
        fields = ops.Stage(stage.band, index)
        if isinstance(stage.layer, ProductLayer) and any(boxes):
            work = _map_product(blueprint, model, stage, {size_of(box) for box in boxes if box})
            fields = ops.Stage(stage.band, index, work.piece, work.depth, work.fold)
        blueprint.add_stage(model, fields, stage.inputs, stage.output)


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


def _live_rows(stages: Sequence[pipeline.Stage], slabs: Slabs, homes: Homes) -> dict[Hashable, int]:
    """The most rows that each line buffer must hold at once."""
    # Slabs with the same rows run in the same order, unless a layer trades rows for columns.
    if not any(isinstance(stage.layer, ReshapeLayer | MoveLayer) for stage in stages):
        slabs = list({tuple(box and box[0] for box in boxes): boxes for boxes in slabs}.values())
    rows: dict[Hashable, int] = {}
    for boxes in slabs:
        order = pipeline.interleave(stages, boxes)
        for home, live in pipeline.live_rows(stages, order, homes).items():
            rows[home] = max(rows.get(home, 1), live)
    return rows


def _map_product(
    blueprint: Blueprint, model: Model, stage: pipeline.Stage, sizes: set[Extent]
) -> Work:
    """How a band of a product runs, now that its buffers are known. `sizes` are its slabs'."""

    def pixel(key: Hashable) -> Buffer:
        home = blueprint.home(cast(int, key))[0]
        whole = model.dram[~home] if home < 0 else model.resident_buffer(home)
        buffer = blueprint.buffers.get(home, whole)
        return replace(buffer, extent=(1, 1, buffer.extent[2]))

    layer = cast(ProductLayer, stage.layer)
    _, columns, channels = reduce(largest, sizes)
    written = [pixel(key) for key in (*stage.inputs[layer.kernel.factors :], stage.output)]
    may_fold = (
        model.options.folding
        and {size[1:] for size in sizes} == {layer.extent[1:]}
        and all(buffer.is_dense and buffer.extent[2] == layer.extent[2] for buffer in written)
    )
    band, to_dram = (stage.band, columns, channels), written[-1].space is Space.DRAM
    return model.mapper.work(layer, band, pixel(stage.inputs[0]), to_dram, may_fold)
