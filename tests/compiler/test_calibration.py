import itertools
import re
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, reference
from quantized_models import accuracy, noise, quantized, small_cnn

import npuc
from npuc.compiler.calibration import rounding, running
from npuc.compiler.calibration.moments import Moments
from npuc.compiler.calibration.ranges import CALIBRATORS, without_flat_ends
from npuc.compiler.calibration.statistics import Extremes, Histogram, Tails
from npuc.compiler.calibration.table import load_table, save_table
from npuc.compiler.driver import prepare
from npuc.compiler.ir import print_module
from npuc.compiler.quantization import calibrate
from npuc.dialects.calibration import Calibration, Range, set_calibration
from npuc.simulator import bands
from npuc.tools import cli
from npuc.transforms.quantize.graph import kernel_ops

CALIB = noise(16, 4, 8, 8)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "calibration-v1.toml"


def histogram_of(values):
    histogram = Histogram(min(values.min(), 0), values.max())
    histogram.add(np.float32(values), np.ones(1))
    return histogram


def test_percentile_matches_numpy():
    values = np.random.default_rng(0).laplace(size=400_000)
    limits = CALIBRATORS["percentile"](histogram_of(values), False)
    np.testing.assert_allclose(limits, np.percentile(values, [0.01, 99.99]), rtol=0.01)


def test_least_squares_finds_the_optimum_for_a_laplace_distribution():
    # The error 2 exp(-a) + (a / 127.5)² / 12 is least at a = 9.89.
    shares = (np.arange(2_000_000) + 0.5) / 2_000_000
    values = np.concatenate([np.log(shares), -np.log(shares)])
    assert CALIBRATORS["mse"](histogram_of(values), True)[1] == pytest.approx(9.89, abs=0.25)


def test_divergence_drops_an_outlier_despite_a_flat_background():
    values = np.concatenate([np.abs(noise(200_000)), np.zeros(10**6), np.full(10**5, 0.3), [16]])
    assert 3 < CALIBRATORS["kl"](histogram_of(values), True)[1] < 8


def test_divergence_keeps_a_heavy_tail_that_carries_the_signal():
    values = np.concatenate([noise(200_000) * 0.1, noise(400, seed=1) * 10])
    high = CALIBRATORS["kl"](histogram_of(values), True)[1]
    rounding_if_uncut = len(values) * (np.abs(values).max() / 127) ** 2 / 12
    assert np.square(values - values.clip(-high, high)).sum() < rounding_if_uncut


def test_margins_grow_where_values_are_few_and_vanish_where_peaks_repeat():
    def margin(peaks, pixels):
        extremes = Extremes(1)
        for peak in peaks:
            extremes.add(np.full((pixels, 1), peak, np.float32))
        return extremes.expected(np.zeros(1))[1, 0] - max(peaks)

    assert margin([3] * 8, 1) == 0
    assert margin(range(1, 9), 1) > margin(range(1, 9), 1000) > margin(range(1, 9), 10**5) > 0


