"""Stray calibration samples, and data of magnitudes that calibration cannot take."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph
from quantized_models import accuracy, noise, quantized, small_cnn

import npuc
from npuc.compiler.calibration import learning
from npuc.compiler.driver import prepare
from npuc.compiler.ir import print_module
from npuc.compiler.quantization import QuantizationOptions, calibrate
from npuc.simulator.interpreter import interpret
from npuc.tools import cli

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CALIB = noise(24, 4, 8, 8)
LOWEST = np.finfo(np.float32).min
DIGITS = Path(npuc.__file__).parent / "tools" / "digits"


def spoilt(samples, scaled=(), pixels=()):
    samples = samples.copy()
    for index, factor in dict(scaled).items():
        samples[index] *= factor
    for index, value in dict(pixels).items():
        samples[index].flat[5] = value
    return samples


def as_text(model, calib, *precision, **options):
    return print_module(quantized(model, calib, *precision, **options))


@pytest.mark.parametrize(
    ("scaled", "pixels"),
    [
        ({7: 255}, {}),
        ({}, {0: 1000}),
        ({}, {23: -9999}),
        ({}, {3: LOWEST}),
        ({3: 1e18}, {}),
        ({2: 255, 9: 32768}, {4: 1e9, 11: 100}),
        (dict.fromkeys(range(8), 255), {}),
    ],
)
def test_strays_are_named_and_change_nothing(scaled, pixels):
    strays = sorted({*scaled, *pixels})
    with pytest.warns(match=rf"leaves out {len(strays)} of 24.*: sample {strays[0]}, .*'x'"):
        found = as_text(small_cnn(), spoilt(CALIB, scaled, pixels))
    assert found == as_text(small_cnn(), np.delete(CALIB, strays, 0))


@pytest.mark.parametrize(
    "strays",
    [{"scaled": {40: 255}}, {"scaled": {40: 16}}, {"pixels": {1: 5, 2: 30, 3: 200, 4: 1000}}],
)
def test_the_demo_keeps_its_accuracy(strays):
    calib, test = (np.load(DIGITS / name)["image"] for name in ("calib.npz", "test.npz"))
    with pytest.warns(match="leaves out"):
        module = quantized(DIGITS / "model.onnx", spoilt(calib, **strays))
    classes = [next(iter(interpret(module, {"image": x[None]}).values())).argmax() for x in test]
    assert np.mean(classes == np.load(DIGITS / "labels.npy")) > 0.975


def test_mixed_precision_does_not_measure_on_a_stray():
    with pytest.warns(match="leaves out 1 of 9"):
        found = as_text(small_cnn(), spoilt(CALIB[:9], {1: 255}), "mixed")
    assert found == as_text(small_cnn(), np.delete(CALIB[:9], 1, 0), "mixed")


def test_a_stray_is_found_among_three():
    with pytest.warns(match="leaves out 1 of 3.*sample 2,"):
        quantized(small_cnn(), spoilt(CALIB[:3], {2: 255}))


def test_each_input_is_judged_in_its_own_units():
    g = Graph()
    image, depth = g.input(1, 4, 8, 8, name="image"), g.input(1, 4, 8, 8, name="depth")
    model = g.model(g.Add(g.conv(g.Relu(g.conv(image, 4, 4)), 4, 4), g.Mul(depth, 1e-4)))
    data = {"image": spoilt(CALIB, {5: 255}), "depth": spoilt(CALIB * 1e4, pixels={8: 1e8})}
    with pytest.warns(match="2 of 24.*sample 5, where input 'image'.*sample 8, where input 'dep"):
        found = as_text(model, data)
    assert found == as_text(model, {name: np.delete(x, [5, 8], 0) for name, x in data.items()})


@pytest.mark.parametrize("in_weights", [False, True])
def test_a_wild_value_is_found_in_a_feature_of_small_units(in_weights):
    g, units = Graph(), np.float32(np.logspace(-1, 2, 12))
    x, weights = g.input(1, 100, 12), noise(12, 8)
    y = g.MatMul(x, weights / units[:, None]) if in_weights else g.MatMul(g.Div(x, units), weights)
    calib = noise(24, 100, 12) * units
    calib[6, 50, 0] = 100
    with pytest.warns(match="sample 6, where .*input 'x'"):
        quantized(g.model(y), calib)


def test_keep_strays_lets_them_set_the_ranges():
    calib = spoilt(CALIB, {7: 255})
    assert accuracy(small_cnn(), quantized(small_cnn(), calib, keep_strays=True), calib[7:8]) > 30


def test_two_large_groups_both_stay_with_a_warning():
    calib = spoilt(CALIB, dict.fromkeys(range(12), 255))
    with pytest.warns(match="12 of 24 .* and 9 more.* they set the ranges"):
        found = as_text(small_cnn(), calib)
    assert found == as_text(small_cnn(), calib, keep_strays=True)


@pytest.mark.parametrize("flags", [[], ["--batch=4"], ["--keep-strays"]])
def test_the_command_names_the_file(tmp_path, monkeypatch, capsys, flags):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "model.onnx")
    Path("data").mkdir()
    np.save("data/a.npy", CALIB[:10])
    np.save("data/b.npy", spoilt(CALIB[10:], {3: 255}))
    with warnings.catch_warnings(action="default"):
        assert cli.run(["calibrate", "model.onnx", "--calib=data", "-o", "t.toml", *flags]) == 0
    named = capsys.readouterr().err.count(f"sample 13 ({Path('data/b.npy')}, sample 3)")
    assert named == ("--keep-strays" not in flags)


@pytest.mark.parametrize(
    "factors",
    [
        np.full(24, 1e-12),
        np.full(24, 1e6),
        np.logspace(-12, 6, 24),
        np.r_[np.ones(20), np.full(4, 1e-4)],
        np.r_[np.zeros(21), np.full(3, 100)],
        np.r_[np.full(16, 1e-3), np.logspace(-2.6, 0, 8)],  # speech, between long pauses
    ],
)
def test_ordinary_loudness_is_no_stray(factors):
    calib = np.float32(CALIB * factors.reshape(-1, 1, 1, 1))
    assert as_text(small_cnn(), calib) == as_text(small_cnn(), calib, keep_strays=True)


@pytest.mark.parametrize("hidden", [-1e4, -1e9, LOWEST, -np.inf])
@pytest.mark.parametrize("bias", [0, 1])
def test_a_mask_in_a_few_samples_is_no_stray(hidden, bias):
    g = Graph()
    scores = g.Add(g.MatMul(g.input(1, 40, 8), g.weights(8, 40)), g.input(1, 40, 40))
    module = prepare(g.model(g.MatMul(g.Softmax(scores, axis=-1), g.weights(40, 8))))
    mask = noise(24, 40, 40) * bias
    mask[:2, :, 1:] += hidden
    data = {"x": noise(24, 40, 8), "x1": mask}
    kept = calibrate(module, calib=data, options=QuantizationOptions(keep_strays=True))
    assert calibrate(module, calib=data).ranges == kept.ranges


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("size", [1e-42, 1e-38, 1e-25, 1e18, -1e18, 1e37])
def test_data_near_the_ends_of_float32_is_refused(size, keep):
    with pytest.raises(npuc.Error, match=r"data for input 'x' reaches .* rescale it"):
        quantized(small_cnn(), np.abs(CALIB) * np.float32(size), keep_strays=keep)


@pytest.mark.parametrize("precision", ["int8", "mixed"])
def test_the_order_of_the_samples_changes_nothing(monkeypatch, precision):
    monkeypatch.setattr(learning, "STUDIED_MACS", 0)
    g = Graph()  # with more patches than calibration takes
    model = g.model(g.conv(g.Relu(g.conv(g.input(1, 3, 20, 20), 3, 8)), 8, 4))
    calib = np.rint(noise(15, 3, 20, 20) * 9)
    calib = np.concatenate([calib, calib[..., ::-1]])  # pairs that are equally loud
    shuffled = np.random.default_rng(0).permutation(calib)
    assert as_text(model, shuffled, precision) == as_text(model, calib, precision)


@pytest.mark.parametrize("gain", [1e-30, 1e-24, 1e19, 1e24])
def test_an_inner_tensor_may_be_too_small_or_large_to_square(gain):
    g = Graph()
    inner = g.Relu(g.Conv(g.input(1, 4, 8, 8), noise(8, 4, 3, 3) * gain))
    model = g.model(g.Conv(inner, noise(4, 8, 3, 3) / gain))
    assert accuracy(model, quantized(model, CALIB), CALIB[:4]) > 30
