"""The scalar unit: the order in which a core issues its bundles, and at which addresses."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, cast, get_args

from ..dialects.npu import Add, Bundle, Instruction, Item, Loop, Operand, Scalar, Set, as_bundle
from ..dialects.records import record_fields
from ..errors import Error
from ..limits import MAX_EXECUTED_INSTRUCTIONS

T = TypeVar("T")
Skips = Callable[[range, int, Iterator[Bundle]], bool]

_REGISTER = attrgetter("register")
_LAYOUT = attrgetter("memory", "strides", "window")


def unrolled(items: Sequence[Item], skips: Skips | None = None) -> Iterator[tuple[int, Bundle]]:
    """Each bundle that is issued, with its index in `items` and its registers added in.

    Malformed loops, and programs that run too long, are refused before the first bundle. After
    turns 1, 2, 4 and so on of a loop whose addresses move by constant steps, `skips` may have the
    rest left out. It is given the loop's body, the number of turns to come, and the first of them.
    """
    bundles = [as_bundle(item) for item in items]
    indexed = [any(map(_REGISTER, operands(bundle.slots))) for bundle in bundles]

    def issued(span: range, registers: dict[int, int]) -> Iterator[tuple[int, Bundle]]:
        def resolved(operand: Operand) -> Operand:
            if not operand.register:
                return operand
            memory, address, strides, window, register = operand
            address += registers.get(register, 0)
            if window:
                address = window[0] + (address - window[0]) % window[1]
            return Operand(memory, address, strides, window)

        for index in span:
            bundle = bundles[index]
            scalar = bundle.scalar
            if indexed[index]:
                bundle = Bundle(with_operands(bundle.slots, resolved), scalar)
            yield index, bundle
            if isinstance(scalar, (Set, Add)) and scalar.register:
                held = registers.get(scalar.register, 0) if isinstance(scalar, Add) else 0
                registers[scalar.register] = (held + scalar.value + 2**31) % 2**32 - 2**31

    registers: dict[int, int] = {}
    for span, count in spans_of(bundles):
        for turn in range(1, count + 1):
            before = dict(registers)
            yield from issued(span, registers)
            if skips and turn.bit_count() == 1 and (turns := count - turn) > 1:
                later = {r: x + (x - before.get(r, 0)) * turns for r, x in registers.items()}
                upcoming = (bundle for _, bundle in issued(span, dict(registers)))
                body, ends = bundles[span.start : span.stop], (*before.values(), *later.values())
                if _is_linear(body, ends) and skips(span, turns, upcoming):
                    registers.update(later)
                    break


def _is_linear(body: Sequence[Bundle], ends: Sequence[int]) -> bool:
    """Whether registers take constant steps, and wrap nowhere in a turn between those `ends`."""
    scalars = [bundle.scalar for bundle in body]
    travel = sum(abs(x.value) for x in scalars if isinstance(x, Add))
    is_small = max(map(abs, ends), default=0) + travel < 2**30
    return is_small and not any(isinstance(x, Set) for x in scalars)


def spans_of(bundles: Sequence[Bundle]) -> list[tuple[range, int]]:
    """Cuts the code into straight stretches, each with the number of times that it runs."""
    spans: list[tuple[range, int]] = []
    start = 0
    for index, bundle in enumerate(bundles):
        if not isinstance(loop := bundle.scalar, Loop):
            continue
        body = range(index + 1, index + 1 + loop.bundles)
        if index < start:
            raise Error(f"bundle {index}: loops do not nest")
        if loop.count < 1 or not body or body.stop > len(bundles):
            raise Error(f"bundle {index}: a loop runs at least once, over bundles that exist")
        spans += [(range(start, body.start), 1), (body, loop.count)]
        start = body.stop
    spans.append((range(start, len(bundles)), 1))
    executed = sum(count * (len(bundles[i].slots) or 1) for span, count in spans for i in span)
    if executed > MAX_EXECUTED_INSTRUCTIONS:
        raise Error(
            f"the program executes {executed:,} instructions; "
            f"the limit is {MAX_EXECUTED_INSTRUCTIONS:,}"
        )
    return spans


def _holds_operands(hint: Any) -> bool:
    return hint is Operand or any(map(_holds_operands, get_args(hint)))


@cache
def operand_fields(record_type: type) -> tuple[str, ...]:
    return tuple(field.name for field in record_fields(record_type) if _holds_operands(field.hint))


def operands(value: Any) -> list[Operand]:
    """The operands in an instruction or a tuple of instructions."""
    found: list[Operand] = []
    kind = value.__class__
    for part in value if kind is tuple else map(value.__dict__.get, operand_fields(kind)):
        if part.__class__ is Operand:
            found.append(part)
        elif part:
            found += operands(part)
    return found


def with_operands(value: T, change: Callable[[Operand], Operand]) -> T:
    """A copy with `change` applied to each operand, in the order of `operands`."""
    whole: Any = value
    if (kind := whole.__class__) is tuple:
        parts = [
            change(x) if x.__class__ is Operand else x and with_operands(x, change) for x in whole
        ]
        return cast(T, tuple(parts))
    fields: dict[str, Any] = {}
    for name in operand_fields(kind):
        if part := getattr(whole, name):
            fields[name] = change(part) if type(part) is Operand else with_operands(part, change)
    return whole.changed(**fields) if fields else value


@cache
def _other_fields(kind: type) -> Callable[[Any], Hashable]:
    names = [field.name for field in record_fields(kind) if field.name not in operand_fields(kind)]
    return attrgetter("__class__", *names)


def form_of(part: Instruction | Scalar) -> Hashable:
    """Equal for parts that differ in nothing but their addresses."""
    form = [_other_fields(kind := type(part))(part)]
    for name in operand_fields(kind):
        held = getattr(part, name)
        form.append(_LAYOUT(held) if type(held) is Operand else held and (*map(_LAYOUT, held),))
    return tuple(form)
