"""Statistics use fast functions, which nothing else may see."""

import math

import numpy as np
import pytest

from npuc.dialects.expressions import Primitive, Term, evaluate, roughly

X = np.float32([*np.linspace(-12, 12, 4001), 0, 1e-20, -math.inf, math.inf, math.nan])


@pytest.mark.parametrize("name", ["erf", "exp", "tanh"])
def test_a_rough_function_is_close_and_leaves_the_exact_one_alone(name):
    expression = (Term(Primitive.INPUT), Term(Primitive(name), (0,)))
    expected = np.float32([getattr(math, name)(x) for x in X])
    with roughly():
        found = evaluate(expression, [X])
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_array_equal(evaluate(expression, [X]), expected)
