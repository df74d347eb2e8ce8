"""What the lowerings share: a table with one pattern for each op, and the check that ends each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Generic, TypeVar

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ..dialects.locations import refusal

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])

Lower = Callable[[Any, PatternRewriter, S], None]


@dataclass
class Patterns(Generic[S]):
    """`@patterns.of(SomeOp)` enters a function of the op, a rewriter and the lowering's state.

    It replaces any earlier one for that op, and also serves ops derived from it that have none.
    """

    table: dict[type, Lower[S]] = field(default_factory=lambda: {})

    def of(self, *kinds: type[Operation]) -> Callable[[F], F]:
        def enter(lower: F) -> F:
            self.table |= dict.fromkeys(kinds, lower)
            return lower

        return enter

    def find(self, kind: type[Operation]) -> Lower[S] | None:
        return next(filter(None, map(self.table.get, kind.__mro__)), None)

    def apply(self, ops: Iterable[Operation], state: S) -> None:
        """Rewrites each of `ops` once, in their order."""
        find, rewriter = cache(self.find), None
        for op in list(ops):
            if lower := find(type(op)):
                rewriter = rewriter or PatternRewriter(op)
                rewriter.current_operation, rewriter.name_hint = op, None
                rewriter.insertion_point = InsertPoint.before(op)
                lower(op, rewriter, state)


def require_lowered(
    ops: Iterable[Operation], pass_name: str, is_legal: Callable[[Operation], bool]
) -> None:
    for op in ops:
        if not is_legal(op):
            raise refusal(
                op, f"{pass_name} has no pattern for {op.name}; run the passes before it first"
            )
