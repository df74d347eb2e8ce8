"""Where a command's results go, and the forms that they take."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from io import BytesIO, StringIO
from typing import TYPE_CHECKING

from ..files import write_atomically
from .terminal import printable

if TYPE_CHECKING:
    from ..dialects.arithmetic import Array


def write_text(path: str | None, text: str) -> None:
    """With no `path`, to standard output."""
    if path is None:
        print(text, end="")
    else:
        write_atomically(path, text.encode())


def npz_bytes(arrays: Mapping[str, "Array"]) -> bytes:
    """`np.savez` would take an output called `file` for its own argument."""
    import numpy as np

    content, taken = BytesIO(), set(arrays)
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            taken.add(key := _key_for(name, taken))
            with archive.open(zipfile.ZipInfo(f"{key}.npy"), "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)
    return content.getvalue()


def _key_for(name: str, taken: set[str]) -> str:
    """A key is also a path in the archive, which must not climb out of where it is unpacked.

    A leading slash stays, since PyTorch's names have one and unpackers drop it.
    """
    key = re.sub(r"(?<![^/\\])\.\.(?=[/\\])", "__", name).replace("\0", "_")
    if key != name:
        while key in taken:
            key += "_"
        warnings.warn(f"{name!r} is no safe name in a .npz, so its key is {key!r}", stacklevel=1)
    return key


def csv_bytes(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    """A column that a row lacks is empty. Excel needs the byte order mark to read UTF-8."""
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column, "")) for column in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    """A spreadsheet must never take text for a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
