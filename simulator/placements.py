"""Puts a segment's arguments into its DRAM region, and takes its results out."""

from collections.abc import Sequence

import numpy as np

from ..dialects.arithmetic import Array
from ..dialects.npu import Access, Placement
from ..errors import Error
from .checks import check_access
from .faults import Violation
from .values.memory import Location


def pack(placements: Sequence[Placement], arrays: Sequence[Array], size: int) -> Array:
    """A region `[passes, size]` that holds arrays of `[passes, *shape]`. Padding is zero."""
    region = np.zeros((len(arrays[0]) if arrays else 1, size), np.uint8)
    for placement, array in zip(placements, arrays, strict=True):
        if array.shape[1:] != placement.shape or array.dtype != placement.dtype.numpy:
            raise Error(
                f"the program takes {placement.dtype.numpy} {list(placement.shape)} in each pass, "
                f"not {array.dtype} {list(array.shape[1:])}"
            )
        _locate(placement, size).write(region, array)
    return region


def unpack(placements: Sequence[Placement], region: Array) -> list[Array]:
    """Copies of the arrays, each `[passes, *shape]`, in a region `[passes, size]`."""
    return [
        _locate(placement, region.shape[1]).read(region).copy().view(placement.dtype.numpy)
        for placement in placements
    ]


def _locate(placement: Placement, size: int) -> Location:
    *pixels, channels = placement.shape or (0,)
    access = Access(placement.operand, (*pixels, channels * placement.dtype.bytes))
    try:
        check_access(access, {placement.operand.memory: size})
    except Violation as violation:
        raise Error(f"the tensor at {placement.operand} is misplaced: {violation}") from None
    return Location(access)
