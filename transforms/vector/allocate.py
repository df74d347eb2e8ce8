"""Gives the values of a vector program their registers, by linear scan.

One scan serves scalar and vector registers, accumulators and spill slots. A value wider than a
register takes even-aligned pairs, which alias the single registers. When a file is full, the scan
evicts the values that are cheapest to do without; they are rewritten together, and it runs again.
A constant or a loaded value is fetched anew where it is needed. Any other is stored once, where it
is made, so one that was hoisted is spilled outside the loop.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...dialects.npu.vector_steps import File, Opcode, Register, Step, pitch
from .schedule import Op, Value

REPEATABLE = (Opcode.SET, Opcode.SPLAT, Opcode.LOAD)


class Allocation(NamedTuple):
    steps: tuple[Step, ...]
    spill_slots: int
    evictions: int


@dataclass
class _Life:
    """From the op that writes a value to the last one that needs it. That may reuse its place."""

    start: int
    stop: int
    repeatable: bool
    traffic: int  # steps that an eviction would add to the running program


def allocate(ops: Sequence[Op], files: Mapping[File, range]) -> Allocation | None:
    """The program on the registers of `files`, or None if it does not fit them."""
    evictions = 0
    while scan := _scan(_lives(ops), files):
        places, evicted = scan
        if not evicted:
            slots = [places[v] + v.width for v in places if v.file is File.SPILL]
            steps = tuple(_with_registers(op, places) for op in ops)
            return Allocation(steps, max(slots, default=0), evictions)
        ops = list(_evict(ops, evicted))
        evictions += len(evicted)
    return None


def _with_registers(op: Op, places: Mapping[Value, int]) -> Step:
    registers = tuple(Register(places[x], bool(x.turns), x.single) for x in op.values)
    return op.step._replace(registers=registers + op.step.registers)


def _lives(ops: Sequence[Op]) -> dict[Value, _Life]:
    lives: dict[Value, _Life] = {}
    loops: list[tuple[int, set[Value]]] = []  # where each open loop starts, and what it uses
    deepest = 0
    for position, op in enumerate(ops):
        if op.step.opcode is Opcode.FOR:
            loops.append((position, set()))
            deepest = len(loops)
        elif op.step.opcode is Opcode.END:
            start, used = loops.pop()
            for value in used:
                life = lives[value]
                if value.turns and len(loops) == deepest - 1:  # it fills up all through its sweep
                    life.start = min(life.start, start)
                if life.start <= start:  # the next turn needs it too
                    life.stop = position
            if loops:
                loops[-1][1].update(used)
        for value in op.values:
            if value not in lives:
                again = op.step.opcode in REPEATABLE
                lives[value] = _Life(
                    position, position, again, -op.repeats if again else op.repeats
                )
            else:
                lives[value].stop = position
                lives[value].traffic += op.repeats
            if loops:
                loops[-1][1].add(value)
    return lives


def _scan(
    lives: Mapping[Value, _Life], files: Mapping[File, range]
) -> tuple[dict[Value, int], set[Value]] | None:
    """Places for the values, and those that had to give way. None if no more can."""
    places: dict[Value, int] = {}
    evicted: set[Value] = set()
    active: list[Value] = []

    def can_go(value: Value) -> bool:
        return value.spillable and bool(lives[value].repeatable or files[File.SPILL])

    def price(value: Value) -> float:
        life = lives[value]
        return life.traffic / (life.stop - life.start)

    for value in sorted(lives, key=lambda value: lives[value].start):
        active = [other for other in active if lives[other].stop > lives[value].start]
        while value not in evicted:
            taken = sum(_mask(x) << places[x] for x in active if x.file is value.file)
            if (place := _first_fit(value, taken, files[value.file])) is not None:
                places[value] = place
                active.append(value)
                break
            victims = [x for x in (*active, value) if can_go(x) and x.file is value.file]
            if not victims:
                return (places, evicted) if evicted else None
            evicted.add(min(victims, key=price))
            active = [other for other in active if other not in evicted]
    return places, evicted


def _mask(value: Value) -> int:
    return (1 << (pitch(value.width) * max(value.turns, 1))) - 1


def _first_fit(value: Value, taken: int, file: range) -> int | None:
    mask = _mask(value)
    # Aligning a value to its whole width leaves no gap that is too small for its like.
    for place in range(file.start, file.stop - mask.bit_length() + 1, pitch(value.width)):
        if not taken & (mask << place):
            return place
    return None


def _evict(ops: Sequence[Op], evicted: set[Value]) -> Iterator[Op]:
    """The program in which each evicted value has a register only next to each of its uses."""
    fetches: dict[Value, Op] = {}
    for op in ops:
        brief = {x: replace(x, spillable=False) for x in op.values if x in evicted}
        made = [value for value in brief if value not in fetches]
        if made and op.step.opcode in REPEATABLE:
            fetches[made[0]] = Op(op.step)
            continue
        for value in brief:
            if fetch := fetches.get(value):
                yield Op(fetch.step, (brief[value], *fetch.values), op.repeats)
        yield op._replace(values=tuple(brief.get(value, value) for value in op.values))
        for value in made:
            slot = replace(value, file=File.SPILL, spillable=False)
            fetches[value] = Op(Step(Opcode.RELOAD, dtype=value.dtype), (slot,))
            yield Op(Step(Opcode.SPILL, dtype=value.dtype), (slot, brief[value]), op.repeats)
