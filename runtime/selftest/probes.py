"""Small hand-built programs with known answers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ...dialects import npu
from ...dialects.arithmetic import DType
from ...dialects.npu import Memory, Operand
from ...targets import Target
from .builder import Builder, Probe


def empty() -> Probe:
    program = npu.Program(npu.Header("probe"), ((npu.Nop(npu.Engine.STORE),),))
    return Probe(program, [], np.zeros(0, np.int8))


def round_trip(target: Target, length: int, workaround: bool = True) -> Probe:
    builder = Builder(target, length, workaround)
    return builder.finish(builder.load(builder.random(length)))


def weight_transfer(target: Target, length: int) -> Probe:
    """Nothing stores weight SRAM, so the end of the transfer is read as a table."""
    builder = Builder(target, length)
    table = builder.load(builder.random(length), Memory.WEIGHT)
    return builder.finish(builder.look_up(builder.load(np.arange(-128, 128, dtype=np.int8)), table))


def convolution(target: Target, weight_shape: Sequence[int], dtype: DType = DType.I8) -> Probe:
    builder, limit = Builder(target), 100 if dtype is DType.I8 else 4
    x = builder.load(builder.random(5, 6, weight_shape[-1], limit=limit, dtype=dtype))
    weights = builder.random(*weight_shape, limit=limit, dtype=dtype)
    return builder.finish(builder.convolve(x, weights, pad=1))


def pooling(target: Target) -> Probe:
    builder = Builder(target)
    return builder.finish(builder.max_pool(builder.load(builder.random(4, 6, 35))))


def transposition(target: Target) -> Probe:
    builder = Builder(target)
    return builder.finish(builder.transpose(builder.load(builder.random(5, 7, 35))))


def reduction(target: Target) -> Probe:
    builder = Builder(target)
    x, y = (builder.load(builder.random(3, 4, 35, limit=30)) for _ in range(2))
    return builder.finish(builder.squared_distances(x, y))


def loop_with_events(target: Target) -> Probe:
    builder = Builder(target)
    return builder.finish(builder.reverse_rows(builder.load(builder.random(5, 100))))


def relay(target: Target) -> Probe:
    """Each core in turn passes one beat on through DRAM, and a barrier holds back the next."""
    beat, cores = target.dram.beat_bytes, range(target.cores)
    probe, held = round_trip(target, beat), Operand(Memory.ACT, 0)
    stations = [Operand(Memory.ARENA, core * beat) for core in cores[:-1]]
    legs = pairwise([Operand(Memory.INPUT, 0), *stations, Operand(Memory.OUTPUT, 0)])
    meet = npu.Bundle((), npu.Barrier((npu.Engine.STORE,), all_cores=True))
    code = tuple(
        (
            *[meet] * core,
            npu.LoadAct(source, held, (beat,), signal=(0,)),
            npu.Store(held, destination, (beat,), wait=(0,)),
            *[meet] * (cores[-1] - core),
        )
        for core, (source, destination) in enumerate(legs)
    )
    header = replace(probe.program.header, arena_bytes=len(stations) * beat)
    return replace(probe, program=npu.Program(header, code))


def normalization(target: Target) -> Probe:
    builder = Builder(target)
    return builder.finish(builder.normalize(builder.load(builder.random(3, 4, 35))), tolerance=1)


def network(target: Target) -> Probe:
    """A convolution, pooling, a depthwise convolution and a classifier."""
    builder = Builder(target)
    x = builder.load(builder.random(8, 8, 3))
    x = builder.max_pool(builder.convolve(x, builder.random(8, 3, 3, 3), pad=1, relu=True))
    x = builder.convolve(x, builder.random(3, 3, 8), pad=1, relu=True)
    return builder.finish(builder.convolve(x, builder.random(10, *x.extent)))
