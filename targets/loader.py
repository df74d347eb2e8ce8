"""Reads target files, follows `extends`, and applies overrides."""

import json
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_type_hints

import numpy as np

from ..errors import Error
from .schema import FORMAT_VERSION, Target

if TYPE_CHECKING:
    from pydantic import TypeAdapter

FOLDER = Path(__file__).parent
BUILT_IN = tuple(sorted(path.stem for path in FOLDER.glob("*.toml")))

SINCE_VERSION_2 = ("vector",)  # sections that a file of version 1 takes from edge32
OPTIONAL = ("energy", "area")  # and those that any file does

Fields = dict[str, Any]


def load_target(
    source: "str | Path | Target" = "edge32", overrides: Mapping[str, object] | None = None
) -> Target:
    """A built-in target or a TOML file. `overrides` has dotted keys, as in `array.depth`."""
    if isinstance(source, Target):
        fields, label = source.model_dump(), source.name
    else:
        fields, label = _read(source), str(source)
    for key, value in (overrides or {}).items():
        *sections, leaf = key.split(".")
        change: Fields = {leaf: cast(Any, value).item() if isinstance(value, np.generic) else value}
        for section in reversed(sections):
            change = {section: change}
        fields = _merged(fields, change)
    return validate_target(fields, label)


def validate_target(fields: Mapping[str, Any], label: str) -> Target:
    """The target that `fields` describe, or a refusal that names each wrong key."""
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise Error(f"{label}: target format {version} is newer than this npuc; upgrade npuc")
    sections, defaults = OPTIONAL, _built_in("edge32").model_dump()
    if repr(version) == "1":
        sections, fields = OPTIONAL + SINCE_VERSION_2, {**fields, "format_version": FORMAT_VERSION}
    fields = _merged({key: defaults[key] for key in sections}, dict(fields))
    known = _built_in(fields["name"]) if fields.get("name") in BUILT_IN else None
    if known and _spelling(fields) == _spelling(known.model_dump()):  # `==` would take true for 1
        return known
    from pydantic import ValidationError

    try:
        return _interned(_validator().validate_python(fields))
    except ValidationError as invalid:
        reasons = [
            f"{'.'.join(map(str, problem['loc'])) or 'target'}: "
            + problem["msg"]
            .removeprefix("Value error, ")
            .replace("Unexpected keyword argument", "no such key")
            for problem in invalid.errors()[:5]
        ]
        hint = "`npuc target edge32` prints a whole description"
        raise Error(f"{label}: {'; '.join(reasons)} ({hint})") from None


def _spelling(fields: Mapping[str, Any]) -> str:
    return repr(sorted(fields.items()))


@cache
def _validator() -> "TypeAdapter[Target]":
    from pydantic import TypeAdapter

    return TypeAdapter(Target)


@cache
def _built_in(name: str) -> Target:
    """It is taken on trust; a test holds it to the schema."""
    kinds = get_type_hints(Target)
    fields: Fields = {
        key: kinds[key](**value) if isinstance(value, dict) else value
        for key, value in _read(name).items()
    }
    return _interned(Target(**fields))


@cache
def _interned(target: Target) -> Target:
    """Equal targets are one object, so that caches keyed by them compare no fields."""
    return target


def to_toml(target: Target) -> str:
    """A whole description, with nothing left to `extends`."""
    lines: list[str] = []
    for key, value in target.model_dump().items():
        if isinstance(value, dict):
            section = cast(Fields, value)
            lines += ["", f"[{key}]", *(f"{k} = {json.dumps(v)}" for k, v in section.items())]
        else:
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"


def _read(source: str | Path) -> Fields:
    path = FOLDER / f"{source}.toml" if source in BUILT_IN else Path(source)
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Error(
            f"{source}: {error.strerror}; give a TOML file or one of {', '.join(BUILT_IN)}"
        ) from None
    except UnicodeDecodeError:
        raise Error(f"{source}: not UTF-8 text; save the target file as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"{source}: not valid TOML: {error}") from None
    if (base := fields.pop("extends", None)) is None:
        return fields
    if base not in BUILT_IN:
        raise Error(f"{source}: extends: {base!r} is not one of {', '.join(BUILT_IN)}")
    return _merged(_read(base) | {"name": path.stem}, fields)


def _merged(base: Fields, changes: Fields) -> Fields:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], cast(Fields, value)) if both_sections else value
    return merged
