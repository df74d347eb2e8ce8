"""What `OPTIMIZE` and `LEGALIZE` leave of common structures, with onnxruntime's values."""

from collections import Counter

import numpy as np
import pytest
from nn_graphs import apply
from onnx_graphs import Graph, random_feeds, reference, sqnr_db

from npuc.dialects import nn
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret
from npuc.transforms.nn import LEGALIZE, OPTIMIZE


def ops_of(module):
    ops = (op for op in module.walk() if isinstance(op, nn.KernelOp))
    return [op for op in ops if not isinstance(op.kernel, nn.Constant)]


def optimized(model):
    """The ops that remain. They give the right values, and account for every node and MAC."""

    def accounts():
        origins = [op.origin for op in ops_of(module)]
        return {node for origin in origins for node in origin.nodes}, sum(o.macs for o in origins)

    module, feeds = import_model(model), random_feeds(model)
    before = accounts()
    apply([*OPTIMIZE, *LEGALIZE], module)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 100
    assert accounts() == before
    return ops_of(module)


def census(model):
    return Counter(op.kernel.mnemonic for op in optimized(model))


def batch_norm(g, x, channels):
    return g.BatchNormalization(x, *g.rng.uniform(0.5, 2, (4, channels)))


def test_a_layer_keeps_its_node_to_itself():
    g = Graph()
    x = g.MaxPool(g.conv(g.input(1, 3, 4, 4), 3, 8, name="a"), kernel_shape=[2, 2], name="b")
    y = g.Gemm(g.Flatten(g.Tanh(x, name="c"), name="d"), g.weights(72, 2), name="e")
    nodes = [set(op.origin.nodes) for op in optimized(g.model(y))]
    assert nodes == [{"a"}, {"b"}, {"c"}, {"d", "e"}]


def test_a_residual_block_is_only_convolutions():
    g = Graph()
    x = g.Relu(batch_norm(g, g.conv(g.input(1, 3, 8, 8), 3, 8), 8))
    padded = g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])
    y = batch_norm(g, g.conv(padded, 8, 8, pads=[0] * 4), 8)
    assert census(g.model(g.Clip(g.Add(x, y), 0.0, 1.5))) == {"conv": 2}


@pytest.mark.parametrize(("channels", "reshapes"), [(32, 0), (3, 1)])
def test_a_flatten_moves_into_the_weights(channels, reshapes):
    g = Graph()
    x = g.AveragePool(g.conv(g.input(2, 3, 3, 4), 3, channels), kernel_shape=[1, 1])
    y = g.Gemm(g.Flatten(x), g.weights(5, channels * 12), g.weights(5), transB=1)
    assert census(g.model(g.Relu(y))) == Counter(conv=2, reshape=reshapes)


def test_a_normalization_after_a_join_runs_on_the_array():
    g = Graph()
    x = g.conv(g.input(1, 3, 8, 8), 3, 16)
    joined = g.Relu(batch_norm(g, g.Concat(x, g.conv(x, 16, 16), axis=1), 32))
    assert census(g.model(g.conv(joined, 32, 4))) == {"conv": 4, "move": 1}


def test_a_normalization_after_a_join_of_its_own_convolutions_folds_into_them():
    g = Graph()
    x = g.input(1, 3, 4, 4)
    joined = g.Concat(g.conv(x, 3, 5), g.conv(x, 3, 8, k=1), axis=1)
    assert census(g.model(g.Relu(batch_norm(g, joined, 13)))) == {"conv": 2, "move": 1}


def test_a_padded_product_keeps_its_border():
    g = Graph()
    flat = g.Reshape(g.conv(g.input(1, 3, 2, 2), 3, 32), [1, 128, 1, 1])
    assert census(g.model(g.conv(flat, 128, 4, 1, pads=[0, 0, 1, 1])))["conv"] == 2


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_the_host_does_a_final_depth_to_space(mode):
    g = Graph()
    x = g.DepthToSpace(g.conv(g.input(1, 3, 5, 6), 3, 12), blocksize=2, mode=mode)
    assert census(g.model(g.Relu(x))) == {"conv": 1}


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_host_normalizes_an_image(channels_last):
    g = Graph()
    shape = (1, 1, 1, 3) if channels_last else (1, 3, 1, 1)
    mean, deviation = g.rng.uniform(0.5, 2, (2, *shape))
    x = g.Div(g.Sub(g.input(1, 3, 3, 3), mean), deviation)
    x = g.Transpose(x, perm=[0, 3, 1, 2]) if channels_last else x
    assert census(g.model(g.conv(x, 3, 4))) == {"conv": 1}


