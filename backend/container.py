"""The bytes of a loadable file: a preamble, a JSON description, and the byte strings it lists.

A record is a JSON object with all its fields, under the keys that the format gives them, and a byte
string is its length: the strings follow the description in the order in which it mentions them.
Reading checks every value against its declared type, and builds nothing but the format's records.
"""

import json
import math
import struct
import zlib
from collections.abc import Callable, Mapping
from enum import Enum
from types import NoneType
from typing import Any, TypeVar, get_args, get_origin

from ..dialects.records import RecordField, alternatives_of, is_record_type, record_fields
from ..errors import Error
from ..targets import Target, validate_target

MAGIC = b"NPUCLOAD"
FORMAT_VERSION = 2
PREAMBLE = struct.Struct("<8sIIQQ")  # magic, version, checksum, bytes of description, and of file
CHECKED_FROM = 16  # the checksum is the CRC-32 of all that follows it
MAX_DESCRIPTION_BYTES = 32 << 20

T = TypeVar("T")
# A record's tag in a union, and its fields' keys, in order. One that ends in `?` came after version
# 1, and is left out while its field has the default.
Keys = Mapping[type, tuple[str, str]]


def _stored(
    kind: type, keys: Keys, is_there: Callable[[str, RecordField], bool]
) -> list[tuple[str, RecordField]]:
    listed = zip(keys[kind][1].split(), record_fields(kind), strict=True)
    return [(k.rstrip("?"), f) for k, f in listed if k[-1] != "?" or is_there(k[:-1], f)]


def pack(record: Any, keys: Keys) -> bytes:
    strings: list[bytes] = []

    def plain(value: Any, hint: Any) -> Any:
        types = alternatives_of(hint)
        if isinstance(value, Target):
            return value.model_dump()
        if isinstance(value, bytes):
            strings.append(value)
            return len(value)
        if is_record_type(kind := value.__class__):
            stored = _stored(kind, keys, lambda _, f: getattr(value, f.name) != f.default)
            fields = {key: plain(getattr(value, f.name), f.hint) for key, f in stored}
            return {keys[kind][0]: fields} if len(types) > 1 else fields
        if kind is tuple:
            return [plain(item, get_args(types[0])[0]) for item in value]
        is_number = kind is not NoneType and types[0] in (int, float, bool)
        return types[0](value) if is_number else value

    description = json.dumps(plain(record, NoneType), separators=(",", ":")).encode()
    size = PREAMBLE.size + len(description) + sum(map(len, strings))
    preamble = PREAMBLE.pack(MAGIC, FORMAT_VERSION, 0, len(description), size)
    return sealed(b"".join([preamble, description, *strings]))


def sealed(data: bytes) -> bytes:
    """`data` with the right checksum."""
    checked = memoryview(data)[CHECKED_FROM:]
    return data[: CHECKED_FROM - 4] + zlib.crc32(checked).to_bytes(4, "little") + checked


def unpack(data: bytes, record_type: type[T], keys: Keys) -> T:
    if not data.startswith(MAGIC) or len(data) < PREAMBLE.size:
        raise Error("not a loadable; `npuc compile` makes one from a model")
    _, version, checksum, description_bytes, size = PREAMBLE.unpack_from(data)
    if version > FORMAT_VERSION:
        raise Error(f"loadable format {version} is newer than this npuc; upgrade npuc")
    if size != len(data):
        raise damaged(f"it has {len(data):,} bytes and should have {size:,}")
    if version < 1 or checksum != zlib.crc32(memoryview(data)[CHECKED_FROM:]):
        raise damaged("its checksum is wrong")
    if description_bytes > MAX_DESCRIPTION_BYTES:
        raise damaged("its description is too long")
    reader = _Reader(data, PREAMBLE.size + description_bytes, keys)
    try:
        description = json.loads(data[PREAMBLE.size : reader.position].decode())
    except (ValueError, RecursionError):
        raise damaged("its description is not JSON") from None
    record = reader.read(description, record_type, "description")
    if reader.position != len(data):
        raise damaged("its parts do not add up to its length")
    return record


def version_of(data: bytes) -> int:
    return PREAMBLE.unpack_from(data)[1]


def damaged(cause: str) -> Error:
    return Error(f"damaged loadable: {cause}; copy or compile it again")


class _Reader:
    def __init__(self, data: bytes, position: int, keys: Keys):
        self.data, self.position, self.keys = data, position, keys

    def read(self, value: Any, hint: Any, name: str) -> Any:
        kind = value.__class__
        if kind is NoneType and NoneType in get_args(hint):
            return None
        hint, *others = alternatives_of(hint)
        if others:
            for choice in (hint, *others):
                if kind is dict and list(value) == [self.keys[choice][0]]:
                    return self.read(value[self.keys[choice][0]], choice, name)
        elif get_origin(hint) is tuple:
            items = get_args(hint)
            if kind is list and (items[-1] is Ellipsis or len(value) == len(items)):
                return tuple(self.read(item, items[0], name) for item in value)
        elif hint is Target:
            if kind is dict:
                return validate_target(value, "its target")
        elif is_record_type(hint):
            fields = _stored(hint, self.keys, lambda key, _: kind is dict and key in value)
            if kind is dict and set(value) == {key for key, _ in fields}:
                return hint(**{f.name: self.read(value[key], f.hint, key) for key, f in fields})
        elif hint is bytes:
            if kind is int and 0 <= value <= len(self.data) - self.position:
                self.position += value
                return self.data[self.position - value : self.position]
        elif issubclass(hint, Enum):
            if value in [member.value for member in hint]:
                return hint(value)
        elif kind is hint and _is_ordinary(value):
            return value
        raise damaged(f"bad value for {name}")


def _is_ordinary(value: bool | int | float | str) -> bool:
    if isinstance(value, str):
        return not any(0xD800 <= ord(character) < 0xE000 for character in value)
    return math.isfinite(value) if isinstance(value, float) else abs(value) < 2**63
