"""Checks arrays against a model's inputs, and reads NumPy files a sample at a time."""

import math
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ..dialects.arithmetic import Array
from ..dialects.manifest import Signature
from ..errors import Error

Shape = tuple[int, ...]
FORTRAN_ORDER_BYTES = 1 << 30  # such an array cannot be read in parts
SAVED_TWICE = "was saved to more than once, or is damaged; concatenate the arrays, and save once"


def count_samples(shape: Shape, sample: Signature, label: str) -> int:
    """How many of `sample` an array of `shape` holds, or a refusal."""
    wanted = sample.shape
    if shape == wanted or (wanted[:1] == (1,) and shape == wanted[1:]):
        return 1
    if shape[:1] == (0,):
        raise Error(f"{label}: holds no samples")
    if shape and shape[1:] == wanted:  # stacked along a new axis
        return shape[0]
    if shape and wanted and shape[1:] == wanted[1:] and shape[0] % wanted[0] == 0:
        return shape[0] // wanted[0]
    raise Error(
        f"{label}: has shape {list(shape)}, but a sample of input {sample.name!r} "
        f"has shape {list(wanted)}; {_way_out(shape, wanted)}"
    )


def _way_out(shape: Shape, wanted: Shape) -> str:
    one = wanted[1:] if wanted[:1] == (1,) else wanted
    readings = (shape, shape[1:])  # as one sample, and as several
    if any(_squeezed(given) == _squeezed(one) for given in readings):
        verb = "lacks an axis" if len(shape) < len(wanted) else "differs in axes"
        return f"it {verb} of size 1: use x.reshape{(-1, *wanted[1:])}"
    if len(wanted) == 4 and len(shape) >= 3:
        first, middle, last = shape[-3:]
        if (middle, last, first) == wanted[1:]:
            return "it looks like NCHW for an NHWC model: use x.transpose(0, 2, 3, 1)"
        if (last, first, middle) == wanted[1:]:
            return "it looks like NHWC for an NCHW model: use x.transpose(0, 3, 1, 2)"
    if len(wanted) == 4 and len(shape) < 4:
        for channels, pixels in ((wanted[1], wanted[2:]), (wanted[3], wanted[1:3])):
            if pixels in readings:
                return f"it lacks the axis of the model's {channels} channels"
    return "give samples of that shape, one after another along axis 0"


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def convert_values(values: Array, signature: Signature, label: str) -> Array:
    """`values` in the input's type. Only floats are rounded; any other loss is refused."""
    wanted = np.dtype(signature.dtype)
    _require_numbers(values.dtype, label)
    if values.dtype.kind == "f" and not (values < np.inf).all():  # masks hold minus infinity
        raise Error(f"{label}: holds NaN or infinity; mend or remove the sample")
    if values.dtype == wanted:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        converted = values.astype(wanted)
    if not np.all((converted == values) | (np.isfinite(converted) & (wanted.kind == "f"))):
        raise Error(
            f"{label}: input {signature.name!r} is {wanted}, which cannot hold these "
            f"{values.dtype} values ({values.min():g} to {values.max():g}); convert them first"
        )
    return converted


def _require_numbers(dtype: np.dtype[Any], label: str) -> None:
    if dtype.kind not in "biuf":
        raise Error(f"{label}: holds {dtype} values; save an array of real numbers")


@dataclass(frozen=True)
class StoredArray:
    """A `.npy` file or a member of a `.npz`, of which only the header has been read."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    label: str
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    data_offset: int

    def read(self, count: int, start: int) -> Iterator[Array]:
        """The array cut into `count` equal parts along axis 0, from part `start` on."""
        size = math.prod(self.shape) * self.dtype.itemsize // count
        with _reading(self.label), self.open() as stream:
            if self.fortran_order:
                yield from npy.read_array(stream).reshape(count, -1)[start:]
                return
            stream.seek(self.data_offset + start * size)
            for _ in range(start, count):
                yield np.frombuffer(stream.read(size), self.dtype)


def open_npy(path: Path) -> StoredArray:
    with _reading(str(path)):
        return _read_header(partial(path.open, "rb"), path.stat().st_size, str(path))


def open_npz(path: Path) -> dict[str, Callable[[], StoredArray]]:
    """Each array's name, and how to open it: those that the model does not take stay shut."""

    @contextmanager
    def open_member(member: zipfile.ZipInfo) -> Generator[IO[bytes]]:
        with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
            yield stream

    with _reading(str(path)), zipfile.ZipFile(path) as archive:
        listed = archive.infolist()
    members = {m.filename[:-4]: m for m in listed if m.filename.endswith(".npy")}
    is_appended = min((m.header_offset for m in listed), default=0) > 0
    if is_appended or len({m.filename for m in listed}) < len(listed):
        raise Error(f"{path}: {SAVED_TWICE}")
    return {
        name: partial(_read_header, partial(open_member, m), m.file_size, f"{path}[{name!r}]")
        for name, m in members.items()
    }


def _read_header(
    open_stream: Callable[[], AbstractContextManager[IO[bytes]]], size: int, label: str
) -> StoredArray:
    with _reading(label), open_stream() as stream:
        first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        offset = stream.tell()
    _require_numbers(dtype, label)
    data_bytes = math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or offset + data_bytes > size:
        raise Error(f"{label}: is cut short of its shape {list(shape)}; save or copy it again")
    if offset + data_bytes < size:
        raise Error(f"{label}: {SAVED_TWICE}")
    if fortran_order and data_bytes > FORTRAN_ORDER_BYTES:
        raise Error(f"{label}: is over 1 GiB in Fortran order; save np.ascontiguousarray(x)")
    return StoredArray(open_stream, label, shape, dtype, fortran_order, offset)


@contextmanager
def _reading(label: str) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{label}: cannot read it: {error.strerror or error}") from None
    except (ValueError, EOFError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error):
        raise Error(f"{label}: damaged, or not saved by NumPy; use np.save or np.savez") from None