def test_a_second_input_arrives_in_the_layout_of_the_first():
    g = Graph()
    x, skip = g.input(1, 3, 4, 5), g.Tanh(g.input(1, 8, 4, 5))
    assert census(g.model(g.Add(skip, g.conv(x, 3, 8)))) == {"conv": 1, "map": 1}


def test_squeeze_and_excitation_needs_no_reshape():
    g = Graph()
    x = g.conv(g.input(1, 3, 4, 4), 3, 8)
    x = g.Mul(x, g.Sigmoid(x))
    gate = g.Sigmoid(g.MatMul(g.Flatten(g.GlobalAveragePool(x)), g.weights(8, 8)))
    y = g.conv(g.Mul(x, g.Reshape(gate, [1, 8, 1, 1])), 8, 4)
    assert census(g.model(y)) == {"conv": 3, "pool": 1, "map": 3}


def test_spelled_out_layer_normalization_and_gelu_are_one_map_each():
    g = Graph()
    x = g.input(1, 5, 8)
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
    x = g.Add(g.Mul(g.Div(centred, spread), g.weights(8)), g.weights(8))
    x = g.Add(g.MatMul(x, g.weights(8, 16)), g.weights(16))
    y = g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0))
    assert [op.kernel.mnemonic for op in optimized(g.model(y))] == ["map", "conv", "map"]


def shuffle_then_split(g, x):
    mixed = g.Transpose(g.Reshape(x, [1, 2, 32, 4, 4]), perm=[0, 2, 1, 3, 4])
    return g.Split(g.Reshape(mixed, [1, 64, 4, 4]), axis=1, outputs=2)


def gather_halves(g, x):
    halves = g.Reshape(g.Transpose(g.Reshape(x, [32, 2, 16]), perm=[1, 0, 2]), [2, 1, 32, 4, 4])
    return g.Gather(halves, 0), g.Gather(halves, 1)


@pytest.mark.parametrize("split", [shuffle_then_split, gather_halves])
def test_shuffled_blocks_read_slices_of_convolutions(split):
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 4, 4), 3, 64))
    for _ in range(3):
        passed, taken = split(g, x)
        made = g.conv(g.conv(g.Relu(g.conv(taken, 32, 32, 1)), 32, 32, group=32), 32, 32, 1)
        x = g.Concat(passed, g.Relu(made), axis=1)
    ops = optimized(g.model(g.conv(g.conv(x, 64, 64, group=64), 64, 4, 1)))
    moves = [op for op in ops if not isinstance(op.kernel, nn.Conv)]
    assert len(moves) == 4
    for move in moves:
        assert all(isinstance(value.owner.kernel, nn.Conv) for value in move.inputs)
        assert all([run.step for run in piece.runs[3]] == [1] for piece in move.kernel.pieces)


def test_a_detector_tail_does_no_work_across_short_rows():
    g = Graph()
    fine = g.Relu(g.conv(g.input(1, 3, 10, 10), 3, 8))
    coarse = g.MaxPool(fine, kernel_shape=[2, 2], strides=[2, 2])

    def heads(width):
        maps = (g.Transpose(g.conv(x, 8, 3 * width), perm=[0, 2, 3, 1]) for x in (fine, coarse))
        return g.Concat(*(g.Reshape(x, [1, -1, width]) for x in maps), axis=1)

    centre, size = g.Split(heads(4), axis=2, outputs=2)
    centre, size = g.Add(centre, g.weights(1, 375, 2)), g.Exp(size)
    boxes = g.Concat(g.Sub(centre, size), g.Add(centre, size), axis=2)
    for op in optimized(g.model(g.Softmax(heads(2), axis=2), boxes)):
        assert not isinstance(op.kernel, nn.Map) or op.kernel.axis is None
        for piece in op.kernel.pieces if isinstance(op.kernel, nn.Move) else ():
            # One run for all three anchors, but where the corners of each are put together.
            runs = [(run.count, run.step) for run in piece.runs[3]]
            assert runs in ([(6, 1)], [(op.tensor.shape[3], 1)]) or op.tensor.shape[3] == 12


