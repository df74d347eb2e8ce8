"""Each TFLite operator, with its options, against LiteRT's reference kernels."""

from itertools import product

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from import_checks import assert_same, host_nodes
from tflite_files import ACTIVATIONS, SAME, VALID, Case, Input, litert

from npuc.compiler.driver import quantize_model
from npuc.frontend import import_model
from npuc.frontend.tflite.spelling import BUILTINS
from npuc.simulator.interpreter import interpret

RNG = np.random.default_rng(0)
NONE, RELU, RELU6, RELU1 = (
    getattr(ACTIVATIONS, name) for name in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
)
CASES = []  # with the 8-bit types that LiteRT has a kernel for, and whether it may use the host
I8, BOTH = [np.int8], [np.int8, np.uint8]


def w(*shape):
    return np.asarray(RNG.normal(size=shape), np.float32)


def x(*shape):
    return Input(3 * w(*shape))


def positive(*shape):
    return Input(RNG.uniform(0.5, 4, shape).astype(np.float32))


def whole(*shape, low=-9, high=9):
    return Input(RNG.integers(low, high, shape, np.int32))


def truth(*shape):
    return Input(w(*shape) > 0)


def case(code, operands, table="", types=(), host=False, results=(np.float32,), **options):
    shares_grid = options.pop("shares_grid", False)
    table = table and f"{table}Options"
    CASES.append((Case(code, operands, table, options, results, shares_grid), types, host))


def move(code, operands, table="", types=I8, count=1, **options):
    case(code, operands, table, types, results=[np.float32] * count, shares_grid=True, **options)


def window(padding, strides, activation=NONE, dilations=None):
    options = {"Padding": padding, "FusedActivationFunction": activation}
    options["StrideH"], options["StrideW"] = strides
    if dilations:
        options["DilationHFactor"], options["DilationWFactor"] = dilations
    return options


for sliding in [
    window(SAME, (1, 1), RELU),
    window(SAME, (2, 3), RELU6),
    window(VALID, (2, 1), RELU1),
    window(SAME, (1, 1), NONE, (2, 3)),
    window(VALID, (1, 2), RELU, (3, 1)),
    window(SAME, (2, 2), NONE, (2, 2)),
]:
    case("CONV_2D", [x(2, 8, 7, 3), w(4, 3, 2, 3), w(4)], "Conv2D", BOTH, **sliding)
    for times in (1, 2):
        operands = [x(1, 8, 7, 3), w(1, 3, 2, 3 * times), w(3 * times)]
        case(
            "DEPTHWISE_CONV_2D", operands, "DepthwiseConv2D", BOTH, DepthMultiplier=times, **sliding
        )
case("CONV_2D", [x(1, 5, 5, 6), w(4, 3, 3, 3), w(4)], "Conv2D", I8, **window(SAME, (1, 1)))
case("CONV_2D", [x(1, 6, 6, 2), w(4, 1, 1, 2), w(4)], "Conv2D", I8, **window(SAME, (2, 2)))
case("CONV_2D", [x(1, 5, 5, 3), x(4, 3, 3, 3), w(4)], "Conv2D", host=True, **window(SAME, (2, 1)))
operands = [x(1, 4, 5, 6, 2), w(2, 3, 2, 2, 3), w(3)]
case("CONV_3D", operands, "Conv3D", host=True, StrideD=2, **window(SAME, (1, 2), RELU, (2, 1)))
for taps, size, sliding in [
    (3, (8, 6), window(SAME, (2, 2), RELU)),
    (3, (7, 5), window(SAME, (2, 2))),
    (4, (8, 3), window(SAME, (2, 1), RELU6)),
    (3, (9, 9), window(VALID, (2, 3))),
    (3, (10, 8), window(VALID, (2, 2))),
    (2, (12, 9), window(SAME, (3, 3))),
]:
    operands = [[1, *size, 5], w(5, taps, taps, 2), x(1, 4, 3, 2), *[w(5)] * (taps == 3)]
    case("TRANSPOSE_CONV", operands, "TransposeConv", I8, **sliding)
