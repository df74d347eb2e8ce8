import subprocess

import numpy as np
import onnx.parser
import pytest

import npuc

MODEL = """
<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
sobel (float[1, 1, 96, 96] x) => (float[1, 1, 48, 48] y)
<float[1, 1, 3, 3] across = {-1, 0, 1, -2, 0, 2, -1, 0, 1},
 float[1, 1, 3, 3] down = {-1, -2, -1, 0, 0, 0, 1, 2, 1}> {
    a = Conv<pads = [1, 1, 1, 1]>(x, across)
    b = Conv<pads = [1, 1, 1, 1]>(x, down)
    edges = com.example.Hypot(a, b)
    y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(edges)
}
"""


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.06), ("fp16", 0.005)])
def test_the_instruction_gives_the_ops_bits(precision, tolerance, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := np.random.default_rng(0).random((1, 1, 96, 96), np.float32))
    onnx.save(onnx.parser.parse_model(MODEL), "m.onnx")
    flags = f"--no-host --calib x.npy --precision {precision} --emit quantized"
    subprocess.check_call(f"npuc compile m.onnx {flags} -o m.mlir".split())
    subprocess.check_call(["npuc", "run", "m.mlir", "--input", "x.npy", "-o", "nn.npz"])
    session = npuc.Session(npuc.compile_model("m.mlir"))
    (y,) = session.run(None, {"x": x})
    np.testing.assert_array_equal(y, np.load("nn.npz")["y"])
    assert any(event.get("cat") == "hypot" for event in session.trace()["traceEvents"])

    patches = np.lib.stride_tricks.sliding_window_view(np.pad(x[0, 0], 1), (3, 3))
    across = np.outer([1, 2, 1], [-1, 0, 1])
    edges = np.hypot(*((patches * taps).sum((2, 3)) for taps in (across, across.T)))
    np.testing.assert_allclose(y[0, 0], edges.reshape(48, 2, 48, 2).max((1, 3)), atol=tolerance)
