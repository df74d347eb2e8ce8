"""Builds maps, and runs their vector programs on a plain byte array."""

import numpy as np

from npuc.dialects import nn, npu
from npuc.dialects.expressions import Primitive, Term
from npuc.dialects.npu.vector_check import check_vector
from npuc.targets import load_target, validate_target
from npuc.transforms.vector import View, lower_map, scratch_bytes


def with_registers(vector, accumulator=16, scalar=64):
    fields = load_target("edge32").model_dump()
    fields["registers"] |= {"vector": vector, "accumulator": accumulator, "scalar": scalar}
    return validate_target(fields, "test")


def body(*terms):
    """Terms from `("input", 0)`, `("constant", 0.5)` and `("mul", 0, 1)`."""
    return tuple(
        Term(Primitive(name), value=rest[0])
        if name in ("input", "constant")
        else Term(Primitive(name), tuple(rest))
        for name, *rest in terms
    )


SOFTMAX = body(
    ("input", 0), ("reduce_max", 0), ("sub", 0, 1), ("exp", 2), ("reduce_sum", 3), ("div", 3, 4)
)
LAYER_NORM = body(
    *(("input", 0), ("reduce_sum", 0), ("constant", 1 / 256), ("mul", 1, 2), ("sub", 0, 3)),
    *(("mul", 4, 4), ("reduce_sum", 5), ("mul", 6, 2), ("constant", 0.125), ("add", 7, 8)),
    *(("sqrt", 9), ("div", 4, 10), ("input", 1), ("mul", 11, 12), ("input", 2), ("add", 13, 14)),
)
MULTIPLY = body(("input", 0), ("input", 1), ("mul", 0, 1))


def lower(kernel, shapes, dtypes, target, padding=0):
    """The instruction for tiles that lie one after another, and their views."""
    views, address = [], 0
    for (_, *shape), dtype in zip(shapes, dtypes, strict=True):
        pixel = shape[2] * dtype.bytes + padding
        operand = npu.Operand(npu.Memory.ACT, address, (shape[1] * pixel + padding, pixel))
        views.append(View(operand, tuple(shape), dtype))
        address += shape[0] * operand.strides[0]
    room = scratch_bytes(kernel, shapes, dtypes, target)
    scratch = npu.Operand(npu.Memory.ACT, address) if room else None
    tables = npu.Operand(npu.Memory.WEIGHT, 0)
    (instruction,) = lower_map(kernel, views[:-1], views[-1], scratch, target, tables)
    assert instruction.spill_bytes <= room
    return instruction, views


def addresses(operand, shape):
    return operand.address + np.tensordot((*operand.strides, 1), np.indices(shape), 1)


def view_addresses(view):
    return addresses(view.operand, (*view.shape[:2], view.shape[2] * view.dtype.bytes))


def execute(instruction, views, operands, target, tables=()):
    """The result tile. Axis 0 of `operands` counts samples."""
    memory = np.zeros((len(operands[0]), view_addresses(views[-1]).max() + 10_000), np.uint8)
    for view, values in zip(views, operands, strict=False):
        memory[:, view_addresses(view)] = values.view(np.uint8)
    accesses = instruction.accesses(target)
    reads = [memory.take(addresses(a.operand, a.shape), 1) for a in accesses if not a.writes]
    if instruction.tables:
        reads[-1] = np.frombuffer(b"".join(tables), np.uint8)[None, : reads[-1].shape[1]]
    check_vector(instruction, target)
    written = instruction.values(reads, target)
    for access, data in zip(accesses[len(reads) :], written, strict=True):
        memory[:, addresses(access.operand, access.shape)] = data
    return memory.take(view_addresses(views[-1]), 1).view(views[-1].dtype.numpy)


def random_values(rng, shape, dtype):
    if dtype.is_integer:
        return rng.integers(-128, 128, shape).astype(dtype.numpy)
    return rng.normal(size=shape).astype(dtype.numpy)


def check_against_nn(kernel, shapes, dtypes, target, padding=0, seed=0):
    """Requires the program to give the very bits that the map does, and returns it."""
    rng = np.random.default_rng(seed)
    operands = [random_values(rng, s, t) for s, t in zip(shapes[:-1], dtypes, strict=False)]
    instruction, views = lower(kernel, shapes, dtypes, target, padding)
    expected = kernel.evaluate(operands, nn.Tensor(shapes[-1], dtypes[-1]))
    found = execute(instruction, views, operands, target, kernel.tables)
    np.testing.assert_array_equal(found, expected)
    is_number = found == found
    assert found[is_number].tobytes() == expected[is_number].tobytes()
    return instruction
