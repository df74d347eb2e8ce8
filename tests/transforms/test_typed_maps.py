"""Maps in INT8, INT16 and FP16 lanes: their values, and their programs' bits and cycles."""

import numpy as np
import pytest
from tiled_graphs import Descent, module_of, shape
from vector_maps import check_against_nn, with_registers

from npuc.compiler.ir import parse_module
from npuc.dialects import nn, npu
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import ELEMENTWISE, ON_INTEGERS, REDUCTIONS, Primitive, arity
from npuc.dialects.terms import Terms
from npuc.targets import load_target

EDGE32 = load_target("edge32")
I8, I16, I32, F16, F32 = DType.I8, DType.I16, DType.I32, DType.F16, DType.F32
TABLE = np.random.default_rng(0).integers(-128, 128, 256)


def value_of(primitive, source, dtype, *operands):
    terms = Terms()
    inputs = [terms.input(k, source) for k in range(len(operands))]
    terms.apply(Primitive(primitive), *inputs, dtype=dtype)
    kernel = nn.Map(terms.expression(), 0 if primitive in REDUCTIONS else None)
    arrays = [np.array(x, source.numpy) for x in operands]
    return kernel.evaluate(arrays, nn.Tensor((1,), dtype)).tolist()


@pytest.mark.parametrize(
    ("primitive", "source", "dtype", "operands", "expected"),
    [
        ("add", I8, I8, ([100, -100, 3], [100, -100, 4]), [127, -128, 7]),
        ("sub", I8, I16, ([-128], [127]), [-255]),
        ("mul", I16, I16, ([300, -300], [300, 300]), [32767, -32768]),
        ("mul", I16, I32, ([32767], [32767]), [32767**2]),
        ("distance", I8, I8, ([5, -128, 127], [5, 127, 126]), [-128, 127, -127]),
        ("add", F16, F16, ([2048, 2048], [1, 3]), [2048, 2052]),  # ties go to even
        ("mul", F16, F32, ([65504], [65504]), [65504**2]),
        ("exp", F16, F16, ([1],), [round(np.e * 512) / 512]),
        ("reduce_sum", I8, I32, ([127] * 300,), [38100]),
        ("reduce_sum", I32, I32, ([2**31 - 1, 1],), [-(2**31)]),
        ("reduce_sum", F16, F32, ([2048, 1, 65504],), [67553]),
        ("reduce_max", I8, I8, ([-128, -3, -7],), [-3]),
    ],
)
def test_a_typed_term_has_its_value(primitive, source, dtype, operands, expected):
    assert value_of(primitive, source, dtype, *operands) == expected


def test_a_conversion_centres_multiplies_rounds_and_saturates():
    terms = Terms()
    terms.scale(terms.input(0, I8), terms.input(1, F16), I8, (3, -10))
    operands = [np.int8([8, 10, 127, -128]), np.float16([0.5, 0.5, 2, 1])]
    found = nn.Map(terms.expression()).evaluate(operands, nn.Tensor((4,), I8))
    assert found.tolist() == [2 - 10, 4 - 10, 127, -128]


def random_map(rng):
    def pick(choices):
        return list(choices)[rng.integers(len(choices))]

    def converted(x, dtype):
        zero_points = pick([(0, 0), (0, 0), (3, 0), (0, -7), (3, 3)])
        return terms.convert(x, dtype, pick([1, 1, 0.3, 9]), zero_points)

    def other(dtype):
        if rng.random() < 0.25:
            return terms.constant(pick([1, 0, rng.normal() * 3]), dtype)
        x = pick(values)
        return x if terms[x].dtype is dtype else converted(x, dtype)

    shape = (2, *(pick(sizes) for sizes in ([1, 2, 5], [1, 3, 19], [1, 2, 7, 20, 45, 80])))
    axis, terms = pick([None, 1, 2, 3, 3]), Terms()
    shapes = [shape] + [(2, *(pick([n, n, 1]) for n in shape[1:])) for _ in range(rng.integers(3))]
    dtypes = [pick(DType) for _ in shapes]
    values = [terms.input(k, pick([dtype, dtype, *DType])) for k, dtype in enumerate(dtypes)]
    for _ in range(rng.integers(1, 16)):
        x, kind = pick([values[-1], pick(values)]), rng.integers(8)
        own = terms[x].dtype
        if kind == 0:
            values.append(converted(x, pick(DType)))
        elif kind == 1:
            values.append(terms.scale(x, other(pick([F16, F32])), pick(DType), (2, -5)))
        elif kind == 2:
            near = terms.apply(Primitive.DISTANCE, other(I8), converted(x, I8))
            values.append(terms.lookup(near, np.roll(TABLE, rng.integers(2))))
        elif kind == 3 and axis:
            values.append(terms.apply(pick(REDUCTIONS), x))
        else:
            known = list(ON_INTEGERS)[:5] if own.is_integer else [*ELEMENTWISE, *["mul"] * 9]
            primitive = Primitive(pick(known))
            dtype = pick([own, *(t for t in DType if t.is_integer == own.is_integer)])
            rest = [other(own) for _ in range(arity(primitive) - 1)]
            values.append(terms.apply(primitive, x, *rest, dtype=dtype))
    total = values[-1]
    for x in (pick(values), pick(values), values[0]):
        total = terms.apply(Primitive.ADD, total, converted(x, terms[total].dtype))
    body = terms.expression(pick([total, converted(total, pick(DType))]))
    axis = axis if any(term.primitive in REDUCTIONS for term in body) else None
    sources = tuple(pick([Rescale(), Rescale(1, 3), Rescale(0.25, 3)]) for _ in dtypes)
    result = pick([Rescale(), Rescale(1, -7), Rescale(4, -7)])
    return nn.Map(body, axis, sources, result), [*shapes, shape], [*dtypes, pick(DType)]


