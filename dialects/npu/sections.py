"""Named byte strings that a module hands on to its loadable, for tools and not for the device."""

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.irdl import irdl_attr_definition

from ..records import RecordAttr

SECTIONS = "npu.sections"


@dataclass(frozen=True)
class Section:
    name: str
    content: bytes


@dataclass(frozen=True)
class Sections:
    entries: tuple[Section, ...]


@irdl_attr_definition
class SectionsAttr(RecordAttr[Sections]):
    name = SECTIONS
    record_type = Sections


def sections_of(module: ModuleOp) -> dict[str, bytes]:
    attribute = module.attributes.get(SECTIONS)
    entries = attribute.data.entries if isinstance(attribute, SectionsAttr) else ()
    return {section.name: section.content for section in entries}


def add_sections(module: ModuleOp, sections: Mapping[str, bytes]) -> None:
    """Each replaces any that has its name."""
    if merged := {**sections_of(module), **sections}:
        entries = tuple(Section(*item) for item in sorted(merged.items()))
        module.attributes[SECTIONS] = SectionsAttr(Sections(entries))
