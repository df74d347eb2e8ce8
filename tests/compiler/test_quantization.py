import numpy as np
import pytest
from onnx_graphs import Graph, random_feeds, sqnr_db
from quantized_models import accuracy, both_outputs, kernels, noise, quantized, small_cnn

from npuc import Error
from npuc.compiler.calibration import mixed
from npuc.dialects import nn
from npuc.dialects.arithmetic import DType
from npuc.targets import load_target
from npuc.transforms.quantize.graph import kernel_ops

CALIB, UNSEEN = noise(16, 4, 8, 8), noise(4, 4, 8, 8, seed=1)


@pytest.mark.parametrize("calibrator", ["auto", "minmax", "percentile", "kl", "mse"])
@pytest.mark.parametrize("restricted", [False, True])
def test_each_calibrator_in_each_scheme(calibrator, restricted):
    options = {"calibrator": calibrator, "per_tensor": restricted, "symmetric": restricted}
    assert accuracy(small_cnn(), quantized(small_cnn(), CALIB, **options), UNSEEN) > 27


def test_a_target_demands_its_scheme():
    rules = {"quantization.weights": "per-tensor", "quantization.activations": "symmetric"}
    for conv in kernels(
        quantized(small_cnn(), CALIB, target=load_target("edge32", rules)), nn.Conv
    ):
        assert len(set(conv.multipliers)) == 1
        assert conv.pad_value == conv.write_back.zero_point == 0


def test_fp16_needs_no_samples_and_int8_does():
    assert accuracy(small_cnn(), quantized(small_cnn(), precision="fp16"), UNSEEN) > 60
    with pytest.raises(Error, match="--calib"):
        quantized(small_cnn())


def test_channels_of_unlike_ranges_are_equalized_through_a_shuffle_and_a_pool():
    g, sizes = Graph(), np.array([1, 1, 30, 30]).reshape(4, 1, 1, 1)
    y = g.Relu(g.Conv(g.input(1, 4, 8, 8), noise(4, 4, 1, 1, seed=2) * sizes))
    y = g.MaxPool(g.Gather(y, [2, 0, 3, 1], axis=1), kernel_shape=[2, 2])
    model = g.model(g.Conv(y, noise(4, 1, 3, 3) / sizes[[2, 0, 3, 1]], group=4))
    # One scale for all would leave the narrow channels 8 codes, and about 20 dB.
    assert accuracy(model, quantized(model, CALIB), CALIB) > 28


def test_a_channel_that_one_sample_leaves_silent_keeps_its_range():
    g = Graph()
    y = g.Relu(g.Conv(g.input(1, 1, 4, 4), np.reshape([1.0, -1.0], (2, 1, 1, 1))))
    model = g.model(g.Conv(y, np.ones((1, 2, 1, 1))))
    sample = np.linspace(0, 4, 16, dtype=np.float32).reshape(1, 1, 4, 4)
    assert accuracy(model, quantized(model, sample, symmetric=True), -sample) > 30


def test_a_huge_weight_on_a_dead_input_does_not_set_a_per_tensor_scale():
    g, weights, samples = Graph(), noise(4, 1, 3, 3), noise(8, 4, 8, 8)
    weights[0] *= 100
    samples[:, 0] = 0
    model = g.model(g.Conv(g.input(1, 4, 8, 8), weights, group=4))
    # A scale that held the huge weights would leave the others one or two codes.
    assert accuracy(model, quantized(model, samples, per_tensor=True), samples) > 33


@pytest.mark.parametrize("others", [0, 1e-12, 1e-3])
@pytest.mark.parametrize("bias", [1, 30])
def test_filters_that_are_all_bias_leave_a_per_tensor_scale_alone(others, bias):
    g, sizes = Graph(), np.reshape([1, others, others], (3, 1, 1, 1))
    y = g.Conv(g.input(1, 4, 8, 8), noise(3, 4, 1, 1) * sizes, [0.0, bias, -bias])
    model = g.model(g.conv(y, 3, 4))
    assert accuracy(model, quantized(model, CALIB, per_tensor=True), CALIB) > 30


def test_what_a_normalization_reads_is_not_rounded_for_a_residual():
    g, sizes = Graph(), np.float32([0.01] + [1] * 63).reshape(64, 1)
    tokens = g.Mul(g.input(1, 64, 32), sizes)
    normal = g.LayerNormalization(tokens, np.ones(32))
    y = g.Add(g.MatMul(normal, noise(32, 32)), tokens)
    model, samples = g.model(g.MatMul(y, noise(32, 8))), noise(4, 64, 32)
    sides = both_outputs(model, quantized(model, samples), samples)
    assert sqnr_db(*({name: y[:, 0] for name, y in side.items()} for side in sides)) > 30


