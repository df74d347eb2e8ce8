"""Every level below `nn` gives its bits. Each test also shows that its mechanism was at work."""

import numpy as np
import pytest
from tiled_graphs import Descent, module_of

from npuc.compiler.pipelines import OPTIMIZATIONS, Optimizations
from npuc.dialects import npu
from npuc.dialects.nn import Layout
from npuc.dialects.tile import ops
from npuc.dialects.tile.boxes import size_of
from npuc.dialects.tile.buffers import Space
from npuc.dialects.tile.schedule import Dataflow
from npuc.dialects.windows import PoolKind


def descend(network, target="micro8", overrides=None, **schedule):
    return Descent(module_of(network, target, overrides), Optimizations(**schedule), jitter=1)


def residual_block(g):
    x = g.conv(g.input(1, 61, 23, 8), 16, k=1)
    return g.conv(g.conv(x, 16), 16, residual=x)


def test_line_buffers_carry_a_residual():
    seen = descend(residual_block)
    assert len(seen.loops) == 1
    between = [b for b in seen.buffers if b.space is Space.ACT and b.extent[2] == 16]
    assert max(buffer.extent[0] for buffer in between) < 61 / 2
    assert any(drain.residual for drain in seen.instructions(npu.Drain))


def test_a_wide_image_runs_in_slabs_of_columns():
    seen = descend(lambda g: g.conv(g.conv(g.input(1, 7, 601, 8), 8, stride=2), 8))
    assert any(loop.splits[1] > 1 for loop in seen.loops)


def test_a_deep_image_runs_in_slabs_of_channels():
    seen = descend(lambda g: g.depthwise(g.depthwise(g.input(1, 9, 12, 616))))
    assert any(loop.splits[2] > 1 for loop in seen.loops)


def test_a_large_kernel_is_summed_in_parts():
    seen = descend(lambda g: g.conv(g.input(1, 9, 9, 40), 12, k=11), dataflow="output")
    assert {loop.dataflow for loop in seen.loops} == {"output"}
    parts = [size_of(load.part) for load in seen.tiles(ops.WeightsOp)]
    assert all(rows < 11 and channels < 40 for rows, _, channels in parts)


@pytest.mark.parametrize(
    "network",
    [
        lambda g: g.depthwise(g.reshape(g.depthwise(g.input(1, 3, 7, 1200)), 1, 600, 2, 21)),
        lambda g: g.take(g.input(1, 24, 8, 900), 3, np.array([899, 0, 450, 451, 7] * 3)),
        lambda g: g.take(g.input(1, 300, 3, 64), 1, np.array([299, 0, 150, 1] * 5)),
    ],
    ids=["reshape", "channels", "rows"],
)
def test_a_large_rearrangement_takes_its_source_in_parts(network):
    seen = descend(network, dataflow="output")
    assert len({tile.part for tile in seen.tiles(ops.ComputeOp)}) > 1


def split_and_join(g):
    x = g.conv(g.input(1, 30, 16, 8), 32, k=1)
    left, right = (g.conv(g.take(x, 3, range(first, first + 16)), 12) for first in (0, 16))
    return g.conv(g.join(left, right), 8, k=1)


def test_channel_slices_and_joins_copy_nothing():
    assert not descend(split_and_join).instructions(npu.Move)
    assert descend(split_and_join, disabled=frozenset({"aliasing"})).instructions(npu.Move)


def separable(channels):
    return lambda g: g.conv(g.depthwise(g.conv(g.input(1, 12, 14, 32), channels, k=1)), 32, k=1)


def test_a_depthwise_input_lies_in_blocks():
    seen = descend(separable(128), "edge32")
    assert any(buffer.layout is Layout.NC1HWC0 for buffer in seen.buffers)


@pytest.mark.parametrize(("channels", "layout"), [(128, Layout.NC1HWC0), (120, Layout.NHWC)])
def test_a_depthwise_input_may_also_be_a_residual(channels, layout):
    def block(g):
        x = g.conv(g.input(1, 6, 7, 32), channels, k=1)
        return g.conv(g.depthwise(x), channels, k=1, residual=x)

    seen = descend(block, "edge32")
    assert any(x.layout is layout and not x.is_dense for x in seen.buffers if x.space is Space.ACT)
    assert max(drain.extent[2] for drain in seen.instructions(npu.Drain) if drain.residual) > 32


def test_a_ragged_depthwise_input_gets_gaps():
    seen = descend(separable(120), "edge32")
    assert any(buffer.gap for buffer in seen.buffers if buffer.space is Space.ACT)


@pytest.mark.parametrize("stride", [1, 2])
def test_thin_layers_fold_pixels(stride):
    seen = descend(lambda g: g.conv(g.input(1, 21, 64, 3), 4, stride=stride), "edge32")
    assert all(load.fold > 1 for load in seen.tiles(ops.WeightsOp))


@pytest.mark.parametrize("groups", [1, 24])
def test_wide_weights_take_two_passes(groups):
    seen = descend(lambda g: g.conv(g.input(1, 6, 7, 24), 24, groups=groups, wide=True))
    assert {load.term for load in seen.tiles(ops.WeightsOp)} == {0, 1}


def test_a_grouped_convolution_reads_only_its_groups():
    seen = descend(lambda g: g.conv(g.conv(g.input(1, 6, 7, 36), 60, groups=3), 8, k=1))
    depths = {load.part[2] for load in seen.tiles(ops.WeightsOp) if load.node == "conv0"}
    assert len(depths) > 1 and (0, 36) not in depths


