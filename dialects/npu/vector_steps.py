"""The steps of a vector program, their registers and their syntax.

v0 = load(in0), v2 = widen.i8(v0, 0.5, -3), v2 = mul.f16(v2, v4[0]), a0 = accumulate.add(v2)
"""

from enum import StrEnum
from typing import Annotated, NamedTuple, Self

import numpy as np
from xdsl.parser import AttrParser

from ...targets import Target, cost
from ..arithmetic import DType
from ..expressions import ELEMENTWISE, Primitive, arity, suits, total_type
from ..records import format_float, parse_float
from .fields import Bits, Code

REGISTER_BYTES = 32
ACCUMULATOR_BYTES = 64
NUMBER_BITS = 8
CODES = (DType.I8, DType.I16)  # the types from which the lanes take a zero point as they convert


class File(StrEnum):
    """What a number in a step names, by its prefix in assembly."""

    VECTOR = "v"
    ACCUMULATOR = "a"
    SCALAR = "r"
    SPILL = "s"  # a register-sized slot of the instruction's spill area
    INPUT = "in"
    AXIS = "axis"
    TABLE = "t"


class Opcode(StrEnum):
    FOR = "for"  # repeats the steps up to its `end`, for each block along an axis
    END = "end"
    LOAD = "load"
    STORE = "store"
    SPILL = "spill"
    RELOAD = "reload"
    CONVERT = "convert"  # `(x - zero_points[0]) * value` in float32, rounded around the other
    SCALE = "scale"  # the same, with each lane's multiplier in a register
    SPLAT = "splat"
    COMPUTE = "compute"
    START = "start"  # sets every lane of an accumulator
    ACCUMULATE = "accumulate"
    FOLD = (
        "fold"  # combines an accumulator's halves down to one value, and leaves that in every lane
    )
    READ = "read"
    SET = "set"  # a scalar register, to a float32
    SCALAR = "scalar"  # computes with a scalar register as the second operand of each lane
    LOOKUP = "lookup"


class Signature(NamedTuple):
    result: File | None
    sources: tuple[File, ...] = ()
    fields: tuple[str, ...] = ()  # which of a step's optional fields it has
    types: int = 0  # how many of a step's `dtype`, `source` and `factor` it has


_V, _A = File.VECTOR, File.ACCUMULATOR
SIGNATURES = {
    Opcode.FOR: Signature(None, (File.AXIS,)),
    Opcode.END: Signature(None),
    Opcode.LOAD: Signature(_V, (File.INPUT,)),
    Opcode.STORE: Signature(None, (_V,)),
    Opcode.SPILL: Signature(File.SPILL, (_V,), types=1),
    Opcode.RELOAD: Signature(_V, (File.SPILL,), types=1),
    Opcode.CONVERT: Signature(_V, (_V,), ("value", "zero_points"), 2),
    Opcode.SCALE: Signature(_V, (_V, _V), ("zero_points",), 3),
    Opcode.SPLAT: Signature(_V, (), ("value",), 1),
    Opcode.COMPUTE: Signature(_V, (_V,), ("primitive",), 2),
    Opcode.START: Signature(_A, (), ("value",), 1),
    Opcode.ACCUMULATE: Signature(_A, (_V,), ("primitive",), 2),
    Opcode.FOLD: Signature(_A, (_A,), ("primitive",), 1),
    Opcode.READ: Signature(_V, (_A,), types=1),
    Opcode.SET: Signature(File.SCALAR, (), ("value",)),
    Opcode.SCALAR: Signature(_V, (_V, File.SCALAR), ("primitive",), 2),
    Opcode.LOOKUP: Signature(_V, (_V, File.TABLE)),
}
_COMPUTE = {p: SIGNATURES[Opcode.COMPUTE]._replace(sources=(_V,) * arity(p)) for p in Primitive}

# What leaves any value as it is. Adding 0.0 would change -0.0.
IDENTITIES = {Primitive.ADD: -0.0, Primitive.MAX: -np.inf, Primitive.MIN: np.inf}
_COMPUTED = (*ELEMENTWISE, Primitive.DISTANCE)
_PRIMITIVES = {
    Opcode.COMPUTE: _COMPUTED,
    Opcode.SCALAR: tuple(primitive for primitive in _COMPUTED if arity(primitive) == 2),
    Opcode.ACCUMULATE: tuple(IDENTITIES),
    Opcode.FOLD: tuple(IDENTITIES),
}


