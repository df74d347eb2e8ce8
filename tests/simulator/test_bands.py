"""Large feature maps are computed in bands of rows: one op at a time, or a whole segment."""

import numpy as np
import pytest
from onnx_graphs import Graph, reference
from quantized_models import noise, quantized

from npuc.compiler.driver import prepare
from npuc.simulator import bands, nn_interpreter
from npuc.simulator.interpreter import interpret
from npuc.transforms.quantize.graph import kernel_ops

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
    "shuffle": lambda g, x: g.conv(g.DepthToSpace(x, blocksize=2), 1, 2),
    "unshuffle": lambda g, x: g.SpaceToDepth(g.conv(x, 4, 2, k=2, pads=[0] * 4), blocksize=2),
    "rows joined": lambda g, x: g.Concat(g.Relu(x), g.conv(x, 4, 4), x, axis=2),
    "transposed": lambda g, x: g.conv(g.Transpose(x, perm=[0, 1, 3, 2]), 4, 4),
    "upside down": lambda g, x: g.Slice(x, *np.int64([[-1], [-99], [2], [-1]])),
    "mirrored edge": lambda g, x: g.Pad(x, np.int64([0, 0, 3, 1, 0, 0, 2, 0]), mode="reflect"),
    "skip": lambda g, x: g.Concat(x, doubled(g, g.MaxPool(x, **POOL)), axis=1),
}


def doubled(g, x):
    larger = g.Resize(g.conv(x, 4, 4), "", np.float32([1, 1, 2, 2]))
    return g.Slice(larger, *np.int64([[0, 0], [13, 9], [2, 3]]))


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


@pytest.mark.parametrize("band", [1, 150])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_segment_in_bands_shows_each_row_of_each_tensor_once(monkeypatch, layer, band):
    g, feeds = Graph(), {"x": noise(1, 4, 13, 9)}
    module = quantized(g.model(LAYERS[layer](g, g.conv(g.input(1, 4, 13, 9), 4, 4))), feeds)
    ops, whole, shown = kernel_ops(module), {}, {}

    def record(op, operands, result):
        whole.update(zip((*op.inputs, op.result), (*operands, result), strict=True))

    def see(value, band):
        above = shown.setdefault(value, [])
        assert band.first == sum(x.values.shape[1] for x in above)
        above.append(band)

    interpret(module, feeds, record)
    monkeypatch.setattr(bands, "ROUND_VALUES", band)
    arguments = {value: whole[value] for value in ops[0].parent.args}
    bands.run_in_bands(ops, arguments, see, whole=[ops[-1].result] * (band == 1))
    assert max(map(len, shown.values())) > 1
    for op in ops:
        *upper, last = found = shown[op.result]
        assert last.is_last and not any(x.is_last for x in upper)
        joined = np.concatenate([x.values for x in found], 1) if upper else last.values
        np.testing.assert_array_equal(joined, whole[op.result])
