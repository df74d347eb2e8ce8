"""Time steps are compiled once, and give what they give when they are written out."""

import numpy as np
import onnx
import pytest
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from quantized_models import quantized
from recurrent_models import recurrent
from tiled_graphs import figures, kept_loops

import npuc
from npuc.compiler.driver import build, quantize_model
from npuc.compiler.pipelines import Optimizations
from npuc.dialects import npu
from npuc.simulator.interpreter import interpret
from npuc.targets import load_target
from npuc.tools import cli

pytestmark = pytest.mark.filterwarnings("ignore:FP16")


def in_int8(model, target=None):
    return quantized(model, random_feeds(model, 4, seed=2), target=target)


def run(loadable, feeds, names):
    with npuc.Session(loadable, jitter=1) as session:
        return dict(zip(names, session.run(list(names), feeds), strict=True))


@pytest.mark.parametrize(
    ("op_type", "options", "target", "disabled"),
    [
        ("LSTM", {"start": "input"}, "edge32", ()),
        ("LSTM", {"direction": "bidirectional"}, "edge32x2", ()),
        ("LSTM", {"size": 40}, "micro8", ("residency",)),
        ("GRU", {"direction": "reverse", "lengths": [12, 14, 1]}, "micro8", ()),
        ("GRU", {"linear_before_reset": 1}, "edge32", ("fusion", "overlap")),
        ("RNN", {"direction": "reverse", "start": "constant"}, "edge32", ("aliasing",)),
    ],
    ids=str,
)
def test_a_loop_gives_the_bits_of_nn(op_type, options, target, disabled):
    model = recurrent(op_type, (14, 3, 5), **options)
    feeds = random_feeds(model)
    expected = interpret(module := in_int8(model, load_target(target)), feeds)
    assert sqnr_db(reference(model, feeds), expected) > 25
    loadable = build(module, Optimizations(frozenset(disabled), turn=2))
    assert kept_loops(loadable)
    for name, values in run(loadable, feeds, expected).items():
        np.testing.assert_array_equal(values, expected[name])


def some_steps(op_type, start, stop, **options):
    model = recurrent(op_type, (14, 1, 5), 32, **options)
    g = Graph()
    weights = [onnx.numpy_helper.to_array(x) for x in model.graph.initializer]
    every = getattr(g, op_type)(g.input(14, 1, 5), *weights, hidden_size=32, **options)
    return g.model(g.Slice(every, [start], [stop], [0]))


@pytest.mark.parametrize("op_type", ["LSTM", "GRU"])
def test_the_last_step_need_not_be_read(op_type):
    feeds = random_feeds(model := some_steps(op_type, 1, 13))
    expected = interpret(module := in_int8(model), feeds)
    assert sqnr_db(reference(model, feeds), expected) > 35
    assert kept_loops(loadable := build(module, Optimizations(turn=2)))
    assert sqnr_db(expected, run(loadable, feeds, expected)) == np.inf


def test_a_direction_that_is_read_only_at_its_start_has_no_scan():
    module = in_int8(some_steps("LSTM", 13, 14, direction="bidirectional"))
    assert sum(op.name == "nn.scan_in" for op in module.walk()) == 1


def test_steps_are_written_out_where_the_machine_cannot_loop():
    model = recurrent("RNN", (12, 1, 5))
    feeds = random_feeds(model)
    expected = interpret(module := in_int8(model, load_target("edge32-a0")), feeds)
    assert not kept_loops(loadable := build(module, Optimizations(turn=2)))
    assert sqnr_db(expected, run(loadable, feeds, expected)) == np.inf


@pytest.mark.parametrize("precision", ["fp16", "mixed"])
def test_the_samples_of_a_batch_share_the_loop(precision):
    g = Graph()
    steps = g.Transpose(g.input(1, 12, 5), perm=[1, 0, 2])
    every = g.LSTM(steps, g.weights(1, 24, 5), g.weights(1, 24, 6), hidden_size=6)
    model = g.model(g.Reshape(every, [1, 12, 6]))
    calib, feeds = random_feeds(model, 6, seed=2), random_feeds(model, 3)
    module = quantize_model(model, calib if precision == "mixed" else None, precision, batch=3)
    assert kept_loops(loadable := build(module, Optimizations(turn=2)))
    each = [reference(model, {"x": x}) for x in np.split(feeds["x"], 3)]
    expected = {name: np.concatenate([outputs[name] for outputs in each]) for name in each[0]}
    assert sqnr_db(expected, run(loadable, feeds, expected)) > 35


def test_a_stream_carries_the_last_state_of_a_loop():
    model = recurrent("GRU", (40, 1, 5), 128, start="input")
    x, state = (value.name for value in model.graph.input)
    every, last = (value.name for value in model.graph.output)
    loadable = npuc.compile_model(model, precision="fp16", states={state: last})
    assert kept_loops(loadable)
    expected = {last: np.zeros((1, 1, 128), np.float32)}
    with npuc.Session(loadable) as session:
        for chunk in np.split(random_feeds(model, 2)[x], 2):
            expected = reference(model, {x: chunk, state: expected[last]})
            assert sqnr_db(expected[every], *session.run([every], {x: chunk})) > 45


@pytest.mark.parametrize(("op_type", "shape", "size"), [("LSTM", (30, 1, 16), 128)])
def test_the_planner_keeps_a_loop_that_costs_under_two_percent(op_type, shape, size):
    module = in_int8(recurrent(op_type, shape, size))
    assert kept_loops(build(module.clone()))
    straight = figures(module, Optimizations(frozenset({"loops"})))["cycles"]
    assert figures(module)["cycles"] <= 1.02 * straight


def test_the_work_of_compiling_does_not_grow_with_the_steps(monkeypatch):
    built, op_for = [], npu.op_for
    monkeypatch.setattr(npu, "op_for", lambda item: built.append(item) or op_for(item))

    def instructions(steps):
        built.clear()
        npuc.compile_model(recurrent("LSTM", (steps, 1, 16), 128), precision="fp16")
        return len(built)

    assert instructions(2000) < 2.5 * instructions(200)


def test_compare_weighs_a_layer_over_all_its_steps(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := recurrent("LSTM", (12, 1, 5)), "model.onnx")
    np.savez("x.npz", **(feeds := random_feeds(model, 2)))
    npuc.compile_model(model, feeds).save("model.npu")
    assert cli.run(["compare", "model.onnx", "model.npu", "--input=x.npz", "--save=t.npz"]) == 0
    with np.load("t.npz") as saved:
        names = [name.removeprefix("float/") for name in saved if name.startswith("float/")]
        assert any(len(saved[f"float/{name}"]) == 10 for name in names)
        assert min(sqnr_db(saved[f"float/{x}"], saved[f"compiled/{x}"]) for x in names) > 20
