"""A gather whose indices repeat, as a Resize's do, takes a few strided blocks at any size."""

from itertools import product

import numpy as np
import pytest
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from tiled_graphs import Descent, Int8Graph, module_of

import npuc
from npuc.dialects import nn, npu
from npuc.dialects.tile import ops
from npuc.dialects.tile.blocks import move_blocks
from npuc.dialects.tile.boxes import whole
from npuc.dialects.tile.layers import layer_for

RATIOS = [(3, 2), (4, 3), (2, 3), (9, 4), (3, 4), (7, 10), (16, 9)]


def resized(size, new, old):
    """As a linear Resize finds its left neighbours, with an edge that breaks the pattern."""
    return np.maximum(((2 * np.arange(size * new // old) + 1) * old - new) // (2 * new), 0)


def copies(blocks):
    """The source and result column of each value that the blocks copy."""
    for block in blocks:
        for counters in product(*(range(axis.length) for axis in block.dimensions)):
            steps = list(zip(counters, block.dimensions, strict=True))
            yield (
                block.source[1] + sum(i * axis.source_step[1] for i, axis in steps),
                block.result[1] + sum(i * axis.result_step[1] for i, axis in steps),
            )


def test_blocks_copy_each_wanted_value_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        period = rng.integers(-1, 6, rng.integers(1, 9))
        taken = np.concatenate([period + k * 3 for k in range(1, 12)])[:: rng.choice([1, -1])]
        taken[rng.integers(len(taken), size=rng.integers(3))] = rng.integers(-1, 40)
        runs = nn.moves.runs_of(taken)
        runs = tuple(runs[k] for k in rng.permutation(len(runs)))  # IR may give any order
        (piece,) = nn.moves.select((1, 1, 40, 1), {2: runs}).pieces
        wanted, held = (sorted(rng.choice(n + 1, 2, False).tolist()) for n in (len(taken), 40))
        tensors = (nn.Tensor((1, 1, n, 1)) for n in (40, len(taken)))
        boxes = (((0, 1), tuple(span), (0, 1)) for span in (wanted, held))
        expected = [(taken[at], at) for at in range(*wanted) if taken[at] in range(*held)]
        assert sorted(copies(move_blocks(piece, *tensors, *boxes))) == sorted(expected)


@pytest.mark.parametrize(("new", "old"), RATIOS)
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("size", [180, 1800])
def test_blocks_follow_the_period_and_not_the_size(new, old, axis, size):
    g = Int8Graph()
    layer = layer_for(g.take(g.input(1, size, size, 1), axis, resized(size, new, old)).owner)
    assert len(list(layer.blocks(0, whole(layer.extent)))) <= new + 2  # phases, and two edges


@pytest.mark.parametrize(("new", "old"), RATIOS)
@pytest.mark.parametrize("target", ["edge32", "micro8"])
def test_each_level_keeps_the_bits(new, old, target):
    def network(g):
        x = g.take(g.conv(g.input(2, 21, 45, 8), 8), 1, resized(21, new, old))
        return g.take(x, 2, resized(45, new, old))

    Descent(module_of(network, target))


@pytest.mark.parametrize("width", [40, 400])
def test_a_band_takes_few_moves_at_any_width(width):
    def network(g):
        return g.take(g.input(1, 1, width, 8), 2, resized(width, 3, 2))

    seen = Descent(module_of(network, "edge32"))
    assert 0 < len(seen.instructions(npu.Move)) <= 5 * len(seen.tiles(ops.ComputeOp))


@pytest.mark.parametrize(("new", "old"), RATIOS[:5])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_has_onnxruntimes_values(new, old, mode):
    g = Graph()
    scales = np.float32([1, 1, new / old, new / old])
    model = g.model(g.Resize(g.input(1, 8, 24, 60), None, scales, mode=mode))
    feeds = random_feeds(model)
    expected = reference(model, feeds)
    with npuc.Session(npuc.compile_model(model, calib=feeds)) as session:
        actual = dict(zip(expected, session.run(list(expected), feeds), strict=True))
    assert sqnr_db(expected, actual) > 30  # in INT8; a misplaced column gives about 20
