"""Whole TFLite files: their kinds, how converters store them, and what is refused."""

import numpy as np
import pytest
import tflite
from import_checks import assert_same
from onnx_graphs import sqnr_db
from tflite_files import Case, Input, classifier, edited, litert, on_grid, schema

import npuc
from npuc.backend.tflite.flatbuffer import Operator, Tensor, serialize
from npuc.compiler.driver import quantize_model
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret

OPS = tflite.BuiltinOperator


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / "model.tflite").write_bytes(data)
        return path

    return save


def run(path, feeds, **options):
    with npuc.Session(npuc.compile_model(path, no_host=True, **options)) as session:
        names = [y.name for y in session.get_outputs()]
        return dict(zip(names, session.run(None, feeds), strict=True))


def named(graph, name):
    return next(tensor for tensor in graph.tensors if tensor.name == name.encode())


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_a_quantized_file_runs_on_the_npu_with_its_own_scales(kind, saved):
    data, feeds = classifier(kind)
    (name, actual), expected = *run(saved(data), feeds).items(), litert(data, feeds)["scores"]
    assert (name, actual.dtype) == ("scores", kind)
    assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("kind", ["float32", "float16 weights"])
def test_a_float_file_is_quantized_as_onnx_is(kind, saved):
    data, feeds = classifier(kind)
    assert_same(interpret(import_model(saved(data)), feeds), expected := litert(data, feeds))
    assert sqnr_db(expected, interpret(quantize_model(saved(data), feeds), feeds)) > 30
    assert sqnr_db(expected, interpret(quantize_model(saved(data), precision="fp16"), feeds)) > 50


def test_a_file_that_quantizes_only_its_weights_is_a_float_model(saved):
    """LiteRT rounds its activations at run time."""
    data, feeds = classifier("int8 weights")
    module = quantize_model(saved(data), precision="fp16")
    assert sqnr_db(litert(data, feeds), interpret(module, feeds)) > 30


def test_conversions_keep_their_rounding(saved):
    x, y = Tensor("x", (1, 64), "float32"), Tensor("y", (1, 64), "float32")
    coarse, fine = on_grid("a", x.shape, np.uint8, -4, 3), on_grid("b", x.shape, np.int8, -0.5, 0.7)
    steps = [("QUANTIZE", x, coarse), ("QUANTIZE", coarse, fine), ("DEQUANTIZE", fine, y)]
    data = serialize([x], [y], [Operator(code, [a], [b]) for code, a, b in steps])
    feeds = {"x": np.linspace(-1.5, 1.5, 64, dtype=np.float32)[None]}
    assert_same(interpret(quantize_model(saved(data)), feeds), litert(data, feeds), 1e-3)


def test_a_signature_of_another_graph_is_not_passed_over_in_silence(saved):
    def add_signature(model, graph):
        model.subgraphs.append(graph)
        model.signatureDefs.append(other := schema.SignatureDefT())
        other.signatureKey, other.subgraphIndex = "decode", 1

    with pytest.warns(UserWarning, match="first graph.*'decode'"):
        import_model(saved(edited(classifier("int8")[0], add_signature)))


def dense_layer(weights):
    x = np.arange(2 * weights.shape[1], dtype=np.float32).reshape(2, -1) / 8
    return Case("FULLY_CONNECTED", [Input(x), weights, None], "FullyConnectedOptions").file()


def test_sparse_weights_in_blocks(saved):
    weights = np.zeros((3, 8), np.float32)
    weights[0, 4:], weights[2] = [1, 2, 0, 4], range(5, 13)
    data, feeds = dense_layer(weights)

    def sparsify(model, graph):
        def vector(*values):
            return schema.Int32VectorT(list(values))

        kind, dense = schema.SparseIndexVector.Int32Vector, named(graph, "x1")
        blocks = schema.DimensionMetadataT(1, 0, kind, vector(0, 1, 1, 3), kind, vector(1, 0, 1))
        levels = [schema.DimensionMetadataT(0, 3), blocks, schema.DimensionMetadataT(0, 4)]
        sparse = schema.TensorT([3, 8], buffer=dense.buffer, name="sparse")
        sparse.sparsity, dense.buffer = schema.SparsityParametersT([0, 1, 2], [1], levels), 0
        model.buffers[sparse.buffer].data = np.append(weights[0, 4:], weights[2]).view(np.uint8)
        model.operatorCodes.append(schema.OperatorCodeT(OPS.DENSIFY, builtinCode=OPS.DENSIFY))
        graph.operators.insert(0, schema.OperatorT(1, [len(graph.tensors)], [1]))
        graph.tensors.append(sparse)

    data, expected = edited(data, sparsify), {"y0": feeds["x0"] @ weights.T}
    assert_same(litert(data, feeds), expected)
    assert_same(interpret(import_model(saved(data)), feeds), expected)


