"""The syntax of `nn` and `tile` ops, which follows from their definitions.

    %y = nn.conv %x, %weights bias %b stride [2, 2] : tensor<1x4x4x8xf32> loc("stem")

First come the operands that have no keyword. Then, in any order, each other operand and each
property that is not at its default, after its name. Regions, discardable attributes, the result's
type and the location follow. Operands show no types, which xDSL's declarative formats cannot do.
"""

import re
from abc import ABCMeta
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any, ClassVar, NoReturn, Self, TypeVar, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    UnitAttr,
    f64,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue, SSAValues
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef
from xdsl.parser import Parser
from xdsl.printer import Printer

from .locations import Origin
from .records import RecordAttr, format_float, parse_float

INTEGER, INTEGERS = IntegerAttr.constr(i64), DenseArrayBase.constr(i64)
NUMBER = FloatAttr.constr(f64)
NUMBERS = ArrayAttr.constr(NUMBER)  # xDSL cannot parse an infinity that it prints in a dense array
SEGMENT_SIZES = "operandSegmentSizes"
OpT = TypeVar("OpT", bound=Operation)


@lru_cache(maxsize=4096)  # building one takes longer than building an op
def integer(value: int) -> IntegerAttr[Any]:
    return IntegerAttr(int(value), i64)


@lru_cache(maxsize=4096)
def integers(*values: int) -> DenseArrayBase[Any]:
    return DenseArrayBase.from_list(i64, [int(value) for value in values])


def number(value: float) -> FloatAttr[Any]:
    return _number(float(value).hex())  # which, as a key, keeps -0.0 apart from 0.0


@lru_cache(maxsize=1024)
def _number(value: str) -> FloatAttr[Any]:
    return FloatAttr(float.fromhex(value), f64)


def numbers(*values: float) -> ArrayAttr[FloatAttr[Any]]:
    return ArrayAttr(map(number, values))


def plain(attribute: Attribute | None, default: Any = None) -> Any:
    """The Python value of a property: a number, a tuple of numbers, or what the attribute wraps."""
    if attribute is None:
        return default
    found: Any = attribute
    if "plain" not in (memo := found.__dict__):  # attributes are immutable, and slow to unpack
        if isinstance(attribute, DenseArrayBase):
            memo["plain"] = found.get_values()
        elif isinstance(attribute, ArrayAttr):
            memo["plain"] = tuple(map(plain, found))
        else:
            memo["plain"] = (
                found.value if isinstance(attribute, IntegerAttr | FloatAttr) else found
            ).data
    return memo["plain"]


@lru_cache(maxsize=256)
def _segment_sizes(sizes: tuple[int, ...]) -> Attribute:
    return DenseArrayBase.from_list(i32, sizes)


def parse_value(parser: Parser) -> SSAValue:
    """An operand that is defined already, so that its type need not be spelled out."""
    operand = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(values):
        parser.raise_error("the value is used before it is defined", operand.span)
    return values[operand.index]


_WORD = re.compile(r"[A-Za-z_][\w$.]*")


def _is_at_keyword(parser: Parser, valid: set[str], has_type: bool) -> bool:
    """An op with no type may end here, and then a word that starts a line is the next op."""
    text, start = parser.lexer.input.content, parser.pos
    if not (word := _WORD.match(text, start)) or word[0] == "loc" or "." in word[0]:
        return False
    return (
        word[0] in valid or has_type or bool(text[text.rfind("\n", 0, start) + 1 : start].strip())
    )


def _spelling(attribute: Attribute) -> str:
    if isinstance(attribute, RecordAttr):
        return attribute.spelling()
    value = plain(attribute)
    items = cast(tuple[float, ...], value) if isinstance(value, tuple) else (value,)
    text = ", ".join(format_float(x) if isinstance(x, float) else str(x) for x in items)
    return f"[{text}]" if isinstance(value, tuple) else text


