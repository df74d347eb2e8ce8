"""Chooses the turns of a long group, which then compiles to a loop instead of to all its tiles."""

from collections.abc import Sequence
from math import ceil, gcd, lcm, prod

from ....dialects.tile import pipeline
from ....dialects.tile.boxes import Box, grid_size, size_of
from ....dialects.tile.layers import ConvLayer, MatMulLayer, ProductLayer, WindowLayer
from ....dialects.tile.schedule import Dataflow, Schedule
from ....dialects.tile.turns import Home, outline_of, row_turns, slab_turns
from ....targets.cost import ceil_div, round_up
from .model import Model
from .sketch import NONE, Sketch, overlapped

LOSS = 0.015  # of a group's cycles, to the engines' stop at the end of each turn
# Bands or tiles that need not be compiled, for a loop to be worth any cycles: these take a second
# or two. A batch lengthens all groups and not only the first few, so there less of each adds up.
LEAST_SAVING, LEAST_SAVING_IN_BATCH = 2000, 200
MUCH_OVERLAP = 0.04  # of two groups' cycles, at best; the scheduler finds only a part
NEARLY_APART = 9 / 8  # of SRAM; groups that need no more share few buffers, and still overlap
LENGTHS_TRIED = 6
LONGEST_PERIOD = 16  # rows, in which two heights come out even; others differ by a crop
LONGEST_TURN = 6000  # instructions: with their nops and barriers, a loop can count them
STOP_LATENCIES = 2  # of DRAM, between two turns: for the last store, and the first loads


def run_at_once(model: Model, *groups: tuple[Sketch, frozenset[int], int]) -> bool:
    """Whether two neighbours, with their resident tensors and levels, gain much by overlapping.

    In straight code the later trails the earlier, if SRAM holds both. A loop's stops forbid that.
    """
    (first, held, _), (second, later_held, _) = groups
    needed = sum(sketch.sram_needed(resident, level) for sketch, resident, level in groups)
    weights = [x.weight_bus * model.target.dram.bytes_per_cycle for x in (first, second)]
    share_a_ring = min(weights) == 0 or sum(weights) <= model.mapper.weight_ring
    if needed > NEARLY_APART * model.target.sram.activation_bytes or not share_a_ring:
        return False
    early = {x: time / first.splits[2] for x, time in first.busy(held).items()}  # its last channels
    late = second.busy(later_held)
    together = [early.get(x, 0) + late.get(x, 0) for x in early | late]
    hidden = overlapped(early.values()) + overlapped(late.values()) - overlapped(together)
    return hidden > MUCH_OVERLAP * sum(x.cycles(resident, level) for x, resident, level in groups)


