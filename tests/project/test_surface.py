"""What a release promises to keep. A line of surface.txt may be added, and never removed."""

import dataclasses
import inspect
from pathlib import Path

import npuc
from npuc import frontend
from npuc.backend import container
from npuc.compiler import driver, pipelines
from npuc.compiler.calibration import table as calibration_table
from npuc.dialects.records import record_fields
from npuc.dialects.universe import UNIVERSE
from npuc.targets import BUILT_IN, schema
from npuc.tools import cli, opt
from npuc.tools.commands.demo import FOLDER as DEMO

PINNED = Path(__file__).with_name("surface.txt")


def public_names(thing):
    if inspect.isfunction(thing):
        parameters = inspect.signature(thing).parameters.values()
        return [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
    return [name for name in vars(thing) if not name.startswith("_")]


def surface():
    """One line for each name."""
    for name in npuc.__all__:
        yield f"python npuc.{name}"
        yield from (f"python npuc.{name} {part}" for part in public_names(getattr(npuc, name)))
    yield from (f"python npuc.compile_model {name}" for name in public_names(driver.load_model))
    yield from (f"python npuc.frontend.{name}" for name in frontend.__all__)

    for command, parser in cli.build_parser()._actions[-1].choices.items():
        yield f"command {command}"
        flags = {flag for action in parser._actions for flag in action.option_strings}
        yield from (f"command {command} {flag}" for flag in flags - {"-h", "--help"})

    yield from (f"command npu-opt {setting}" for setting in vars(opt.NpuOpt(args=[]).args))

    yield from (f"target {name}" for name in BUILT_IN)
    yield from (f"optimization {name}" for name in pipelines.OPTIMIZATIONS)
    yield from (f"pipeline {name}" for name in pipelines.PIPELINES)
    for kind in pipelines.all_passes():
        yield f"pass {kind.name}"
        yield from (f"pass {kind.name} {field.name}" for field in dataclasses.fields(kind))
    for load in UNIVERSE.all_dialects.values():
        yield from (f"op {op.name}" for op in load().operations)
        for attribute in load().attributes:  # an op's fields are those of its attribute
            yield f"attribute {attribute.name}"
            fields = record_fields(attribute.record_type)
            yield from (f"attribute {attribute.name} {field.name}" for field in fields)

    with npuc.Session(npuc.compile_model(DEMO / "model.onnx", precision="fp16")) as session:
        report, events = session.report(), session.trace()["traceEvents"]
    yield from (f"report {key}" for key in report)
    yield from (f"report layers {key}" for key in report["layers"][0])
    yield from (f"trace {key}" for event in events if event["ph"] == "X" for key in event["args"])

    yield f"format loadable {container.FORMAT_VERSION}"
    yield f"format calibration-table {calibration_table.FORMAT_VERSION}"
    yield f"format target {schema.FORMAT_VERSION}"


def test_the_public_surface_is_the_pinned_one():
    found, pinned = set(surface()), set(PINNED.read_text().splitlines())
    assert sorted(pinned - found) == [], "users rely on these"
    assert sorted(found - pinned) == [], f"if these are meant to be kept, run: python {__file__}"


if __name__ == "__main__":
    lines = {*surface(), *PINNED.read_text().splitlines()}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
