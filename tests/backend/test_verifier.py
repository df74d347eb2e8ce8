"""Each rule of the verifier, tripped by a small program, beside the nearest that is right."""

from dataclasses import replace

import numpy as np
import pytest
from machine_programs import (
    EDGE32,
    acc,
    act,
    arena,
    constants,
    program,
    result,
    source,
    variant,
    weight,
)
from pipelined_programs import expected_product, matrix_product, outputs_of, random_inputs
from xdsl.dialects.builtin import ModuleOp

from npuc.backend.verifier import verify_program, verify_unfinished
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack
from npuc.dialects.npu import Barrier, Bundle, Engine, LayerDescriptor, Nop, Placement
from npuc.dialects.windows import Normalization, PoolKind, Window
from npuc.errors import Error
from npuc.targets import load_target

TWO_CORES = load_target("edge32x2")
FENCE, MEETING = Barrier(tuple(Engine)), Barrier(tuple(Engine), all_cores=True)
LOADER, MAC, STORE, POOL = Engine.LOAD_ACT, Engine.MAC, Engine.STORE, Engine.POOL


def check(*items, target=EDGE32, **more):
    verify_program(program(*items, **more), target)


def refused(message, *items, **more):
    with pytest.raises(Error, match=message):
        check(*items, **more)


def load(address=0, size=64, origin=None, **events):
    return npu.LoadAct(origin or source(), act(address), (size,), **events)


def store(address=0, size=64, to=None, **events):
    return npu.Store(act(address), to or arena(), (size,), **events)


def fill(operand, *shape, **events):
    return npu.Fill(operand, shape, 1.0, **events)


def test_a_race_names_bundle_layer_and_address():
    check(load(32, signal=(0,)), store(64, 32, wait=(0,)))
    refused(
        r"store of layer 'stem' in bundle 1: race: it reads act\[64\], which load_act .* bundle 0",
        load(32),
        store(64, 32),
        layers=(LayerDescriptor(("stem",)),),
    )


def test_a_buffer_is_not_overwritten_before_it_is_read():
    first = load(signal=(0,))
    check(first, store(wait=(0,), signal=(1,)), load(wait=(1,)))
    refused(r"race: it writes act\[0\], which store .* reads", first, store(wait=(0,)), load())


def test_interleaved_slices_do_not_race_until_they_share_a_byte():
    even = npu.LoadAct(source(0, 32), act(0, 64), (8, 32))
    check(even, fill(act(32, 64), 8, 32))
    refused(r"race: it writes act\[64\]", even, fill(act(32, 64), 8, 33))


def test_a_window_wraps_onto_other_data():
    check(load(0, 32), fill(act(96, window=(32, 96)), 64))
    refused(r"race: it writes act\[0\]", load(0, 32), fill(act(96, window=(0, 128)), 64))


def test_order_passes_through_other_engines_and_barriers():
    check(load(signal=(0,)), Nop(MAC, wait=(0,), signal=(1,)), store(wait=(1,)))
    check(load(), Barrier((LOADER,)), store())
    refused("race", load(), Barrier((MAC,)), store())


def test_a_full_queue_orders_what_is_issued_after_it():
    # The fifth waiting operation is issued once the first has started, so the load has ended.
    check(load(), *[Nop(LOADER)] * 5, store())
    refused("race", load(), *[Nop(LOADER)] * 4, store())


def test_races_in_dram():
    written = [fill(act(), 64), FENCE]
    check(*written, store(signal=(0,)), load(4096, origin=arena(), wait=(0,)))
    refused(r"race: it reads arena\[32\]", *written, store(), load(4096, 32, arena(32)))


def test_cores_need_a_barrier_between_them():
    writer, reader = [fill(act(), 64), FENCE, store()], [load(origin=arena())]
    check(cores=[[*writer, MEETING], [MEETING, *reader]], target=TWO_CORES)
    check(cores=[writer, [*writer[:2], store(to=arena(64))]], target=TWO_CORES)
    refused(
        r"core 1: race: it writes arena\[0\].* no barrier", cores=[writer] * 2, target=TWO_CORES
    )
    hasty = Barrier((MAC,), all_cores=True)
    refused("race", cores=[[*writer, hasty], [MEETING, *reader]], target=TWO_CORES)
    refused("another core never reaches it", cores=[[MEETING], writer], target=TWO_CORES)


