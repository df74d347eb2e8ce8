"""QDQ ONNX out: what onnxruntime makes of it, and that it computes what `nn` does."""

import numpy as np
import onnx
import pytest
from fuzz.cases import random_case
from onnx_exports import export, fused_operators, operators, run_fused, worst_layer
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from recurrent_models import recurrent
from tflite_files import classifier, litert

import npuc
from npuc.compiler.driver import quantize_model
from npuc.dialects.module import manifest_of
from npuc.simulator.interpreter import interpret

pytestmark = pytest.mark.filterwarnings("ignore:.*quantized already")

FLOAT_PRODUCTS = {"Conv", "FusedConv", "Gemm", "FusedGemm", "MatMul", "FusedMatMul"}


def checked(model, precision=None, least_db=25, samples=4, feeds=None, **options):
    """The export, once it agrees with `nn` in each layer and with the original at its outputs."""
    calib = feeds or random_feeds(model, samples)
    feeds = feeds or {name: np.split(x, samples)[0] for name, x in calib.items()}
    module, exported = export(model, calib, precision, **options)
    steps, layer = worst_layer(module, feeds, run_fused)
    assert steps <= 1, layer
    expected, actual = reference(model, feeds), run_fused(exported, feeds)
    assert [(k, y.dtype) for k, y in actual.items()] == [(k, y.dtype) for k, y in expected.items()]
    assert sqnr_db(expected, actual) > least_db
    return exported


def residual_network():
    g = Graph()
    x = g.Relu(g.conv(g.input("N", 3, 32, 32), 3, 8, name="stem"))
    x = g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = g.conv(g.Clip(g.conv(x, 8, 8, group=8), 0.0, 6.0), 8, 8, k=1, name="inner")
    x = g.conv(g.Concat(g.Relu(g.Add(x, y)), g.Relu(g.conv(x, 8, 8)), axis=1), 16, 8)
    return g.model(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weights(8, 5), g.weights(5)))


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_agree_with_the_interpreter(seed):
    case = random_case(seed)
    precision, batch = case.options.get("precision"), case.options.get("batch")
    feeds = random_feeds(case.model, batch or 1)
    calib = feeds if precision in ("int8", "mixed") else None
    module, exported = export(case.model, calib, precision, batch=batch)
    assert {entry.domain for entry in exported.opset_import} == {""}
    for run in (reference, run_fused):
        steps, layer = worst_layer(module, feeds, run)
        assert steps <= 1, layer
        assert sqnr_db(interpret(module, feeds), run(exported, feeds)) > 30


def test_every_layer_of_a_cnn_becomes_an_integer_kernel():
    exported = checked(residual_network())
    assert "Transpose" not in operators(exported)
    fused = fused_operators(exported)
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (5, 1, 1)
    assert not fused.keys() & FLOAT_PRODUCTS


def test_an_export_comes_back_with_its_own_codes():
    feeds = random_feeds(model := residual_network())
    module, exported = export(model, feeds)
    again = quantize_model(exported, no_host=True)
    assert sqnr_db(interpret(module, feeds), interpret(again, feeds)) > 50


def test_a_last_1x1_convolution_gives_floats_from_integers():
    g = Graph()
    model = g.model(g.conv(g.Relu(g.conv(g.input(1, 3, 16, 16), 3, 8)), 8, 4, k=1))
    assert not fused_operators(checked(model)).keys() & FLOAT_PRODUCTS


def test_a_pinned_layer_stays_in_fp16():
    exported = checked(residual_network(), quantization=npuc.QuantizationOptions(fp16=("inner",)))
    types = {tensor.name: tensor.data_type for tensor in exported.graph.initializer}
    (inner,) = (node for node in exported.graph.node if node.name == "inner/Conv")
    assert types[inner.input[1]] == onnx.TensorProto.FLOAT16
    assert fused_operators(exported)["QLinearConv"] < 5


def test_fp16_throughout():
    assert "QuantizeLinear" not in operators(checked(residual_network(), "fp16", least_db=50))


def test_weights_that_fp16_cannot_hold_stay_in_float32():
    g = Graph()
    model = g.model(g.MatMul(g.input(4, 8), g.rng.normal(size=(8, 8)) * 1e-7))
    checked(model, "fp16", least_db=55, feeds={"x": 3e4 * random_feeds(model)["x"]})


def test_native_ports_hold_codes_with_channels_last():
    g = Graph()
    model = g.model(g.conv(g.Relu(g.conv(g.input(1, 3, 6, 5), 3, 8)), 8, 4))
    module, exported = export(model, random_feeds(model), native_io=True)
    codes = {"x": np.random.default_rng(0).integers(-128, 128, (1, 6, 5, 3), np.int8)}
    (y,), (expected,) = run_fused(exported, codes).values(), interpret(module, codes).values()
    assert (y.shape, y.dtype) == ((1, 6, 5, 4), np.int8)
    assert np.abs(y.astype(int) - expected).max() <= 1
    fused = fused_operators(exported)
    assert (fused["QLinearConv"], fused["Transpose"]) == (2, 0)


