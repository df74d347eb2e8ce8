"""The steps of a vector program, their registers and their syntax.

v0 = load(in0), v2 = widen.i8(v0, 0.5, -3), v2 = mul(v2, v4), a0 = accumulate.add(v2)
"""

from enum import StrEnum
from typing import Annotated, NamedTuple, Self

import numpy as np
from xdsl.parser import AttrParser

from ...targets import Target, cost
from ..arithmetic import DType, Rescale
from ..expressions import BINARY, ELEMENTWISE, Primitive, arity
from ..records import format_float, parse_float
from .fields import Bits

REGISTER_BYTES = 32
NUMBER_BITS = 8


class File(StrEnum):
    """What a number in a step names, by its prefix in assembly."""

    VECTOR = "v"
    ACCUMULATOR = "a"
    SCALAR = "r"
    SPILL = "s"  # a register-sized slot of the instruction's spill area
    INPUT = "in"
    AXIS = "axis"


class Opcode(StrEnum):
    FOR = "for"  # repeats the steps up to its `end`, for each block along an axis
    END = "end"
    LOAD = "load"
    STORE = "store"
    SPILL = "spill"
    RELOAD = "reload"
    WIDEN = "widen"  # to float32, as `(x - zero_point) * multiplier`
    NARROW = "narrow"  # from float32: multiplies, and rounds around the zero point
    SPLAT = "splat"
    COMPUTE = "compute"
    START = "start"  # sets every lane of an accumulator
    ACCUMULATE = "accumulate"
    FOLD = "fold"  # combines an accumulator's halves four times, and leaves that in every lane
    READ = "read"
    SET = "set"  # a scalar register, to a float32
    SCALAR = "scalar"  # computes with a scalar register as the second operand of each lane


class Signature(NamedTuple):
    result: File | None
    sources: tuple[File, ...] = ()
    fields: tuple[str, ...] = ()  # which of a step's optional fields it has


_V, _A = File.VECTOR, File.ACCUMULATOR
SIGNATURES = {
    Opcode.FOR: Signature(None, (File.AXIS,)),
    Opcode.END: Signature(None),
    Opcode.LOAD: Signature(_V, (File.INPUT,)),
    Opcode.STORE: Signature(None, (_V,)),
    Opcode.SPILL: Signature(File.SPILL, (_V,)),
    Opcode.RELOAD: Signature(_V, (File.SPILL,)),
    Opcode.WIDEN: Signature(_V, (_V,), ("dtype", "rescale")),
    Opcode.NARROW: Signature(_V, (_V,), ("dtype", "rescale")),
    Opcode.SPLAT: Signature(_V, (), ("value",)),
    Opcode.COMPUTE: Signature(_V, (_V,), ("primitive",)),
    Opcode.START: Signature(_A, (), ("value",)),
    Opcode.ACCUMULATE: Signature(_A, (_V,), ("primitive",)),
    Opcode.FOLD: Signature(_A, (_A,), ("primitive",)),
    Opcode.READ: Signature(_V, (_A,)),
    Opcode.SET: Signature(File.SCALAR, (), ("value",)),
    Opcode.SCALAR: Signature(_V, (_V, File.SCALAR), ("primitive",)),
}
_COMPUTE = {p: Signature(_V, (_V,) * arity(p), ("primitive",)) for p in Primitive}

