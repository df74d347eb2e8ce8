"""The verifier proves a long loop from a few turns, and finds what running all of them would."""

import random

import pytest
from machine_programs import EDGE32, act, arena, program, result, source

from npuc.backend import verifier
from npuc.dialects import npu
from npuc.dialects.npu import Add, Barrier, Bundle, Engine, Loop, Set
from npuc.errors import Error
from npuc.targets import load_target

FENCE, MEETING = Barrier(tuple(Engine)), Barrier(tuple(Engine), all_cores=True)
RING = (0, 640)


def loop(count, *body):
    return [Loop(count, len(body)), *body]


def copying(count=40, end=(FENCE,), to=None, origin=None, ring_step=64):
    """Each turn takes 64 bytes from DRAM, through a ring, back to DRAM."""
    line = act(window=RING, register=2)
    return loop(
        count,
        npu.LoadAct(origin or source(register=1), line, (64,), signal=(0,)),
        npu.Store(line, to or arena(register=1), (64,), wait=(0,)),
        Add(1, 64),
        Add(2, ring_step),
        *end,
    )


def verdict(code, target=EDGE32):
    try:
        verifier.verify_program(code, target)
    except Error as error:
        return str(error)
    return None


@pytest.fixture
def checked(monkeypatch):
    """The bundles that the verifier has looked at."""
    seen, check = [], verifier.Rules.check_bundle
    monkeypatch.setattr(verifier.Rules, "check_bundle", lambda *a: seen.append(1) or check(*a))
    return seen


def test_a_long_loop_takes_a_few_turns_to_prove(checked):
    assert verdict(program(*copying(1000))) is None
    assert len(checked) < 100


def test_a_race_between_two_turns_is_found():
    """With no barrier, nothing keeps a load from the bytes that an earlier turn still stores."""
    assert verdict(program(*copying(ring_step=0))) is None
    found = verdict(program(*copying(ring_step=0, end=())))
    assert "load_act of layer 0 in bundle 1: race: it writes act[0], which store" in found


def test_a_race_in_one_middle_turn_is_found():
    line = act(register=1)
    code = loop(
        40, npu.LoadAct(source(), line, (32,)), npu.Fill(act(640), (32,), 1.0), Add(1, 32), FENCE
    )
    assert "act[640]" in verdict(program(*code))


def test_a_middle_turn_that_reads_what_nothing_wrote_is_found():
    def written(*spans):
        stores = (npu.Store(act(1024), arena(at), (size,)) for at, size in spans)
        code = copying(origin=arena(register=1), to=result(register=1))
        return verdict(program(npu.Fill(act(1024), (2560,), 1.0), FENCE, *stores, FENCE, *code))

    assert written((0, 2560)) is None
    assert "it reads arena[1280], which nothing" in written((0, 1280), (1344, 1216))


def test_the_middle_turns_count_as_written():
    def then_reads(address):
        return verdict(program(*copying(), npu.LoadAct(arena(address), act(), (64,))))

    assert then_reads(20 * 64) is None
    assert "which nothing is sure to have written" in then_reads(40 * 64)


def test_a_turn_is_enough_if_it_follows_a_barrier(checked):
    code = [npu.Fill(act(), (640,), 1.0), FENCE, *copying(1000)]
    assert verdict(program(*code)) is None
    assert len(checked) == len(code)


def test_a_first_turn_that_earlier_code_puts_in_order_proves_nothing():
    """The `nop` holds the first store back until the first load has ended, and no other."""
    load = npu.LoadAct(source(), act(), (64,), signal=(0,))
    store, start = npu.Store(act(), arena(), (64,)), npu.Nop(Engine.STORE, wait=(0,), signal=(0,))
    body = [load, store, npu.Nop(Engine.STORE, wait=(0,)), FENCE]
    assert verdict(program(start, *loop(1, *body))) is None
    assert "race: it reads act[0]" in verdict(program(start, *loop(9, *body)))


def test_a_step_that_misaligns_the_second_turn_is_found():
    code = loop(40, npu.LoadAct(source(register=1), act(), (32,)), Add(1, 8), FENCE)
    assert "misaligned" in verdict(program(FENCE, *code))