def test_raw_frames_are_normalized_in_the_graph():
    mean, std = np.float32([120, 110, 100]), np.float32([60, 50, 70])
    frames = np.random.default_rng(0).integers(0, 256, (1, 3, 32, 32), np.uint8)
    options = {"mean": mean.tolist(), "std": std.tolist(), "uint8_input": True}
    exported = export(model := residual_network(), {"x": frames}, **options)[1]
    expected = reference(model, {"x": (frames - mean[:, None, None]) / std[:, None, None]})
    assert sqnr_db(expected, run_fused(exported, {"x": frames})) > 25


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_a_tflite_model_keeps_its_codes(kind, tmp_path):
    data, feeds = classifier(kind)
    (path := tmp_path / "model.tflite").write_bytes(data)
    actual, expected = run_fused(export(path)[1], feeds)["scores"], litert(data, feeds)["scores"]
    assert actual.dtype == kind
    assert np.abs(actual.astype(int) - expected).max() <= 1


def test_time_steps_are_written_out():
    model = recurrent("GRU", (12, 1, 5))
    feeds = random_feeds(model)
    _, exported = export(model, feeds, None)
    assert sqnr_db(reference(model, feeds), run_fused(exported, feeds)) > 25


def test_a_transformer():
    g = Graph()
    x = g.Gather(g.weights(50, 32), g.input(1, 40, dtype=np.int64))
    normal = g.LayerNormalization(x, g.weights(32), g.weights(32))
    q, k, v = (g.Reshape(g.MatMul(normal, g.weights(32, 32)), [1, 40, 4, 8]) for _ in range(3))
    scores = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    mask = g.Where(g.Equal(g.input(1, 1, 1, 40, dtype=np.int64), 0), -1e4, 0.0)
    mixed = g.MatMul(g.Softmax(g.Add(g.Div(scores, 8.0), mask)), g.Transpose(v, perm=[0, 2, 1, 3]))
    x = g.Add(x, g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [1, 40, 32]))
    wide = g.MatMul(x, g.weights(32, 64))
    gelu = g.Mul(wide, g.Add(g.Erf(g.Div(wide, 2**0.5)), 1.0))
    feeds = {
        "x": np.arange(40)[None],
        "x1": (np.arange(40) < 30).astype(np.int64)[None, None, None],
    }
    exported = checked(g.model(g.MatMul(gelu, g.weights(64, 32))), feeds=feeds)
    assert operators(exported)["Softmax"] == 1
    assert not fused_operators(exported).keys() & FLOAT_PRODUCTS


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.Where(g.Equal(x, 0.0), 1.0, x),
        lambda g, x: g.Where(g.Less(g.Abs(g.Sub(x, 0.25)), 0.01), 1.0, x),
        lambda g, x: g.Log(g.Add(g.Relu(x), 1e-9)),
    ],
)
def test_a_function_is_not_taken_for_one_that_it_nearly_is(build):
    g, feeds = Graph(), {"x": np.float32([[-1, 0, 0.25, 2]])}
    checked(g.model(build(g, g.input(1, 4))), "fp16", least_db=50, feeds=feeds)


@pytest.mark.parametrize(("opset", "batch"), [(11, 2), (17, 1), (21, 1)])
def test_a_host_node_stays_what_it_was(opset, batch):
    g = Graph(opset)
    angles = g.Atan(g.conv(g.input(1, 3, 4, 4), 3, 8), name="angles")
    y = g.conv(angles, 8, 4)
    model = g.model(y, g.ArgMax(y, axis=1, name="classes"), g.ReduceProd(g.Atan(y), keepdims=0))
    feeds = random_feeds(model, batch)
    module, exported = export(model, feeds, batch=batch)
    nodes = {node.name: node for node in exported.graph.node}
    assert (nodes["angles"].op_type, nodes["classes"].op_type) == ("Atan", "ArgMax")
    assert sqnr_db(interpret(module, feeds), run_fused(exported, feeds)) > 30


def test_a_branch_reads_the_layers_and_sizes_may_depend_on_the_data():
    g = Graph()
    y = g.conv(g.input(1, 3, 4, 4), 3, 2)

    def branch(op_type):
        node = onnx.helper.make_node(op_type, [y], [op_type])
        result = onnx.helper.make_tensor_value_info(op_type, onnx.TensorProto.FLOAT, [1, 2, 4, 4])
        return onnx.helper.make_graph([node], op_type, [], [result])

    chosen = g.If(g.input(dtype=bool), then_branch=branch("Neg"), else_branch=branch("Abs"))
    model = g.model(chosen, g.NonZero(g.Greater(chosen, 0.5)), "x")
    feeds = random_feeds(model)
    module, exported = export(model, feeds)
    assert "If" in [node.op_type for node in manifest_of(module).host_nodes]
    assert sqnr_db(interpret(module, feeds), run_fused(exported, feeds)) > 50


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 0]},
        {"kernel_shape": [2, 2], "dilations": [4, 1], "auto_pad": "VALID", "strides": [1, 3]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    ],
)
def test_pools(op_type, window):
    g = Graph(19)
    checked(g.model(g.conv(getattr(g, op_type)(g.input(1, 4, 20, 20), **window), 4, 4)))


def test_a_model_keeps_what_it_says_of_itself_and_its_bytes():
    model = residual_network()
    onnx.helper.set_model_props(model, {"names": "cat,dog"})
    first, second = (npuc.compile_model(model, precision="fp16", backend="onnx") for _ in range(2))
    assert first == second
    assert onnx.ModelProto.FromString(first).metadata_props == model.metadata_props
