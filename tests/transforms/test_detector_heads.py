"""Detectors' heads are decoded in their own layout, with onnxruntime's values."""

import numpy as np
import pytest
from detector_heads import HEADS, Level, yolo8
from nn_graphs import apply
from onnx_graphs import Graph, random_feeds, reference, sqnr_db

import npuc
from npuc.dialects import nn
from npuc.frontend import import_model
from npuc.simulator.interpreter import interpret
from npuc.transforms.nn import OPTIMIZE


def detector(decode, sizes, samples=1, classes=20, **options):
    g = Graph()
    shapes = [(samples, 32, *size) for size in sizes]
    levels = [Level(g.input(*shape), shape, 8 << k) for k, shape in enumerate(shapes)]
    return g.model(*decode(g, levels, classes, **options))


@pytest.mark.parametrize("decode", HEADS)
@pytest.mark.parametrize(
    ("sizes", "samples"), [([(8, 12), (4, 6), (1, 1)], 1), ([(9, 8), (9, 8)], 2)]
)
def test_all_work_is_done_on_the_heads_images(decode, sizes, samples):
    model = detector(decode, sizes, samples)
    module, feeds = import_model(model), random_feeds(model)
    apply(OPTIMIZE, module)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 100
    for op in module.walk():
        if isinstance(op, nn.MapOp | nn.ConvOp):
            assert op.tensor.shape[:2] in [(samples, rows) for rows, _ in sizes]
        if isinstance(op, nn.MoveOp):
            assert all(piece.axes == tuple(sorted(piece.axes)) for piece in op.kernel.pieces)


def test_heads_on_unlike_grids_keep_their_own():
    def rounded(x, scale):
        grid = np.float32(scale), np.int8(0)
        return g.DequantizeLinear(g.QuantizeLinear(x, *grid), *grid)

    g = Graph()
    x = g.input(1, 16, 8, 8)
    fine, coarse = rounded(g.conv(x, 16, 16), 1 / 512), rounded(g.conv(x, 16, 16), 1 / 32)
    model = g.model(rounded(g.Concat(fine, coarse, axis=2), 1 / 32))
    module, feeds = import_model(model), random_feeds(model)
    apply(OPTIMIZE, module)
    assert sqnr_db(reference(model, feeds), interpret(module, feeds)) > 40


def compiled(model, **options):
    """The outputs and the report of one run, and onnxruntime's outputs."""
    feeds = random_feeds(model)
    expected = reference(model, feeds)
    session = npuc.Session(npuc.compile_model(model, random_feeds(model, 4), **options))
    return dict(zip(expected, session.run(None, feeds), strict=True)), session.report(), expected


@pytest.mark.parametrize("target", ["edge32", "edge32x2", "edge32-a0"])
def test_stacked_heads_give_the_bits_of_a_copied_join(target):
    model = detector(yolo8, [(8, 8), (4, 4), (3, 1)])
    found, report, expected = compiled(model, target=target)
    copied, slower, _ = compiled(model, target=target, disable="aliasing")
    assert sqnr_db(copied, found) == np.inf
    assert report["dram_bytes"] < slower["dram_bytes"]
    ((want,), (got,)) = expected.values(), found.values()
    assert min(sqnr_db(want[:, part], got[:, part]) for part in (slice(4), slice(4, None))) > 40
