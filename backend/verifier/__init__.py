"""Proves a decoded program free of faults, races and reads of unwritten memory, under any timing.

`rules` judges each instruction alone. `ordering` works out which operations are sure to have ended
when another starts, and `sram` and `dram` hold every access against that order.
"""

from collections.abc import Iterator, Sequence

from ...dialects.npu import SRAMS, Item, Program
from ...errors import Error
from ...targets import Target
from ..execution import unrolled
from ..loadable import Loadable
from .dram import Dram
from .operations import Operation
from .ordering import Issue, run_in_some_order
from .rules import Rules
from .sram import Sram

__all__ = ["verify", "verify_program"]


def verify(loadable: Loadable) -> None:
    """Raises an `Error` that names the first fault's bundle, layer and address."""
    for program in loadable.programs:
        verify_program(program, loadable.target)


def verify_program(program: Program, target: Target) -> None:
    rules, dram = Rules(program.header, target), Dram(program.header, target)
    srams = [{memory: Sram() for memory in SRAMS} for _ in program.cores]
    streams = [_issues(core, items, rules) for core, items in enumerate(program.cores)]
    try:
        for operation in run_in_some_order(streams, target):
            own = srams[operation.core]
            for access in operation.accesses:
                own.get(access.operand.memory, dram).record(operation, access)
        dram.check_outputs()
    except Error as error:
        raise Error(f"program {program.header.name!r} does not verify: {error}") from None


def _issues(core: int, items: Sequence[Item], rules: Rules) -> Iterator[Issue]:
    for index, bundle in unrolled(items):
        slots = [Operation(core, index, slot, rules.header.layers) for slot in bundle.slots]
        rules.check_bundle(slots)
        yield Issue(index, slots, bundle.scalar)
