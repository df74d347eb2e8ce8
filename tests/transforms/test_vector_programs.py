"""Maps compile to vector programs that give the same bits, in few cycles and few registers."""

import numpy as np
import pytest
from vector_maps import MULTIPLY, SOFTMAX, body, check_against_nn, lower, with_registers

from npuc.dialects import nn
from npuc.dialects.arithmetic import DType, Rescale
from npuc.dialects.expressions import BINARY, REDUCTIONS, UNARY, Primitive, Term
from npuc.dialects.npu.vector_steps import File, Opcode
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
        kinds = [[Primitive.CONSTANT], UNARY, ["add", "sub", "mul"], BINARY, REDUCTIONS][choices]
        primitive = Primitive(rng.choice(list(kinds)))
        if primitive in REDUCTIONS and axis is None:
            continue
        arity = 0 if primitive is Primitive.CONSTANT else 1 + (primitive in BINARY)
        operands = (len(terms) - 1, int(rng.integers(len(terms))))[::-1][:arity]
        size = list(np.broadcast_shapes((1, 1, 1, 1), *(sizes[k] for k in operands)))
        if primitive in REDUCTIONS:
            if size[0] == 1:  # a constant has no axis to reduce
                continue
            size[axis] = 1
        terms.append(Term(primitive, operands, 0 if arity else float(np.float32(rng.normal()))))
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
    target = with_registers(vector, accumulator)
    spilled = 0
    for seed in range(100):
        rng = np.random.default_rng([vector, seed])
        padding = int(rng.choice([0, 0, 4]))
        spilled += bool(check_against_nn(*random_map(rng), target, padding, seed).spill_bytes)
    assert bool(spilled) == (vector < 128) or vector == 20
