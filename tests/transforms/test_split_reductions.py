"""A long reduction is split into maps that fit any SRAM, and keeps its value."""

import numpy as np
import pytest
from vector_maps import LAYER_NORM, SOFTMAX, body, lower, random_values, with_registers
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import Primitive
from npuc.dialects.terms import Terms
from npuc.simulator.nn_interpreter import run_nn
from npuc.transforms.vector import SplitReductions


def split(kernel, operands, result):
    """The segment that holds one map, after the pass."""
    segment = func.FuncOp("main", ([x.type for x in operands], [result.type]))
    op = nn.build(kernel, segment.args, result)
    segment.body.block.add_ops([op, func.ReturnOp(op.result)])
    module = ModuleOp([segment])
    SplitReductions().apply(Context(), module)
    module.verify()
    return segment


def reductions(segment):
    """The lengths that the segment's maps reduce."""
    maps = [op for op in segment.body.ops if isinstance(getattr(op, "kernel", None), nn.Map)]
    return [
        max(nn.Tensor.of(value).shape[op.kernel.axis] for value in op.inputs)
        for op in maps
        if op.kernel.axis is not None
    ]


@pytest.mark.parametrize(
    ("shape", "axis", "longest"),
    [
        ((1, 50_000), 1, 4096),
        ((9, 10_007), 1, 512),  # a prime leaves a rest
        ((2, 3001, 40), 1, 256),
        ((5003, 3), 0, 1365),
        ((1, 700, 50, 3), 1, 85),
    ],
)
def test_a_long_softmax_keeps_its_value(shape, axis, longest):
    x = random_values(np.random.default_rng(0), shape, DType.F16)
    segment = split(nn.Map(SOFTMAX, axis), [nn.Tensor(shape, DType.F16)], nn.Tensor(shape))
    powers = np.exp(x.astype(np.float64))
    expected = powers / powers.sum(axis, keepdims=True)
    np.testing.assert_allclose(run_nn(segment, [x])[0], expected, rtol=1e-5)
    assert max(reductions(segment)) <= longest


def test_conversions_stay_at_the_ends():
    x = random_values(np.random.default_rng(0), (1, 20_011, 32), DType.I8)
    kernel = nn.Map(
        body(("input", 0), ("reduce_sum", 0)), 1, (Rescale(0.5, -1),), Rescale(2**-9, 5)
    )
    segment = split(kernel, [nn.Tensor(x.shape, DType.I8)], nn.Tensor((1, 1, 32), DType.I8))
    expected = np.rint((x + 1.0).sum(1, keepdims=True) / 1024) + 5
    np.testing.assert_array_equal(run_nn(segment, [x])[0], expected)
    assert max(reductions(segment)) < 256


@pytest.mark.parametrize(("inputs", "rounds"), [(20, 1), (2, 90)])
def test_a_large_map_becomes_programs_that_any_engine_holds(inputs, rounds):
    terms = Terms()
    total = terms.input(0)
    for index in [*range(inputs)] * rounds:
        total = terms.apply(Primitive.TANH, terms.apply(Primitive.ADD, total, terms.input(index)))
    kernel, tensor = nn.Map(terms.expression()), nn.Tensor((1, 2, 3, 40), DType.F16)
    segment = split(kernel, [tensor] * inputs, tensor)
    values = random_values(np.random.default_rng(0), (inputs, *tensor.shape), DType.F16)
    np.testing.assert_array_equal(run_nn(segment, list(values))[0], kernel.evaluate(values, tensor))
    for op in list(segment.body.ops)[:-1]:
        tensors = [*map(nn.Tensor.of, op.inputs), op.tensor]
        shapes, dtypes = [x.shape for x in tensors], [x.dtype for x in tensors]
        instruction, _ = lower(op.kernel, shapes, dtypes, with_registers(8, 1, 8))
        assert len(instruction.steps) <= 128
        assert len(instruction.inputs) <= 8


def test_reductions_of_unlike_lengths_get_a_map_each():
    terms = body(("input", 0), ("reduce_sum", 0), ("input", 1), ("reduce_max", 2), ("add", 1, 3))
    segment = split(nn.Map(terms, 1), [nn.Tensor((1, 3)), nn.Tensor((1, 4))], nn.Tensor((1, 1)))
    assert reductions(segment) == [3, 4]
    assert run_nn(segment, [np.float32([[1, 2, 3]]), np.float32([[4, 9, 5, 6]])]) == [15]


@pytest.mark.parametrize(
    ("terms", "shapes", "dtype"),
    [
        (SOFTMAX, [(1, 1001)], DType.F16),
        (SOFTMAX, [(1, 4420, 2)], DType.I8),
        (LAYER_NORM, [(1, 64, 384), (1, 1, 384), (1, 1, 384)], DType.F16),
        (LAYER_NORM, [(1, 64, 1024), (1, 1, 1024), (1, 1, 1024)], DType.F16),
    ],
)
def test_common_sizes_stay_whole(terms, shapes, dtype):
    tensors = [nn.Tensor(shape, dtype) for shape in shapes]
    segment = split(nn.Map(terms, len(shapes[0]) - 1), tensors, tensors[0])
    assert len(segment.body.ops) == 2


@pytest.mark.parametrize(("rows", "length", "maps"), [(256, 32, 2), (255, 32, 1), (256, 65, 1)])
def test_the_reciprocals_of_many_short_rows_are_a_map_of_their_own(rows, length, maps):
    rng = np.random.default_rng(0)
    x, sums = (random_values(rng, (1, rows, n), DType.F16) for n in (length, 1))
    terms = body(("input", 0), ("input", 1), ("constant", 3), ("div", 2, 1), ("mul", 0, 3))
    operands = [nn.Tensor(each.shape, DType.F16) for each in (x, sums)]
    segment = split(nn.Map(terms), operands, nn.Tensor(x.shape))
    assert sum(isinstance(op, nn.MapOp) for op in segment.body.ops) == maps
    expected = x.astype(np.float32) * (3 / sums.astype(np.float32))
    np.testing.assert_array_equal(run_nn(segment, [x, sums])[0], expected)
