"""The passes that calibration runs, and how it takes some of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import overload

from ...dialects.arithmetic import Array
from ...samples import Samples, Tensors

Passes = Sequence[Mapping[str, Array]]


def spread(total: int, count: int) -> list[int]:
    """At most `count` indices below `total`: the middles of equal parts."""
    count = min(count, total)
    return [(2 * part + 1) * total // (2 * count) for part in range(count)]


@dataclass(frozen=True)
class Ranked(Sequence[Mapping[str, Array]]):
    """Indexed by rank. A loop over all goes in stored order, as a compressed file cannot seek."""

    samples: Samples
    kept: list[int]

    def only(self, ranks: Iterable[int]) -> "Ranked":
        return replace(self, kept=[self.kept[rank] for rank in ranks])

    def __len__(self) -> int:
        return len(self.kept)

    def __iter__(self) -> Iterator[Tensors]:
        kept = set(self.kept)
        return (inputs for k, inputs in enumerate(self.samples if kept else ()) if k in kept)

    @overload
    def __getitem__(self, index: int) -> Tensors: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensors]: ...
    def __getitem__(self, index: int | slice) -> Tensors | list[Tensors]:
        if isinstance(index, slice):
            return [self.samples[k] for k in self.kept[index]]
        return self.samples[self.kept[index]]
