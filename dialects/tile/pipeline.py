"""The order in which a group of layers runs, depth-first, through line buffers.

A group is cut into *slabs*. In a slab, each stage walks down its rows in *bands*, and runs a band
only when a later stage needs it. So a tensor between two stages needs room for a few rows alone.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, product
from math import lcm
from typing import NamedTuple, cast

from .boxes import Box, Extent, Span, evenly, hull, share, widened
from .layers import Layer

Boxes = tuple[Box | None, ...]  # what each stage computes


class Stage(NamedTuple):
    """A layer between buffers, in bands of at most `band` rows.

    If the output outlives the group, `kept` is the granule at which slabs may share it out.
    """

    layer: Layer
    inputs: tuple[Hashable, ...]
    output: Hashable
    band: int
    kept: Extent | None


def slabs(splits: Extent) -> Iterator[Extent]:
    """The position of each slab. Channels change slowest, so that weights stay for longest."""
    for channel, row, column in product(range(splits[2]), range(splits[0]), range(splits[1])):
        yield row, column, channel


def slab_share(
    layer: Layer, kept: Extent, slab: Extent, splits: Extent, equal: bool = False
) -> Box | None:
    """The part of a kept output that a slab writes. Shares never overlap."""
    spans = [
        share(size, index, count, min(lcm(unit, own), size), equal)
        for size, index, count, unit, own in zip(
            layer.extent, slab, splits, kept, layer.granule, strict=True
        )
    ]
    return (spans[0], spans[1], spans[2]) if all(low < high for low, high in spans) else None


def regions(stages: Sequence[Stage], slab: Extent, splits: Extent, equal: bool = False) -> Boxes:
    """What each stage computes in a slab: its share, and the halos that later stages need."""
    needed: dict[Hashable, Box] = {}
    found: list[Box | None] = []
    for layer, inputs, output, _, kept in reversed(stages):
        box = layer.covering(needed[output]) if output in needed else None
        if kept and (own := slab_share(layer, kept, slab, splits, equal)):
            box = hull(box, own)
        box = box and widened(box, layer.granule, layer.extent)
        found.append(box)
        for operand, key in enumerate(inputs):
            if box and (read := layer.reads(operand, box)):
                needed[key] = hull(needed.get(key), read)
    return tuple(found[::-1])


def dealt(stages: Sequence[Stage], splits: Extent, cores: int, equal: bool) -> list[list[Boxes]]:
    """The regions of each slab of each core."""
    found = [regions(stages, slab, splits, equal) for slab in slabs(splits)]
    found = list(filter(any, found)) if equal else found
    return [found[first:last] for first, last in evenly((0, len(found)), -(-len(found) // cores))]


class Band(NamedTuple):
    """Some rows of a stage's output, and what they read of each operand."""

    stage: int
    box: Box
    reads: tuple[Box | None, ...]


def _cut(rows: Span, demands: list[int], most: int, granule: int) -> list[Span]:
    """Bands of `rows` that end where a reader's demands end, so that few rows are made early."""
    low, high = rows
    ends = sorted({min(end + -end % granule, high) for end in demands if end > low} | {high})
    bands: list[Span] = []
    for end, following in zip(ends, [*ends[1:], None], strict=True):
        if following is None or following - low > most:
            bands += evenly((low, end), most, granule)
            low = end
    return bands


def _bands(
    stages: Sequence[Stage], boxes: Sequence[Box | None]
) -> tuple[list[list[Band]], list[int]]:
    """Each stage's bands, from the last to the first, and the stages whose output none reads."""
    demands: dict[Hashable, list[int]] = {}  # for each buffer, the rows at which its reads end
    waiting: list[list[Band]] = [[] for _ in stages]
    for index in reversed(range(len(stages))):
        layer, inputs, output, most, _ = stages[index]
        if not (box := boxes[index]):
            continue
        for rows in reversed(_cut(box[0], demands.get(output, []), most, layer.granule[0])):
            tile = (rows, box[1], box[2])
            reads = tuple(layer.reads(operand, tile) for operand in range(len(inputs)))
            waiting[index].append(Band(index, tile, reads))
        for operand, key in enumerate(inputs):
            demands[key] = [r[0][1] for band in waiting[index] if (r := band.reads[operand])]
    return waiting, [index for index, stage in enumerate(stages) if stage.output not in demands]


def interleave(stages: Sequence[Stage], boxes: Sequence[Box | None]) -> list[Band]:
    """The bands of one slab, in the order that they run.

    The sink that is furthest behind asks for its next band, and gets the rows that it lacks first.
    """
    waiting, sinks = _bands(stages, boxes)
    writer = {stage.output: index for index, stage in enumerate(stages)}
    sources = [[writer.get(key) for key in stage.inputs] for stage in stages]
    followers = [index for index in sinks if any(s is not None for s in sources[index])]
    order: list[Band] = []

    def missing(index: int) -> int | None:
        """A stage that has yet to make rows for the next band of stage `index`."""
        for source, read in zip(sources[index], waiting[index][-1].reads, strict=True):
            bands = [] if source is None else waiting[source]
            if read and bands and bands[-1].box[0][0] < read[0][1]:
                return source
        return None

    def progress(index: int) -> float:
        low, high = cast(Box, boxes[index])[0]
        return (waiting[index][-1].box[0][0] - low) / (high - low)

    def unfinished(indices: Iterable[int]) -> list[int]:
        return [index for index in indices if waiting[index]]

    # Rows that no reader wants yet are for a later group, or a later turn.
    while behind := unfinished(sinks) or unfinished(range(len(stages))):
        index = min(behind, key=progress)
        while (source := missing(index)) is not None:
            index = source
        order.append(waiting[index].pop())
        for index in followers:  # they only free rows, so they run as soon as they can
            while waiting[index] and missing(index) is None:
                order.append(waiting[index].pop())
    return order


def live_rows(
    stages: Sequence[Stage], order: Sequence[Band], homes: Mapping[Hashable, Hashable]
) -> dict[Hashable, int]:
    """The rows that each line buffer needs. `homes` gives the line buffer of each key in one."""
    spans: dict[Hashable, list[tuple[Span, bool]]] = defaultdict(list)
    for band in order:
        stage = stages[band.stage]
        for key, read in zip(stage.inputs, band.reads, strict=True):
            if read and key in homes:
                spans[homes[key]].append((read[0], False))
        if stage.output in homes:
            spans[homes[stage.output]].append((band.box[0], True))
    needed: dict[Hashable, int] = {}
    for home, accesses in spans.items():
        oldest_to_come = list(accumulate((rows[0] for rows, _ in reversed(accesses)), min))[::-1]
        newest = accumulate((rows[1] if writes else 0 for rows, writes in accesses), max)
        needed[home] = max(new - old for new, old in zip(newest, oldest_to_come, strict=True))
    return needed
