"""Ops that have a property for each field of a dataclass, their *record*.

A pattern reads and sets the properties, and a whole-program pass works on the records. Each side
is made from the other when it is asked for, so neither pays for the other.
"""

import re
from collections.abc import Callable
from dataclasses import MISSING, dataclass, replace
from functools import cache, lru_cache
from operator import attrgetter, is_
from typing import Any, ClassVar, Self, TypeVar, cast, get_args, get_origin

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ArrayAttr, DenseArrayBase, IntegerAttr, IntegerType, f64, i64
from xdsl.ir import Attribute, Data, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from .. import records
from ..records import format_field, has_floats, is_record_type, record_fields
from ..syntax import Nominal, blank
from .operands import Operand

T = TypeVar("T")

VALUE_ATTRIBUTES: dict[type, type["ValueAttr[Any]"]] = {}


class ValueAttr(Data[T]):
    """Base of the attributes that hold a value for which xDSL has none: `#npu.operand<act[0]>`."""

    VALUE: ClassVar[type]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> T:
        if is_record_type(cls.VALUE) and not hasattr(cls.VALUE, "parse"):
            return records.parse_record(parser, cls.VALUE)
        with parser.in_angle_brackets():
            return records.parse_field(parser, cls.VALUE)

    def print_parameter(self, printer: Printer) -> None:
        text = format_field(self.data, self.VALUE)
        printer.print_string(text if text.startswith("<") else f"<{text}>")

    def same(self, other: object) -> bool:
        """Floats compare as they are spelt, so NaN equals itself, and 0.0 is not -0.0."""
        return type(other) is type(self) and str(self) == str(other)


def value_attribute(name: str, kind: type[T]) -> type[ValueAttr[T]]:
    members: dict[str, Any] = {"name": name, "VALUE": kind, "__module__": __package__}
    if has_floats(kind):
        members |= {"__eq__": ValueAttr[T].same, "__hash__": lambda self: hash(str(self))}  # pyright: ignore
    attribute = cast(type[ValueAttr[T]], type(f"{kind.__name__}Attr", (ValueAttr,), members))
    return VALUE_ATTRIBUTES.setdefault(kind, irdl_attr_definition(attribute))


def attributes_of(dialect: str) -> list[type[Attribute]]:
    """Those that hold the dialect's own types of field, such as its enumerations."""
    return [each for each in VALUE_ATTRIBUTES.values() if each.name.startswith(f"{dialect}.")]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


@dataclass(frozen=True)
class _Form:
    """The attribute that holds a type of field, and the ways to it and back."""

    constraint: Any
    write: Callable[[Any], Attribute]
    read: Callable[[Any], Any] = attrgetter("data")


