"""The operator page, and operators that a plug-in adds."""

from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from import_checks import check, model_of, ops_of

from npuc.dialects import nn
from npuc.dialects.calibration import FIRST_GRAPH
from npuc.errors import Error
from npuc.frontend import apply, compute, import_model, operator, registry
from npuc.frontend.manual import operator_page
from npuc.simulator.interpreter import interpret


def test_the_operator_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "operators.md"
    assert page.read_text() == operator_page(), "run: python -m npuc.frontend.manual"


@dataclass(frozen=True)
class RunningSum(nn.Kernel):
    mnemonic = "running_sum"

    def check(self, operands, result):
        assert operands[0].shape == result.shape

    def evaluate(self, operands, result):
        return operands[0].cumsum().reshape(result.shape)


nn.define_op(RunningSum, "test")


def test_a_plug_in_s_operator(monkeypatch):
    def is_short(node):
        """It takes at most four values."""
        return node.inputs[0].size <= 4

    def build(g, x):
        return g.RunningSum(x, domain="org.test")

    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))
    operator("RunningSum", domain="org.test", rules=[is_short])(
        lambda node: apply(RunningSum(), node.inputs, node.inputs[0].shape)
    )
    module = import_model(model_of((1, 3), build), batch=2)
    outputs = interpret(module, {"x": np.float32([[1, 2, 3], [4, 5, 6]])})
    assert outputs["t0"].tolist() == [[1, 3, 6], [4, 9, 15]]
    with pytest.raises(Error, match="It takes at most four values"):
        import_model(model_of((1, 5), build))


@pytest.fixture
def replaced(monkeypatch):
    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))
    operator("Elu")(lambda node: compute(lambda x: x * 3, node.inputs[0]))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weights", [2.0, [1.0, -2.0]])
def test_a_replaced_operator_decides_a_constant(replaced, weights):
    module = import_model(model_of((1, 2), lambda g, x: g.Add(x, g.Elu(g.constant(weights)))))
    (y,) = interpret(module, {"x": np.float32([[10, 20]])}).values()
    assert y.tolist() == [np.add([10, 20], np.multiply(weights, 3)).tolist()]
    assert len(ops_of(module, nn.Map)) == 1


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_node_that_a_replacement_cannot_take_is_warned_of(replaced, is_constant):
    def build(g, x):
        return g.Add(x, g.Elu(g.weights(2) if is_constant else x, alpha=0.5, name="elu"))

    with pytest.warns(match="node 'elu' .* built-in meaning.* attribute 'alpha'"):
        check(model_of((1, 2), build), host=[] if is_constant else ["Elu"])


def test_a_newer_importer_takes_only_its_own_nodes_and_none_of_the_first_graph(monkeypatch):
    def result(size):
        module = import_model(model_of((1, size), lambda g, x: g.Neg(x)))
        return interpret(module, {"x": np.ones((1, size), np.float32)})["t0"][0, 0]

    monkeypatch.setattr(registry, "NEWER", {})
    registry.newer_operator("Neg", takes=lambda node: node.inputs[0].size == 2)(
        lambda node: compute(lambda x: x * 3, node.inputs[0])
    )
    first = copy_context()
    first.run(FIRST_GRAPH.set, True)
    assert (result(2), result(3), first.run(result, 2)) == (3, -1, -1)
