"""Ordinary models whose values INT8 or FP16 do not hold as they are."""

import re
import shlex

import numpy as np
import onnx
import pytest
from hard_values import LEAST_DB, LOWEST, SAMPLES, Fed, run
from onnx_graphs import reference, sqnr_db

import npuc
from npuc.tools import cli

pytestmark = pytest.mark.filterwarnings("error")
CASES = []
UNITS = np.logspace(-3, 3, 12)


def case(build):
    CASES.append(build)
    return build


@case
def padding_through_a_normalization(g):
    y = g.dense(g.fed((g.noise(1, 40, 32) + 1) * g.kept(40)[..., None]), 32, 48)
    return g.LpNormalization(g.dense(g.Relu(y), 48, 32))


@case
def standardized_features(g):
    x = g.fed((g.noise(1, 100, 12) + 500) * UNITS)
    return g.dense(g.Div(g.Sub(x, 500 * UNITS), UNITS), 12, 8)


@case
def batch_normalized_signals(g):
    x = g.fed((g.noise(1, 12, 100) - 40) * UNITS[:, None])
    y = g.BatchNormalization(x, np.ones(12), np.zeros(12), -40 * UNITS, UNITS**2, epsilon=0.0)
    return g.Conv(g.Clip(y, -3.0, 3.0), g.weights(8, 12, 3))


@case
def floor_under_a_logarithm(g):
    power = g.fed(np.square(g.noise(1, 60, 33)) * g.kept(60)[..., None])
    return g.Log(g.Max(g.MatMul(power, g.rng.random((33, 20))), 1e-10))


@case
def epsilon_under_a_logarithm(g):
    power = g.fed(np.square(g.noise(1, 60, 33)) * g.kept(60)[..., None])
    return g.dense(g.Log(g.Add(g.MatMul(power, g.rng.random((33, 20))), 1e-12)), 20, 8)


@case
def mask_of_minus_infinity(g):
    mask = g.fed(np.where(g.kept(20), 0, -np.inf))
    return g.attention(20, lambda scores: g.Add(scores, mask))


@case
def empty_cache_joined(g):
    past, x = g.fed(g.noise(1, 0, 16)), g.fed(g.noise(1, 6, 16))
    keys = g.Concat(g.Transpose(past, perm=[0, 2, 1]), g.Transpose(x, perm=[0, 2, 1]), axis=2)
    return g.MatMul(x, keys)


@case
def empty_cache_attended_to(g):
    keys, values = g.fed(g.noise(1, 16, 0)), g.fed(g.noise(1, 0, 16))
    x = g.fed(g.noise(1, 6, 16))
    return g.Add(g.MatMul(g.Softmax(g.MatMul(x, keys)), values), g.dense(x, 16, 16))


@case
def mask_that_hides_whole_rows(g):
    visible = g.kept(40)[:, :, None, ::-1] & np.tri(40, dtype=bool)
    mask = g.fed(np.where(visible, 0, LOWEST))
    return g.attention(40, lambda scores: g.Max(g.Add(scores, mask), LOWEST))


@case
def mask_computed_from_ones_and_zeros(g):
    visible = g.fed(g.kept(40)[:, :, None, ::-1] & np.tri(40, dtype=bool), np.int64)
    mask = g.Mul(g.Sub(1.0, g.Cast(visible, to=1)), LOWEST)
    return g.attention(40, lambda scores: g.Add(scores, mask))


@case
def masked_logits_as_an_output(g):
    logits = g.dense(g.fed(g.noise(1, 40, 16)), 16, 32)
    return g.Add(logits, np.where(np.arange(32) % 3, 0, LOWEST))


@case
def variance_beyond_fp16(g):
    y = g.Conv(g.fed(g.noise(1, 4, 24, 24)), g.rng.normal(size=(8, 4, 3, 3)) * 200)
    centred = g.Sub(y, g.GlobalAveragePool(y))
    deviation = g.Sqrt(g.Add(g.GlobalAveragePool(g.Pow(centred, 2.0)), 1e-5))
    return g.conv(g.Div(centred, deviation), 8, 4)