def test_wide_accumulators_do_not_ask_for_more_weights_than_fit():
    def gram(g):
        x = g.input(1, 1, 100, 100)
        return g.matmul(x, x)

    overrides = {"array.depth": 48, "sram.weight_bytes": 8192, "sram.accumulator_bytes": 98304}
    descent = Descent(module_of(gram, "edge32", overrides), Optimizations(dataflow="output"))
    assert max(np.prod(load.shape) for load in descent.instructions(npu.LoadWeight)) <= 4096


@pytest.mark.parametrize("first", [5, 70])
def test_a_slice_of_a_product_loads_its_packed_weights_from_a_whole_beat(first):
    def network(g):
        x = g.input(1, 1, 80, 3)
        return g.take(g.matmul(x, x), 3, range(first, first + 2))

    loads = descend(network, "edge32").instructions(npu.LoadWeight)
    assert [load.source.address % 32 for load in loads] == [0] * len(loads)


def test_a_product_of_activations_loads_weights_from_the_arena():
    def attention(g):
        x = g.input(2, 3, 21, 16)
        return g.matmul(g.conv(x, 40, k=1), g.conv(x, 40, k=1))

    loads = descend(attention).instructions(npu.LoadWeight)
    assert any(load.source.memory is npu.Memory.ARENA for load in loads)


@pytest.mark.parametrize(
    ("sizes", "kernel", "kind", "gain"),
    [
        ((1, 30, 31, 16), (30, 31), PoolKind.MEAN, 16.0),
        ((1, 1, 1300, 16), (1, 1300), PoolKind.MEAN, 16.0),
        ((2, 40, 40, 8), (25, 25), PoolKind.SUM, 1 / 32),
        ((1, 30, 31, 16), (20, 21), PoolKind.MAX, 1.0),
    ],
)
def test_a_large_pool_runs_in_steps(sizes, kernel, kind, gain):
    def network(g):  # the convolution keeps the largest values apart
        x = g.conv(g.input(*sizes), sizes[3], k=1, density=0.3)
        return g.pool(x, kernel, (7, 5), kind, gain)

    windows = {pool.window.kernel for pool in descend(network).instructions(npu.Pool)}
    assert len(windows) > 1 and kernel not in windows


@pytest.mark.parametrize(
    ("sizes", "kind", "gain"),
    [
        ((2, 112, 33, 24), PoolKind.MEAN, 64.0),
        ((2, 112, 33, 31), PoolKind.MEAN, 64.0),
        ((3, 1, 1000, 17), PoolKind.MAX, 1.0),
    ],
)
def test_a_long_pool_of_packed_pixels_fits_the_smallest_sram(sizes, kind, gain):
    def network(g):  # the convolution keeps the largest values apart
        x = g.conv(g.input(*sizes), sizes[3], k=1, density=0.3)
        return g.pool(x, sizes[1:3], (1, 1), kind, gain)

    seen = descend(network, "edge32", {"sram.activation_bytes": 8192})
    assert sizes[1:3] not in {pool.window.kernel for pool in seen.instructions(npu.Pool)}


def test_sparse_weights_are_compressed():
    seen = descend(lambda g: g.conv(g.input(1, 2, 2, 96), 64, k=1, density=0.2))
    assert any(load.compressed for load in seen.instructions(npu.LoadWeight))


def branches(g, samples=1):
    """Every kind of layer, a shortcut, and a second result."""
    x = g.conv(g.input(samples, 26, 18, 3), 16)
    left = g.depthwise(g.conv(g.take(x, 3, range(8, 16)), 24, k=1, stride=2))
    right = g.lookup(g.pool(x, (2, 2), (2, 2)))
    y = g.conv(g.join(left, right), 16, residual=right, density=0.3)
    return g.conv(g.reshape(g.average(y, right), samples, 1, 1, 13 * 9 * 16), 10, k=1), left


@pytest.mark.parametrize("cores", [2, 3])
def test_cores_share_the_work(cores):
    seen = descend(branches, overrides={"cores": cores, "dram.bytes_per_cycle": 32})
    assert len(seen.loadable.programs[0].cores) == cores
    assert any(barrier.all_cores for barrier in seen.instructions(npu.Barrier))


def test_few_events_give_way_to_barriers_and_nops():
    fenced = descend(branches, overrides={"events.count": 2})
    assert fenced.instructions(npu.Barrier)
    narrow = descend(branches, overrides={"events.max_waits": 1, "events.max_signals": 1})
    assert narrow.instructions(npu.Nop)


def test_no_window_crosses_from_one_sample_to_the_next():
    seen = descend(lambda g: branches(g, samples=3))
    assert {tile.box[0][0] // 26 for tile in seen.tiles(ops.MultiplyOp)} == {0, 1, 2}


@pytest.mark.parametrize("optimization", OPTIMIZATIONS)
def test_without_one_optimization(optimization):
    descend(branches, disabled=frozenset({optimization}))


def test_without_any_optimization():
    seen = Descent(module_of(branches), Optimizations(frozenset(OPTIMIZATIONS)), jitter=2)
    assert len(seen.loops) == len(seen.loadable.programs[0].header.layers)


@pytest.mark.parametrize("dataflow", Dataflow)
def test_with_a_forced_dataflow(dataflow):
    seen = descend(branches, dataflow=dataflow)
    assert dataflow in {loop.dataflow for loop in seen.loops}
