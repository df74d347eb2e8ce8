"""Gives each byte on the DRAM bus to a layer, and says what it was."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import accumulate, pairwise

import numpy as np

from ...dialects.npu import DRAM, Access, Engine, Memory
from ...dialects.npu.footprint import footprint
from ...progress import track_long
from ...targets import Target
from ..timeline import Timeline


class Flow(StrEnum):
    WEIGHTS = "weights"
    RELOADED = "weights, again"
    PORTS = "inputs, outputs and constants"
    REREAD = "inputs, outputs and constants, again"
    SPILLED = "inner results, written"
    READ_BACK = "inner results, read back"
    OPERANDS = "inner results, read as weights"
    CODE = "code"


def apportion(total: int, weights: Mapping[int, int]) -> Counter[int]:
    """Whole shares that sum to `total`: it is their running sum that is rounded."""
    running = list(accumulate(weights.values(), initial=0))
    bounds = pairwise(total * weight // max(running[-1], 1) for weight in running)
    return Counter({key: high - low for key, (low, high) in zip(weights, bounds, strict=True)})


def _new_beats(access: Access, seen: bytearray, beat: int) -> int:
    """Marks the beats of a transfer in `seen`. Each run starts a beat, so first bytes tell."""
    start, stop, mask = footprint(access)
    bits = np.frombuffer(mask.to_bytes((stop - start + 7) // 8, "little"), np.uint8)
    touched, first = np.unpackbits(bits, bitorder="little")[::beat], start // beat
    seen.extend(bytes(max(0, first + len(touched) - len(seen))))
    marks = np.frombuffer(seen, np.uint8, len(touched), first)
    new = np.count_nonzero(touched > marks)
    marks |= touched
    return int(new)


def _flows(timeline: Timeline, target: Target) -> Iterator[dict[Flow, int]]:
    """The bytes of each operation."""
    beat, seen = target.dram.beat_bytes, defaultdict[Memory, bytearray](bytearray)
    for operation in timeline.tracked("Sorting traffic"):
        instruction, size = operation.instruction, operation.dram_bytes
        accesses = instruction.accesses(target) if instruction and size else ()
        if not (access := next((x for x in accesses if x.operand.memory in DRAM), None)):
            yield {Flow.CODE: size} if size else {}
        elif (memory := access.operand.memory) is Memory.ARENA:
            read = Flow.OPERANDS if operation.engine is Engine.LOAD_WEIGHT else Flow.READ_BACK
            yield {Flow.SPILLED if access.writes else read: size}
        else:
            new = min(size, beat * _new_beats(access, seen[memory], beat))
            is_weights = memory is Memory.CONSTANTS and operation.engine is Engine.LOAD_WEIGHT
            kinds = (Flow.WEIGHTS, Flow.RELOADED) if is_weights else (Flow.PORTS, Flow.REREAD)
            yield dict(zip(kinds, (new, size - new), strict=True))


def traffic(timeline: Timeline, target: Target) -> defaultdict[int, Counter[Flow]]:
    """Bytes by layer. One load may bring several layers' weights, so it goes to their readers."""
    charged = defaultdict[int, Counter[Flow]](Counter)
    wanted = [dict[int, int]() for _ in range(target.cores)]  # bytes that each layer reads later
    pairs = list(zip(timeline.operations, _flows(timeline, target), strict=True))
    for operation, flows in track_long(reversed(pairs), "Charging traffic", len(pairs)):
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
        for flow, size in flows.items():
            for layer, share in apportion(size, readers or {operation.layer: 1}).items():
                charged[layer][flow] += share
    return charged
