"""Narrowed maps take few cycles, and keep their stated error on the hardest operands."""

from typing import NamedTuple

import numpy as np
import pytest
from vector_maps import MULTIPLY, SOFTMAX, body, check_against_nn
from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import Primitive, arity
from npuc.dialects.nn.rewriting import constant_of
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


class Map(NamedTuple):
    """An operand is a tensor, or the values of a constant."""

    kernel: nn.Map
    operands: list
    result: nn.Tensor


def narrowed(given, exact=False):
    kernel, operands, result = given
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
    op = segment.body.block.last_op.operands[0].owner
    operands = [tensors[x.index] if x in segment.args else constant_of(x) for x in op.inputs]
    return Map(op.kernel, operands, result)


def tensor_of(x):
    return x if isinstance(x, nn.Tensor) else nn.Tensor(x.shape, DType.of(x))


def cycles(given):
    """For 32 values, to the nearest cycle."""
    kernel, operands, result = given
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


def differences(old, new, seed=0):
    rng = np.random.default_rng(seed)
    drawn = {id(x): hard_rows(x, rng) for x in old.operands if isinstance(x, nn.Tensor)}
    before, after = (
        kernel.evaluate([drawn.get(id(x), x) for x in operands], result).astype(float)
        for kernel, operands, result in (old, new)
    )
    return np.abs(after - before)


def normalization(centred, affine, weighed=False):
    terms, add, mul = Terms(), Primitive.ADD, Primitive.MUL

    def mean(x):
        return terms.apply(mul, terms.apply(Primitive.REDUCE_SUM, x), terms.constant(1 / WIDTH))

    x = terms.apply(mul, terms.input(0), terms.input(3)) if weighed else terms.input(0)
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
        (I8, True, False, 24),
        (F16, True, False, 24),
        (I8, True, True, 30),
        (F16, True, True, 31),
    ],
)
def test_a_normalization(dtype, centred, affine, most):
    operands, result = [nn.Tensor(SHAPE, dtype), *[GAMMA, BETA] * affine], nn.Tensor(SHAPE, I8)
    sources = (GRID if dtype is I8 else Rescale(), *[Rescale()] * 2 * affine)
    given = Map(nn.Map(normalization(centred, affine), 3, sources, RESULT), operands, result)
    found = narrowed(given)
    assert cycles(found) <= most
    assert differences(given, found).max() <= 1
    assert differences(given, found).mean() < 0.02


@pytest.mark.parametrize("dtype", [I8, F16])
def test_a_normalization_undoes_its_operand_s_gains_in_fp16(dtype):
    gains = np.float32(np.geomspace(0.5, 200, WIDTH)).reshape(CHANNEL)
    sources = (GRID if dtype is I8 else Rescale(), *[Rescale()] * 3)
    kernel = nn.Map(normalization(True, True, weighed=True), 3, sources, RESULT)
    given = Map(kernel, [nn.Tensor(SHAPE, dtype), GAMMA, BETA, gains], nn.Tensor(SHAPE, I8))
    found = narrowed(given)
    # Load 2, gains 2, sum 4, centre 2, square 4, sum 4, two scales 4, shift 2, convert 2, store 1;
    # and 3.5 for the work of each row.
    assert cycles(found) <= 31
    assert {x.dtype for x in found.operands[1:]} == {np.dtype(np.float16)}
    # A subnormal product is off by 2 ** -25 of twice the largest gain, and so is its mean.
    spread = (hard_rows(given.operands[0], np.random.default_rng(0)) * gains).std(-1, keepdims=True)
    flushed = 2 * 2.0**-25 * 2 * gains.max() / spread.clip(min=1e-6) * GAMMA * RESULT.multiplier
    assert (differences(given, found) <= 1 + flushed).all()
    assert differences(given, found)[:, :, ::4].mean() < 0.02


@pytest.mark.parametrize(("largest", "halves"), [(32_000, False), (34_000, True)])
def test_a_row_is_centred_without_halving_if_its_product_cannot_overflow(largest, halves):
    x, y = nn.Tensor((1, 1, ROWS, 4), I8), nn.Tensor(SHAPE, F16)
    segment = func.FuncOp("main", ([x.type], [nn.Tensor(SHAPE, I8).type]))
    scales = np.full(WIDTH, largest / (4 * 100 * 128), np.float32)
    conv = nn.Conv(weights=np.full((WIDTH, 1, 1, 4), -100, np.int8), multipliers=scales)
    constants, product = nn.ops_for(conv, segment.args, y, nn.Origin())
    kernel = nn.Map(normalization(True, False), 3, (), RESULT)
    norm = nn.build(kernel, [product.result], nn.Tensor(SHAPE, I8))
    segment.body.block.add_ops([*constants, product, norm, func.ReturnOp(norm.result)])
    NarrowMaps().apply(Context(), ModuleOp([segment]))
    found = segment.body.block.last_op.operands[0].owner
    # Load 2, sum 4, centre 2, square 4, sum 4, scale 2, store 1; and 3.5 for each row's work.
    assert cycles(Map(found.kernel, [y], found.tensor)) == pytest.approx(22.5 + 2 * halves, abs=0.5)


