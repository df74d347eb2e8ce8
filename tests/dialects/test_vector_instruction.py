"""Hand-written vector programs: their syntax, rules, time and meaning."""

from dataclasses import replace

import numpy as np
import pytest
from xdsl.context import Context
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from npuc.backend.encoding import decode_core, encode_core
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType
from npuc.dialects.npu.vector_check import check_vector, exceeded_limit
from npuc.dialects.npu.vector_steps import Opcode, Step
from npuc.errors import Error
from npuc.targets import load_target

MICRO8 = load_target("micro8")
COPY = "for(axis1), for(axis2), v0 = load(in0), {}, store(v0), end, end"
CENTRE = (
    "v6 = splat(0.05), for(axis1), a0 = start(0.0), for(axis2), v0[i] = load(in0), "
    "a0 = accumulate.add(v0[i]), end, a0 = fold.add(a0), v4 = read(a0), v4 = mul(v4, v6), "
    "s0 = spill(v4), for(axis2), v4 = reload(s0), v4 = sub(v0[i], v4), store(v4), end, end"
)

ACROSS = "for(axis1), a0 = accumulate.add(v0)"


def program(text, **fields):
    """Steps on 3 pixels of 20 float32 channels."""
    parser = Parser(Context(), text)
    steps = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: Step.parse(parser))
    source, result = (npu.Operand(npu.Memory.ACT, at, (0, 80, 4)) for at in (0, 256))
    spills = npu.Operand(npu.Memory.ACT, 512)
    instruction = npu.Vector(
        (source,), (DType.F32,), result, DType.F32, (1, 3, 20), (1, 1, 16), tuple(steps), spills, 64
    )
    return replace(instruction, **fields)


def run(instruction, values):
    check_vector(instruction, MICRO8)
    reads = [values.astype(np.float32).reshape(1, 1, 3, 20, 1).view(np.uint8)]
    return [data.view(np.float32).ravel() for data in instruction.values(reads, MICRO8)]


@pytest.mark.parametrize(
    "text",
    [
        CENTRE,
        "r48 = set(0.5), v0 = scalar.sub(v2, r48)",
        "v2 = widen.i8(v1, 0.5, -3), v0 = narrow.f16(v2), a1 = start(-inf)",
        "v0 = convert.i8.f16(v2, 0.5, 0, -128), v0 = convert.i16(v0), v0 = lookup(v0, t1)",
        "v0 = scale.i8.i8.f16(v0, v2[0], 3, -7), v4[i][0] = mul.f32.f16(v0, v0)",
        "a0 = accumulate.add.i32.i8(v0), a0 = fold.max.i8(a0), s0[0] = spill.f16(v0[0])",
    ],
)
def test_steps_print_as_they_parse_and_survive_encoding(text):
    instruction = program(text)
    assert ", ".join(map(str, instruction.steps)) == text
    (bundle,) = decode_core(encode_core([instruction], MICRO8), MICRO8)
    assert bundle.slots == (instruction,)


@pytest.mark.parametrize(
    "text",
    [
        "v0 = fly(v1)",
        "a0 = add(v0, v2)",
        "v = neg(v0)",
        "neg(v0)",
        "v0 = lookup.i8(v0, t0)",
        "v0 = neg(v0[1])",
    ],
)
def test_a_malformed_step_does_not_parse(text):
    with pytest.raises(ParseError):
        program(text)


def test_a_program_computes_and_leaves_its_last_spill():
    values = np.arange(60.0).reshape(3, 20)
    spilled, result = run(program(CENTRE), values)
    np.testing.assert_allclose(result, np.tile(np.arange(20) - 9.5, 3), atol=1e-5)
    np.testing.assert_allclose(spilled, [49.5] * 16)


def test_each_register_written_or_stored_takes_a_cycle():
    sweep = 2 + 1  # registers for 16 lanes, and for the 4 that are left
    pixel = 2 + 2 * sweep + (1 + 7) + (1 + 2) + 2 + (2 + 5) + 3 * sweep
    assert program(CENTRE).timing(MICRO8).work == 16 + 2 + 3 * pixel


