"""Reads and writes whole files, with refusals that name them."""

import os
from pathlib import Path

from .errors import Error


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror}") from None


def write_atomically(path: str | Path, data: bytes) -> None:
    """After a failure or an interruption, `path` is as it was and no other file is left."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # a pipe or a device must not be replaced
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise Error(f"{path}: cannot write it: {error.strerror}") from None


def _replace(path: Path, data: bytes) -> None:
    partial = path.with_name(f".npuc-{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