def test_reads_of_unwritten_memory():
    refused(r"reads act\[63\], which nothing", load(size=63), FENCE, store())
    partly = [fill(act(), 64), FENCE, store(size=40), FENCE]
    check(*partly, load(size=40, origin=arena()))
    refused(r"reads arena\[40\], which nothing", *partly, load(size=41, origin=arena()))


def test_outputs_are_written_but_for_their_padding():
    outputs = (Placement(result(0, 64, 64, 32), (1, 1, 2, 10), DType.F16),)

    def rows(size):
        return fill(act(), 64), FENCE, npu.Store(act(0, 32), result(0, 32), (2, size))

    check(*rows(20), outputs=outputs)
    refused(r"nothing writes output\[19\]", *rows(19), outputs=outputs)


def test_port_conflicts_within_a_bundle():
    check(Bundle((load(0), fill(act(4096), 64))))
    refused(
        r"port conflict: load_act also writes .* act\[4096\]",
        Bundle((load(4096), fill(act(8000), 8))),
    )


def test_deadlocks():
    refused("deadlock: it waits for event 3", Nop(MAC, wait=(3,)))
    refused("deadlock", Nop(LOADER, signal=(0,)), Nop(MAC, wait=(0, 0)))
    refused("deadlock", Nop(MAC, wait=(0,)), Barrier((MAC,)), Nop(LOADER, signal=(0,)))
    check(Nop(MAC, wait=(0,)), *[Nop(MAC)] * 3, Nop(LOADER, signal=(0,)))
    refused("deadlock", Nop(MAC, wait=(0,)), *[Nop(MAC)] * 4, Nop(LOADER, signal=(0,)))


def test_event_overflow_under_any_timing():
    signal, wait = Nop(LOADER, signal=(0,)), Nop(MAC, wait=(0,))
    check(*[signal] * 255)
    refused("bundle 255: event 0 may overflow", *[signal] * 256)
    check(*[signal, wait] * 300)  # the waiter's queue holds the signaller back
    refused("may overflow", *[signal, wait] * 4, target=variant(events={"bits": 2}))


def test_shared_counters_must_pair_in_one_way():
    both = [load(signal=(0,)), fill(act(4096), 64, signal=(0,))]
    check(*both, store(wait=(0, 0)), store(4096))
    refused("may overtake", *both, store(wait=(0,)))
    refused("may overtake", both[0], store(wait=(0,)), both[1])
    relay = [Nop(MAC, wait=(0,), signal=(0,)), Barrier((MAC,))]
    check(load(signal=(0,)), *relay, store(wait=(0,)))
    refused("may take the signal", load(signal=(0,)), relay[0], store(wait=(0,)))


CONV = npu.Conv(act(0, 64, 32), weight(), acc(), (2, 2, 32), (2, 2), 32)
DRAIN = npu.Drain(acc(), weight(), act(0, 64, 32), (2, 2, 32))
POOLING = npu.Pool(
    act(0, 64, 32), act(4096, 32, 32), (2, 2, 32), (1, 1), PoolKind.MAX, Window((2, 2))
)
LRN = npu.Lrn(act(0, 64, 32), act(4096, 64, 32), (2, 2, 32), Normalization(3, 1.0, 1.0, 1.0))
PREPARED = (
    load(0, 8192),
    npu.LoadWeight(constants(), weight(), (4096,)),
    FENCE,
    CONV,
    FENCE,
)


@pytest.mark.parametrize("instruction", [CONV, DRAIN, POOLING, LRN, replace(CONV, accumulate=True)])
def test_sound_instructions(instruction):
    check(*PREPARED, instruction)


