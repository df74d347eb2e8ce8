"""Chooses the turns of a long group, which then compiles to a loop instead of to all its tiles."""

from collections.abc import Callable, Hashable, Sequence
from math import ceil, gcd, lcm

from ....dialects.tile import pipeline
from ....dialects.tile.layers import WindowLayer
from ....dialects.tile.schedule import Dataflow
from ....dialects.tile.turns import turns
from ....targets.cost import ceil_div, round_up
from .model import Model
from .sketch import Sketch

LOSS = 0.015  # of a group's cycles, to the engines' stop at the end of each turn
# Bands that need not be compiled, for a loop to be worth any cycles: these take a second or
# two. A batch lengthens all groups and not only the first few, so there less of each adds up.
LEAST_SAVING, LEAST_SAVING_IN_BATCH = 2000, 200
LENGTHS_TRIED = 6


def choose_turns(
    model: Model,
    sketch: Sketch,
    resident: frozenset[int],
    level: int,
    stages: Sequence[pipeline.Stage],
    home: Callable[[Hashable], Hashable],
) -> tuple[int, int]:
    """The rows of the first turn and of the others; both are 0 if no loop pays."""
    if pinned := model.graph.pins[sketch.first].loop:
        return pinned.lead, pinned.turn
    if model.graph.in_scan(sketch.first):  # loops do not nest
        return 0, 0
    if model.options.turn > 0:
        return 0, model.options.turn
    # A band that the end of a turn cuts short would load all its weights once more.
    streams = sketch.dataflow is Dataflow.INPUT and sketch.first < sketch.last
    slabs = sketch.splits[1] * sketch.splits[2]
    bands = slabs * sum(stage.layer.extent[0] / stage.band for stage in stages)
    samples, sample = model.graph.layers[sketch.last].result.shape[:2]
    worthwhile = LEAST_SAVING if samples == 1 else LEAST_SAVING_IN_BATCH
    if not model.options.loops or streams or bands < worthwhile:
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
        unit = lcm(last.band, *(ratio for ratio in ratios if ratio <= 8))
        windows = (x for stage in stages if isinstance(x := stage.layer, WindowLayer))
        edge = max(1, sum(ceil(x.window.extent(0) // 2 * total / x.extent[0]) for x in windows))

    def lead_for(turn: int) -> int:
        """It takes the rest, and at least the rows that the upper edge makes different."""
        return (rows - 2 * edge) % turn + edge

    lengths = range(round_up(least, unit), rows // 3 + 1, unit)[:LENGTHS_TRIED]
    if not (turn := min(lengths, key=lambda turn: turn + lead_for(turn), default=0)):
        return 0, 0
    found = turns(stages, slab, lead_for(turn), turn, home)
    spared = sum((each.times - 1) * turn for each in found) / rows
    return (lead_for(turn), turn) if spared > 1 / 2 and spared * bands >= worthwhile else (0, 0)
