"""Writes the reference pages from the source and the lit tests: python docs/generate.py"""

import argparse
import dataclasses
import inspect
import re
import shlex
import textwrap
from collections import defaultdict
from enum import Enum, EnumType
from io import StringIO
from pathlib import Path
from types import NoneType, UnionType
from typing import Union, get_args, get_origin

from xdsl.ir import TypeAttribute
from xdsl.irdl import OptionalDef, VariadicDef
from xdsl.printer import Printer

from npuc.compiler.ir import new_context, parse_module, print_module
from npuc.compiler.pipelines import PIPELINES, all_passes
from npuc.dialects import nn, npu, tile
from npuc.dialects.arithmetic import Array
from npuc.dialects.expressions import FOLDING
from npuc.dialects.nn.body_ops import ReduceOp
from npuc.dialects.records import (
    RecordAttr,
    elided_constants,
    format_record,
    is_record_type,
    record_fields,
)
from npuc.dialects.syntax import INTEGER, INTEGERS, NUMBER, NUMBERS, SEGMENT_SIZES, plain
from npuc.dialects.text import wrapped
from npuc.errors import Error
from npuc.tools import cli
from npuc.tools.opt import DESCRIPTION
from npuc.tools.opt.tool import NpuOpt
from npuc.transforms.onnx import TO_ONNX
from npuc.transforms.tflite import TO_TFLITE

DOCS = Path(__file__).parent
ROOT = DOCS.parent
NOTICE = "<!-- Written by `python docs/generate.py`. Change the source, not this page. -->"
LONGEST_EXAMPLE = 24  # lines
BARE = {INTEGER: "int", INTEGERS: "[int, ...]", NUMBER: "float", NUMBERS: "[float, ...]"}
NARROWED = {(ReduceOp, "by"): " | ".join(sorted(x.value for x in FOLDING))}  # by the verifier
ALIAS = re.compile(r"^[!#]\w+ = .*\n", re.MULTILINE)


def lit_cases():
    """Each part of each lit test, without comments: its file, its npu-opt runs and its IR."""
    for path in sorted((ROOT / "tests" / "filecheck").rglob("*.mlir")):
        text = path.read_text(encoding="utf-8")
        runs = re.findall(r"// RUN: npu-opt %s ([^|>\n]*)", text)
        if not any("diagnostics" in run for run in runs):
            for part in text.split("// -----"):
                lines = [line for line in part.splitlines() if line.strip()[:2] not in ("", "//")]
                yield path.relative_to(ROOT).as_posix(), runs, "\n".join(lines)


def code(text):
    lines = text.splitlines()
    more = ["  ..."] if lines[LONGEST_EXAMPLE:] else []
    return "\n".join(["```mlir", *lines[:LONGEST_EXAMPLE], *more, "```"])


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows]))


def ir_text(module):
    """The module's ops, without the wrapper unless that has attributes."""
    with elided_constants():
        first, *body = print_module(module).splitlines()
    bare = first == "builtin.module {"
    return textwrap.dedent("\n".join(body[:-1])) if bare else "\n".join([first, *body])


def pass_runs(kind, cases):
    """The IR before and after `kind`, for each function or module that its lit tests change."""
    for path, runs, text in cases:
        for words in map(shlex.split, runs):
            spec = words[words.index("-p") + 1] if "-p" in words else ""
            if not re.search(rf"(^|,){kind.name}($|[,{{])", spec):
                continue
            passes = NpuOpt(args=["-p", spec]).pipeline.passes
            position = [step.name for step in passes].index(kind.name)
            aliases, ops = "".join(ALIAS.findall(text)), ALIAS.sub("", text)
            for unit in re.split(r"^(?=func\.func|npu\.program)", ops, flags=re.MULTILINE):
                try:
                    module = parse_module((aliases + unit).encode())
                except Error:  # it is not whole without its neighbours
                    continue
                for step in passes[: position + 1]:
                    before = ir_text(module)
                    step.apply(new_context(), module)
                if before != (after := ir_text(module)):
                    yield path, passes[position], before, after


