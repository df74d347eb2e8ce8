"""Finds what other packages add through entry points."""

import sys
from functools import cache, lru_cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, cast

from .errors import Error

DEVICES = "npuc.devices"
HOST_KERNELS = "npuc.host_kernels"
LOWERINGS = "npuc.lowerings"
OPERATORS = "npuc.operators"
PLUGINS = "npuc.plugins"


def registered(group: str) -> dict[str, EntryPoint]:
    """In order of their names."""
    entries = _installed(*sys.path).select(group=group)
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}


@lru_cache(maxsize=1)
def _installed(*search_path: str) -> EntryPoints:
    """Reading every package's metadata is slow, so it is done once for all groups."""
    return cast(EntryPoints, entry_points())


def load(entry: EntryPoint) -> Any:
    try:
        return entry.load()
    except Exception as error:  # importing runs the other package's code
        raise Error(
            f"cannot load {entry.name!r} of {entry.group} from {entry.value}: {error}; "
            "reinstall or remove the package that adds it"
        ) from error


@cache
def load_all() -> None:
    """Imports each plug-in's module, which registers what it adds."""
    for entry in registered(PLUGINS).values():
        load(entry)


def host_kernel_name(domain: str, op_type: str) -> str:
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"
