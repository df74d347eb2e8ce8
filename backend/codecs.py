"""Bit-level codecs, derived from the type hints of a declaration and built once for a target.

Fields are packed in the order of their declaration, lowest bit first. A field that has a default
starts with a presence bit, and takes no more than that when it holds the default.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass
from enum import Enum
from functools import lru_cache
from math import inf
from operator import attrgetter
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, cast, get_args, get_origin, get_type_hints

from ..dialects.npu import SRAMS, Instruction, Memory, Operand, sram_bytes
from ..dialects.npu.fields import (
    SHARED_RECORDS,
    AtMost,
    Bits,
    In,
    Only,
    ScalarRegisterBits,
    SizeBits,
)
from ..dialects.records import has_floats, is_record_type, record_fields
from ..targets import Target

WORD = Bits(32, signed=True)
FLOAT32 = struct.Struct("<f")

REMEMBERED, KEY_MASK = 8192, (1 << 8) - 1

Packed = tuple[int, int]  # the bits, and how many there are


class FieldError(Exception):
    """A value that its field cannot hold, or bits that stand for no value."""


@dataclass(slots=True)
class Reader:
    """`bits` are those not yet taken. Past their end come zeros, and `left` turns negative."""

    bits: int
    left: int

    def take(self, width: int) -> int:
        bits = self.bits
        self.bits = bits >> width
        self.left -= width
        return bits & ((1 << width) - 1)


class Codec(NamedTuple):
    """`layout` is the manual's notation for the bits. `widest` is infinite if nothing limits it.

    `form` names the function here that made it, and its arguments, for the RTL's decoder.
    """

    pack: Callable[[Any], Packed]
    unpack: Callable[[Reader], Any]
    widest: float
    layout: str
    form: tuple[Any, ...]


def integer(width: int, signed: bool = False, short: int = 0) -> Codec:
    """In two's complement. With `short`, a leading zero chooses that width, and a one `width`."""

    def span(bits: int) -> tuple[int, int]:
        low = -(1 << bits >> 1) if signed else 0
        return low, low + (1 << bits) - 1

    short = short if short < width else 0
    (low, high), (short_low, short_high) = span(width), span(short)
    mask, short_mask = high - low, short_high - short_low

    def pack(value: int) -> Packed:
        if short and short_low <= value <= short_high:
            return (int(value) & short_mask) << 1, short + 1
        if not low <= value <= high:
            raise FieldError(f"{value} is not in {low}..{high}")
        return ((int(value) & mask) << 1 | 1, width + 1) if short else (int(value) & mask, width)

    def unpack(reader: Reader) -> int:
        if not short:
            return (reader.take(width) - low & mask) + low
        if not reader.bits & 1:
            return ((reader.take(short + 1) >> 1) - short_low & short_mask) + short_low
        value = ((reader.take(width + 1) >> 1) - low & mask) + low
        if short_low <= value <= short_high:
            raise FieldError(f"{value} is not in its short form")
        return value

    layout = ("s" if signed else "u") + (f"{short}/{width}" if short else str(width))
    return Codec(pack, unpack, width + bool(short), layout, ("integer", width, signed, short))


def positive(width: int) -> Codec:
    """One less than the value, so that no bits stand for zero."""
    less_one = integer(width)

    def pack(value: int) -> Packed:
        if not 1 <= value <= 1 << width:
            raise FieldError(f"{value} is not in 1..{1 << width}")
        return less_one.pack(value - 1)

    def unpack(reader: Reader) -> int:
        return less_one.unpack(reader) + 1

    return Codec(pack, unpack, width, f"u{width}+1", ("positive", width))


def float32() -> Codec:
    def pack(value: float) -> Packed:
        try:
            return int.from_bytes(FLOAT32.pack(value), "little"), 32
        except OverflowError:
            raise FieldError(f"{value} is beyond float32") from None

    def unpack(reader: Reader) -> float:
        return FLOAT32.unpack(reader.take(32).to_bytes(4, "little"))[0]

    return Codec(pack, unpack, 32, "f32", ("float32",))


def tag_width(choices: int) -> int:
    return (choices - 1).bit_length()


def one_of(values: Sequence[Any], name: str) -> Codec:
    width, codes = tag_width(len(values)), {value: code for code, value in enumerate(values)}

    def pack(value: Any) -> Packed:
        if value not in codes:
            rule = f"be one of {', '.join(map(str, values))}" if width or name else "be left out"
            raise FieldError(f"{value} must {rule}")
        return codes[value], width

    def unpack(reader: Reader) -> Any:
        if (code := reader.take(width)) >= len(values):
            raise FieldError(f"no {name} has the code {code}")
        return values[code]

    return Codec(pack, unpack, width, name, ("one_of", values))


