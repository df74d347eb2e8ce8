"""Attention and normalization: their rewrites keep the values, and spare what they are meant to."""

import numpy as np
import pytest
from onnx_graphs import Graph, reference, sqnr_db
from tiled_graphs import Descent, module_of, shape

import npuc
from npuc.compiler.compare import Comparison
from npuc.compiler.driver import prepare, quantize_model
from npuc.dialects import nn, npu
from npuc.dialects.arithmetic import DType, Rescale, WriteBack
from npuc.dialects.expressions import Primitive
from npuc.simulator.interpreter import interpret

LOWEST = np.finfo(np.float32).min


def dense(g, x, inputs, outputs):
    weights = g.rng.normal(size=(inputs, outputs)) / np.sqrt(inputs)
    return g.Add(g.MatMul(x, weights), g.rng.normal(size=outputs) / 4)


def norm(g, x, width):
    return g.LayerNormalization(x, g.rng.uniform(0.5, 2, width), g.rng.normal(size=width))


def attention(g, x, tokens, heads, depth, mask=None, spelling="separate", heat=2, safe=False):
    width = heads * depth
    if spelling == "joined":  # one projection, as in timm
        parts = g.Reshape(dense(g, x, width, 3 * width), [1, tokens, 3, heads, depth])
        parts = g.Transpose(parts, perm=[2, 0, 3, 1, 4])
        q, k, v = (g.Gather(parts, np.array(index)) for index in range(3))
    else:
        split = (g.Reshape(dense(g, x, width, width), [1, tokens, heads, depth]) for _ in "qkv")
        q, k, v = (g.Transpose(part, perm=[0, 2, 1, 3]) for part in split)
    keys = g.Transpose(k, perm=[0, 1, 3, 2])
    if spelling == "stacked":  # heads as the samples of rank 3, as in PyTorch's own module
        q, v = (g.Reshape(part, [heads, tokens, depth]) for part in (q, v))
        keys = g.Reshape(keys, [heads, depth, tokens])
    scores = g.Mul(g.MatMul(q, keys), heat / depth**0.5)
    weights = g.Softmax(g.Add(scores, mask) if mask else scores, axis=-1)
    mixed = g.MatMul(g.Where(g.IsNaN(weights), 0.0, weights) if safe else weights, v)
    mixed = g.Transpose(g.Reshape(mixed, [1, heads, tokens, depth]), perm=[0, 2, 1, 3])
    return dense(g, g.Reshape(mixed, [1, tokens, width]), width, width)


def encoder(norm_first, tokens=40, heads=2, depth=32, blocks=2, **options):
    g, width = Graph(), heads * depth
    x = dense(g, g.input(1, tokens, width), width, width)
    for _ in range(blocks):
        for layer in (
            lambda y: attention(g, y, tokens, heads, depth, **options),
            lambda y: dense(g, g.Relu(dense(g, y, width, 96)), 96, width),
        ):
            x = g.Add(x, layer(norm(g, x, width))) if norm_first else g.Add(x, layer(x))
            x = x if norm_first else norm(g, x, width)
    return g.model(norm(g, x, width) if norm_first else x)


def kernels(module, kind):
    return [op.kernel for op in module.walk() if isinstance(op, kind)]


def count(kernel, primitive):
    return sum(term.primitive is primitive for term in kernel.body)


def optimized(model, feeds):
    """The float graph, which must still give onnxruntime's values."""
    module = prepare(model)
    module.verify()
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 90
    return module


def noise(*sizes):
    return np.random.default_rng(1).normal(size=sizes).astype(np.float32)


@pytest.mark.parametrize("spelling", ["separate", "joined", "stacked"])
def test_a_softmax_divides_after_the_values(spelling):
    module = optimized(encoder(True, spelling=spelling), {"x": noise(1, 40, 64)})
    powers = [kernel for kernel in kernels(module, nn.MapOp) if count(kernel, Primitive.EXP)]
    assert [count(kernel, Primitive.REDUCE_SUM) for kernel in powers] == [0, 0]


@pytest.mark.parametrize(("norm_first", "sums"), [(True, [1] * 5), (False, [2] * 4)])
def test_norms_centre_only_if_a_residual_reads_them(norm_first, sums):
    module = optimized(encoder(norm_first), {"x": noise(1, 40, 64)})
    maps = [op for op in module.walk() if isinstance(op, nn.MapOp)]
    norms = [op for op in maps if count(op.kernel, Primitive.SQRT)]
    assert [count(op.kernel, Primitive.REDUCE_SUM) for op in norms] == sums
    # The last keeps its scale and shift; a residual needs the scale.
    assert [len(op.inputs) for op in norms] == [1 if norm_first else 2] * (len(sums) - 1) + [3]