@pytest.mark.parametrize(
    ("step", "cycles"),
    [
        # 32 lanes fill 1 register in INT8, 2 in INT16 or FP16, and 4 in INT32 or float32.
        *(
            (f"v0 = {name}(v0, v4)", 4)
            for name in ("add", "sub", "mul", "min", "max", "less", "equal")
        ),
        *((f"v0 = {name}(v0)", 4) for name in ("neg", "abs", "round")),
        *(
            (f"v0 = {name}(v0)", 4 * 4)
            for name in ("sqrt", "exp", "log", "tanh", "erf", "sin", "cos")
        ),
        ("v0 = select(v0, v4, v8)", 4),
        ("v0 = div(v0, v4)", 4 * 4),
        ("v0 = scalar.div.f16(v0, r48)", 4 * 2),
        ("v0 = pow(v0, v4)", 12 * 4),
        ("v0 = exp.f16(v0)", 4 + 6),  # the unit takes 8 lanes a cycle, and is 6 deep
        ("v0 = log.f16(v0)", 4 + 9),
        ("v0[0] = pow(v0[0], v1[0])", 1 + 13),
        ("v0 = exp.f32.f16(v0)", 4 * 4),
        ("v0[0] = sqrt(v0[0])", 1 + 4),
        ("v0 = add.i8(v0, v1)", 1),
        ("v0 = distance.i8(v0, v1[0])", 1),
        ("v0 = mul.i16.i8(v0, v1)", 2),
        ("v0 = lookup(v0, t0)", 1),
        ("v0 = widen.i8(v0)", 4),
        ("v0 = narrow.i8(v0)", 4),
        ("v0 = convert.i8.f16(v0)", 2),
        ("v0 = convert.i8(v0, 0.5, 1, 2)", 1),
        ("v0 = scale.i8.i8.f16(v0, v2)", 2),
        ("v0 = scale.i8.i8.f32(v0, v4)", 4),
        ("v0 = scale.i8.i8.f32(v0, v4[0])", 1),
        ("v0 = load(in0)", 4),
        ("v0[0] = load(in0)", 1),
        ("store(v0)", 4),
        ("v0 = splat.f16(1.0)", 2),
        ("r48 = set(1.0)", 1),
        ("s0 = spill.f16(v0)", 2 + 5),
        ("a0 = start.i8(0.0)", 1),
        ("a0 = start(0.0)", 2),
        ("a0 = accumulate.max.i8(v0)", 1),
        ("a0 = accumulate.add.i32.i8(v0)", 4),
        ("a0 = accumulate.add.f32.f16(v0)", 4),
        ("a0 = fold.max(a0)", 4),  # 16, 8, 4 and 2 lanes
        ("a0 = fold.add(a0)", 4 + 3),
        ("a0 = fold.max.i8(a0)", 5),
        ("v0[0] = read(a0)", 1),
    ],
)
def test_a_step_takes_its_weight_for_each_register_of_its_widest_value(step, cycles):
    assert program(step, shape=(1, 1, 32), block=(1, 1, 32)).timing(MICRO8).work == 16 + cycles


@pytest.mark.parametrize(
    ("steps", "lanes", "cycles"),
    [
        ("v0 = add(v0, v2), v0 = add(v0, v2)", 8, 1 + 1 + 1),
        ("v0 = add(v0, v2), v0 = add(v0, v2)", 16, 2 + 2),  # the other register comes between
        ("v0 = add(v0, v2), v4 = add(v2, v2)", 8, 1 + 1),
        ("v0 = max(v0, v2), v0 = add(v0, v2)", 8, 1 + 1),
        ("v0 = add.i32(v0, v2), v0 = mul.i32(v0, v2), store(v0)", 8, 1 + 1 + 1),
        ("v0 = narrow.i8(v0), v0 = lookup(v0, t0)", 16, 2 + 1 + 1),
        ("for(axis1), a0 = accumulate.add(v0[i]), end", 8, 3 + 2),
        ("for(axis1), v0[i] = neg(v8), end, for(axis1), v4 = neg(v0[i]), end", 8, 3 + 3),
        ("for(axis1), v0[i] = neg(v8), end, v4 = neg(v2)", 8, 3 + 1 + 1),
    ],
)
def test_a_step_waits_for_a_slow_result_of_the_cycle_before(steps, lanes, cycles):
    instruction = program(steps, shape=(1, 3, lanes), block=(1, 1, lanes))
    assert instruction.timing(MICRO8).work == 16 + cycles


def test_a_repeated_value_takes_a_cycle_for_each_register_that_it_fills():
    rows = npu.Operand(npu.Memory.ACT, 0, (0, 4, 0))
    load = program("v0 = load(in0)", inputs=(rows,), shape=(1, 3, 10), block=(1, 3, 10))
    assert load.timing(MICRO8).work == 16 + 3 * 2  # 40 bytes of each of three values


