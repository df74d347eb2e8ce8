"""LSTM, GRU and RNN against onnxruntime."""

import numpy as np
import pytest
from import_checks import assert_same, check
from onnx_graphs import Graph, random_feeds, reference

import npuc
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
KINDS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]
EACH_KIND = pytest.mark.parametrize(("op_type", "own"), KINDS)


def recurrent(op_type, shape=(4, 3, 5), size=6, start=None, lengths=None, peep=False, **attributes):
    """`start` says whether the first states are an "input" or a "constant"."""
    g, count = Graph(), 2 if attributes.get("direction") == "bidirectional" else 1
    x, rows, states = g.input(*shape), GATES[op_type] * size, 1 + (op_type == "LSTM")
    weights = [g.rng.normal(size=(count, rows, n)) / np.sqrt(n) for n in (shape[2], size)]
    held = (shape[0], count, size) if attributes.get("layout") else (count, shape[1], size)
    first = [
        g.input(*held) if start == "input" else start and g.rng.uniform(-1, 1, held)
        for _ in range(states)
    ]
    inputs = [x, *weights, g.rng.normal(size=(count, 2 * rows)) / 3, lengths and np.int32(lengths)]
    inputs += [*first, *[g.rng.normal(size=(count, 3 * size))] * peep]
    add = getattr(g, op_type)
    return g.model(*add(*inputs, outputs=1 + states, hidden_size=size, **attributes))


@EACH_KIND
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"direction": "reverse", "start": "constant", "clip": 0.6},
        {"direction": "bidirectional", "start": "input"},
        {"direction": "bidirectional", "start": "input", "lengths": [3, 1, 2]},
        {"direction": "reverse", "lengths": [2, 4, 1]},
        {"shape": (1, 1, 1), "size": 1, "start": "input"},
    ],
    ids=str,
)
def test_it_agrees_with_onnxruntime(op_type, own, options):
    check(recurrent(op_type, **own, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"peep": True, "direction": "bidirectional", "start": "constant", "clip": 0.9},
        {"peep": True, "input_forget": 1},
        {
            "activations": ["HardSigmoid", "Softsign", "LeakyRelu"],
            "activation_alpha": [0.3, 0.1],
            "activation_beta": [0.4],
        },
        {
            "direction": "bidirectional",
            "activations": ["Sigmoid", "Elu", "ScaledTanh", "Softplus", "Affine", "Relu"],
            "activation_alpha": [0.7, 1.5, 0.2],
            "activation_beta": [0.6, 0.1],
        },
    ],
    ids=str,
)
def test_an_lstm_s_own_options(options):
    check(recurrent("LSTM", **options))


@EACH_KIND
def test_the_batch_may_come_first(op_type, own):
    """onnxruntime has only the other layout, from which the specification derives this one."""
    options = {"direction": "bidirectional", "start": "input", **own}
    feeds = random_feeds(usual := recurrent(op_type, **options))
    expected = {
        name: y.transpose(2, 0, 1, 3) if y.ndim == 4 else y.swapaxes(0, 1)
        for name, y in reference(usual, feeds).items()
    }
    module = import_model(recurrent(op_type, (3, 4, 5), layout=1, **options), no_host=True)
    assert_same(interpret(module, {k: x.swapaxes(0, 1) for k, x in feeds.items()}), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"lengths": [0, 1, 2]},
        {"shape": (2049, 1, 1), "size": 1},
        {"activations": ["Sigmoid", "ThresholdedRelu"], "activation_alpha": [0.5]},
    ],
    ids=str,
)
def test_the_host_has_the_rest(options):
    check(recurrent("GRU", **options), host=["GRU"])


def test_weights_that_do_not_fit_are_refused():
    model = recurrent("GRU")
    model.graph.node[0].op_type = "RNN"
    with pytest.raises(npuc.Error, match=r"input 1 needs the shape \[1, 6, 5\], not \[1, 18, 5\]"):
        import_model(model)
