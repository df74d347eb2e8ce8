"""The `nn` interpreter computes a large feature map in bands of rows, and a map in blocks."""

import numpy as np
import pytest
from onnx_graphs import Graph, reference
from quantized_models import noise, quantized

from npuc.compiler.driver import prepare
from npuc.simulator import nn_interpreter
from npuc.simulator.interpreter import interpret

POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
LAYERS = {
    "residual": lambda g, x: g.Add(g.conv(x, 4, 4), x),
    "strided": lambda g, x: g.conv(x, 4, 6, k=5, strides=[3, 2], pads=[2, 1, 0, 2]),
    "dilated": lambda g, x: g.conv(x, 4, 4, group=4, dilations=[3, 1], pads=[3, 1, 3, 1]),
    "rows of padding": lambda g, x: g.conv(x, 4, 4, pads=[5, 0, 5, 0]),
    "maximum": lambda g, x: g.MaxPool(x, **POOL),
    "mean": lambda g, x: g.AveragePool(x, **POOL),
    "broadcast": lambda g, x: g.Mul(x, g.Sigmoid(g.GlobalAveragePool(x))),
    "along rows": lambda g, x: g.Softmax(x, axis=2),
    "along channels": lambda g, x: g.Softmax(x, axis=1),
}


@pytest.mark.parametrize("band", [1, 150])
@pytest.mark.parametrize("layer", LAYERS)
def test_bands_give_the_values_of_the_whole(monkeypatch, layer, band):
    g, feeds = Graph(), {"x": noise(1, 4, 13, 9)}
    model = g.model(LAYERS[layer](g, g.conv(g.input(1, 4, 13, 9), 4, 4)))
    module = quantized(model, feeds)
    whole = interpret(module, feeds)
    monkeypatch.setattr(nn_interpreter, "BAND_VALUES", band)
    monkeypatch.setattr(nn_interpreter, "MAP_VALUES", band)
    np.testing.assert_equal(interpret(module, feeds), whole)
    for name, expected in reference(model, feeds).items():
        np.testing.assert_allclose(interpret(prepare(model), feeds)[name], expected, atol=1e-5)
