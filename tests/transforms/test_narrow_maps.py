"""Narrowed maps take few cycles, and keep their stated error on the hardest operands."""

import numpy as np
import pytest
from vector_maps import MULTIPLY, SOFTMAX, body, check_against_nn
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import Primitive, arity
from npuc.dialects.terms import Terms
from npuc.targets import load_target
from npuc.transforms.quantize import NarrowMaps

EDGE32 = load_target("edge32")
I8, F16, F32 = DType.I8, DType.F16, DType.F32
GRID, RESULT = Rescale(0.0625, 3), Rescale(20.0, -7)
ROWS, WIDTH = 64, 384
SHAPE, CHANNEL = (1, 1, ROWS, WIDTH), (1, 1, 1, WIDTH)
RNG = np.random.default_rng(0)
GAMMA, BETA = (RNG.uniform(*ends, CHANNEL).astype(np.float32) for ends in ((0.3, 2), (-1, 1)))


def narrowed(kernel, operands, result, exact=False):
    """An operand is a tensor, or the values of a constant."""
    tensors = [x for x in operands if isinstance(x, nn.Tensor)]
    segment = func.FuncOp("main", ([x.type for x in tensors], [result.type]))
    arguments, inputs = iter(segment.args), []
    for x in operands:
        if not isinstance(x, nn.Tensor):
            segment.body.block.add_op(known := nn.build(nn.Constant(x), [], tensor_of(x)))
        inputs.append(next(arguments) if isinstance(x, nn.Tensor) else known.result)
    op = nn.build(kernel, inputs, result)
    segment.body.block.add_ops([op, func.ReturnOp(op.result)])
    module = ModuleOp([segment])
    NarrowMaps(exact).apply(Context(), module)
    module.verify()
    return segment.body.block.last_op.operands[0].owner.kernel


def tensor_of(x):
    return x if isinstance(x, nn.Tensor) else nn.Tensor(x.shape, DType.of(x))


def cycles(kernel, operands, result):
    """For 32 values, to the nearest cycle."""
    tensors = [*map(tensor_of, operands), result]
    program = check_against_nn(
        kernel, [x.shape for x in tensors], [x.dtype for x in tensors], EDGE32
    )
    return round(program.timing(EDGE32).work * 32 / result.size)


def hard_rows(tensor, rng):
    """Plain rows of every size, rows with one outlier, constant ones, and the type's extremes."""
    x = rng.normal(size=tensor.shape)
    x[..., 1::4, 1:] *= 1e-3
    x[..., 2:3, :], x[..., 3:4, :] = 1, 0
    sizes = (3, 200) if tensor.dtype is I8 else (1e-3, 1e5)
    x *= np.exp(rng.uniform(*np.log(sizes), (*tensor.shape[:-1], 1)))
    x[..., 4:5, :] = np.sign(x[..., 4:5, :] - 1) * 1e5
    if tensor.dtype is I8:
        return np.rint(x).clip(-128, 127).astype(np.int8)
    return x.clip(-65504, 65504).astype(tensor.dtype.numpy)


def differences(kernel, found, operands, result, seed=0):
    rng = np.random.default_rng(seed)
    values = [hard_rows(x, rng) if isinstance(x, nn.Tensor) else x for x in operands]
    old, new = (k.evaluate(values, result).astype(float) for k in (kernel, found))
    return np.abs(new - old)


def normalization(centred, affine):
    terms, add, mul = Terms(), Primitive.ADD, Primitive.MUL

    def mean(x):
        return terms.apply(mul, terms.apply(Primitive.REDUCE_SUM, x), terms.constant(1 / WIDTH))

    x = terms.input(0)
    x = terms.apply(Primitive.SUB, x, mean(x)) if centred else x
    squares = terms.apply(Primitive.POW, x, terms.constant(2))
    root = terms.apply(Primitive.SQRT, terms.apply(add, mean(squares), terms.constant(1e-12)))
    y = terms.apply(Primitive.DIV, x, root)
    if affine:
        terms.apply(add, terms.apply(mul, y, terms.input(1)), terms.input(2))
    return terms.expression()