def _parse_property(parser: Parser, constraint: Any) -> Attribute:
    def whole() -> int:
        if not -(2**63) <= (value := parser.parse_integer(allow_boolean=False)) < 2**63:
            parser.raise_error("the number is too large")
        return value

    def listed(parse: Callable[[], Any]) -> list[Any]:
        return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse)

    if constraint in (INTEGER, INTEGERS):
        return integer(whole()) if constraint == INTEGER else integers(*listed(whole))
    if constraint in (NUMBER, NUMBERS):
        is_one = constraint == NUMBER
        return (
            number(parse_float(parser)) if is_one else numbers(*listed(lambda: parse_float(parser)))
        )
    (kind, *others) = constraint.get_bases() or (None,)
    if kind is UnitAttr:
        return UnitAttr()
    if kind and not others and issubclass(kind, RecordAttr):
        return cast(Any, kind)(cast(Any, kind).parse_spelling(parser))
    return parser.parse_attribute()


_USUAL_POST_INIT = Operation.__post_init__


@cache
def _prototype(kind: type[Operation]) -> Operation:
    return kind.create()


def blank(kind: type[OpT]) -> OpT:
    """Like `kind.create()`, but several times faster, since it copies an op with no operands."""
    if Operation.__post_init__ is not _USUAL_POST_INIT:  # an `ImplicitBuilder` wants the new op
        return kind.create()
    op: Any = kind.__new__(kind)
    op.__dict__ = vars(_prototype(kind)) | {"attributes": {}}
    op.properties = dict(op.properties)
    return op


def _as_group(operand: SSAValue | Sequence[SSAValue] | None) -> Sequence[SSAValue]:
    return () if not operand else (operand,) if isinstance(operand, SSAValue) else operand