def test_heads_that_are_joined_and_split_again_stay_apart():
    g = Graph()
    fine = g.Relu(g.conv(g.input(1, 3, 8, 8), 3, 8))
    coarse = g.MaxPool(fine, kernel_shape=[2, 2], strides=[2, 2])
    heads = (g.Concat(g.conv(x, 8, 16), g.conv(x, 8, 20), axis=1) for x in (fine, coarse))
    rows = g.Concat(*(g.Reshape(head, [1, 36, -1]) for head in heads), axis=2)
    boxes, scores = g.Split(rows, [16, 20], axis=1, outputs=2)
    ops = optimized(g.model(boxes, g.Sigmoid(scores)))
    assert 36 not in {op.tensor.shape[3] for op in ops}
    maps = [op for op in ops if isinstance(op.kernel, nn.Map)]
    assert [op.inputs[0].owner.name for op in maps] == ["nn.conv"] * 2


def test_an_expanded_operand_is_not_stored():
    g = Graph()
    x = g.conv(g.input(1, 3, 4, 4), 3, 8)
    gate = g.Sigmoid(g.Expand(g.GlobalAveragePool(x), [1, 8, 4, 4]))
    assert census(g.model(g.Mul(x, gate))) == {"conv": 1, "pool": 1, "map": 2}


@pytest.mark.parametrize(("slopes", "convs"), [(np.linspace(-0.5, 1.5, 16), 3), ([0.2] * 16, 2)])
def test_a_parametric_relu_is_a_table_and_work_for_the_array(slopes, convs):
    g = Graph()
    x = g.PRelu(g.conv(g.input(1, 3, 9, 9), 3, 16), np.reshape(slopes, (16, 1, 1)))
    ops = optimized(g.model(g.conv(x, 16, 4)))
    assert [len(op.inputs) for op in ops if isinstance(op.kernel, nn.Map)] == [1]
    assert len(ops) == convs + 1


