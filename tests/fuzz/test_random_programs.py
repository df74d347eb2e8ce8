"""A quick slice of the random programs, and proof that the checks and the shrinker work."""

from dataclasses import replace

import pytest
from onnx_graphs import Graph

from npuc.dialects.expressions import Primitive, compute
from npuc.dialects.npu import vector_engine

from .cases import Case, random_case
from .checks import check
from .shrinking import shrink


@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_is_right_at_every_level(seed):
    assert check(random_case(seed)) is None, f"PYTHONPATH=tests python -m fuzz {seed}"


def test_one_slice_of_an_fp16_input_may_be_int8():
    g = Graph()
    _, rest = g.Split(g.input(1, 16, 12, 12), [11, 5], axis=1, outputs=2)
    part, _ = g.Split(rest, [1, 4], axis=1, outputs=2)
    rows = g.Conv(g.Transpose(part, perm=[0, 2, 1, 3]), g.weights(24, 1, 1, 1), group=12)
    model = g.model(g.Sin(g.Reshape(rest, [1, 5, 1, 12, 12])), rows)
    assert check(Case(model, {}, {"precision": "mixed"})) is None


def test_a_seed_gives_one_case():
    assert random_case(7) == random_case(7) != random_case(8)


def test_a_faulty_engine_is_caught_and_its_case_shrunk(monkeypatch):
    def wrong(primitive, operands, dtype):
        return compute(Primitive.TANH if primitive is Primitive.EXP else primitive, operands, dtype)

    monkeypatch.setattr(vector_engine, "compute", wrong)
    g = Graph()
    x = g.Relu(g.conv(g.input(1, 3, 6, 6), 3, 8))
    model = g.model(g.Neg(g.Softmax(x, axis=1)), g.Tanh(x))
    case = Case(model, {"cores": 2, "array.depth": 8}, {"precision": "fp16", "batch": 2})
    kind = check(case).kind
    assert kind.endswith("wrong values")
    small = shrink(case, lambda smaller: (found := check(smaller)) and found.kind == kind)
    assert [node.op_type for node in small.model.graph.node] == ["Softmax"]
    assert small == replace(small, target={}, options={"precision": "fp16"})
