"""Packs instructions into bundles."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...backend.encoding import Encoding, encoding_of
from ...dialects.npu import SLOTS, Access, Barrier, Bundle, Header, Instruction, Item, Operand, Slot
from ...dialects.npu.footprint import ports
from ...dialects.npu.instructions import remembered
from ...dialects.npu.loops import Stretch
from ...progress import track_long
from ...targets import Target
from .cores import accesses_of, is_straight, rewrite_cores


@dataclass(frozen=True)
class BundlePass(ModulePass):
    """Packs each core's instructions, which must already have their events, into bundles.

    The order of issue is kept. An instruction joins the open bundle if its slot is free, its bits
    fit, and it needs no SRAM port that another slot holds. Otherwise it moves to a new bundle,
    which later instructions may join. A barrier takes the scalar part, and closes its bundle.

    A bundle issues only when all its queues have room. That cannot deadlock while every earlier
    wait has been given its signal, so a waiter may share a bundle with its signaller. While a
    wait is ahead of its signal, each instruction gets a bundle of its own.

    Code that already has bundles, or a loop that is not a kept one, is left alone.
    """

    name = "npu-bundle"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        rewrite_cores(op, _bundle)


class Part(NamedTuple):
    """An instruction or a barrier, with the bits that it adds to a bundle, and its ports."""

    item: Instruction | Barrier
    bits: int
    ports: int


def _bundle(stretch: Stretch, header: Header, target: Target) -> Iterable[Item] | None:
    if not is_straight(items := stretch.items):
        return None
    encoding, tracked = encoding_of(target), track_long(items, "Bundling", len(items))
    held_ports = ports_on(target)
    parts = [Part(x, encoding.bits(x, header.layers), held_ports(x)) for x in tracked]
    groups = [[part] for part in parts] if has_early_wait(items) else [parts]
    return [bundle for group in groups for bundle in pack(group, encoding)]


@lru_cache(maxsize=8)
def ports_on(target: Target) -> Callable[[Instruction | Barrier], int]:
    """An operand that a register moves may come to lie anywhere in its window."""

    def held_ports(part: Instruction | Barrier) -> int:
        return ports(map(_anywhere, accesses_of(part, target)), target)

    return remembered(held_ports)


def _anywhere(access: Access) -> Access:
    memory, _, _, window, register = access.operand
    if register and window:
        return Access(Operand(memory, window[0]), window[1:], access.writes)
    return access


def has_early_wait(parts: Iterable[Instruction | Barrier]) -> bool:
    """Whether a wait is issued before the signal that it takes."""
    counters = defaultdict[int, int](int)
    for part in parts:
        if isinstance(part, Instruction):
            for event in part.wait:
                if not counters[event]:
                    return True
                counters[event] -= 1
            for event in part.signal:
                counters[event] += 1
    return False


def pack(parts: Iterable[Part], encoding: Encoding) -> Iterator[Bundle]:
    """Bundles of neighbouring parts. Sharing one never costs an extension."""

    def fit(bits: int, more_bits: int) -> bool:
        return encoding.length(bits + more_bits) == encoding.length(max(bits, more_bits))

    slots: dict[Slot | None, Instruction] = {}
    bits = held = 0
    for item, more_bits, needed in parts:
        slot = SLOTS[item.engine] if isinstance(item, Instruction) else None
        if slots and (slot in slots or held & needed or not fit(bits, more_bits)):
            yield Bundle(tuple(slots.values()))
            slots, bits, held = {}, 0, 0
        if isinstance(item, Barrier):
            yield Bundle(tuple(slots.values()), item)
            slots, bits, held = {}, 0, 0
        else:
            slots[slot] = item
            bits, held = bits + more_bits, held | needed
    if slots:
        yield Bundle(tuple(slots.values()))
