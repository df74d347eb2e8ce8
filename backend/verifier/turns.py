"""Proves the later turns of a loop from one turn, without running them.

Take a loop that ends each turn with a barrier on all engines, and takes as many signals as it
gives. Then no turn can race with another, and all that follow such a barrier have the same order
within them. Each access moves by a constant step. If those that move differently can never meet,
two accesses overlap in one turn exactly if they do in any. What is left is whether each is aligned,
in range and finds its bytes written, which is checked for all turns at once. A loop for which any
of this fails is run turn by turn instead.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import combinations, groupby

from ...dialects.npu import (
    DRAM,
    SRAMS,
    Access,
    Barrier,
    Bundle,
    Engine,
    Instruction,
    LoadWeight,
    Memory,
    Operand,
    Scalar,
)
from ...dialects.npu.footprint import ports
from .dram import Dram
from .operations import LANES, Operation
from .rules import Rules
from .sram import Sram


def is_fence(scalar: Scalar | None) -> bool:
    return isinstance(scalar, Barrier) and set(scalar.engines) == set(Engine)


def has_separate_turns(body: Sequence[Bundle]) -> bool:
    scalars, slots = (
        [bundle.scalar for bundle in body],
        [x for bundle in body for x in bundle.slots],
    )
    return (
        is_fence(scalars[-1])
        and not any(isinstance(x, Barrier) and x.all_cores for x in scalars)
        and Counter(e for x in slots for e in x.wait) == Counter(e for x in slots for e in x.signal)
    )


def _reach(access: Access, step: int, turns: int) -> Access:
    """One run around all that `access` touches in this turn and the next `turns`."""
    memory, address, strides, window, _ = access.operand
    reaches = [step * turns, *((n - 1) * s for n, s in zip(access.shape, strides, strict=False))]
    low = address + sum(reach for reach in reaches if reach < 0)
    high = address + sum(reach for reach in reaches if reach > 0) + access.shape[-1]
    if window and (step or low < window[0] or high > sum(window)):
        low, high = window[0], sum(window)
    return Access(Operand(memory, low), (high - low,), access.writes)


def _may_meet(first: Access, second: Access) -> bool:
    (start, size), (other, length) = ((x.operand.address, x.shape[0]) for x in (first, second))
    return (first.writes or second.writes) and start < other + length and other < start + size


def prove_turns(
    latest: Sequence[Operation],
    following: Sequence[Instruction],
    turns: int,
    rules: Rules,
    srams: Mapping[Memory, Sram],
    dram: Dram,
) -> bool:
    """Whether the `turns` after the `latest` are sound. If so, it records their effects.

    `following` is the first of them, which shows how each access moves.
    """
    moves: list[tuple[Operation, Access, int]] = []
    for operation, instruction in zip(latest, following, strict=True):
        is_compressed = isinstance(instruction, LoadWeight) and instruction.compressed
        for old, new in zip(operation.accesses, instruction.accesses(rules.target), strict=True):
            step, window = new.operand.address - old.operand.address, new.operand.window
            moves.append((operation, old, step % window[1] if window else step))
            if step and is_compressed and not new.writes:  # each turn would have another mask
                return False
            if step % rules.target.dram.beat_bytes and new.operand.memory in DRAM:
                return False
    reaches = [_reach(access, step, turns) for _, access, step in moves]
    alike: dict[tuple[Memory, object], set[Access]] = {}
    for (_, access, step), reach in zip(moves, reaches, strict=True):
        memory = access.operand.memory
        if not 0 <= reach.operand.address <= rules.sizes[memory] - reach.shape[0]:
            return False
        alike.setdefault((memory, step and (step, access.operand.window)), set()).add(reach)
    for (first, ours), (second, theirs) in combinations(alike.items(), 2):
        if first[0] is second[0] and any(_may_meet(a, b) for a in ours for b in theirs):
            return False

    held: dict[Operation, int] = dict.fromkeys(latest, 0)
    for (operation, access, step), reach in zip(moves, reaches, strict=True):
        held[operation] |= ports([reach if step else access], rules.target)
    for _, bundle in groupby(latest, lambda operation: operation.bundle):
        if any(held[first] & held[second] for first, second in combinations(bundle, 2)):
            return False

    places: set[Access] = set()  # in SRAM, where a line buffer soon repeats them
    sweeps: list[tuple[Operation, Access]] = []
    for (operation, access, step), reach in zip(moves, reaches, strict=True):
        operand = access.operand
        if step and operand.memory in SRAMS:
            if srams[operand.memory].holds(reach):  # as a line buffer soon does
                continue
            for turn in range(1, turns + 1):
                places.add(moved := access._replace(operand=operand.shifted(turn * step)))
                if moved == access:
                    break
        elif step:
            swept = operand.shifted(step)._replace(strides=(step, *operand.strides))
            sweeps.append((operation, Access(swept, (turns, *access.shape), access.writes)))
    if not all(x.writes or srams[x.operand.memory].holds(x) for x in places):
        return False
    if not all(x.writes or dram.holds(x) for _, x in sweeps):
        return False
    for access in (access for access in places if access.writes):
        srams[access.operand.memory].fill(access)
    for operation, access in sweeps:
        dram.record(_after_its_turn(operation), access)
    return True


def _after_its_turn(operation: Operation) -> Operation:
    """It stands for its later turns, which only another core can race with."""
    later, first = copy(operation), operation.core * len(LANES)
    own = range(first, first + len(LANES))
    later.clock = [2**31 if lane in own else tick for lane, tick in enumerate(operation.clock)]
    return later
