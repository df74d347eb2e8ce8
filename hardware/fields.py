"""Turns the encoder's codecs into SystemVerilog: a type for each, and a function that reads one."""

from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from math import inf
from typing import Any, NamedTuple

from ..backend.codecs import FLOAT32, Codec, tag_width
from ..dialects.npu import Memory
from ..dialects.npu.fields import SizeBits
from ..dialects.npu.properties import snake_case
from ..targets import Target

KEYWORDS = frozenset({"input", "output", "table", "wait", "primitive", "register", "set"})
ADDRESS_BITS, STRIDES = 32, 3
STEP_REGISTERS = 4  # a result and three sources: the only list in a field that has no limit
CURSOR = "cursor_t from, output cursor_t cursor"  # Yosys has no `inout` for functions


class Type(NamedTuple):
    """A packed type. `bits_of` gives the bits of a Python value, for defaults."""

    name: str
    bits: int
    bits_of: Callable[[Any], int] = int


class Field(NamedTuple):
    """The function `take_NAME` reads one from a cursor. It consumes at most `widest` bits.

    It has an output and no result, since Verilator 5.006 reorders calls within expressions.
    """

    type: Type
    name: str
    widest: int

    def into(self, place: str) -> str:
        return f"take_{self.name}(cursor, cursor, {place});"

    def through(self, statement: str) -> str:
        """`statement` finds the value in `taken`."""
        return f"begin {self.type.name} taken; {self.into('taken')} {statement} end"


def identifier(name: str) -> str:
    return f"{name}_" if name in KEYWORDS else name


