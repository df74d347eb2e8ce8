"""Cuts a group's work into turns, and finds those that repeat, so that they are compiled once.

A turn is some rows of a slab, or else some whole slabs. Away from the edges, each does what the one
before did, with each buffer moved on by a step. Line buffers carry rows over only within a slab.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from .boxes import Box, Extent, corner_of, distance, size_of
from .layers import CopyLayer
from .pipeline import Boxes, Stage

Home = Callable[[Hashable], Hashable]  # gives the buffer in which a key lies
Steps = dict[Hashable, Extent]  # by buffer


class Turns(NamedTuple):
    """A turn that runs so many `times`, at first on the `boxes` of some rows or of each slab."""

    boxes: Sequence[Boxes]
    times: int
    steps: Steps


class Outline(NamedTuple):
    """All that some `work` does but where, and the `corners` of its accesses to the `homes`."""

    work: list[object]
    homes: list[Hashable]
    corners: list[Extent]

    def steps_to(self, later: "Outline") -> Steps | None:
        """How far each buffer moves on, if that is all that differs."""
        if self.work != later.work:
            return None
        moves = set(zip(self.homes, map(distance, self.corners, later.corners), strict=True))
        return steps if len(steps := dict(moves)) == len(moves) else None


def outline_of(stages: Sequence[Stage], boxes: Boxes, home: Home) -> Outline:
    """A layer's channels are part of its work, since each has weights of its own."""
    found = Outline([], [], [])
    for (layer, inputs, output, _, _), box in zip(stages, boxes, strict=True):
        found.work.append(box and (layer.outline(box), isinstance(layer, CopyLayer) or box[2]))
        for operand, key in enumerate((*inputs, output)) if box else ():
            access = box and (layer.reads(operand, box) if inputs[operand:] else box)
            found.work.append(access and size_of(access))
            if access:
                found.homes.append(home(key))
                found.corners.append(corner_of(access))
    return found


def _each_turn(stages: Sequence[Stage], slab: Boxes, ends: range) -> Iterator[Boxes]:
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


def row_turns(
    stages: Sequence[Stage], slab: Boxes, lead: int, rows: int, home: Home
) -> list[Turns]:
    """After a first of `lead` rows of the last stage, turns of `rows`; with 0, the slab is one."""
    if not (rows and (own := slab[-1])):
        return [Turns([slab], 1, {})]
    found: list[Turns] = []
    earlier = None
    for boxes in _each_turn(stages, slab, range(own[0][0] + (lead or rows), own[0][1], rows)):
        outline = outline_of(stages, boxes, home)
        steps = earlier and earlier.steps_to(outline)
        if (
            steps
            and not any(x[1] or x[2] for x in steps.values())
            and found[-1].steps in ({}, steps)
        ):
            found[-1] = Turns(found[-1].boxes, found[-1].times + 1, steps)
        else:
            found.append(Turns([boxes], 1, {}))
        earlier = outline
    return found


def slab_turns(slabs: Sequence[Boxes], outlines: Sequence[Outline], length: int) -> list[Turns]:
    """Turns of `length` slabs. What they leave over runs before them, and brings the weights."""
    found, done, first = list[Turns](), 0, 0
    for steps, run in groupby(map(Outline.steps_to, outlines, outlines[length:])):
        end = first + len(list(run)) + length
        times = (end - max(first, done)) // length
        if steps and times > 1:
            start = end - times * length
            found += [
                Turns(slabs[done:start], 1, {}),
                Turns(slabs[start:end][:length], times, steps),
            ]
            done = end
        first = end - length
    return [*found, Turns(slabs[done:], 1, {})]
