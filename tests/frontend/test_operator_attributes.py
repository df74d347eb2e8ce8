"""Each operator across its attributes, against onnxruntime."""

import itertools
import random

import numpy as np
import pytest
from import_checks import check, model_of, ops_of
from onnx_graphs import Graph

from npuc.dialects import nn

SEEDS = range(25)


def draw_window(r, rank):
    kernel = [r.randint(1, 4) for _ in range(rank)]
    window = {"kernel_shape": kernel, "strides": [r.randint(1, 3) for _ in kernel]}
    if (mode := r.choice(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"])) == "NOTSET":
        pads = [r.randrange(k) for k in kernel * 2]
        return window | {"pads": pads, "dilations": [r.randint(1, 2) for _ in kernel]}
    return window | {"auto_pad": mode}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolutions(op, seed):
    r, g = random.Random(seed), Graph(seed=seed)
    rank, groups, depth = r.randint(1, 2), r.randint(1, 3), r.randint(1, 3)
    width = r.choice([1, 2, 3, 17])
    window = draw_window(r, rank)
    x = g.input(r.randint(1, 2), groups * depth, *(r.randint(7, 11) for _ in range(rank)))
    channels = (groups * width, depth) if op == "Conv" else (groups * depth, width)
    if op == "ConvTranspose" and r.random() < 0.5:
        window["output_padding"] = [r.randrange(stride) for stride in window["strides"]]
    bias = g.weights(groups * width) if r.random() < 0.7 else None
    weights = g.weights(*channels, *window["kernel_shape"])
    check(g.model(getattr(g, op)(x, weights, bias, group=groups, **window)))


@pytest.mark.parametrize("size", [[7, 8], [8, 9], [9, 10], [10, 11]])
@pytest.mark.parametrize("mode", ["NOTSET", "SAME_UPPER", "SAME_LOWER"])
def test_conv_transpose_to_a_stated_shape(size, mode):
    attributes = {"strides": [2, 2], "output_shape": size, "auto_pad": mode}
    check(
        model_of((1, 2, 4, 5), lambda g, x: g.ConvTranspose(x, g.weights(2, 3, 3, 3), **attributes))
    )


@pytest.mark.parametrize("groups", [1, 2, 16])
def test_conv_transpose_by_a_large_stride_is_one_convolution(groups):
    def build(g, x):
        weights = g.weights(16, 32 // groups, 16, 16)
        return g.ConvTranspose(x, weights, strides=[8, 8], pads=[4] * 4, group=groups)

    module = check(model_of((1, 16, 3, 4), build))
    assert len(ops_of(module, nn.Conv)) == 1
    assert {len(op.kernel.pieces) for op in ops_of(module, nn.Move)} == {1}


def test_conv_transpose_multiplies_no_stuffed_zeros():
    def build(g, x):
        return g.ConvTranspose(x, g.weights(8, 5, 2, 2), strides=[2, 2])

    (conv,) = ops_of(check(model_of((1, 8, 6, 7), build)), nn.Conv)
    assert conv.kernel.weights.shape == (4 * 5, 1, 1, 8)
    assert conv.origin.macs == 6 * 7 * 8 * 5 * 2 * 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools(op, seed):
    r, g = random.Random(seed), Graph(19)
    rank = r.randint(1, 3)
    window = draw_window(r, rank) | {"ceil_mode": r.randint(0, 1)}
    if op == "AveragePool":
        window["count_include_pad"] = r.randint(0, 1)
    elif "auto_pad" in window:  # onnxruntime fails where the padding would be negative
        window["strides"] = list(map(min, window["kernel_shape"], window["strides"]))
    x = g.input(r.randint(1, 2), 3, *(r.randint(7, 10) for _ in range(rank)))
    check(g.model(getattr(g, op)(x, **window)))


@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 3, 4, 5), (1, 2, 3, 4, 5)])
def test_global_pools(shape):
    check(model_of(shape, lambda g, x: [g.GlobalAveragePool(x), g.GlobalMaxPool(x)]))


SHAPE_PAIRS = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((2, 4, 5), (5, 3)),
    ((4, 5), (2, 5, 3)),
    ((2, 4, 5), (1, 1, 5, 3)),
    ((2, 1, 4, 5), (3, 5, 6)),
    ((2, 3, 2, 4, 5), (5, 6)),
    ((2, 3, 2, 4, 5), (3, 1, 5, 6)),
]