def _word(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise VerifyException(f"{value} does not fit 64 bits")
    return int(value)


_NUMBER = attrgetter("value.data")
_STOCK: dict[type, _Form] = {
    int: _Form(IntegerAttr, lambda value: IntegerAttr(_word(value), i64), _NUMBER),
    bool: _Form(builtin.BoolAttr, IntegerAttr.from_bool, lambda flag: bool(_NUMBER(flag))),
    float: _Form(builtin.FloatAttr, lambda value: builtin.FloatAttr(float(value), f64), _NUMBER),
    str: _Form(builtin.StringAttr, builtin.StringAttr),
}


@cache
def _form(hint: Any, dialect: str) -> _Form:
    """A type that has no attribute yet gets one in `dialect`."""
    (hint,) = records.alternatives_of(hint)
    if get_origin(hint) is tuple:
        form = _list_form(get_args(hint), _form(get_args(hint)[0], dialect))
    elif not (form := _STOCK.get(hint)):
        name = f"{dialect}.{snake_case(hint.__name__)}"
        attribute = VALUE_ATTRIBUTES.get(hint) or value_attribute(name, hint)
        form = _Form(attribute, attribute)
    if hint is bytes or has_floats(hint):  # too large to keep, or equal and not the same
        return form
    return replace(form, write=lru_cache(maxsize=4096)(form.write))


def _list_form(hints: tuple[Any, ...], item: _Form) -> _Form:
    def read(attribute: Any) -> tuple[Any, ...]:
        if hints[-1] is not Ellipsis and len(attribute) != len(hints):
            raise VerifyException(f"expected {len(hints)} values in {attribute}")
        return attribute.get_values() if hints[0] is int else tuple(map(item.read, attribute))

    def write(values: tuple[Any, ...]) -> Attribute:
        if hints[0] is int:
            return DenseArrayBase.from_list(i64, list(map(_word, values)))
        return ArrayAttr(map(item.write, values))

    constraint = DenseArrayBase[IntegerType] if hints[0] is int else ArrayAttr[item.constraint]
    return _Form(constraint, write, read)


class RecordOp(IRDLOperation, metaclass=Nominal):
    """Base of those ops. They print as `<name = value, ...>`, without fields at their default."""

    RECORD: ClassVar[type]
    FORMS: ClassVar[dict[str, _Form]]

    @classmethod
    def of_record(cls, record: Any) -> Self:
        (op := blank(cls)).record = record
        return op

    @property
    def properties(self) -> dict[str, Attribute]:
        if self._properties is None:
            values = (
                (name, form, getattr(self._record, name)) for name, form in self.FORMS.items()
            )
            made = {name: form.write(value) for name, form, value in values if value is not None}
            self._properties, self._source = made, (*made, *made.values())
        return self._properties

    @properties.setter
    def properties(self, properties: dict[str, Attribute]) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self._properties: dict[str, Attribute] | None = properties
        self._source: tuple[object, ...] = (None,)  # the properties that `_record` stands for

    @property
    def record(self) -> Any:
        if (held := self._properties) is not None:
            source: tuple[object, ...] = (*held, *held.values())
            if len(source) != len(self._source) or not all(map(is_, source, self._source)):
                forms = self.FORMS.items()
                values = {n: form.read(held[n]) if n in held else None for n, form in forms}
                self._record, self._source = self.RECORD(**values), source
        return self._record

    @record.setter
    def record(self, record: Any) -> None:
        self._record, self._properties = record, None

    def verify_(self) -> None:
        _ = self.record  # which checks the length of each list

    def print_fields(self, printer: Printer) -> None:
        pairs: list[str] = []
        record = self.record
        for name, hint, default in record_fields(self.RECORD):
            if (value := getattr(record, name)) == default:
                continue
            item = get_args(hint)[0] if get_origin(hint) is tuple else None
            if is_record_type(item) and item is not Operand and len(value) > 1:
                lines = ",".join(f"\n  {format_field(each, item)}" for each in value)
                pairs.append(f"{name} = [{lines}\n]")
            else:
                pairs.append(f"{name} = {format_field(value, hint)}")
        printer.print_string(f" <{', '.join(pairs)}>")

    def parse_fields(self, parser: Parser) -> Self:
        start, self.record = parser.pos, records.parse_record(parser, self.RECORD)
        try:
            _ = self.properties
        except VerifyException as error:
            parser.raise_error(str(error), start)
        return self


OpT = TypeVar("OpT", bound=RecordOp)


def record_op(op: type[OpT]) -> type[OpT]:
    """`irdl_op_definition`, with the fields of `op.RECORD` as properties.

    The accessor of a field whose name xDSL has taken ends in an underscore, as in `op.name_`.
    """
    forms = {f.name: _form(f.hint, op.dialect_name()) for f in record_fields(op.RECORD)}
    for name, hint, default in record_fields(op.RECORD):
        constraint, write = forms[name].constraint, forms[name].write
        if type(None) in get_args(hint):
            definition = opt_prop_def(constraint, prop_name=name)
        else:
            value = None if default is MISSING else write(default)
            definition = prop_def(constraint, value, prop_name=name)
        is_taken = hasattr(op, name) or name in Operation.__annotations__
        setattr(op, f"{name}_" if is_taken else name, definition)
    irdl_op_definition(op).FORMS = forms
    return op
