"""Random graphs on values of any size. A result may be wrong, but never without a warning.

Inputs have sizes from 1e-12 to 1e6, rows of zeros, and masks.
"""

import warnings
from typing import NamedTuple

import numpy as np
from onnx import helper
from onnx_graphs import Graph, reference, sqnr_db

import npuc

from .checks import Failure
from .graphs import random_model

SAMPLES = 4
LEAST_DB = {"int8": 6, "fp16": 20}  # under this, a result is wrong rather than coarse
STEADY_DB = 50  # what onnxruntime must keep of a result, when its inputs change in their 14th bit
LOWEST = float(np.finfo(np.float32).min)


class RangeCase(NamedTuple):
    model: object
    feeds: list
    precision: str
    is_ordinary: bool  # its values are near 1, so it must be right, and get no warning

    def __str__(self):
        peaks = {name: float(np.abs(x).max()) for name, x in self.feeds[0].items()}
        return f"{helper.printable_graph(self.model.graph)}\n{self.precision}, inputs up to {peaks}"


class Tokens:
    """A graph on rows of features, as it grows. `size` is about that of the latest tensor."""

    def __init__(self, rng, size):
        self.rng, self.size, self.g = rng, size, Graph(seed=rng.integers(1 << 30))
        self.rows, self.width = self.pick(6, 40, 150), self.pick(4, 12, 32)
        self.feeds = [{} for _ in range(SAMPLES)]
        self.kept = np.arange(self.rows) < rng.integers(2, self.rows, (SAMPLES, 1, 1))
        values = rng.normal(size=(SAMPLES, 1, self.rows, self.width))
        if self.pick(True, False):
            self.x = self.fed(values * size * self.kept[..., None])
        else:
            units = size * 10 ** rng.uniform(-3, 0, self.width)
            means = units * self.pick(0, 3, 100)
            self.x = self.g.Div(self.g.Sub(self.fed(values * units + means), means), units)
            self.size = 1

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def fed(self, samples):
        name = self.g.input(*samples.shape[1:])
        for feed, sample in zip(self.feeds, samples, strict=True):
            feed[name] = sample.astype(np.float32)
        return name

    def projected(self, gain=1):
        weights = self.rng.normal(size=(self.width, self.width)) / np.sqrt(self.width)
        return self.g.MatMul(self.x, weights * gain)

    def epsilon(self, power=1):
        return float(self.size**power * self.pick(1e-3, 1e-6, 1e-10))

    def layer(self):
        return self.pick(self.g.Relu, self.g.Identity)(self.projected()), self.size

    def rescale(self):
        gain = 1 / self.size
        return self.pick(self.projected, lambda gain: self.g.Mul(self.x, gain))(gain), 1

    def normalize(self):
        g, axes = self.g, [self.pick(1, 2)]
        x = self.x if self.pick(True, False) else g.Sub(self.x, g.ReduceMean(self.x, axes=axes))
        variance = g.ReduceMean(g.Mul(x, x), axes=axes)
        return g.Div(x, g.Sqrt(g.Add(variance, self.epsilon(2)))), 1

    def unit_length(self):
        return self.g.Div(self.x, self.g.Max(self.g.ReduceL2(self.x, axes=[2]), self.epsilon())), 1

    def logarithm(self):
        g = self.g
        energy = g.MatMul(g.Abs(self.x), self.rng.random((self.width, self.width)))
        return g.Mul(g.Log(self.pick(g.Add, g.Max)(energy, self.epsilon())), 0.1), 1

    def energy(self):
        return self.g.Sqrt(self.g.ReduceMean(self.g.Pow(self.x, 2.0), axes=[1])), self.size

    def attend(self):
        g, gain = self.g, self.width**-0.25 / self.size
        scores = g.MatMul(self.projected(gain), g.Transpose(self.projected(gain), perm=[0, 2, 1]))
        fill = self.pick(-1e4, -1e9, LOWEST, -np.inf)
        hides_rows = fill in (-1e9, LOWEST) and self.pick(True, False)
        visible = self.kept[:, :, None] & (self.kept[..., None] | (not hides_rows))
        if fill == -np.inf or self.pick(True, False):
            mask = self.fed(np.where(visible, 0, fill))
        else:
            mask = g.Mul(g.Sub(1.0, self.fed(visible)), fill)
        return g.MatMul(g.Softmax(g.Add(scores, mask)), self.projected()), self.size

    def grow(self):
        steps = [self.layer, self.layer, self.rescale, self.normalize, self.unit_length]
        for _ in range(self.pick(1, 2, 3, 4)):
            self.x, self.size = self.pick(*steps, self.logarithm, self.attend)()
        return self.g.model(self.energy()[0] if self.rng.random() < 0.15 else self.x)


def _any_graph(rng, size):
    """One of the graphs that test the lowering, on inputs of `size` with rows of zeros."""
    model = random_model(rng, prequantized=False)
    feeds = [{} for _ in range(SAMPLES)]
    for value in model.graph.input:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for feed in feeds:
            kept = rng.random((*shape[:-1], 1)) < 0.8 if np.prod(shape[:-1]) > 8 else True
            feed[value.name] = np.float32(rng.uniform(-size, size, shape) * kept)
    return model, feeds


def random_range_case(seed):
    """Draws again until float32 itself gives a finite and steady result."""
    rng = np.random.default_rng(seed)
    precision, is_ordinary = ("int8", "fp16")[rng.integers(2)], rng.random() < 0.2
    while True:
        size = 1.0 if is_ordinary else 10 ** rng.uniform(-12, 6)
        if rng.random() < 0.4:
            model, feeds = _any_graph(rng, size)
        else:
            model, feeds = (tokens := Tokens(rng, size)).grow(), tokens.feeds
        nudged = [
            {k: np.float32(x * rng.uniform(1 - 2**-14, 1, x.shape)) for k, x in feed.items()}
            for feed in feeds
        ]
        expected = _expected(model, feeds)
        is_finite = all(np.isfinite(y).all() and y.any() for y in expected.values())
        if is_finite and _accuracy(expected, _expected(model, nudged)) > STEADY_DB:
            return RangeCase(model, feeds, precision, is_ordinary)


def _expected(model, feeds):
    runs = [reference(model, feed) for feed in feeds]
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


def _accuracy(expected, actual):
    """At the worst output, however small its values are."""
    peaks = {name: np.float64(np.abs(values).max()) for name, values in expected.items()}
    return min(sqnr_db(expected[name] / peak, actual[name] / peak) for name, peak in peaks.items())


def outcome(case):
    """The accuracy of the compiled model, and all that npuc said of it."""
    expected = _expected(case.model, case.feeds)
    with warnings.catch_warnings(record=True, action="always") as said:
        try:
            calib = case.feeds if case.precision == "int8" else None
            with npuc.Session(npuc.compile_model(case.model, calib, case.precision)) as session:
                runs = [session.run(list(expected), feed) for feed in case.feeds]
        except npuc.Error as refusal:
            return -np.inf, [str(refusal)]
    actual = dict(zip(expected, map(np.stack, zip(*runs, strict=True)), strict=True))
    own = [str(w.message) for w in said if "encountered in" not in str(w.message)]  # not NumPy's
    return _accuracy(expected, actual), own


def check_range(case):
    db, said = outcome(case)
    if db < LEAST_DB[case.precision] and not said:
        return Failure(f"{case.precision}: wrong without a warning", f"{db:.1f} dB")
    if case.is_ordinary and said:
        return Failure(f"{case.precision}: a warning on ordinary values", f"{db:.1f} dB: {said[0]}")
    return None