@pytest.mark.parametrize("shapes", SHAPE_PAIRS, ids=str)
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_matmul(shapes, constant):
    g = Graph()
    factors = [g.weights(*s) if k == constant else g.input(*s) for k, s in enumerate(shapes)]
    module = check(g.model(g.MatMul(*factors)))
    products = np.matmul(*map(np.ones, shapes)).sum()
    assert sum(op.origin.macs for op in ops_of(module)) == products


@pytest.mark.parametrize("addend", [None, (), (3,), (1, 3), (4, 1), (4, 3)], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_gemm(addend, seed):
    r, g = random.Random(f"{addend}{seed}"), Graph()
    flips = {"transA": r.randint(0, 1), "transB": r.randint(0, 1)}
    gains = {"alpha": r.choice([1.0, -2.0]), "beta": r.choice([1.0, 0.5, 0.0])}
    a = g.input(*(4, 5)[:: -1 if flips["transA"] else 1])
    b = r.choice([g.input, g.weights])(*(5, 3)[:: -1 if flips["transB"] else 1])
    c = None if addend is None else r.choice([g.input, g.weights])(*addend)
    check(g.model(g.Gemm(a, b, c, **flips, **gains)))


@pytest.mark.parametrize("op", ["Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
@pytest.mark.parametrize("opset", [11, 18])
def test_reductions_over_any_axes(op, opset):
    def build(g, x):
        reduce = getattr(g, f"Reduce{op}")
        subsets = [list(s) for n in range(1, 5) for s in itertools.combinations([0, 1, -2, 3], n)]
        return [reduce(x)] + [
            reduce(x, axes, keepdims=k % 2) if opset == 18 else reduce(x, axes=axes, keepdims=k % 2)
            for k, axes in enumerate(subsets)
        ]

    check(model_of((2, 3, 4, 5), build, opset))


def test_a_spatial_mean_is_a_pool():
    module = check(model_of((1, 3, 4, 5), lambda g, x: g.ReduceMean(x, axes=[2, 3])))
    assert [op.kernel.window.kernel for op in ops_of(module, nn.Pool)] == [(4, 5)]


ACTIVATIONS = [
    *((op, {}) for op in ["Neg", "Abs", "Exp", "Reciprocal", "Erf", "Tanh", "Round", "Sigmoid"]),
    *((op, {}) for op in ["Relu", "HardSwish", "Mish", "Softplus", "Softsign", "Selu", "Gelu"]),
    *((op, {}) for op in ["Log", "Sqrt", "HardSigmoid", "Elu", "LeakyRelu", "Swish"]),
    *(("LeakyRelu", {"alpha": alpha}) for alpha in (-0.5, 0.0, 3.0)),
    ("HardSigmoid", {"alpha": 0.5, "beta": 0.6}),
    ("Elu", {"alpha": 2.0}),
    ("Celu", {"alpha": 2.0}),
    ("Swish", {"alpha": 0.5}),
    ("Gelu", {"approximate": "tanh"}),
]


@pytest.mark.parametrize(("op", "attributes"), ACTIVATIONS, ids=str)
def test_activations(op, attributes):
    x = np.float32([-200, -30, *np.linspace(-6, 6, 40), 30, 80])
    model = model_of(x.shape, lambda g, x: getattr(g, op)(x, **attributes), 24)
    assert len(ops_of(check(model, feeds={"x": x}))) == 1


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Min", "Max", "Sum", "Mean"])
@pytest.mark.parametrize("other", [(), (5,), (3, 1, 1), (2, 1, 3, 1, 5), (1, 1, 1, 1, 1)], ids=str)
def test_broadcasting(op, other):
    g = Graph()
    x, y, c = g.input(1, 3, 4, 1), g.input(*other), g.weights(*other)
    check(g.model(*(getattr(g, op)(*pair) for pair in [(x, y), (y, x), (x, c), (c, x), (y, y)])))


def test_powers_and_slopes():
    def build(g, x):
        exponents = [2.0, 3.0, -1.0, 0.5, 1.7, 0.0, np.int64(4), [1.0, 2.0, 3.0, 0.5]]
        slopes = [g.weights(3, 1), g.weights(4), 0.25]
        return [g.Pow(2.0, x), *(g.Pow(x, e) for e in exponents), *(g.PRelu(x, s) for s in slopes)]

    check(model_of((2, 3, 4), build))


def test_a_constant_condition():
    def build(g, x):
        mask, other = np.tri(3, 5, dtype=bool), g.Exp(x)
        fills = (-np.inf, np.inf, g.weights(2, 1, 5), other)
        return [g.Where(mask, *pair) for fill in fills for pair in ((x, fill), (fill, x))]

    check(model_of((2, 3, 5), build))


@pytest.mark.parametrize(
    ("equation", "shapes", "host"),
    [
        ("bhts, bhsd -> bthd", [(2, 3, 4, 5), (2, 3, 5, 6)], []),
        ("bqc,bchw->bqhw", [(1, 3, 4), (1, 4, 5, 6)], []),
        ("...ij,jk", [(2, 3, 4, 5), (5, 6)], []),
        ("...c,...c->...", [(2, 3, 4), (2, 3, 4)], []),
        ("j,i", [(3,), (4,)], []),
        ("abc,cbd", [(2, 3, 4), (4, 3, 5)], []),
        ("ij,jk->i", [(2, 3), (3, 4)], ["Einsum"]),
        ("ii,ik->k", [(3, 3), (3, 4)], ["Einsum"]),
        ("bij,bjk->bik", [(1, 2, 3), (5, 3, 4)], ["Einsum"]),
    ],
)
def test_einsum(equation, shapes, host):
    g = Graph()
    a, b = (g.input(*shape) for shape in shapes)
    seconds = (b, g.weights(*shapes[1]))
    check(g.model(*(g.Einsum(a, x, equation=equation) for x in seconds)), host=host * 2)


def test_clip():
    bounds = [(), (-0.5,), (None, 0.25), (-0.5, 0.25), (0.5, -0.5)]
    check(model_of((40,), lambda g, x: [g.Clip(x, *pair) for pair in bounds]))
    check(model_of((40,), lambda g, x: [g.Clip(x, min=0.0), g.Clip(x, min=-0.5, max=0.0)], 7))


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_on_any_axis(opset):
    def build(g, x):
        axes = [{}, *({"axis": axis} for axis in range(-1, 4))]
        return [op(g.Mul(x, 100.0), **axis) for op in (g.Softmax, g.LogSoftmax) for axis in axes]

    check(model_of((2, 3, 4, 5), build, opset))


@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 5), (1, 6, 4, 5), (2, 6, 2, 3, 4)], ids=str)
def test_normalizations(shape):
    def build(g, x):
        terms = g.weights(6), g.weights(6)
        results = [g.BatchNormalization(x, *terms, g.weights(6), np.linspace(0, 2, 6), epsilon=0.1)]
        for axis in range(1, len(shape)):
            gain, shift = g.weights(*shape[axis:]), g.weights(*shape[axis:])
            results += g.LayerNormalization(x, gain, shift, axis=axis, outputs=3)
            results += [g.LayerNormalization(x, gain, axis=axis, epsilon=0.5)]
            results += [g.RMSNormalization(x, gain, axis=axis), g.LpNormalization(x, axis=axis)]
        if len(shape) > 2:
            results += [g.InstanceNormalization(x, *terms, epsilon=0.01)]
            results += [g.GroupNormalization(x, *terms, num_groups=2)]
        if len(shape) == 4:
            results += [g.LRN(x, size=3), g.LRN(x, size=5, alpha=2.0, beta=0.6, bias=1.5)]
        return results

    check(model_of(shape, build, 23), tolerance=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_slice(seed):
    r = random.Random(seed)
    axes = r.sample([0, 1, -1], r.randint(1, 3))
    steps = [r.choice([1, 2, 5, -1, -3]) for _ in axes]
    starts = [r.choice([0, 1, -5, -99] if step > 0 else [-1, 4, 99]) for step in steps]
    ends = [r.choice([-1, 5, 2**63 - 1] if step > 0 else [0, -5, -(2**63)]) for step in steps]
    check(model_of((6, 7, 8), lambda g, x: g.Slice(x, starts, ends, axes, steps)))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(mode):
    def build(g, x):
        return [
            g.Pad(x, [0, 1, 2, 1, 0, 3], mode=mode),
            g.Pad(x, [2, 1, 0, 2], 1.5, [-1, 1], mode=mode),
            g.Pad(x, [0, -1, 2, 0, 1, -1], mode=mode),
        ]

    check(model_of((2, 5, 6), build, 19))


def test_attributes_of_old_opsets():
    def build(g, x):
        return [
            g.Pad(x, pads=[0, 0, 1, 2, 0, 1, 0, 1], value=-1.0),
            g.Slice(x, starts=[1, -3], ends=[99, -1], axes=[1, 3]),
            *g.Split(x, axis=1, split=[1, 3], outputs=2),
            g.Squeeze(g.Unsqueeze(x, axes=[1, 5]), axes=[0]),
            g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5]),
            g.Upsample(x, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"),
            g.Dropout(x, ratio=0.3),
            g.BatchNormalization(x, *[g.constant(g.rng.random((4, 5, 6)))] * 4, spatial=0),
        ]

    check(model_of((1, 4, 5, 6), build, 7))
    scales = [1.0, 1.0, 0.6, 2.5]
    check(model_of((1, 2, 7, 4), lambda g, x: g.Resize(x, scales), 10))
    check(model_of((1, 2, 7, 4), lambda g, x: g.Resize(x, scales, mode="linear"), 10))


