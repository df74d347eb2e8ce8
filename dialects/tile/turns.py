"""Cuts a slab into turns, and finds those that repeat, so that they are compiled once.

A turn takes every stage some rows further, and line buffers carry their rows over to the next.
Away from the edges, each turn does what the one before did, with each buffer moved on by a step.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from .boxes import Box, size_of
from .layers import CopyLayer
from .pipeline import Stage

Boxes = tuple[Box | None, ...]  # what each stage computes


class Turns(NamedTuple):
    """A turn that runs so many `times`, at first on `boxes`. `steps` are in rows, by buffer."""

    boxes: Boxes
    times: int
    steps: dict[Hashable, int]


def _each_turn(stages: Sequence[Stage], slab: Sequence[Box | None], ends: range) -> Iterator[Boxes]:
    """`ends` are rows of the last stage. Other outputs keep pace, and a last turn does the rest."""
    done = [box[0][0] if box else 0 for box in slab]
    unread = {stage.output for stage in stages if isinstance(stage.layer, CopyLayer)}
    leading: list[set[Hashable]] = []  # for each stage, the loads that it is first to read
    for stage in stages:
        leading.append(unread.intersection(stage.inputs))
        unread -= leading[-1]
    for end in (*ends, None):
        needed: dict[Hashable, int] = {}
        found: list[Box | None] = [None] * len(stages)
        for index, box in reversed(list(enumerate(slab))):
            layer, inputs, output, band, kept = stages[index]
            if not box:
                continue
            stop = box[0][1] if end is None else needed.get(output, 0)
            if kept and end is not None:
                stop = max(stop, end * layer.extent[0] // stages[-1].layer.extent[0])
            stop = min(stop + -stop % layer.granule[0], box[0][1])
            if stop > done[index]:
                found[index] = part = ((done[index], stop), box[1], box[2])
                done[index] = stop
                # A load runs a band ahead, so that the next turn need not wait for DRAM.
                ahead = ((part[0][0], min(stop + band, box[0][1])), box[1], box[2])
                for operand, key in enumerate(inputs):
                    if read := layer.reads(operand, ahead if key in leading[index] else part):
                        needed[key] = max(needed.get(key, 0), read[0][1])
        yield tuple(found)


def _outline(
    stages: Sequence[Stage], boxes: Boxes
) -> tuple[list[object], list[tuple[Hashable, int]]]:
    """All that a turn does but where, and the first row of each of its accesses."""
    work: list[object] = []
    rows: list[tuple[Hashable, int]] = []
    for stage, box in zip(stages, boxes, strict=True):
        work.append(box and (size_of(box), stage.layer.outline(box)))
        for operand, key in enumerate((*stage.inputs, stage.output)) if box else ():
            access = box and (stage.layer.reads(operand, box) if stage.inputs[operand:] else box)
            work.append(access and (size_of(access), access[1:]))
            rows += [(key, access[0][0])] if access else []
    return work, rows


def turns(
    stages: Sequence[Stage],
    slab: Sequence[Box | None],
    lead: int,
    rows: int,
    home: Callable[[Hashable], Hashable],
) -> list[Turns]:
    """After a first of `lead` rows of the last stage, turns of `rows`; with 0, the slab is one.

    `home` gives the buffer in which each key lies.
    """
    if not (rows and (own := slab[-1])):
        return [Turns(tuple(slab), 1, {})]
    found: list[Turns] = []
    earlier, starts = None, list[tuple[Hashable, int]]()
    for boxes in _each_turn(stages, slab, range(own[0][0] + (lead or rows), own[0][1], rows)):
        work, places = _outline(stages, boxes)
        pairs = zip(starts, places, strict=True) if work == earlier else ()
        moves = {(home(key), after - before) for (key, before), (_, after) in pairs}
        steps = dict(moves)
        if moves and len(steps) == len(moves) and found[-1].steps in ({}, steps):
            found[-1] = Turns(found[-1].boxes, found[-1].times + 1, steps)
        else:
            found.append(Turns(boxes, 1, {}))
        earlier, starts = work, places
    return found
