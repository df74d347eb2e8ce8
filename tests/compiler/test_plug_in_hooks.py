"""What an installed package adds: operators, passes at points, patterns and back ends."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, random_feeds
from xdsl.dialects.builtin import IntegerAttr
from xdsl.passes import ModulePass

import npuc
from npuc.compiler import backends, pipelines
from npuc.compiler.pipelines import POINTS
from npuc.dialects import nn, tile
from npuc.tools import cli
from npuc.transforms.quantize.graph import kernel_ops
from npuc.transforms.tile import TO_NPU, TO_TILE

PLUG_IN = """
from xdsl.passes import ModulePass
from npuc.compiler.backends import Backend
from npuc.compiler.pipelines import POINTS, runs_at
from npuc.frontend import compute, operator

operator("Relu")(lambda node: compute(lambda x: x * 2, node.inputs[0]))

def apply(self, ctx, module):
    names = {op.name for op in module.walk()}
    print(self.name, *sorted(names & {"nn.map", "nn.lookup", "tile.loop", "npu.core"}))

for point in POINTS:
    members = {"name": f"at-{point}", "apply": apply, "__doc__": "Prints some ops."}
    runs_at(point)(type("Spy", (ModulePass,), members))

class Names(Backend):
    name, suffixes = "names", (".txt",)

    def write(self, module):
        return " ".join(op.name for op in module.walk()).encode()