@case
def local_energy(g):
    x = g.fed(g.noise(1, 8, 20, 20) * 400)
    return g.Sqrt(g.AveragePool(g.Mul(x, x), kernel_shape=[3, 3]))


@case
def epsilon_in_a_denominator(g):
    x = g.fed(g.noise(1, 1200, 8) * g.kept(1200)[..., None])
    weights = g.Relu(g.dense(x, 8, 1))
    return g.Div(g.Mul(g.dense(x, 8, 4), weights), g.Add(weights, 1e-15))


@case
def signs_that_switch_a_quotient(g):
    """Linear attention, some of whose queries are so near zero that FP16 would flip their signs."""
    x, weights = g.noise(1, 400, 4), g.rng.normal(size=(4, 1))
    x[..., ::4, :] -= (x[..., ::4, :] @ weights - 1e-5) * weights.T / np.square(weights).sum()
    x = g.fed(x)
    query, keys = (
        g.Relu(g.MatMul(x, weights)),
        g.Transpose(g.Relu(g.dense(x, 4, 1)), perm=[0, 2, 1]),
    )
    sums = g.MatMul(query, g.MatMul(keys, g.Concat(x, g.Abs(x), axis=2)))
    return g.Div(g.Slice(sums, [0], [4], [2]), g.Add(g.Slice(sums, [4], [8], [2]), 1e-15))


@case
def features_standardized_after_a_reshape(g):
    units = np.repeat(UNITS[3:9], 4)
    x = g.fed((g.noise(1, 6, 4) + 3) * units.reshape(6, 4))
    return g.dense(g.Div(g.Sub(g.Flatten(x), 3 * units), units), 24, 16)


@case
def features_standardized_after_a_join(g):
    units = UNITS * 100
    parts = (g.fed((g.noise(1, 200, 6) + 30) * half) for half in np.split(units, 2))
    return g.dense(g.Div(g.Sub(g.Concat(*parts, axis=2), 30 * units), units), 12, 8)


@case
def features_standardized_for_a_softmax(g):
    x = g.fed(g.noise(1, 200, 12) + 3000)
    return g.Softmax(g.Sub(x, 3000 + np.arange(12) / 10))


@case
def standardization_within_the_weights(g):
    x = g.fed(g.noise(1, 20, 6) * UNITS[3:9])
    y = g.Relu(g.MatMul(x, g.rng.normal(size=(6, 16)) / UNITS[3:9, None]))
    return g.dense(y, 16, 8)


def positions(g):
    return g.Cast(g.fed(np.arange(90) + g.rng.integers(0, 9000, (SAMPLES, 1, 1)), np.int64), to=1)


@case
def angles_from_an_outer_product(g):
    frequencies = 1e4 ** -np.linspace(0, 1, 16).reshape(1, 16, 1)
    angles = g.Transpose(g.MatMul(frequencies, g.Unsqueeze(positions(g), [1])), perm=[0, 2, 1])
    angles = g.Concat(angles, angles, axis=-1)
    return g.Mul(g.dense(g.fed(g.noise(1, 90, 8)), 8, 32), g.Cos(angles))


@case
def points_beside_their_own_sines(g):
    x = g.fed(g.noise(1, 400, 3))
    return g.dense(g.Concat(x, g.Sin(g.Mul(x, 512.0)), axis=-1), 6, 8)


@case
def index_from_a_product_of_coordinates(g):
    points = g.fed(g.rng.integers(0, 70, (SAMPLES, 1, 1100, 2)))
    index = g.Cast(g.Reshape(g.MatMul(points, [[70.0], [1.0]]), [-1]), to=7)
    return g.Gather(g.dense(g.fed(g.noise(1, 4900, 4)), 4, 4), index, axis=1)


@case
def index_from_a_floor(g):
    index = g.Cast(g.Floor(g.Mul(g.fed(g.rng.random((SAMPLES, 1, 1500))), 5000.0)), to=7)
    return g.Gather(g.noise(5000, 4)[0], index)


