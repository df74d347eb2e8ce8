"""Work beside a host step is reported, and an embedding lookup needs none."""

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, random_feeds, reference, sqnr_db

import npuc
from npuc.compiler.driver import quantize_model
from npuc.dialects.host import stored_tensors
from npuc.simulator.interpreter import interpret

PRECISIONS = pytest.mark.parametrize("precision", ["int8", "fp16"])


def compiled(model, feeds, precision, **options):
    """The loadable, its host operations, and the SQNR of its worst output."""
    loadable = npuc.compile_model(
        model, [feeds] if precision == "int8" else None, precision, **options
    )
    expected = reference(model, feeds)
    with npuc.Session(loadable) as session:
        found = dict(zip(expected, session.run(None, feeds), strict=True))
        host = [(op["node"], op["op_type"]) for op in session.report()["host_ops"]]
    return loadable, host, sqnr_db(expected, found)


def table_types(loadable):
    model = onnx.ModelProto.FromString(loadable.manifest.steps[0].model)
    return sorted(onnx.numpy_helper.to_array(t).dtype.name for t in stored_tensors(model))


@pytest.mark.parametrize(("precision", "back"), [("int8", "QuantizeLinear"), ("fp16", "Cast")])
def test_both_sides_of_a_host_step_are_reported(precision, back):
    g = Graph()
    before = g.conv(g.input(1, 4, 12, 12), 4, 8)
    after = g.Atan(before, name="bend")
    model = g.model(g.conv(after, 8, 4))
    _, host, _ = compiled(model, random_feeds(model), precision)
    sides = [(before, "Transpose"), (before, "Cast"), (after, "Transpose"), (after, back)]
    assert host == [("bend", "Atan"), *sides]


def test_a_model_s_own_output_stays_free_though_the_host_reads_it():
    g = Graph()
    y = g.conv(g.input(1, 4, 12, 12), 4, 8)
    model = g.model(y, g.Atan(y, name="bend"))
    assert compiled(model, random_feeds(model), "fp16")[1] == [("bend", "Atan")]


def embedding(table, length, then):
    g = Graph()
    ids = g.input(1, length, dtype=np.int64)
    model = g.model(then(g, g.Gather(np.float32(table), ids, name="embed")))
    return model, {ids: np.arange(length)[None] * 7 % len(table)}


def normalized(g, rows):
    return g.LayerNormalization(g.Add(rows, g.weights(32)), np.ones(32, np.float32))


def projected(g, rows):
    return g.MatMul(rows, g.weights(32, 8))


def transposed(g, rows):
    return g.MatMul(g.Transpose(rows, perm=[0, 2, 1]), g.weights(40, 8))


TABLE = np.random.default_rng(0).normal(size=(50, 32))


@PRECISIONS
@pytest.mark.parametrize(
    ("then", "length", "in_int8"),
    [
        (normalized, 1, "float16"),
        (normalized, 40, "float16"),
        (projected, 40, "int8"),
        (transposed, 40, "int8"),
    ],
)
def test_a_table_is_stored_as_the_npu_reads_it(then, length, in_int8, precision):
    model, feeds = embedding(TABLE, length, then)
    loadable, host, db = compiled(model, feeds, precision)
    assert host == [("embed", "Gather")]
    assert table_types(loadable) == [in_int8 if precision == "int8" else "float16"]
    assert db > (30 if precision == "int8" else 55)


def test_storing_a_table_changes_no_value():
    model, feeds = embedding(TABLE + 0.5, 40, projected)
    (expected,) = interpret(quantize_model(model, [feeds]), feeds).values()
    (found,) = npuc.Session(npuc.compile_model(model, [feeds])).run(None, feeds)
    np.testing.assert_array_equal(found, expected)


def scaled(factor):
    return lambda g, rows: g.LpNormalization(g.Mul(rows, factor))


@PRECISIONS
@pytest.mark.parametrize(
    ("table", "then"),
    [
        (TABLE * 1e6, scaled(1e-6)),
        (TABLE * np.logspace(-9, 0, 50)[:, None], scaled(1.0)),
        (TABLE + 3000, lambda g, rows: g.LpNormalization(g.Sub(rows, 3000.0))),
        (TABLE * 1000, lambda g, rows: g.Sin(rows)),
    ],
    ids=["huge", "tiny rows", "alike", "angles"],
)
def test_a_table_that_fp16_would_spoil_stays_in_float32(table, then, precision):
    loadable, host, db = compiled(*embedding(table, 40, then), precision)
    assert (host, table_types(loadable)) == ([("embed", "Gather")], ["float32"])
    assert db > 35


def test_rows_that_are_an_output_too_keep_their_table():
    g = Graph()
    table, ids = g.constant(TABLE), g.input(1, 40, dtype=np.int64)
    first, second = g.Gather(table, ids), g.Gather(table, g.Neg(ids))
    model, feeds = g.model(first, projected(g, g.Add(first, second))), {ids: np.arange(40)[None]}
    loadable, host, db = compiled(model, feeds, "fp16")
    assert table_types(loadable) == ["float16", "float32"] and db > 55
    assert host[3:] == [(first, "Cast")]