"""


@pytest.fixture
def installed(tmp_path):
    """Runs a command beside a small model, with the plug-in installed."""
    (tmp_path / "acme.py").write_text(PLUG_IN)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[npuc.plugins]\nacme = acme\n")
    g = Graph()
    onnx.save(g.model(g.Tanh(g.Relu(g.input(1, 2048)))), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.linspace(-1, 1, 2048, dtype=np.float32)[None])
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])

    def run(command):
        tool, *words = command.split()
        words = [Path(sys.executable).with_name(tool), *words]
        environment = os.environ | {"PYTHONPATH": path}
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True)

    return run


COMPILE = "npuc compile m.onnx --calib x.npy"


@pytest.mark.parametrize("unknown_first", [False, True])
def test_an_operator_replaces_the_built_in_one_in_any_order(unknown_first, installed, tmp_path):
    g = Graph()
    x = g.input(1, 2048)
    steps = [g.Relu, g.Hardmax][:: -1 if unknown_first else 1]
    onnx.save(g.model(*(step(x) for step in steps)), tmp_path / "m.onnx")
    text = installed("npu-opt m.onnx")
    assert "arith.mulf" in text and "arith.max" not in text


def test_passes_run_at_their_points_unless_disabled(installed):
    stages = ["nn.map", "nn.map", "nn.lookup", "nn.lookup", "nn.lookup tile.loop", "npu.core"]
    expected = [f"at-{point} {stage}" for point, stage in zip(POINTS, stages, strict=True)]
    assert installed(f"{COMPILE} -o m.npu").splitlines()[:-1] == expected
    off = "at-after-import,at-after-quantization,at-after-tiling"
    assert installed(f"{COMPILE} -o m.npu --disable {off}").splitlines()[:-1] == expected[1::2]


def test_npu_opt_lists_and_runs_them(installed):
    listing = installed("npu-opt --list-passes")
    for point in POINTS:
        assert f"runs at-{point}\n" in listing
        assert f"  at-{point}\n      Prints some ops." in listing
    assert installed("npu-opt m.onnx -p at-after-tiling").startswith("at-after-tiling nn.map\n")


@pytest.mark.parametrize("choice", ["-o m.txt", "--backend names -o m.out"])
def test_a_back_end_is_chosen_by_name_or_by_suffix(choice, installed, tmp_path):
    installed(f"{COMPILE} {choice}")
    assert "nn.lookup" in (tmp_path / choice.split()[-1]).read_text().split()


def residual_block():
    g = Graph()
    x = g.Sigmoid(g.conv(g.input(1, 8, 16, 16), 8, 8))
    y = g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 8, 8)), 8, 8), x))
    return g.model(g.conv(y, 8, 8))


@pytest.mark.parametrize(("patterns", "kind"), [(TO_TILE, nn.ConvOp), (TO_NPU, tile.CopyOp)])
def test_a_pattern_replaces_the_built_in_one(patterns, kind, monkeypatch):
    model, seen = residual_block(), []
    usual = npuc.compile_model(model, precision="fp16").to_bytes()
    monkeypatch.setattr(patterns, "table", dict(patterns.table))
    built_in = patterns.find(kind)

    @patterns.of(kind)
    def watching(op, rewriter, state):
        seen.append(type(op))
        built_in(op, rewriter, state)

    assert npuc.compile_model(model, precision="fp16").to_bytes() == usual
    assert set(seen) == {kind}
    patterns.of(kind)(lambda op, rewriter, state: None)
    with pytest.raises(npuc.Error, match=rf"^node '\w+': .* has no pattern for {kind.name}"):
        npuc.compile_model(model, precision="fp16")


def facts(monkeypatch, constraints, precision):
    """What a back end with these `constraints` finds in its graph."""
    monkeypatch.setattr(backends, "_BACKENDS", {})

    class Json(backends.Backend):
        name = "json"

        def constraints(self, module):
            return constraints

        def write(self, module):
            module.verify()
            ops = kernel_ops(module)
            convs = [op.kernel for op in ops if isinstance(op, nn.ConvOp)]
            integer = [conv for conv in convs if conv.weights.dtype == np.int8]
            found = {
                "residual": any(conv.write_back.residual for conv in convs),
                "table": any(conv.table is not None for conv in convs),
                "per-channel": any(
                    np.abs(conv.weights).max((1, 2, 3)).min() == 127 for conv in integer
                ),
                "zero points": any(op.tensor.rescale.zero_point for op in ops),
                "int8": bool(integer),
                "fp16": len(integer) < len(convs),
            }
            return json.dumps([name for name in found if found[name]]).encode()

    model = residual_block()
    options = npuc.QuantizationOptions(goal_db=precision and 42)
    samples = random_feeds(model, 8)
    written = npuc.compile_model(model, samples, precision, quantization=options, backend="json")
    return set(json.loads(written))


@pytest.mark.parametrize("precision", [None, "mixed"])
def test_a_back_end_gets_only_what_it_declares(precision, monkeypatch):
    strict = nn.Constraints(scheme=nn.Scheme(True, True), residual=False, table=False)
    assert facts(monkeypatch, strict, precision) == ({"int8", "fp16"} if precision else {"int8"})


def test_a_back_end_that_declares_nothing_gets_everything(monkeypatch):
    everything = {"residual", "table", "per-channel", "zero points", "int8"}
    assert facts(monkeypatch, nn.Constraints(), None) == everything


def test_an_unknown_back_end_is_refused():
    with pytest.raises(npuc.Error, match="no back end is called 'json'; use edge"):
        npuc.compile_model(residual_block(), backend="json")


@pytest.mark.parametrize("point", list(POINTS)[:-1])
def test_a_pass_that_breaks_the_ir_is_named(point, monkeypatch):
    class Regroup(ModulePass):
        name = "regroup"

        def apply(self, ctx, module):
            conv = next(op for op in module.walk() if isinstance(op, nn.ConvOp))
            conv.groups = IntegerAttr(5, 64)

    monkeypatch.setitem(pipelines._inserted, point, [Regroup])
    with pytest.raises(npuc.Error, match=r"^node '\w+': after regroup: groups must divide"):
        npuc.compile_model(residual_block(), precision="fp16")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Gives a command's status and messages. A back end claims `.tflite`, and has no residuals."""
    monkeypatch.setattr(backends, "_BACKENDS", dict(backends._BACKENDS))

    class Flat(backends.Backend):
        name, suffixes = "flat", (".tflite",)

        def constraints(self, module):
            return nn.Constraints(residual=False)

        def write(self, module):
            return b"flat"

    monkeypatch.chdir(tmp_path)
    onnx.save(model := residual_block(), "m.onnx")
    np.savez("x.npz", **random_feeds(model, 8))
    return lambda line: (cli.run(line.split()), " ".join(capsys.readouterr().err.split()))


def test_a_table_is_made_for_a_back_end(command):
    calibrate = "calibrate m.onnx --calib x.npz -o m.toml"
    finish = "compile m.onnx --calib m.toml -o m.tflite"
    command(calibrate)
    assert "run npuc calibrate --backend flat on" in command(finish)[1]
    command(f"{calibrate} --backend flat")
    assert command(finish)[0] == 0 and Path("m.tflite").read_bytes() == b"flat"


def test_calibrate_leaves_out_a_disabled_pass(installed):
    printed = installed("npuc calibrate m.onnx --calib x.npy -o m.toml --disable at-after-import")
    assert "at-before-quantization" in printed and "at-after-import" not in printed


@pytest.mark.parametrize("stage", ["tile", "npu"])
def test_another_back_end_refuses_the_edge_s_stages(stage, command):
    command(f"compile m.onnx --precision fp16 --emit {stage} -o m.mlir")
    status, message = command("compile m.mlir -o m.tflite")
    assert status == 1 and f"m.mlir: is {stage} IR, and the flat back end takes" in message