def test_rearrangements():
    def build(g, x):
        return [
            *(g.Transpose(x, perm=list(perm)) for perm in itertools.permutations(range(4))),
            *(g.Flatten(x, axis=axis) for axis in (0, 2, -1, 4)),
            *(g.Gather(x, at, axis=1) for at in (3, [-1, 0, 0, 5, 4], [[1, 2], [7, 2]])),
            *g.Split(x, axis=1, num_outputs=3, outputs=3),
            *g.Split(x, [1, 5], axis=-1, outputs=2),
            g.Transpose(x),
            g.Reshape(x, [0, -1, 3]),
            g.Concat(x, g.weights(2, 8, 1, 6), x, np.zeros((2, 8, 0, 6)), axis=-2),
            g.Expand(g.Unsqueeze(x, [2]), [3, 1, 1, 2, 1, 1]),
            g.Tile(x, [1, 2, 1, 3]),
        ]

    check(model_of((2, 8, 4, 6), build, 18))


@pytest.mark.parametrize("channels", [1, 2, 16])
@pytest.mark.parametrize("size", [1, 3])
def test_blocks(channels, size):
    def build(g, x):
        deep = g.SpaceToDepth(x, blocksize=size)
        return [deep, *(g.DepthToSpace(deep, blocksize=size, mode=m) for m in ("DCR", "CRD"))]

    check(model_of((2, channels, 6, 9), build))