for bias, activation, keeps in [(w(5), RELU, False), (None, NONE, True), (w(5), RELU6, True)]:
    options = {"FusedActivationFunction": activation, "KeepNumDims": keeps}
    case("FULLY_CONNECTED", [x(2, 3, 8), w(5, 8), bias], "FullyConnected", I8, **options)
case("FULLY_CONNECTED", [x(1, 2, 2, 3), w(5, 12), w(5)], "FullyConnected", BOTH)
case("FULLY_CONNECTED", [x(2, 8), x(5, 8), None], "FullyConnected")
for left, right in product((False, True), repeat=2):
    operands = [x(2, 3, *(4, 5)[:: 1 - 2 * left]), x(3, *(5, 6)[:: 1 - 2 * right])]
    case("BATCH_MATMUL", operands, "BatchMatMul", I8, AdjX=left, AdjY=right)
case("BATCH_MATMUL", [x(2, 4, 5), w(6, 5)], "BatchMatMul", I8, AdjY=True)
for code in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
    for sliding in (window(SAME, (2, 2)), window(VALID, (1, 2), RELU6), window(SAME, (1, 3), RELU)):
        types = BOTH * (code != "L2_POOL_2D")
        move(code, [x(1, 8, 7, 3)], "Pool2D", types, FilterHeight=3, FilterWidth=2, **sliding)
options = {"Radius": 2, "Bias": 1.5, "Alpha": 0.1, "Beta": 0.6}
case("LOCAL_RESPONSE_NORMALIZATION", [x(1, 3, 3, 8)], "LocalResponseNormalization", **options)
for size, (corners, centres) in product(([8, 10], [3, 14], [1, 7]), [(0, 0), (1, 0), (0, 1)]):
    options = {"AlignCorners": corners, "HalfPixelCenters": centres}
    move("RESIZE_BILINEAR", [x(1, 4, 5, 3), size], "ResizeBilinear", [np.uint8], **options)
    move("RESIZE_NEAREST_NEIGHBOR", [x(1, 4, 6, 3), size], "ResizeNearestNeighbor", **options)

for code, activation in product(("ADD", "SUB", "MUL", "DIV"), (NONE, RELU6)):
    for other in (positive(1, 3, 4, 5), positive(5).values, positive(3, 1, 1)):
        types = BOTH * (code != "DIV")
        case(code, [x(1, 3, 4, 5), other], code.title(), types, FusedActivationFunction=activation)
for code in ("MAXIMUM", "MINIMUM"):
    move(code, [x(2, 9), x(9)])
for code in ("ABS", "HARD_SWISH", "LOGISTIC", "TANH", "ELU", "LOG_SOFTMAX", "L2_NORMALIZATION"):
    case(code, [x(4, 9)], "L2Norm" * code.startswith("L2"), I8 * (code != "ELU"))
for code in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"):
    case(code, [x(4, 9)], types=BOTH)
for code in ("EXP", "LOG", "SQRT", "RSQRT"):
    case(code, [positive(4, 9)], types=I8 * (code == "EXP"))
for code in ("NEG", "ROUND", "SQUARE"):
    case(code, [x(4, 9)])
for code in ("SIN", "COS", "FLOOR", "CEIL", "SIGN"):
    case(code, [x(4, 9)], host=True)
case("L2_NORMALIZATION", [Input(np.zeros((1, 4), np.float32))], "L2Norm")
case("LEAKY_RELU", [x(4, 9)], "LeakyRelu", BOTH, Alpha=0.3)
case("PRELU", [x(1, 3, 4, 5), w(1, 1, 5)], types=BOTH)
case("POW", [positive(4, 9), w(9)])
case("SQUARED_DIFFERENCE", [x(4, 9), x(4, 1)], types=I8)
case("ADD_N", [x(4, 9), x(4, 9), x(4, 9)])
case("FAKE_QUANT", [x(4, 9)], "FakeQuant", Min=-2.3, Max=4, NumBits=5)
for flag in (False, True):
    case("GELU", [x(4, 9)], "Gelu", I8, Approximate=flag)
    case("SOFTMAX", [x(2, 3, 9)], "Softmax", BOTH, Beta=0.5 if flag else 1)
    case("CUMSUM", [x(4, 9), 1], "Cumsum", host=True, Exclusive=flag, Reverse=not flag)