def attention_over(g, keys):
    q, k = g.fed(g.noise(1, 24, 32)), g.fed(g.noise(1, 32, keys))
    odds = g.Softmax(g.Mul(g.MatMul(q, k), 0.3), name="softmax")
    return g.MatMul(odds, g.fed(g.noise(1, keys, 32) + 1), name="mix")


CASES += [lambda g: attention_over(g, 500), lambda g: attention_over(g, 2000)]


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("build", CASES)
def test_it_agrees_with_onnxruntime_on_the_npu(build, precision):
    db, on_host = run(build, precision)
    assert db > LEAST_DB[precision]
    assert on_host <= {"Cast", "Gather", "Floor"}


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("shape", [(1, 20), (1, 3000), (1, 40, 64)])
@pytest.mark.parametrize("is_shared", [False, True])
def test_a_mask_input_reaches_the_output(shape, is_shared, precision):
    g, length = Fed(), shape[-1]
    logits = g.Add(g.dense(g.fed(g.noise(*shape[:-1], 16)), 16, length), g.rng.normal(size=length))
    mask = np.where(g.kept(length), 0, LOWEST)
    mask = mask if is_shared else np.stack([np.broadcast_to(one, shape) for one in mask])
    model = g.model(g.Add(logits, g.fed(mask)))
    calib = g.feeds if precision == "int8" else None
    with npuc.Session(npuc.compile_model(model, calib, precision)) as session:
        (actual,) = session.run(None, g.feeds[0])
    (expected,) = reference(model, g.feeds[0]).values()
    kept = expected != LOWEST
    assert (actual[~kept] == LOWEST).all()
    assert sqnr_db(expected[kept], actual[kept]) > LEAST_DB[precision]


def test_a_symbolic_length_may_be_zero():
    def build(g):
        past = g.fed(g.noise(1, 0, 16))
        g.inputs[0].type.tensor_type.shape.dim[1].dim_param = "past"
        return g.Concat(past, g.dense(g.fed(g.noise(1, 2, 16)), 16, 16), axis=1)

    assert run(build, "fp16", input_shapes={"x": [1, 0, 16]}, batch=2)[0] > LEAST_DB["fp16"]
    with pytest.raises(npuc.Error, match="cannot make"):
        run(build, "fp16", input_shapes={"x": [1, -1, 16]})


def test_padding_stays_exactly_zero_without_a_bias():
    g = Fed()
    model = g.model(g.dense(g.fed((g.noise(1, 40, 32) + 1) * g.kept(40)[..., None]), 32, 48))
    with npuc.Session(npuc.compile_model(model, g.feeds)) as session:
        (actual,) = session.run(None, g.feeds[0])
    (expected,) = reference(model, g.feeds[0]).values()
    assert (expected == 0).any() and not actual[expected == 0].any()


def test_a_tiny_residual_does_not_lift_its_sum_beyond_fp16():
    def build(g):
        x = g.fed(g.noise(1, 4, 8, 8) * 1e-8)
        return g.Add(g.conv(x, 4, 4), x)

    assert run(build, "int8")[0] > 40


@pytest.mark.parametrize(
    ("size", "gain", "where"), [(1e-9, 1e9, "in 'x'"), (1e-3, 1e-9, "in layer 'matmul0'")]
)
def test_fp16_underflow_is_reported(size, gain, where):
    def build(g):
        return g.dense(g.fed(g.noise(1, 8, 16) * size), 16, 16, gain)

    with pytest.warns(RuntimeWarning, match="FP16 underflow") as said:
        assert run(build, "fp16")[0] < 1
    assert where in str(said[0].message)
    assert run(build, "int8")[0] > 30


