"""At every stage, printed IR is readable, and parses to what was printed."""

from functools import cache
from io import StringIO

import numpy as np
import pytest
from onnx_graphs import Graph
from quantized_models import noise
from xdsl.dialects.builtin import StringAttr
from xdsl.printer import Printer

from npuc.compiler import pipelines
from npuc.compiler.driver import prepare
from npuc.compiler.ir import parse_module, print_module
from npuc.compiler.quantization import QuantizationOptions, quantize
from npuc.dialects import nn
from npuc.dialects.records import elided_constants
from npuc.dialects.text import wrapped
from npuc.tools.commands.demo import FOLDER as DEMO
from npuc.transforms.tile import UnrollPass

STAGES = ("float", "quantized", "planned", "tile", "unrolled", "npu")
NAMES = {
    "plain": "{}",
    "long": "{}" + "/block" * 50,
    "hostile": '{} "a\\" \\22 }}> // -----\n%0 = (loc, \t\x1b[31m',
    "foreign": "{} свёртка 卷积 🙂",
    "long and escaped": "{}" + '卷积"\n' * 75,
}


def mixed_model(name):
    """Has a table, a map, a join, a pool, a residual and a product of two activations."""
    g = Graph()
    first = g.Tanh(g.conv(g.input(1, 4, 8, 8), 4, 8))
    second = g.Relu(g.Add(g.conv(first, 8, 8), first))
    joined = g.Concat(g.Mul(first, second), g.Sigmoid(second), axis=1)
    pooled = g.MaxPool(joined, kernel_shape=[2, 2], strides=[2, 2])
    model = g.model(g.Softmax(g.MatMul(pooled, pooled)))
    for node in model.graph.node:
        node.name = name.format(node.name)
        for names in (node.input, node.output):
            names[:] = [name.format(x) if x[0] == "t" else x for x in names]
    model.graph.output[0].name = model.graph.node[-1].output[0]
    return model


@cache
def printed(model):
    """For each stage, the text in full and with constants elided."""
    is_demo, texts = model == "demo", {}
    module = prepare(DEMO / "model.onnx" if is_demo else mixed_model(NAMES[model]))
    steps = {
        "planned": pipelines.plan(),
        "tile": pipelines.to_tile(),
        "unrolled": [UnrollPass()],
        "npu": [*pipelines.to_npu(), *pipelines.to_bundles()],
    }
    for stage in STAGES:
        if stage == "quantized":
            calib = DEMO / "calib.npz" if is_demo else noise(4, 4, 8, 8)
            quantize(module, "int8", calib, QuantizationOptions())
        pipelines.run_passes(module, steps.get(stage, []))
        with elided_constants():
            elided = print_module(module)
        texts[stage] = print_module(module), elided
    return texts


def parsed(text):
    return parse_module(text.encode())


def generic(module):
    stream = StringIO()
    Printer(stream, print_generic_format=True, print_debuginfo=True).print_op(module)
    return wrapped(stream.getvalue())


def test_the_mixed_model_has_each_kind_of_op():
    text, _ = printed("plain")["quantized"]
    for part in ("nn.map", "nn.lookup", "nn.move", "nn.pool", "nn.matmul", " table ", " residual "):
        assert part in text


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("model", ["demo", "plain", "hostile", "foreign"])
def test_both_forms_parse_to_what_was_printed(model, stage):
    text, _ = printed(model)[stage]
    module = parsed(text)
    assert module.is_structurally_equivalent(parsed(text))
    assert print_module(module) == text
    again = parsed(generic(module))
    assert again.is_structurally_equivalent(module)
    assert print_module(again) == text


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("model", ["demo", "plain"])
def test_an_unknown_attribute_survives_on_every_op(model, stage):
    module = parsed(printed(model)[stage][0])
    for index, op in enumerate(module.walk()):
        op.attributes["my.note"] = StringAttr(f"{op.name} {index}")
    notes = [op.attributes.get("my.note") for op in parsed(print_module(module)).walk()]
    assert notes == [op.attributes["my.note"] for op in module.walk()]


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("model", ["demo", *NAMES])
def test_no_line_is_long_once_constants_are_elided(model, stage):
    _, elided = printed(model)[stage]
    assert [line for line in elided.split("\n") if len(line) > 200] == []


@pytest.mark.parametrize("model", NAMES)
def test_names_come_back_whole(model):
    ops = parsed(printed(model)["quantized"][0]).walk()
    names = {name for op in ops if isinstance(op, nn.KernelOp) for name in op.origin.nodes}
    assert names == {node.name for node in mixed_model(NAMES[model]).graph.node}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("values", [[-np.inf, 1], [np.nan], [1, -0.0], [2**15, 1e-7], [1e9, 1]])
def test_odd_constants_keep_their_bits_in_both_forms(values, dtype):
    with np.errstate(over="ignore"):
        array = np.array(values, dtype)
    kind = f"tensor<{len(values)}xf{8 * array.itemsize}>"
    module = parsed(f'%x = nn.constant dense<"0x{array.tobytes().hex()}"> : {kind}')
    for text in (print_module(module), generic(module)):
        assert parsed(text).ops.first.kernel.value.tobytes() == array.tobytes()
