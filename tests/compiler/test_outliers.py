"""Transformers' outliers: gains through maps, and products that take two rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, reference, sqnr_db
from quantized_models import accuracy, kernels, noise, quantized, small_cnn

import npuc
from npuc.compiler.backends import Edge
from npuc.compiler.calibration import outliers
from npuc.compiler.calibration.table import load_table, save_table
from npuc.compiler.driver import prepare
from npuc.compiler.quantization import calibrate
from npuc.dialects import nn
from npuc.tools import cli

FIXTURE = Path(__file__).parents[1] / "fixtures" / "calibration-v2.toml"
WIDTH = 64
LOUD = np.float32([40, 25] + [1] * (WIDTH - 2))  # two channels are outliers


def matrix(g, rows, columns, quiet=1):
    """Its `quiet` rows matter less, as those that meet outliers do in trained models."""
    return (g.rng.normal(size=(rows, columns)).T / np.sqrt(rows) / quiet).T


def post_norm_block(rows):
    """The first normalization has outliers, and is both an input and the residual."""
    g = Graph()
    x = g.LayerNormalization(g.input(1, rows, WIDTH), LOUD, g.weights(WIDTH), name="first")
    inner = g.Relu(g.MatMul(x, matrix(g, WIDTH, 256, LOUD)))
    y = g.Add(g.MatMul(inner, matrix(g, 256, WIDTH)), x)
    return g.model(g.LayerNormalization(y, 1 / LOUD, np.zeros(WIDTH)))


def gated_block(rows):
    """As SwiGLU, whose product has no constants to take the gains."""
    g = Graph()
    x = g.input(1, rows, 512)
    gate, up = g.MatMul(x, matrix(g, 512, WIDTH)), g.MatMul(x, matrix(g, 512, WIDTH) * LOUD)
    return g.model(g.MatMul(g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), matrix(g, WIDTH, 512, LOUD)))


def plain(model, calib, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(outliers, "LEAST_NOISE", np.inf)
        patch.setattr("npuc.compiler.calibration.rescue.POOR_DB", -np.inf)
        return quantized(model, calib)


def simulated(model, calib, samples):
    with npuc.Session(npuc.compile_model(model, calib)) as session:
        (found,) = session.run(None, {"x": samples})
    expected = [next(iter(reference(model, {"x": x[None]}).values())) for x in samples]
    return sqnr_db(np.concatenate(expected), found)


def test_a_normalization_moves_its_outliers_into_the_weights(monkeypatch):
    model, calib, test = post_norm_block(48), noise(8, 48, WIDTH), noise(2, 48, WIDTH, seed=1)
    table = calibrate(prepare(model), calib=calib)
    assert (len(table.equalized), table.wide, table.fp16) == (1, (), ())
    before = accuracy(model, plain(model, calib, monkeypatch), test)
    assert simulated(model, table, test) > before + 8


def test_a_scale_and_shift_take_the_gains_and_a_residual_carries_them(monkeypatch):
    model, calib = post_norm_block(48), noise(8, 48, WIDTH)
    before, after = (
        [len(op.inputs) for op in module.walk() if isinstance(op, nn.MapOp) and op.kernel.axis]
        for module in (plain(model, calib, monkeypatch), quantized(model, calib))
    )
    assert after == [before[0], before[1] + 1]  # the constant that undoes them


def test_a_gate_multiplies_by_its_gains(monkeypatch):
    model, calib, test = gated_block(48), noise(8, 48, 512), noise(2, 48, 512, seed=1)
    assert len(calibrate(prepare(model), calib=calib).equalized) == 1
    before = accuracy(model, plain(model, calib, monkeypatch), test)
    assert accuracy(model, quantized(model, calib), test) > before + 2


def one_layer(rows, tail=lambda g, y: y):
    """Its weights are exact in INT8, so all its error is that of the input."""
    g = Graph()
    weights = g.rng.integers(-127, 128, size=(WIDTH, 40)) / 512
    weights[0] = 127 / 512
    y = g.Add(g.MatMul(g.input(1, rows, WIDTH), weights), g.weights(40), name="layer")
    return g.model(tail(g, y))


def made_wide(model, calib):
    table = calibrate(prepare(model), calib=calib)
    return replace(table, wide=(table.corrections[0].tensor,))


@pytest.mark.parametrize(
    ("rows", "tail"),
    [
        (1, lambda g, y: y),
        (5, lambda g, y: g.Clip(y, -1.0, 2.0)),
        (20, lambda g, y: g.Relu(g.Add(y, g.Slice("x", [0], [40], [2])))),
    ],
)
def test_two_rows_are_as_fine_as_fp16_and_reach_beyond_the_samples(rows, tail):
    model, calib = one_layer(rows, tail), noise(8, rows, WIDTH)
    table = made_wide(model, calib)
    (conv,) = kernels(quantized(model, table), nn.Conv)
    assert conv.weights.dtype == np.int8 and conv.weights.size == 40 * WIDTH
    assert simulated(model, table, noise(2, rows, WIDTH, seed=1) * np.float32([[[1]], [[3]]])) > 55


def test_a_wide_layer_behind_a_mean_leaves_the_image_in_int8():
    g = Graph()
    image = g.Relu(g.Conv(g.input(1, 8, 16, 16), g.weights(32, 8, 1, 1)))
    model = g.model(g.Conv(g.GlobalAveragePool(image), g.weights(4, 32, 1, 1)))
    table = calibrate(prepare(model), calib=noise(4, 8, 16, 16))
    table = replace(table, wide=(table.corrections[-1].tensor,))
    (pool,) = (op for op in quantized(model, table).walk() if isinstance(op, nn.PoolOp))
    assert (nn.Tensor.of(pool.inputs[0]).dtype, pool.tensor.dtype) == ("i8", "f16")


def decoder_step():
    """One row, whose loud channels come straight from the input."""
    g = Graph()
    inner = g.Relu(g.MatMul(g.input(1, WIDTH), matrix(g, WIDTH, 256, LOUD)))
    return g.model(g.MatMul(inner, matrix(g, 256, 1024)))


def test_calibration_widens_the_layer_that_needs_it(monkeypatch):
    model, calib, test = decoder_step(), noise(64, WIDTH) * LOUD, noise(8, WIDTH, seed=1) * LOUD
    table = calibrate(prepare(model), calib=calib)
    assert table.wide == (table.corrections[0].tensor,) and not table.fp16
    before = accuracy(model, plain(model, calib, monkeypatch), test)
    assert accuracy(model, quantized(model, table), test) > before + 6


def test_even_channels_get_no_remedy():
    for model, calib in (decoder_step(), noise(64, WIDTH)), (small_cnn(), noise(16, 4, 8, 8)):
        table = calibrate(prepare(model), calib=calib)
        assert table.wide == table.equalized == ()


def test_a_back_end_can_forbid_two_rows():
    class Narrow(Edge):
        def constraints(self, module):
            return nn.Constraints(expressions=False)

    model, calib = decoder_step(), noise(64, WIDTH) * LOUD
    assert calibrate(prepare(model, backend=Narrow()), calib=calib).wide == ()
    table = calibrate(prepare(model), calib=calib)
    with pytest.raises(npuc.Error, match="has no wide layers"):
        npuc.compiler.quantization.quantize(prepare(model, backend=Narrow()), calib=table)


def test_a_window_takes_two_images():
    g = Graph()
    weights = g.rng.integers(-127, 128, size=(6, 4, 3, 3)) / 512
    weights[:, 0, 0, 0] = 127 / 512
    y = g.Conv(g.input(1, 4, 5, 7), weights, g.weights(6), pads=[1] * 4, strides=[1, 2])
    model = g.model(g.Relu(y))
    table = made_wide(model, noise(8, 4, 5, 7))
    assert simulated(model, table, noise(2, 4, 5, 7, seed=1)) > 55


def test_a_grouped_product_cannot_be_wide():
    g, calib = Graph(), noise(4, 4, 8, 8)
    model = g.model(g.Conv(g.input(1, 4, 8, 8), g.weights(4, 1, 3, 3), group=4))
    with pytest.raises(npuc.Error, match="as wide, but it is not"):
        quantized(model, made_wide(model, calib))


def test_a_table_keeps_both_remedies_and_compare_follows_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, calib = post_norm_block(2), noise(16, 2, WIDTH)
    table = made_wide(model, calib)
    assert table.equalized
    save_table(table, "table.toml")
    loadable = npuc.compile_model(model, "table.toml")
    assert loadable.to_bytes() == npuc.compile_model(model, table).to_bytes()
    loadable.save("model.npu")
    onnx.save(model, "model.onnx")
    np.save("x.npy", calib[:2])
    assert cli.run(["compare", "model.onnx", "model.npu", "--input", "x.npy"]) == 0
    assert "first" in capsys.readouterr().out


def gate_for_fixture():
    g = Graph()
    x = g.input(1, 2, 8)
    y = g.Mul(g.MatMul(x, matrix(g, 8, 8) * LOUD[:8]), g.Sigmoid(g.MatMul(x, matrix(g, 8, 8))))
    return g.model(g.MatMul(y, matrix(g, 8, 8, LOUD[:8])))


def test_a_version_2_table_still_loads():
    table = load_table(FIXTURE)
    assert table.wide and table.equalized
    assert accuracy(gate_for_fixture(), quantized(gate_for_fixture(), FIXTURE), noise(4, 2, 8)) > 30