# What leaves any value as it is. Adding 0.0 would change -0.0.
IDENTITIES = {Primitive.ADD: -0.0, Primitive.MAX: -np.inf, Primitive.MIN: np.inf}
_PRIMITIVES = {
    Opcode.COMPUTE: tuple(ELEMENTWISE),
    Opcode.SCALAR: tuple(BINARY),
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


class Register(NamedTuple):
    """An `indexed` one, `v8[i]`, moves on by one value with each turn of the innermost loop."""

    number: Annotated[int, Bits(NUMBER_BITS)]
    indexed: bool = False


class Step(NamedTuple):
    """`registers` are the result, if there is one, and then the sources."""

    opcode: Opcode
    registers: tuple[Register, ...] = ()
    primitive: Primitive | None = None
    dtype: DType | None = None
    rescale: Rescale | None = None
    value: float | None = None

    @property
    def signature(self) -> Signature:
        if self.opcode is Opcode.COMPUTE and self.primitive:
            return _COMPUTE[self.primitive]
        return SIGNATURES[self.opcode]

    @property
    def files(self) -> tuple[File, ...]:
        """The file of each of `registers`."""
        result, sources, _ = self.signature
        return (result, *sources) if result else sources

    @property
    def is_well_formed(self) -> bool:
        optional = ("primitive", "dtype", "rescale", "value")
        present = tuple(name for name in optional if getattr(self, name) is not None)
        return (
            present == self.signature.fields
            and (self.primitive is None or self.primitive in _PRIMITIVES[self.opcode])
            and len(self.registers) == len(self.files)
        )

    def __str__(self) -> str:
        arguments = [
            f"{file}{register.number}{'[i]' * register.indexed}"
            for file, register in zip(self.files, self.registers, strict=False)
        ]
        assigned = f"{arguments.pop(0)} = " if self.signature.result and arguments else ""
        if self.value is not None:
            arguments.append(format_float(np.float32(self.value)))
        if self.rescale and self.rescale != Rescale():
            multiplier = format_float(np.float32(self.rescale.multiplier))
            arguments += [multiplier, str(self.rescale.zero_point)]
        words = [self.opcode, self.primitive or self.dtype]
        name = ".".join(filter(None, words)).removeprefix(f"{Opcode.COMPUTE}.")
        return assigned + name + (f"({', '.join(arguments)})" if arguments else "")

    @classmethod
    def parse(cls, parser: AttrParser) -> Self:
        first, named = _parse_name(parser), list[tuple[str, bool]]()
        if parser.parse_optional_punctuation("="):
            named.append(first)
            first = _parse_name(parser)
        if first[0] not in _MNEMONICS:
            parser.raise_error(f"unknown step '{first[0]}'")
        step = cls(*_MNEMONICS[first[0]])
        if step.opcode is not Opcode.END:
            with parser.in_parens():
                if step.signature.sources:
                    named.append(_parse_name(parser))
                for _ in step.signature.sources[1:]:
                    parser.parse_punctuation(",")
                    named.append(_parse_name(parser))
                if "value" in step.signature.fields:
                    step = step._replace(value=_parse_float32(parser))
                if step.rescale and parser.parse_optional_punctuation(","):
                    multiplier = _parse_float32(parser)
                    parser.parse_punctuation(",")
                    step = step._replace(rescale=Rescale(multiplier, parser.parse_integer()))
        prefixes = [name.rstrip("0123456789") for name, _ in named]
        if prefixes != list(step.files) or any(name in prefixes for name, _ in named):
            parser.raise_error(f"'{first[0]}' takes {', '.join(f'{f}N' for f in step.files)}")
        registers = (
            Register(int(name.removeprefix(file)), indexed)
            for file, (name, indexed) in zip(step.files, named, strict=True)
        )
        return step._replace(registers=tuple(registers))


_MNEMONICS: dict[str, Step] = {
    **{o.value: Step(o) for o, s in SIGNATURES.items() if s.fields in ((), ("value",))},
    **{
        f"{opcode}.{primitive}".removeprefix(f"{Opcode.COMPUTE}."): Step(opcode, (), primitive)
        for opcode, primitives in _PRIMITIVES.items()
        for primitive in primitives
    },
    **{
        f"{opcode}.{dtype}": Step(opcode, dtype=dtype, rescale=Rescale())
        for opcode in (Opcode.WIDEN, Opcode.NARROW)
        for dtype in DType
    },
}


def _parse_name(parser: AttrParser) -> tuple[str, bool]:
    """An identifier, and whether `[i]` follows it."""
    name = parser.parse_identifier()
    if indexed := bool(parser.parse_optional_punctuation("[")):
        parser.parse_keyword("i")
        parser.parse_punctuation("]")
    return name, indexed


def _parse_float32(parser: AttrParser) -> float:
    return float(np.float32(parse_float(parser)))
