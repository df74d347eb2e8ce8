"""Maps compile to vector programs that give the same bits, in few cycles and few registers."""

import numpy as np
import pytest
from vector_maps import LAYER_NORM, MULTIPLY, SOFTMAX, body, check_against_nn, lower, with_registers

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import BINARY, REDUCTIONS, UNARY, Primitive, Term, arity
from npuc.dialects.npu.vector_steps import Opcode
from npuc.targets import load_target
from npuc.transforms.vector import map_cycles, scratch_bytes

EDGE32 = load_target("edge32")
I8, F16, F32 = DType.I8, DType.F16, DType.F32
SOURCE, RESULT = Rescale(0.0625, 3), Rescale(20.0, -7)


def random_map(rng):
    shape = (2, *(int(rng.choice(sizes)) for sizes in ([1, 2, 5], [1, 3, 19], [1, 2, 7, 16, 45])))
    axis = int(rng.integers(1, 4)) if rng.random() < 0.6 else None
    count = int(rng.integers(1, 5))
    shapes = [(2, *(n if rng.random() < 0.75 else 1 for n in shape[1:])) for _ in range(count)]
    terms = [Term(Primitive.INPUT, value=index) for index in range(count)]
    sizes = list(shapes)
    for _ in range(rng.integers(1, 40)):
        choices = rng.choice(5, p=[0.1, 0.15, 0.45, 0.15, 0.15])
        kinds = [[Primitive.CONSTANT], UNARY, ["add", "sub", "mul"], [*BINARY, "select"]]
        primitive = Primitive(rng.choice(list([*kinds, REDUCTIONS][choices])))
        if primitive in REDUCTIONS and axis is None:
            continue
        count_read = 0 if primitive is Primitive.CONSTANT else arity(primitive)
        first, third = map(int, rng.integers(len(terms), size=2))
        operands = (first, len(terms) - 1, third)[:count_read]
        size = list(np.broadcast_shapes((1, 1, 1, 1), *(sizes[k] for k in operands)))
        if primitive in REDUCTIONS:
            if size[0] == 1:  # a constant has no axis to reduce
                continue
            size[axis] = 1
        terms.append(Term(primitive, operands, 0 if operands else float(np.float32(rng.normal()))))
        sizes.append(tuple(size))
    for other in (0, *rng.integers(len(terms), size=rng.integers(8))):  # keeps many values live
        terms.append(Term(Primitive.ADD, (len(terms) - 1, int(other))))
        sizes.append(np.broadcast_shapes(sizes[-1], sizes[other]))
    if axis and (rng.random() < 0.3 or not any(term.primitive in REDUCTIONS for term in terms)):
        terms.append(Term(Primitive.REDUCE_SUM, (len(terms) - 1,)))
        sizes.append(tuple(1 if a == axis else n for a, n in enumerate(sizes[-1])))
    dtypes = [DType(rng.choice(["i8", "f16", "f32", "i32"])) for _ in range(count)]
    dtypes.append(DType(rng.choice(["i8", "f32", "f32"])))
    sources = tuple(SOURCE if dtype.is_integer else Rescale() for dtype in dtypes[:-1])
    kernel = nn.Map(tuple(terms), axis, sources, RESULT if dtypes[-1] is I8 else Rescale())
    return kernel, [*shapes, sizes[-1]], dtypes


@pytest.mark.parametrize(("vector", "accumulator"), [(8, 1), (10, 2), (20, 16), (128, 16)])
def test_random_maps_give_the_same_bits(vector, accumulator):
    target = with_registers(vector, accumulator, scalar=vector)
    spilled = 0
    for seed in range(100):
        rng = np.random.default_rng([vector, seed])
        padding = int(rng.choice([0, 0, 4]))
        spilled += bool(check_against_nn(*random_map(rng), target, padding, seed).spill_bytes)
    assert spilled or vector > 10


def cycles(kernel, shapes, dtype=I8, target=EDGE32, padding=0):
    instruction = check_against_nn(kernel, shapes, [dtype] * len(shapes), target, padding)
    return instruction.timing(target).work


def scale_channels(channels, **options):
    shape = (1, 10, 10, channels)
    kernel = nn.Map(MULTIPLY, None, (SOURCE, SOURCE), RESULT)
    return cycles(kernel, [shape, (1, 1, 1, channels), shape], **options)


def test_a_channel_scale_is_loaded_once():
    # For 32 values: load 1, widen 4, multiply 4, narrow 4 and store 1. Once: load 1 and widen 4.
    assert scale_channels(64) == 16 + 2 * (5 + 100 * 14)


def test_idle_lanes_cost_no_registers():
    # On one register, the product and the conversion after it each wait a cycle.
    assert scale_channels(40) == 16 + (5 + 100 * 14) + (2 + 100 * (5 + 2))


def test_thin_pixels_share_the_lanes():
    # Ten pixels at a time. The three scales are read ten times over, to fill 30 lanes.
    assert scale_channels(3) == 16 + (10 + 4) + 10 * 14


