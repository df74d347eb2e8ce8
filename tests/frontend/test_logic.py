"""Comparisons, booleans, masks from integers, and sines: on the NPU, and never wrong there."""

import itertools

import numpy as np
import pytest
from import_checks import check, step_kinds
from onnx import TensorProto
from onnx_graphs import Graph, reference, sqnr_db

import npuc

BOOL, FLOAT, INT32, INT64 = (
    TensorProto.BOOL,
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
)
ORDERS = ["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"]
BIG = 2**24
PRECISIONS = pytest.mark.parametrize("precision", ["int8", "fp16"])


def run(model, feeds, precision, calib=None, **options):
    """The compiled model's outputs and onnxruntime's. Nothing may be on the host."""
    calib = [calib or feeds] if precision == "int8" else None
    with npuc.Session(npuc.compile_model(model, calib, precision, **options)) as session:
        assert session.report()["host_ops"] == []
        return session.run(None, feeds), list(reference(model, feeds).values())


def assert_equal(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_floats_compare_as_ieee_754_says():
    values = [-np.inf, -1e-40, -0.0, 0, 1, 1 + 2**-23, 1e30, np.inf, np.nan]
    x, y = np.float32(list(itertools.product(values, repeat=2)) * 20).T[:, None]
    g = Graph()
    a, b = g.input(*x.shape), g.input(*y.shape)
    model = g.model(*(getattr(g, op)(a, b) for op in ORDERS), g.Cast(a, to=BOOL))
    check(model, feeds={a: x, b: y})
    assert_equal(*run(model, {a: np.nan_to_num(x), b: np.nan_to_num(y)}, "fp16"))


@PRECISIONS
@pytest.mark.parametrize("size", [7, 3000])
def test_boolean_inputs_and_outputs(precision, size):
    g = Graph()
    a, b = g.input(1, size, dtype=bool), g.input(1, 2, size, dtype=bool)
    results = [g.And(a, b), g.Or(a, b), g.Xor(a, b), g.Equal(a, b), g.Not(g.Transpose(b))]
    results += [g.Cast(g.Concat(g.Not(a), a, axis=1), to=INT64), g.And(a, np.arange(size) < 3)]
    feeds = {a: g.rng.random((1, size)) < 0.5, b: g.rng.random((1, 2, size)) < 0.5}
    assert_equal(*run(g.model(*results), feeds, precision))


@PRECISIONS
def test_integers_of_any_size_compare_with_small_ones(precision):
    values = [-(2**40), -BIG - 1, -1, 0, 1, 2049, 2050, 50256, 50257, BIG - 1, BIG, BIG + 1, 2**62]
    x, g = np.tile(np.int64(values), (1, 100)), Graph()
    a = g.input(*x.shape, dtype=np.int64)
    results = [getattr(g, op)(a, limit) for op in ORDERS for limit in (50256, BIG - 1)]
    results += [g.Equal(g.Sub(g.Max(a, 0), 1), 2049), g.Cast(a, to=BOOL)]
    assert_equal(*run(g.model(*results), {a: x}, precision, {a: x % 2}))


def after_the_host(g, x):
    return g.Greater(g.Atan(g.Cast(x, to=FLOAT)), 0.0)


@pytest.mark.parametrize(
    ("build", "host"),
    [
        (lambda g, a, b: g.Equal(a, b), ["Equal"]),
        (lambda g, a, b: g.Less(a, BIG + 1), ["Less"]),
        (lambda g, a, b: g.Less(g.Where(after_the_host(g, b), g.Neg(a), 0), 5), ["Neg", "Atan"]),
        (lambda g, a, b: g.Cast(g.Sub(g.Neg(a), g.Neg(b)), to=FLOAT), ["Neg", "Neg", "Sub"]),
        (lambda g, a, b: g.Equal(g.Sub(a, BIG), 1), ["Sub"]),
        (lambda g, a, b: g.Unsqueeze(g.Add(a, 1), [0]), ["Add", "Unsqueeze"]),
        (lambda g, a, b: g.Less(g.Cast(a, to=INT32), np.int32(0)), ["Cast"]),
        (lambda g, a, b: g.Equal(g.Cast(a, to=FLOAT), 0.1), ["Equal"]),
        (lambda g, a, b: g.Gather(g.weights(2, 3), g.Min(a, 1)), ["Min", "Gather"]),
        (
            lambda g, a, b: g.Equal(g.Unsqueeze(g.ArgMax(a), [0]), 0),
            ["ArgMax", "Unsqueeze", "Equal"],
        ),
    ],
)
def test_what_float32_might_get_wrong_stays_on_the_host(build, host):
    g = Graph()
    a, b = (g.input(1, 4, dtype=np.int64) for _ in range(2))
    x = np.int64([[BIG, BIG + 1, 2**31, 0]])
    check(g.model(build(g, a, b)), host, {a: x, b: x - 1}, tolerance=0)


def test_position_ids_from_a_mask_take_no_segment_of_their_own():
    g = Graph()
    kept = g.Cast(g.Not(g.Equal(g.input(1, 6, dtype=np.int64), 1)), to=INT64)
    rows = g.Gather(g.weights(9, 4), g.Mul(g.CumSum(kept, 1), kept))
    host = ["Equal", "Not", "Cast", "CumSum", "Mul", "Gather"]
    assert step_kinds(check(g.model(g.Relu(rows)), host, tolerance=1e-3)) == ["host", "npu"]


def by_subtraction(g, scores, mask):
    hidden = g.Cast(g.Sub(1, g.Unsqueeze(mask, [1])), to=FLOAT)
    return g.Add(scores, g.Mul(hidden, np.finfo(np.float32).min))


def by_expansion(g, scores, mask):
    hidden = g.Sub(1.0, g.Cast(g.Expand(g.Unsqueeze(mask, [1]), [1, 48, 48]), to=FLOAT))
    return g.Add(scores, g.Where(g.Cast(hidden, to=BOOL), np.finfo(np.float32).min, hidden))


def by_filling(g, scores, mask):
    return g.Where(g.Expand(g.Equal(mask, 0), [1, 48, 48]), -np.inf, scores)


def by_lengths(g, scores, mask):
    length = g.Add(g.Slice(mask, [0], [1], [1]), 20)
    return g.Where(g.And(g.Less(np.arange(48), length), np.tri(48, dtype=bool)), scores, -1e4)


@PRECISIONS
@pytest.mark.parametrize("masked", [by_subtraction, by_expansion, by_filling, by_lengths])
def test_an_attention_mask_from_integers(masked, precision):
    g = Graph()
    x, mask = g.input(1, 48, 16), g.input(1, 48, dtype=np.int64)
    scores = g.MatMul(g.MatMul(x, g.weights(16, 16)), g.Transpose(x, perm=[0, 2, 1]))
    model = g.model(g.MatMul(g.Softmax(masked(g, scores, mask)), x))
    feeds = {
        x: np.float32(g.rng.normal(size=(1, 48, 16))) / 2,
        mask: np.int64([np.arange(48) < 30]),
    }
    (found,), (expected,) = run(model, feeds, precision)
    assert sqnr_db(expected, found) > (25 if precision == "int8" else 55)


@PRECISIONS
def test_an_input_that_the_array_reads_too_is_compared_unrounded(precision):
    g = Graph()
    x = g.input(1, 4, 24, 24)
    model = g.model(g.Greater(x, 0.3), g.Equal(x, 0.0), g.conv(x, 4, 8))
    values = np.float32(g.rng.choice([0, 1e-9, 0.3, 0.30001, 2], (1, 4, 24, 24)))
    found, expected = run(model, {x: values}, precision)
    assert_equal(found[:2], expected[:2])
    assert sqnr_db(expected[2], found[2]) > 35


@PRECISIONS
def test_peaks_equal_their_pooled_maximum(precision):
    g = Graph()
    heat = g.Sigmoid(g.conv(x := g.input(1, 4, 24, 24), 4, 8))
    peaks = g.Equal(g.MaxPool(heat, kernel_shape=[3, 3], pads=[1] * 4), heat)
    feeds = {x: np.float32(g.rng.normal(size=(1, 4, 24, 24)))}
    (found,), (expected,) = run(g.model(peaks), feeds, precision)
    assert found[expected].mean() > 0.99 and expected[found].mean() > 0.99


def test_a_choice_after_a_product_leaves_it_in_int8():
    g = Graph()
    y = g.conv(x := g.input(1, 8, 16, 16), 8, 16)
    model = g.model(g.conv(g.Where(g.GreaterOrEqual(y, 0.0), y, g.Mul(y, 0.1)), 16, 8))
    feeds = {x: np.float32(g.rng.normal(size=(1, 8, 16, 16)))}
    loadable = npuc.compile_model(model, [feeds])
    assert [layer.dtype for layer in loadable.headers[0].layers if layer.macs] == ["i8", "i8"]
    (found,) = npuc.Session(loadable).run(None, feeds)
    assert sqnr_db(*reference(model, feeds).values(), found) > 30


@PRECISIONS
def test_sines_of_a_large_input_are_not_tabulated(precision):
    g = Graph()
    x = g.input(1, 3000)
    feeds = {x: np.float32(g.rng.uniform(-9000, 9000, (1, 3000)))}
    for found, expected in zip(*run(g.model(g.Sin(x), g.Cos(x)), feeds, precision), strict=True):
        assert sqnr_db(expected, found) > 40


@PRECISIONS
def test_a_residual_or_a_pool_does_not_round_an_input_for_its_other_readers(precision):
    g = Graph()
    x = g.input(1, 8, 24, 24)
    pooled = g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)
    tests = g.Equal(pooled, x), g.Less(x, 3000.3)
    model = g.model(*tests, g.Sin(x), g.Add(g.conv(x, 8, 8), x), g.conv(pooled, 8, 8))
    feeds = {x: np.float32(g.rng.uniform(2990, 3010, (1, 8, 24, 24)))}
    found, expected = run(model, feeds, precision)
    assert_equal(found[:2], expected[:2])
    assert min(map(sqnr_db, expected[2:], found[2:])) > 35