def test_a_quiet_frame_after_a_loud_one_is_no_underflow():
    g = Fed()
    model = g.model(g.dense(g.fed(g.noise(1, 8, 16)), 16, 16, 1e-3))
    loud = g.feeds[0]
    quiet = {"x": loud["x"] * np.float32(1e-3)}
    with npuc.Session(npuc.compile_model(model, precision="fp16")) as session:
        with pytest.warns(RuntimeWarning, match="FP16 underflow in layer"):
            session.run(None, quiet)
        session.run(None, loud)
        (found,) = session.run(None, quiet)
    np.testing.assert_allclose(found, *reference(model, quiet).values(), atol=2**-24)


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("function", ["Log", "Sqrt", "Reciprocal"])
def test_calibration_names_the_layer_whose_result_is_not_finite(precision, function):
    g = Fed()
    x = g.dense(g.fed(g.noise(1, 8, 4) * g.kept(8)[..., None]), 4, 4)
    model = g.model(g.Concat(getattr(g, function)(x, name="culprit"), x, axis=1))
    with pytest.warns(UserWarning) as said:
        npuc.compile_model(model, g.feeds, precision)
    assert "'culprit' gives NaN or infinity" in str(said[0].message)


def test_a_run_reports_nan_and_infinity_that_int8_drops():
    g = Fed()
    model = g.model(g.Sqrt(g.MatMul(g.fed(g.rng.random((SAMPLES, 1, 4)) - 0.1), np.ones((4, 1)))))
    with npuc.Session(npuc.compile_model(model, g.feeds)) as session, pytest.warns(Warning) as said:
        session.run(None, np.full((1, 4), -np.inf, np.float32))
    messages = "".join(str(warning.message) for warning in said)
    assert "'x' holds infinity" in messages and "holds NaN" in messages


def test_a_moved_layer_is_announced_and_can_be_forbidden(caplog):
    with caplog.at_level("INFO", "npuc"):
        assert run(standardization_within_the_weights, "int8")[0] > 25
    assert "With 'matmul0' in FP16" in caplog.text
    with pytest.warns(UserWarning, match="reaches only"):
        forbidden = npuc.QuantizationOptions(int8=("matmul0",))
        assert run(standardization_within_the_weights, "int8", quantization=forbidden)[0] < 6


@pytest.mark.parametrize("kind", ["softmax", "product", "input"])
def test_the_advice_of_compare_works(kind, tmp_path, monkeypatch, capsys):
    """Each model has one tensor that INT8 serves badly, though not so badly that it is moved."""
    g = Fed()
    spiked = g.noise(1, 64, 32)
    spiked[..., 0, 0] = 60
    if kind == "softmax":
        scores = g.MatMul(g.fed(g.noise(1, 200, 32)), g.fed(g.noise(1, 32, 24)))
        odds = g.Softmax(g.Mul(scores, 0.3), axis=1, name="softmax")
        y = g.MatMul(g.fed(g.noise(1, 32, 200) + 1), odds)
    elif kind == "product":
        y = g.Relu(g.Add(g.dense(g.fed(g.noise(1, 64, 32)), 32, 32), g.fed(spiked)))
        y = g.MatMul(y, g.Transpose(g.fed(g.noise(1, 8, 32)), perm=[0, 2, 1]))
    else:
        y = g.dense(g.fed(spiked), 32, 32)
    monkeypatch.chdir(tmp_path)
    onnx.save(model := g.model(y), "m.onnx")
    np.savez("data.npz", **{k: np.concatenate([f[k] for f in g.feeds]) for k in g.feeds[0]})
    expected = np.concatenate([reference(model, feed)[y] for feed in g.feeds])

    def accuracy(*flags):
        assert cli.run(["compile", "m.onnx", "-o", "m.npu", "--calib", "data.npz", *flags]) == 0
        with npuc.Session("m.npu") as session:
            return sqnr_db(expected, session.run(None, "data.npz")[0])

    before = accuracy()
    assert cli.run(["compare", "m.onnx", "m.npu", "--input", "data.npz"]) == 0
    flags = shlex.split(re.search("compile with (.*)", capsys.readouterr().out)[1])
    assert kind != "softmax" or flags == ["--fp16=softmax"]
    assert accuracy(*flags) > before + 6
