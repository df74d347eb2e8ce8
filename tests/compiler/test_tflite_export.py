"""Exported TFLite models, run by LiteRT and TFLite Micro, and compiled by Vela."""

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ethosu.vela import vela
from exported_models import export, operators, run_litert, run_micro, steps_apart
from fuzz.graphs import random_model
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from recurrent_models import recurrent

import npuc


def checked(model, least_db=30, **options):
    """The file, if each layer is within a code of the interpreter, and both runtimes are right."""
    feeds = random_feeds(model)
    module, file = export(model, feeds, **options)
    assert max(steps_apart(module, file, feeds).values()) <= 1
    expected = reference(model, feeds)
    assert sqnr_db(expected, run_litert(file, feeds)[0]) > least_db
    assert sqnr_db(expected, run_micro(file, feeds)) > least_db
    return file


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(24))
def test_a_random_graph_agrees_with_the_interpreter(seed):
    model = random_model(np.random.default_rng(seed), prequantized=False)
    if lacking := [node for node in model.graph.node if node.op_type in ("LRN", "Atan")]:
        with pytest.raises(npuc.Error, match="|".join(node.name for node in lacking)):
            export(model, random_feeds(model))
    else:
        checked(model, least_db=12)


def network():
    """A residual, a gate, a shuffle of channels, an upsampled join and a classifier."""
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 16, 12, name="image"), 3, 8, strides=[2, 2]))
    x = g.Relu(g.Add(x, g.conv(g.HardSwish(g.conv(x, 8, 8, group=8)), 8, 8, k=1)))
    x = g.Mul(x, g.Sigmoid(g.conv(g.GlobalAveragePool(x), 8, 8, k=1)))
    x = g.Transpose(g.Reshape(x, [1, 2, 4, 8, 6]), perm=[0, 2, 1, 3, 4])
    x = g.Reshape(x, [1, 8, 8, 6])
    coarse = g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 8, 4)
    x = g.conv(g.Concat(x, g.Resize(coarse, None, [1.0, 1.0, 2.0, 2.0]), axis=1), 12, 5)
    return g.model(g.Softmax(g.Gemm(g.Flatten(x), g.weights(10, 240), transB=1)), x)


def ports(file):
    litert = Interpreter(model_content=file)
    details = (*litert.get_input_details(), *litert.get_output_details())
    return [(x["name"], x["shape"].tolist(), x["dtype"]) for x in details], details


def test_it_has_the_originals_ports_and_transposes_only_there():
    model = network()
    file, (classes, image) = checked(model, 25), (y.name for y in model.graph.output)
    assert ports(file)[0] == [
        ("image", [1, 3, 16, 12], np.float32),
        (classes, [1, 10], np.float32),
        (image, [1, 5, 8, 6], np.float32),
    ]
    order = [name for name in operators(file) if name in ("TRANSPOSE", "CONV_2D")]
    assert order == ["TRANSPOSE", *["CONV_2D"] * (len(order) - 2), "TRANSPOSE"]


def test_native_ports_are_int8_with_channels_last():
    model = network()
    feeds = random_feeds(model)
    file, (classes, image) = (
        export(model, feeds, native_io=True)[1],
        reference(model, feeds).items(),
    )
    found, (x, *results) = ports(file)
    assert found == [
        ("image", [1, 16, 12, 3], np.int8),
        (classes[0], [1, 10], np.int8),
        (image[0], [1, 8, 6, 5], np.int8),
    ]
    assert not {"QUANTIZE", "DEQUANTIZE", "TRANSPOSE"} & set(operators(file))
    scale, zero = x["quantization"]
    codes = np.rint(feeds["image"].transpose(0, 2, 3, 1) / scale + zero).clip(-128, 127)
    outputs = run_micro(file, {"image": codes.astype(np.int8, order="C")})
    for y, expected in zip(results, (classes[1], image[1].transpose(0, 2, 3, 1)), strict=True):
        scale, zero = y["quantization"]
        assert sqnr_db(expected, (outputs[y["name"]] - np.float32(zero)) * scale) > 25


