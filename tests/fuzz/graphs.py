"""Grows a random ONNX graph, keeping only operators whose values are fit to compare."""

from math import prod
from typing import NamedTuple

import numpy as np
from onnx_graphs import Graph, reference, sqnr_db
from onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    InvalidGraph,
    RuntimeException,
)

from . import blocks  # noqa: F401 (it adds to WAYS)
from .operators import CHANNELS, MOST_VALUES, WAYS, Unsuitable

REFUSALS = (Unsuitable, Fail, InvalidArgument, InvalidGraph, RuntimeException)
SIDES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 19, 28, 33, 56)
LENGTHS = (1, 2, 10, 33, 100, 257, 1001, 5003)
MOST_WEIGHTS = 200_000
STABLE_DB = 24  # what onnxruntime must keep of a result, with every tensor rounded to 8 bits


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]


class Draw:
    """A graph as it grows, and the random choices that operators make. `prequantized` gives QDQ."""

    def __init__(self, rng, prequantized):
        self.rng, self.prequantized = rng, prequantized
        self.g = Graph(opset=20, seed=rng.integers(1 << 30))
        self.tensors, self.feeds = [], {}
        self.rounded = {}  # the tensors' values, if each had been held in 8 bits

    def below(self, limit):
        return int(self.rng.integers(limit))

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def pick(self, *options):
        return options[self.below(len(options))]

    def shuffled(self, items):
        return [items[index] for index in self.rng.permutation(len(items))]

    def divisor(self, number):
        return self.pick(*(n for n in range(1, min(number, 64) + 1) if number % n == 0))

    def axis(self, x):
        """Rarely the first, which is usually the batch."""
        rank = len(x.shape)
        return 0 if rank == 1 or self.chance(0.05) else 1 + self.below(rank - 1)

    def partner(self, suits):
        """An earlier tensor whose shape suits."""
        return self.pick(*(tensor for tensor in self.tensors if suits(tensor.shape)))

    def weights(self, *shape):
        if prod(shape) > MOST_WEIGHTS:
            raise Unsuitable
        values = self.rng.normal(size=shape) * self.pick(1.5, 1.5, 3) / np.sqrt(prod(shape[1:]))
        values *= self.rng.random(shape) < self.pick(1, 1, 1, 0.3)
        if not self.prequantized:
            return self.g.constant(values)
        dtype, zero = self.pick((np.int8, 0), (np.int8, 0), (np.uint8, 120))
        peaks = np.abs(values).reshape(shape[0], -1).max(1) + 1e-3
        scales = (peaks if self.chance(0.5) else peaks.max()) / 120
        codes = np.rint(values.T / scales).T + zero
        zeros = np.full(scales.shape, zero, dtype)
        return self.g.DequantizeLinear(codes.astype(dtype), scales, zeros, axis=0)

    def bias(self, size):
        return [self.g.constant(self.rng.normal(size=size) / 4)] * self.chance(0.8)

    def add_input(self):
        shape = self.tensors[0].shape if self.tensors and self.chance(0.7) else self._input_shape()
        name = self.g.input(*shape)
        self.feeds[name] = values = self.rng.uniform(-1, 1, shape).astype(np.float32)
        self._keep(name, values, values)

    def _input_shape(self):
        while True:
            rows, channels = self.pick(*SIDES), self.pick(3, self.pick(*CHANNELS), 16, 32)
            image = (channels, rows, self.pick(rows, self.pick(*SIDES)))
            others = [(self.pick(*LENGTHS),), (channels, self.pick(*LENGTHS)), image[::-1]]
            shape = (self.pick(*[1] * 9, 2), *self.pick(*[image] * 9, *others))
            if 4 <= prod(shape) <= MOST_VALUES:
                return shape

    def try_operator(self):
        """Adds one of `WAYS`, usually on the latest tensor, and says whether it was kept."""
        x = self.tensors[-1] if self.chance(0.7) else self.pick(*self.tensors)
        ways, weights = zip(*((w, n) for w, n, ranks in WAYS if len(x.shape) in ranks), strict=True)
        add = ways[self.rng.choice(len(ways), p=np.divide(weights, sum(weights)))]
        nodes, constants = len(self.g.nodes), len(self.g.constants)
        try:
            names = np.atleast_1d(add(self, x)).tolist()
            results = reference(self.g.model(*names), self.feeds)
            if not all(map(_is_comparable, results.values())):
                raise Unsuitable
            noisy = self._from_rounded(self.g.nodes[nodes:], names)
            if sqnr_db(results, noisy) < STABLE_DB:
                raise Unsuitable
        except REFUSALS:
            del self.g.nodes[nodes:], self.g.constants[constants:]
            return False
        for name, values in results.items():
            self._keep(name, values, noisy[name])
        return True

    def _from_rounded(self, nodes, names):
        """What `nodes` give on the rounded tensors. Sums that cancel magnify that noise."""
        g = Graph(self.g.opset)
        g.nodes, g.constants = nodes, self.g.constants
        for name, values in self.rounded.items():
            g.input(*values.shape, name=name)
        return reference(g.model(*names), self.rounded)

    def _keep(self, name, values, noisy):
        low, high = min(values.min(), 0), max(values.max(), 0)
        scale = (high - low) / 255
        if self.prequantized and self.chance(0.9):
            dtype, lowest = self.pick((np.int8, -128), (np.uint8, 0))
            name = self.g.rounded(name, scale, round(-low / scale) + lowest, dtype)
        self.tensors.append(Tensor(name, values.shape))
        self.rounded[name] = np.rint(noisy / scale) * np.float32(scale)


def _is_comparable(values):
    """Of a sensible size and magnitude, and neither constant nor a few spikes."""
    if not (1 <= values.ndim <= 5 and 2 <= values.size <= MOST_VALUES):
        return False
    peak = np.abs(values).max()
    return 1e-3 < peak < 100 and values.std() > peak / 25


def random_model(rng, prequantized):
    draw = Draw(rng, prequantized)
    for _ in range(draw.pick(1, 1, 1, 1, 2, 3)):
        draw.add_input()
    inputs, wanted = len(draw.tensors), draw.pick(1, 2, 3, 4, 5, 6, 8, 12)
    while wanted:
        wanted -= draw.try_operator()
    read = {name for node in draw.g.nodes for name in node.input}
    outputs = [t.name for t in draw.tensors[inputs:] if t.name not in read or draw.chance(0.08)]
    return draw.g.model(*outputs)