def tagged(codecs: Sequence[Codec], tag_of: Callable[[Any], int], layout: str) -> Codec:
    """A tag, then the codec that it chooses."""
    width = tag_width(len(codecs))

    def pack(value: Any) -> Packed:
        tag = tag_of(value)
        bits, length = codecs[tag].pack(value)
        return bits << width | tag, length + width

    def unpack(reader: Reader) -> Any:
        if (tag := reader.take(width)) >= len(codecs):
            raise FieldError(f"unknown opcode or tag {tag}")
        return codecs[tag].unpack(reader)

    widest = width + max(codec.widest for codec in codecs)
    return Codec(pack, unpack, widest, layout, ("tagged", codecs))


def optional(codec: Codec, default: Any) -> Codec:
    pack_value, unpack_value = codec.pack, codec.unpack

    def pack(value: Any) -> Packed:
        if value == default:
            return 0, 1
        bits, length = pack_value(value)
        return bits << 1 | 1, length + 1

    def unpack(reader: Reader) -> Any:
        return unpack_value(reader) if reader.take(1) else default

    return Codec(pack, unpack, codec.widest + 1, f"?{codec.layout}", ("optional", codec, default))


def listed(codec: Codec, most: float = inf) -> Codec:
    """A one before each item, and a zero after the last."""
    pack_item, unpack_item = codec.pack, codec.unpack

    def pack(values: Sequence[Any]) -> Packed:
        if len(values) > most:
            raise FieldError(f"{len(values)} are too many; at most {most} fit")
        bits = length = 0
        for value in values:
            item, width = pack_item(value)
            bits |= (item << 1 | 1) << length
            length += width + 1
        return bits, length + 1

    def unpack(reader: Reader) -> tuple[Any, ...]:
        values: list[Any] = []
        while reader.take(1):
            values.append(unpack_item(reader))
        if len(values) > most:
            raise FieldError(f"{len(values)} are too many; at most {most} fit")
        return tuple(values)

    limit = "" if most == inf else f"; {most}"
    widest = (codec.widest + 1) * most + 1
    return Codec(pack, unpack, widest, f"[{codec.layout}{limit}]", ("listed", codec, most))


def joined(
    fields: dict[str, Codec],
    split: Callable[[Any], Sequence[Any]],
    build: Callable[[list[Any]], Any],
    layout: str,
) -> Codec:
    """One field after another."""
    packers = [(name, codec.pack) for name, codec in fields.items()]
    unpackers = [codec.unpack for codec in fields.values()]

    def pack(whole: Any) -> Packed:
        bits = length = 0
        for (name, pack_field), value in zip(packers, split(whole), strict=True):
            try:
                field, width = pack_field(value)
            except FieldError as error:
                raise FieldError(f"{name}: {error}") from None
            bits |= field << length
            length += width
        return bits, length

    def unpack(reader: Reader) -> Any:
        return build([unpack_field(reader) for unpack_field in unpackers])

    widest = sum(codec.widest for codec in fields.values())
    return Codec(pack, unpack, widest, layout, ("joined", fields))


def _remembered(codec: Codec, by_identity: bool = False) -> Codec:
    """For values that recur. Floats go `by_identity`: 0.0 equals -0.0, and its bits do not."""
    kept: dict[int, tuple[Any, Packed]] = {}  # holding a value keeps its identity its own
    widths = defaultdict[int, list[int]](list)  # of the values read, by their first bits
    values: dict[Packed, Any] = {}

    def pack_same(value: Any) -> Packed:
        if not (known := kept.get(id(value))):
            if len(kept) > REMEMBERED:
                kept.clear()
            known = kept[id(value)] = value, codec.pack(value)
        return known[1]

    def unpack(reader: Reader) -> Any:
        bits, left = reader.bits, reader.left
        for width in (tried := widths[bits & KEY_MASK]):
            if (value := values.get((bits & (1 << width) - 1, width))) is not None:
                reader.bits, reader.left = bits >> width, left - width
                return value
        value, width = codec.unpack(reader), left - reader.left
        if len(values) > REMEMBERED:
            values.clear()
        values[bits & (1 << width) - 1, width] = value
        if width not in tried:
            tried.append(width)
        return value

    pack = pack_same if by_identity else lru_cache(maxsize=REMEMBERED)(codec.pack)
    return codec._replace(pack=pack, unpack=unpack)


def _fixed_tuple(codecs: Sequence[Codec]) -> Codec:
    fields = {f"item {index}": codec for index, codec in enumerate(codecs)}
    return joined(fields, tuple, tuple, f"({', '.join(codec.layout for codec in codecs)})")