def test_pixels_that_were_bytes_stay_exact():
    g = Graph()
    model = g.model(g.Conv(g.input(1, 1, 16, 16), np.full((1, 1, 1, 1), 128.0)))
    pixels = np.random.default_rng(0).integers(9, 240, (4, 1, 16, 16))
    module = quantized(model, np.float32((pixels - 127) / 128))
    _, ours = both_outputs(model, module, np.float32((pixels - 127) / 128))
    np.testing.assert_allclose(*ours.values(), pixels - 127, atol=1e-3)


def test_dead_channels_and_huge_biases_are_exact():
    g, sizes = Graph(), np.array([1, 0, 1e-12, 1e-30]).reshape(4, 1, 1, 1)
    model = g.model(g.Conv(g.input(1, 4, 8, 8), noise(4, 4, 1, 1) * sizes, [0, 0.5, -4.5, 0]))
    _, ours = both_outputs(model, quantized(model, CALIB), UNSEEN)
    assert (next(iter(ours.values()))[:, 1:].T == [[0.5], [-4.5], [0]]).all()


def test_the_worst_input_cannot_overflow_a_deep_sum():
    g, depth = Graph(), 200_000
    model = g.model(g.MatMul(g.input(1, depth), np.full((depth, 1), 1e-3)))
    samples = np.float32([np.ones(depth), -np.ones(depth)])
    assert accuracy(model, quantized(model, samples), samples) > 40


def test_a_tensor_that_is_always_zero_is_reported():
    with pytest.warns(UserWarning, match="zero in every calibration sample"):
        module = quantized(small_cnn(), np.zeros_like(CALIB))
    assert accuracy(small_cnn(), module, np.zeros_like(UNSEEN)) > 35


def test_infinity_is_refused_with_its_node():
    g = Graph()
    model = g.model(g.conv(g.Log(g.input(1, 4, 8, 8), name="logarithm"), 4, 4))
    with pytest.raises(Error, match=r"'logarithm'.*NaN or infinity"):
        quantized(model, CALIB)


@pytest.mark.parametrize("size", [1e-9, 1e7])
def test_int8_outputs_beyond_fp16_are_scaled(size):
    g = Graph()
    model = g.model(g.Conv(g.input(1, 4, 8, 8), noise(4, 4, 1, 1) * size))
    assert accuracy(model, quantized(model, CALIB), CALIB) > 35


def test_fp16_overflow_is_reported_with_its_layer():
    g = Graph()
    model = g.model(g.Conv(g.input(1, 4, 8, 8), noise(4, 4, 1, 1) * 1e5, name="loud"))
    with pytest.raises(Error, match="'loud' overflows FP16"):
        quantized(model, CALIB, "fp16")


def test_a_mask_beyond_fp16_stays_in_float32():
    g = Graph()
    x = g.input(1, 8, 8)
    mask = g.Mul(g.Relu(g.Sub(g.ReduceMax(x, axes=[1]), 1.5)), -3e37)
    model = g.model(g.Softmax(g.Add(x, mask)), g.Softmax(g.Sub(mask, x)))
    assert accuracy(model, quantized(model, noise(4, 8, 8), "fp16"), noise(4, 8, 8)) > 50


def test_a_chain_of_functions_is_a_table_on_the_write_back_path():
    g = Graph()
    y = g.conv(g.input(1, 4, 8, 8), 4, 8)
    model = g.model(g.conv(g.Mul(y, g.Tanh(g.Softplus(y))), 8, 4))
    module = quantized(model, CALIB)
    assert [op.kernel.table is not None for op in kernel_ops(module)] == [True, False]
    assert accuracy(model, module, UNSEEN) > 28


@pytest.mark.parametrize("ending", ["Identity", "Abs"])
def test_scores_survive_beside_boxes(ending):
    g = Graph()
    x = g.input(1, 4, 16, 16)
    joined = g.Concat(g.Mul(g.conv(x, 4, 4), 300.0), g.Sigmoid(g.conv(x, 4, 6)), axis=1)
    model, samples = g.model(getattr(g, ending)(joined)), noise(4, 4, 16, 16)
    sides = both_outputs(model, quantized(model, samples), samples)
    assert sqnr_db(*({name: y[:, 4:] for name, y in side.items()} for side in sides)) > 35


