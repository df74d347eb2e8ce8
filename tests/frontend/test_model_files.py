"""Model files as users bring them, and models beyond the limits."""

import random
import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from import_checks import model_of, ops_of
from onnx import helper
from onnx_graphs import Graph

from npuc.errors import Error
from npuc.frontend import import_model
from npuc.limits import MAX_NODES


def small_model():
    return model_of((1, 2, 5, 5), lambda g, x: g.Relu(g.Neg(g.Relu(g.conv(x, 2, 4)))))


def save_with_external_weights(path):
    path.parent.mkdir(exist_ok=True)
    options = {"location": "weights.bin", "size_threshold": 0}
    onnx.save(small_model(), path, save_as_external_data=True, **options)
    return path


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "truncated"),
        (small_model().SerializeToString()[:200], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    path = tmp_path / "net.onnx"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(Error, match=f"net.onnx: .*{message}"):
        import_model(path)


def test_external_weights_in_an_awkward_folder(tmp_path):
    path = save_with_external_weights(tmp_path / "我的 模型" / "net.onnx")
    assert str(import_model(path)) == str(import_model(small_model()))
    with pytest.raises(Error, match="pass the model's path"):
        import_model(onnx.load(path, load_external_data=False))


def test_external_weights_that_are_short_or_missing(tmp_path):
    path = save_with_external_weights(tmp_path / "net.onnx")
    (tmp_path / "weights.bin").write_bytes(bytes(9))
    with pytest.raises(Error, match=r"'weights.bin' are truncated"):
        import_model(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(Error, match=r"'weights.bin' are missing"):
        import_model(path)


@pytest.mark.parametrize("way", ["relative", "absolute"])
def test_external_weights_outside_the_folder(tmp_path, way):
    path = save_with_external_weights(tmp_path / "model" / "net.onnx")
    outside = (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    model = onnx.load(path, load_external_data=False)
    locations = {"relative": "../weights.bin", "absolute": str(outside)}
    model.graph.initializer[0].external_data[0].value = locations[way]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(Error, match="outside its folder"):
        import_model(path)


def test_a_model_and_its_weights_may_be_links_into_a_cache(tmp_path):
    blobs = save_with_external_weights(tmp_path / "blobs" / "net.onnx").parent
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, name in enumerate(("net.onnx", "weights.bin")):
        (blobs / name).rename(blobs / str(number))
        (snapshot / name).symlink_to(f"../blobs/{number}")
    assert str(import_model(snapshot / "net.onnx")) == str(import_model(small_model()))


@pytest.mark.parametrize("length", [None, "0"])
def test_external_weights_need_no_length(tmp_path, length):
    def build(g, x):
        codes = g.constant([[[[-8]], [[7]]]] * 3, ml_dtypes.int4)
        odd = g.DequantizeLinear(g.constant([[[-3]], [[2]], [[5]]], ml_dtypes.int4), 0.25)
        return g.conv(g.Add(g.Conv(x, g.DequantizeLinear(codes, 0.5)), odd), 3, 4)

    expected = str(import_model(model := model_of((1, 2, 5, 5), build, opset=21)))
    onnx.save(model, path := tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        assert tensor.external_data.pop().key == "length"
        if length:
            tensor.external_data.add(key="length", value=length)
    path.write_bytes(model.SerializeToString())
    assert str(import_model(path)) == expected


def test_initializers_listed_as_inputs_and_nodes_out_of_order():
    model = small_model()
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, 1, tensor.dims))
    model.graph.node.reverse()
    assert str(import_model(model)) == str(import_model(small_model()))


def test_names_that_are_empty_or_repeated():
    model = small_model()
    for node, name in zip(model.graph.node, ["", "a b/1", "a b/1", "Conv_0"], strict=True):
        node.name = name
    before = model.SerializeToString()
    names = dict.fromkeys(name for op in ops_of(import_model(model)) for name in op.origin.nodes)
    assert list(names) == ["Conv_0_", "a b/1", "a b/1_2", "Conv_0"]
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.conv(x, 3, 4), r"node 'conv0' \(Conv\)"),
        (lambda g, x: g.Conv(x, np.full((1, 2, 1, 1), np.nan)), "NaN"),
        (lambda g, x: g.MaxPool(x, kernel_shape=[9, 9]), "window does not fit"),
        (lambda g, x: g.Reshape(x, [7, 7]), r"node 'reshape0' \(Reshape\)"),
        (lambda g, x: g.Gather(x, [2], axis=1), "outside the axis"),
        (lambda g, x: g.Relu(x, slope=2), "not valid ONNX"),
        (lambda g, x: g.rounded(x, 0.0), "scale must be positive"),
        (lambda g, x: g.Relu("t0"), "cycle"),
        (lambda g, x: g.Relu("nowhere"), "has no tensor 'nowhere'"),
    ],
)
def test_malformed_graphs(build, message):
    with pytest.raises(Error, match=message):
        import_model(model_of((1, 2, 5, 5), build))


