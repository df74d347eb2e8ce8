"""ScatterND, 3-D convolutions and exporters' quantized forms, against onnxruntime."""

from contextvars import copy_context

import numpy as np
import onnx
import pytest
from import_checks import check, host_nodes, model_of
from onnx import TensorProto
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from onnxruntime.quantization import QuantType, quantize_dynamic

import npuc
from npuc.dialects.calibration import FIRST_GRAPH
from npuc.frontend import import_model


def box(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(
    "indices",
    [
        box([0, 1], range(5), [0, 1]),
        box([1], [4, 0, -3], [1, 3, 5]),
        box([1, 0]),
        box([0], [2]),
        np.array([[1, 4, 2], [0, 0, 6], [1, 3, 2]]),
        np.array([[[0, 1], [1, 2]]]),
    ],
    ids=lambda indices: str(indices.shape),
)
def test_scatter(indices, reduction):
    def build(g, x):
        updates = g.input(*indices.shape[:-1], *(2, 5, 7)[indices.shape[-1] :])
        sides = [(x, updates), (g.weights(2, 5, 7), updates)]
        return [g.ScatterND(a, indices, b, reduction=reduction) for a, b in sides]

    check(model_of((2, 5, 7), build, opset=18))


def test_a_scatter_s_indices():
    def model(indices):
        return model_of((4,), lambda g, x: g.ScatterND(x, indices, [1.0, 2.0], reduction="add"))

    check(model([[1], [1]]), host=["ScatterND"])
    with pytest.raises(npuc.Error, match="an index lies outside"):
        import_model(model([[1], [4]]))


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(
    ("kernel", "attributes"),
    [
        ((3, 3, 3), {"pads": [1] * 6}),
        ((1, 3, 2), {"strides": [2, 1, 2]}),
        ((3, 1, 1), {"pads": [2, 0, 0, 0, 0, 0], "strides": [2, 1, 1]}),
        ((2, 1, 1), {"pads": [0, 0, 0, 0, 1, 0]}),
        ((3, 2, 3), {"dilations": [2, 1, 2], "strides": [2, 2, 1], "pads": [3, 0, 1, 1, 1, 2]}),
        ((4, 2, 2), {"auto_pad": "SAME_LOWER", "strides": [3, 1, 2]}),
    ],
    ids=str,
)
def test_a_convolution_of_three_axes(kernel, attributes, groups):
    def build(g, x):
        weights = g.weights(8, 4 // groups, *kernel)
        return g.Conv(x, weights, g.weights(8), group=groups, **attributes)

    check(model_of((2, 4, 5, 6, 7), build))


def test_a_video_network_compiles():
    def build(g, x):
        y = g.Relu(g.Conv(x, g.weights(8, 3, 3, 3, 3), pads=[1] * 6))
        y = g.MaxPool(y, kernel_shape=[2, 2, 2], strides=[2, 2, 2])
        return g.Conv(y, g.weights(8, 1, 3, 3, 3), pads=[1] * 6, group=8)

    feeds = random_feeds(model := model_of((1, 3, 6, 8, 8), build))
    (found,) = npuc.Session(npuc.compile_model(model, feeds, no_host=True)).run(None, feeds)
    assert sqnr_db(*reference(model, feeds).values(), found) > 30


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_casts_and_clips_of_codes_keep_a_model_exact(dtype):
    g = Graph()
    own = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def rounded(x, scale, zero, *limits):
        grid = np.float32(scale), dtype(zero)
        codes = g.Cast(g.QuantizeLinear(x, *grid), to=own)
        clipped = g.Clip(codes, *(None if k is None else dtype(k) for k in limits))
        return g.DequantizeLinear(clipped, *grid)

    y = rounded(g.input(1, 4, 6, 6), 2**-5, 40, 20)
    y = g.Conv(y, rounded(g.weights(8, 4, 3, 3), 2**-4, 7, 0, 14))
    model = g.model(rounded(g.Relu(y), 2**-4, 3, None, 15))
    feeds = random_feeds(model)
    (found,) = npuc.Session(npuc.compile_model(model, no_host=True)).run(None, feeds)
    np.testing.assert_array_equal(found, *reference(model, feeds).values())
    assert found.max() == 12 / 16

    first = copy_context()
    first.run(FIRST_GRAPH.set, True)
    assert {node.op_type for node in host_nodes(first.run(import_model, model))} == {"Cast", "Clip"}


@pytest.mark.parametrize(
    "options",
    [{"weight_type": QuantType.QUInt8}, {"per_channel": True, "reduce_range": True}],
    ids=str,
)
def test_a_dynamically_quantized_model(tmp_path, options):
    g = Graph()
    y = g.Relu(g.conv(g.input(1, 3, 4, 4), 3, 6))
    words = g.Gather(g.weights(256, 16), g.input(1, 6, dtype=np.int64))
    y = g.Add(g.MatMul(g.Add(g.Reshape(y, [1, 6, 16]), words), g.weights(16, 12)), g.weights(12))
    gates = (g.rng.normal(size=(1, 32, n)) / 3 for n in (12, 8))
    original = g.model(g.LSTM(g.Transpose(y, perm=[1, 0, 2]), *gates, hidden_size=8))
    original.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    quantize_dynamic(onnx.shape_inference.infer_shapes(original), tmp_path / "q.onnx", **options)
    model = onnx.load(tmp_path / "q.onnx")
    assert {"ConvInteger", "MatMulInteger", "DynamicQuantizeLSTM"} <= {
        node.op_type for node in model.graph.node
    }
    feeds = [random_feeds(model, seed=seed) for seed in range(8)]
    with pytest.warns(match="quantizes only its weights"):
        half = npuc.compile_model(model)
    for loadable, dtype in ((half, "f16"), (npuc.compile_model(model, feeds), "i8")):
        assert [node.op_type for node in loadable.manifest.host_nodes] == ["Gather"]
        assert {x.dtype for x in loadable.headers[0].layers if x.macs} == {dtype}
        (found,) = npuc.Session(loadable).run(None, feeds[0])
        assert sqnr_db(*reference(model, feeds[0]).values(), found) > 28
