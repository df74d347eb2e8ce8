"""Writes `npu_isa_pkg.sv`: a target's figures, instruction format and registers.

All of it comes from the declarations that the encoder, the simulator and the driver use.
"""

import zlib
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any, NamedTuple

from ..backend import registers
from ..backend.codecs import Codec, record, record_codecs, tag_width
from ..backend.encoding import EXTENSION_BITS, bundle_bytes
from ..dialects.npu import INSTRUCTIONS, SCALARS, Engine
from ..dialects.npu.fields import ScalarRegisterBits
from ..simulator.device.chip import FIRMWARE
from ..simulator.values.memory import POISON
from ..targets import Target, cost
from ..targets.actions import Actions
from .fields import CURSOR, Declarations, Field, Type, camel_case, identifier, indented

SECTIONS = ("array", "sram", "dram", "dma", "fetch", "engines", "events", "registers", "vector")
COMMON = ("wait", "signal")  # in `instruction_t` itself; the other fields are in its body
UNUSED = "layer"  # only reports need it
STORED_APART = "steps"  # in the step store; the body has their count


class Entry(NamedTuple):
    """What the decoder reads in one cycle: a field, or an item of a list without a limit.

    `place` is the statement that puts `value` into `instruction`.
    """

    name: str
    field: Field
    place: str
    most_items: int = 0


def isa_package(target: Target) -> str:
    declared = Declarations(target)
    declared.enum_of(Engine)
    mnemonic = declared.enum("mnemonic", [kind.mnemonic for kind in INSTRUCTIONS])
    formats = {kind.mnemonic: _format(declared, kind, target) for kind in INSTRUCTIONS}
    scalar = _scalar(declared, target)
    events = {key: declared.field(record_codecs(INSTRUCTIONS[0], target)[key]) for key in COMMON}
    body = declared.integer(max(body.bits for body, _ in formats.values()), name="body")
    head = {"mnemonic": mnemonic}
    head |= {key: declared.alias(f"{key}s", field.type) for key, field in events.items()}
    declared.struct("instruction", {**head, "body": body})
    entries = {name: entries for name, (_, entries) in formats.items()}
    fields = {x.field.name: x.field for each in entries.values() for x in each}
    declared.enum("field", list(fields))
    widest = 1 + max(field.widest for field in (*fields.values(), scalar))
    constants = _constants(target) | {
        "CursorBits": widest,
        "ValueBits": max(field.type.bits for field in fields.values()),
        "MostFields": max(map(len, entries.values())),
    }
    parts = [
        [f"localparam int unsigned {name} = {value};" for name, value in constants.items()],
        list(_registers()),
        *declared.types.values(),
        _cursor(target),
        *declared.functions.values(),
        list(_take_field(fields.values())),
        list(_field_table(entries)),
        list(_place_field(entries)),
    ]
    lines = [
        "// Written by `npuc rtl` from a target and the instructions' declarations. Do not edit.",
        "",
        "/* verilator lint_off UNUSEDPARAM */",
        "package npu_isa_pkg;",
        *indented(line for part in parts for line in ("", *part)),
        "",
        "endpackage",
        "/* verilator lint_on UNUSEDPARAM */",
    ]
    return "\n".join(lines) + "\n"


def _constants(target: Target) -> dict[str, int]:
    figures: dict[str, Any] = target.model_dump()
    return {
        camel_case(f"{section}_{key}"): value
        for section in SECTIONS
        for key, value in figures[section].items()
    } | {
        "BundleBytes": bundle_bytes(target),
        "ExtensionBits": EXTENSION_BITS,
        "EngineCount": len(Engine),
        "MnemonicCount": len(INSTRUCTIONS),
        "ParameterChannels": cost.parameter_channels(target),
        "MaskBytes": cost.mask_bytes(target),
        "MacPipelineCycles": cost.MAC_PIPELINE_CYCLES,
        "RelocationCycles": cost.RELOCATION_CYCLES,
        "DrainCycles": cost.DRAIN_CYCLES,
        "RequestCycles": cost.REQUEST_CYCLES,
        "ResponseCycles": cost.RESPONSE_CYCLES,
        "Poison": POISON,
        "FirmwareBytes": len(FIRMWARE),
    }


def _registers() -> Iterator[str]:
    words = {"Identity": registers.IDENTITY, "FirmwareChecksum": zlib.crc32(FIRMWARE)}
    yield from (f"localparam logic [31:0] {name} = 32'h{x:08x};" for name, x in words.items())
    for register in registers.REGISTERS:
        name = camel_case(register.name)
        yield f"localparam logic [15:0] Reg{name} = 16'h{register.offset:02x};"
    for register in (registers.STATUS, registers.IRQ_STATUS):
        for bit in register.bits:
            name = camel_case(f"{register.name.partition('_')[0]}_{bit.name}")
            yield f"localparam int unsigned {name} = {bit.mask.bit_length() - 1};"
    yield "typedef struct packed {"
    yield from (f"  logic [31:0] {name};" for name, *_ in reversed(registers.DESCRIPTOR_FIELDS))
    yield "} descriptor_t;"
    yield "typedef struct packed {  // what each action counter gains in a cycle"
    yield from (f"  logic [23:0] {name};" for name in reversed(Actions._fields))
    yield "} actions_t;"


