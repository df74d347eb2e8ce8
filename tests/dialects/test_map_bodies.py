"""A map's body gets its ops when they are first looked at, and nothing shows the difference."""

import numpy as np
import pytest
from vector_maps import LAYER_NORM, SOFTMAX, body
from xdsl.builder import ImplicitBuilder
from xdsl.dialects.builtin import FloatAttr, f32
from xdsl.ir import Block
from xdsl.utils.exceptions import VerifyException

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.nn.body import expression_of, region_of
from npuc.dialects.terms import Terms


def both_readings(terms):
    """Spelled out, so that -0.0 differs from 0.0, and 1 from 1.0."""
    unbuilt, built = (region_of(terms, 3).block for _ in range(2))
    assert built.last_op.name == "nn.yield"
    return repr(expression_of(unbuilt)), repr(expression_of(built))


def random_terms(rng):
    """With dead terms, inputs that are read twice, and constants that need rounding."""
    terms = [("input", int(k)) for k in rng.integers(3, size=4)]
    terms += [("constant", value) for value in (0.1, -0.0, 0, 3)]
    arities = {"add": 2, "div": 2, "less": 2, "equal": 2, "select": 3, "exp": 1, "reduce_max": 1}
    for name in rng.choice(list(arities), 8):
        terms.append((name, *rng.integers(len(terms), size=arities[name]).tolist()))
    return body(*terms)


def typed_terms():
    terms = Terms()
    x = terms.lookup(terms.input(1, DType.I8), np.arange(256) - 128)
    half = terms.convert(x, DType.F16, 0.1, (-3, 0))
    terms.apply(Primitive.REDUCE_SUM, terms.apply(Primitive.MUL, half, half))
    return terms.expression()


def test_terms_read_the_same_before_and_after_the_ops_exist():
    rng = np.random.default_rng(0)
    for terms in (SOFTMAX, LAYER_NORM, typed_terms(), *(random_terms(rng) for _ in range(100))):
        unbuilt, built = both_readings(terms)
        assert unbuilt == built


def test_wrong_types_are_refused_before_the_ops_exist():
    terms = Term(Primitive.INPUT, dtype=DType.I8), Term(Primitive.EXP, (0,), dtype=DType.I8)
    with pytest.raises(VerifyException, match="exp cannot give i8"):
        expression_of(region_of(terms, 1).block)


def doubling():
    tensor = nn.Tensor((4,))
    kernel = nn.Map(body(("input", 0), ("constant", 2), ("mul", 0, 1)))
    return nn.build(kernel, Block(arg_types=[tensor.type]).args, tensor)


def test_an_edit_of_the_ops_changes_the_kernel():
    op = doubling()
    assert op.kernel.body[1].value == 2
    op.body.block.first_op.properties["value"] = FloatAttr(3, f32)
    assert op.kernel.body[1].value == 3


def test_a_first_look_adds_nothing_to_an_implicit_builder():
    op, other = doubling(), Block()
    with ImplicitBuilder(other):
        names = [inner.name for inner in op.body.ops]
    assert names == ["arith.constant", "arith.mulf", "nn.yield"] and not other.ops