@pytest.mark.parametrize(("exact", "expected"), [(False, 1 + 2 + 1), (True, 1 + 4 + 1)])
def test_a_gate_is_a_load_a_scale_and_a_store(exact, expected):
    kernel = nn.Map(MULTIPLY, None, (GRID, Rescale(1 / 255, -128)), Rescale(21.7, -7))
    given = Map(kernel, [nn.Tensor(SHAPE, I8), nn.Tensor(CHANNEL, I8)], nn.Tensor(SHAPE, I8))
    found = narrowed(given, exact)
    assert cycles(found) == expected
    assert differences(given, found).mean() < (1e-4 if exact else 0.02)


@pytest.mark.parametrize(
    ("name", "expected"), [("mul", 2 + 2 + 2 + 1), ("add", 2 + 2 * 2 + 2 + 2 + 1)]
)
def test_two_int8_tensors_meet_in_fp16(name, expected):
    scales = GRID, Rescale(0.05, 1)
    kernel = nn.Map(body(("input", 0), ("input", 1), (name, 0, 1)), None, scales, Rescale(2.2))
    given = Map(kernel, [nn.Tensor(SHAPE, I8), nn.Tensor(SHAPE, I8)], nn.Tensor(SHAPE, I8))
    assert cycles(narrowed(given)) == expected


def test_a_factor_that_may_overflow_stays_in_float32():
    operands, result = [nn.Tensor(SHAPE, I8), nn.Tensor(CHANNEL, F16)], nn.Tensor(SHAPE, I8)
    given = Map(nn.Map(MULTIPLY, None, (GRID, Rescale()), RESULT), operands, result)
    assert cycles(narrowed(given)) == 1 + 4 + 1


def test_a_quotient_by_a_row_s_value_is_a_product_even_where_that_is_zero():
    kernel = nn.Map(body(("input", 0), ("input", 1), ("div", 0, 1)), None, (), RESULT)
    operands = [nn.Tensor((1, 1, ROWS, width), F16) for width in (64, 1)]
    given = Map(kernel, operands, nn.Tensor(operands[0].shape, I8))
    found = narrowed(given)
    # Load 2, scale 2 and store 1; the row's load 1, widening 2 and quotient 5 serve 64 values.
    assert cycles(found) == 5 + 8 / 2
    x = np.float16([0, 6e-8, -6e-8, 1, -3, 65504, np.inf]).reshape(1, 1, 1, -1)
    old, new = (m.kernel.evaluate([x, x.swapaxes(2, 3)], m.result) for m in (given, found))
    np.testing.assert_array_equal(new, old)


def test_a_softmax_divides_once_for_each_row():
    kernel = nn.Map(SOFTMAX, 3, (GRID,), Rescale(256, -128))
    given = Map(kernel, [nn.Tensor(SHAPE, I8)], nn.Tensor(SHAPE, I8))
    found = narrowed(given, exact=True)
    assert cycles(found) <= cycles(given) - 16
    assert differences(given, found).mean() < 1e-4


@pytest.mark.parametrize(("last", "dtype"), [("round", I8), ("sin", I8), ("abs", F32)])
def test_what_a_last_bit_may_show_in_is_left_alone(last, dtype):
    kernel = nn.Map(body(("input", 0), ("constant", 3), ("div", 0, 1), (last, 2)))
    given = Map(kernel, [nn.Tensor(SHAPE, F16)], nn.Tensor(SHAPE, dtype))
    assert narrowed(given).kernel == kernel


def test_the_two_rows_of_a_wide_product_are_summed_in_float32():
    kernel = nn.Map(body(("input", 0), ("input", 1), ("mul", 0, 1), ("reduce_sum", 2)), 2)
    units = np.float32([1 / 8, 1 / 8 / 254]).reshape(1, 1, 2, 1)
    given = Map(kernel, [nn.Tensor((1, 8, 2, 64), F16), units], nn.Tensor((1, 8, 1, 64), F16))
    assert all(term.dtype is F32 for term in narrowed(given).kernel.body)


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
        given = Map(*random_map(np.random.default_rng(seed)), result)
        found = narrowed(given)
        in_fp16 += any(term.dtype is F16 for term in found.kernel.body)
        moved = differences(given, found, seed)
        assert moved.max() <= 1, seed
        assert moved.mean() < 0.1, seed
    assert in_fp16 > 20