def _cursor(target: Target) -> list[str]:
    return [
        "// The bits that a field has not taken yet, and what taking it found.",
        "typedef struct packed {",
        "  logic malformed;",
        f"  logic [{ScalarRegisterBits().bits(target) - 1}:0] register_;",
        "  logic [15:0] used;",
        "  logic [CursorBits-1:0] bits;",
        "} cursor_t;",
    ]


def _is_open_list(codec: Codec) -> bool:
    return codec.form[0] == "listed" and codec.form[2] == inf


def _format(declared: Declarations, kind: Any, target: Target) -> tuple[Type, list[Entry]]:
    """The type of an instruction's body, and its fields in the order of their bits."""
    codecs, limits = record_codecs(kind, target), target.vector
    fields = {k: declared.field(x.form[1] if _is_open_list(x) else x) for k, x in codecs.items()}
    most = {
        key: limits.max_steps if key == STORED_APART else limits.max_inputs
        for key, codec in codecs.items()
        if _is_open_list(codec)
    }
    members = {key: x.type for key, x in fields.items() if key not in (*COMMON, UNUSED)}
    for key, limit in most.items():
        count = declared.integer(limit.bit_length())
        members[key] = count if key == STORED_APART else declared.list_of(members[key], limit)
    body, entries = declared.struct(kind.mnemonic, members), list[Entry]()
    low = body.bits
    for key, field in fields.items():
        bits = field.type.bits
        place = f"instruction.{identifier(key)} = value[{bits - 1}:0];" if key in COMMON else ";"
        if key in members:
            low -= members[key].bits
            place = f"instruction.body[{low}+:{bits}] = value[{bits - 1}:0];"
        if key in most:
            width = most[key].bit_length()
            count = f"instruction.body[{low + members[key].bits - width}+:{width}] += 1'b1;"
            item = f"instruction.body[{low}+{bits}*item+:{bits}] = value[{bits - 1}:0];"
            place = count if key == STORED_APART else f"begin {item} {count} end"
        entries.append(Entry(key, field, place, most.get(key, 0)))
    return body, entries


def _scalar(declared: Declarations, target: Target) -> Field:
    """`scalar_t` has a member for each kind, of which `kind` says which counts."""
    fields = {kind.mnemonic: declared.field(record(kind, target)) for kind in SCALARS}
    tag = declared.enum("scalar_kind", list(fields))
    result = declared.struct("scalar", {"kind": tag, **{k: x.type for k, x in fields.items()}})
    bits = tag_width(len(SCALARS))
    declared.functions["take_scalar"] = [
        f"function automatic void take_scalar({CURSOR}, output scalar_t value);",
        "  cursor = from;",
        "  value = '0;",
        f"  value.kind = scalar_kind_e'(cursor.bits[{bits - 1}:0]);",
        f"  cursor.bits >>= {bits};",
        f"  cursor.used += {bits};",
        "  unique case (value.kind)",
        *(
            f"    ScalarKind{camel_case(k)}: {x.into(f'value.{identifier(k)}')}"
            for k, x in fields.items()
        ),
        "  endcase",
        "endfunction",
    ]
    return Field(result, "scalar", bits + max(x.widest for x in fields.values()))


def _take_field(fields: Iterable[Field]) -> Iterator[str]:
    yield "typedef logic [ValueBits-1:0] value_t;"
    yield ""
    yield f"function automatic void take_field(field_e kind, {CURSOR},"
    yield "                                   output value_t value);"
    yield "  cursor = from;"
    yield "  value = '0;"
    yield "  case (kind)"
    for field in fields:
        take = field.through(f"value[{field.type.bits - 1}:0] = taken;")
        yield f"    Field{camel_case(field.name)}: {take}"
    yield from ("    default: ;", "  endcase", "endfunction")


def _field_table(entries: dict[str, list[Entry]]) -> Iterator[str]:
    yield "// A list without a limit has `most_items`, and is read an item at a time."
    yield "typedef struct packed {"
    yield from ("  field_e kind;", "  logic [10:0] most_items;", "  logic last;", "} entry_t;")
    yield ""
    yield "function automatic entry_t entry_of(mnemonic_e mnemonic, logic [3:0] index);"
    yield "  case ({mnemonic, index})"
    for label, entry, last in _cases(entries):
        value = f"Field{camel_case(entry.field.name)}, 11'd{entry.most_items}, 1'b{last:d}"
        yield f"    {label}: return {{{value}}};  // {entry.name}"
    yield from ("    default: return '0;", "  endcase", "endfunction")


def _place_field(entries: dict[str, list[Entry]]) -> Iterator[str]:
    yield "function automatic instruction_t place_field(logic [3:0] index, int item, value_t value,"
    yield "                                             instruction_t instruction);"
    yield "  case ({instruction.mnemonic, index})"
    for label, entry, _ in _cases(entries):
        yield f"    {label}: {entry.place}  // {entry.name}"
    yield from ("    default: ;", "  endcase", "  return instruction;", "endfunction")


def _cases(entries: dict[str, list[Entry]]) -> Iterator[tuple[str, Entry, bool]]:
    for mnemonic, each in entries.items():
        for index, entry in enumerate(each):
            yield f"{{Mnemonic{camel_case(mnemonic)}, 4'd{index}}}", entry, index == len(each) - 1