def test_a_table_needs_no_range_where_its_function_is_flat():
    limits = without_flat_ends((-20, 20), lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
    assert limits == pytest.approx((-3, 20), abs=0.1)


def test_a_pole_that_no_input_comes_near_makes_nothing_flat():
    limits = without_flat_ends((0, 20), lambda x: 1 / np.sqrt(x + 1e-12), gap=5)
    assert limits == pytest.approx((0, 20), abs=0.1)


def test_corrections_beat_rounding_to_nearest_on_unseen_samples():
    def images(seed):  # of whole numbers, so that the weights alone are rounded
        walk = noise(32, 1, 12, 12, seed=seed) * 20 + noise(32, 8, 12, 12, seed=seed + 1) * 3
        return np.rint(walk + 128).clip(0, 255)

    g = Graph()
    model = g.model(g.Conv(g.input(1, 8, 12, 12), g.weights(8, 8, 3, 3)))
    full = calibrate(prepare(model), calib=images(0))
    nearest = replace(full, corrections=())
    better, worse = (accuracy(model, quantized(model, c), images(5)[:4]) for c in (full, nearest))
    assert better > worse + 15


@pytest.mark.parametrize("groups", [1, 2])
def test_layers_of_one_input_are_rounded_as_each_would_be_alone(groups):
    def corrections(*wanted):
        g = Graph()
        x, rng = g.input(1, 12, 6, 6), np.random.default_rng(0)
        filters = [np.float32(rng.normal(size=(n, 12 // groups, 3, 3))) for n in (4, 6)]
        model = g.model(*(g.Conv(x, filters[k], group=groups) for k in wanted))
        return calibrate(prepare(model), calib=noise(8, 12, 6, 6).cumsum(1)).corrections

    for together, alone in zip(corrections(0, 1), corrections(0) + corrections(1), strict=True):
        assert together.rounding == alone.rounding != b""
        np.testing.assert_allclose(together.bias, alone.bias, atol=1e-6)


@pytest.mark.parametrize("size", [9, 32, 100])
def test_the_factor_of_a_covariance_is_that_of_lapack(size):
    rows = noise(2, 300, size)
    covariance = rows.swapaxes(1, 2) @ rows / 300
    expected = np.linalg.cholesky(np.float64(covariance))
    np.testing.assert_allclose(rounding._cholesky(covariance), expected, atol=1e-5)


def test_memory_does_not_grow_with_the_samples():
    g = Graph()
    module = prepare(g.model(g.conv(g.Relu(g.conv(g.input(1, 2, 32, 32), 2, 4)), 4, 2)))

    def peak(samples):
        tracemalloc.start()
        calibrate(module, calib=samples)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    # Twice, since Python may happen to rebuild a table of its own.
    assert min(peak(noise(100, 2, 32, 32)) for _ in range(2)) < 1.5 * peak(noise(10, 2, 32, 32))


@pytest.mark.parametrize("shape", [(40, 40, 8), (257, 384), (3, 5)])
def test_tails_give_the_range_and_the_saturation_of_all_the_values(shape):
    rng = np.random.default_rng(0)
    passes = np.float32(rng.laplace(size=(12, *shape)) * rng.uniform(0.1, 2, shape[-1]))
    passes[passes < -6] = 0
    gains, tails = rng.uniform(1, 2, shape[-1]), Tails(shape, len(passes))
    for values in passes:
        tails.add(values)
    scaled = passes * gains
    estimate = Histogram(scaled.min(), scaled.max())
    estimate.add_tails(tails, gains)
    exact = CALIBRATORS["auto"](histogram_of(scaled.ravel()), False)
    assert CALIBRATORS["auto"](estimate, False) == pytest.approx(exact, rel=0.03)
    share = max(1e-4, 9 / scaled.size)
    beyond = estimate.share_outside(-np.inf, np.quantile(scaled, 1 - share))
    assert beyond == pytest.approx(share, rel=0.15)
    assert estimate.zeros == np.count_nonzero(passes == 0)


def test_tails_know_how_near_a_positive_tensor_comes_to_zero():
    values = np.float32(np.random.default_rng(0).uniform(5, 20, (50_000, 4)))
    tails, histogram = Tails(values.shape, 1), Histogram(0, 40)
    tails.add(values)
    histogram.add_tails(tails, np.full(4, 2.0))
    assert histogram.gap == pytest.approx(10, abs=0.01)


@pytest.mark.parametrize("size", [1e-24, 1, 1e19])
@pytest.mark.parametrize("rows", [2, 6])
def test_moments_are_those_of_the_patches(size, rows):
    g = Graph()
    (op,) = kernel_ops(prepare(g.model(g.conv(g.input(1, 2, 6, 5), 2, 3))))
    images, moments = (noise(4, 6, 5, 2) + 3) * np.float32(size), Moments(op, 4)
    for image, first in itertools.product(images, range(0, 6, rows)):
        band = bands.Band(image[None, first : first + rows], first, first + rows == 6)
        moments.add("x", (1, 6, 5, 2), band)
    gains = np.array([1, 3]) / size
    padded = np.pad(images * gains, [(0, 0), (1, 1), (1, 1), (0, 0)])
    patches = [x[r : r + 3, c : c + 3].ravel() for x in padded for r, c in np.ndindex(6, 5)]
    np.testing.assert_allclose(moments.mean(gains).ravel(), np.mean(patches, 0), rtol=1e-5)
    expected = np.cov(patches, rowvar=False, bias=True)
    np.testing.assert_allclose(moments.covariance(gains)[0], expected, atol=1e-3)


def frames_in_bands(monkeypatch):
    monkeypatch.setattr(running, "LARGE_FRAME", 1 << 15)
    monkeypatch.setattr(running, "MOST_VALUES", 1 << 14)
    monkeypatch.setattr(bands, "ROUND_VALUES", 1 << 15)


def three_convolutions(rows, columns):
    g = Graph()
    inner = g.Relu(g.conv(g.Relu(g.conv(g.input(1, 1, rows, columns), 1, 32)), 32, 32))
    return prepare(g.model(g.conv(inner, 32, 32)))


@pytest.mark.parametrize("calibrator", ["auto", "percentile"])
def test_bands_give_the_ranges_and_gains_of_whole_frames(monkeypatch, calibrator):
    module, frames = three_convolutions(90, 40), noise(2, 1, 90, 40)
    options = npuc.QuantizationOptions(calibrator=calibrator)
    whole = calibrate(module, calib=frames, options=options)
    frames_in_bands(monkeypatch)
    banded = calibrate(module, calib=frames, options=options)
    for a, b in zip(whole.ranges, banded.ranges, strict=True):
        assert (a.low, a.high) == pytest.approx((b.low, b.high), rel=1e-5)
    for a, b in zip(whole.gains, banded.gains, strict=True):
        np.testing.assert_array_equal(a.values, b.values)


def test_no_inner_tensor_of_a_large_frame_is_held_whole(monkeypatch):
    frames_in_bands(monkeypatch)
    monkeypatch.setattr("npuc.compiler.calibration.moments.PATCHES", 256)
    module, frames = three_convolutions(600, 100), noise(1, 1, 600, 100)
    calibrate(prepare(small_cnn()), calib=CALIB)  # its imports are not to be counted
    tracemalloc.start()
    calibrate(module, calib=frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600 * 100 * 32 * 4


def test_infinity_in_any_row_of_a_huge_output_is_traced(monkeypatch):
    frames_in_bands(monkeypatch)
    g, frame = Graph(), np.abs(noise(1, 1, 300, 200)) + 1
    frame[0, 0, 151, 7] = 0
    module = prepare(g.model(g.Log(g.input(1, 1, 300, 200))))
    with pytest.warns(UserWarning, match="gives NaN or infinity on the calibration data"):
        calibrate(module, "fp16", frame)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(small_cnn(), "model.onnx")
    np.save("calib.npy", CALIB)
    assert cli.run(["calibrate", "model.onnx", "--calib", "calib.npy", "-o", "table.toml"]) == 0
    return tmp_path


def compiled(calib, model="model.onnx"):
    return npuc.compile_model(model, calib).to_bytes()


def test_a_table_or_ir_with_ranges_gives_the_same_bytes_as_the_samples(folder):
    text = Path("table.toml").read_text()
    Path("windows.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    module = prepare("model.onnx")
    set_calibration(module, load_table("table.toml"))
    Path("float.mlir").write_text(print_module(module))
    others = [compiled("table.toml"), compiled("windows.toml"), compiled(None, "float.mlir")]
    assert others == [compiled("calib.npy")] * 3


@pytest.mark.parametrize("flags", [["--batch=2"], ["--per-tensor"], ["--precision=mixed"]])
def test_a_table_carries_what_its_flags_decided(folder, flags):
    samples = ["model.onnx", "--calib", "calib.npy", *flags]
    assert cli.run(["calibrate", *samples, "-o", "table.toml"]) == 0
    assert cli.run(["compile", *samples, "-o", "a.npu"]) == 0
    assert cli.run(["compile", "model.onnx", "--calib", "table.toml", *flags, "-o", "b.npu"]) == 0
    assert Path("a.npu").read_bytes() == Path("b.npu").read_bytes()


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("format_version = 2", "format_version = 3", "version 3"),
        (r"high = [\d.]+", "high = -99", "low must be less than high"),
        (r"high = [\d.]+", "high = nan", "ranges.x.high"),
        (r'"x" = .*', "", "no range for the tensor 'x'"),
        (r"\[ranges\]", '[ranges]\n"y" = { low = 0, high = 1 }', "a range for 'y'"),
        (r"high = [\d.]+", "high = true", "ranges.x.high"),
        (r"requantized = \[", 'requantized = ["y"', "names a tensor 'y'"),
        (r"rounding = '....", "rounding = '", "'first'.*weight rounding"),
        (r"\[gains\]", "[gains", "not a calibration table"),
    ],
)
def test_a_damaged_table_is_refused(folder, pattern, replacement, message):
    path = Path("table.toml")
    path.write_text(re.sub(pattern, replacement, path.read_text(), count=1))
    with pytest.raises(npuc.Error, match=message):
        quantized("model.onnx", path)


def test_a_table_for_other_weights_is_refused(folder):
    with pytest.raises(npuc.Error, match=r"table\.toml: was made for another model"):
        quantized(small_cnn(seed=1), "table.toml")


def test_any_name_survives_a_table(tmp_path):
    ranges = (Range('a "b"\\\n\x7f 层 😀', -1, 2.5, 0.25),)
    save_table(Calibration(ranges=ranges), tmp_path / "table.toml")
    assert load_table(tmp_path / "table.toml").ranges == ranges


def test_a_version_1_table_still_loads():
    assert accuracy(small_cnn(), quantized(small_cnn(), FIXTURE), CALIB) > 30


def test_a_batch_changes_no_result():
    outputs = [
        npuc.Session(npuc.compile_model(small_cnn(), CALIB, batch=batch)).run(None, {"x": CALIB})
        for batch in (None, 4)
    ]
    np.testing.assert_array_equal(*outputs)


@pytest.mark.parametrize("factor", [0.05, 30])
@pytest.mark.parametrize(("position", "culprit"), [(0, "model input"), (1, "first"), (2, "second")])
def test_compare_names_the_layer_with_a_spoilt_range(folder, capsys, position, culprit, factor):
    table = load_table("table.toml")
    ranges = list(table.ranges)
    good = ranges[position]
    ranges[position] = replace(good, low=good.low * factor, high=good.high * factor)
    save_table(replace(table, ranges=tuple(ranges)), "spoilt.toml")
    npuc.compile_model("model.onnx", "spoilt.toml").save("model.npu")
    capsys.readouterr()
    assert cli.run(["compare", "model.onnx", "model.npu", "--input", "calib.npy", "--limit=2"]) == 0
    assert capsys.readouterr().out.splitlines()[1].startswith(f"1. {culprit}")


def test_compare_scores_labels_and_saves_tensors(folder, capsys):
    expected = [next(iter(reference(small_cnn(), {"x": x[None]}).values())) for x in CALIB]
    np.save("labels.npy", [y.argmax() if k % 4 else y.argmin() for k, y in enumerate(expected)])
    npuc.compile_model("model.onnx", precision="fp16", batch=3).save("model.npu")
    flags = ["--input", "calib.npy", "--labels", "labels.npy", "--save", "tensors.npz"]
    assert cli.run(["compare", "model.onnx", "model.npu", *flags]) == 0
    assert "top-1 on 16 samples: float 75.0%, compiled 75.0%" in capsys.readouterr().out
    saved, name = np.load("tensors.npz"), small_cnn().graph.output[0].name
    for side in ("float", "compiled"):
        first = saved[f"{side}/{name}"][:1].transpose(0, 3, 1, 2)
        np.testing.assert_allclose(first, expected[0], atol=0.01)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_compare_refuses_another_model(folder, capsys, precision):
    npuc.compile_model(small_cnn(seed=1), CALIB, precision).save("model.npu")
    assert cli.run(["compare", "model.onnx", "model.npu", "--input", "calib.npy"]) == 1
    assert "not compiled from this model" in capsys.readouterr().err


def test_compare_names_the_output_that_the_binary_gets_wrong(folder, capsys):
    model = small_cnn()
    last, name = model.graph.node[-1], model.graph.output[0].name
    last.output[0] = "right"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1.1), "factor"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["right", "factor"], [name]))
    npuc.compile_model(model, precision="fp16").save("model.npu")
    assert cli.run(["compare", "model.onnx", "model.npu", "--input", "calib.npy"]) == 1
    message = " ".join(capsys.readouterr().err.split())
    assert f"output {name!r} is only within 20 dB" in message  # an error of a tenth
    assert "a bug in npuc" in message


@pytest.mark.parametrize(("factor", "words"), [(1, ""), (255, "saturate"), (1 / 255, "span only")])
def test_run_warns_of_inputs_unlike_the_calibration(folder, capsys, factor, words):
    npuc.compile_model("model.onnx", "table.toml").save("model.npu")
    np.save("input.npy", noise(4, 4, 8, 8, seed=1) * factor)
    assert cli.run(["run", "model.npu", "--input", "input.npy", "-o", "out.npz"]) == 0
    warning = capsys.readouterr().err
    assert words in warning and bool(warning) == bool(words)
