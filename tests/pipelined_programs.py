"""A hand-scheduled, double-buffered matrix product, and ways to transform and run programs."""

import numpy as np
from machine_programs import EDGE32, acc, act, constants, result, source, weight
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp

from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, pack_multipliers
from npuc.dialects.module import set_target
from npuc.simulator.machine import Machine

ROWS, DEPTH, TILE = 8, 32, 256
SCALE = 2.0**-9
WEIGHTS = np.random.default_rng(0).integers(-128, 128, (DEPTH, DEPTH), dtype=np.int8)
LOADED, WEIGHTS_LOADED, MULTIPLIED, INPUT_FREE, SUMS_FREE = range(5)


def matrix_product(tiles, buffers=2):
    """`x @ WEIGHTS.T * SCALE`, in `tiles` tiles of 8 rows, each buffer in a bank of its own."""
    words = np.stack([np.zeros(DEPTH, np.int32), pack_multipliers(np.full(DEPTH, SCALE))], 1)
    strides, extent = (DEPTH, DEPTH), (1, ROWS, DEPTH)
    code = [
        npu.LoadWeight(constants(0), weight(0), (WEIGHTS.size,)),
        npu.LoadWeight(constants(1024), weight(4096), (words.nbytes,), signal=(WEIGHTS_LOADED,)),
    ]
    for tile in range(tiles):
        buffer, reused = tile % buffers * 4096, tile >= buffers
        code += [
            npu.LoadAct(
                source(tile * TILE),
                act(buffer),
                (TILE,),
                wait=(INPUT_FREE,) * reused,
                signal=(LOADED,),
            ),
            npu.Conv(
                act(buffer, *strides),
                weight(0),
                acc(buffer),
                extent,
                extent[:2],
                DEPTH,
                wait=(LOADED,) + (WEIGHTS_LOADED,) * (tile == 0) + (SUMS_FREE,) * reused,
                signal=(MULTIPLIED, INPUT_FREE),
            ),
            npu.Drain(
                acc(buffer),
                weight(4096),
                result(tile * TILE, *strides),
                extent,
                wait=(MULTIPLIED,),
                signal=(SUMS_FREE,),
            ),
        ]
    shape, size = (1, 1, tiles * ROWS, DEPTH), tiles * TILE
    header = npu.Header(
        "main",
        (npu.Placement(source(0, size, size, DEPTH), shape, DType.I8),),
        (npu.Placement(result(0, size, size, DEPTH), shape, DType.I8),),
        input_bytes=size,
        output_bytes=size,
        layers=(npu.LayerDescriptor(("dense",)),),
        constants=WEIGHTS.tobytes() + words.tobytes(),
    )
    return npu.Program(header, (tuple(code),))


def expected_product(x):
    sums = x.astype(np.int64) @ WEIGHTS.T.astype(np.int64)
    return np.rint(sums * SCALE).clip(-128, 127).astype(np.int8)


def random_inputs(program):
    random = np.random.default_rng(1)
    return [
        random.integers(-128, 128, (1, *tensor.shape)).astype(tensor.dtype.numpy)
        for tensor in program.header.inputs
    ]


def outputs_of(program, target=EDGE32, jitter=None):
    return Machine(program, target, jitter).run(random_inputs(program))


def after(program, *passes, target=EDGE32):
    module = ModuleOp([npu.ProgramOp.of(program)])
    set_target(module, target)
    for step in passes:
        step.apply(Context(), module)
    module.verify()
    return npu.programs(module)[0].program