def test_the_weights_are_the_target_s():
    weights = {"vector.weight": 2, "vector.function_weight": 5, "vector.pow_weight": 9}
    instruction = program("v0 = neg(v0), v0 = exp(v0), v0 = pow(v0, v0)")  # on 2 registers
    assert instruction.timing(load_target("edge32", weights)).work == 16 + 2 * (2 + 5 + 9)


def test_a_program_beyond_the_limits_is_named_and_still_runs():
    instruction = program(COPY.format(", ".join(["v0 = neg(v0)"] * 123)))
    assert (
        exceeded_limit(instruction, MICRO8)
        == "a vector program has 129 steps, and the target holds 128"
    )
    assert exceeded_limit(replace(instruction, steps=instruction.steps[1:]), MICRO8) is None
    np.testing.assert_array_equal(run(instruction, np.ones(60))[1], -np.ones(60))


def test_a_single_register_aliases_half_of_a_pair():
    _, result = run(program(COPY.format("v2 = splat(0.0), v1 = narrow.f16(v2)")), np.ones(60))
    np.testing.assert_array_equal(result, np.tile([1] * 8 + [0] * 8 + [1] * 4, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (COPY.format("v8 = neg(v0)"), "v8 does not exist"),
        (COPY.format("v6[i] = neg(v0)"), "v9 does not exist"),
        (COPY.format("a16 = start(0.0)"), "a16 does not exist"),
        (COPY.format("r64 = set(0.0)"), "r64 does not exist"),
        (COPY.format("r47 = set(0.0)"), "r47 is reserved"),
        (COPY.format("v0 = scalar.mul(v0, r48)"), "r48 holds no value"),
        (COPY.format("s1 = spill(v0)"), "s2 does not exist"),
        (COPY.format("v0 = load(in1)"), "in1 does not exist"),
        (COPY.format("v3 = neg(v0)"), "even"),
        (COPY.format("v0 = neg(v2)"), "v2 holds no value"),
        (COPY.format("v0 = reload(s0)"), "s0 holds no value"),
        (COPY.format("a0 = accumulate.add(v0)"), "a0 holds no value"),
        (COPY.format("s0[i] = spill(v0)"), "can be indexed"),
        (COPY.format("for(axis1), end"), "open loop"),
        (COPY.format("store(v0)"), "one store"),
        ("v2 = splat(1.0), " + COPY.format("v2 = add(v0, v2)"), "v2 would carry"),
        (COPY.format("v2[i] = neg(v0), v0 = neg(v4)"), "v4 would carry"),
        (COPY.format("v0 = neg(v0)") + ", v0 = neg(v0)", "v0 holds no value"),
        (CENTRE.replace("add(v0[i]),", "add(v0[i]), v4 = read(a0),"), "a0 would carry"),
        ("v0 = splat(1.0), a0 = start(0.0), a0 = accumulate.add(v0)", "in a loop"),
        ("for(axis1), v0 = load(in0), end", "each axis of its input"),
        ("v0 = splat(1.0), store(v0)", "each axis of the output"),
        ("for(axis1)", "no end"),
        (COPY.format("v0 = exp.i8(v0)"), "do not suit"),
        (COPY.format("v0 = add.i8.f16(v0, v0)"), "do not suit"),
        (COPY.format("v0 = scale.i8(v0, v0)"), "do not suit"),
        (COPY.format("a0 = accumulate.add.f16(v0)"), "do not suit"),
        (COPY.format("a0[0] = start(0.0)"), "can be single"),
        (COPY.format("s0[0] = spill(v0)"), "keep the value's width"),
        ("end", "no loop is open"),
    ],
)
def test_an_unsound_step_is_refused(text, message):
    with pytest.raises(Error, match=message):
        check_vector(program(text), MICRO8)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"input_dtypes": ()}, "one type"),
        ({"spill_area": None}, "spill area"),
        ({"output": npu.Operand(npu.Memory.ACT, 256)}, "three strides"),
        ({"block": (1, 1, 0)}, "fit the shape"),
        ({"block": (1, 2, 20)}, "at most 32 lanes"),
        ({"block": (1, 2, 8)}, "outermost"),
        ({"block": (1, 1, 20), "steps": program("v0 = read(a0)").steps}, "16 lanes"),
        ({"block": (1, 1, 20), "steps": program(ACROSS).steps}, "along the loop"),
        ({"steps": program(COPY.format("v0 = lookup(v0, t0)")).steps}, "needs tables"),
        ({"steps": (Step(Opcode.COMPUTE),)}, "opcode"),
    ],
)
def test_unsound_fields_are_refused(fields, message):
    with pytest.raises(Error, match=message):
        check_vector(program(CENTRE, **fields), MICRO8)
