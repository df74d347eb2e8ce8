"""`npuc compare` on exported models, against figures worked out here from their runtimes."""

import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from exported_models import run_litert
from onnx_graphs import Graph, random_feeds, reference, sqnr_db


def figure(captured):
    return float(re.search(r"output \w+: (\S+) dB", captured.out)[1])


@pytest.fixture
def cube(tmp_path, monkeypatch):
    """A model whose shapes do not tell where the channels are, and its one sample."""
    monkeypatch.chdir(tmp_path)
    g = Graph()
    model = g.model(g.conv(g.input("N", 4, 4, 4), 4, 4))
    onnx.save(model, "model.onnx")
    np.savez("data.npz", **(feeds := random_feeds(model)))
    return model, feeds


COMPILE = ("compile", "model.onnx", "--calib", "data.npz", "-o", "model.tflite")
COMPARE = ("compare", "model.onnx", "model.tflite", "--input", "data.npz")


def test_the_error_is_that_of_litert_with_either_kind_of_port(cube, npuc_command):
    model, feeds = cube
    npuc_command(*COMPILE)
    found = run_litert(Path("model.tflite").read_bytes(), feeds)[0]
    expected = sqnr_db(reference(model, feeds), found)
    assert expected > 35
    assert figure(npuc_command(*COMPARE)) == pytest.approx(expected, abs=0.3)
    assert "x: int8 [1, 4, 4, 4], scale" in npuc_command(*COMPILE, "--native-io").out
    assert figure(npuc_command(*COMPARE)) == pytest.approx(expected, abs=0.3)


def test_an_onnx_file_runs_on_onnxruntime(cube, npuc_command):
    model, feeds = cube
    g = Graph()
    g.nodes, g.constants = list(model.graph.node), list(model.graph.initializer)
    g.input(1, 4, 4, 4)
    g.nodes.insert(0, onnx.helper.make_node("Floor", ["x"], ["coarse"]))
    other = g.model(model.graph.output[0].name)
    other.graph.node[1].input[0] = "coarse"
    onnx.save(other, "other.onnx")
    found = figure(npuc_command("compare", "model.onnx", "other.onnx", "--input", "data.npz"))
    expected = sqnr_db(reference(model, feeds), reference(other, feeds))
    assert found == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("export", ["export.tflite", "export.onnx"])
def test_inputs_may_be_unused_or_handed_on(export, cube, npuc_command):
    g = Graph()
    x, _ = g.input(1, 3, 4, 4), g.input(1, 5)
    onnx.save(model := g.model(g.Identity(x), g.conv(x, 3, 4)), "model.onnx")
    np.savez("data.npz", **random_feeds(model))
    npuc_command("compile", "model.onnx", "--calib", "data.npz", "--native-io", "-o", export)
    assert figure(npuc_command("compare", "model.onnx", export, "--input", "data.npz")) > 35


def test_without_litert_it_says_how_to_get_it(cube, npuc_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    npuc_command(*COMPILE)
    assert "pip install ai-edge-litert" in npuc_command(*COMPARE, status=1).err


@pytest.mark.parametrize("kept", [0, 300])
def test_a_damaged_export_is_refused(cube, npuc_command, kept):
    npuc_command(*COMPILE)
    Path("model.tflite").write_bytes(Path("model.tflite").read_bytes()[:kept])
    assert "model.tflite: LiteRT cannot load it" in npuc_command(*COMPARE, status=1).err


def test_the_export_of_another_model_is_refused(cube, npuc_command):
    npuc_command(*COMPILE)
    g = Graph()
    onnx.save(g.model(g.conv(g.input(1, 4, 4, 4), 4, 5)), "model.onnx")
    assert "its own original" in npuc_command(*COMPARE, status=1).err


def test_a_table_serves_the_back_end_that_it_was_made_for(cube, npuc_command):
    calibrate = ("calibrate", "model.onnx", "--calib", "data.npz", "-o", "table.toml")
    from_table = ("compile", "model.onnx", "--calib", "table.toml", "-o", "other.tflite")
    npuc_command(*calibrate)
    assert "--backend tflite" in npuc_command(*from_table, status=1).err
    npuc_command(*calibrate, "--backend", "tflite")
    npuc_command(*from_table)
    npuc_command(*COMPILE)
    assert Path("other.tflite").read_bytes() == Path("model.tflite").read_bytes()
