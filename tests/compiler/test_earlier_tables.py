"""The first release wrote the tables in fixtures/v1/tables, and gave the outputs in runs.npz."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import onnx
import pytest

import npuc
from npuc.tools import cli

TABLES = Path(__file__).parents[1] / "fixtures" / "v1" / "tables"
RUNS = dict(np.load(TABLES / "runs.npz"))
CHANGED = ["angle", "empty", "floor", "standardized"]  # their float graphs differ today
UNCHANGED = ["attention", "functions", "two_classes"]
ADVICE = "earlier npuc.*calibrate again"


def files(name):
    return str(TABLES / f"{name}.onnx"), str(TABLES / f"{name}.toml")


def assert_gives_what_it_gave(loadable, name):
    with npuc.Session(loadable) as session:
        (found,) = session.run(None, {"x": RUNS[f"{name}-input"]})
    np.testing.assert_array_equal(found, RUNS[name])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("name", CHANGED + UNCHANGED)
def test_a_table_compiles_its_model_to_the_outputs_that_it_gave(name, batch):
    with pytest.warns(match=ADVICE) if name in CHANGED else nullcontext():
        loadable = npuc.compile_model(*files(name), batch=batch)
    assert_gives_what_it_gave(loadable, name)


def test_float_ir_takes_its_table():
    with pytest.warns(match=ADVICE):
        loadable = npuc.compile_model(TABLES / "standardized.mlir", files("standardized")[1])
    assert_gives_what_it_gave(loadable, "standardized")


@pytest.mark.parametrize("name", CHANGED + UNCHANGED)
def test_other_weights_refuse_it(name):
    model = onnx.load(files(name)[0])
    weights = next(x for x in model.graph.initializer if len(x.dims) > 1)
    weights.CopyFrom(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 2, weights.name)
    )
    with pytest.raises(npuc.Error, match="was made for another model"):
        npuc.compile_model(model, files(name)[1])


def test_a_wrong_edit_is_named(tmp_path):
    model, table = files("floor")
    (edited := tmp_path / "t.toml").write_text(
        Path(table).read_text().replace("[ranges]", "[ranges]\nz = { low = 0, high = 1 }")
    )
    with pytest.raises(npuc.Error, match="a range for 'z'"):
        npuc.compile_model(model, edited)


def test_the_next_model_gets_todays_graph():
    model, table = files("floor")
    before = npuc.compile_model(model, precision="fp16").to_bytes()
    with pytest.warns(match=ADVICE):
        npuc.compile_model(model, table)
    assert npuc.compile_model(model, precision="fp16").to_bytes() == before


@pytest.mark.parametrize("name", ["floor", "empty", "two_classes"])
def test_calibrate_rewrites_it_and_compare_follows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, table = files(name)
    np.save("x.npy", RUNS[f"{name}-input"])
    assert cli.run(["calibrate", model, "--calib", table, "-o", "again.toml"]) == 0
    assert cli.run(["compile", model, "--calib", "again.toml", "-o", "m.npu"]) == 0
    assert cli.run(["compare", model, "m.npu", "--input", "x.npy"]) == 0
    assert_gives_what_it_gave("m.npu", name)
