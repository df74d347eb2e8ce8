"""Pre-quantized forms keep their own scales, integer weights and rounding points."""

import numpy as np
import pytest
from import_checks import check, model_of, ops_of
from onnx_graphs import Graph

from npuc.dialects import nn
from npuc.dialects.module import segments

MICROSOFT = {"domain": "com.microsoft"}
EIGHT_BITS = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


def source_precision(module):
    return module.attributes["nn.source_precision"].data


def grid(scale, zero, dtype):
    """A scale, and a zero point given as INT8."""
    return np.float32(scale), (np.asarray(zero) + 128 * (dtype is np.uint8)).astype(dtype)


def codes(g, *shape, dtype=np.int8):
    return g.rng.integers(0, 256, shape).astype(dtype)


def narrow_weights(g, *shape):
    """7 bits: without VNNI, onnxruntime's uint8 x int8 kernels saturate pairs of products."""
    return codes(g, *shape) // 2


@EIGHT_BITS
def test_a_rounding_point_is_one_map_on_its_grid(dtype):
    module = check(model_of((300,), lambda g, x: g.rounded(x, *grid(2**-8, -5, dtype), dtype)))
    (op,) = ops_of(module)
    assert op.tensor.quantization == nn.Quantization(2**-8, -5)
    assert op.origin == nn.Origin(("quantizelinear0", "dequantizelinear1"), "t1")
    assert source_precision(module) == "quantized"


@EIGHT_BITS
def test_codes_pass_through_rearrangements(dtype):
    def build(g, x):
        own = grid(0.03, 7, dtype)
        pooled = g.MaxPool(g.Transpose(x, perm=[0, 3, 1, 2]), kernel_shape=[2, 2])
        padded = g.Pad(pooled, [0, 0, 1, 0, 0, 0, 0, 1], dtype(3))
        other = g.QuantizeLinear(g.DequantizeLinear(padded, *own), *grid(0.07, -20, dtype))
        joined = g.Concat(padded, other, codes(g, 1, 1, 5, 6, dtype=dtype), axis=1)
        return [joined, g.DequantizeLinear(joined, *grid(0.5, 1, dtype)), g.Cast(x, to=1)]

    (segment,) = segments(check(model_of((1, 5, 6, 3), build, dtype=dtype)))
    assert nn.Tensor.of(segment.args[0]).quantization == nn.Quantization(np.float32(0.03), 7)


@EIGHT_BITS
def test_activations_with_a_scale_for_each_channel(dtype):
    def build(g, x):
        own = grid([0.01, 0.002, 0.3], [0, 100, -7], dtype)
        y = g.QuantizeLinear(x, *own, axis=-2)
        return [y, g.DequantizeLinear(y, *own, axis=1)]

    check(model_of((2, 3, 20), build))


@EIGHT_BITS
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MatMul"])
def test_weights_keep_their_integers(op, dtype):
    g = Graph()
    stored, scales = codes(g, 3, 3, 1, 1, dtype=dtype), np.float32([0.01, 0.002, 0.03])
    zeros = grid(1, [0, 90, -4], dtype)[1]
    weights = g.DequantizeLinear(stored, scales, zeros, axis=0)
    if op != "Conv":
        weights = g.Transpose(weights, perm=[1, 0, 2, 3])
    rest = [g.Reshape(weights, [3, 3])] if op == "MatMul" else [weights, g.weights(3)]
    module = check(g.model(getattr(g, op)(g.input(1, 3, 4, 3), *rest)))
    (conv,) = ops_of(module, nn.Conv)
    centred = stored.reshape(3, 3).astype(int) - zeros[:, None]
    assert np.array_equal(conv.kernel.weights.reshape(3, 3), centred)
    assert np.array_equal(conv.kernel.multipliers, scales)
    assert source_precision(module) == "float32"


def test_weights_quantized_along_their_depth_are_plain_floats():
    def build(g, x):
        scales = g.rng.random((2, 5), np.float32)
        return g.MatMul(x, g.DequantizeLinear(codes(g, 8, 5), scales, axis=0, block_size=4))

    (conv,) = ops_of(check(model_of((2, 8), build, 21), tolerance=1e-4), nn.Conv)
    assert conv.kernel.multipliers is None


@EIGHT_BITS
def test_qlinear_operators(dtype):
    a, b, y = grid(0.02, 3, dtype), grid(0.031, -9, dtype), grid(0.047, 11, dtype)
    per_channel = np.float32([0.0011, 0.0007, 0.002, 0.0013]), np.zeros(4, np.int8)

    def build(g, x):
        bias, other = np.int32([900, -4000, 0, 77]), codes(g, 1, 4, 5, 5, dtype=dtype)
        pooling = {"kernel_shape": [3, 3], "pads": [1] * 4, **MICROSOFT}
        rows = g.Flatten(x, axis=3)
        return [
            g.QLinearConv(
                x, *a, narrow_weights(g, 4, 4, 3, 3), *per_channel, *y, bias, pads=[1] * 4
            ),
            g.QLinearMatMul(x, *a, narrow_weights(g, 5, 4), *per_channel, *y),
            g.QLinearMatMul(x, *a, x, *b, *grid(0.2, 0, dtype)),
            g.QGemm(
                rows, *a, narrow_weights(g, 4, 5), *per_channel, bias, *y, transB=1, **MICROSOFT
            ),
            g.QLinearAdd(x, *a, other, *b, *y, **MICROSOFT),
            g.QLinearMul(x, *a, x, *b, *y, **MICROSOFT),
            g.QLinearSigmoid(x, *a, *grid(1 / 256, -128, dtype), **MICROSOFT),
            g.QLinearLeakyRelu(x, *a, *y, alpha=0.2, **MICROSOFT),
            g.QLinearSoftmax(x, *a, *grid(1 / 256, -128, dtype), axis=1, opset=13, **MICROSOFT),
            g.QLinearGlobalAveragePool(x, *a, *b, channels_last=1, **MICROSOFT),
            g.QLinearAveragePool(x, *a, *b, **pooling),
            g.QLinearConcat(*y, x, *a, other, *b, axis=1, **MICROSOFT),
        ]

    assert source_precision(check(model_of((1, 4, 5, 5), build, dtype=dtype))) == "quantized"


def test_wider_codes_go_to_the_host():
    model = model_of((9,), lambda g, x: g.Relu(g.rounded(x, 1e-4, 0, np.int16)), 21)
    check(model, host=["QuantizeLinear", "DequantizeLinear"])


def test_a_float16_model_is_float32_in_nn():
    model = model_of((9,), lambda g, x: g.Mul(g.Relu(x), np.float16(3)), dtype=np.float16)
    module = check(model, tolerance=1e-3)
    assert source_precision(module) == "float16"
    assert {op.tensor.dtype for op in ops_of(module)} == {"f32"}
