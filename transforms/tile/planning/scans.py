"""What scans add to a segment's graph: where groups must end, and which homes lie in SRAM.

A turn overwrites a state, so all its values share one *home*. So do a sequence and its steps.
Homes are chosen before the search: the smallest, which are the states, go to SRAM first.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from xdsl.ir import Operation, SSAValue

from ....dialects.nn.scans import Phase, ScanInOp, ScanNextOp, ScanOutOp
from ....dialects.tile.boxes import extent_of
from ....dialects.tile.buffers import Buffer, Space
from ....targets import Target
from ....targets.cost import round_up, window_unit
from .graph import Graph, Home

# Of activation SRAM, that homes may take from the line buffers. A step waits for its state, but
# the transfers of a sequence overlap the work.
STATES_SHARE, SEQUENCES_SHARE = 3 / 4, 1 / 8


def _members(op: Operation) -> Sequence[SSAValue]:
    """The values that an entry or exit keeps in one home. The first is the whole."""
    match op:
        case ScanInOp():
            return op.sequence, op.result
        case ScanOutOp():
            return op.result, *op.steps
        case ScanNextOp():
            return op.result, *op.operands, *cast(Operation, op.carried.owner).operands
        case _:
            return ()


def with_scans(graph: Graph, phases: Sequence[Phase], numbers: Mapping[SSAValue, int]) -> Graph:
    """All homes are in DRAM. `numbers` are those of the tensors."""
    count, scans, waits = len(graph.layers), list[range](), dict[int, int]()
    members, spans = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    for ops, _ in (phase for phase in phases if phase.times):
        layers = [n for op in ops if (n := numbers[op.results[0]]) < count]
        scans += [range(layers[0], layers[-1] + 1)] if layers else []
        waits |= {n: n - 1 for n in (*layers[:1], *(n + 1 for n in layers[-1:]))}
        for op in ops:
            if tensors := [numbers[value] for value in _members(op)]:
                members[tensors[0]] += tensors
                spans[tensors[0]] += layers
            if isinstance(op, ScanNextOp):
                readers = [layer for layer, _ in graph.readers[numbers[op.carried]]]
                writer = numbers[op.value]
                waits[writer] = max([waits.get(writer, -1), *readers])
    homes: list[Home] = []
    for whole, tensors in members.items():
        used = [*spans[whole], *(t for t in tensors if t < count)]
        used += (layer for tensor in tensors for layer, _ in graph.readers[tensor])
        homes.append(Home(whole, frozenset(tensors), min(used, default=0), max(used, default=0)))
    return replace(graph, scans=tuple(scans), waits=waits, homes=tuple(homes))


def on_chip(graph: Graph, target: Target) -> Graph:
    """The same, with the homes in SRAM that fit there, or that are pinned to it."""
    taken, chosen = [0] * len(graph.layers), list[Home]()
    for home in sorted(graph.homes, key=lambda home: graph.tensors[home.whole].size):
        whole, layers = graph.tensors[home.whole], range(home.first, home.last + 1)
        size = Buffer(Space.ACT, extent_of(whole), whole.dtype).size(target)
        size = round_up(size, window_unit(target))
        pins = [graph.pins[tensor] for tensor in home.tensors if tensor < len(graph.layers)]
        share = SEQUENCES_SHARE if whole.shape[1] > 1 else STATES_SHARE
        fits = max(taken[layer] for layer in layers) + size <= share * target.sram.activation_bytes
        is_wanted = any(pin.resident for pin in pins) or (fits and not any(p.band for p in pins))
        if pins and is_wanted and home.tensors.isdisjoint(graph.bound_to_dram):
            chosen.append(home)
            for layer in layers:
                taken[layer] += size
    return replace(graph, on_chip=tuple(chosen))
