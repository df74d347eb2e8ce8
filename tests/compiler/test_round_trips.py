"""An export comes back into npuc with its own scales."""

import numpy as np
import pytest
from onnx_graphs import Graph, random_feeds

from npuc.compiler.backends import find_backend
from npuc.compiler.driver import finish, quantize_model
from npuc.simulator.interpreter import interpret


def chain(g, x):
    x = g.MaxPool(g.Relu(g.conv(x, 8, 8, group=8)), kernel_shape=[2, 2], strides=[2, 2])
    return g.conv(g.Concat(x, g.Relu(g.conv(x, 8, 8)), axis=1), 16, 4, strides=[2, 2])


def residual(g, x):
    return g.Relu(g.Add(x, g.conv(x, 8, 8)))


@pytest.mark.parametrize("name", ["onnx", "tflite"])
@pytest.mark.parametrize(("build", "codes"), [(chain, 0), (residual, 1)])
def test_it_gives_the_same_codes_but_for_a_sum(name, build, codes, tmp_path):
    g, backend = Graph(), find_backend(name)
    model = g.model(build(g, g.input(1, 8, 16, 16)))
    module = quantize_model(model, random_feeds(model), backend=backend, native_io=True)
    (path := tmp_path / f"model.{name}").write_bytes(finish(module, backend))
    feeds = {"x": np.random.default_rng(0).integers(-128, 128, (1, 16, 16, 8), np.int8)}
    (expected,), (actual,) = (
        interpret(x, feeds).values() for x in (module, quantize_model(path, no_host=True))
    )
    assert len(np.unique(expected)) > 30
    assert np.abs(actual.astype(int) - expected).max() <= codes