def passes_page():
    cases = list(lit_cases())
    pipelines = [
        (f"`{name}`", ", ".join(f"[{step.name}](#{step.name})" for step in steps()))
        for name, steps in PIPELINES.items()
    ]
    parts = [
        "# Passes",
        NOTICE,
        "`npu-opt FILE -p 'one,two{option=value}'` runs passes and pipelines by these names.",
        table(["Pipeline", "Passes"], pipelines),
    ]
    for kind in all_passes():
        parts += [f"## {kind.name}", inspect.getdoc(kind)]
        if dataclasses.fields(kind):
            parts.append(fields_table(kind, "Option", lambda name: name.replace("_", "-")))
        if runs := list(pass_runs(kind, cases)):
            path, step, before, after = min(runs, key=lambda run: len(run[2]) + len(run[3]))
            parts += [f"From [{path}](../{path}), `{step.spec()}` turns", code(before)]
            parts += ["into", code(after)]
    return parts


def type_name(hint):
    arguments = [type_name(argument) for argument in get_args(hint)]
    if hint == Array:
        return "array"
    if get_origin(hint) in (Union, UnionType):
        return " | ".join(arguments)
    if get_origin(hint) is tuple:
        return f"[{', '.join(arguments)}]"
    if isinstance(hint, EnumType):
        return " | ".join(str(member.value) for member in hint)
    return {NoneType: "none", Ellipsis: "..."}.get(hint) or hint.__name__


def literal(value):
    if is_record_type(type(value)):
        return format_record(value)
    match value:
        case tuple():
            return f"[{', '.join(map(literal, value))}]"
        case Enum():
            return value.value
        case str() | bytes():
            return f'"{value or ""}"'
        case _:
            return str(value).lower()


def fields_table(record_type, heading="Field", spell=str):
    rows = [
        (
            f"`{spell(name)}`",
            f"`{type_name(hint)}`",
            "required" if default is dataclasses.MISSING else f"`{literal(default)}`",
        )
        for name, hint, default in record_fields(record_type)
    ]
    return table([heading, "Type", "Default"], rows)


def nested_records(hint):
    if is_record_type(hint):
        if hint is nn.Quantization or not hasattr(hint, "parse"):  # or it has a syntax of its own
            yield hint
            for field in record_fields(hint):
                yield from nested_records(field.hint)
    else:
        for argument in get_args(hint):
            yield from nested_records(argument)


def own_doc(kind):
    """Without the signature that a dataclass takes for its docstring."""
    text = inspect.cleandoc(kind.__doc__ or "")
    return "" if text.startswith(f"{kind.__name__}(") else text


def accepted(constraint):
    """The attributes or types that an operand, a result or a property may have."""
    if spelled := BARE.get(constraint):
        return spelled
    while not hasattr(constraint, "get_bases"):  # that of a list of operands
        constraint = getattr(constraint, "constraint", None) or constraint.constr
    kinds = constraint.get_bases() or ()
    names = (type_name(kind.record_type) if is_clause_record(kind) else kind.name for kind in kinds)
    return " | ".join(sorted(names)) or "any"


def is_clause_record(kind):
    return issubclass(kind, RecordAttr) and not issubclass(kind, TypeAttribute)


def definition_table(op):
    """The operands, properties, regions and result of an `nn` or `tile` op."""
    definition, keywords = op.get_irdl_definition(), getattr(op, "KEYWORDS", {})

    def role(declared, noun):
        if isinstance(declared, OptionalDef):
            return f"optional {noun}"
        return f"{noun}s" if isinstance(declared, VariadicDef) else noun

    rows = []
    for name, declared in definition.operands:
        after = f", after `{keywords[name]}`" if keywords.get(name) else ""
        rows.append((name, role(declared, "operand") + after, declared.constr))
    for name, declared in definition.properties.items():
        default = declared.default_value
        usual = "" if default is None else f", `{literal(plain(default))}` by default"
        if name not in (SEGMENT_SIZES, "scaling", "offsets"):  # the page says these once
            rows.append((name, role(declared, "property") + usual, declared.constr))
    rows += [(name, role(declared, "region"), None) for name, declared in definition.regions]
    rows += [(name, "result", declared.constr) for name, declared in definition.results]
    cells = [
        (f"`{name}`", what, f"`{NARROWED.get((op, name)) or accepted(kind)}`" if kind else "")
        for name, what, kind in rows
    ]
    return table(["Name", "Is", "Type"], cells)


