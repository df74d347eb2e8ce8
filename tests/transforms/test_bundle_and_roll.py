"""Packing and rolling change a program's size, and never its results."""

import numpy as np
import pytest
from machine_programs import EDGE32, act, program, source, variant
from pipelined_programs import after, expected_product, matrix_product, outputs_of, random_inputs

from npuc.backend.encoding import encode_core
from npuc.backend.verifier import verify_program
from npuc.dialects import npu
from npuc.dialects.npu import Engine, Loop, Nop
from npuc.simulator.machine import Machine
from npuc.transforms.npu.bundle import BundlePass
from npuc.transforms.npu.roll import RollPass


def size(packed, target=EDGE32):
    return len(encode_core(packed.cores[0], target))


def cycles(packed):
    return max(operation.end for operation in Machine(packed, EDGE32).timeline.operations)


def loops(packed):
    return [bundle.scalar for bundle in packed.cores[0] if isinstance(bundle.scalar, Loop)]


@pytest.mark.parametrize("buffers", [1, 2, 3, 15])
@pytest.mark.parametrize("depth", [1, 4])
def test_results_are_kept(buffers, depth):
    target, plain = variant(engines={"queue_depth": depth}), matrix_product(41, buffers)
    bundled = after(plain, BundlePass(), target=target)
    rolled = after(bundled, RollPass(), target=target)
    assert size(rolled) < size(bundled) < size(plain)
    for packed in (bundled, rolled):
        verify_program(packed, target)
        (found,) = outputs_of(packed, target, jitter=1)
        assert np.array_equal(found, expected_product(*random_inputs(plain)))
    assert after(rolled, BundlePass(), RollPass(), target=target) == rolled


def test_size_does_not_grow_with_the_number_of_tiles_and_time_does_not_suffer():
    short, long = (after(matrix_product(tiles), BundlePass()) for tiles in (20, 200))
    assert size(after(short, RollPass())) == size(after(long, RollPass()))
    assert cycles(after(long, RollPass())) <= cycles(long)


def test_a_signal_is_not_held_back_by_a_full_queue():
    # Sharing a bundle with the fifth mac operation would keep the signal from ever issuing.
    waiting = [Nop(Engine.MAC, wait=(0,)), *[Nop(Engine.MAC)] * 3]
    sound = program(*waiting, Nop(Engine.STORE), Nop(Engine.LOAD_ACT, signal=(0,)), Nop(Engine.MAC))
    verify_program(sound, EDGE32)
    verify_program(after(sound, BundlePass(), RollPass()), EDGE32)


def test_code_with_no_operands_rolls():
    idle = program(*[Nop(Engine.MAC), npu.Barrier((Engine.MAC,))] * 30)
    (loop,) = loops(after(idle, BundlePass(), RollPass()))
    assert loop.count == 30


def walkers(count, turns=20):
    """Loads that each move through DRAM, up or down, at a step of their own."""
    return program(
        *(
            npu.LoadAct(source(32768 + (-1) ** k * 32 * k * turn), act(), (k,))
            for turn in range(turns)
            for k in range(1, count + 1)
        )
    )


def test_a_loop_needs_a_register_for_each_step():
    few = variant(registers={"scalar": 8})
    fitting, beyond = (after(walkers(n), BundlePass(), RollPass(), target=few) for n in (5, 6))
    assert [loop.count for loop in loops(fitting)] == [20]
    assert not loops(beyond)
    verify_program(fitting, few)


def test_a_loop_that_saves_nothing_is_not_made():
    assert not loops(after(walkers(3, turns=2), BundlePass(), RollPass()))
