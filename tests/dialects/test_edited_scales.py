"""An edit of a scale or a zero point in quantized IR changes the result to suit, or is refused."""

import re
from functools import cache

import numpy as np
import pytest
from onnx_graphs import Graph

from npuc import Error, Session, compile_model
from npuc.compiler.driver import quantize_model
from npuc.compiler.ir import parse_module, print_module
from npuc.simulator.interpreter import interpret

# Each is so narrow that some values saturate, or else its zero point would make no difference.
GRIDS = {
    "input": (0.00713, 5),
    "before_table": (0.00917, -7),
    "table": (0.00631, 3),
    "pool": (0.00419, -11),
    "rounding": (0.00523, 9),
    "sum": (0.00739, -13),
    "map": (0.00211, -60),
    "join": (0.00593, 0),  # the array multiplies two activations only if they have none
    "output": (0.01277, -19),
}
WEIGHT_SCALES = {"first": 0.00781, "second": 0.00977}
RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.integers(-127, 128, (4, 4), np.int8) for name in WEIGHT_SCALES}
X = RNG.uniform(-1, 1, (1, 4, 16, 8)).astype(np.float32)

# A function's signature belongs to no node, and neither does a move that a pass has added.
REFUSAL = r"^edited\.mlir:\d+:\d+: (node '\w+': |nn\.move: |func\.return: |operand is used with)"


@cache
def quantized_text():
    g = Graph()

    def on(grid, value):
        return g.rounded(value, *GRIDS[grid])

    def conv(name, x):
        codes = g.constant(WEIGHTS[name][..., None, None])
        return g.Conv(x, g.DequantizeLinear(codes, g.constant(WEIGHT_SCALES[name])))

    x = on("input", g.input(*X.shape))
    table = on("table", g.Tanh(on("before_table", conv("first", x))))
    pool = on("pool", g.AveragePool(table, kernel_shape=[2, 1], strides=[2, 1]))
    total = on("sum", g.Add(on("rounding", conv("second", pool)), pool))
    looked_up = on("join", g.Tanh(on("map", g.Mul(total, pool))))
    joined = on("join", g.Concat(looked_up, on("join", g.Sub(total, pool)), axis=1))
    product = g.MatMul(joined, joined)
    module = quantize_model(g.model(on("output", product)))
    return print_module(module)


def expected(**edits):
    """The model in NumPy. A table maps codes to codes, as it did when it was made."""
    now = GRIDS | WEIGHT_SCALES | edits

    def codes(real, scale, zero_point):
        return (np.rint(real / np.float32(scale)) + zero_point).clip(-128, 127)

    def reals(stored, scale, zero_point):
        return (stored - zero_point) * np.float32(scale)

    def on(grid, real):
        return reals(codes(real, *now[grid]), *now[grid])

    def tanh(real, source, result):
        argument = reals(codes(real, *now[source]), *GRIDS[source])
        return reals(codes(np.tanh(argument), *GRIDS[result]), *now[result])

    def conv(name, x):
        return np.einsum("oi,nihw->nohw", WEIGHTS[name] * now[name], x)

    table = tanh(conv("first", on("input", X.astype(float))), "before_table", "table")
    pool = on("pool", (table[:, :, ::2] + table[:, :, 1::2]) / 2)
    total = on("sum", on("rounding", conv("second", pool)) + pool)
    joined = np.concatenate([tanh(total * pool, "map", "join"), on("join", total - pool)], 1)
    return on("output", joined @ joined)


def result_of(text):
    (result,) = interpret(parse_module(text.encode(), "edited.mlir"), {"x": X}).values()
    return result


def assert_same(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=1e-6)


def spelling(scale, zero_point):
    return f"<scale = {scale}, zero_point = {zero_point}>" if zero_point else f"<scale = {scale}>"


def changed(grid, field):
    scale, zero_point = GRIDS[grid]
    return (round(scale * 1.37, 5), zero_point) if field == "scale" else (scale, zero_point + 70)


def test_the_text_has_every_use_of_a_scale_and_no_other_scales():
    text = quantized_text()
    ops = ("nn.pool", "nn.map", "nn.lookup", "nn.move", "nn.matmul")
    for part in (*ops, " table ", " residual ", " rounding "):
        assert part in text
    assert "f16" not in text
    assert set(re.findall(r"<scale = .*?>", text)) == {spelling(*grid) for grid in GRIDS.values()}
    assert_same(result_of(text), expected())


@pytest.mark.parametrize("field", ["scale", "zero_point"])
@pytest.mark.parametrize("grid", GRIDS)
def test_a_grid_that_is_edited_in_one_place_or_in_all(grid, field):
    text, old, new = quantized_text(), spelling(*GRIDS[grid]), spelling(*changed(grid, field))
    wanted = expected(**{grid: changed(grid, field)})
    assert not np.allclose(wanted, expected())
    assert_same(result_of(text.replace(old, new)), wanted)
    places = list(re.finditer(re.escape(old), text))
    for place in places if len(places) > 1 else ():
        with pytest.raises(Error, match=REFUSAL):
            result_of(text[: place.start()] + new + text[place.end() :])


@pytest.mark.parametrize("index, name", list(enumerate(WEIGHT_SCALES)))
def test_edited_scales_of_weights(index, name):
    text = quantized_text()
    place = list(re.finditer(r"(?<=dense<)\[[^]]*\](?=> : tensor<4xf32>)", text))[index]
    edited = f"{text[: place.start()]}0.00347{text[place.end() :]}"
    assert_same(result_of(edited), expected(**{name: 0.00347}))


@pytest.mark.parametrize("field", ["scale", "zero_point"])
def test_edits_reach_the_machine(field, tmp_path):
    text, edits = quantized_text(), {grid: changed(grid, field) for grid in GRIDS}
    edits["join"] = changed("join", "scale")
    for grid, new in edits.items():
        text = text.replace(spelling(*GRIDS[grid]), spelling(*new))
    (tmp_path / "edited.mlir").write_text(text)
    (result,) = Session(compile_model(tmp_path / "edited.mlir")).run(None, {"x": X})
    assert_same(result, expected(**edits))


def test_the_machine_refuses_a_zero_point_that_it_cannot_honour(tmp_path):
    new = spelling(*changed("join", "zero_point"))
    (tmp_path / "edited.mlir").write_text(quantized_text().replace(spelling(*GRIDS["join"]), new))
    with pytest.raises(Error, match=r"edited\.mlir:\d+:\d+: node 'matmul\d+': .*no zero points"):
        compile_model(tmp_path / "edited.mlir")
