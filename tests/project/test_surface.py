"""What a release promises to keep. A line of surface.txt may be added, and never removed."""

import argparse
import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

from xdsl.xdsl_opt_main import xDSLOptMain

import npuc
from npuc import plugins
from npuc.backend import container
from npuc.compiler import pipelines
from npuc.compiler.calibration import table as calibration_table
from npuc.dialects import legacy
from npuc.dialects.records import is_record_type, record_fields
from npuc.dialects.syntax import SEGMENT_SIZES
from npuc.dialects.universe import UNIVERSE
from npuc.runtime.c import records
from npuc.runtime.c.package import LIBRARY
from npuc.runtime.driver import state_dump
from npuc.simulator import rtl
from npuc.targets import BUILT_IN, schema
from npuc.tools import cli
from npuc.tools.commands.demo import FOLDER as DEMO
from npuc.tools.opt.tool import NpuOpt
from npuc.tools.sweep import table as sweep_table

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("surface.txt")
LOADABLE_CALLS = ("load", "save", "from_bytes", "to_bytes")  # the others serve the compiler
PLUG_IN_EXAMPLES = [
    *(ROOT / "tests" / "fixtures" / "v1").rglob("*.py"),
    *(ROOT / "docs" / page for page in ("extending.md", "runtime.md")),
    *(ROOT / "examples" / "plugin").glob("npuc_star/*.py"),
]


def public_names(thing):
    """A function's parameters; a class's own members, and the parameters of its constructor."""
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD and p.name != "self"]
    if thing is npuc.Loadable:
        return [name for name in LOADABLE_CALLS if hasattr(thing, name)]
    constructor = public_names(thing.__init__) if "__init__" in vars(thing) else []
    return constructor + [name for name in vars(thing) if not name.startswith("_")]


def flags_of(parser):
    return {flag for action in parser._actions for flag in action.option_strings} - {"-h", "--help"}


def flags_of_tool(tool):
    tool(args=[]).register_all_arguments(parser := argparse.ArgumentParser())
    return flags_of(parser)


def attribute_surface(attribute):
    yield f"attribute {attribute.name}"
    if is_record_type(record := getattr(attribute, "record_type", None)):
        yield from (f"attribute {attribute.name} {field.name}" for field in record_fields(record))


def dialect_surface(dialect):
    package = import_module(f"npuc.dialects.{dialect.name}")
    for op in dialect.operations:
        assert getattr(package, op.__name__) is op
        yield f"python {package.__name__}.{op.__name__}"
        yield f"op {op.name}"
        definition = op.get_irdl_definition()
        names = {*dict(definition.operands), *definition.properties} - {SEGMENT_SIZES}
        yield from (f"op {op.name} {name}" for name in names)
    for attribute in dialect.attributes:
        yield from attribute_surface(attribute)


def surface():
    """One line for each name."""
    for name in npuc.__all__:
        yield f"python npuc.{name}"
        yield from (f"python npuc.{name} {part}" for part in public_names(getattr(npuc, name)))

    yield from (f"entry point {group}" for name, group in vars(plugins).items() if name.isupper())
    for path in PLUG_IN_EXAMPLES:
        text = path.read_text(encoding="utf-8")
        for module, names in re.findall(r"^from (npuc\.\S+) import (.*)", text, re.MULTILINE):
            for name in names.split(", "):
                assert hasattr(import_module(module), name) or import_module(f"{module}.{name}")
                yield f"python {module}.{name}"

    for command, parser in cli.build_parser()._actions[-1].choices.items():
        yield f"command {command}"
        yield from (f"command {command} {flag}" for flag in flags_of(parser))
    # Those that it inherits are xDSL's to keep.
    yield from (f"command npu-opt {f}" for f in flags_of_tool(NpuOpt) - flags_of_tool(xDSLOptMain))
    yield from (f"sweep column {column}" for column in sweep_table.RESULTS)

    yield from (f"target {name}" for name in BUILT_IN)
    for key, value in npuc.load_target().model_dump().items():
        leaves = [f"{key}.{leaf}" for leaf in value] if isinstance(value, dict) else [key]
        yield from (f"target key {leaf}" for leaf in leaves)
    yield from (f"optimization {name}" for name in pipelines.OPTIMIZATIONS)
    yield from (f"pipeline {name}" for name in pipelines.PIPELINES)
    for kind in pipelines.all_passes():
        yield f"pass {kind.name}"
        yield from (f"pass {kind.name} {field.name}" for field in dataclasses.fields(kind))
    for load in UNIVERSE.all_dialects.values():
        yield from dialect_surface(load())
    yield from (f"op {name}" for name in legacy.TILE_FIELDS)
    for attribute in legacy.attributes().values():
        yield from attribute_surface(attribute)

    with npuc.Session(npuc.compile_model(DEMO / "model.onnx", precision="fp16")) as session:
        report, events = session.report(), session.trace()["traceEvents"]
    yield from (f"report {key}" for key in report)
    yield from (f"report layers {key}" for key in report["layers"][0])
    yield from (f"trace {key}" for event in events if event["ph"] == "X" for key in event["args"])

    c_api = (LIBRARY / "npu.h").read_text()
    yield from (f"c {name}" for name in re.findall(r"^\w.*?\b(npu_\w+)\(", c_api, re.MULTILINE))
    yield from (f"c {name}" for name in re.findall(r"^    (NPU_\w+)", c_api, re.MULTILINE))

    yield from (f"format loadable {n + 1}" for n in range(container.FORMAT_VERSION))
    yield from (
        f"format calibration-table {n + 1}" for n in range(calibration_table.FORMAT_VERSION)
    )
    yield f"format state-dump {state_dump.FORMAT_VERSION}"
    yield from (f"format model-image {n + 1}" for n in range(records.FORMAT_VERSION))
    yield f"format rtl-export {rtl.FORMAT_VERSION}"
    yield from (f"format target {n + 1}" for n in range(schema.FORMAT_VERSION))


def test_the_public_surface_is_the_pinned_one():
    found, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - found) == [], "users rely on these"
    assert sorted(found - pinned) == [], f"if these are meant to be kept, run: python {__file__}"


if __name__ == "__main__":
    lines = {*surface(), *PINNED.read_text().splitlines()}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
