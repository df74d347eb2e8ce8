"""Comparisons and `select`, in a map's body and on the vector engine."""

import numpy as np
import pytest
from vector_maps import body, check_against_nn, with_registers
from xdsl.utils.exceptions import VerifyException

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType
from npuc.dialects.expressions import evaluate
from npuc.dialects.nn.body import expression_of, region_of

X, Y = ("input", 0), ("input", 1)
CASES = {
    "less": (body(X, Y, ("less", 0, 1)), lambda x, y: x < y),
    "equal": (body(X, Y, ("equal", 0, 1), ("add", 2, 1)), lambda x, y: (x == y) + y),
    "smaller": (
        body(X, Y, ("less", 0, 1), ("select", 2, 0, 1)),
        lambda x, y: np.where(x < y, x, y),
    ),
    "by a number": (
        body(X, Y, ("less", 0, 1), ("select", 0, 1, 2)),
        lambda x, y: np.where(x, y, x < y),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_body_keeps_its_terms_and_their_meaning(name):
    terms, expected = CASES[name]
    region = region_of(terms, 2)
    region.verify()
    assert expression_of(region.block) == terms
    x, y = np.meshgrid(*[np.float32([-1, -0.0, 0, 2, np.inf, np.nan])] * 2)
    np.testing.assert_array_equal(evaluate(terms, [x, y]), expected(x, y))
    check_against_nn(nn.Map(terms), [(1, 2, 3, 40)] * 3, [DType.F32] * 3, with_registers(8))


def test_another_predicate_is_refused():
    block = region_of(CASES["by a number"][0], 2).block
    test = next(op for op in block.ops if op.name == "arith.select").cond.owner
    test.operands = block.args
    with pytest.raises(VerifyException, match="compares by oeq or olt"):
        expression_of(block)