def choose_turns(
    model: Model,
    sketch: Sketch,
    resident: frozenset[int],
    level: int,
    stages: Sequence[pipeline.Stage],
    home: Home,
    may_loop: bool,
) -> tuple[int, int]:
    """The rows of the first turn and of the others; both are 0 if no loop pays."""
    if pinned := model.graph.pins[sketch.first].loop:
        return pinned.lead, pinned.turn
    if model.graph.in_scan(sketch.first):  # loops do not nest
        return 0, 0
    if (forced := model.options.turn) > 0:
        is_flat = stages[-1].layer.extent[0] < 3 * forced * sketch.splits[0]
        return 0, 0 if is_flat and prod(sketch.splits) > 2 * forced else forced
    # A band that the end of a turn cuts short would load all its weights once more.
    streams = sketch.dataflow is Dataflow.INPUT and sketch.first < sketch.last
    slabs = sketch.splits[1] * sketch.splits[2]
    bands = slabs * sum(stage.layer.extent[0] / stage.band for stage in stages)
    samples, sample = model.graph.layers[sketch.last].result.shape[:2]
    worthwhile = LEAST_SAVING if samples == 1 else LEAST_SAVING_IN_BATCH
    if not may_loop or streams or bands < worthwhile:
        return 0, 0
    slab = pipeline.regions(stages, (0, sketch.splits[1] // 2, 0), sketch.splits)
    each_slab = sketch.cycles(resident, level) / ceil_div(slabs * sketch.splits[0], sketch.cores)
    stops = int(LOSS * each_slab / sketch.stop_cycles(resident))
    if not (own := slab[-1]) or stops < 4:
        return 0, 0
    rows, last = own[0][1] - own[0][0], stages[-1]
    least, total = ceil_div(rows, stops - 1), last.layer.extent[0]
    if last.layer.extent[0] == model.extents[sketch.last][0] > sample <= 4 * least:
        unit = edge = sample  # the last turn differs, since it loads nothing ahead
    else:
        ratios = (total // gcd(total, stage.layer.extent[0]) for stage in stages)
        unit = lcm(last.band, *(ratio for ratio in ratios if ratio <= LONGEST_PERIOD))
        windows = (x for stage in stages if isinstance(x := stage.layer, WindowLayer))
        edge = max(1, sum(ceil(x.window.extent(0) // 2 * total / x.extent[0]) for x in windows))

    def lead_for(turn: int) -> int:
        """It takes the rest, and at least the rows that the upper edge makes different."""
        return (rows - 2 * edge) % turn + edge

    lengths = range(round_up(least, unit), rows // 3 + 1, unit)[:LENGTHS_TRIED]
    if not (turn := min(lengths, key=lambda turn: turn + lead_for(turn), default=0)):
        return 0, 0
    found = row_turns(stages, slab, lead_for(turn), turn, home)
    spared = sum((each.times - 1) * turn for each in found) / rows
    return (lead_for(turn), turn) if spared > 1 / 2 and spared * bands >= worthwhile else (0, 0)


def _tiles(schedule: Schedule | None, stage: pipeline.Stage, box: Box, in_parts: bool) -> int:
    """Roughly the instructions for `box`. A part may need its weights, or its input, loaded."""
    rows, columns, channels = size = size_of(box)
    band = rows if in_parts else min(rows, stage.band)
    if not (schedule and isinstance(layer := stage.layer, ProductLayer)):
        return ceil_div(rows, band)
    pieces = ceil_div(rows, band) * grid_size((band, columns, channels), schedule.piece)
    parts = grid_size(layer.depth_size((schedule.piece or size)[2]), schedule.depth)
    return pieces * (1 + parts * (1 + in_parts))


def _reloads(model: Model, sketch: Sketch) -> tuple[float, float]:
    """The cycles on weights of a turn that finds none in their ring, beyond those of straight code.

    The first figure is for a turn within a row of slabs, and the second for one of whole rows.
    """
    layers = model.graph.layers[sketch.first : sketch.last + 1]
    rate = model.target.dram.bytes_per_cycle
    ring = sketch.cores * model.mapper.weight_ring / rate
    filters = sum(x.kernel.weights.nbytes for x in layers if isinstance(x, ConvLayer))
    again = min(ring, sketch.cores * filters / rate)
    if sketch.dataflow is not Dataflow.WEIGHT or MatMulLayer not in map(type, layers):
        return again, again
    # The next head's weights are loaded anyway, but straight code would have fetched some ahead.
    head = min(ring, sketch.cores * sketch.weight_bus / sketch.splits[0])
    return head, again + min(head, ring - head)


def choose_slab_turn(
    model: Model,
    sketch: Sketch,
    resident: frozenset[int],
    level: int,
    scheduled: Sequence[tuple[Schedule | None, pipeline.Stage]],
    home: Home,
    may_loop: bool,
) -> int:
    """The slabs in a turn of a group that has no turns of rows; 0 if no loop pays."""
    stages, count, forced = [x for _, x in scheduled], prod(sketch.splits), model.options.turn
    if model.graph.in_scan(sketch.first) or count < 3 * max(forced, 1):
        return 0
    if forced > 0 or not may_loop:
        return max(forced, 0)
    first = pipeline.regions(stages, (0, 0, 0), sketch.splits)
    in_parts = sketch.dataflow is Dataflow.OUTPUT
    tiles = sum(_tiles(*x, box, in_parts) for x, box in zip(scheduled, first, strict=True) if box)
    if tiles * count < LEAST_SAVING or not first[-1]:
        return 0
    slabs = pipeline.dealt(stages, sketch.splits, sketch.cores, equal=True)[0]
    outlines = [outline_of(stages, boxes, home) for boxes in slabs]
    across = len({box[1] for boxes in slabs if (box := boxes[-1])})
    # A stop undoes the overlap of two bands or, in a single layer, of two parts.
    steps = tiles / 4 if sketch.first == sketch.last else size_of(first[-1])[0] / stages[-1].band
    cycles, reloads = sketch.cycles(resident, level), _reloads(model, sketch)
    overlap = (sketch.cycles(resident, NONE) - cycles) / len(slabs) / max(steps, 1)
    stop = max(overlap, sketch.stop_cycles(resident)) + STOP_LATENCIES * model.target.dram.latency
    weights_stay = sketch.dataflow is Dataflow.WEIGHT

    def spared(length: int) -> int:
        """The slabs that need not be compiled, if the loops cost little enough."""
        found, lost, whole_rows = slab_turns(slabs, outlines, length), 0.0, length >= across
        for lead, loop in zip(found[::2], found[1::2], strict=False):
            has_weights = weights_stay and lead.boxes and not whole_rows
            lost += stop + loop.times * (stop + (0 if has_weights else reloads[whole_rows]))
        return sum(x.times - 1 for x in found) * length if lost <= LOSS * cycles else 0

    least = (stop + (0 if weights_stay else reloads[0])) * len(slabs) / (LOSS * cycles)
    # It may take several slabs to come back to the same place in a beat, or in a row of slabs.
    units = (1, 4, model.target.dram.beat_bytes, across)
    lengths = {round_up(ceil(least * more), unit) for more in (1, 1.25, 1.5, 2) for unit in units}
    gains = {n: spared(n) for n in sorted(lengths) if n * tiles <= LONGEST_TURN}
    best = max(gains, key=gains.__getitem__, default=0)
    gain = gains.get(best, 0)
    return best if 2 * gain >= len(slabs) and gain * tiles * sketch.cores >= LEAST_SAVING else 0