def test_vela_leaves_nothing_on_the_cpu(tmp_path):
    model, path = network(), tmp_path / "model.tflite"
    path.write_bytes(export(model, random_feeds(model), native_io=True)[1])
    vela.main([str(path), "--accelerator-config", "ethos-u55-128", "--output-dir", str(tmp_path)])
    compiled = tflite.Model.GetRootAs((tmp_path / "model_vela.tflite").read_bytes())
    assert compiled.Subgraphs(0).OperatorsLength() == 1
    assert compiled.OperatorCodes(0).CustomCode() == b"ethos-u"


CAUSAL = np.tri(12, dtype=bool)
MASKS = {
    "none": lambda g, x: x,
    "infinite": lambda g, x: g.Add(x, np.where(CAUSAL, 0, -np.inf)),
    "with a bias": lambda g, x: g.Add(x, np.where(CAUSAL, np.arange(12) / 4, -1e4)),
    "subtracted": lambda g, x: g.Sub(x, np.where(CAUSAL, 0, 100.0)),
    "chosen": lambda g, x: g.Where(CAUSAL, x, -np.inf),
    "filled": lambda g, x: g.Where(~CAUSAL, float(np.finfo(np.float32).min), x),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_keeps_its_scores_beside_a_mask(mask):
    g = Graph()
    q, k, v = g.input(1, 2, 12, 8), g.input(1, 2, 8, 12), g.input(1, 2, 12, 8)
    file = checked(g.model(g.MatMul(g.Softmax(MASKS[mask](g, g.MatMul(q, k))), v)), 27)
    after_softmax = operators(file)[operators(file).index("SOFTMAX") :]
    assert "BATCH_MATMUL" in after_softmax and "QUANTIZE" not in after_softmax


@pytest.mark.parametrize("other", [-1.5, "x1"])
def test_a_constant_condition_chooses(other):
    g = Graph()
    x, _ = g.input(1, 3, 12, 12), isinstance(other, str) and g.input(1, 3, 12, 12)
    checked(g.model(g.Relu(g.Add(g.Where(CAUSAL, x, other), 1.0))))


def test_time_steps_are_written_out():
    checked(recurrent("GRU", (12, 1, 5)), least_db=20)


def test_a_scale_and_shift_needs_no_table():
    g = Graph()
    x = g.conv(g.input(1, 3, 4, 4), 3, 4)
    file = checked(g.model(g.Sub(g.rng.normal(size=(4, 4)), g.Tanh(x))))
    assert "GATHER" not in operators(file)


def boxes_and_scores():
    g = Graph()
    x = g.input(1, 3, 8, 8)
    scores = g.Mul(*(g.Sigmoid(g.conv(x, 3, 4)) for _ in range(2)))
    return g.model(g.Concat(g.Mul(g.conv(x, 3, 4), 300.0), scores, axis=1))


def test_scores_survive_beside_boxes():
    model = boxes_and_scores()
    feeds = random_feeds(model)
    (expected,) = reference(model, feeds).values()
    (found,) = run_litert(checked(model), feeds)[0].values()
    assert sqnr_db(expected[:, 4:], found[:, 4:]) > 30
    with pytest.warns(UserWarning, match="concat.*name the parts with --outputs"):
        export(model, feeds, native_io=True)


def test_a_widened_output_may_also_be_read():
    g = Graph()
    x = g.input(1, 4, 6, 6)
    joined = g.Concat(g.Mul(g.conv(x, 4, 4), 200.0), g.Sigmoid(g.conv(x, 4, 4)), axis=1)
    checked(g.model(g.Slice(joined, [1], [7], [1]), g.Abs(joined)))


def test_a_quantized_model_keeps_its_scales():
    g = Graph()
    weights = g.DequantizeLinear(g.rng.integers(-127, 128, (4, 3, 3, 3), np.int8), 0.01)
    model = g.model(g.rounded(g.Conv(g.rounded(g.input(1, 3, 6, 6), 0.01, 3), weights), 0.05, -7))
    feeds = random_feeds(model)
    found = run_litert(export(model, None)[1], feeds)[0]
    assert sqnr_db(reference(model, feeds), found) > 50


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.ArgMax(x, axis=1, name="culprit"), "needs the host"),
        (lambda g, x: g.LRN(x, size=3, name="culprit"), "no INT8 operator"),
        (lambda g, x: g.Where(CAUSAL, x, np.inf, name="culprit"), "not finite"),
    ],
)
def test_what_tflite_lacks_is_refused_with_its_node(build, cause):
    g = Graph()
    model = g.model(build(g, g.conv(g.input(1, 3, 12, 12), 3, 4)))
    with pytest.raises(npuc.Error, match=f"'culprit'.*{cause}.*--outputs"):
        export(model, random_feeds(model))


