"""What the first release printed or taught still works. It made all that is in fixtures/v1."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, sqnr_db

import npuc
from npuc.compiler.ir import read_module
from npuc.simulator.interpreter import interpret
from npuc.tools import opt

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
FEEDS, EXPECTED = (dict(np.load(V1 / name)) for name in ("input.npz", "output.npz"))
IN_FLOAT = [V1 / "ir" / "imported.mlir", V1 / "ir" / "float.mlir"]
QUANTIZED = sorted({*V1.glob("ir/*.mlir")} - {*IN_FLOAT})


def outputs_of(loadable):
    with npuc.Session(loadable) as session:
        return dict(zip(EXPECTED, session.run(list(EXPECTED), FEEDS), strict=True))


@pytest.mark.parametrize("path", IN_FLOAT, ids=lambda path: path.stem)
def test_float_ir_has_the_values_that_it_had_and_finishes(path):
    """Calibration may choose other scales now, but must do about as well."""
    real = dict(np.load(V1 / "float-output.npz"))
    first = interpret(read_module(path), {"x": FEEDS["x"][:1]})
    assert sqnr_db({name: values[:1] for name, values in real.items()}, first) > 100
    found = outputs_of(npuc.compile_model(path, FEEDS))
    assert sqnr_db(real, found) > sqnr_db(real, EXPECTED) - 3


@pytest.mark.parametrize("path", QUANTIZED, ids=lambda path: path.stem)
def test_quantized_ir_finishes_to_the_outputs_that_it_gave(path):
    loadable = npuc.compile_model(path)
    np.testing.assert_equal(outputs_of(loadable), EXPECTED)
    if "two-cores" in path.stem:
        assert (loadable.target.cores, loadable.target.array.width) == (2, 8)


@pytest.mark.parametrize(
    ("name", "group", "passes"),
    [
        ("tile", "tile.loop", "tile-to-npu"),
        ("tile-generic", "tile.loop", "tile-unroll,tile-allocate,tile-lower"),
        ("unrolled-two-cores", "tile.unrolled", "tile-allocate,tile-lower"),
        ("allocated", "tile.unrolled", "tile-lower"),
        ("allocated-generic", "tile.unrolled", "tile-lower"),
    ],
)
def test_tile_ir_is_read_at_the_stage_that_it_was_printed_at(name, group, passes, tmp_path):
    path, lowered = V1 / "ir" / f"{name}.mlir", tmp_path / "npu.mlir"
    ops = list(read_module(path).walk())
    assert {op.name for op in ops} & {"tile.loop", "tile.unrolled"} == {group}
    assert any(op.address for op in ops if op.name == "tile.alloc") == ("allocated" in name)
    assert opt.main([str(path), "-p", f"{passes},npu-to-bundles", "-o", str(lowered)]) == 0
    np.testing.assert_equal(outputs_of(npuc.Loadable.from_module(read_module(lowered))), EXPECTED)


def test_old_tile_ir_that_reads_an_empty_buffer_is_refused(tmp_path):
    lines = (V1 / "ir" / "tile.mlir").read_text().splitlines()
    lines.remove(next(line for line in lines if "tile.stage" in line))
    (path := tmp_path / "old.mlir").write_text("\n".join(lines))
    with pytest.raises(npuc.Error, match=r"old\.mlir:3:5: .*holds no tensor of its shape"):
        npuc.compile_model(path)


def run(folder, *command):
    """In `folder`, where Python also looks for packages."""
    paths = {"PATH": [Path(sys.executable).parent], "PYTHONPATH": [folder, V1 / "plugin"]}
    environment = os.environ | {
        name: os.pathsep.join([*map(str, first), os.environ.get(name, "")])
        for name, first in paths.items()
    }
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("script", sorted(V1.glob("extending*")), ids=lambda path: path.name)
def test_the_scripts_of_its_guide_to_extending_run(tmp_path, script):
    run(tmp_path, *(["bash", "-e"] if script.suffix == ".sh" else [sys.executable]), script)


@pytest.fixture
def with_plug_in(tmp_path):
    """A folder that makes the example plug-in look installed."""
    project = tomllib.loads((V1 / "plugin" / "pyproject.toml").read_text())["project"]
    (info := tmp_path / "npuc_star-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: npuc-star\nVersion: 0.1.0\n")
    groups = project["entry-points"].items()
    (info / "entry_points.txt").write_text(
        "".join(f"[{group}]\nstar = {entries['star']}\n" for group, entries in groups)
    )
    return tmp_path


@pytest.mark.parametrize("options", [("--calib", "x.npy"), ("--precision", "fp16")])
def test_its_plug_in_runs_an_operator_on_the_npu(with_plug_in, options):
    g, x = Graph(), np.linspace(-2, 2, 64, dtype=np.float32)[None]
    y = g.StarRelu(g.input(1, 64), domain="com.example", scale=0.5, bias=-0.25)
    onnx.save(g.model(y), with_plug_in / "star.onnx")
    np.save(with_plug_in / "x.npy", x)
    run(with_plug_in, "npuc", "compile", "star.onnx", "--no-host", *options, "-o", "star.npu")
    with npuc.Session(npuc.Loadable.load(with_plug_in / "star.npu")) as session:
        (found,) = session.run(None, {"x": x})
    np.testing.assert_allclose(found, 0.5 * np.maximum(x, 0) ** 2 - 0.25, atol=0.03)


def test_its_plug_in_lowers_its_op_in_npu_opt(with_plug_in):
    printed = run(with_plug_in, "npu-opt", V1 / "plugin" / "lower.mlir", "-p", "star-to-nn")
    assert "nn.map" in printed and "star.relu" not in printed
