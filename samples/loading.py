"""Finds the samples in what a user gives, and batches them into passes."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import cast, overload

import numpy as np

from ..dialects.arithmetic import Array
from ..dialects.manifest import FixedInput, Manifest, Signature
from ..errors import Error
from .arrays import StoredArray, convert_values, count_samples, open_npy, open_npz
from .folders import SUFFIXES, sample_files

Tensors = dict[str, Array]
Item = str | os.PathLike[str] | Array | Mapping[str, Array]
Data = Item | Iterable[Item]


@dataclass(frozen=True)
class _Column:
    """One input's samples in one file. `read(start)` yields them from there on."""

    label: str
    count: int
    read: Callable[[int], Iterator[Array]]


class Samples(Sequence[Tensors]):
    """The inputs of each pass, read on demand. A short last batch repeats its last sample."""

    def __init__(self, files: list[list[_Column]], manifest: Manifest) -> None:
        self._files, self._manifest = files, manifest
        self._signatures = _given(manifest)
        self.sample_count = sum(columns[0].count for columns in files)

    def __len__(self) -> int:
        return -(-self.sample_count // self._manifest.batch)

    def __iter__(self) -> Iterator[Tensors]:
        return self._passes(0)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensors]: ...
    def __getitem__(self, index: int | slice) -> Tensors | list[Tensors]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return next(self._passes(range(len(self))[index]))

    def label(self, index: int) -> str:
        """Names a pass in a message: by its first sample, and by its file if there are several."""
        batch = self._manifest.batch
        start = index * batch
        label = f"sample {start}" if batch == 1 else f"the batch from sample {start}"
        for first, *_ in self._files if self._files[1:] else ():
            if start < first.count:
                return f"{label} ({first.label}{f', sample {start}' * (first.count > 1)})"
            start -= first.count
        return label

    @property
    def lacks_states(self) -> bool:
        return bool(self._manifest.states)

    def with_states(self, passes: Sequence[Mapping[str, Array]]) -> "Samples":
        """The same samples, each with the states that `passes` have for it."""
        manifest, names = replace(self._manifest, states=()), [s.name for s in self._signatures]
        files: list[list[_Column]] = []
        pending = iter(passes)
        for columns in self._files:
            own, given = (
                list(islice(pending, columns[0].count)),
                dict(zip(names, columns, strict=True)),
            )
            files.append(
                [
                    given.get(s.name) or _in_memory(np.stack([x[s.name] for x in own]), s)
                    for s in manifest.inputs
                ]
            )
        return Samples(files, manifest)

    def join(self, passes: Sequence[Mapping[str, Array]]) -> Tensors:
        """The outputs of all passes, concatenated along axis 0, without those of the padding."""
        batch = self._manifest.batch
        in_last_pass = self.sample_count - (len(self) - 1) * batch
        joined: Tensors = {}
        for output in self._manifest.outputs:
            *whole, last = (np.atleast_1d(outputs[output.name]) for outputs in passes)
            if any(values.shape[1:] != last.shape[1:] for values in whole):
                raise Error(
                    f"output {output.name!r} varies in size along an axis other than 0, so its "
                    "samples cannot be concatenated; run one sample at a time"
                )
            if in_last_pass < batch and (output.shape[:1] == (-1,) or len(last) % batch):
                raise Error(
                    f"the rows of output {output.name!r} that come from padding a short batch "
                    f"cannot be told apart; give a multiple of {batch} samples"
                )
            values = np.concatenate([*whole, last[: len(last) * in_last_pass // batch]])
            joined[output.name] = values if output.shape or values.size != 1 else values.reshape(())
        return joined

    def _passes(self, start: int) -> Iterator[Tensors]:
        batch = self._manifest.batch
        samples = self._samples(start * batch)
        while chunk := list(islice(samples, batch)):
            chunk += chunk[-1:] * (batch - len(chunk))
            yield {
                s.name: np.stack([sample[s.name] for sample in chunk]).reshape(s.shape)
                for s in self._manifest.given_inputs
            }

    def _samples(self, start: int) -> Iterator[Tensors]:
        for columns in self._files:
            count = columns[0].count
            if start < count:
                rows = zip(*(column.read(start) for column in columns), strict=True)
                for index, row in enumerate(rows, start):
                    where = f", sample {index}" if count > 1 else ""
                    yield {
                        s.name: convert_values(values, s, column.label + where).reshape(s.shape)
                        for s, column, values in zip(self._signatures, columns, row, strict=True)
                    }
            start = max(0, start - count)


def sample_signatures(manifest: Manifest) -> list[Signature]:
    """The model's inputs for one sample, where the manifest has them for one pass."""
    return [
        replace(s, shape=(s.shape[0] // manifest.batch, *s.shape[1:])) if s.shape else s
        for s in manifest.inputs
    ]


def _given(manifest: Manifest) -> list[Signature]:
    return sample_signatures(replace(manifest, inputs=tuple(manifest.given_inputs)))


def load_samples(data: Data, manifest: Manifest, may_hold_states: bool = False) -> Samples:
    """Checks names and shapes now, and values as they are read.

    If the first file `may_hold_states` and has one, all files must have all.
    """
    if isinstance(data, Samples):
        return data
    if not manifest.inputs:
        raise Error("the model has no inputs, so it takes no data")
    files: list[list[_Column]] = []
    for item in _items(data):
        for part in sample_files(item) if isinstance(item, str | os.PathLike) else [item]:
            if may_hold_states and not files and _holds_a_state(part, manifest):
                manifest = replace(manifest, states=())
            is_file = isinstance(part, Path)
            files.append(_read_file(part, manifest) if is_file else _read_arrays(part, manifest))
    if not files:
        raise Error("the data holds no samples")
    for columns in files:
        if len({column.count for column in columns}) > 1:
            counts = ", ".join(f"{column.label} has {column.count}" for column in columns)
            raise Error(f"each input needs as many samples as the others, but {counts}")
    return Samples(files, manifest)


def _items(data: Data) -> Iterable[Item]:
    is_one = isinstance(data, str | Mapping) or hasattr(data, "__array__")
    return cast(Iterable[Item], [data] if is_one or not isinstance(data, Iterable) else data)


def _holds_a_state(part: Path | Array | Mapping[str, Array], manifest: Manifest) -> bool:
    is_npz = isinstance(part, Path) and part.suffix.lower() == ".npz"
    names = open_npz(cast(Path, part)) if is_npz else part if isinstance(part, Mapping) else ()
    return any(state.input in names for state in manifest.states)


def _read_file(path: Path, manifest: Manifest) -> list[_Column]:
    suffix, signatures, image = path.suffix.lower(), _given(manifest), manifest.image
    if suffix not in SUFFIXES:
        raise Error(f"{path}: data must be a folder, or end in one of {', '.join(SUFFIXES)}")
    if suffix == ".npz":
        arrays = open_npz(path)
        for fixed in (x for x in manifest.fixed if x.tensor.name in arrays):
            _require_unchanged(_stored(arrays[fixed.tensor.name](), fixed.tensor), fixed)
        return [_stored(arrays[n](), s) for n, s in _match_names(arrays, signatures, str(path))]
    ((_, signature),) = _match_names([""], signatures, str(path))
    if suffix == ".npy":
        return [_stored(open_npy(path), signature)]
    from .images import read_image  # Pillow is slow to import

    return [_Column(str(path), 1, lambda _: iter([read_image(path, signature, image)]))]


def _read_arrays(item: Array | Mapping[str, Array], manifest: Manifest) -> list[_Column]:
    signatures = _given(manifest)
    inputs = [s.name for s in signatures]
    arrays = dict(item) if isinstance(item, Mapping) else {inputs[0]: item}
    for fixed in (x for x in manifest.fixed if x.tensor.name in arrays):
        _require_unchanged(_in_memory(arrays.pop(fixed.tensor.name), fixed.tensor), fixed)
    for state in (state for state in manifest.states if state.input in arrays):
        raise Error(f"{state.input!r} is a state, which the model keeps; leave it out of the data")
    if unknown := [name for name in arrays if name not in inputs]:
        raise Error(f"the model has no input {unknown[0]!r}, only {', '.join(map(repr, inputs))}")
    return [_in_memory(arrays[name], s) for name, s in _match_names(arrays, signatures, "the data")]


def _require_unchanged(column: _Column, fixed: FixedInput) -> None:
    if any(
        not np.array_equal(x.astype(fixed.tensor.dtype).ravel(), fixed.array.ravel())
        for x in column.read(0)
    ):
        raise Error(
            f"{column.label}: is not what --input-value gave {fixed.tensor.name!r}; "
            "leave it out, or compile again"
        )


def _match_names(
    names: Collection[str], signatures: list[Signature], label: str
) -> list[tuple[str, Signature]]:
    """The array for each input. A lone array serves a lone input, whatever its name."""
    if len(names) == len(signatures) == 1:
        return list(zip(names, signatures, strict=True))
    if missing := [s.name for s in signatures if s.name not in names]:
        present = ", ".join(repr(name) for name in islice(names, 8) if name)
        raise Error(
            f"{label}: has no array for input {missing[0]!r}"
            + (f", only {present}" if present else "")
            + f"; give a .npz or a dict keyed by {', '.join(repr(s.name) for s in signatures)}"
        )
    return [(s.name, s) for s in signatures]


def _stored(array: StoredArray, signature: Signature) -> _Column:
    count = count_samples(array.shape, signature, array.label)
    return _Column(array.label, count, lambda start: array.read(count, start))


def _in_memory(array: Array, signature: Signature) -> _Column:
    label = f"the array for {signature.name!r}"
    try:
        array = np.asarray(array)
    except ValueError:
        raise Error(f"{label}: its rows differ in length") from None
    count = count_samples(array.shape, signature, label)
    samples = array.reshape(count, *signature.shape or (1,))
    return _Column(label, count, lambda start: iter(samples[start:]))