def test_a_refusal_of_fused_nodes_names_the_last_too():
    g = Graph()
    model = g.model(g.Pow(g.Abs(g.input(1, 8)), g.Sigmoid(g.input(1, 8)), name="culprit"))
    with pytest.raises(npuc.Error, match=r"computes pow .*'culprit'"):
        export(model, random_feeds(model))


def test_a_constant_output_is_refused_by_name():
    g = Graph()
    y = g.conv(g.input(1, 3, 4, 4), 3, 4)
    with pytest.raises(npuc.Error, match=r"output 't1' is a constant.*--outputs"):
        export(g.model(y, g.Shape(y)), None)


def test_an_input_that_is_only_handed_on_keeps_its_range():
    g = Graph()
    model = g.model(g.Transpose(g.input(1, 3, 4, 5), perm=[0, 2, 3, 1]))
    feeds = {"x": 100 * random_feeds(model)["x"]}
    assert sqnr_db(reference(model, feeds), run_litert(export(model, feeds)[1], feeds)[0]) > 35


@pytest.mark.parametrize(
    "normalize",
    [
        lambda g, x: g.LpNormalization(x),
        lambda g, x: g.LayerNormalization(x, g.weights(16), epsilon=1e-12),
    ],
)
def test_a_normalization_is_right_however_small_its_epsilon(normalize):
    g = Graph()
    checked(g.model(normalize(g, g.input(1, 6, 16))))


def test_the_layer_that_int8_ruins_is_named():
    g = Graph()
    x = g.LayerNormalization(g.Tanh(g.input(1, 4, 16)), g.weights(16), name="culprit")
    model = g.model(g.MatMul(x, g.weights(16, 4)))
    feeds = {"x": random_feeds(model)["x"] * np.float32([[1], [1], [0.2], [0.05]])}
    with pytest.warns(UserWarning, match=r"reaches only .* 'culprit'"):
        export(model, feeds)


@pytest.mark.parametrize("function", ["Softmax", "Sigmoid"])
def test_a_minute_scale_does_not_abort_a_kernel(function):
    g = Graph()
    model = g.model(getattr(g, function)(g.input(1, 8)))
    feeds = {"x": 1e-9 * random_feeds(model)["x"]}
    assert sqnr_db(reference(model, feeds), run_micro(export(model, feeds)[1], feeds)) > 40


def test_a_sum_that_would_abort_its_kernel_is_refused():
    g = Graph()
    operands = (g.rounded(g.input(1, 8), 1.0) for _ in range(2))
    with pytest.raises(npuc.Error, match=r"'culprit'.*smaller than its operands"):
        export(g.model(g.rounded(g.Add(*operands, name="culprit"), 1e-6)), None)


def test_a_quantized_model_with_a_float_layer_is_refused():
    g = Graph()
    model = g.model(g.rounded(g.Tanh(g.conv(g.rounded(g.input(1, 3, 6, 6), 0.01), 3, 4)), 0.01))
    with pytest.raises(npuc.Error, match=r"node .* every tensor is INT8.* export the float model"):
        export(model, None)


def test_litert_s_own_kernels_do_not_shift_a_mean():
    g = Graph()
    model = g.model(g.GlobalAveragePool(g.Relu(g.conv(g.input(1, 3, 7, 7), 3, 256))))
    feeds = random_feeds(model)
    file, kernels = export(model, feeds)[1], OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    found = run_litert(file, feeds, experimental_op_resolver_type=kernels)[0]
    plain = run_litert(file, feeds, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)[0]
    assert sqnr_db(plain, found) > 100  # the same codes, dequantized in another order
