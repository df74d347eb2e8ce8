"""The `nn` passes on random graphs, against the interpreter's values from before they ran."""

import numpy as np
import pytest
from nn_graphs import RandomGraph, apply, shape

from npuc.dialects import nn
from npuc.dialects.module import segments
from npuc.simulator.interpreter import interpret
from npuc.transforms.nn import LEGALIZE, OPTIMIZE, Canonicalize

SEEDS = range(60)
MOVES = ["transpose", "take", "concatenate"]
ANY = [*MOVES, "reshape", "reshape", "binary", "unary", "reduce", "window"]
CNN = ["take", "concatenate", "binary", "unary", "window", "window"]


def random_module(seed, kinds, rank=None, steps=12):
    graph = RandomGraph(seed)
    graph.input([graph.pick([1, 2, 3, 4]) for _ in range(rank or graph.rng.integers(1, 7))])
    graph.grow(steps, kinds)
    return graph.module([graph.values[-1], graph.pick(graph.values)][: 1 + seed % 2])


def ops_of(module):
    """All but the constants that are weights or other parameters."""
    ops = (op for op in module.walk() if isinstance(op, nn.KernelOp))
    return [op for op in ops if not (isinstance(op, nn.ConstantOp) and op.is_parameter)]


def assert_same(expected, actual, tolerance=0.0):
    for name, values in expected.items():
        limit = tolerance * max(np.abs(values).max(), 1)
        np.testing.assert_allclose(actual[name], values, rtol=0, atol=limit, strict=True)


def assert_device_form(module):
    (segment,) = segments(module)
    results = segment.get_return_op().operands
    assert len(set(results)) == len(results)
    assert all(isinstance(y.owner, nn.KernelOp) and y.owner.inputs for y in results)
    assert all(len(shape(x)) == 4 for x in segment.args)
    for op in ops_of(module):
        assert len(op.tensor.shape) == 4
        if isinstance(op.kernel, nn.Move):
            assert all(piece.axes[0] == 0 for piece in op.kernel.pieces)
        if isinstance(op.kernel, nn.Map):
            assert op.kernel.axis != 0


@pytest.mark.parametrize("seed", SEEDS)
def test_composed_moves_give_the_same_values(seed):
    module, inputs = random_module(seed, MOVES)
    expected, before = interpret(module, inputs), len(ops_of(module))
    apply([Canonicalize()], module)
    assert_same(expected, interpret(module, inputs))
    assert len(ops_of(module)) <= before


@pytest.mark.parametrize("seed", SEEDS)
def test_legalizing_changes_no_value(seed):
    module, inputs = random_module(seed, ANY)
    expected = interpret(module, inputs)
    apply(LEGALIZE, module)
    assert_device_form(module)
    assert_same(expected, interpret(module, inputs))
    once = str(module)
    apply(LEGALIZE, module)
    assert str(module) == once


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("kinds", "rank"), [(ANY, None), (CNN, 4)], ids=["any", "cnn"])
def test_optimizing_keeps_the_values(seed, kinds, rank):
    module, inputs = random_module(seed, kinds, rank, steps=16)
    expected = interpret(module, inputs)
    apply([*OPTIMIZE, *LEGALIZE], module)
    assert_device_form(module)
    assert_same(expected, interpret(module, inputs), 1e-4)