def operand_fields(memory: Memory, kind: In, target: Target) -> dict[str, Codec]:
    """What follows the choice of memory. A field with only one possible value takes no bits."""
    in_sram = memory in SRAMS
    if in_sram:
        address = integer((sram_bytes(target, memory) - 1).bit_length())
        stride = integer(SizeBits().bits(target) + 1, signed=True, short=10)
    else:
        address = integer(target.dram.address_bits, short=20)
        stride = integer(target.dram.address_bits, signed=True, short=14)
    window = _fixed_tuple([address, positive(int(address.widest))])
    return {
        "address": address,
        "strides": listed(stride, kind.max_strides) if kind.max_strides else one_of([()], ""),
        "window": optional(_remembered(window), None) if in_sram else one_of([None], ""),
        "register": optional(integer(ScalarRegisterBits().bits(target)), 0),
    }


@lru_cache(maxsize=64)
def _operand(kind: In, target: Target) -> Codec:
    def in_memory(memory: Memory) -> Codec:
        fields = operand_fields(memory, kind, target)
        fields["strides"] = _remembered(fields["strides"])
        return joined(fields, attrgetter(*fields), lambda values: Operand(memory, *values), "")

    memory_code = one_of(kind.memories, "memory").pack
    layout = "|".join(kind.memories)
    layout += f" strided {kind.max_strides}" if kind.max_strides else ""
    codecs = [in_memory(memory) for memory in kind.memories]
    codec = tagged(codecs, lambda operand: memory_code(operand.memory)[0], f"<{layout}>")
    return _remembered(codec._replace(form=("operand", kind.memories, codecs)))


def record_codecs(record_type: type, target: Target) -> dict[str, Codec]:
    """A codec for each field of a dataclass or named tuple."""
    hints = get_type_hints(record_type, include_extras=True)
    integers = SHARED_RECORDS.get(record_type, WORD)
    codecs: dict[str, Codec] = {}
    for name, hint, default in record_fields(record_type):
        codec = codec_for(hints[name], target, integers)
        if hint is not Operand and (get_origin(hint) is tuple or is_record_type(hint)):
            codec = _remembered(codec, by_identity=has_floats(hint))
        already_cheap = default is None or default == () or codec.widest <= 1
        codecs[name] = codec if default is MISSING or already_cheap else optional(codec, default)
    return codecs


@lru_cache(maxsize=256)
def record(record_type: type, target: Target) -> Codec:
    fields = record_codecs(record_type, target)

    def build(values: list[Any]) -> Any:
        return record_type(**dict(zip(fields, values, strict=True)))

    def fill(values: list[Any]) -> Any:
        """A frozen dataclass sets its fields slowly."""
        made = object.__new__(cast(type[object], record_type))
        made.__dict__.update(zip(fields, values, strict=True))
        return made

    is_plain = issubclass(record_type, Instruction) and not hasattr(record_type, "__post_init__")
    return joined(fields, attrgetter(*fields), fill if is_plain else build, record_type.__name__)


def union(record_types: Sequence[type], target: Target) -> Codec:
    """The place of a record's type in `record_types`, then its fields."""
    tags = {record_type: tag for tag, record_type in enumerate(record_types)}
    codecs = [record(record_type, target) for record_type in record_types]
    return tagged(codecs, lambda value: tags[value.__class__], "|".join(c.layout for c in codecs))


def codec_for(hint: Any, target: Target, integers: Bits = WORD) -> Codec:
    """The codec of a type hint. An `int` that is not annotated has the width `integers`."""
    note = None
    if get_origin(hint) is Annotated:
        hint, *_, note = get_args(hint)
    items = get_args(hint)
    if get_origin(hint) in (Union, UnionType):
        types = [item for item in items if item is not NoneType]
        codec = union(types, target) if len(types) > 1 else codec_for(types[0], target, integers)
        return optional(codec, None) if NoneType in items else codec
    if get_origin(hint) is tuple:
        if items[-1] is not Ellipsis:
            return _fixed_tuple([codec_for(item, target, integers) for item in items])
        most = note.count(target) if isinstance(note, AtMost) else inf
        return listed(codec_for(items[0], target, integers), most)
    if isinstance(note, In):
        return _operand(note, target)
    if isinstance(note, Only):
        return one_of(note.dtypes, "|".join(note.dtypes))
    if hint is int:
        bits = note if isinstance(note, Bits) else integers
        return integer(bits.bits(target), bits.signed, bits.short)
    if hint is float:
        return float32()
    if hint is bool:
        return one_of([False, True], "flag")
    return one_of(list(hint), hint.__name__) if issubclass(hint, Enum) else record(hint, target)