def op_examples():
    """For each op, the text of its use in the lit tests that is nearest to a handy length."""
    uses = defaultdict(list)
    for _, _, text in lit_cases():
        try:
            module = parse_module(text.encode())
        except Error:
            continue
        with elided_constants():
            for op in module.walk():
                Printer(stream := StringIO()).print_op(op)
                uses[op.name].append(wrapped(stream.getvalue()).strip())
    return {name: min(texts, key=lambda t: (abs(len(t) - 130), t)) for name, texts in uses.items()}


def dialects_page():
    parts = [
        "# Dialects",
        NOTICE,
        "Each op is a class in its dialect's package, such as `npuc.dialects.nn.ConvOp`. "
        "An `nn` or `tile` op prints its plain operands first. Each other operand, and each "
        "property that is not at its default, follows its name or keyword, in any order. "
        "An `npu` op prints its properties as `<name = value, ...>`, as a record does its fields. "
        "[isa.md](isa.md) gives the encoding and timing of the `npu` instructions.",
    ]
    examples, described, records = op_examples(), set(), []
    bases = {"nn": (nn.KernelOp, nn.ProductOp)}
    for package, dialect in ((nn, nn.NN), (tile, tile.TILE), (npu, npu.NPU)):
        parts += [f"## {dialect.name}", own_doc(package)]
        parts += [f"`{base.__name__}`: {own_doc(base)}" for base in bases.get(dialect.name, ())]
        for op in dialect.operations:
            parts += [f"### {op.name}", f"`{op.__name__}`: {own_doc(op)}".removesuffix(": ")]
            if record_type := getattr(op, "RECORD", None):
                described.add(record_type)
                records += nested_records(record_type)
                parts += [fields_table(record_type)] * bool(record_fields(record_type))
            else:
                parts.append(definition_table(op))
            parts += [code(examples[op.name])] if op.name in examples else []
        for attribute in dialect.attributes:
            records += nested_records(getattr(attribute, "record_type", None))
    parts += ["## Records", "These are the values of attributes, and of fields of the ops above."]
    for record in sorted(set(records) - described, key=lambda r: (r.__name__, r.__module__)):
        parts += [f"### {record.__name__}", own_doc(record), fields_table(record)]
    return parts


def flags_table(actions):
    def spelling(action):
        choices = "|".join(map(str, action.choices or ()))
        value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
        return f"`{' '.join(filter(None, [', '.join(action.option_strings), value]))}`"

    rows = [
        (spelling(action), (action.help or "") % vars(action))
        for action in actions
        if not isinstance(action, argparse._HelpAction)
    ]
    return table(["Argument", "Meaning"], rows)


def command_parsers():
    return cli.build_parser()._actions[-1].choices


def commands_page():
    parts = ["# Commands", NOTICE, "[usage.md](usage.md) shows them at work."]
    for name, parser in command_parsers().items():
        parts += [f"## npuc {name}", parser.description.strip(), flags_table(parser._actions)]
    parser = argparse.ArgumentParser()
    NpuOpt(args=[]).register_all_arguments(parser)
    of_xdsl_only = ("target", "frontend", "shrink")
    actions = [action for action in parser._actions if action.dest not in of_xdsl_only]
    return [*parts, "## npu-opt", DESCRIPTION, flags_table(actions)]


EXPORTS = {"tflite": TO_TFLITE, "onnx": TO_ONNX}


def export_page():
    """It is written by hand, but for the table that follows each marker."""
    text = (DOCS / "export.md").read_text(encoding="utf-8")
    for name, patterns in EXPORTS.items():
        ops = defaultdict(list)
        for op, pattern in patterns.table.items():
            if op in nn.NN.operations:
                ops[" ".join(pattern.__doc__.split())].append(f"`{op.name}`")
        rows = table(["Op", "Becomes"], [(", ".join(names), doc) for doc, names in ops.items()])
        marker = f"<!-- The table is written by `python docs/generate.py`: {name} -->\n\n"
        before, after = text.split(marker)
        text = before + marker + rows + "\n" + re.sub(r"\A(\|.*\n)*", "", after)
    return [text.rstrip()]


PAGES = {
    "passes.md": passes_page,
    "dialects.md": dialects_page,
    "commands.md": commands_page,
    "export.md": export_page,
}


def render(name):
    return "\n\n".join(filter(None, PAGES[name]())) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (DOCS / name).write_text(render(name), encoding="utf-8")
