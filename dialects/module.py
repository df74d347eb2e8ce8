"""The attributes that a module carries through every dialect: its target and its manifest."""

import json
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, ModuleOp
from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..errors import Error
from ..targets import BUILT_IN, Target, load_target
from .manifest import Manifest
from .records import RecordAttr, format_field, parse_field

TARGET = "npu.target"
MANIFEST = "nn.manifest"
QUANTIZED_WEIGHTS = "nn.quantized_weights"  # the model quantizes its weights, and nothing else
EXACT = "nn.exact"  # the names of the segments' results that end as an index or an angle
LOOKUPS = "nn.lookups"  # for each tensor of rows that the host looks up, the float that holds them

_default_target = cache(load_target)


@irdl_attr_definition
class ManifestAttr(RecordAttr[Manifest]):
    name = MANIFEST
    record_type = Manifest


@irdl_attr_definition
class TargetAttr(Data[Target]):
    """A built-in target and the keys that differ: `<"edge32", cores = 2, array = <depth = 16>>`."""

    name = TARGET

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        start, keys = parser.pos, dict[str, object]()

        def parse_key(section: str = "") -> None:
            key = section + parser.parse_identifier()
            parser.parse_punctuation("=")
            if not section and parser.parse_optional_punctuation("<"):
                parser.parse_comma_separated_list(
                    parser.Delimiter.NONE, lambda: parse_key(f"{key}.")
                )
                parser.parse_punctuation(">")
            elif key in keys:
                parser.raise_error(f"{TARGET} gives {key} twice")
            elif (value := parser.parse_optional_boolean()) is not None:
                keys[key] = value
            else:
                value = parser.parse_optional_number()
                keys[key] = parse_field(parser, str) if value is None else value

        with parser.in_angle_brackets():
            if (base := parser.parse_optional_str_literal()) not in BUILT_IN:
                parser.raise_error(f"{TARGET} starts with one of {json.dumps(BUILT_IN)}", start)
            while parser.parse_optional_punctuation(","):
                parse_key()
        try:
            return load_target(base, keys)
        except Error as error:
            parser.raise_error(str(error), start)

    def print_parameter(self, printer: Printer) -> None:
        fields = self.data.model_dump()
        forms = (
            [f'"{base}"', *_changes(load_target(base).model_dump(), fields)] for base in BUILT_IN
        )
        own = f'"{self.data.name}"'
        parts = min(forms, key=lambda parts: (parts[0] != own, len("".join(parts[1:]))))
        printer.print_string(f"<{', '.join(parts)}>")


def _changes(base: dict[str, Any], fields: dict[str, Any]) -> Iterator[str]:
    for key, value in fields.items():
        if value != base[key]:
            if isinstance(base[key], dict):
                yield f"{key} = <{', '.join(_changes(base[key], value))}>"
            else:
                yield f"{key} = {format_field(value, value.__class__)}"


def target_of(module: ModuleOp) -> Target:
    """edge32 by default."""
    if (attribute := module.attributes.get(TARGET)) is None:
        return _default_target()
    if not isinstance(attribute, TargetAttr):
        raise Error(f'{TARGET}: expected an attribute such as #{TARGET}<"edge32">')
    return attribute.data


def set_target(module: ModuleOp, target: Target) -> None:
    module.attributes[TARGET] = TargetAttr(target)


def manifest_of(module: ModuleOp) -> Manifest | None:
    """None for hand-written IR that has only segments."""
    attribute = module.attributes.get(MANIFEST)
    return attribute.data if isinstance(attribute, ManifestAttr) else None


def set_manifest(module: ModuleOp, manifest: Manifest) -> None:
    module.attributes[MANIFEST] = ManifestAttr(manifest)


def segments(module: ModuleOp) -> list[func.FuncOp]:
    """The NPU segments of an `nn` or `tile` module: its functions of one block."""
    return [op for op in module.ops if isinstance(op, func.FuncOp) and len(op.body.blocks) == 1]


def lookups_of(module: ModuleOp) -> Mapping[str, Attribute]:
    listed = module.attributes.get(LOOKUPS)
    return listed.data if isinstance(listed, DictionaryAttr) else {}
