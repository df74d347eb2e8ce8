"""A `.tflite` file goes wherever an `.onnx` file does."""

from pathlib import Path

import numpy as np
from onnx_graphs import sqnr_db
from tflite_files import classifier, litert


def test_the_commands_take_it(tmp_path, monkeypatch, npuc_command, npu_opt):
    monkeypatch.chdir(tmp_path)
    data, feeds = classifier("float32")
    Path("model.tflite").write_bytes(data)
    np.savez("data.npz", **feeds)
    npuc_command("calibrate", "model.tflite", "--calib", "data.npz", "-o", "table.toml")
    npuc_command("compile", "model.tflite", "--calib", "table.toml", "-o", "model.npu")
    npuc_command("run", "model.npu", "--input", "data.npz", "-o", "out.npz")
    assert sqnr_db(litert(data, feeds), np.load("out.npz")) > 30
    assert (
        "CONV_2D_0"
        in npuc_command("compare", "model.tflite", "model.npu", "--input", "data.npz").out
    )
    assert npu_opt("model.tflite").out.count("nn.conv") == 2
