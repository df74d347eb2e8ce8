"""Where a command's results go, and the forms that they take."""

import csv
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

    content = BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)
    return content.getvalue()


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