def test_int4_weights(saved):
    data, feeds = dense_layer(np.zeros((1, 4), np.float32))

    def pack(model, graph):
        weights = named(graph, "x1")
        weights.type = schema.TensorType.INT4
        weights.quantization = schema.QuantizationParametersT(scale=[0.5], zeroPoint=[0])
        model.buffers[weights.buffer].data = np.uint8([0xF1, 0x79])

    expected = feeds["x0"] @ np.float32([[1], [-1], [-7], [7]]) / 2
    assert_same(interpret(import_model(saved(edited(data, pack))), feeds), {"y0": expected})


def test_weights_after_the_flatbuffer(saved):
    data, feeds = dense_layer(weights := np.float32([[1, 2, 3, 4]]))

    def move_out(model, graph):
        model.buffers[named(graph, "x1").buffer] = schema.BufferT(offset=4096, size=16)

    moved = edited(data, move_out).ljust(4096, b"\0") + weights.tobytes()
    assert_same(interpret(import_model(saved(moved)), feeds), litert(data, feeds))


def test_open_sizes_and_batches(saved):
    data, feeds = classifier("float32")

    def open_sizes(model, graph):
        named(graph, "image").shapeSignature = [-1, -1, 6, 3]

    path = saved(data := edited(data, open_sizes))
    with pytest.raises(npuc.Error, match="--input-shape image=1,SIZE,6,3"):
        import_model(path)
    feeds = {"image": np.concatenate([feeds["image"][:, :5], feeds["image"][:, 1:]])}
    module = import_model(path, input_shapes={"image": (1, 5, 6, 3)}, batch=2)
    assert_same(interpret(module, feeds), litert(data, feeds))


def test_an_input_value_may_be_a_shape(saved):
    x = np.arange(6, dtype=np.float32)
    path = saved(Case("RESHAPE", [Input(x), Input(np.int32([3, 2]))]).file()[0])
    with pytest.raises(npuc.Error, match="'x1' must be constant"):
        import_model(path)
    module = import_model(path, input_values={"x1": [3, 2]})
    assert_same(interpret(module, {"x0": x}), {"y0": x.reshape(3, 2)})


def test_tensors_may_share_a_name_or_have_none(saved):
    data, feeds = classifier("int8")

    def rename(model, graph):
        for index, tensor in enumerate(graph.tensors):
            if index not in (*graph.inputs, *graph.outputs):
                tensor.name = [None, "image", "scores"][index % 3]

    expected = interpret(import_model(saved(data)), feeds)
    assert_same(interpret(import_model(saved(edited(data, rename))), feeds), expected, 0)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        (OPS.CUSTOM, "custom operator 'TFLite_Detection_PostProcess'"),
        (OPS.WHILE, "WHILE"),
        (9999, "number 9999"),
    ],
)
def test_another_operator_is_refused_with_the_cut_that_avoids_it(code, name, saved):
    data, feeds = classifier("int8")

    def replace_softmax(model, graph):
        custom = "TFLite_Detection_PostProcess"
        model.operatorCodes[-1] = schema.OperatorCodeT(min(code, 127), custom, 1, code)

    expected = interpret(import_model(saved(data), outputs=["logits"]), feeds)
    path = saved(edited(data, replace_softmax))
    with pytest.raises(npuc.Error, match=rf"(?s)operator 3 \({name}\).*--outputs 'logits'"):
        import_model(path)
    assert_same(interpret(import_model(path, outputs=["logits"]), feeds), expected, 0)


def test_int16_is_refused(saved):
    def widen(model, graph):
        named(graph, "features").type = schema.TensorType.INT16

    with pytest.raises(npuc.Error, match=r"CONV_2D.*'features' is quantized to INT16"):
        import_model(saved(edited(classifier("int8")[0], widen)))


@pytest.mark.parametrize("length", [0, 6, 40, 1000])
def test_a_truncated_file_gets_one_line(length, saved):
    with pytest.raises(npuc.Error, match=r"^\S+model.tflite: is .*truncated.*again$"):
        import_model(saved(classifier("int8")[0][:length]))
