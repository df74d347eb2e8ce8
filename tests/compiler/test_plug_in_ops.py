"""Ops that a plug-in defines in NumPy, from their operators to the machine."""

import numpy as np
import pytest
from onnx_graphs import Graph, random_feeds, reference, sqnr_db
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, operand_def

import npuc
from npuc.compiler import driver, pipelines
from npuc.dialects import nn
from npuc.frontend import apply, compute, operator, registry
from npuc.simulator.interpreter import interpret
from npuc.transforms.nn import LEGALIZE
from npuc.transforms.quantize.graph import kernel_ops


@irdl_op_definition
class ArctangentOp(nn.FunctionOp):
    name = "test.arctangent"

    def compute(self, x):
        return np.arctan(x)


@irdl_op_definition
class DifferenceOp(nn.KernelOp):
    name = "test.difference"
    a = operand_def(TensorType)
    b = operand_def(TensorType)

    def compute(self, a, b):
        return a - b


@pytest.fixture(autouse=True)
def operators(monkeypatch):
    """They take over ONNX's own operators, so that onnxruntime is the reference."""
    monkeypatch.setattr(registry, "OPERATORS", dict(registry.OPERATORS))
    operator("Atan")(lambda node: apply(ArctangentOp, node.inputs, node.inputs[0].shape))
    operator("Sub")(lambda node: apply(DifferenceOp, node.inputs, node.inputs[0].shape))


def model_of(shape, build):
    g = Graph()
    return g.model(build(g, g.input(*shape)))


def between(g, x):
    return g.conv(g.Atan(g.conv(x, 8, 8, name="first"), name="atan"), 8, 8, name="second")


def checked(model, precision=None, **options):
    """The quantized module, whose program gives its bits and is near to onnxruntime."""
    samples, feeds = random_feeds(model, 8), random_feeds(model)
    module = driver.quantize_model(model, samples, precision, no_host=True, **options)
    (expected,), (exact,) = reference(model, feeds).values(), interpret(module, feeds).values()
    (actual,) = npuc.Session(driver.build(module.clone())).run(None, feeds)
    assert sqnr_db(exact, actual) > 60 if options or precision else np.array_equal(actual, exact)
    assert sqnr_db(expected, actual) > 28
    return module


IMAGE = (1, 8, 16, 16)
CASES = {
    "between convolutions": (IMAGE, between, True),
    "small": ((1, 8, 2, 2), between, True),
    "last": (IMAGE, lambda g, x: g.Atan(g.conv(x, 8, 8)), True),
    "small and last": ((1, 12), lambda g, x: g.Atan(g.MatMul(x, g.weights(12, 5))), True),
    "twice": (IMAGE, lambda g, x: g.Atan(g.Atan(g.conv(x, 8, 8))), True),
    "alone": ((7,), lambda g, x: g.Atan(x), False),
    "of rank 6": ((1, 2, 3, 2, 3, 4), lambda g, x: g.Atan(x), False),
    "amid reductions": ((1, 4, 9), lambda g, x: g.Softmax(g.Atan(g.Softmax(x))), False),
    "with a shortcut": (IMAGE, lambda g, x: g.Add(g.Atan(y := g.conv(x, 8, 8)), y), False),
    "joined": ((1, 6), lambda g, x: g.Concat(g.Atan(x), g.Exp(x), axis=1), False),
}


@pytest.mark.parametrize("case", CASES)
def test_a_function_gets_its_table(case):
    shape, build, is_fused = CASES[case]
    ops = kernel_ops(checked(model_of(shape, build)))
    tables = [op for op in ops if getattr(op.kernel, "table", None) is not None]
    assert [type(op) for op in tables] == [nn.ConvOp if is_fused else nn.LookupOp]


@pytest.mark.parametrize("layer", ["first", "second"])
def test_a_function_stays_a_table_beside_a_layer_in_fp16(layer):
    checked(model_of(IMAGE, between), quantization=npuc.QuantizationOptions(fp16=(layer,)))


def test_a_function_stays_a_table_in_mixed_precision():
    checked(model_of(IMAGE, between), "mixed")


def test_a_function_is_not_blamed_for_a_poor_result():
    """A few large values ruin the others, but FP16 is no way out for a table."""
    model = model_of((1, 64), lambda g, x: g.Atan(x))
    samples = np.random.default_rng(0).standard_cauchy((8, 64)).astype(np.float32) ** 3
    options = npuc.QuantizationOptions(keep_strays=True)
    with pytest.warns(UserWarning, match="reaches only"):
        npuc.compile_model(model, samples, no_host=True, quantization=options)


def test_a_function_of_a_quantized_model_keeps_its_grids():
    model = model_of((1, 64), lambda g, x: g.rounded(g.Atan(g.rounded(x, 0.01)), 0.008, 5))
    feeds = random_feeds(model)
    (actual,) = npuc.Session(npuc.compile_model(model, no_host=True)).run(None, feeds)
    np.testing.assert_allclose(actual, *reference(model, feeds).values(), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"precision": "fp16"}, {"quantization": npuc.QuantizationOptions(fp16=("atan",))}]
)
def test_a_function_in_fp16_is_refused_by_its_node(options):
    model = model_of(IMAGE, between)
    with pytest.raises(npuc.Error, match=r"node 'atan': .* test\.arctangent; .* in INT8"):
        npuc.compile_model(model, random_feeds(model), **options)


def test_layout_changes_cancel_across_a_plug_ins_ops():
    def build(g, x):
        difference = g.Sub(g.Atan(g.conv(x, 8, 8)), g.conv(x, 8, 8))
        return g.conv(g.Sub(difference, g.weights(8, 1, 1)), 8, 8)

    module = driver.prepare(model := model_of(IMAGE, build))
    assert not any(isinstance(op, nn.MoveOp) for op in kernel_ops(module))
    feeds = random_feeds(model)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 100


@pytest.mark.parametrize("shape", [(5,), (2, 3), (2, 3, 2, 3, 4)])
def test_a_plug_ins_ops_get_rank_4(shape):
    model = model_of(shape, lambda g, x: g.Sub(x, g.Atan(x)))
    pipelines.run_passes(module := driver.prepare(model), LEGALIZE)
    assert {len(op.tensor.shape) for op in kernel_ops(module)} == {4}
    feeds = random_feeds(model)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 100


@pytest.mark.parametrize(
    ("importer", "count", "cause"),
    [
        (lambda n: apply(DifferenceOp, n.inputs, (4,)), 1, r"1 input, but test.difference .*a, b"),
        (lambda n: apply(ArctangentOp, n.inputs, (4,)), 2, "2 inputs, but test.arctangent"),
        (lambda n: compute(lambda a, b: a - b, *n.inputs), 3, "with 3 inputs"),
        (lambda n: n.inputs[1], 1, "with 1 input"),
    ],
)
def test_a_wrong_number_of_inputs_is_refused_at_the_node(importer, count, cause):
    operator("Odd", domain="org.test")(importer)
    model = model_of((4,), lambda g, x: g.Odd(*[x] * count, domain="org.test", name="odd"))
    with pytest.raises(npuc.Error, match=f"node 'odd' .*{cause}"):
        npuc.compile_model(model, precision="fp16")
