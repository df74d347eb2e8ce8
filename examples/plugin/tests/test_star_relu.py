import numpy as np
import onnx.parser
import pytest

import npuc

MODEL = """
<ir_version: 8, opset_import: ["": 17, "com.example": 1]>
star (float[1, 64] x) => (float[1, 64] y) { y = com.example.StarRelu<scale = 0.75, bias = -0.5>(x) }
"""


@pytest.mark.parametrize(("precision", "tolerance"), [("int8", 0.04), ("fp16", 0.005)])
def test_runs_on_the_npu(precision, tolerance):
    x = np.linspace(-2, 2, 64, dtype=np.float32)[None]
    model = onnx.parser.parse_model(MODEL)
    session = npuc.Session(npuc.compile_model(model, x, precision, no_host=True))
    (y,) = session.run(None, {"x": x})
    np.testing.assert_allclose(y, 0.75 * np.maximum(x, 0) ** 2 - 0.5, atol=tolerance)