def test_a_strided_access_costs_a_cycle_for_each_run():
    # Eight pixels of a row and then two, with a load and a store for each pixel.
    assert scale_channels(4, padding=4) == 16 + (8 + 4) + 10 * ((16 + 12) + (4 + 3 + 2))


def test_float32_needs_no_conversion():
    shape = (1, 1, 4, 16)
    assert cycles(nn.Map(MULTIPLY), [shape] * 3, F32) == 16 + 4 * (2 + 2 + 2 + 2)


def softmax_steps(shape, axis=3):
    kernel = nn.Map(SOFTMAX, axis, (SOURCE,), RESULT)
    instruction = check_against_nn(kernel, [shape, shape], [I8, I8], EDGE32)
    return instruction, [step.primitive for step in instruction.steps]


def test_softmax_keeps_its_powers_while_they_fit_the_registers():
    assert softmax_steps((1, 2, 2, 80))[1].count(Primitive.EXP) == 1
    assert softmax_steps((1, 1, 1, 1001))[1].count(Primitive.EXP) == 2


def test_softmax_lays_the_cheaper_axis_along_the_lanes():
    assert softmax_steps((1, 1, 420, 2))[0].block == (1, 16, 1)
    assert softmax_steps((1, 1, 1, 2))[0].block == (1, 1, 2)
    assert softmax_steps((1, 9, 8, 4), axis=1)[0].block == (1, 1, 16)


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("length", [1, 5, 16])
def test_a_sum_of_negative_zeros_has_the_sign_that_nn_gives(axis, length):
    terms = body(
        *(("input", 0), ("abs", 0), ("constant", -0.0), ("mul", 1, 2), ("reduce_sum", 3)),
        *(("constant", 1), ("div", 5, 4)),
    )
    shape = (1, length, length, length)
    result = tuple(1 if a == axis else n for a, n in enumerate(shape))
    check_against_nn(nn.Map(terms, axis), [shape, result], [F32, F32], EDGE32)


def test_layer_norm_needs_no_scratch_on_eight_registers():
    shapes = [(1, 1, 4, 384), (1, 1, 1, 384), (1, 1, 1, 384), (1, 1, 4, 384)]
    kernel, target = nn.Map(LAYER_NORM, 3), with_registers(8, 1)
    assert scratch_bytes(kernel, shapes, [F16] * 4, target) == 0
    assert cycles(kernel, shapes, F16, target) > cycles(kernel, shapes, F16)


def crowded(count):
    """`count` functions of a channel's value, each used twice, far apart, for every pixel."""
    terms = [("input", 0), ("input", 1), *(("tanh", 1 + k) for k in range(count))]
    terms.append(("mul", 0, 0))
    for k in [*range(count)] * 2:
        terms.append(("add", len(terms) - 1, 2 + k))
    return nn.Map(body(*terms))


def test_hoisted_values_spill_outside_the_inner_loop():
    shapes = [(1, 1, 50, 32), (1, 1, 1, 32), (1, 1, 50, 32)]
    instruction = check_against_nn(crowded(10), shapes, [F32] * 3, with_registers(8))
    opcodes = [step.opcode for step in instruction.steps]
    innermost = opcodes[len(opcodes) - opcodes[::-1].index(Opcode.FOR) :]
    assert Opcode.SPILL in opcodes
    assert Opcode.RELOAD in innermost
    assert Opcode.SPILL not in innermost


def polynomial(degree):
    terms = [("input", 0)]
    for k in range(degree):
        at = len(terms)
        terms += [("constant", k + 0.5), ("add", at, at - 1), ("mul", at + 1, 0)]
    return nn.Map(body(*terms))


def test_constants_take_the_scalar_registers_that_addresses_leave():
    shapes, target = [(1, 1, 10, 32)] * 2, with_registers(8)
    instruction = check_against_nn(polynomial(6), shapes, [F32] * 2, target)
    places = [step.registers[0].number for step in instruction.steps if step.opcode is Opcode.SET]
    assert places == list(range(48, 54))
    assert instruction.timing(target).work == 16 + 6 + 10 * 4 * (1 + 12 + 1)


def test_constants_beyond_the_scalar_registers_are_set_in_each_turn():
    # Of the two that are free, one keeps its constant and five take turns in the other.
    shapes, target = [(1, 1, 10, 32)] * 2, with_registers(8, scalar=8)
    assert cycles(polynomial(6), shapes, F32, target) == 16 + 1 + 10 * (5 + 4 * (1 + 12 + 1))


def test_registers_beyond_the_field_are_left_alone():
    shape = (1, 1, 1, 3000)
    instruction = check_against_nn(nn.Map(SOFTMAX, 3), [shape] * 2, [F32] * 2, with_registers(1024))
    assert not any(register.indexed for step in instruction.steps for register in step.registers)


def test_the_estimate_is_the_time_of_each_sample():
    kernel, shapes = nn.Map(SOFTMAX, 3), [(3, 4, 5, 24)] * 2
    instruction, _ = lower(kernel, shapes, [F16] * 2, EDGE32)
    assert map_cycles(kernel, shapes, [F16] * 2, EDGE32) == 3 * instruction.timing(EDGE32).work
