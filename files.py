"""Reads and writes whole files, with refusals that name them."""

import os
from collections.abc import Mapping
from pathlib import Path

from .errors import Error


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror}") from None


def require_writable(path: str | Path) -> None:
    """Renaming over a read-only file would succeed, and so would any write by root."""
    if os.path.isfile(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise Error(f"{path}: is read-only; choose another name, or make it writable")


def write_atomically(path: str | Path, data: bytes) -> None:
    write_together({path: data})


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: cannot make the folder: {error.strerror}") from None
    paths: dict[str | Path, bytes] = {folder / name: data for name, data in files.items()}
    write_together(paths)


def write_together(files: Mapping[str | Path, bytes]) -> None:
    """After a full disk or an interruption, each path is as it was and no other file is left."""
    partials: dict[str | Path, Path] = {}
    path = ""
    try:
        for path, data in files.items():
            if os.path.exists(path) and not os.path.isfile(path):
                Path(path).write_bytes(data)  # a pipe or a device must not be replaced
                continue
            require_writable(path)
            name = f".npuc-{os.urandom(6).hex()}.partial"
            partials[path] = partial = Path(os.path.realpath(path)).with_name(name)
            partial.write_bytes(data)
            if os.path.exists(path):
                partial.chmod(os.stat(path).st_mode)
        for path, partial in partials.items():
            partial.replace(os.path.realpath(path))
    except OSError as error:
        raise Error(f"{path}: cannot write it: {error.strerror}") from None
    finally:
        for partial in filter(os.path.exists, partials.values()):
            partial.unlink()
