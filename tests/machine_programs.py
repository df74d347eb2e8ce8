"""Builds small hand-written machine programs for the simulator's tests."""

from npuc.dialects.npu import Header, Memory, Operand, Program
from npuc.targets import load_target, validate_target

EDGE32 = load_target("edge32")


def _operand_in(memory):
    return lambda address=0, *strides, **more: Operand(memory, address, strides, **more)


act, weight, acc, constants, arena, source, result = map(_operand_in, Memory)


def program(*items, cores=None, **header):
    sizes = {"input_bytes": 1 << 16, "output_bytes": 1 << 16, "arena_bytes": 1 << 16}
    header = Header("main", **sizes | {"constants": bytes(1 << 16)} | header)
    return Program(header, tuple(map(tuple, cores or [items])))


def variant(base=EDGE32, **sections):
    fields = base.model_dump()
    for name, changes in sections.items():
        fields[name] |= changes
    return validate_target(fields, "test")
