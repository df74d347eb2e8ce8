"""Code as stretches of straight code, some of which are kept loops.

    barrier; set r1, 0; loop 33 { instructions; add r1, step; barrier }

All engines finish before a kept loop and after each turn, so a pass can treat each stretch as
straight code of its own. The addresses in a loop are those of its first turn.
"""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple, cast

from .instructions import Engine, Instruction
from .program import Bundle, Item
from .scalar import Add, Barrier, Loop, Set

FENCE = Barrier(tuple(Engine))


class Stretch(NamedTuple):
    """It runs so many `times`. `steps` move the registers on after each."""

    items: Sequence[Item]
    times: int = 1
    steps: tuple[Add, ...] = ()


def stretches_of(items: Sequence[Item]) -> list[Stretch] | None:
    """None if the code has other loops or address arithmetic. A loop's own scalars stand alone."""
    if {Bundle, Set, Add, Loop}.isdisjoint(map(type, items)):
        return [Stretch(items)]
    plain = [x.scalar if isinstance(x, Bundle) and not x.slots else x for x in items]
    found, start = list[Stretch](), 0
    for index, loop in enumerate(plain):
        if isinstance(loop, Loop) and index >= start:
            stop = index + 1 + loop.bundles
            last_first = reversed(plain[index + 1 : stop - 1])
            steps = tuple(takewhile(lambda x: isinstance(x, Add), last_first))[::-1]
            kept = Stretch(
                items[index + 1 : stop - 1 - len(steps)], loop.count, cast(tuple[Add, ...], steps)
            )
            before, after = _frame(kept)
            first = index + 1 - len(before)
            if (
                first < start
                or plain[first : index + 1] != before
                or plain[stop - len(after) : stop] != after
            ):
                return None
            found += [Stretch(items[start:first]), kept]
            start = stop
    found.append(Stretch(items[start:]))
    scalars = (x.scalar if isinstance(x, Bundle) else x for each in found for x in each.items)
    return None if any(x in (Set, Add, Loop) for x in set(map(type, scalars))) else found


def _frame(loop: Stretch) -> tuple[list[Item], list[Item]]:
    start = (Set(step.register, 0) for step in loop.steps)
    length = len(loop.items) + len(loop.steps) + 1
    return [FENCE, *start, Loop(loop.times, length)], [*loop.steps, FENCE]


def joined(stretches: Iterable[Stretch]) -> list[Item]:
    items: list[Item] = []
    for stretch in stretches:
        before, after = _frame(stretch) if stretch.times > 1 else ((), ())
        items += (*before, *stretch.items, *after)
    return items


def awaits_events(items: Sequence[Item]) -> bool:
    """Whether the code is as lowering leaves it: no events, no bundles, and only kept loops."""
    return bool(found := stretches_of(items)) and all(
        not (item.wait or item.signal) if isinstance(item, Instruction) else type(item) is Barrier
        for stretch in found
        for item in stretch.items
    )
