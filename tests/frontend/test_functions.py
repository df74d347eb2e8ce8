"""A model's own functions, against onnxruntime on the same computation written without them."""

import onnx.inliner
import onnx.parser
import pytest
from import_checks import assert_same, ops_of
from onnx_graphs import random_feeds, reference

from npuc import Error
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret


def model(body, *functions, opset=17):
    """`opset` None imports only the functions' domain."""
    imports = '"local": 1' + (f', "": {opset}' if opset else "")
    graph = f"main (float[1, 3, 4] x) => (float y) {{ {body} }}"
    parsed = onnx.parser.parse_model(
        "\n".join([f"<ir_version: 10, opset_import: [{imports}]>", graph, *functions])
    )
    parsed.graph.output[0].ClearField("type")
    return parsed


def function(text, opset=17, more=""):
    return f'<domain: "local", opset_import: ["": {opset}, "local": 1{more}]> {text}'


def assert_computes(with_functions, plain):
    feeds = random_feeds(plain)
    assert_same(interpret(import_model(with_functions), feeds), reference(plain, feeds))


LEAKY = function(
    "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
)
BARE = function("Bare <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }")
PASSING = function("Passing <s> (a) => (b) { b = local.Leaky <slope: float = @s> (a) }")
OUTER = function("Outer <t: float = 0.7> (a) => (b) { b = local.Passing <s: float = @t> (a) }")
BRANCHING = function("""Branching <slope: float = 0.3> (a) => (b) {
    yes = Constant <value = bool {1}> ()
    b = If (yes) <
        then_branch = g1 () => (float[1, 3, 4] p) { p = LeakyRelu <alpha: float = @slope> (a) },
        else_branch = g2 () => (float[1, 3, 4] q) { q = Identity (a) }
    >
}""")


@pytest.mark.parametrize(
    ("call", "slope"),
    [
        ("Leaky", 0.5),
        ("Leaky <slope = 0.2>", 0.2),
        ("Bare", 0.01),
        ("Passing", 0.5),
        ("Passing <s = 0.2>", 0.2),
        ("Outer", 0.7),
        ("Branching", 0.3),
    ],
)
def test_an_attribute_that_is_left_out_takes_the_nearest_default(call, slope):
    calls = f"t = local.{call} (x)  y = local.Leaky <slope = 2.0> (t)"
    plain = model(f"y = LeakyRelu <alpha = {2 * slope}> (x)")
    assert_computes(model(calls, LEAKY, BARE, PASSING, OUTER, BRANCHING), plain)


@pytest.mark.parametrize(
    ("body", "inner", "outer"),
    [
        ("y = Softmax (x)", 17, None),
        ("y = Softmax (x)", 11, None),
        ("y = Softmax (x)", 16, 17),
        ("y = Softmax (x)", 17, 16),
        ("y = Softmax (x)", 11, 17),
        ("y = Softmax <axis = -2> (x)", 11, 17),
        ("y = Softmax <axis = -1> (x)", 12, 13),
        ("y = LogSoftmax <axis = 0> (x)", 11, 17),
        ("y = ReduceMean <axes = [1]> (x)", 17, 18),
        ("t = Unsqueeze <axes = [0]> (x)  y = Identity (t)", 11, 21),
        ("y = Clip <min = 0.0, max = 0.5> (x)", 9, 17),
        ("y = Identity (x)", 19, 17),
    ],
)
def test_a_body_means_what_its_own_opset_says(body, inner, outer):
    called = model("y = local.F (x)", function(f"F (x) => (y) {{ {body} }}", inner), opset=outer)
    assert_computes(called, model(body, opset=inner))


def test_a_domain_may_be_imported_by_a_function_alone():
    gelu = function("F (a) => (b) { b = com.microsoft.Gelu (a) }", more=', "com.microsoft": 1')
    assert_computes(model("y = local.F (x)", gelu), model("y = Gelu (x)", opset=20))


def test_overloads_are_told_apart():
    overloads = [
        function(f"F (a) => (b) {{ b = {op} (a) }}").replace("<", f'<overload: "{op}", ', 1)
        for op in ("Neg", "Relu")
    ]
    called = model("t = local.F:Neg (x)  y = local.F:Relu (t)", *overloads)
    assert_computes(called, model("t = Neg (x)  y = Relu (t)"))


@pytest.mark.parametrize("node", ["Gelu", "Softmax <axis = 1>"])
def test_a_body_that_cannot_be_converted_is_refused(node):
    called = model("y = local.F (x)", function(f"F (a) => (b) {{ b = {node} (a) }}", 20), opset=12)
    with pytest.raises(Error, match=rf"function 'F' has opset 20.* 12 \(see its {node[:4]}"):
        import_model(called)


def test_inlined_tensors_have_onnxs_own_names():
    """Calibration tables hold them."""
    inner = function("G (a) => (b) { t = Neg (a)  b = Relu (t) }")
    outer = function("F (a) => (b) { t = local.G (a)  u = Tanh (t)  b = local.G (u) }")
    called = model("t = local.F (x)  y = local.F (t)", inner, outer)
    expected = [node.output[0] for node in onnx.inliner.inline_local_functions(called).graph.node]
    assert [op.origin.tensor for op in ops_of(import_model(called))] == expected