def test_a_stream_that_is_an_output_keeps_its_mean():
    g = Graph()
    x = g.Add(dense(g, g.input(1, 8, 16), 16, 16), 3.0)
    y = g.Add(x, dense(g, norm(g, x, 16), 16, 16))
    optimized(g.model(y, norm(g, y, 16)), {"x": noise(1, 8, 16)})


def score_types(module):
    maps = (op for op in module.walk() if isinstance(op, nn.MapOp))
    powers = (op for op in maps if count(op.kernel, Primitive.LOOKUP))
    return [nn.Tensor.of(op.inputs[0]).dtype for op in powers]


@pytest.mark.parametrize(
    ("heat", "slope", "dtype"), [(1, 0, DType.I8), (6, 0, DType.F16), (1, 0.1, DType.I8)]
)
def test_scores_are_int8_if_their_peaks_lie_close(heat, slope, dtype):
    g, distances = Graph(), np.abs(np.arange(40) - np.arange(40)[:, None])
    bias = g.constant(np.float32(-slope * distances)) if slope else None
    model = g.model(attention(g, g.input(1, 40, 64), 40, 2, 32, bias, heat=heat))
    samples = noise(9, 40, 64)
    module, feeds = quantize_model(model, samples[:8]), {"x": samples[8:]}
    assert score_types(module) == [dtype]
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > (28 if heat == 1 else 20)


@pytest.mark.parametrize(("heat", "dtype"), [(1, DType.I8), (3.5, DType.F16)])
@pytest.mark.parametrize("hidden", [-1e4, -1e9, LOWEST])
def test_masked_rows_stay_as_in_float32(hidden, heat, dtype):
    """Padding on the left hides all keys from the first queries."""
    g = Graph()
    x, mask = g.input(1, 40, 64), g.input(1, 1, 40, 40)
    model = g.model(attention(g, x, 40, 2, 32, mask, heat=heat))
    visible = np.tri(40, dtype=bool) & (np.arange(40) >= np.arange(8).reshape(8, 1, 1, 1) * 3)
    samples = {"x": noise(8, 40, 64), "x1": np.where(visible, 0, hidden).astype(np.float32)}
    module = quantize_model(model, samples)
    assert score_types(module) == [dtype]
    feeds = {name: values[7:] for name, values in samples.items()}
    (expected,), (found,) = reference(model, feeds).values(), interpret(module, feeds).values()
    for rows in (slice(21), slice(21, None)):
        assert sqnr_db(expected[:, rows], found[:, rows]) > 24


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("hidden", "heads", "precision", "is_given"),
    [
        (LOWEST, 2, "int8", True),
        (-np.inf, 2, "int8", True),
        (-np.inf, 2, "fp16", True),
        (-np.inf, 1, "int8", True),
        (-np.inf, 2, "int8", False),
    ],
)
def test_pytorchs_safe_attention_runs_without_the_host(hidden, heads, precision, is_given):
    """A row of minus infinity gives zeros, and one of a finite mask the mean of the values."""
    visible = np.tri(12, dtype=bool) & (np.arange(12) >= np.arange(4).reshape(4, 1, 1, 1) * 2)
    g, masks = Graph(), np.where(visible, 0, hidden).astype(np.float32)
    x, mask = g.input(1, 12, 32), g.input(1, 1, 12, 12) if is_given else g.constant(masks[3:])
    model = g.model(attention(g, x, 12, heads, 32 // heads, mask, heat=1, safe=True))
    samples = {"x": noise(4, 12, 32)} | ({"x1": masks} if is_given else {})
    feeds = {name: values[3:] for name, values in samples.items()}
    (powers,) = (k for k in kernels(optimized(model, feeds), nn.MapOp) if count(k, Primitive.EXP))
    assert not count(powers, Primitive.REDUCE_SUM)
    calib = samples if precision == "int8" else None
    with npuc.Session(npuc.compile_model(model, calib, precision, no_host=True)) as session:
        (found,), (expected,) = session.run(None, feeds), reference(model, feeds).values()
    for rows in (slice(6), slice(6, None)):
        assert sqnr_db(expected[:, rows], found[:, rows]) > (24 if calib else 55)


def test_compare_does_not_blame_scores_that_have_no_weight():
    """Each token's own score is 20, and half of the rest are under zero, where INT8 ends."""
    g, samples = Graph(), noise(4, 40, 4)
    samples *= 20**0.5 / np.linalg.norm(samples, axis=-1, keepdims=True)
    x = g.input(1, 40, 4)
    scores = g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]), name="scores")
    model = g.model(g.MatMul(g.Softmax(scores, axis=-1), x))
    comparison = Comparison(prepare(model), npuc.compile_model(model, samples))
    comparison.add({"x": samples[:1]})
    (layer,) = (x for x in comparison.layers if "scores" in x.nodes and x.own.noise)
    assert (layer.encoding.dtype, layer.saturated) == (DType.I8, 0)
    assert layer.own.sqnr_db > 50  # steps of 0.09 on values of about 17


