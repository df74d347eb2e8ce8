"""Input shapes, batches, cuts and raw frames."""

import numpy as np
import pytest
from import_checks import assert_same, check, model_of, ops_of
from onnx_graphs import Graph, random_feeds, reference

from npuc.dialects.manifest import ImageFormat, Signature
from npuc.dialects.module import manifest_of
from npuc.errors import Error
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret


def test_symbolic_sizes():
    g = Graph()
    model = g.model(g.Add(g.input("batch", "length"), g.input("batch", "length")))
    with pytest.raises(Error, match="--input-shape x=1,SIZE"):
        import_model(model)
    inputs = manifest_of(import_model(model, input_shapes={"x1": (2, 7)})).inputs
    assert inputs == (Signature("x", (2, 7), "float32"), Signature("x1", (2, 7), "float32"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"y": (4, 3)}}, "has no input 'y'; its inputs are 'x'"),
        ({"input_shapes": {"x": (4, 5)}}, r"has the shape \[4, 3\]"),
        ({"input_shapes": {"x": (4, 3, 1)}}, r"has the shape \[4, 3\]"),
        ({"batch": 2}, "takes 4 samples at once"),
        ({"batch": 0}, "at least 1"),
        ({"outputs": ["t00"]}, "has no tensor 't00'; did you mean 't0'"),
        ({"uint8_input": True}, "no float input of rank 4"),
    ],
)
def test_options_that_do_not_suit_the_model(options, message):
    with pytest.raises(Error, match=message):
        import_model(model_of((4, 3), lambda g, x: g.Relu(x)), **options)


def test_a_cut_drops_the_nodes_and_inputs_after_it():
    g = Graph()
    early = g.Relu(g.input(3))
    model = g.model(g.Swizzle(early, g.input("a", "b"), domain="org.nowhere"))
    outputs = interpret(import_model(model, outputs=[early]), {"x": np.float32([-1, 0, 2])})
    assert_same(outputs, {early: np.float32([0, 0, 2])})


def classifier(g, x):
    pooled = g.MaxPool(g.LRN(g.conv(x, 4, 6), size=3), kernel_shape=[2, 2])
    return g.Softmax(g.Gemm(g.Reshape(pooled, [1, 36]), g.weights(36, 5), g.weights(5)))


def uses_its_first_axis(g, x):
    rows = g.Reshape(x, [4, 12])
    return [
        g.Softmax(rows, axis=0),
        g.ReduceSum(x, keepdims=0),
        g.Transpose(x, perm=[2, 0, 3, 1]),
        g.Concat(x, g.weights(1, 4, 3, 4), x, axis=0),
        g.Concat(x, g.weights(1, 1, 3, 4), axis=1),
        g.Add(x, g.weights(3, 1, 1, 1)),
        g.Mul(rows, g.ReduceMax(rows, axes=[0])),
        g.MatMul(rows, g.Transpose(rows)),
        g.MatMul(x, g.weights(4, 4, 2)),
        g.MatMul(g.weights(2, 4), rows),
        g.ConvTranspose(x, g.weights(4, 2, 2, 2), strides=[2, 2]),
    ]


def needs_the_host(g, x):
    values, indices = g.TopK(g.Reshape(x, [-1]), [3], outputs=2)
    return [g.Exp(values), indices, g.Floor(g.ReduceMax(x, keepdims=0)), g.weights(2)]


@pytest.mark.parametrize("build", [classifier, uses_its_first_axis, needs_the_host])
def test_a_batch_gives_each_sample_its_own_result(build):
    model = model_of((1, 4, 3, 4), build)
    module, x = import_model(model, batch=3), random_feeds(model, 3)["x"]
    module.verify()
    alone = [reference(model, {"x": sample[None]}) for sample in x]
    expected = {k: np.concatenate([np.atleast_1d(one[k]) for one in alone]) for k in alone[0]}
    assert_same(interpret(module, {"x": x}), expected)
    macs = [sum(op.origin.macs for op in ops_of(m)) for m in (module, import_model(model))]
    assert (manifest_of(module).batch, macs[0]) == (3, 3 * macs[1])


def test_a_model_with_its_own_batch():
    assert manifest_of(check(model_of((4, 3), lambda g, x: g.Relu(x)), batch=4)).batch == 4


@pytest.mark.parametrize(("shape", "channels"), [((1, 3, 4, 5), (3, 1, 1)), ((1, 4, 5, 3), (3,))])
@pytest.mark.parametrize("bgr", [False, True])
def test_raw_frames(shape, channels, bgr):
    model = model_of(shape, lambda g, x: g.Tanh(x))
    image = ImageFormat((120.0, 110.5, 90.0), (58.0, 57.0, 40.0), bgr)
    module = import_model(model, image=image, uint8_input=True)
    frame = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    mean, std = (
        np.float32(v[::-1] if bgr else v).reshape(channels) for v in (image.mean, image.std)
    )
    assert_same(interpret(module, {"x": frame}), reference(model, {"x": (frame - mean) / std}))
    manifest = manifest_of(module)
    assert (manifest.inputs[0].dtype, manifest.image) == ("uint8", ImageFormat(bgr=bgr))
