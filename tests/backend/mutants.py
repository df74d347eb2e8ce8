"""Checks the verifier against the simulator, on valid programs that have been spoiled at random.

PYTHONPATH=tests python tests/backend/mutants.py 5000 [MODEL.npu ...]
"""

import sys
import warnings
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
from pipelined_programs import random_inputs
from sample_programs import variety

from npuc.backend.execution import operands, with_operands
from npuc.backend.loadable import Loadable
from npuc.backend.verifier import verify
from npuc.dialects.npu import SLOTS, SRAMS, Barrier, Bundle, Memory
from npuc.errors import Error
from npuc.simulator.faults import Fault
from npuc.simulator.machine import Machine
from npuc.simulator.placements import unpack

JITTER_SEEDS = range(4)


def drop_event(instruction, rng):
    role = rng.choice(["wait", "signal"])
    events = getattr(instruction, role)
    return replace(instruction, **{role: tuple(rng.sample(events, max(len(events) - 1, 0)))})


def swap_event(instruction, rng):
    if rng.random() < 0.2:
        return replace(instruction, wait=instruction.signal, signal=instruction.wait)
    role = rng.choice(["wait", "signal"])
    events = getattr(instruction, role)
    return replace(instruction, **{role: events and (rng.randrange(8), *events[1:])})


def _change_one_operand(instruction, rng, change):
    chosen = rng.choice(operands(instruction) or [None])
    return with_operands(instruction, lambda each: change(each) if each is chosen else each)


def shift_address(instruction, rng):
    distance = rng.choice([-1, 1]) * rng.choice([1, 4, 32, 64, 256, 4096])
    return _change_one_operand(instruction, rng, lambda operand: operand.shifted(distance))


def shrink_buffer(instruction, rng):
    def shrunk(operand):
        if operand.window:
            start, size = operand.window
            return operand._replace(window=(start, rng.randint(size // 2, size - 1)))
        return operand._replace(strides=tuple(s // rng.choice([1, 2]) for s in operand.strides))

    return _change_one_operand(instruction, rng, shrunk)


def shrink_work(instruction, rng):
    name = "shape" if hasattr(instruction, "shape") else "extent"
    if not (sizes := list(getattr(instruction, name, ()))):
        return instruction
    sizes[rng.randrange(len(sizes))] -= 1
    return replace(instruction, **{name: tuple(sizes)})


def merge_bundles(first, second):
    """Moves one instruction into a free slot of the bundle before it."""
    taken = {SLOTS[slot.engine] for slot in first.slots}
    moved = tuple(slot for slot in second.slots if SLOTS[slot.engine] not in taken)[:1]
    left = tuple(slot for slot in second.slots if slot not in moved)
    return [Bundle(first.slots + moved, first.scalar), Bundle(left, second.scalar)]


def swap_bundles(first, second):
    return [second, first]


def drop_bundle(first, second):
    return [second]


def drop_barrier(first, second):
    return [Bundle(first.slots) if isinstance(first.scalar, Barrier) else first, second]


def narrow_barrier(first, second):
    if isinstance(barrier := first.scalar, Barrier):
        first = Bundle(first.slots, replace(barrier, engines=barrier.engines[:-1]))
    return [first, second]


OF_INSTRUCTIONS = (drop_event, swap_event, shift_address, shrink_buffer, shrink_work)
OF_BARRIERS = (drop_barrier, narrow_barrier)
OF_BUNDLES = (merge_bundles, swap_bundles, drop_bundle, *OF_BARRIERS)


def mutated(program, mutation, rng):
    core = rng.randrange(len(program.cores))
    code = list(program.cores[core])
    if len(code) < 2:
        return program
    barriers = [at for at, bundle in enumerate(code[:-1]) if isinstance(bundle.scalar, Barrier)]
    at = rng.choice(barriers if mutation in OF_BARRIERS and barriers else range(len(code) - 1))
    if mutation in OF_BUNDLES:
        code[at : at + 2] = mutation(*code[at : at + 2])
    elif slots := list(code[at].slots):
        slot = rng.randrange(len(slots))
        slots[slot] = mutation(slots[slot], rng)
        code[at] = Bundle(tuple(slots), code[at].scalar)
    return replace(program, cores=(*program.cores[:core], tuple(code), *program.cores[core + 1 :]))


def results(program, target, jitter=None):
    """With jitter, all unwritten memory also holds other bytes, so that reading it shows."""
    machine = Machine(program, target, jitter)
    memories = machine.load(random_inputs(program))
    if jitter is not None:
        noise = np.random.default_rng(jitter)
        for seen in memories:
            for memory in (*SRAMS, Memory.ARENA, Memory.OUTPUT):
                seen[memory][...] = noise.integers(0, 256, seen[memory].shape, np.uint8)
    with warnings.catch_warnings(action="ignore"):  # wrong data may overflow FP16
        machine.play(memories)
    return [x.tobytes() for x in unpack(program.header.outputs, memories[0][Memory.OUTPUT])]


def outcome(mutant, target, expected):
    try:
        loadable = Loadable.from_programs(target, [mutant])
    except Error:
        return "not encodable"
    try:
        verify(loadable)
    except Error:
        return "rejected"
    try:
        first, *others = (results(mutant, target, seed) for seed in (None, *JITTER_SEEDS))
    except Fault:
        return "ESCAPED"
    if any(other != first for other in others):
        return "ESCAPED"
    return "harmless" if first == expected else "caught by comparison"


def campaign(loadables, count, seed=0):
    """How often each mutation had each outcome. No mutant may have ESCAPED the verifier."""
    originals = [
        (program, each.target, results(program, each.target))
        for each in loadables
        for program in each.programs
    ]
    rng, outcomes = Random(seed), Counter()
    while outcomes.total() < count:
        program, target, expected = rng.choice(originals)
        mutation = rng.choice(OF_INSTRUCTIONS + OF_BUNDLES)
        if (mutant := mutated(program, mutation, rng)).cores != program.cores:
            outcomes[mutation.__name__, outcome(mutant, target, expected)] += 1
    return outcomes


if __name__ == "__main__":
    counts = campaign([*map(Loadable.load, sys.argv[2:])] or variety(), int(sys.argv[1]))
    for (name, result), times in sorted(counts.items()):
        print(f"{name:15}{result:22}{times:6}")
    sys.exit(any(result == "ESCAPED" for _, result in counts))
