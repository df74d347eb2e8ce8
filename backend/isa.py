"""The hardware contract of a target, as a manual and as a C header, from the declarations."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import MISSING
from enum import Enum
from math import inf
from typing import Any, cast, get_args

from ..dialects.npu import INSTRUCTIONS, SCALARS, SLOTS, Instruction, Mac, Memory, Operand
from ..dialects.npu.fields import In
from ..dialects.npu.ops import PLUG_IN_OPCODE_BITS
from ..dialects.npu.properties import snake_case
from ..dialects.records import is_record_type, record_fields
from ..targets import Target
from . import registers
from .codecs import operand_fields, record_codecs, tag_width
from .encoding import ESCAPE, EXTENSION_BITS, OPCODE_BITS, bundle_bytes

NOTATION = {
    "u8, s8": "an unsigned or two's complement integer of that many bits",
    "u7/18": "a zero and 7 bits if the value fits them, and otherwise a one and 18 bits",
    "u17+1": "one less than the value",
    "f32": "an IEEE 754 single",
    "flag": "one bit",
    "?x": "a zero if the field has its default, and otherwise a one and `x`",
    "(x, y)": "`x`, then `y`",
    "[x; 3]": "a one before each `x`, and a zero after the last; at most 3",
    "a|b": "a place in that list, in the fewest bits",
    "<a|b>": "an operand: its memory, as `a|b`, then its fields",
    "Name": "a record's fields, or an enumeration's code in the fewest bits that hold every code",
}


def manual(target: Target) -> str:
    """In Markdown."""
    parts = [
        "# Instruction set",
        "<!-- Written by `npuc isa`. Change the source, not this page. -->",
        *_bundles(target),
        *_instructions(target),
        *_records(target),
        *_device_registers(),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _bundles(target: Target) -> Iterator[str]:
    events, slots = target.events, dict.fromkeys(SLOTS.values())
    yield (
        f"This is the encoding for {_code(target.name)}. Field widths and the bundle's length "
        "follow from the target: `npuc isa --target` gives another's, and `--header` a C header."
    )
    yield "## Bundles"
    yield (
        f"Every bundle has {bundle_bytes(target)} bytes, and any built-in instruction but `vector` "
        "fits one. A longer one runs on into extension bundles, each of which is fetched "
        "and has no number of its own; together they must fit the instruction buffer. "
        "Fields follow each other with no gaps, from the lowest bit of the first byte. The bits "
        "after the last are zero."
    )
    yield _table(
        ("Field", "Bits", "Meaning"),
        [
            ("extensions", _code(f"?u{EXTENSION_BITS}"), "how many extension bundles follow"),
            (
                "slots",
                _code(f"[(u{OPCODE_BITS}, fields); {len(slots)}]"),
                "an opcode and its fields, at most one for each slot",
            ),
            (
                "scalar",
                _code(f"?(u{tag_width(len(SCALARS))}, fields)"),
                "takes effect after the slots",
            ),
        ],
    )
    yield _table(("Notation", "Bits"), [(_code(key), text) for key, text in NOTATION.items()])
    yield "## Issue and events"
    yield (
        "Bundles issue in order, at most one a cycle, once the queue of each slot's engine has "
        f"room. A queue holds {target.engines.queue_depth} operations, and one leaves it when it "
        "starts. It starts when its engine is idle and each counter in `wait` can be decremented, "
        "once for each time that it is named. When its last byte is written, it increments those "
        f"in `signal`. A core has {events.count} counters of {events.bits} bits, which start at "
        "zero. The hardware tracks no data dependence. Overflow, deadlock, and two slots of one "
        "bundle that need the same port of an SRAM bank are faults. The array holds both ports of "
        "the banks that it adds into."
    )
    engines = [(slot, ", ".join(e for e in SLOTS if SLOTS[e] is slot)) for slot in slots]
    yield _table(("Slot", "Engines"), engines)
    yield "## Operands"
    yield _doc(Operand)
    yield (
        f"Each run in DRAM starts on a multiple of {target.dram.beat_bytes} bytes. An operand has "
        "strides only where it is marked `strided`, with their greatest number."
    )
    fields = {memory: operand_fields(memory, In((memory,)), target) for memory in Memory}
    yield _table(
        ("Memory", *fields[Memory.ACT]),
        [(memory, *(_code(c.layout) for c in own.values())) for memory, own in fields.items()],
    )


def _instructions(target: Target) -> Iterator[str]:
    common = [field.name for field in record_fields(Instruction)]
    yield "## Instructions"
    yield "All have these fields. `layer` indexes the program's layers, for reports and faults."
    yield _fields_table(Instruction, target)
    for opcode, kind in enumerate(INSTRUCTIONS):
        engine = f"the `{kind.ENGINE}`" if hasattr(kind, "ENGINE") else "any"
        yield f"### {kind.mnemonic}"
        yield f"Opcode {opcode}, on {engine} engine. {_doc(kind)}"
        yield _doc(Mac).replace("Base of the", "One of the") if issubclass(kind, Mac) else ""
        yield _fields_table(kind, target, common)
    yield "### From plug-ins"
    yield (
        f"Opcode {ESCAPE} is an escape. The `u{PLUG_IN_OPCODE_BITS}` opcode that the plug-in "
        "declares follows it, and then the instruction's fields, by the same rules as above. It "
        "may run on into extension bundles. See [extending.md](extending.md)."
    )
    yield "## Scalars"
    for opcode, scalar in enumerate(SCALARS):
        yield f"### {scalar.mnemonic}"
        yield f"Opcode {opcode}. {_doc(scalar)}"
        yield _fields_table(scalar, target)


def _records(target: Target) -> Iterator[str]:
    yield "## Records"
    for record in filter(is_record_type, _field_types()):
        yield from (f"### {record.__name__}", _doc(record), _fields_table(record, target))
    yield "## Enumerations"
    yield _table(
        ("Name", "Values, from code 0"),
        [(kind.__name__, ", ".join(_code(member.value) for member in kind)) for kind in _enums()],
    )


def _device_registers() -> Iterator[str]:
    yield "## Device registers"
    yield (registers.__doc__ or "").partition("\n\n")[2].strip()
    rows: list[tuple[str, ...]] = []
    for register in registers.REGISTERS:
        rows.append((f"{register.offset:#04x}", register.name, register.access, register.doc))
        rows += [("", f"`{bit.name}` = {bit.mask}", "", bit.doc) for bit in register.bits]
    yield _table(("Offset", "Register", "Access", "Meaning"), rows)
    yield "## Task descriptors"
    yield "A descriptor in the ring is a row of little-endian 32-bit words."
    words = [(f"{at:#04x}", name, doc) for name, at, doc in registers.DESCRIPTOR_FIELDS]
    yield _table(("Offset", "Word", "Meaning"), words)


def c_header(target: Target) -> str:
    """Opcodes, codes, the widest form of each field, and the register map. Valid C99."""
    figures = {
        f"{section}_{key}": int(value)
        for section, fields in target.model_dump().items()
        if isinstance(fields, dict)
        for key, value in cast(dict[str, object], fields).items()
        if isinstance(value, int)
    }
    figures |= {"cores": target.cores, "bundle_bytes": bundle_bytes(target)}
    lines = ["/* Written by `npuc isa --header`. */", "#ifndef NPUC_ISA_H", "#define NPUC_ISA_H"]
    lines += ["", "#include <stdint.h>", "", *(_define(*figure) for figure in figures.items()), ""]
    lines.append(_enum("op", [kind.mnemonic for kind in INSTRUCTIONS]))
    lines.append(_define("op_escape", ESCAPE))
    lines.append(_enum("scalar", [kind.mnemonic for kind in SCALARS]))
    lines += [
        _enum(snake_case(kind.__name__), [member.name for member in kind]) for kind in _enums()
    ]
    for record in (*INSTRUCTIONS, *SCALARS, *filter(is_record_type, _field_types())):
        lines += ["", f"/* {record.__name__}: the most bits that each field takes, in order. */"]
        for name, codec in record_codecs(record, target).items():
            most = int(codec.widest) if codec.widest < inf else 8 * target.fetch.buffer_bytes
            macro = _define(f"{snake_case(record.__name__)}_{name}_bits", most)
            lines.append(f"{macro} /* {codec.layout} */")
    for register in registers.REGISTERS:
        lines += ["", f"/* {register.doc} ({register.access}) */"]
        lines.append(_define(f"reg_{register.name}", f"{register.offset:#04x}u"))
        for bit in register.bits:
            lines.append(_define(f"{register.name}_{bit.name}", f"{bit.mask:#x}u"))
    words = [f"    uint32_t {name}; /* {doc} */" for name, _, doc in registers.DESCRIPTOR_FIELDS]
    return "\n".join([*lines, "", "struct npu_descriptor {", *words, "};", "", "#endif", ""])


def _define(name: str, value: object) -> str:
    return f"#define NPU_{name.upper()} {value}"


def _enum(name: str, members: Sequence[str]) -> str:
    prefix = f"NPU_{name.upper()}"
    lines = [f"    {prefix}_{member.upper()} = {code}," for code, member in enumerate(members)]
    return "\n".join([f"enum npu_{name} {{", *lines, "};"])


def _field_types() -> list[Any]:
    """The records and enumerations that instructions hold, in the order of their first use."""

    def within(hint: Any) -> Iterator[Any]:
        if hint is Operand:
            return
        yield hint
        is_record = is_record_type(hint)
        for part in [field.hint for field in record_fields(hint)] if is_record else get_args(hint):
            yield from within(part)

    fields = (field for kind in (*INSTRUCTIONS, *SCALARS) for field in record_fields(kind))
    return list(dict.fromkeys(hint for field in fields for hint in within(field.hint)))


def _enums() -> list[type[Enum]]:
    return [hint for hint in _field_types() if isinstance(hint, type) and issubclass(hint, Enum)]


def _doc(kind: type) -> str:
    return inspect.cleandoc(kind.__doc__ or "")


def _code(text: str) -> str:
    return f"`{text}`" if text else "none"


def _default(value: Any) -> str:
    """As assembly spells it."""
    if is_record_type(value.__class__):
        return "<>"
    return str(list(value) if value.__class__ is tuple else value).lower()


def _fields_table(record: type, target: Target, common: Sequence[str] = ()) -> str:
    codecs, rows = record_codecs(record, target), list[tuple[str, ...]]()
    for name, _, default in record_fields(record):
        if name not in common:
            shown = "" if default is MISSING else _code(_default(default))
            rows.append((name, _code(codecs[name].layout), shown))
        elif name == common[0]:
            rows.append((", ".join(common), "as above", ""))
    return _table(("Field", "Bits", "Default"), rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)
