"""What is folded, what is left to the host, and how the two sides are grouped."""

import numpy as np
import onnx
import pytest
from import_checks import check, host_nodes, model_of, ops_of, step_kinds
from onnx import helper
from onnx_graphs import Graph

from npuc.dialects.manifest import HostNode, HostStep
from npuc.dialects.module import manifest_of
from npuc.errors import Error
from npuc.frontend import import_model
from npuc.simulator.host import run_host_step


def branch(op_type, *inputs):
    result = helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)
    return helper.make_graph([helper.make_node(op_type, inputs, ["inner"])], op_type, [], [result])


def test_shapes_and_constants_fold():
    def build(g, x):
        rows = g.Gather(g.Shape(g.ArgMax(x, axis=1)), [0])
        flat = g.Reshape(x, g.Concat(rows, g.Constant(value_ints=[-1]), axis=0))
        return g.Mul(flat, g.CastLike(g.Range(0, g.Div(g.Size(x), 2), 1), x))

    module = check(model_of((2, 3, 4), build))
    assert step_kinds(module) == ["npu"]
    assert [op.name for op in ops_of(module)] == ["nn.reshape", "nn.constant", "nn.map"]


def test_an_if_with_a_known_condition_becomes_its_branch():
    def build(g, x):
        branches = {"then_branch": branch("Neg", x), "else_branch": branch("Abs", x)}
        return [g.If(g.Equal(g.Size(x), size), **branches) for size in (5, 6)]

    check(model_of((5,), build))


def test_a_subgraph_reads_tensors_of_the_npu():
    def build(g, x):
        y, condition = g.Relu(x), g.Greater(g.ReduceSum(x, keepdims=0), 0.0)
        scaled = branch("Mul", y, g.weights(5))
        return g.Exp(g.If(condition, then_branch=scaled, else_branch=branch("Neg", y)))

    module = check(model_of((5,), build), host=["Greater", "If"])
    assert step_kinds(module) == ["npu", "host", "npu"]


def test_parallel_branches_share_their_segments():
    def build(g, x):
        tops = [g.TopK(g.Mul(x, gain), [3], outputs=2) for gain in (1.0, -2.0)]
        return [g.Add(tops[0][0], tops[1][0]), g.Identity(tops[0][1]), g.ArgMin(x)]

    module = check(model_of((2, 9), build), host=["ArgMin", "TopK", "TopK"])
    assert step_kinds(module) == ["npu", "host", "npu"]


def test_outputs_whose_length_varies():
    g = Graph()
    boxes, scores = g.input(1, 20, 4), g.Sigmoid(g.input(1, 1, 20))
    kept = g.NonMaxSuppression(boxes, scores, [10], [0.3], [0.5])
    model = g.model(g.Relu(g.Gather(boxes, g.Gather(kept, 2, axis=1), axis=1)))
    module = check(model, host=["NonMaxSuppression", "Gather", "Gather", "Relu"])
    assert manifest_of(module).outputs[0].shape == (1, -1, 4)
    assert host_nodes(module)[-1].reason == "The sizes of the inputs must not depend on the data."
    with pytest.raises(Error, match="depends on the data, so --batch"):
        import_model(model, batch=2)


def test_arithmetic_on_indices_stays_exact():
    g = Graph()
    scores, places = g.TopK(g.Neg(g.input(1, 5000)), [4], outputs=2)
    rows = g.Div(g.Cast(g.Unsqueeze(places, [2]), to=1), 3.0)
    table = g.Concat(g.Unsqueeze(g.Exp(scores), [2]), rows, axis=2)
    model = g.model(table, g.MatMul(rows, g.weights(1, 2)))
    module = check(model, host=["TopK", "Unsqueeze", "Cast", "Div", "Concat"])
    assert "indices" in host_nodes(module)[-1].reason


def test_integer_inputs():
    g = Graph()
    tokens, mask = g.input(1, 4, dtype=np.int64), g.input(1, 4, 1, dtype=np.int32)
    model = g.model(g.Mul(g.Gather(g.weights(256, 6), tokens), g.Cast(mask, to=1)))
    assert step_kinds(check(model, host=["Gather"])) == ["host", "npu"]


def test_a_broken_rule_is_the_reason():
    def build(g, x):
        return g.Resize(x, None, [1.0, 1.0, 2.0, 2.0], mode="cubic", name="zoom")

    model, reason = (
        model_of((1, 1, 4, 4), build),
        "The mode must be nearest or, for floats, linear.",
    )
    assert host_nodes(check(model, host=["Resize"])) == [HostNode("zoom", "Resize", reason)]
    with pytest.raises(Error, match=rf"node 'zoom' \(Resize\) needs the host. {reason}"):
        import_model(model, no_host=True)


def test_an_attribute_or_output_that_is_not_implemented():
    def build(g, x):
        codes = g.QuantizeLinear(x, 0.1, np.int8(0), precision=1)
        return [codes, *g.MaxPool(x, kernel_shape=[2], outputs=2)]

    module = check(model_of((1, 2, 5), build, 23), host=["QuantizeLinear", "MaxPool"])
    assert [node.reason for node in host_nodes(module)] == [
        "The attribute 'precision' is not implemented.",
        "The NPU does not compute its output 't1_1'.",
    ]


def test_an_operator_of_onnxruntime_alone():
    def build(g, x):
        return g.Relu(g.FastGelu(x, domain="com.microsoft"))

    assert step_kinds(check(model_of((2, 5), build), host=["FastGelu"])) == ["host", "npu"]


def test_an_operator_that_nothing_runs_is_refused():
    model = model_of((3,), lambda g, x: g.Swizzle(x, domain="org.nowhere", name="odd"))
    with pytest.raises(Error, match=r"node 'odd' \(Swizzle\).*\n.*\nHost: onnxruntime cannot"):
        import_model(model)


def test_a_model_s_own_functions_are_inlined():
    model = model_of((3,), lambda g, x: g.Twice(x, domain="local"))
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    opsets = [helper.make_opsetid("", 17)]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, opsets))
    check(model)


def test_outputs_that_are_constants_inputs_or_each_other():
    def build(g, x):
        y = g.Relu(x)
        return [x, g.Identity(x), y, g.Identity(y), y, g.weights(2, 2), g.Shape(y)]

    check(model_of((2, 3), build), no_host=True)


def test_a_host_model_may_not_read_a_file():
    model = model_of((3,), lambda g, x: g.Add(x, g.weights(3)))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    step = HostStep(("x",), ("t0",), (), model.SerializeToString())
    with pytest.raises(Error, match="a file outside the loadable"):
        run_host_step(step, {"x": np.zeros(3, np.float32)})
