"""After the pass, first silicon gives what a sound machine gives."""

import random
from dataclasses import replace

import numpy as np
import pytest
from machine_programs import acc, act, constants, program, result, source, variant, weight
from pipelined_programs import after, outputs_of

from npuc.backend.verifier import verify_program
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack, pack_multipliers
from npuc.dialects.npu import Barrier, Engine, Placement
from npuc.errors import Error
from npuc.targets import load_target
from npuc.targets.cost import round_up
from npuc.transforms.npu.errata import AvoidDmaErratumPass

FIRST_SILICON = load_target("edge32-a0")
FENCE = Barrier(tuple(Engine))
TIGHT_LAYOUTS = [((2, 12, 31), (384, 31)), ((1, 7, 17), (128, 17)), ((4, 3, 125), (384, 125))]


def fenced(plain):
    return replace(plain, cores=(tuple(x for item in plain.cores[0] for x in (item, FENCE)),))


def check(plain, target=FIRST_SILICON):
    """Returns the new instructions."""
    repaired = after(plain, AvoidDmaErratumPass(), target=target)
    verify_program(fenced(repaired), target)
    assert np.array_equal(outputs_of(fenced(repaired), target), outputs_of(fenced(plain)))
    return repaired.cores[0]


def tensor(operand, extent, strides):
    return (Placement(operand(0, 0, *strides), (1, *extent), DType.I8),)


def layout(rng):
    rows, columns = rng.choice([1, 2, 3, 4, 8]), rng.choice([1, 2, 4, 7, 13])
    channels = rng.choice([3, 17, 24, 31, 32, 64, 100, 128])
    pixel = rng.choice([channels, round_up(channels, 32)])
    return (rows, columns, channels), (round_up(columns * pixel, 32), pixel)


@pytest.mark.parametrize("multiple", [128, 64, 192])
def test_copies_and_drains_of_many_shapes(multiple):
    target, rng = variant(errata={"dma_drops_last_beat": multiple}), random.Random(multiple)
    kinds = set()
    for extent, dram in [*TIGHT_LAYOUTS, *(layout(rng) for _ in range(40))]:
        _, columns, channels = extent
        pitch = channels + rng.choice([0, 4])
        tile = act(0, columns * pitch, pitch)
        weights = np.random.default_rng(0).integers(-4, 4, channels, np.int8).tobytes().ljust(128)
        words = np.stack([np.arange(channels), pack_multipliers(np.full(channels, 0.25))], 1)
        steps = WriteBack(residual=Rescale(0.5))
        drained = [
            npu.LoadWeight(constants(), weight(), (128 + 8 * channels,)),
            npu.Depthwise(tile, weight(), acc(), extent, extent[:2]),
            npu.Drain(acc(), weight(128), result(0, *dram), extent, steps, residual=tile),
        ]
        for ending in (drained, [npu.Store(tile, result(0, *dram), extent)]):
            plain = program(
                npu.LoadAct(source(0, *dram), tile, extent),
                *ending,
                inputs=tensor(source, extent, dram),
                outputs=tensor(result, extent, dram),
                constants=weights + words.astype(np.int32).tobytes(),
            )
            kinds |= set(map(type, check(plain, target)))
    assert npu.Move in kinds  # some rows had no aligned cut


def test_compressed_weights_are_lengthened_into_padding():
    packed = b"\xff" * 14 + b"\1" + bytes(range(1, 114))
    load = npu.LoadWeight(constants(), weight(), (120,), compressed=128)
    repaired = after(program(load, constants=packed), AvoidDmaErratumPass(), target=FIRST_SILICON)
    assert repaired.cores == ((replace(load, compressed=160),),)
    assert repaired.header.constants == packed + bytes(32)
    verify_program(repaired, FIRST_SILICON)


def test_what_cannot_be_repaired_is_refused():
    synchronized = npu.LoadAct(source(), act(), (128,), signal=(0,))
    tight = npu.LoadAct(source(0, 31), act(0, 32), (4, 31))
    everything_is_live = npu.Store(act(), result(), (96 * 1024 - 32,))
    for cause, items in {
        "before adding events": [synchronized],
        "free bytes": [tight, everything_is_live],
        "align the rows": [npu.LoadWeight(constants(0, 31), weight(0, 32), (4, 31))],
    }.items():
        with pytest.raises(Error, match=cause):
            after(program(*items), AvoidDmaErratumPass(), target=FIRST_SILICON)
