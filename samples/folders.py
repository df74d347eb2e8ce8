"""Which files hold samples, and which of them a folder stands for."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from ..errors import Error

SUFFIXES = (
    *(".npy", ".npz", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".pnm", ".ppm", ".tif", ".tiff", ".webp"),
)
SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")


def sample_files(name: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or a folder's files at any depth in order of their names."""
    if not os.path.exists(name):  # `Path` would take an empty name for the current folder
        raise Error(f"{os.fspath(name) or repr(name)}: no such file or folder")
    if not (path := Path(name)).is_dir():
        return [path]
    files = [entry for entry in _walk(path) if not entry.is_dir()]
    usable = [file for file in files if file.suffix.lower() in SUFFIXES]
    if not usable:
        raise Error(f"{path}: the folder holds no samples; put .npy, .npz or image files in it")
    if skipped := [file for file in files if file.suffix.lower() not in SUFFIXES]:
        others = f" and {len(skipped) - 1} more" if skipped[1:] else ""
        warnings.warn(f"skipped {skipped[0]}{others}: not .npy, .npz or an image", stacklevel=2)
    return usable


def would_read(folder: Path, file: Path) -> bool:
    """Whether `file`, once written, is among the samples of `folder`."""
    real = Path(os.path.realpath(file))
    entries = (e / real.name if e.is_dir() else e for e in (folder, *_walk(folder)))
    samples = (e for e in entries if e.suffix.lower() in SUFFIXES and not _is_hidden(e.name))
    return str(real) in map(os.path.realpath, samples)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Files and folders, through every link but those that lead back up."""
    above = (*above, folder.resolve())
    try:
        for entry in sorted(folder.iterdir()):
            if _is_hidden(entry.name):
                continue
            if not entry.is_dir():
                yield entry
            elif not any(outer.is_relative_to(entry.resolve()) for outer in above):
                yield entry
                yield from _walk(entry, above)
    except OSError as error:
        raise Error(f"{folder}: cannot read it: {error.strerror}") from None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILES
