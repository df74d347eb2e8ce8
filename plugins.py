"""Finds what other packages add through entry points."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from .errors import Error

DEVICES = "npuc.devices"
HOST_KERNELS = "npuc.host_kernels"
LOWERINGS = "npuc.lowerings"
OPERATORS = "npuc.operators"
PLUGINS = "npuc.plugins"


def registered(group: str) -> dict[str, EntryPoint]:
    """In order of their names."""
    return {e.name: e for e in sorted(entry_points(group=group), key=lambda entry: entry.name)}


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
