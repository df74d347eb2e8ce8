"""What the passes that rewrite a whole core at once have in common."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeGuard, cast

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Attribute

from ...dialects.module import target_of
from ...dialects.npu import FINAL, Access, Barrier, Header, Instruction, Item, ProgramOp, programs
from ...dialects.npu.loops import Stretch, joined, stretches_of
from ...targets import Target

APPLIED = "npu.applied"

Straight = tuple[Instruction | Barrier, ...]
Rewrite = Callable[[Stretch, Header, Target], Iterable[Item] | None]


def is_straight(items: Sequence[Item]) -> TypeGuard[Straight]:
    """Whether the code has no bundles, loops or address arithmetic yet."""
    return all(issubclass(kind, Instruction | Barrier) for kind in set(map(type, items)))


def accesses_of(item: Item, target: Target) -> tuple[Access, ...]:
    return item.accesses(target) if isinstance(item, Instruction) else ()


def open_programs(module: ModuleOp) -> list[ProgramOp]:
    """The programs that passes may change: none, if the module is the dump of a loadable."""
    return [] if FINAL in module.attributes else programs(module)


def programs_once(module: ModuleOp, pass_name: str) -> list[ProgramOp]:
    """The open programs, for a pass that cannot tell its own work from the code.

    The module notes the pass, so that printed IR does not go through it again when it is finished.
    """
    noted, name = module.attributes.get(APPLIED), StringAttr(pass_name)
    applied = cast(ArrayAttr[Attribute], noted).data if isinstance(noted, ArrayAttr) else ()
    found = [] if name in applied else open_programs(module)
    if found:
        module.attributes[APPLIED] = ArrayAttr([*applied, name])
    return found


def rewrite_cores(
    module: ModuleOp, rewrite: Rewrite, awaits: Callable[[Sequence[Item]], bool] = bool
) -> None:
    """Replaces each stretch of each core by what `rewrite` returns, unless that is None."""
    target = target_of(module)
    for program in open_programs(module):
        for core in program.cores:
            old = stretches_of(code) if awaits(code := core.items) else None
            new = [rewrite(stretch, program.header, target) for stretch in old or ()]
            if old and any(items is not None for items in new):
                pairs = zip(old, new, strict=True)
                parts = (
                    x if items is None else x._replace(items=list(items)) for x, items in pairs
                )
                core.refill(joined(parts))
