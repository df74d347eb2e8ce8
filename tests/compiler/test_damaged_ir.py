"""IR that was cut or wrongly edited is refused with its place and cause."""

import re

import pytest
from onnx_graphs import Graph, random_feeds

from npuc import Error, compile_model
from npuc.compiler import driver
from npuc.compiler.ir import print_module


@pytest.fixture(scope="module")
def text():
    g = Graph()
    model = g.model(g.conv(g.input(1, 8, 6, 6), 8, 16))
    return print_module(driver.quantize_model(model, random_feeds(model, 4)))


def cut_inside_its_weights(text):
    return text[: text.index('dense<"0x') + 500]


def without_a_closing_quote(text):
    return re.sub(r'(dense<"0x\w+)"', r"\1", text, count=1)


def with_a_wrong_output_shape(text):
    return text.replace("shape = [1, 16, 6, 6]", "shape = [1, 16, 6, 7]", 1)


def with_a_batch_of_zero(text):
    return text.replace("#nn.manifest<", "#nn.manifest<batch = 0, ")


def with_a_malformed_number(text):
    return re.sub(r'dense<"0x\w+"', "dense<[(1, 2, 3)]", text, count=1)


def with_two_blocks(text):
    without_manifest = "builtin.module {" + text[text.index("func.func") :]
    return re.sub(r"func\.return.*", r"\g<0>\n^bb1:\n\g<0>", without_manifest)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_inside_its_weights, "string"),
        (without_a_closing_quote, "string"),
        (with_a_wrong_output_shape, "its manifest is wrong: .* two sizes"),
        (with_a_batch_of_zero, "its manifest is wrong: a batch of 0"),
        (with_a_malformed_number, "unexpected token"),
        (with_two_blocks, "needs a body of one block"),
    ],
)
def test_it_is_refused(text, damage, cause, tmp_path):
    (path := tmp_path / "model.mlir").write_text(damage(text))
    with pytest.raises(Error, match=rf"model\.mlir:\d+:\d+: .*{cause}"):
        compile_model(path)
