"""The RTL's vector and pool engines, and their arithmetic, against the simulator."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import vector_cases
from machine_programs import act, constants, program, source, weight
from vector_cases import DTYPES, FLOATS, INTEGERS, random_case, values

import npuc
from npuc.dialects import npu
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import ELEMENTWISE, ON_INTEGERS, Primitive, arity
from npuc.dialects.npu.vector_steps import CODES, Opcode, Register, Step
from npuc.dialects.windows import PoolKind, Window
from npuc.hardware.cosimulation import compare
from npuc.hardware.support import check_program
from npuc.targets import load_target

pytestmark = pytest.mark.filterwarnings("ignore:FP16")

MICRO8 = load_target("micro8")
TABLES = np.random.default_rng(0).integers(0, 256, 1024, np.uint8).tobytes()
SETTLE = npu.Barrier(tuple(npu.Engine))
OPERANDS = 1000  # of each step


def check(rtl, cases):
    """Runs each instruction on its bytes, which go to the start of activation SRAM."""
    items, inputs = [npu.LoadWeight(constants(), weight(), (len(TABLES),))], b""
    for instruction, data in cases:
        items += [
            npu.LoadAct(source(len(inputs)), act(), (len(data),)),
            SETTLE,
            instruction,
            SETTLE,
        ]
        inputs += data.tobytes() + bytes(-len(data) % 32)
    code = program(*items, constants=TABLES, input_bytes=len(inputs))
    found = compare(rtl, code, np.frombuffer(inputs, np.uint8))
    assert (found.bytes_differ, found.cycles_differ) == ("", "")
    assert found.measured_actions == found.simulated_actions


@pytest.mark.parametrize("kind", ["move", "fill", "lookup", "pool"])
def test_random_instructions(rtl, kind):
    rng = np.random.default_rng(0)
    check(rtl, [random_case(rng, MICRO8, getattr(vector_cases, kind)) for _ in range(60)])


def test_random_programs_of_every_step(rtl):
    rng = np.random.default_rng(0)
    cases = [random_case(rng, MICRO8, vector_cases.vector) for _ in range(300)]
    check(rtl, cases)
    steps = [step for instruction, _ in cases for step in instruction.steps]
    assert {step.opcode for step in steps} == set(Opcode)
    assert {step.primitive for step in steps} >= {*ELEMENTWISE}
    assert {(x.indexed, x.single) for step in steps for x in step.registers} == {
        *product((False, True), repeat=2)
    }


def on_operands(step, types, rng):
    """A program of this one step, and hard operands for it."""
    lanes = 16 if len(types) == 3 else 32  # what eight registers hold
    sources = [Register(k * lanes // 8) for k in range(len(types))]
    loads = [Step(Opcode.LOAD, (name, Register(k))) for k, name in enumerate(sources)]
    body = step._replace(registers=(sources[0], *sources)), Step(Opcode.STORE, (sources[0],))
    steps = Step(Opcode.FOR, (Register(2),)), *loads, *body, Step(Opcode.END)
    *inputs, output = (
        act(4 * OPERANDS * k, 0, 0, dtype.bytes) for k, dtype in enumerate((*types, step.dtype))
    )
    data = np.zeros((len(types), 4 * OPERANDS), np.uint8)
    for row, dtype in zip(data, types, strict=True):
        row[: OPERANDS * dtype.bytes] = values(rng, OPERANDS, dtype, wild=0.6).view(np.uint8)
    space = (1, 1, OPERANDS), (1, 1, lanes)
    return npu.Vector(tuple(inputs), types, output, step.dtype, *space, steps), data.ravel()


@pytest.mark.parametrize(("types", "primitives"), [(FLOATS, ELEMENTWISE), (INTEGERS, ON_INTEGERS)])
def test_each_primitive_in_each_type_gives_the_simulator_s_bits(rtl, types, primitives):
    rng = np.random.default_rng(0)
    steps = (
        Step(Opcode.COMPUTE, (Register(0),) * (1 + arity(primitive)), primitive, dtype, given)
        for primitive, dtype, given in product(primitives, types, types)
    )
    sound = [step for step in steps if step.is_well_formed]
    check(rtl, [on_operands(x, (x.source,) * arity(x.primitive), rng) for x in sound])


def test_each_conversion_gives_the_simulator_s_bits(rtl):
    rng = np.random.default_rng(0)
    steps = [
        Step(Opcode.SCALE, (), None, dtype, given, factor, None, (-77 * (given in CODES), 5))
        for dtype, given, factor in product(DTYPES, DTYPES, FLOATS)
    ]
    check(rtl, [on_operands(step, (step.source, step.factor), rng) for step in steps])


def lacks():
    rng = np.random.default_rng(0)
    centring = Step(Opcode.SCALE, source=DType.F16, zero_points=(1, 0))
    plain, _ = on_operands(Step(Opcode.COMPUTE, primitive=Primitive.NEG), (DType.F32,), rng)
    maps = act(0, 8, 8), act(64, 8, 8), (1, 1, 4), (1, 1)
    return {
        "only in INT8 or INT16": on_operands(centring, (DType.F16, DType.F32), rng)[0],
        "has 130 steps": replace(plain, steps=plain.steps[1:2] * 125 + plain.steps),
        "float input has no zero point": npu.Pool(
            *maps, PoolKind.SUM, Window(), DType.F16, rescale=Rescale(1.0, 3)
        ),
    }


@pytest.mark.parametrize("lack", lacks())
def test_what_the_engines_lack_is_refused_by_name(lack):
    with pytest.raises(npuc.Error, match=lack):
        check_program(program(lacks()[lack]), MICRO8)
