"""Proves a decoded program free of faults, races and reads of unwritten memory, under any timing.

`rules` judges each instruction alone. `ordering` works out which operations are sure to have ended
when another starts, and `sram` and `dram` hold every access against that order. `turns` spares
most turns of a long loop.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from ...dialects.locations import position_of
from ...dialects.module import target_of
from ...dialects.npu import (
    FINAL,
    SRAMS,
    Barrier,
    Bundle,
    Instruction,
    InstructionOp,
    Item,
    Memory,
    Program,
    Vector,
    as_bundle,
    programs,
)
from ...dialects.npu.loops import awaits_events
from ...dialects.npu.vector_check import exceeded_limit
from ...errors import Error
from ...progress import track_long
from ...targets import Target, load_target
from ..encoding import encoding_of
from ..execution import unrolled
from ..loadable import Loadable
from .dram import Dram
from .operations import Operation
from .ordering import Issue, run_in_some_order
from .rules import Rules
from .sram import Sram
from .turns import has_separate_turns, is_fence, prove_turns

__all__ = ["verify", "verify_encoding", "verify_program", "verify_unfinished"]


def verify(loadable: Loadable) -> None:
    """Raises an `Error` that names the first fault's bundle, layer and address."""
    for program in loadable.programs:
        verify_program(program, loadable.target)
        slots = (slot for core in program.cores for item in core for slot in as_bundle(item).slots)
        causes = (exceeded_limit(x, loadable.target) for x in slots if isinstance(x, Vector))
        if cause := next(filter(None, causes), None):
            warnings.warn(f"{cause}, so only the simulator runs it; compile again", stacklevel=1)


def verify_program(program: Program, target: Target) -> None:
    rules, dram = Rules(program.header, target), Dram(program.header, target)
    srams = [{memory: Sram() for memory in SRAMS} for _ in program.cores]
    streams = [_issues(n, items, rules, srams[n], dram) for n, items in enumerate(program.cores)]
    work = sum(len(as_bundle(item).slots) for items in program.cores for item in items)
    try:
        for operation in track_long(run_in_some_order(streams, target), "Verifying", work):
            own = srams[operation.core]
            for access in operation.accesses:
                own.get(access.operand.memory, dram).record(operation, access)
        dram.check_outputs()
    except Error as error:
        raise Error(f"program {program.header.name!r} does not verify: {error}") from None


def verify_encoding(module: ModuleOp) -> None:
    """Refuses a field that does not fit, at its op's place in the file."""
    encoding = encoding_of(target_of(module))
    for program in programs(module):
        layers = program.header.layers
        for core in program.cores:
            is_bundled = not awaits_events(items := core.items)
            for op, item in zip(core.body.ops, items, strict=True):
                at = op
                try:
                    for at in (part for part in op.walk() if isinstance(part, InstructionOp)):
                        if is_bundled or isinstance(item, Instruction):
                            encoding.bits(at.record, layers)
                    at = op
                    if is_bundled:
                        encoding.encode(as_bundle(item), layers)
                except Error as error:
                    raise Error(f"{position_of(at)}{error}") from None


def verify_unfinished(module: ModuleOp) -> None:
    """Checks code before passes renumber its bundles, so that faults are named as in its text.

    An instruction is checked alone while its core is yet to get its events.
    """
    target = load_target(target_of(module), {"errata.dma_drops_last_beat": 0})  # a pass mends that
    verify_encoding(module)
    for program in (op.program for op in programs(module)):
        busy = [core for core in program.cores if any(as_bundle(item).slots for item in core)]
        if busy and FINAL not in module.attributes and not any(map(awaits_events, busy)):
            verify(Loadable.from_programs(target, [program]))
            continue
        rules, layers = Rules(program.header, target), program.header.layers
        for core, items in enumerate(program.cores):
            for index, item in enumerate(items):
                if isinstance(item, Instruction):
                    rules.check_bundle([Operation(core, index, item, layers)])


def _issues(
    core: int, items: Sequence[Item], rules: Rules, srams: Mapping[Memory, Sram], dram: Dram
) -> Iterator[Issue]:
    bundles, issued = list(map(as_bundle, items)), list[Operation]()
    fenced = {0}  # how many were issued, at each moment when all engines had finished
    for index, bundle in enumerate(bundles):
        rules.check_registers(index, bundle)

    def skips(body: range, turns: int, upcoming: Iterator[Bundle]) -> bool:
        own = bundles[body.start : body.stop]
        first = len(issued) - sum(len(bundle.slots) for bundle in own)
        if first not in fenced or not has_separate_turns(own):
            return False
        following = [slot for bundle in upcoming for slot in bundle.slots]
        return prove_turns(issued[first:], following, turns, rules, srams, dram)

    layers = rules.header.layers
    for index, bundle in unrolled(bundles, skips):
        slots = [Operation(core, index, slot, layers) for slot in bundle.slots]
        rules.check_bundle(slots)
        issued += slots
        yield Issue(index, slots, bundle.scalar)
        if isinstance(bundle.scalar, Barrier):  # so that `skips` is asked only once it is passed
            yield Issue(index, (), None)
            if is_fence(bundle.scalar):
                fenced.add(len(issued))