class Nominal(ABCMeta):
    """An abstract class that has no virtual subclasses, for which `isinstance` is much faster."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class ClauseOp(IRDLOperation, metaclass=Nominal):
    """Base of the ops with this syntax. An optional operand's keyword is its name by default."""

    KEYWORDS: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def of(
        cls,
        *operands: SSAValue | Sequence[SSAValue] | None,
        result: Attribute | None = None,
        regions: Sequence[Region] = (),
        **properties: Attribute | None,
    ) -> Self:
        """Like `build`, with an entry for each operand as declared, but several times faster."""
        groups = [(x,) if type(x) is OpResult else _as_group(x) for x in operands]
        given = {name: value for name, value in properties.items() if value is not None}
        op = blank(cls)
        if SEGMENT_SIZES in cls.get_irdl_definition().properties:
            given[SEGMENT_SIZES] = _segment_sizes(tuple(map(len, groups)))
        op.properties = given | op.properties | given  # the defaults come last
        op.operands = tuple(chain.from_iterable(groups))
        if result:
            op.results = SSAValues([OpResult(result, op, 0)])
        for region in regions:
            op.add_region(region)
        return op

    def operand_groups(self) -> list[Sequence[SSAValue]]:
        """By declared operand, for an op with segment sizes. Each accessor would decode those."""
        operands, ends = tuple(self.operands), accumulate(plain(self.properties[SEGMENT_SIZES]))
        return [operands[start:stop] for start, stop in pairwise((0, *ends))]

    def assign(self, name: str, value: SSAValue | None) -> None:
        """Sets or removes an optional operand."""
        names = (own for own, _ in self.get_irdl_definition().operands)
        new = self.of(*(value if own == name else getattr(self, own) for own in names))
        self.operands = new.operands[:]
        self.properties |= {key: x for key, x in new.properties.items() if key == SEGMENT_SIZES}
        new.drop_all_references()

    @classmethod
    def _keywords(cls) -> dict[str, str]:
        """For each operand, or nothing if it has none."""
        return {
            name: cls.KEYWORDS.get(name, name if isinstance(declared, OptionalDef) else "")
            for name, declared in cls.get_irdl_definition().operands
        }

    def print(self, printer: Printer) -> None:
        clauses: dict[str, list[SSAValue]] = {}
        for name, keyword in self._keywords().items():
            found: SSAValue | Sequence[SSAValue] | None = getattr(self, name)
            clauses.setdefault(keyword, []).extend(
                [found] if isinstance(found, SSAValue) else found or ()
            )
        for keyword, values in clauses.items():
            if values:
                printer.print_string(f" {keyword} " if keyword else " ")
                printer.print_list(values, printer.print_ssa_value)
        self.print_properties(printer)
        for index, region in enumerate(self.regions):
            printer.print_string(", " if index else " ")
            printer.print_region(region, print_empty_block=False)
        printer.print_op_attributes(self.attributes)
        for kind in self.result_types:
            printer.print_string(" : ")
            printer.print_attribute(kind)
        self.print_location(printer)

    def print_properties(self, printer: Printer, *left_out: str) -> None:
        for name, declared in self.get_irdl_definition().properties.items():
            value = self.properties.get(name, declared.default_value)
            if (
                value is None
                or value == declared.default_value
                or name in (SEGMENT_SIZES, *left_out)
            ):
                continue
            printer.print_string(f" {name}" if isinstance(value, UnitAttr) else f" {name} ")
            if isinstance(value, RecordAttr) or declared.constr in (
                INTEGER,
                INTEGERS,
                NUMBER,
                NUMBERS,
            ):
                printer.print_string(_spelling(cast(Attribute, value)))
            elif not isinstance(value, UnitAttr):
                printer.print_attribute(value)

    def print_location(self, printer: Printer) -> None:
        """Names are always printed, since calibration and reports go by them."""
        if not printer.print_debuginfo and (names := Origin.at(self.location).spelling()):
            printer.print_string(f" {names}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        definition = cls.get_irdl_definition()
        operands, properties = cls.parse_clauses(parser)
        regions: list[Region] = []
        if definition.regions:
            parsed = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_region)
            regions = [region if region.blocks else Region(Block()) for region in parsed]
        attributes = parser.parse_optional_attr_dict()
        result = (
            parser.parse_punctuation(":") and parser.parse_type() if definition.results else None
        )
        op = cls.of(*operands, result=result, regions=regions, **properties)
        op.attributes |= attributes
        return op

    @classmethod
    def parse_clauses(cls, parser: Parser) -> tuple[list[list[SSAValue]], dict[str, Any]]:
        """The values of each operand, and the properties."""

        def values() -> list[SSAValue]:
            return parser.parse_comma_separated_list(
                parser.Delimiter.NONE, lambda: parse_value(parser)
            )

        definition, keywords = cls.get_irdl_definition(), cls._keywords()
        found: dict[str, Any] = {"": values() if "" in keywords.values() else []}
        valid = {*keywords.values(), *definition.properties} - {"", SEGMENT_SIZES}
        while _is_at_keyword(parser, valid, bool(definition.results)):
            start, keyword = parser.pos, parser.parse_identifier()
            if keyword not in valid or keyword in found:
                fault = f"repeats {keyword!r}" if keyword in found else f"has no {keyword!r}"
                listed = ", ".join(sorted(valid)) or "none"
                parser.raise_error(f"{cls.name} {fault}; its keywords are {listed}", start)
            declared = definition.properties.get(keyword)
            found[keyword] = _parse_property(parser, declared.constr) if declared else values()
        operands: list[list[SSAValue]] = []
        for name, declared in definition.operands:
            given = found.get(keywords[name], [])
            if not given and not isinstance(declared, VariadicDef):
                parser.raise_error(f"{cls.name} needs its operand {keywords[name] or name!r}")
            operands.append(given[: None if isinstance(declared, VariadicDef) else 1])
            del given[: len(operands[-1])]
        if any(found.pop(keyword, None) for keyword in {"", *keywords.values()}):
            parser.raise_error(f"{cls.name} has too many operands")
        return operands, found

    def emit_error(self, message: str, underlying_error: Exception) -> NoReturn:
        """xDSL would attach a printout of the module, weights included."""
        raise underlying_error
