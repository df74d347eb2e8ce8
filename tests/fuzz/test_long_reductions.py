"""Reductions of any length, on any axis, run on the smallest machine."""

import numpy as np
import pytest
from onnx_graphs import Graph

from .cases import Case
from .checks import check

SMALLEST = {"sram.activation_bytes": 8192, "registers.vector": 8, "registers.accumulator": 1}


def softmax(g, x, shape, axis):
    return g.Softmax(x, axis=axis)


def layer_norm(g, x, shape, axis):
    gain, offset = (g.rng.uniform(0.5, 1.5, shape[axis:]) for _ in range(2))
    return g.LayerNormalization(x, gain, offset, axis=axis)


def instance_norm(g, x, shape, axis):
    return g.InstanceNormalization(x, np.ones(shape[1]), np.zeros(shape[1]))


def total(g, x, shape, axis):
    return g.ReduceSum(g.Mul(x, x), [axis])


CASES = [
    (softmax, (1, 4096), 1, "int8"),
    (softmax, (1, 10_007), 1, "fp16"),
    (softmax, (1, 3, 128, 33), 2, "int8"),
    (softmax, (1, 301, 37, 3), 1, "fp16"),
    (layer_norm, (1, 3, 1024), 2, "fp16"),
    (layer_norm, (1, 9, 3001), 2, "int8"),
    (instance_norm, (1, 5, 61, 67), 2, "fp16"),
    (total, (1, 37, 1009), 2, "int8"),
]


@pytest.mark.parametrize(("operator", "shape", "axis", "precision"), CASES)
def test_a_long_reduction_fits_the_smallest_sram(operator, shape, axis, precision):
    g = Graph()
    model = g.model(operator(g, g.input(*shape), shape, axis))
    assert check(Case(model, SMALLEST, {"precision": precision})) is None