@pytest.mark.parametrize(("vector", "accumulator"), [(8, 1), (128, 16)])
def test_random_typed_maps_give_the_same_bits(vector, accumulator):
    target = with_registers(vector, accumulator, scalar=vector)
    for seed in range(150):
        check_against_nn(*random_map(np.random.default_rng([vector, seed])), target, seed=seed)


def cycles(kernel, shapes, dtypes):
    return check_against_nn(kernel, shapes, dtypes, EDGE32).timing(EDGE32).work


def powers():
    terms = Terms()
    x = terms.input(0, I8)
    terms.lookup(terms.apply(Primitive.DISTANCE, x, terms.apply(Primitive.REDUCE_MAX, x)), TABLE)
    return nn.Map(terms.expression(), 3)


def test_the_powers_of_int8_scores_take_five_cycles_a_register():
    # Load, maximum; distance, look up, store. For a row: start 1, fold 5 and read 1.
    assert cycles(powers(), [(1, 1, 10, 256)] * 2, [I8, I8]) == 16 + 10 * (8 * 5 + 7)


@pytest.mark.parametrize("target", ["edge32", "micro8"])
def test_a_map_with_a_table_keeps_its_bits_at_every_level(target):
    def network(graph):
        x = graph.conv(graph.input(1, 9, 5, 8), 40, 1)
        return graph.conv(graph.add(powers(), [x], shape(x)), 8, 1)

    assert Descent(module_of(network, target)).instructions(npu.Vector)[0].tables


def test_typed_bodies_print_and_parse():
    def network(graph):
        kernel, shapes, _ = random_map(np.random.default_rng(seed))
        return graph.add(kernel, [graph.input(*sizes) for sizes in shapes[:-1]], shapes[-1])

    def kernels(module):
        return [op.kernel for op in module.walk() if isinstance(op, nn.MapOp)]

    for seed in range(12):  # noqa: B007
        module = module_of(network)
        assert kernels(parse_module(str(module).encode())) == kernels(module)


def test_a_mask_is_loaded_once_for_all_rows():
    terms = Terms()
    x = terms.apply(Primitive.ADD, terms.input(0, F16), terms.input(1, F16))
    below = terms.apply(Primitive.SUB, terms.apply(Primitive.REDUCE_MAX, x), x)
    terms.lookup(terms.convert(below, I8, 32, (0, -128)), TABLE)
    shapes = [(1, 1, 10, 256), (1, 1, 1, 256), (1, 1, 10, 256)]
    # 2 each to load, add, compare, subtract and convert, then 1 each to wait, look up and store.
    # The mask takes 4 to load and 4 to convert.
    expected = 16 + 8 * (4 + 4) + 10 * (8 * 13 + 2 + 5 + 1)
    assert cycles(nn.Map(terms.expression(), 3), shapes, [F16, F32, I8]) == expected


def test_a_product_between_two_grids_is_one_step():
    terms = Terms()
    terms.apply(Primitive.MUL, terms.input(0), terms.input(1))
    kernel = nn.Map(terms.expression(), None, (Rescale(1, 3), Rescale()), Rescale(1, -7))
    shapes = [(1, 10, 10, 32), (1, 1, 1, 32), (1, 10, 10, 32)]
    assert cycles(kernel, shapes, [I8, F16, I8]) == 16 + 2 + 100 * (1 + 2 + 1)


@pytest.mark.parametrize("dtype", [F16, F32, DType.I32])
def test_only_a_code_loses_its_zero_point_in_a_conversion(dtype):
    terms = Terms()
    terms.convert(terms.input(0, dtype), I8, 0.75, (-9, 4))
    program = check_against_nn(nn.Map(terms.expression()), [(1, 1, 3, 40)] * 2, [dtype, I8], EDGE32)
    assert not any(step.zero_points[0] for step in program.steps)