def address_registers(target: Target) -> int:
    """How many scalar registers, from r0 up, are reserved for bundles.

    Issue runs ahead of the vector engine, so the two must never share one.
    """
    return target.registers.scalar * 3 // 4


def usable_registers(target: Target, file: File) -> range:
    """The registers of a file that the target has, that a step can name, and that are free."""
    registers = target.registers
    declared = {_V: registers.vector, _A: registers.accumulator, File.SCALAR: registers.scalar}
    first = address_registers(target) if file is File.SCALAR else 0
    return range(first, min(declared.get(file, 1 << NUMBER_BITS), 1 << NUMBER_BITS))


def registers_for(lanes: int, dtype: DType) -> int:
    return cost.ceil_div(lanes * dtype.bytes, REGISTER_BYTES)


def pitch(width: int) -> int:
    """The registers set aside for a value that fills `width`: one, or whole even-aligned pairs."""
    return width if width == 1 else cost.round_up(width, 2)


def accumulator_lanes(dtype: DType) -> int:
    return min(ACCUMULATOR_BYTES // dtype.bytes, REGISTER_BYTES)


class Register(NamedTuple):
    """An `indexed` one, `v8[i]`, moves on by one value with each turn of the innermost loop.

    A `single` one, `v8[0]`, holds the first lane alone, which is read into every lane.
    """

    number: Annotated[int, Bits(NUMBER_BITS)]
    indexed: bool = False
    single: bool = False


class Step(NamedTuple):
    """`registers` are the result, if there is one, and then the sources.

    `dtype` is the type of the result, `source` of the sources, and `factor` of the multipliers of a
    `scale`. The mnemonic lists them, without any repeats at the end, unless all are float32.
    """

    opcode: Opcode
    registers: tuple[Register, ...] = ()
    primitive: Primitive | None = None
    dtype: DType = DType.F32
    source: DType = DType.F32
    factor: DType = DType.F32
    value: float | None = None
    zero_points: tuple[Code, Code] = (0, 0)

    @property
    def signature(self) -> Signature:
        if self.opcode is Opcode.COMPUTE and self.primitive:
            return _COMPUTE[self.primitive]
        return SIGNATURES[self.opcode]

    @property
    def files(self) -> tuple[File, ...]:
        """The file of each of `registers`."""
        result, sources, *_ = self.signature
        return (result, *sources) if result else sources

    @property
    def types(self) -> tuple[DType, ...]:
        return (self.dtype, self.source, self.factor)[: self.signature.types]

    @property
    def is_well_formed(self) -> bool:
        signature, primitive = self.signature, self.primitive
        if (
            ("primitive" in signature.fields) != (primitive is not None)
            or ("value" in signature.fields) != (self.value is not None)
            or ("zero_points" not in signature.fields and any(self.zero_points))
            or {*(self.dtype, self.source, self.factor)[signature.types :]} - {DType.F32}
            or self.factor.is_integer
            or len(self.registers) != len(self.files)
        ):
            return False
        if primitive is None or primitive not in _PRIMITIVES[self.opcode]:
            return primitive is None
        if signature.result is File.ACCUMULATOR:
            return self.dtype is total_type(primitive, self.types[-1])
        return suits(primitive, self.dtype, [self.source] * arity(primitive))

    def __str__(self) -> str:
        arguments = [
            f"{file}{register.number}{'[i]' * register.indexed}{'[0]' * register.single}"
            for file, register in zip(self.files, self.registers, strict=False)
        ]
        assigned = f"{arguments.pop(0)} = " if self.signature.result and arguments else ""
        name, zero_points = self._mnemonic()
        numbers = [] if self.value is None else [format_float(np.float32(self.value))]
        if "zero_points" in self.signature.fields:
            is_plain = self.value in (None, 1) and not any(zero_points)
            numbers = [] if is_plain else [*numbers, *map(str, zero_points)]
        return assigned + name + (f"({', '.join(given)})" if (given := arguments + numbers) else "")

    def _mnemonic(self) -> tuple[str, tuple[int, ...]]:
        """With the zero points that it spells out."""
        if self.opcode is Opcode.CONVERT:
            if self.dtype is DType.F32 and not self.zero_points[1]:
                return f"{WIDEN}.{self.source}", self.zero_points[:1]
            if self.source is DType.F32 and not self.zero_points[0]:
                return f"{NARROW}.{self.dtype}", self.zero_points[1:]
        types = [] if set(self.types) == {DType.F32} else list(self.types)
        while len(types) > 1 and types[-1] is types[-2]:
            types.pop()
        name = ".".join(filter(None, (self.opcode, self.primitive, *types)))
        return name.removeprefix(f"{Opcode.COMPUTE}."), self.zero_points

    @classmethod
    def parse(cls, parser: AttrParser) -> Self:
        first, named = _parse_name(parser), list[tuple[str, bool, bool]]()
        if parser.parse_optional_punctuation("="):
            named.append(first)
            first = _parse_name(parser)
        if not (found := _from_mnemonic(first[0])):
            parser.raise_error(f"unknown step '{first[0]}'")
        step = cls(*found)
        if step.opcode is not Opcode.END:
            with parser.in_parens():
                if step.signature.sources:
                    named.append(_parse_name(parser))
                for _ in step.signature.sources[1:]:
                    parser.parse_punctuation(",")
                    named.append(_parse_name(parser))
                step = step._with_numbers(parser, first[0].partition(".")[0])
        prefixes = [name.rstrip("0123456789") for name, *_ in named]
        if prefixes != list(step.files) or any(name in prefixes for name, *_ in named):
            parser.raise_error(f"'{first[0]}' takes {', '.join(f'{f}N' for f in step.files)}")
        registers = (
            Register(int(name.removeprefix(file)), indexed, single)
            for file, (name, indexed, single) in zip(step.files, named, strict=True)
        )
        return step._replace(registers=tuple(registers))

    def _with_numbers(self, parser: AttrParser, name: str) -> Self:
        has_value = "value" in self.signature.fields
        if "zero_points" not in self.signature.fields:
            return self._replace(value=_parse_float32(parser) if has_value else None)
        if not parser.parse_optional_punctuation(","):
            return self._replace(value=1.0 if has_value else None)
        value = _parse_float32(parser) if has_value else None
        if has_value:
            parser.parse_punctuation(",")
        before = after = parser.parse_integer()
        if name not in (WIDEN, NARROW):
            parser.parse_punctuation(",")
            after = parser.parse_integer()
        zero_points = before * (name != NARROW), after * (name != WIDEN)
        return self._replace(value=value, zero_points=zero_points)


WIDEN, NARROW = "widen", "narrow"  # short for a conversion to float32, and for one from it
_MNEMONICS: dict[str, Step] = {
    **{o.value: Step(o) for o, s in SIGNATURES.items() if "primitive" not in s.fields},
    **{
        f"{opcode}.{primitive}".removeprefix(f"{Opcode.COMPUTE}."): Step(opcode, (), primitive)
        for opcode, primitives in _PRIMITIVES.items()
        for primitive in primitives
    },
}


def _from_mnemonic(mnemonic: str) -> Step | None:
    words, types = mnemonic.split("."), list[DType]()
    while words and words[-1] in tuple(DType):
        types.insert(0, DType(words.pop()))
    name = ".".join(words)
    if name in (WIDEN, NARROW) and len(types) == 1:
        types.insert(name == NARROW, DType.F32)
        name = Opcode.CONVERT
    if not (step := _MNEMONICS.get(name)) or len(types) > step.signature.types:
        return None
    types += types[-1:] * (step.signature.types - len(types))
    dtype, source, factor, *_ = *types, *[DType.F32] * 3
    return step._replace(dtype=dtype, source=source, factor=factor)


def _parse_name(parser: AttrParser) -> tuple[str, bool, bool]:
    """An identifier, and whether `[i]` and `[0]` follow it."""
    name, marks = parser.parse_identifier(), list[str | int]()
    while parser.parse_optional_punctuation("["):
        marks.append(parser.parse_optional_keyword("i") or parser.parse_integer())
        parser.parse_punctuation("]")
    if marks not in ([], ["i"], [0], ["i", 0]):
        parser.raise_error("a register takes [i], [0] or both")
    return name, "i" in marks, 0 in marks


def _parse_float32(parser: AttrParser) -> float:
    return float(np.float32(parse_float(parser)))