@pytest.mark.parametrize("scales", [(1, 1, 2, 2), (1, 4, 3, 1)])
def test_a_small_whole_magnification_runs_on_the_array(scales):
    def build(g, x):
        return g.Resize(x, None, np.float32(scales), mode="linear")

    module = check(model_of((1, 32, 5, 32), build))
    assert [op.kernel.is_depthwise for op in ops_of(module, nn.Conv)] == [True] * np.prod(scales)
    assert not ops_of(module, nn.Map)


@pytest.mark.parametrize("sizes", [(2, 3, 33, 49), (2, 40, 31, 7)])
def test_a_large_magnification_is_two_matrix_products(sizes):
    def build(g, x):
        corners = {"coordinate_transformation_mode": "align_corners"}
        return g.Resize(x, None, None, sizes, mode="linear", **corners)

    module = check(model_of((2, 3, 5, 7), build))
    assert len(ops_of(module, nn.MatMul)) == 2 and not ops_of(module, nn.Map)


COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("coordinates", [*COORDINATES, "half_pixel_symmetric"])
@pytest.mark.parametrize(
    "mode", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
)
def test_resize(coordinates, mode):
    attributes = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
    attributes["coordinate_transformation_mode"] = coordinates

    def build(g, x):
        scales = [(2, 2), (3, 4), (1, 2), (0.5, 0.5), (0.6, 1.7), (2.5, 1), (1, 1), (8, 8)]
        sizes = [(9, 13), (1, 1), (3, 20), (6, 7), (12, 14)]
        fitted = {"axes": [3, 2], "keep_aspect_ratio_policy": "not_larger"}
        return [
            *(g.Resize(x, None, np.float32([1, 1, *pair]), **attributes) for pair in scales),
            *(g.Resize(x, None, None, [2, 3, *pair], **attributes) for pair in sizes),
            g.Resize(x, None, np.float32([1, 2, 2, 1]), **attributes),
            g.Resize(x, None, None, [20, 9], **fitted, **attributes),
        ]

    check(model_of((2, 3, 6, 7), build, 19))


def test_an_identity_resize_vanishes():
    model = model_of((1, 2, 3, 4), lambda g, x: g.Resize(g.Relu(x), None, [1.0] * 4, mode="linear"))
    assert len(ops_of(check(model))) == 1