for code in ("FLOOR_DIV", "FLOOR_MOD"):
    case(code, [x(4, 9), x(9)], host=True)
    case(code, [whole(4, 3), [2, -3, 5]], host=True, results=[np.int32])
for code in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    operands = [Input(w(4, 9).round()), Input(w(9).round())]
    case(code, operands, host=True, results=[np.bool])
for code in ("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"):
    case(code, [truth(9), truth(9)][: 2 - ("NOT" in code)], host=True, results=[np.bool])
case("SELECT", [truth(4), x(4, 4), x(4, 4)], host=True)
case("SELECT_V2", [truth(4), x(4, 4), x(4, 1)], host=True)
case("SELECT_V2", [w(4, 4) > 0, x(4, 4), w()])
case("CAST", [whole(4, 9)])
case("CAST", [x(4, 9)], host=True, results=[np.int32])

for code, (axes, keeps) in product(
    ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), [([1, 2], 0), ([2, 1], 1), (-1, 1), ([0, 3, 3], 0)]
):
    shares_grid = code.startswith("REDUCE")
    case(code, [x(2, 3, 4, 5), axes], "Reducer", I8, KeepDims=keeps, shares_grid=shares_grid)
case("REDUCE_PROD", [x(4, 3), [1]], "Reducer", host=True)
for code in ("REDUCE_ANY", "REDUCE_ALL"):
    case(code, [truth(9, 2), [1]], "Reducer", host=True, results=[np.bool])
case("ARG_MAX", [x(2, 3, 4), 1], "ArgMax", BOTH, host=True, results=[np.int32], OutputType=2)
case("ARG_MIN", [x(2, 3, 4), [-1]], "ArgMin", I8, host=True, results=[np.int64], OutputType=4)
case("TOPK_V2", [x(2, 9), 3], host=True, results=[np.float32, np.int32])
for axis in (-1, 1):
    case("ONE_HOT", [whole(2, 3, low=-1, high=5), 4, w(), w()], "OneHot", host=True, Axis=axis)

move("RESHAPE", [x(2, 3, 4), [4, -1]], types=BOTH)
move("RESHAPE", [x(2, 3, 4)], "Reshape", NewShape=[-1, 2, 2])
move("SQUEEZE", [x(1, 3, 1, 4)], "Squeeze")
move("SQUEEZE", [x(1, 3, 1, 4)], "Squeeze", SqueezeDims=[-2])
move("EXPAND_DIMS", [x(3, 4), -1])
move("TRANSPOSE", [x(2, 3, 4, 5), [1, 3, 0, 2]])
move("CONCATENATION", [x(1, 3, 4), w(1, 3, 2), x(1, 3, 1)], "Concatenation", Axis=-1)
case("CONCATENATION", [x(1, 3, 4), positive(1, 2, 4)], "Concatenation", [np.uint8], Axis=1)
move("PACK", [x(3, 4), x(3, 4)], "Pack", ValuesCount=2, Axis=-2)
move("UNPACK", [x(3, 2, 4)], "Unpack", count=2, Num=2, Axis=1)
move("SPLIT", [-1, x(2, 6)], "Split", count=3, NumSplits=3)
move("SPLIT_V", [x(2, 9), [2, -1, 3], 1], "SplitV", count=3, NumSplits=3)
move("SLICE", [x(2, 5, 6), [0, 1, 2], [-1, 3, -1]])
move("REVERSE_V2", [x(2, 5, 6), [1]])
for begin, end, steps, masks in [
    ([0, 1, -5], [2, 9, -1], [1, 2, 3], {}),
    ([1, 1, 4], [1, 3, 0], [1, 1, -2], {"BeginMask": 3, "EndMask": 5}),
    ([1, -2], [2, 0], [1, 1], {"ShrinkAxisMask": 3}),
    ([0, 0, 1], [0, 0, 4], [1, 1, 1], {"NewAxisMask": 1, "EllipsisMask": 2}),
    ([0, 4, 5], [2, -9, 1], [1, -1, -1], {}),
    ([0, 1, 2], [2, 3, 3], [1, 1, 1], {"Offset": True}),
]:
    move("STRIDED_SLICE", [x(2, 5, 6), begin, end, steps], "StridedSlice", **masks)