def test_attention_scales_and_adds_on_the_write_back_path():
    g = Graph()

    def linear(x):
        return g.Add(g.MatMul(x, g.weights(8, 8)), g.weights(8))

    def heads(perm):
        return g.Transpose(g.Reshape(linear(x), [1, 6, 2, 4]), perm=perm)

    x = g.Transpose(g.Reshape(g.conv(g.input(1, 3, 2, 3), 3, 8), [1, 8, 6]), perm=[0, 2, 1])
    x = g.Add(x, g.weights(6, 8))
    scores = g.MatMul(g.Mul(heads([0, 2, 1, 3]), 0.7), g.Mul(heads([0, 2, 3, 1]), 0.7))
    mixed = g.Transpose(g.MatMul(g.Softmax(scores), heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    y = g.Add(x, linear(g.Reshape(mixed, [1, 6, 8])))
    assert census(g.model(y))["map"] == 3  # the positions, and a softmax in two parts


def test_queries_keys_and_values_are_slices_of_channels():
    g = Graph()
    joined = g.Reshape(g.MatMul(g.input(1, 6, 8), g.weights(8, 24)), [1, 6, 3, 2, 4])
    ops = optimized(g.model(*(g.Gather(joined, index, axis=2) for index in range(3))))
    assert [op.tensor.shape[2:] for op in ops] == [(6, 24), (6, 8), (6, 8), (6, 8)]


def test_patches_keep_their_channels_last():
    g = Graph()
    x = g.Reshape(g.conv(g.input(1, 3, 4, 6), 3, 8), [16, 2, 3, 2])
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [1, 8, 6, 4])
    x = g.Reshape(g.Transpose(x, perm=[0, 3, 2, 1]), [4, 6, 8])
    ops = optimized(g.model(g.MatMul(g.LayerNormalization(x, g.weights(8)), g.weights(8, 8))))
    assert {op.tensor.shape[3] % 8 for op in ops} == {0}
    assert all(p.axes[3] == 3 for op in ops for p in getattr(op.kernel, "pieces", ()))


def pixel_shuffle(g, x):
    blocks = g.Transpose(g.Reshape(x, [1, 8, 2, 2, 4, 6]), perm=[0, 1, 4, 2, 5, 3])
    return g.Reshape(blocks, [1, 8, 8, 12]), 8


def pixel_unshuffle(g, x):
    blocks = g.Transpose(g.Reshape(x, [1, 32, 2, 2, 3, 2]), perm=[0, 1, 3, 5, 2, 4])
    return g.Reshape(blocks, [1, 128, 2, 3]), 128


def depth_to_space(g, x):
    return g.Relu(g.DepthToSpace(x, blocksize=2)), 8


@pytest.mark.parametrize("shuffle", [pixel_shuffle, pixel_unshuffle, depth_to_space])
def test_shuffled_pixels_take_one_move_of_whole_runs_of_channels(shuffle):
    g = Graph()
    x, channels = shuffle(g, g.conv(g.input(1, 3, 4, 6), 3, 32))
    _, move, _ = optimized(g.model(g.conv(x, channels, 4)))
    assert [[run.step for run in piece.runs[3]] for piece in move.kernel.pieces] == [[1]] * 4


@pytest.mark.parametrize("reduce", ["ReduceMean", "ReduceMax"])
def test_a_reduction_of_a_flattened_image_or_of_its_rows_is_a_pool(reduce):
    g = Graph()
    x = g.conv(g.input(2, 3, 9, 11), 3, 16)
    outputs = (getattr(g, reduce)(y, axes=[2]) for y in (x, g.Reshape(x, [2, 16, -1])))
    assert census(g.model(*outputs)) == {"conv": 1, "pool": 2}


def test_a_narrowing_product_goes_before_a_transposition_of_pixels():
    g = Graph()
    x = g.Transpose(g.conv(g.input(1, 3, 4, 6), 3, 16), perm=[0, 1, 3, 2])
    assert census(g.model(g.conv(x, 16, 2, k=1))) == {"conv": 2}


def test_rounding_points_survive():
    g = Graph()
    x = g.rounded(g.input(1, 3, 4, 4), 2**-6)
    y = g.rounded(g.conv(x, 3, 3), 2**-4, 5)
    ops = optimized(g.model(g.Relu(g.Add(y, x))))
    grids = [op.tensor.quantization for op in ops if op.tensor.quantization]
    assert grids[-1] == nn.Quantization(2**-4, 5)
    assert not any(op.kernel.write_back.residual for op in ops if isinstance(op.kernel, nn.Conv))


def test_what_follows_a_matrix_product_is_never_labelled_nchw():
    g = Graph()
    x = g.rounded(g.MatMul(g.rounded(g.input(1, 3, 4, 5), 2**-6), g.weights(5, 6)), 2**-5)
    ops = optimized(g.model(g.conv(g.rounded(g.Relu(x), 2**-5), 3, 2)))
    assert {op.tensor.layout for op in ops} <= {nn.Layout.NHWC, None}


def test_padding_joins_a_max_pool_only_if_it_never_wins():
    for activation, fill, moves in (("Relu", 0.0, 0), ("Neg", 0.0, 1), ("Neg", -3.4e38, 0)):
        g = Graph()
        x = getattr(g, activation)(g.conv(g.input(1, 3, 6, 6), 3, 4))
        padded = g.Pad(x, np.array([0, 0, 1, 1] * 2), fill)
        y = g.MaxPool(padded, kernel_shape=[3, 3], strides=[2, 2])
        assert census(g.model(y)) == Counter(conv=1, pool=1, move=moves)
