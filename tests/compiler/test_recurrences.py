"""Time steps in INT8: what they carry stays wide, and they share their weights."""

import numpy as np
import pytest
from onnx_graphs import Graph, reference, sqnr_db
from quantized_models import kernels, noise, quantized

import npuc
from npuc.dialects import nn
from npuc.simulator.interpreter import interpret


def gru(steps, batch, size, patience=0.0):
    """A large `patience` shuts the update gate, so that each step changes the state very little."""
    g = Graph()
    weights = [g.rng.normal(size=(1, 3 * size, n)) / np.sqrt(n) for n in (8, size)]
    bias = np.float32([[patience] * size + [0] * size + [1] * size + [0] * 3 * size])
    x = g.input(steps, batch, 8)
    return g.model(g.GRU(x, *weights, bias, outputs=2, hidden_size=size, linear_before_reset=1)[1])


def feeds(count, *shape, seed=0):
    return [{"x": x} for x in noise(count, *shape, seed=seed)]


def test_small_changes_of_a_large_state_add_up():
    model, (test,) = gru(12, 40, 32, patience=4), feeds(1, 12, 40, 8, seed=1)
    (found,) = interpret(quantized(model, feeds(4, 12, 40, 8)), test).values()
    assert sqnr_db(*reference(model, test).values(), found) > 38


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_steps_store_and_load_their_weights_once(precision):
    model, (test,) = gru(8, 1, 128), feeds(1, 8, 1, 8, seed=1)
    loadable = npuc.compile_model(model, feeds(4, 8, 1, 8), precision)
    with npuc.Session(loadable) as session:
        (found,), report = session.run(None, test), session.report()
    recurrence = 3 * 128 * 128 * (1 + (precision == "fp16"))
    assert max(len(loadable.to_bytes()), report["dram_bytes"]) < 3 * recurrence
    assert sqnr_db(*reference(model, test).values(), found) > 30


def leaky_sum():
    """Each pass adds under half an INT8 step to the state, which a product reads too."""
    g = Graph()
    x, state = g.input(1, 16), g.input(1, 16, name="state")
    drive = g.Add(g.MatMul(x, g.weights(16, 16)), g.MatMul(state, np.eye(16) / 50))
    new = g.Add(g.Mul(state, 0.999), g.Mul(g.Sigmoid(drive), 0.005))
    return g.model(g.MatMul(g.Tanh(new), g.weights(16, 4)), new)


@pytest.mark.parametrize("declared", [True, False])
def test_a_state_is_not_rounded_from_pass_to_pass(declared):
    model = leaky_sum()
    calib = {"x": noise(16, 16), "state": np.abs(noise(16, 16, seed=1))}
    options = {"states": {"state": model.graph.output[1].name}} if declared else {}
    module = npuc.compiler.driver.quantize_model(model, calib, **options)
    assert all(conv.weights.dtype == np.int8 for conv in kernels(module, nn.Conv))
    expected = found = np.zeros((1, 16), np.float32)
    for x in noise(60, 1, 16, seed=2):
        _, expected = reference(model, {"x": x, "state": expected}).values()
        _, found = interpret(module, {"x": x, "state": found}).values()
    assert sqnr_db(expected, found) > 50
