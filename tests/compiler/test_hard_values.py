"""Ordinary models whose values INT8 or FP16 do not hold as they are."""

import numpy as np
import pytest
from hard_values import LEAST_DB, run

import npuc

pytestmark = pytest.mark.filterwarnings("error")
CASES = []
UNITS = np.logspace(-3, 3, 12)


def case(build):
    CASES.append(build)
    return build


@case
def padding_through_a_normalization(g):
    y = g.dense(g.fed((g.noise(1, 40, 32) + 1) * g.kept(40)[..., None]), 32, 48)
    return g.LpNormalization(g.dense(g.Relu(y), 48, 32))


@case
def standardized_features(g):
    x = g.fed((g.noise(1, 100, 12) + 500) * UNITS)
    return g.dense(g.Div(g.Sub(x, 500 * UNITS), UNITS), 12, 8)


@case
def batch_normalized_signals(g):
    x = g.fed((g.noise(1, 12, 100) - 40) * UNITS[:, None])
    y = g.BatchNormalization(x, np.ones(12), np.zeros(12), -40 * UNITS, UNITS**2, epsilon=0.0)
    return g.Conv(g.Clip(y, -3.0, 3.0), g.weights(8, 12, 3))


@case
def floor_under_a_logarithm(g):
    power = g.fed(np.square(g.noise(1, 60, 33)) * g.kept(60)[..., None])
    return g.Log(g.Max(g.MatMul(power, g.rng.random((33, 20))), 1e-10))


@case
def epsilon_under_a_logarithm(g):
    power = g.fed(np.square(g.noise(1, 60, 33)) * g.kept(60)[..., None])
    return g.dense(g.Log(g.Add(g.MatMul(power, g.rng.random((33, 20))), 1e-12)), 20, 8)


@case
def mask_of_minus_infinity(g):
    mask = g.fed(np.where(g.kept(20), 0, -np.inf))
    return g.attention(20, lambda scores: g.Add(scores, mask))


@case
def empty_cache_joined(g):
    past, x = g.fed(g.noise(1, 0, 16)), g.fed(g.noise(1, 6, 16))
    keys = g.Concat(g.Transpose(past, perm=[0, 2, 1]), g.Transpose(x, perm=[0, 2, 1]), axis=2)
    return g.MatMul(x, keys)


@case
def empty_cache_attended_to(g):
    keys, values = g.fed(g.noise(1, 16, 0)), g.fed(g.noise(1, 0, 16))
    x = g.fed(g.noise(1, 6, 16))
    return g.Add(g.MatMul(g.Softmax(g.MatMul(x, keys)), values), g.dense(x, 16, 16))


@pytest.mark.parametrize("precision", LEAST_DB)
@pytest.mark.parametrize("build", CASES)
def test_it_agrees_with_onnxruntime_on_the_npu(build, precision):
    db, on_host = run(build, precision)
    assert db > LEAST_DB[precision]
    assert on_host <= {"Sin", "Cos", "Cast", "Gather", "Floor"}


def test_a_symbolic_length_may_be_zero():
    def build(g):
        past = g.fed(g.noise(1, 0, 16))
        g.inputs[0].type.tensor_type.shape.dim[1].dim_param = "past"
        return g.Concat(past, g.dense(g.fed(g.noise(1, 2, 16)), 16, 16), axis=1)

    assert run(build, "fp16", input_shapes={"x": [1, 0, 16]}, batch=2)[0] > LEAST_DB["fp16"]
    with pytest.raises(npuc.Error, match="cannot make"):
        run(build, "fp16", input_shapes={"x": [1, -1, 16]})
