"""Attributes that wrap a frozen dataclass, with a syntax derived from its type hints.

They hold what has a structure of its own, such as a manifest, a buffer or a schedule. A record
prints as `name = value` pairs, leaving out fields at their default:

    <layout = NHWC, quantization = <scale = 0.5, zero_point = -3>>
"""

import dataclasses
import math
import re
from collections.abc import Generator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, Union, cast, get_args, get_origin
from typing import get_type_hints as type_hints

import numpy as np
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from .arithmetic import Array, DType

SPELLED_OUT = 16  # longer arrays print as hexadecimal
LONGEST_NAME = 80  # when eliding
_eliding = ContextVar("eliding", default=False)

T = TypeVar("T")


@contextmanager
def elided_constants() -> Generator[None]:
    """Prints large arrays and byte strings as `elided`, which does not parse, and cuts names."""
    token = _eliding.set(True)
    try:
        yield
    finally:
        _eliding.reset(token)


class RecordAttr(Data[T], Generic[T]):
    """Base of attributes that hold one `record_type`: a record, an enum or a tuple."""

    record_type: ClassVar[Any]

    def spelling(self) -> str:
        return _format(self.data, self.record_type)

    @classmethod
    def parse_spelling(cls, parser: AttrParser) -> T:
        return _parse(parser, cls.record_type)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        with nullcontext() if is_record_type(cls.record_type) else parser.in_angle_brackets():
            return cls.parse_spelling(parser)

    def print_parameter(self, printer: Printer) -> None:
        with nullcontext() if is_record_type(self.record_type) else printer.in_angle_brackets():
            printer.print_string(self.spelling())


def record_attribute(name: str, record_type: type[T]) -> type[RecordAttr[T]]:
    """Defines the attribute `#name<...>` for a record type."""
    members = {"name": name, "record_type": record_type}
    attribute = type(f"{record_type.__name__}Attr", (RecordAttr,), members)
    return irdl_attr_definition(cast(type[RecordAttr[T]], attribute))


class RecordField(NamedTuple):
    name: str
    hint: Any
    default: Any  # dataclasses.MISSING if required


@cache
def record_fields(record_type: type) -> tuple[RecordField, ...]:
    """The fields of a dataclass or named tuple; keyword-only ones come last."""
    hints = type_hints(record_type)
    if dataclasses.is_dataclass(record_type):
        fields = sorted(dataclasses.fields(record_type), key=lambda field: bool(field.kw_only))
        return tuple(RecordField(f.name, hints[f.name], f.default) for f in fields)
    defaults = cast(Any, record_type)._field_defaults
    return tuple(RecordField(n, h, defaults.get(n, dataclasses.MISSING)) for n, h in hints.items())


def is_record_type(hint: Any) -> bool:
    return hasattr(hint, "__dataclass_fields__") or hasattr(hint, "_fields")


def has_floats(hint: Any) -> bool:
    parts = [f.hint for f in record_fields(hint)] if is_record_type(hint) else get_args(hint)
    return hint is float or any(map(has_floats, parts))


def format_record(record: Any) -> str:
    pairs: list[str] = []
    for name, hint, default in record_fields(record.__class__):
        value = getattr(record, name)
        if isinstance(value, np.ndarray) or value != default:
            pairs.append(f"{name} = {_format(value, hint)}")
    return f"<{', '.join(pairs)}>"


def parse_record(parser: AttrParser, record_type: type) -> Any:
    fields = {field.name: field for field in record_fields(record_type)}
    values: dict[str, Any] = {}

    def parse_field() -> None:
        name = parser.parse_identifier()
        if name not in fields or name in values:
            parser.raise_error(f"unknown or repeated field '{name}'; expected: {', '.join(fields)}")
        parser.parse_punctuation("=")
        values[name] = _parse(parser, fields[name].hint)

    parser.parse_comma_separated_list(parser.Delimiter.ANGLE, parse_field)
    for name, _, default in fields.values():
        if default is dataclasses.MISSING and name not in values:
            parser.raise_error(f"missing field '{name}'")
    return record_type(**values)


def alternatives_of(hint: Any) -> list[Any]:
    """The types in a union, other than None."""
    is_union = get_origin(hint) in (Union, UnionType)
    return [arg for arg in get_args(hint) if arg is not NoneType] if is_union else [hint]