def test_the_last_turn_is_held_to_the_bounds():
    def fills(count):
        code = loop(count, npu.Fill(act(register=1), (1024,), 1.0), Add(1, 1024), FENCE)
        return verdict(program(*code))

    assert fills(96) is None
    assert "out of range" in fills(97)


@pytest.mark.parametrize(
    ("start", "out", "step"), [(0, 2**31 - 1000, 64), (2**31 - 1000, 2**28, -(2**26))]
)
def test_a_race_after_a_register_wraps_within_a_turn_is_found(start, out, step):
    """Two accesses keep their distance in a ring, until one register crosses 2^31 in mid-turn."""
    wrapped = [start + out + turn * step >= 2**31 for turn in range(31)]
    meets = (start + out - 2**32 * wrapped[-1]) % 640
    assert wrapped[0] != wrapped[-1]
    body = [
        Add(1, out),
        npu.LoadAct(source(), act(window=RING, register=1), (64,)),
        npu.Fill(act(meets, window=RING, register=2), (64,), 1.0),
        Add(1, step - out),
        Add(2, step % 640),
        FENCE,
    ]
    assert verdict(program(Set(1, start), FENCE, *loop(1, *body))) is None
    assert "race" in verdict(program(Set(1, start), FENCE, *loop(31, *body)))


def test_a_register_that_each_turn_sets_takes_no_step():
    """The first turn moves it by 64, and the others leave it there."""
    code = loop(40, npu.Fill(act(register=1), (64,), 1.0), Set(1, 64), FENCE)

    def then_reads(address):
        return verdict(program(FENCE, *code, npu.Store(act(address), arena(), (64,))))

    assert then_reads(64) is None
    assert "which nothing is sure to have written" in then_reads(128)


def test_another_core_races_with_a_middle_turn():
    other = [npu.Fill(act(), (64,), 1.0), FENCE, npu.Store(act(), arena(20 * 64), (64,))]
    target = load_target("edge32x2")
    assert verdict(program(cores=[[*copying(), MEETING], [MEETING, *other]]), target) is None
    for cores in ([copying(), other], [other, copying()]):
        assert "no barrier orders the two" in verdict(program(cores=cores), target)


def random_loop(rng):
    def operand(kind):
        register, address = rng.choice([0, 1, 1, 2, 3]), 32 * rng.randrange(rng.choice([4, 200]))
        window = rng.choice([None, (4096, 512), (8192, 8192)]) if kind is act else None
        return kind(
            window[0] + address % window[1] if window else address, window=window, register=register
        )

    def instruction():
        size = (32 * rng.randint(1, 3),)
        return rng.choice(
            [
                npu.LoadAct(operand(rng.choice([source, arena])), operand(act), size),
                npu.Store(operand(act), operand(arena), size),
                npu.Move(operand(act), operand(act), size),
                npu.Fill(operand(act), size, 1.0),
            ]
        )

    first, second = instruction(), instruction()
    pair = (
        [Bundle((first, second))]
        if npu.SLOTS[first.engine] != npu.SLOTS[second.engine] and rng.random() < 0.3
        else [first, *[FENCE] * rng.randrange(2), second]
    )
    steps = [Add(register, 32 * rng.choice([-1, 1, 1, 2, 9])) for register in (1, 2, 3)]
    start = [
        npu.Fill(act(), (rng.choice([5000, 20_000, 20_000]),), 0.0),
        FENCE,
        npu.Store(act(), arena(), (4992,)),
        FENCE,
    ]
    end = npu.LoadAct(arena(32 * rng.randrange(260)), act(), (32,))
    return program(*start, *loop(rng.randint(4, 60), *pair, *steps, FENCE), end)


def test_skipping_turns_never_changes_the_verdict(monkeypatch):
    programs = [random_loop(random.Random(seed)) for seed in range(600)]
    proofs, prove = [], verifier.prove_turns
    monkeypatch.setattr(verifier, "prove_turns", lambda *a: proofs.append(prove(*a)) or proofs[-1])
    quick = list(map(verdict, programs))
    monkeypatch.setattr(verifier, "prove_turns", lambda *a: False)
    assert quick == list(map(verdict, programs))
    assert min(sum(proofs), quick.count(None), len(quick) - quick.count(None)) > 50