def camel_case(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" if line else "" for line in lines]


class Declarations:
    """Collects types and functions, each once, in an order in which they can be declared."""

    def __init__(self, target: Target) -> None:
        self.types: dict[str, list[str]] = {}
        self.functions: dict[str, list[str]] = {}
        self._names: dict[tuple[str, ...], str] = {}
        self.size = self.integer(SizeBits().bits(target), name="size")
        self.address = self.integer(ADDRESS_BITS, signed=True, name="address")
        wrap = self.struct("wrap", {"start": self.size, "size": self.size})
        strides = self.list_of(self.address, STRIDES)
        members = {"address": self.address, "strides": strides, "window": wrap}
        self.operand = self.struct("operand", {"memory": self.enum_of(Memory), **members})

    def integer(self, bits: int, signed: bool = False, name: str = "") -> Type:
        name = name or f"{'s' if signed else 'u'}{bits}"
        self.types[name] = [f"typedef logic {'signed ' * signed}[{bits - 1}:0] {name}_t;"]
        return Type(f"{name}_t", bits, ((1 << bits) - 1).__and__)

    def alias(self, name: str, other: Type) -> Type:
        self.types[name] = [f"typedef {other.name} {name}_t;"]
        return other._replace(name=f"{name}_t")

    def enum(self, name: str, members: Sequence[str]) -> Type:
        bits = max(1, tag_width(len(members)))
        values = [f"{camel_case(name)}{camel_case(member)}," for member in members]
        values[-1] = values[-1].rstrip(",")
        self.types[name] = [f"typedef enum logic [{bits - 1}:0] {{", *indented(values)]
        self.types[name].append(f"}} {name}_e;")
        return Type(f"{name}_e", bits, members.index)

    def enum_of(self, kind: type[Enum]) -> Type:
        return self.enum(_enum_name(kind), [member.value for member in kind])

    def struct(self, name: str, members: dict[str, Type]) -> Type:
        lines = (f"{member.name} {identifier(key)};" for key, member in members.items())
        self.types[name] = ["typedef struct packed {", *indented(lines), f"}} {name}_t;"]

        def bits_of(record: Any) -> int:
            bits = 0
            for key, member in members.items():
                value = getattr(record, key)
                bits = bits << member.bits | (0 if value is None else member.bits_of(value))
            return bits

        return Type(f"{name}_t", sum(member.bits for member in members.values()), bits_of)

    def array(self, item: Type, length: int) -> Type:
        name = f"{item.name[:-2]}_x{length}"
        self.types[name] = [f"typedef {item.name} [{length - 1}:0] {name}_t;"]

        def bits_of(values: Sequence[Any]) -> int:
            return sum(item.bits_of(x) << index * item.bits for index, x in enumerate(values))

        return Type(f"{name}_t", length * item.bits, bits_of)

    def list_of(self, item: Type, most: int) -> Type:
        members = {"count": self.integer(most.bit_length()), "items": self.array(item, most)}
        return self.struct(f"{item.name[:-2]}_list{most}", members)

    def field(self, codec: Codec) -> Field:
        form, *arguments = codec.form
        return getattr(self, f"_{form}")(codec, *arguments)

    def _function(self, result: Type, widest: int, layout: str, body: Sequence[str]) -> Field:
        """`body` reads from `cursor` into `value`, which starts as zero, and may use a `flag`."""
        key = (result.name, *body)
        if key not in self._names:
            others = sum(known[0] == result.name for known in self._names)
            self._names[key] = name = result.name[:-2] + (f"_v{others + 1}" if others else "")
            flag = ["logic flag;"] * any("flag" in line for line in body)
            self.functions[name] = [
                f"// {layout or result.name}",
                f"function automatic void take_{name}(",
                f"    {CURSOR}, output {result.name} value);",
                *indented([*flag, "cursor = from;", f"value = {result.name}'(0);", *body]),
                "endfunction",
            ]
        return Field(result, self._names[key], widest)

    def _bits(self, result: Type, bits: int) -> Field:
        body = [f"value = cursor.bits[{bits - 1}:0];", f"cursor.bits >>= {bits};"]
        body.append(f"cursor.used += {bits};")
        return self._function(result, bits, result.name[:-2], body if bits else [])

    def _plain(self, bits: int, signed: bool = False) -> Field:
        return self._bits(self.integer(max(1, bits), signed), bits)

    @property
    def _flag(self) -> str:
        return self._plain(1).into("flag")

    def _integer(self, codec: Codec, bits: int, signed: bool, short: int) -> Field:
        is_size = (bits, signed) == (self.size.bits, False)
        long = self._bits(self.size, bits) if is_size else self._plain(bits, signed)
        if not short:
            return long
        widened = self._plain(short, signed).through(f"value = {long.type.name}'(taken);")
        body = [self._flag, f"if (flag) {long.into('value')}", f"else {widened}"]
        return self._function(long.type, bits + 1, codec.layout, body)

    def _positive(self, codec: Codec, bits: int) -> Field:
        body = [self._plain(bits).through("value = size_t'(taken) + 1'b1;")]
        return self._function(self.size, bits, codec.layout, body)

    def _float32(self, codec: Codec) -> Field:
        def bits_of(value: float) -> int:
            return int.from_bytes(FLOAT32.pack(value), "little")

        return self._bits(self.integer(32, name="f32")._replace(bits_of=bits_of), 32)

    def _one_of(self, codec: Codec, values: Sequence[Any]) -> Field:
        first, bits = values[0], tag_width(len(values))
        if not isinstance(first, Enum):
            return self._plain(1)
        result, names = self.enum_of(type(first)), [_member_name(value) for value in values]
        if not bits:
            return self._function(result, 0, codec.layout, [f"value = {names[0]};"])
        cases = [f"{bits}'d{code}: value = {name};" for code, name in enumerate(names)]
        cases.append("default: cursor.malformed = 1'b1;")
        body = [f"case (cursor.bits[{bits - 1}:0])", *indented(cases), "endcase"]
        body += [f"cursor.bits >>= {bits};", f"cursor.used += {bits};"]
        return self._function(result, bits, codec.layout, body)

    def _optional(self, codec: Codec, inner: Codec, default: Any) -> Field:
        given = self.field(inner)
        if default is None:
            members = {"present": self.integer(1), "value": given.type}
            result = self.struct(f"optional_{given.type.name[:-2]}", members)
            body = ["value.present = flag;", f"if (flag) {given.into('value.value')}"]
        else:
            result = given.type
            body = [
                f"if (flag) {given.into('value')}",
                f"else value = {result.name}'({result.bits}'h{result.bits_of(default):x});",
            ]
        return self._function(result, given.widest + 1, codec.layout, [self._flag, *body])

    def _listed(self, codec: Codec, inner: Codec, most: float) -> Field:
        item, limit = self.field(inner), STEP_REGISTERS if most == inf else int(most)
        result = self.list_of(item.type, limit)
        body = self._items("value", item.into("value.items[i]"), limit)
        return self._function(result, (item.widest + 1) * limit + 1, codec.layout, body)

    def _items(self, name: str, take_item: str, most: int) -> list[str]:
        return [
            self._flag,
            f"for (int i = 0; i < {most}; i++) if (flag) begin",
            *indented([take_item, f"{name}.count += 1'b1;", self._flag]),
            "end",
            "cursor.malformed |= flag;",
        ]

    def _joined(self, codec: Codec, codecs: dict[str, Codec]) -> Field:
        fields = {name: self.field(inner) for name, inner in codecs.items()}
        if codec.layout.startswith("("):
            result = self.array(fields["item 0"].type, len(fields))
            places = [f"value[{index}]" for index in range(len(fields))]
        else:
            result = self.struct(snake_case(codec.layout), {k: x.type for k, x in fields.items()})
            places = [f"value.{identifier(name)}" for name in fields]
        body = [x.into(place) for place, x in zip(places, fields.values(), strict=True)]
        return self._function(result, sum(x.widest for x in fields.values()), codec.layout, body)

    def _operand(self, codec: Codec, memories: Sequence[Memory], codecs: Sequence[Codec]) -> Field:
        """Its scalar register goes to the cursor, for the decoder to add in."""
        alike: dict[tuple[str, ...], list[str]] = {}
        for memory, inner in zip(memories, codecs, strict=True):
            alike.setdefault(tuple(self._place(inner.form[1])), []).append(_member_name(memory))
        body = [self._one_of(codec, memories).into("value.memory"), "case (value.memory)"]
        for lines, names in alike.items():
            body += indented([f"{', '.join(names)}: begin", *indented(lines), "end"])
        body += ["  default: ;", "endcase"]
        return self._function(self.operand, int(codec.widest), codec.layout, body)

    def _place(self, codecs: dict[str, Codec]) -> list[str]:
        address, strides, window, register = codecs.values()
        lines = [self.field(address).through("value.address = address_t'(taken);")]
        if strides.widest:
            _, stride, most = strides.form
            take = self.field(stride).through("value.strides.items[i] = address_t'(taken);")
            lines += self._items("value.strides", take, most)
        if window.widest:
            start, size = map(self.field, window.form[1].form[1].values())
            takes = [start.through("value.window.start = size_t'(taken);")]
            takes.append(size.into("value.window.size"))
            lines += [self._flag, "if (flag) begin", *indented(takes), "end"]
        return [*lines, self.field(register).through("cursor.register_ = taken;")]


def _enum_name(kind: type[Enum]) -> str:
    return snake_case(kind.__name__.replace("DType", "Dtype"))


def _member_name(member: Enum) -> str:
    return camel_case(_enum_name(type(member))) + camel_case(member.value)
