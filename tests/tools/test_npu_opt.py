"""`npu-opt`, and IR as the only thing that passes between passes."""

import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import Graph, random_feeds
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import npuc
from npuc.compiler import driver, pipelines
from npuc.compiler.ir import print_module
from npuc.compiler.quantization import quantize
from npuc.dialects import nn
from npuc.dialects.module import set_target
from npuc.tools.opt import tool

STAGES = ("quantized", "planned", "tile", "npu")
CALIBRATED = ("model.onnx", "--calib", "calib.npz")


def branching_model():
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 12, 12), 3, 16, name='卷 "1"\\'))
    residual = g.Relu(g.Add(g.conv(g.conv(x, 16, 16, group=16), 16, 16, k=1), x))
    joined = g.Concat(residual, g.Sigmoid(x), axis=1)
    pooled = g.MaxPool(joined, kernel_shape=[2, 2], strides=[2, 2])
    scores = g.Softmax(g.Gemm(g.Flatten(pooled), g.weights(10, 32 * 36), transB=1))
    return g.model(scores, g.ArgMax(scores, axis=1))


@pytest.mark.filterwarnings("ignore:.*is quantized already")
@pytest.mark.parametrize(("precision", "target"), [("int8", "edge32-a0"), ("fp16", "edge32x2")])
def test_ir_after_any_pass_finishes_into_the_same_binary(tmp_path, precision, target):
    model = branching_model()
    calib = random_feeds(model, samples=4)
    expected = npuc.compile_model(model, calib, precision, target).to_bytes()
    module, seen = driver.load_model(model), set()
    set_target(module, npuc.load_target(target))

    def check(stage):
        if (text := print_module(module)) not in seen:
            seen.add(text)
            (path := tmp_path / "stage.mlir").write_text(text, encoding="utf-8")
            is_same = npuc.compile_model(path, calib, precision).to_bytes() == expected
            assert is_same, f"after {stage}"

    def check_each(passes):
        for step in passes:
            pipelines.run_passes(module, [step])
            check(step.name)

    check("import")
    check_each(pipelines.PIPELINES["nn-optimize"]())
    quantize(module, precision, calib)
    check("quantization")
    check_each([*pipelines.to_tile(), *pipelines.to_npu(), *pipelines.to_bundles()])
    assert len(seen) > 8


def test_each_stage_runs_to_the_same_values_and_parses_in_stock_xdsl_opt(digits, npuc_command):
    np.save("x.npy", np.load("test.npz")["image"][:3])
    results = []
    for stage in STAGES:
        npuc_command("compile", *CALIBRATED, "--emit", stage, "-o", f"{stage}.mlir")
        npuc_command("run", f"{stage}.mlir", "--input", "x.npy", "-o", "y.npz")
        results.append(np.load("y.npz")["logits"])
    assert results[0].argmax(axis=1).tolist() == np.load("labels.npy")[:3].tolist()
    np.testing.assert_array_equal(results[1:], results[:1] * 3)

    texts = [Path(f"{stage}.mlir").read_text() for stage in STAGES]
    xdsl_opt = [Path(sys.executable).with_name("xdsl-opt"), "--split-input-file"]
    printed = subprocess.check_output(xdsl_opt, input="// -----\n".join(texts), text=True)
    assert printed.split() == "// -----\n".join(texts).split()


def test_passes_are_listed_with_their_options(npu_opt):
    listing = npu_opt("--list-passes").out
    assert "  nn-optimize\n" in listing
    assert re.search(r"^  tile-[\w-]+\{.*dataflow=auto", listing, re.MULTILINE)


def test_ir_and_times_are_shown_after_each_pass_without_weights(digits, npu_opt):
    shown = npu_opt("model.onnx", "-p", "nn-optimize", "--print-between-passes", "--time-passes")
    names = [step.name for step in pipelines.PIPELINES["nn-optimize"]()]
    assert re.findall(r"^// IR after (.*)", shown.err, re.MULTILINE) == names
    assert re.findall(r"^ +[\d.]+ s  (.*)", shown.err, re.MULTILINE) == names
    assert "elided" in shown.err and not re.search('"0x(?!7B)', shown.err)  # the metadata is JSON
    assert "elided" not in shown.out


@dataclass(frozen=True)
class Spoil(ModulePass):
    name = "spoil"

    def apply(self, ctx, op):
        conv = next(o for o in op.walk() if isinstance(o, nn.ConvOp))
        spoilt = replace(conv.kernel, weights=conv.kernel.weights[::-1])
        Rewriter.replace_op(conv, nn.build(spoilt, conv.inputs, conv.tensor, conv.origin))


def test_checking_results_names_the_first_wrong_pass(digits, npuc_command, npu_opt, monkeypatch):
    monkeypatch.setattr(tool, "all_passes", lambda: [*pipelines.all_passes(), Spoil])
    npuc_command("compile", *CALIBRATED, "--emit", "quantized", "-o", "q.mlir")
    npu_opt("q.mlir", "--check-results", "-p", "nn-to-tile,tile-to-npu,npu-to-bundles")
    npu_opt("model.onnx", "--check-results", "-p", "nn-optimize")
    for source in ("q.mlir", "model.onnx"):
        arguments = (source, "--check-results", "-p", "nn-canonicalize,spoil,nn-to-tile")
        assert "spoil changes the result: 'logits' differs" in npu_opt(*arguments, status=1).err


@pytest.mark.parametrize(
    ("edit", "passes", "reason"),
    [
        (("nn.conv", "nn.convolve"), "", r"m\.mlir:\d+:\d+: .*nn\.convolve"),
        (("stride [2, 2]", "stride [0, 0]"), "", r"m\.mlir:\d+:\d+: node '.*': .*stride"),
        (("", ""), "nn-fly", "no pass is called 'nn-fly'"),
        (("", ""), "nn-canonicalize{speed=1}", "-p: .*speed"),
        (("", ""), "nn-canonicalize{", "-p: "),
    ],
)
def test_a_failure_is_short_and_shows_no_weights(digits, npu_opt, edit, passes, reason):
    Path("m.mlir").write_text(npu_opt("model.onnx").out.replace(*edit))
    message = npu_opt("m.mlir", "-p", passes, "-o", "out.mlir", status=1).err
    assert re.search(reason, message) and len(message) < 400
    assert not Path("out.mlir").exists()


def test_profile_takes_ir_and_shows_an_edited_tiling(digits, npuc_command):
    npuc_command("compile", *CALIBRATED, "-o", "m.npu")
    npuc_command("compile", *CALIBRATED, "--emit", "planned", "-o", "m.mlir")
    Path("thin.mlir").write_text(re.sub(r"band = \d+", "band = 1", Path("m.mlir").read_text()))
    direct, planned, thin = (
        npuc_command("profile", x).out for x in ("m.npu", "m.mlir", "thin.mlir")
    )
    assert "cycles" in direct and direct == planned != thin
