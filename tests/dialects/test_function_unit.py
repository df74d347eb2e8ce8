"""The bits, errors and special values of the vector engine's functions."""

import hashlib
import itertools
import math

import numpy as np
import pytest
from vector_maps import body, execute, lower, with_registers

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, convert
from npuc.dialects.expressions import BINARY, UNARY, Primitive, evaluate, roughly

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, NAN, TINY, HUGE = math.inf, math.nan, 2.0**-149, float(np.finfo(np.float32).max)
QUIET, STRANGE = 0x7FC00000, np.uint32(0xFFA00001).view(np.float32)
SPECIAL = np.float32([0, -0.0, TINY, -TINY, 0.5, -0.5, 1, -1, 2, -2, 3, -3, HUGE, -HUGE, INF, -INF])
SPECIAL = np.append(SPECIAL, STRANGE)

# The reference is float64, which is 29 bits more precise. Then the error in units in the last
# place that docs/arithmetic.md states, and a digest of the results.
FUNCTIONS = {
    "exp": (np.exp, 0.6, "87d5febdcc03"),
    "log": (np.log, 0.6, "613cba0f922e"),
    "tanh": (np.tanh, 0.8, "da6dc350def5"),
    "erf": (np.vectorize(math.erf), 0.8, "b6f7495ddd4e"),
    "sin": (np.sin, 0.7, "d601b261ff15"),
    "cos": (np.cos, 0.7, "43cb4dbcaef1"),
}


def arguments():
    """Of every size, then dense where functions change, then next to the zeros of sin and cos."""
    count = np.arange(30_000, dtype=np.uint32)
    every = (count * np.uint32(2_654_435_761)).view(np.float32)
    dense = [(count / len(count) - 0.5) * width for width in (220, 20, 3.1)]
    zeros = [*(count * (math.pi / 2)), 16367173 * 2.0**72]  # the last is the nearest of all
    return np.concatenate([every, *dense, zeros, SPECIAL], dtype=np.float32)


def apply(name, *operands):
    inputs = [("input", k) for k in range(len(operands))]
    return evaluate(body(*inputs, (name, *range(len(operands)))), operands)


def bits(values):
    """With every NaN as the canonical one."""
    values = np.float32(values)
    return np.where(np.isnan(values), QUIET, values.view(np.uint32))


def error_of(found, exact):
    """In units in the last place. Zeros, infinities and NaN must be exactly so."""
    is_special = ~np.isfinite(np.float32(exact)) | (exact == 0)
    np.testing.assert_array_equal(found.view(np.uint32)[is_special], bits(exact)[is_special])
    unit = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
    return (np.abs(found - exact) / unit)[~is_special].max()


def digest(values):
    return hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()[:12]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_stated_error_and_keeps_its_bits(name):
    (reference, bound, pinned), x = FUNCTIONS[name], arguments()
    found = apply(name, x)
    assert error_of(found, reference(x.astype(np.float64))) <= bound
    assert digest(found) == pinned


def test_a_power_has_its_stated_error_and_keeps_its_bits():
    x = np.abs(arguments())
    x = x[(x > 0) & (x < INF) & (x != 1)]
    share, results = np.resize(np.arange(-50, 51, dtype=np.float32) / 50, len(x)), []
    for octaves, bound in ((16, 0.8), (126, 2.5)):
        y = share * octaves / apply("log", x) * np.float32(0.6931472)
        results.append(apply("pow", x, y))
        assert error_of(results[-1], np.power(x, y, dtype=np.float64)) <= bound
    assert digest(np.stack(results)) == "4aaf8d6716b5"


def test_powers_of_special_values_follow_ieee_754():
    x, y = np.meshgrid(SPECIAL, SPECIAL)
    exact = np.power(*(np.where(np.isnan(v), NAN, v.astype(np.float64)) for v in (x, y)))
    assert error_of(apply("pow", x, y), exact) <= 2.5


def test_small_whole_powers_are_exact():
    x, y = np.float32(list(itertools.product(range(-15, 16), range(5)))).T
    assert apply("pow", x, y).tolist() == [int(a) ** int(b) for a, b in zip(x, y, strict=True)]


@pytest.mark.parametrize("name", ["tanh", "erf", "sin", "cos"])
def test_a_bounded_function_is_symmetric_and_never_passes_one(name):
    x = arguments()
    found = apply(name, x)
    assert np.nanmax(np.abs(found)) == 1
    np.testing.assert_array_equal(bits(apply(name, -x)), bits(found if name == "cos" else -found))


def on_engine(kernel, operands, shape):
    shapes, target = [*(x.shape for x in operands), shape], with_registers(128)
    instruction, views = lower(kernel, shapes, [DType.F32] * len(shapes), target)
    found = execute(instruction, views, operands, target)
    assert found.tobytes() == kernel.evaluate(operands, nn.Tensor(shape, DType.F32)).tobytes()
    return found


@pytest.mark.parametrize("primitive", [*UNARY, *BINARY, Primitive.SELECT])
def test_every_step_gives_one_nan(primitive):
    count = 3 if primitive is Primitive.SELECT else 1 + (primitive in BINARY)
    operands = [x.reshape(1, 1, 1, -1) for x in np.meshgrid(*[SPECIAL[[0, 1, 7, 14, 16]]] * count)]
    kernel = nn.Map(body(*(("input", k) for k in range(count)), (primitive, *range(count))))
    found = on_engine(kernel, operands, operands[0].shape)
    np.testing.assert_array_equal(found.view(np.uint32), bits(found))
    assert np.isnan(found).any() or primitive in (Primitive.LESS, Primitive.EQUAL)


@pytest.mark.parametrize(("name", "choose"), [("min", min), ("max", max)])
def test_an_extreme_keeps_nan_and_orders_the_zeros(name, choose):
    pairs = np.float32(list(itertools.product(SPECIAL, repeat=2)))
    expected = [
        NAN if np.isnan(pair).any() else choose(pair, key=lambda x: (x, math.copysign(1, x)))
        for pair in pairs
    ]
    np.testing.assert_array_equal(apply(name, *pairs.T).view(np.uint32), bits(expected))
    rows = np.tile(pairs, 11)[None, None, :, :21].copy()
    kernel = nn.Map(body(("input", 0), (f"reduce_{name}", 0)), axis=3)
    found = on_engine(kernel, [rows], (1, 1, len(pairs), 1))
    np.testing.assert_array_equal(found.view(np.uint32).ravel(), bits(expected))


def test_subnormals_are_kept():
    tiny = np.float32([3 * TINY])
    assert apply("add", tiny, tiny) == 6 * TINY
    assert apply("mul", tiny, np.float32([0.5])) == 2 * TINY  # a tie, to even
    assert apply("less", np.float32([0]), tiny) == 1
    assert convert(np.float32([2.0**-24]), DType.F16).view(np.uint16) == 1


def test_nan_narrows_to_one_pattern_or_to_the_zero_point():
    assert convert(SPECIAL[-1:], DType.F16).view(np.uint16) == 0x7E00
    assert convert(SPECIAL[-3:], DType.I8, 5).tolist() == [127, -128, 5]


@pytest.mark.parametrize("name", ["erf", "exp", "log", "tanh"])
def test_a_rough_function_is_close_and_leaves_the_exact_one_alone(name):
    x = np.float32([*np.linspace(-12, 12, 4001), 0, 1e-20, -INF, INF, NAN])
    exact = apply(name, x)
    with roughly():
        found = apply(name, x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, exact, rtol=1e-6)
    np.testing.assert_array_equal(apply(name, x), exact)