def _format(value: Any, hint: Any) -> str:
    alternatives = alternatives_of(hint)
    if value is None:
        return "none"
    if hasattr(value, "parse"):  # the type has a syntax of its own
        return str(value)
    if is_record_type(value.__class__):
        return (value.__class__.__name__ if len(alternatives) > 1 else "") + format_record(value)
    hint = alternatives[0]
    if get_origin(hint) is tuple:
        return f"[{', '.join(_format(item, get_args(hint)[0]) for item in value)}]"
    match value:
        case Enum():
            return str(value.value)
        case str():
            return quoted(value)
        case bytes():
            return "elided" if _eliding.get() and len(value) > 32 else f'"0x{value.hex().upper()}"'
        case np.ndarray():
            return _format_array(cast(Array, value))
        case _ if hint is bool:
            return "true" if value else "false"
        case _:
            return format_float(float(value)) if hint is float else str(int(value))


def quoted(text: str) -> str:
    if not text.isprintable() or {'"', "\\"} & set(text):
        text = "".join(
            chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\' else f"\\{byte:02X}"
            for byte in text.encode()
        )
    if _eliding.get() and len(text) > LONGEST_NAME:
        text = re.sub(r"\\.?$", "", text[: LONGEST_NAME - 3]) + "..."  # and no half of an escape
    return f'"{text}"'


def format_float(value: float | np.floating[Any]) -> str:
    mantissa, e, exponent = str(value).partition("e")
    return mantissa + (".0" if math.isfinite(value) and "." not in mantissa else "") + e + exponent


def format_values(array: Array) -> str:
    """As nested lists or, if they are many or not finite, in hexadecimal."""
    if array.size > SPELLED_OUT and _eliding.get():
        return "elided"
    if array.size > SPELLED_OUT or not np.isfinite(array).all():
        return f'"0x{array.tobytes().hex().upper()}"'
    if array.ndim:
        return f"[{', '.join(format_values(np.asarray(row)) for row in array)}]"
    return format_float(array.ravel()[0]) if array.dtype.kind == "f" else str(array)


def _format_array(array: Array) -> str:
    return f"array<{DType.of(array).value} {list(array.shape)} {format_values(array.ravel())}>"


def _parse(parser: AttrParser, hint: Any) -> Any:
    alternatives = alternatives_of(hint)
    if NoneType in get_args(hint) and parser.parse_optional_keyword("none"):
        return None
    if len(alternatives) > 1:
        by_name = {alternative.__name__: alternative for alternative in alternatives}
        return parse_record(parser, by_name[parser.parse_keyword_in(by_name)])
    (hint,) = alternatives
    if get_origin(hint) is tuple:
        items = get_args(hint)
        values = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: _parse(parser, items[0])
        )
        if items[-1] is not Ellipsis and len(values) != len(items):
            parser.raise_error(f"expected {len(items)} values")
        return tuple(values)
    if hint == Array:
        return _parse_array(parser)
    if hasattr(hint, "parse"):
        return hint.parse(parser)
    if is_record_type(hint):
        return parse_record(parser, hint)
    if issubclass(hint, Enum):
        return hint(parser.parse_keyword_in([member.value for member in hint]))
    if hint is bool:
        return parser.parse_boolean()
    if hint is int:
        return parser.parse_integer(allow_boolean=False)
    if hint is float:
        return parse_float(parser)
    return _parse_hex(parser) if hint is bytes else _parse_text(parser)


def _parse_text(parser: AttrParser) -> str:
    escaped = parser.parse_optional_bytes_literal()  # how the lexer takes text beyond ASCII
    return parser.parse_str_literal() if escaped is None else escaped.decode(errors="replace")


def parse_float(parser: AttrParser) -> float:
    sign = -1 if parser.parse_optional_punctuation("-") else 1
    return sign * float(parser.parse_optional_keyword_in(("inf", "nan")) or parser.parse_number())


def _parse_hex(parser: AttrParser) -> bytes:
    try:
        return bytes.fromhex(parser.parse_str_literal().removeprefix("0x"))
    except ValueError:
        parser.raise_error("expected hexadecimal bytes")


def _parse_array(parser: AttrParser) -> Array:
    parser.parse_keyword("array")
    with parser.in_angle_brackets():
        dtype: DType = _parse(parser, DType)
        shape = _parse(parser, tuple[int, ...])
        numbers = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: parse_float(parser)
        )
        try:
            if numbers is None:
                return np.frombuffer(_parse_hex(parser), dtype.numpy).reshape(shape)
            return np.array(numbers, dtype.numpy).reshape(shape)
        except (ValueError, OverflowError):
            parser.raise_error(f"the values do not make an array of {dtype.value} {list(shape)}")


def format_field(value: Any, hint: Any) -> str:
    return _format(value, hint)


def parse_field(parser: AttrParser, hint: Any) -> Any:
    return _parse(parser, hint)