@pytest.mark.parametrize(
    ("message", "instruction"),
    [
        ("misaligned", load(origin=source(16))),
        ("misaligned", npu.LoadAct(source(0, 48), act(0, 32), (2, 32))),
        ("out of range", load(96 * 1024 - 63)),
        ("out of range", load(origin=source(65536 - 32))),
        ("out of range", npu.Move(act(0, -32), act(4096, 32), (2, 32))),
        ("out of range", fill(act(0, window=(96 * 1024 - 8, 16)), 4)),
        ("it spans", npu.Move(act(0, 65536, window=(0, 64)), act(4096, 1), (3, 1))),
        ("does not describe", npu.LoadAct(source(), act(), (2, 32))),
        ("does not describe", load(size=0)),
        ("covers over", npu.Move(act(0, 0, 0), act(4096, 0, 0), (65536, 65536, 1))),
        ("writes a byte twice", fill(act(0, 8), 2, 9)),
        ("writes a byte twice", npu.Store(act(0, 64), arena(0, 32), (2, 64))),
        (r"overlap at act\[32\]", npu.Move(act(0), act(32), (64,))),
        ("whole values", npu.Fill(act(), (3,), 1.0, DType.F16)),
        ("no such layer", replace(CONV, layer=1)),
        ("whole blocks", replace(CONV, input=act(0, 64, 32, 128), extent=(2, 2, 40))),
        ("window is empty", replace(CONV, window=Window(stride=(0, 1)))),
        ("too many values", replace(CONV, window=Window(stride=(9999, 9999)))),
        ("through a table", replace(DRAIN, dtype=DType.F16, table=weight())),
        ("an operand and a scale", replace(DRAIN, residual=act(4096, 64, 32))),
        ("clamp is empty", replace(DRAIN, write_back=WriteBack(clamp=(1.0, 0.0)))),
        ("not finite", replace(POOLING, rescale=Rescale(float("nan")))),
        ("pools over", replace(POOLING, size=(32, 32), window=Window((99, 99)))),
        ("NHWC", replace(LRN, input=act(0, 64, 32, 128))),
        ("size is wrong", replace(LRN, rule=Normalization(0, 1.0, 1.0, 1.0))),
        ("must be constants", npu.LoadWeight(source(), weight(), (64,), 8)),
        ("mask asks for 8 bytes", npu.LoadWeight(constants(), weight(), (64,), 7)),
        ("one store", npu.Vector((), (), act(0, 1, 1, 1), DType.I8, (1, 1, 1), (1, 1, 1), ())),
    ],
)
def test_malformed_instructions(message, instruction):
    refused(message, *PREPARED, instruction)


@pytest.mark.parametrize(
    ("message", "instruction"),
    [("cannot encode", fill(act(-5), 4)), ("out of range", fill(act(0, 200_000), 200_000, 4))],
)
def test_unfinished_assembly_is_checked_before_passes_see_it(message, instruction):
    module = ModuleOp([npu.ProgramOp.of(program(store(), instruction))])
    with pytest.raises(Error, match=message):
        verify_unfinished(module)


def test_the_dma_erratum():
    first_silicon = load_target("edge32-a0")
    check(load(size=96), load(size=129), target=first_silicon)
    refused("DMA erratum", load(size=97), target=first_silicon)


def test_loops_are_verified_turn_by_turn():
    def walk(turns):
        step = npu.LoadAct(source(register=1), act(), (64,))
        return npu.Loop(turns, 1), Bundle((step,), npu.Add(1, 1024))

    check(*walk(64))
    refused(r"bundle 1: input\[65536\]: out of range", *walk(65))


def test_bundles_leave_the_vector_engine_s_scalar_registers_alone():
    check(npu.Set(47, 32), npu.LoadAct(source(register=47), act(), (64,)))
    refused("r48 belongs to the vector engine", npu.Set(48, 32))
    refused("r48 belongs to the vector engine", npu.LoadAct(source(register=48), act(), (64,)))


def test_a_removed_wait_is_caught_and_gives_wrong_values():
    sound = matrix_product(4)
    expected = expected_product(*random_inputs(sound))
    verify_program(sound, EDGE32)
    assert np.array_equal(*outputs_of(sound), expected)
    (code,) = sound.cores
    for place, instruction in enumerate(code):
        for event in instruction.wait:
            hasty = replace(instruction, wait=tuple(set(instruction.wait) - {event}))
            broken = replace(sound, cores=((*code[:place], hasty, *code[place + 1 :]),))
            with pytest.raises(Error, match=r"race|nothing is sure to have written"):
                verify_program(broken, EDGE32)
            runs = (outputs_of(broken, jitter=seed) for seed in range(200))
            assert any(not np.array_equal(*outputs, expected) for outputs in runs)
