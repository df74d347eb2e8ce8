"""A packaged model on the Verilated RTL, built and run as the manual says."""

import os
import subprocess

import pytest
from c_rigs import SANITIZERS, STRICT, command
from onnx_graphs import Graph, random_feeds

import npuc
from npuc.tools import cli

FIRST_LARGEST = """
#include "board.h"

bool run_host_step(const struct npu_model *model, uint32_t number)
{
    struct npu_tensor input = npu_host_input(model, 0);
    int64_t *best = npu_host_output(model, 0).data;

    for (uint32_t row = 0; row < input.shape[0]; row++) {
        const float *scores = (const float *)input.data + row * input.shape[1];
        best[row] = 0;
        for (uint32_t k = 1; k < input.shape[1]; k++)
            if (scores[k] > scores[best[row]]) best[row] = k;
    }
    return number == 0;
}
"""


def classifier():
    g = Graph()
    features = g.MaxPool(g.Relu(g.conv(g.input(1, 3, 6, 4), 3, 5)), kernel_shape=[2, 2])
    scores = g.Gemm(g.Flatten(features), g.weights(7, 75), transB=1)
    return g.model(features, g.ArgMax(scores, axis=1))


@pytest.mark.filterwarnings("ignore:.*host")
def test_the_example_gives_the_sessions_outputs(verilator, tmp_path):
    feeds = random_feeds(model := classifier(), 3)
    loadable = npuc.compile_model(model, feeds, target="micro8", batch=2)
    loadable.save(tmp_path / "model.npu")
    folder = tmp_path / "firmware"
    assert cli.run(["package", str(tmp_path / "model.npu"), "-o", str(folder), "--rtl"]) == 0
    (folder / "steps.c").write_text(FIRST_LARGEST)
    command("make", "HOST=steps.c", f"CFLAGS={' '.join(STRICT + SANITIZERS)}", folder=folder)

    feeds["x"].tofile(tmp_path / "x")
    line = [folder / "run", "x", "-o", "features", "classes"]
    command(*line, folder=tmp_path)
    found = [(tmp_path / name).read_bytes() for name in line[-2:]]
    assert found == [y.tobytes() for y in npuc.Session(loadable).run(None, feeds)]

    hasty = subprocess.run([line[0], "-t", "1", *line[1:]], cwd=tmp_path, capture_output=True)
    assert hasty.returncode == 1 and b"does not finish within" in hasty.stderr


def test_what_the_rtl_cannot_run_is_refused(tmp_path, capsys):
    npuc.compile_model(classifier(), precision="fp16", target="micro8").save(tmp_path / "m.npu")
    assert cli.run(["package", str(tmp_path / "m.npu"), "-o", str(tmp_path / "c"), "--rtl"]) == 1
    assert "no FP16 array" in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["m.npu"]