PADS = [[0, 0], [1, 2], [2, 0], [0, 1]]
move("PAD", [x(1, 3, 4, 2), PADS], types=BOTH)
move("PADV2", [x(1, 3, 4, 2), PADS, w()])
for mode in (0, 1):
    move("MIRROR_PAD", [x(1, 3, 4, 2), PADS], "MirrorPad", Mode=mode)
move("DEPTH_TO_SPACE", [x(1, 2, 3, 8)], "DepthToSpace", BlockSize=2)
move("SPACE_TO_DEPTH", [x(1, 4, 6, 3)], "SpaceToDepth", BlockSize=2)
move("SPACE_TO_BATCH_ND", [x(2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]]])
move("BATCH_TO_SPACE_ND", [x(12, 3, 2, 3), [2, 3], [[1, 0], [0, 2]]])
move("SPACE_TO_BATCH_ND", [x(1, 5, 3), [2], [[0, 1]]])
move("GATHER", [x(2, 5, 3), [[4, 0], [1, 1]]], "Gather", Axis=1)
move("GATHER", [w(9, 4), whole(1, 5, low=0)], "Gather", host=True)
move("GATHER", [x(2, 9, 3), whole(2, 4, low=0)], "Gather", host=True, Axis=1, BatchDims=1)
move("GATHER_ND", [x(9, 9, 3), whole(4, 2, low=0)], host=True)
case("EMBEDDING_LOOKUP", [whole(5, low=0), w(9, 4)], host=True)
move("TILE", [x(2, 3), [2, 3]])
move("BROADCAST_TO", [x(3, 1), [2, 3, 4]])
case("FILL", [[2, 3], x()])
case("ZEROS_LIKE", [x(2, 3)])
case("SHAPE", [x(2, 3)], "Shape", results=[np.int32], OutType=2)
case("RANK", [x(2, 3)], results=[np.int32])
case("RANGE", [9, 2, -3], results=[np.int32])
case("BROADCAST_ARGS", [[3, 1], [2, 1, 4]], results=[np.int32])


def test_every_operator_has_a_case():
    elsewhere = {"QUANTIZE", "DEQUANTIZE", "DENSIFY"}
    assert set(BUILTINS) == {case.code for case, _, _ in CASES} | elsewhere


@pytest.mark.parametrize(("case", "host"), [pytest.param(c, h, id=c.code) for c, _, h in CASES])
def test_in_float32(case, host, tmp_path):
    data, feeds = case.file()
    (path := tmp_path / "model.tflite").write_bytes(data)
    module = import_model(path)
    assert host or not host_nodes(module)
    kernels = OpResolverType.BUILTIN_REF
    if case.code == "LOCAL_RESPONSE_NORMALIZATION":  # the reference leaves out the last neighbour
        kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    assert_same(interpret(module, feeds), litert(data, feeds, kernels))


@pytest.mark.parametrize(
    ("case", "dtype", "host"),
    [pytest.param(c, t, h, id=f"{c.code}-{t.__name__}") for c, types, h in CASES for t in types],
)
def test_in_8_bits(case, dtype, host, tmp_path):
    """LiteRT rounds ties away from zero, and rounds twice when it rescales."""
    data, feeds = case.file(dtype)
    (path := tmp_path / "model.tflite").write_bytes(data)
    module = quantize_model(path, no_host=not host)
    actual, expected = interpret(module, feeds), litert(data, feeds)
    only_moves = case.shares_grid and case.code not in ("AVERAGE_POOL_2D", "RESIZE_BILINEAR")
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, values.dtype)
        assert np.abs(actual[name].astype(int) - values).max() <= (0 if only_moves else 1)