@pytest.mark.parametrize(
    ("dtype", "centred", "affine", "most"),
    [
        # Load 1, convert 2, square 2, sum 4, scale 1, store 1; and 2 for the work of each row.
        (I8, False, False, 13),
        (F16, False, False, 15),
        (I8, True, False, 23),
        (F16, True, False, 24),
        (I8, True, True, 29),
        (F16, True, True, 30),
    ],
)
def test_a_normalization(dtype, centred, affine, most):
    operands, result = [nn.Tensor(SHAPE, dtype), *[GAMMA, BETA] * affine], nn.Tensor(SHAPE, I8)
    sources = (GRID if dtype is I8 else Rescale(), *[Rescale()] * 2 * affine)
    kernel = nn.Map(normalization(centred, affine), 3, sources, RESULT)
    found = narrowed(kernel, operands, result)
    assert cycles(found, operands, result) <= most
    moved = differences(kernel, found, operands, result)
    assert moved.max() <= 1
    assert moved.mean() < 0.02


@pytest.mark.parametrize(("exact", "expected"), [(False, 1 + 2 + 1), (True, 1 + 4 + 1)])
def test_a_gate_is_a_load_a_scale_and_a_store(exact, expected):
    operands, result = [nn.Tensor(SHAPE, I8), nn.Tensor(CHANNEL, I8)], nn.Tensor(SHAPE, I8)
    kernel = nn.Map(MULTIPLY, None, (GRID, Rescale(1 / 255, -128)), Rescale(21.7, -7))
    found = narrowed(kernel, operands, result, exact)
    assert cycles(found, operands, result) == expected
    assert differences(kernel, found, operands, result).mean() < (1e-4 if exact else 0.02)


def test_a_factor_that_may_overflow_stays_in_float32():
    operands, result = [nn.Tensor(SHAPE, I8), nn.Tensor(CHANNEL, F16)], nn.Tensor(SHAPE, I8)
    found = narrowed(nn.Map(MULTIPLY, None, (GRID, Rescale()), RESULT), operands, result)
    assert cycles(found, operands, result) == 1 + 4 + 1


def test_a_softmax_divides_once_for_each_row():
    operands, result = [nn.Tensor(SHAPE, I8)], nn.Tensor(SHAPE, I8)
    kernel = nn.Map(SOFTMAX, 3, (GRID,), Rescale(256, -128))
    found = narrowed(kernel, operands, result, exact=True)
    assert cycles(found, operands, result) <= cycles(kernel, operands, result) - 16
    assert differences(kernel, found, operands, result).mean() < 1e-4


@pytest.mark.parametrize(("last", "dtype"), [("round", I8), ("abs", F32)])
def test_what_a_last_bit_may_show_in_is_left_alone(last, dtype):
    kernel = nn.Map(body(("input", 0), ("constant", 3), ("div", 0, 1), (last, 2)))
    assert narrowed(kernel, [nn.Tensor(SHAPE, F16)], nn.Tensor(SHAPE, dtype)) == kernel


def random_map(rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    def size():
        return float(np.float32(10 ** rng.uniform(-2, 1.5)))

    operands = [nn.Tensor(SHAPE, pick([I8, I8, F16]))]
    operands += [pick([nn.Tensor(pick([SHAPE, CHANNEL]), I8), GAMMA, BETA]) for _ in range(2)]
    terms = Terms()
    values = [terms.input(k) for k in (2, 1, 0)]
    for _ in range(rng.integers(1, 6)):
        other = pick([*values, terms.constant(size() * pick([1, -1]))])
        name = pick(["add", "sub", "mul", "mul", "max", "min", "div", "tanh", "exp", "neg", "abs"])
        taken = (values[-1], other)[: arity(Primitive(name))]
        values.append(terms.apply(Primitive(name), *taken[:: pick([1, -1])]))
    sources = tuple(
        Rescale(size() / 30, 3) if tensor_of(x).dtype is I8 else Rescale() for x in operands
    )
    return nn.Map(terms.expression(values[-1]), None, sources, Rescale(size() * 9, -7)), operands


def test_no_result_of_a_random_map_moves_by_more_than_a_step():
    result, in_fp16 = nn.Tensor(SHAPE, I8), 0
    for seed in range(120):
        kernel, operands = random_map(np.random.default_rng(seed))
        found = narrowed(kernel, operands, result)
        in_fp16 += any(term.dtype is F16 for term in found.body)
        moved = differences(kernel, found, operands, result, seed)
        assert moved.max() <= 1, seed
        assert moved.mean() < 0.1, seed
    assert in_fp16 > 20