@pytest.mark.parametrize("function", ["Identity", "Sigmoid"])
def test_scores_survive_beside_boxes_that_are_scaled_without_a_join(function):
    g, sizes = Graph(), np.float32([600] * 4 + [1] * 12).reshape(16, 1, 1)
    model = g.model(g.Mul(getattr(g, function)(g.conv(g.input(1, 4, 72, 72), 4, 16)), sizes))
    samples = noise(2, 4, 72, 72)
    sides = both_outputs(model, quantized(model, samples), samples)
    assert sqnr_db(*({name: y[:, 4:] for name, y in side.items()} for side in sides)) > 35


def test_a_join_does_not_coarsen_an_operand_for_its_other_readers():
    g = Graph()
    x = g.input(1, 4, 8, 8)
    narrow = g.conv(x, 4, 4)
    joined = g.Concat(narrow, g.Mul(g.conv(x, 4, 4), 50.0), axis=2)
    model = g.model(g.conv(joined, 4, 4), g.conv(narrow, 4, 4))
    assert accuracy(model, quantized(model, CALIB), CALIB) > 30


def test_products_of_activations_are_symmetric_int8():
    g = Graph()
    x = g.input(1, 8, 8)
    model = g.model(g.MatMul(g.Sigmoid(x), g.Add(x, 2.0)))
    module = quantized(model, noise(8, 8, 8))
    (product,) = [op for op in kernel_ops(module) if isinstance(op.kernel, nn.MatMul)]
    assert [nn.Tensor.of(factor).quantization.zero_point for factor in product.inputs] == [0, 0]
    assert accuracy(model, module, noise(8, 8, 8)) > 33


def test_pruned_weights_stay_zero():
    g, weights = Graph(), noise(8, 4, 3, 3)
    weights[np.abs(weights) < 1] = 0
    (conv,) = kernels(quantized(g.model(g.Conv(g.input(1, 4, 8, 8), weights)), CALIB), nn.Conv)
    assert np.count_nonzero(conv.weights) == np.count_nonzero(weights)


def test_a_pinned_node_runs_in_fp16():
    module = quantized(small_cnn(), CALIB, fp16=("second",))
    assert [DType.of(c.weights) for c in kernels(module, nn.Conv)] == ["i8", "f16", "i8"]
    assert accuracy(small_cnn(), module, UNSEEN) > 30
    with pytest.raises(Error, match="no layer on the NPU has a node 'fourth'"):
        quantized(small_cnn(), CALIB, fp16=("fourth",))
    with pytest.raises(Error, match="did you mean 'second'"):
        quantized(small_cnn(), CALIB, fp16=("secnod",))


def test_mixed_precision_moves_the_layer_that_loses_most(caplog):
    g, weights = Graph(), noise(4, 4, 1, 1)
    x = g.input(1, 4, 8, 8)
    twins = g.Conv(x, np.concatenate([weights, weights + noise(4, 4, 1, 1, seed=3) / 100]))
    subtract = np.hstack([np.eye(4), -np.eye(4)]).reshape(4, 8, 1, 1) * 100
    difference = g.Conv(g.Relu(twins), subtract, name="diff")
    model = g.model(g.conv(g.Relu(g.conv(difference, 4, 16, name="sturdy")), 16, 16))
    with caplog.at_level("INFO", "npuc"):
        module = quantized(model, CALIB, "mixed", goal_db=22)
    assert accuracy(model, quantized(model, CALIB, int8=("diff",)), CALIB) < 10
    assert accuracy(model, module, CALIB) > 22
    assert [DType.of(c.weights) for c in kernels(module, nn.Conv)] == ["f16", "f16", "i8", "i8"]
    assert "'diff'" in caplog.text and "'sturdy'" not in caplog.text


def test_mixed_precision_spends_spare_accuracy_on_inputs_beyond_the_samples():
    g, weights = Graph(), noise(4, 4, 1, 1)
    twins = np.concatenate([weights, weights + noise(4, 4, 1, 1, seed=3) / 100])
    subtract = np.hstack([np.eye(4), -np.eye(4)]).reshape(4, 8, 1, 1) * 100
    difference = g.Conv(g.Relu(g.Conv(g.input(1, 4, 8, 8), twins)), subtract)
    model = g.model(g.conv(g.Relu(g.conv(difference, 4, 32)), 32, 32))
    module = quantized(model, CALIB, "mixed")
    assert "i8" in [DType.of(c.weights) for c in kernels(module, nn.Conv)]
    assert accuracy(model, module, 3 * CALIB) > 25


