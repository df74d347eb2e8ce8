"""The `xdsl.universe` entry point. Every xDSL tool loads it, so the dialects load on first use."""

from functools import partial
from importlib import import_module

from xdsl.ir import Dialect
from xdsl.universe import Universe


def _dialect(name: str) -> Dialect:
    return getattr(import_module(f"..{name}", __name__), name.upper())


UNIVERSE = Universe(all_dialects={name: partial(_dialect, name) for name in ("nn", "tile", "npu")})
