"""LSTM, GRU and RNN against onnxruntime."""

import pytest
from import_checks import assert_same, check
from onnx_graphs import random_feeds, reference
from recurrent_models import recurrent

import npuc
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret

KINDS = [("LSTM", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("RNN", {})]
EACH_KIND = pytest.mark.parametrize(("op_type", "own"), KINDS)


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
        {"shape": (30, 3, 5), "direction": "bidirectional", "start": "input"},
        {"shape": (30, 3, 5), "direction": "bidirectional", "lengths": [27, 1, 13]},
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