@pytest.mark.parametrize("layers", [3, 12])
def test_a_deeper_model_is_not_run_more_often_to_rank_its_layers(monkeypatch, layers):
    monkeypatch.setattr(mixed, "TRIAL_VALUES", 0)
    monkeypatch.setattr(mixed, "FEWEST_RUNS", 6)
    runs, measure = [], mixed.Trials.noise
    monkeypatch.setattr(mixed.Trials, "noise", lambda *args: runs.append(args[2]) or measure(*args))
    g = Graph()
    x = g.input(1, 4, 8, 8)
    for _ in range(layers):
        x = g.conv(x, 4, 4)
    model = g.model(x)
    assert accuracy(model, quantized(model, CALIB, "mixed", goal_db=45), CALIB) > 44
    assert sum(runs) == 6


def test_a_deep_model_of_tiny_layers_gets_few_trials(monkeypatch):
    """Its 200 layers make so few values that all could be tried on every sample."""
    runs, noise_of, choices, sqnr_of = [], mixed.Trials.noise, [], mixed.Trials.sqnr_db
    monkeypatch.setattr(mixed.Trials, "noise", lambda *a: runs.append(a[2]) or noise_of(*a))
    monkeypatch.setattr(mixed.Trials, "sqnr_db", lambda *a: choices.append(1) or sqnr_of(*a))
    g = Graph()
    x = g.input(1, 4, 8, 8)
    for _ in range(200):
        x = g.Conv(x, np.linalg.qr(g.rng.normal(size=(4, 4)))[0].reshape(4, 4, 1, 1))
    model = g.model(x)
    assert accuracy(model, quantized(model, CALIB[:2], "mixed", goal_db=25), CALIB[:2]) > 24
    assert sum(runs) < 200
    assert len(choices) <= 9 + 12  # a bisection, and the spares


def test_a_goal_out_of_reach_is_reported():
    with pytest.warns(UserWarning, match="reaches only .* of 200 dB"):
        quantized(small_cnn(), CALIB[:4], "mixed", goal_db=200)


def integer_conv(g, x, input_scale, dtype=np.int8, zero=0):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    codes = g.constant(g.rng.integers(low, high + 1, (4, 4, 3, 3)), dtype)
    weights = g.DequantizeLinear(codes, 2.0**-9, g.constant(zero, dtype))
    bias = g.DequantizeLinear(g.constant([900, -70, 0, 5], np.int32), input_scale * 2.0**-9)
    return g.Conv(x, weights, bias, pads=[1] * 4)


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 0), (np.uint8, 140)])
def test_a_pre_quantized_residual_block_is_one_exact_layer(dtype, zero):
    # With powers of two for scales, onnxruntime's float arithmetic is exact too.
    g = Graph()
    x = g.rounded(g.input(1, 4, 8, 8), 2.0**-5, 100, dtype)
    y = g.rounded(integer_conv(g, x, 2.0**-5, dtype, zero), 2.0**-4, 7, dtype)
    model = g.model(g.rounded(g.Relu(g.Add(y, x)), 2.0**-3, 20, dtype))
    module = quantized(model)
    (layer,) = kernel_ops(module)
    assert layer.kernel.write_back.rounded and layer.kernel.write_back.residual
    assert accuracy(model, module, UNSEEN) == np.inf


def test_a_pre_quantized_swish_is_a_table_on_the_write_back_path():
    g = Graph()
    y = g.rounded(integer_conv(g, g.rounded(g.input(1, 4, 8, 8), 2.0**-5), 2.0**-5), 2.0**-4)
    model = g.model(g.rounded(g.Mul(y, g.rounded(g.Sigmoid(y), 2.0**-7)), 2.0**-4))
    module = quantized(model)
    (layer,) = kernel_ops(module)
    assert layer.kernel.table is not None
    assert accuracy(model, module, UNSEEN) == np.inf


def test_a_partly_quantized_model_runs_the_rest_in_fp16():
    g = Graph()
    y = integer_conv(g, g.rounded(g.input(1, 4, 8, 8), 2.0**-5), 2.0**-5)
    model = g.model(g.conv(g.Sigmoid(y), 4, 4))
    module = quantized(model)
    assert [DType.of(c.weights) for c in kernels(module, nn.Conv)] == ["i8", "f16"]
    assert accuracy(model, module, random_feeds(model, 2)["x"]) > 55


def test_a_pre_quantized_model_is_refused_by_a_target_without_zero_points():
    g = Graph()
    model = g.model(integer_conv(g, g.rounded(g.input(1, 4, 8, 8), 0.5, 3), 0.5))
    with pytest.raises(Error, match="has no zero points"):
        quantized(model, target=load_target("edge32", {"quantization.activations": "symmetric"}))
