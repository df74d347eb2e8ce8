"""A compiled model gives the same INT8 outputs on each target and device."""

import numpy as np
import pytest
from device_rigs import Rig
from onnx_graphs import Graph, random_feeds, reference, sqnr_db

import npuc


def residual_network():
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 16, 16), 3, 16))
    x = g.Relu(g.Add(x, g.conv(g.conv(x, 16, 16, group=16), 16, 16, k=1)))
    return g.model(g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 16, 32))


MODEL = residual_network()
FEEDS = random_feeds(MODEL, 3)


def compiled(target):
    return npuc.compile_model(MODEL, FEEDS, target=target)


@pytest.fixture(scope="module")
def expected():
    (y,) = npuc.Session(compiled("edge32")).run(None, FEEDS)
    (first,) = reference(MODEL, {"x": FEEDS["x"][:1]}).values()
    assert sqnr_db(first, y[:1]) > 25
    return y


@pytest.mark.parametrize("target", ["edge32", "edge32x2", "edge32-a0", "micro8"])
def test_targets_devices_and_jitter_change_nothing(target, expected):
    loadable = compiled(target)
    for device, jitter in [("simulator", 5), ("driver", None), ("driver", 6)]:
        with npuc.Session(loadable, device=device, jitter=jitter) as session:
            np.testing.assert_array_equal(session.run(None, FEEDS)[0], expected)


def test_code_without_the_dma_workaround_is_wrong_on_first_silicon(expected):
    unaware = compiled("edge32")
    rig = Rig(npuc.load_target("edge32-a0"), belief=unaware.target)
    (y,) = npuc.Session(unaware, device=rig.runtime).run(None, FEEDS)
    assert not np.array_equal(y, expected)


def test_inputs_unlike_the_calibration_set_are_warned_of():
    session = npuc.Session(compiled("edge32"))
    with pytest.warns(UserWarning, match="of the values of input 'x' saturate"):
        session.run(None, FEEDS["x"] * 255)


def test_an_fp16_sample_gives_the_same_bits_alone_among_others_and_on_the_driver():
    g = Graph()
    model = g.model(g.conv(g.conv(g.input("N", 64, 3, 3), 64, 96), 96, 10))
    loadable, feeds = npuc.compile_model(model, precision="fp16"), random_feeds(model, samples=16)
    (together,) = npuc.Session(loadable).run(None, feeds)
    (one_by_one,) = npuc.Session(loadable, device="driver").run(None, feeds)
    np.testing.assert_array_equal(together, one_by_one)
    assert sqnr_db(reference(model, feeds), {model.graph.output[0].name: together}) > 50
