"""The scheduler keeps the meaning of code for several cores, and printed IR keeps its bytes."""

import random

import numpy as np
import pytest
from machine_programs import act, arena, constants, program, result, source, weight
from pipelined_programs import after, outputs_of, random_inputs
from xdsl.dialects.builtin import ModuleOp

from npuc.backend.verifier import verify_program
from npuc.compiler.ir import parse_module, print_module
from npuc.compiler.pipelines import run_passes, to_bundles, to_machine
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.module import set_target
from npuc.targets import load_target

ROW, ROWS, BUFFERS = 256, 8, 6
NARROW = {"errata.dma_drops_last_beat": 128, "events.count": 1, "engines.queue_depth": 1}


def shuffling_rows(rng, cores):
    """A program in which cores pass rows around, and the input's row that each output row gets.

    Between two barriers, a row of the arena is either read by any core, or belongs to one.
    """
    code = [[] for _ in range(cores)]
    in_arena, in_sram = list(range(ROWS)), [[0] * BUFFERS for _ in code]

    def buffer(number):
        return act(number * 2048)

    for own in code:
        own += [npu.LoadAct(source(), buffer(number), (ROW,)) for number in range(BUFFERS)]
    for row in range(ROWS):
        code[row % cores] += [
            npu.LoadAct(source(row * ROW), buffer(BUFFERS), (ROW,)),
            npu.Store(buffer(BUFFERS), arena(row * ROW), (ROW,)),
        ]
    for _ in range(4):
        owners = [rng.choice([None, rng.randrange(cores)]) for _ in range(ROWS)]
        for core, (own, held) in enumerate(zip(code, in_sram, strict=True)):
            own.append(npu.FULL_BARRIER)
            for row in rng.choices(range(ROWS), k=rng.randrange(12)):
                first, second = rng.sample(range(BUFFERS), 2)
                if owners[row] == core and rng.random() < 0.7:
                    own.append(npu.Store(buffer(first), arena(row * ROW), (ROW,)))
                    in_arena[row] = held[first]
                elif owners[row] in (core, None):
                    own.append(npu.LoadAct(arena(row * ROW), buffer(first), (ROW,)))
                    held[first] = in_arena[row]
                else:
                    own.append(npu.Move(buffer(second), buffer(first), (ROW,)))
                    held[first] = held[second]
    for own in code:
        own.append(npu.FULL_BARRIER)
    for row in range(ROWS):
        code[-1 - row % cores] += [
            npu.LoadAct(arena(row * ROW), buffer(0), (ROW,)),
            npu.Store(buffer(0), result(row * ROW), (ROW,)),
        ]
    inputs, outputs = (
        (npu.Placement(region(0, 0, ROW, ROW), (1, ROWS, 1, ROW), DType.I8),)
        for region in (source, result)
    )
    return program(cores=code, inputs=inputs, outputs=outputs, constants=b""), in_arena


@pytest.mark.parametrize("cores", [1, 2, 3, 4])
@pytest.mark.parametrize("overrides", [{}, NARROW], ids=["plain", "narrow"])
def test_cores_that_exchange_rows_get_the_right_ones(cores, overrides):
    target, rng = load_target("edge32", {"cores": cores, **overrides}), random.Random(cores)
    for jitter in range(1, 5):
        plain, origins = shuffling_rows(rng, cores)
        finished = after(plain, *to_bundles(), target=target)
        verify_program(finished, target)
        (given,), (found,) = random_inputs(plain), outputs_of(finished, target, jitter)
        np.testing.assert_array_equal(found, given[:, :, origins])


def check_resumes_after_each_pass(plain, target):
    module, texts = ModuleOp([npu.ProgramOp.of(plain)]), []
    set_target(module, target)
    for step in to_bundles():
        run_passes(module, [step])
        texts.append(print_module(module))
    for text in texts:
        resumed = parse_module(text.encode())
        run_passes(resumed, to_machine())
        assert print_module(resumed) == texts[-1]


def test_code_with_no_sums_is_scheduled_only_once():
    plain, _ = shuffling_rows(random.Random(0), cores=1)
    check_resumes_after_each_pass(plain, load_target("edge32-a0"))


def test_weights_that_the_erratum_splits_are_not_compressed_afterwards():
    # Compressed, all 16 beats would still take 16. The first 15, split off, would take 14.
    load = npu.LoadWeight(constants(), weight(), (512,))
    plain = program(load, constants=bytes(93) + b"\1" * 419)
    check_resumes_after_each_pass(plain, load_target("edge32-a0"))
