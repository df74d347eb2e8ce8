"""Constants that are sparse or of narrow types, and need folding."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest
from import_checks import assert_same, check, host_nodes, model_of
from onnx import TensorProto, helper, numpy_helper
from onnx_graphs import random_feeds, reference, sqnr_db

import npuc
from npuc import Error
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret

BF16, FLOAT8, INT4 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4
WHOLE = np.array([[1, 0, 3], [0, 6, 2]], np.float32)  # exact in every type here


def assert_folds_to(expected, build, change=lambda model: None):
    expected = np.asarray(expected, np.float32)
    model = model_of(expected.shape, lambda g, x: g.Add(x, build(g)), opset=21)
    change(model)
    module = import_model(model)
    assert not host_nodes(module)
    (found,) = interpret(module, {"x": np.zeros_like(expected)}).values()
    assert_same({"y": found}, {"y": expected}, 0)


def sparse(indices, name=""):
    values = numpy_helper.from_array(np.float32([1, 3, 6, 2]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])


@pytest.mark.parametrize("indices", [[0, 2, 4, 5], [[0, 0], [0, 2], [1, 1], [1, 2]]])
def test_sparse_constants_and_initializers(indices):
    assert_folds_to(WHOLE, lambda g: g.Constant(sparse_value=sparse(indices)))
    assert_folds_to(
        WHOLE, lambda g: "w", lambda m: m.graph.sparse_initializer.append(sparse(indices, "w"))
    )


@pytest.mark.parametrize("last", [-1, 6])
def test_a_sparse_index_outside_its_tensor_is_refused(last):
    with pytest.raises(Error, match="node 'constant0'"):
        assert_folds_to(WHOLE, lambda g: g.Constant(sparse_value=sparse([0, 2, 4, last])))


def real(g, x):
    return g.Cast(x, to=TensorProto.FLOAT)


def test_sizes_are_picked_and_joined():
    def sizes(g, at):
        picked = g.Gather(g.constant([5, 7, 9], np.int64), g.constant(at, np.int64))
        rows = g.Unsqueeze(picked, g.constant([0], np.int64))
        return real(g, g.Concat(rows, rows, axis=-1))

    assert_folds_to([9, 9], lambda g: sizes(g, -1))
    assert_folds_to([[7, 5, 7, 5]], lambda g: sizes(g, [1, -3]))
    with pytest.raises(Error, match="out of data bounds"):
        assert_folds_to([9, 9], lambda g: sizes(g, 3))


@pytest.mark.parametrize("dtype", [BF16, FLOAT8, ml_dtypes.float8_e5m2fnuz, INT4, ml_dtypes.uint4])
def test_narrow_constants_are_cast_and_moved(dtype):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    three = numpy_helper.from_array(np.array([3], dtype))
    assert_folds_to(WHOLE, lambda g: real(g, g.constant(WHOLE, dtype)))
    assert_folds_to(WHOLE, lambda g: real(g, g.Cast(WHOLE, to=to)))
    assert_folds_to(WHOLE.T, lambda g: real(g, g.Transpose(g.constant(WHOLE, dtype))))
    assert_folds_to(WHOLE.ravel(), lambda g: real(g, g.Reshape(g.constant(WHOLE, dtype), [6])))
    assert_folds_to([3, 3], lambda g: real(g, g.ConstantOfShape([2], value=three)))


def test_results_are_rounded_to_their_narrow_type():
    # bfloat16 has 8 significant bits, and this float8 ends at 448.
    assert_folds_to(
        [256, 260], lambda g: real(g, g.Add(g.constant([256, 256], BF16), g.constant([1, 3], BF16)))
    )
    assert_folds_to(
        [448, -20], lambda g: real(g, g.Cast([1e4, -20.5], to=TensorProto.FLOAT8E4M3FN))
    )


@pytest.mark.parametrize(
    ("dtype", "domain", "expected"),
    [
        (INT4, "", [0.5, -4, 3.5]),
        (INT4, "com.microsoft", [0.5, -4, 3.5]),
        (FLOAT8, "", [0.625, -10, 224]),
    ],
)
def test_weights_are_quantized_to_narrow_codes(dtype, domain, expected):
    def build(g):
        grid = g.constant(0.5), g.constant(0, dtype)
        codes = g.QuantizeLinear([0.6, -10.2, 500.0], *grid, domain=domain)
        return g.DequantizeLinear(codes, *grid, domain=domain)

    assert_folds_to(expected, build)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("scale", [0.01, [0.01, 0.02, 0.03, 0.04]])
def test_onnxruntimes_own_quantizer_on_weights_leaves_the_convolution_on_the_npu(dtype, scale):
    def build(g, x):
        grid = (
            g.constant(scale),
            g.constant(np.full(np.shape(scale), 100 * (dtype is np.uint8)), dtype),
        )
        own = {"domain": "com.microsoft", "axis": 0}
        codes = g.QuantizeLinear(g.weights(4, 2, 3, 3), *grid, **own)
        return g.Conv(x, g.DequantizeLinear(codes, *grid, **own))

    check(model_of((1, 2, 5, 5), build))


@pytest.mark.parametrize("domain", ["", "com.microsoft"])
@pytest.mark.parametrize("activations", [None, "", "com.microsoft"])
@pytest.mark.parametrize("is_calibrated", [False, True])
def test_a_model_that_quantizes_its_weights_compiles_with_or_without_samples(
    domain, activations, is_calibrated
):
    def build(g, x):
        def rounded(x, scale, domain):
            if domain is None:
                return x
            grid = g.constant(scale), g.constant(0, np.int8)
            codes = g.QuantizeLinear(x, *grid, domain=domain)
            return g.DequantizeLinear(codes, *grid, domain=domain)

        y = g.Conv(rounded(x, 0.04, activations), rounded(g.weights(4, 2, 3, 3), 0.01, domain))
        return rounded(y, 0.04, activations)

    model = model_of((1, 2, 9, 9), build)
    feeds = random_feeds(model)
    said = "quantized already" if is_calibrated else "runs in FP16"
    with pytest.warns(match=said) if is_calibrated == (activations is not None) else nullcontext():
        program = npuc.compile_model(model, feeds if is_calibrated else None, no_host=True)
    (actual,) = npuc.Session(program).run(None, feeds)
    assert sqnr_db(*reference(model, feeds).values(), actual) > 30