def test_windows_of_a_batch_are_each_a_sample_of_attention():
    g = Graph()
    x = g.Relu(g.Reshape(g.input(1, 64, 64), [4, 16, 64]))
    split = (g.Reshape(dense(g, x, 64, 64), [4, 16, 2, 32]) for _ in "qk")
    q, k = (
        g.Transpose(y, perm=p) for y, p in zip(split, ([0, 2, 1, 3], [0, 2, 3, 1]), strict=True)
    )
    model, samples = g.model(g.Reshape(g.MatMul(q, k), [1, 8, 16, 16])), noise(2, 64, 64)
    with npuc.Session(npuc.compile_model(model, precision="fp16", batch=2)) as session:
        (found,) = session.run(None, {"x": samples})
    assert sqnr_db(*reference(model, {"x": samples[1:]}).values(), found[1:]) > 55


@pytest.mark.parametrize("target", ["edge32", "micro8"])
def test_an_int8_encoder_only_moves_data_by_dma(target):
    model, samples = encoder(True, tokens=70, blocks=1), noise(4, 70, 64)
    module = quantize_model(model, samples, target=target)
    feeds = {"x": samples[:1]}
    (expected,) = interpret(module, feeds).values()
    assert sqnr_db(*reference(model, feeds).values(), expected) > 25
    loadable = npuc.compile_model(model, samples, target=target)
    with npuc.Session(loadable) as session:
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    layers = loadable.programs[0].header.layers
    assert {layer.kind for layer in layers} == {"conv", "matmul", "map", "softmax", "normalization"}
    assert {layer.dtype for layer in layers if layer.macs} == {DType.I8}


@pytest.mark.parametrize("zero_point", [-128, -127, 5])
def test_the_array_makes_up_for_a_first_factors_zero_point(zero_point):
    def network(g):
        a, b = g.input(1, 2, 9, 20), g.input(1, 2, 11, 20)
        kernel = nn.MatMul(multipliers=g.scales(11, 80), zero_points=(zero_point, 0))
        return g.add(kernel, [a, b], (1, 2, 9, 11))

    seen = Descent(module_of(network))
    a, b = (x.astype(np.int64) for x in seen.feeds.values())
    (kernel,) = kernels(module_of(network), nn.MatMulOp)
    exact = (a - zero_point) @ b.swapaxes(2, 3) * kernel.multipliers.astype(np.float64)
    np.testing.assert_array_equal(*seen.expected.values(), np.rint(exact).clip(-128, 127))


@pytest.mark.parametrize("target", ["edge32", "micro8", "edge32x2"])
@pytest.mark.parametrize(("samples", "depth"), [(1, 32), (2, 32), (1, 24)])
def test_heads_are_addressed_where_they_fill_beats(samples, depth, target):
    def network(g):
        def split(axes):  # an input itself would be rearranged by the host
            x = g.lookup(g.input(samples, 1, 61, 3 * depth))
            return g.transpose(g.reshape(x, samples, 61, 3, depth), axes)

        scores = g.matmul(split((0, 2, 1, 3)), split((0, 2, 1, 3)))
        merged = g.transpose(g.matmul(scores, split((0, 2, 3, 1))), (0, 2, 1, 3))
        return g.conv(g.reshape(merged, samples, 1, 61, shape(merged)[3] * 3), 16, k=1)

    seen = Descent(module_of(network, target), jitter=1)
    runs = {move.shape[-1] for move in seen.instructions(npu.Move)}
    assert not runs if depth == 32 else min(runs) >= depth


@pytest.mark.parametrize("target", ["edge32", "micro8"])
@pytest.mark.parametrize("shared", [(1, 1, 1), (2, 1, 1), (1, 3, 9), (2, 1, 9)])
def test_samples_heads_and_queries_can_share_a_residual(shared, target):
    def network(g):
        a, b, mask = g.input(2, 3, 9, 20), g.input(2, 3, 11, 20), g.input(*shared, 11)
        steps = WriteBack(residual=Rescale(0.5))
        kernel = nn.MatMul(multipliers=np.full(11, 2.0**-9, np.float32), write_back=steps)
        return g.add(kernel, [a, b, mask], (2, 3, 9, 11))

    seen = Descent(module_of(network, target))
    a, b, mask = (x.astype(np.int64) for x in seen.feeds.values())
    exact = a @ b.swapaxes(2, 3) / 512 + mask / 2
    np.testing.assert_array_equal(*seen.expected.values(), np.rint(exact).clip(-128, 127))


def test_one_projection_for_queries_keys_and_values_becomes_three():
    g = Graph()
    model = g.model(attention(g, g.input(1, 40, 64), 40, 2, 32, spelling="joined"))
    convs = kernels(optimized(model, {"x": noise(1, 40, 64)}), nn.ConvOp)
    assert sorted(len(conv.weights) for conv in convs) == [1, 64, 64, 64, 64]  # 1 sums the rows
