"""Shuffles between grouped convolutions move few blocks, and pieces follow the groups."""

import numpy as np
import pytest
from nn_graphs import apply
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from tiled_graphs import Descent, module_of, tiles

from npuc.dialects import nn
from npuc.dialects.tile import ops
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret
from npuc.transforms.nn import OPTIMIZE


def optimized_unit(groups, outer, inner, k=1):
    """The kernels of a ShuffleNet unit, once it is known to keep onnxruntime's values."""
    g = Graph()
    y = g.Relu(g.conv(g.input(1, outer, 8, 8), outer, inner, k=k, group=groups))
    y = g.Transpose(g.Reshape(y, [1, groups, -1, 8, 8]), perm=[0, 2, 1, 3, 4])
    y = g.conv(g.Reshape(y, [1, inner, 8, 8]), inner, inner, group=inner)
    model = g.model(g.conv(y, inner, outer, k=1, group=groups))
    module, feeds = import_model(model), random_feeds(model)
    apply(OPTIMIZE, module)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 100
    return [op.kernel for op in module.walk() if isinstance(op, nn.ConvOp | nn.MoveOp)]


@pytest.mark.parametrize("groups", [2, 3, 4])
def test_wide_groups_exchange_one_block_with_each_other(groups):
    first, move, _, last = optimized_unit(groups, 64 * groups, 32 * groups**2)
    assert first.groups == last.groups == groups
    runs = move.pieces[0].runs[3]
    assert {(run.count % 32, run.step) for run in runs} == {(0, 1)}


@pytest.mark.parametrize(("groups", "k"), [(2, 1), (4, 3), (8, 1)])
def test_groups_that_share_a_pass_lose_their_shuffle(groups, k):
    assert all(isinstance(kernel, nn.Conv) for kernel in optimized_unit(groups, 32, 32, k))


def test_groups_are_merged_only_as_far_as_it_pays():
    first, move, _, last = optimized_unit(8, 384, 96)
    assert 1 < first.groups < 8 and 1 < last.groups < 8
    assert len(move.pieces[0].runs[3]) <= 16


def test_a_piece_takes_the_filters_of_one_group():
    def network(g):
        return g.conv(g.conv(g.input(1, 8, 8, 192), 240, k=1, groups=3), 16, k=1)

    seen = Descent(module_of(network, "edge32"))
    steps = [step for step in tiles(seen.unrolled, ops.MultiplyOp) if step.node == "conv0"]
    assert {step.box[2] for step in steps} == {(0, 80), (80, 160), (160, 240)}


@pytest.mark.parametrize("target", ["edge32", "edge32x2", "edge32-a0", "micro8"])
def test_ragged_groups_keep_their_bits(target):
    def network(g):
        x = g.conv(g.input(1, 7, 9, 60), 135, k=1, groups=3)
        x = g.conv(g.conv(x, 30, groups=5, wide=True), 135, k=1, groups=3, residual=x)
        return x, g.conv(x, 200, k=1, groups=5)

    assert all(np.ptp(y) for y in Descent(module_of(network, target), jitter=1).expected.values())
