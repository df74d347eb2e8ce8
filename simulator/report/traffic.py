"""Gives each byte on the DRAM bus to a layer."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate, pairwise

from ...dialects.npu import Memory
from ...dialects.npu.footprint import footprint
from ...targets import Target
from ..timeline import Timeline


def apportion(total: int, weights: Mapping[int, int]) -> Counter[int]:
    """Whole shares that sum to `total`: it is their running sum that is rounded."""
    running = list(accumulate(weights.values(), initial=0))
    bounds = pairwise(total * weight // max(running[-1], 1) for weight in running)
    return Counter({key: high - low for key, (low, high) in zip(weights, bounds, strict=True)})


def traffic(timeline: Timeline, target: Target) -> Counter[int]:
    """Bytes by layer. One load may bring several layers' weights, so it goes to their readers."""
    charged = Counter[int]()
    wanted = [dict[int, int]() for _ in range(target.cores)]  # bytes that each layer reads later
    for operation in reversed(timeline.operations):
        instruction, masks = operation.instruction, wanted[operation.core]
        readers: dict[int, int] = {}
        for access in instruction.accesses(target) if instruction else ():
            if access.operand.memory is not Memory.WEIGHT:
                continue
            start, _, mask = footprint(access)
            mask <<= start
            if not access.writes:
                masks[operation.layer] = masks.get(operation.layer, 0) | mask
                continue
            for layer in [layer for layer in masks if masks[layer] & mask]:
                later = masks.pop(layer)
                readers[layer] = (later & mask).bit_count()
                if later & ~mask:
                    masks[layer] = later & ~mask
        if operation.dram_bytes:
            charged.update(apportion(operation.dram_bytes, readers or {operation.layer: 1}))
    return charged
