"""Repeated rows, slabs, heads and samples are compiled once, and run to the same bits."""

import numpy as np
import pytest
from tiled_graphs import Descent, figures, kept_loops, module_of, shape

from npuc.backend.execution import unrolled
from npuc.compiler.driver import build
from npuc.compiler.pipelines import Optimizations
from npuc.dialects import npu
from npuc.dialects.npu.loops import stretches_of
from npuc.dialects.tile import ops


def frame(rows, samples=1, columns=64):
    return lambda g: g.conv(g.conv(g.conv(g.input(samples, rows, columns, 3), 16), 16), 16)


def residual(g):
    x = g.conv(g.input(1, 40, 8, 8), 8, k=1)
    return g.conv(g.depthwise(x), 8, k=1, residual=x)


def strided(g):
    return g.pool(g.conv(g.input(1, 96, 8, 8), 8, stride=2), (2, 2), (2, 2))


def joined_and_sliced(g):
    x = g.input(1, 40, 4, 8)
    return g.conv(g.take(g.join(g.conv(x, 8), g.lookup(x)), 3, range(4, 16)), 8)


def upsampled(g):
    return g.conv(g.take(g.conv(g.input(1, 20, 4, 8), 8), 1, np.arange(40) // 2), 8)


def two_results(g):
    x = g.conv(g.input(1, 48, 4, 8), 8)
    return x, g.conv(x, 8, stride=2)


def heads(g):
    return g.matmul(g.input(1, 16, 8, 16), g.input(1, 16, 8, 16))


def samples(g):
    return g.conv(g.conv(g.input(12, 4, 4, 8), 8), 8)


def many_weights(g):
    return g.conv(g.input(1, 24, 4, 64), 64)


@pytest.mark.parametrize(
    "network",
    [residual, strided, joined_and_sliced, upsampled, two_results, heads, samples, many_weights],
)
@pytest.mark.parametrize("target", ["micro8", "edge32x2"])
def test_a_kept_loop_gives_the_same_bits(network, target):
    turn = 4 if network is samples else 2
    chosen = Optimizations(dataflow="input" if network is many_weights else "auto", turn=turn)
    assert kept_loops(Descent(module_of(network, target), chosen, jitter=1).loadable)


def signal(length, channels=8):
    def network(g):
        x = g.input(1, 1, length, channels)
        return g.conv(g.conv(x, channels), channels, residual=x)

    return network


def thin_signal(g):
    return g.conv(g.conv(g.input(1, 2, 9001, 3), 8, stride=2), 8)


def attention(g):
    scores = g.lookup(g.matmul(g.input(1, 4, 301, 16), g.input(1, 4, 200, 16)))
    return g.matmul(scores, g.input(1, 4, 16, 200))


def turned(g):
    return g.lookup(g.transpose(g.input(1, 2, 3000, 16), (0, 2, 1, 3)))


@pytest.mark.parametrize("network", [signal(5003), thin_signal, attention, turned])
@pytest.mark.parametrize("dataflow", ["auto", "output"])
def test_a_loop_over_slabs_gives_the_same_bits(network, dataflow):
    seen = Descent(module_of(network), Optimizations(dataflow=dataflow, turn=2), jitter=1)
    assert any(loop.slab_turn for loop in seen.loops)
    assert any(isinstance(op, ops.RepeatOp) for op in seen.unrolled.walk())


@pytest.mark.parametrize(
    ("target", "overrides"), [("edge32-a0", {}), ("edge32", {"registers.scalar": 8})]
)
def test_turns_are_written_out_where_the_machine_cannot_loop(target, overrides):
    def many_steps(g):
        x = g.input(1, 40, 8, 8)
        for filters in (16, 24, 32, 40, 48, 56):
            x = g.conv(x, filters, k=1)
        return [x, *(g.conv(x, 8 * n, k=1) for n in range(1, 9))]

    module = module_of(lambda g: tuple(many_steps(g)), target, overrides)
    assert not kept_loops(Descent(module, Optimizations(turn=3)).loadable)


@pytest.mark.parametrize(
    "network", [frame(2400, columns=256), frame(16, samples=96), signal(400_003, 32)]
)
def test_the_planner_keeps_a_loop_that_costs_under_two_percent(network):
    module = module_of(network, "edge32")
    assert max(kept_loops(build(module.clone()))) >= 4
    straight = figures(module, Optimizations(frozenset({"loops"})))["cycles"]
    assert figures(module)["cycles"] <= 1.02 * straight


def test_groups_that_run_at_once_keep_no_loops():
    def array_then_vector(g):
        x = g.conv(g.input(1, 1, 60_000, 128), 128)
        return g.average(x, g.input(*shape(x)))

    module = module_of(array_then_vector, "edge32")
    straight = figures(module, Optimizations(frozenset({"loops"})))["cycles"]
    assert figures(module)["cycles"] <= 1.02 * straight


def test_the_work_of_compiling_does_not_grow_with_the_rows(monkeypatch):
    built = []
    op_for = npu.op_for
    monkeypatch.setattr(npu, "op_for", lambda item: built.append(item) or op_for(item))

    def instructions(rows):
        built.clear()
        (core,) = build(module_of(frame(rows), "edge32")).programs[0].cores
        return len(built), sum(len(bundle.slots) for _, bundle in unrolled(core))

    (lowered, executed), (more_lowered, more_executed) = instructions(3000), instructions(30_000)
    assert more_executed > 9 * executed
    assert more_lowered < 1.5 * lowered


def test_a_4k_frame_compiles_with_its_layers_fused():
    def wide(g):
        return g.conv(g.conv(g.conv(g.input(1, 2160, 3840, 3), 32), 32), 32)

    loadable = build(module_of(wide, "edge32"))
    assert loadable.programs[0].header.arena_bytes == 0
    assert min(kept_loops(loadable)) > 100


def test_only_the_frame_of_a_kept_loop_counts_as_one():
    fence, work = npu.Barrier(tuple(npu.Engine)), npu.Nop(npu.Engine.MAC)
    kept = [work, fence, npu.Set(1, 0), npu.Loop(5, 3), work, npu.Add(1, 32), fence, work]
    assert [(len(x.items), x.times) for x in stretches_of(kept)] == [(1, 1), (1, 5), (1, 1)]
    for missing in (1, 2, 5, 6):
        assert stretches_of(kept[:missing] + kept[missing + 1 :]) is None
