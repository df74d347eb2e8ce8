"""A cache that is fed back, step after step, keeps its old entries to the bit."""

import numpy as np
import pytest
from onnx_graphs import Graph, reference, sqnr_db
from quantized_models import noise, quantized

import npuc
from npuc.simulator.interpreter import interpret

HEADS, DEPTH = 2, 16
WIDTH = HEADS * DEPTH


def appended(g, past, new, length):
    present = g.Concat(past, new, axis=2)
    return present, present


def rolled(g, past, new, length):
    """The model itself drops the oldest entry."""
    present = g.Concat(past, new, axis=2)
    return present, g.Slice(present, [1], [length + 1], [2])


def shifted_first(g, past, new, length):
    present = g.Concat(g.Slice(past, [1], [length], [2]), new, axis=2)
    return present, present


def read_before(g, past, new, length):
    """Attention reads only the old entries, so the join just leads to an output."""
    return past, g.Concat(past, new, axis=2)


def scaled(g, past, new, length):
    """As where each factor of the scores takes the root of the scale."""
    present = g.Concat(past, new, axis=2)
    return g.Mul(present, 0.5), present


def shared(g, past, new, length):
    """As where several query heads have one key head."""
    present = g.Concat(past, new, axis=2)
    return g.Expand(g.Slice(present, [0], [1], [1]), [1, HEADS, length + 1, DEPTH]), present


def blended(g, past, new, length):
    """A cache of fixed size, whose entry is chosen by a mask."""
    slot = np.float32(np.arange(length) == length - 1)[:, None]
    moved = g.Concat(g.Slice(past, [1], [length], [2]), g.Slice(past, [0], [1], [2]), axis=2)
    present = g.Add(g.Mul(moved, 1 - slot), g.Mul(new, slot))
    return present, present


def decoder(update, length, loudness):
    g = Graph()
    x = g.input(1, 1, WIDTH)
    pasts = [g.input(1, HEADS, length, DEPTH, name=name) for name in ("keys", "values")]
    q, *new = (
        g.Reshape(g.MatMul(x, g.rng.normal(size=(WIDTH, WIDTH)) * size / 6), [1, HEADS, 1, DEPTH])
        for size in (0.3 / loudness, loudness, 1)
    )
    (k, keys), (v, values) = (update(g, *pair, length) for pair in zip(pasts, new, strict=True))
    mixed = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), axis=-1), v)
    return g.model(g.MatMul(g.Reshape(mixed, [1, WIDTH]), g.weights(WIDTH, 8)), keys, values)


def stream(run, tokens, length):
    """Each step's inputs and outputs."""
    caches = [np.zeros((1, HEADS, length, DEPTH), np.float32)] * 2
    for x in tokens:
        feeds = {"x": x[None], "keys": caches[0], "values": caches[1]}
        yield feeds, (outputs := run(feeds))
        caches = [cache[:, :, -length:] for cache in outputs[1:]]


UPDATES = [appended, rolled, shifted_first, read_before, scaled, shared, blended]
TOKENS = noise(8, 1, WIDTH)


@pytest.mark.parametrize(
    ("update", "length", "loudness"),
    [(update, 63, 1) for update in UPDATES]
    + [(update, *case) for update in (read_before, blended) for case in [(7, 1), (63, 1e-4)]],
)
def test_old_entries_come_back_as_they_went_in(update, length, loudness):
    model = decoder(update, length, loudness)
    exact = list(stream(lambda x: [*reference(model, x).values()], TOKENS, length))
    calib = {name: np.concatenate([feeds[name] for feeds, _ in exact]) for name in exact[0][0]}
    module = quantized(model, calib)
    steps = list(stream(lambda x: [*interpret(module, x).values()], TOKENS, length))
    for feeds, (_, *presents) in steps:
        for name, present in zip(("keys", "values"), presents, strict=True):
            np.testing.assert_array_equal(present[:, :, -length:-1], feeds[name][:, :, 1:])
    for expected, actual in zip(exact[-1][1], steps[-1][1], strict=True):
        assert sqnr_db(expected, actual) > 20


@pytest.mark.parametrize("update", [rolled, blended])
def test_so_they_do_on_the_device(update):
    model = decoder(update, 63, 1)
    states = {"keys": model.graph.output[1].name, "values": model.graph.output[2].name}
    with npuc.Session(npuc.compile_model(model, TOKENS, states=states)) as session:
        _, *caches = session.run(None, {"x": TOKENS})
    for steps in caches:
        assert steps[:, :, -1].any()
        np.testing.assert_array_equal(steps[1:, :, :-1], steps[:-1, :, 1:])