def test_a_damaged_file_is_refused_or_imports_to_valid_ir(tmp_path):
    def build(g, x):
        y = g.MaxPool(g.rounded(g.conv(x, 1, 1, k=1), 0.1), kernel_shape=[2, 2])
        return g.ArgMax(g.Softmax(g.Reshape(g.Concat(y, y, axis=1), [2, -1])))

    data, r, refused = model_of((1, 1, 3, 3), build).SerializeToString(), random.Random(0), 0
    for _ in range(300):
        at = r.randrange(len(data))
        (tmp_path / "m.onnx").write_bytes(data[:at] + r.randbytes(1) + data[at + 1 :])
        try:
            import_model(tmp_path / "m.onnx").verify()
        except Error:
            refused += 1
    assert refused > 150


def declared_weights(g, x):
    g.constants.append(onnx.TensorProto(name="w", data_type=1, dims=[10**6, 10**6]))
    return g.Add(x, "w")


@pytest.mark.parametrize(
    "build",
    [
        declared_weights,
        lambda g, x: g.Relu(g.input(1, 3, 10**5, 10**5)),
        lambda g, x: g.Add(x, g.ConstantOfShape([10**5, 10**5])),
        lambda g, x: g.Add(x, g.Cast(g.ConstantOfShape([2**28], value=LONG), to=1)),
        lambda g, x: g.Add(x, g.Expand(1.0, [2**40, 2**40])),
        lambda g, x: g.Add(x, g.Tile([1.0], [10**10])),
        lambda g, x: g.Add(x, g.Range(0.0, 1e12, 1.0)),
        lambda g, x: g.Expand(x, [10**5, 10**5, 1, 1]),
        lambda g, x: g.Tile(x, [1, 1, 1, 10**8]),
        lambda g, x: g.Pad(x, [0, 0, 0, 10**8, 0, 0, 0, 0], mode="edge"),
        lambda g, x: g.Resize(x, None, [1.0, 1.0, 1e6, 1e6]),
        lambda g, x: g.ConvTranspose(x, g.weights(1, 1, 1, 1), strides=[10**5] * 2),
    ],
)
def test_a_tiny_file_that_declares_a_huge_tensor(build):
    model = model_of((1, 1, 1, 1), build)
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=r"exceeds? the limit"):
            import_model(model)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


LONG = helper.make_tensor("one", onnx.TensorProto.INT64, [1], [1])


def test_too_many_nodes_even_through_functions():
    g = Graph()
    model = g.model(g.Level0(g.input(1), domain="local"))
    for level in range(MAX_NODES.bit_length()):
        calls = [
            helper.make_node(f"Level{level + 1}", [a], [b], domain="local") for a, b in ["ab", "bc"]
        ]
        function = helper.make_function("local", f"Level{level}", ["a"], ["c"], calls, [])
        model.functions.append(function)
    with pytest.raises(Error, match=f"limit of {MAX_NODES:,} nodes"):
        import_model(model)


def test_a_function_that_calls_itself():
    model = model_of((1,), lambda g, x: g.Again(x, domain="local"))
    call = helper.make_node("Again", ["a"], ["b"], domain="local")
    model.functions.append(helper.make_function("local", "Again", ["a"], ["b"], [call], []))
    with pytest.raises(Error, match="cannot be inlined"):
        import_model(model)


def test_a_batch_beyond_the_limit():
    with pytest.raises(Error, match="exceeds the limit"):
        import_model(small_model(), batch=10**9)
