"""Fuses chains of element-wise maps, so that each becomes one table or vector program."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.expressions import Primitive
from ...dialects.nn import Shape
from ...dialects.nn.rewriting import Builder, apply_rules, is_private, producer, rule
from . import bodies
from .linear import as_linear, linear_form
from .scale_on_array import suits_array

MAX_TERMS = 48
MAX_OPERANDS = 6


def _is_fusable(op: nn.KernelOp) -> bool:
    return bodies.is_plain(op) and op.tensor.quantization is None


def _is_table(op: nn.KernelOp) -> bool:
    """Whether `op` is a function of one value, which a product's write-back can look up."""
    value, *others = op.inputs
    reduces = isinstance(op.kernel, nn.Map) and op.kernel.axis is not None
    return not (others or reduces) and bool(producer(value, nn.Product)) and is_private(value)


def _repeats_work(op: nn.KernelOp, domain: Shape) -> bool:
    """Whether a map over `domain` would compute `op` again for each value it is broadcast to.

    A reduction's result, and what follows from it, are computed once for the whole axis.
    """
    step: nn.KernelOp | None = op
    for _ in range(MAX_TERMS):
        if step is None or step.tensor.shape != op.tensor.shape:
            break
        if all(a >= b for a, b in zip(bodies.domain(step), domain, strict=True)):
            return False
        step = next(filter(None, (producer(value, nn.Map) for value in step.inputs)), None)
    return True


class Group(NamedTuple):
    """Maps, from first to last, and what they come to as one."""

    ops: tuple[nn.KernelOp, ...] = ()
    operands: tuple[SSAValue, ...] = ()
    axes: frozenset[int] = frozenset()
    work: int = 0  # terms other than inputs
    domain: Shape = ()

    def with_earlier(self, op: nn.KernelOp) -> "Group":
        assert isinstance(op.kernel, nn.Map)
        operands = dict.fromkeys(x for x in (*self.operands, *op.inputs) if x is not op.result)
        own = bodies.domain(op)
        return Group(
            (op, *self.ops),
            tuple(operands),
            self.axes if op.kernel.axis is None else self.axes | {op.kernel.axis},
            self.work + sum(term.primitive is not Primitive.INPUT for term in op.kernel.body),
            tuple(map(max, own, self.domain or own)),
        )

    @property
    def fits(self) -> bool:
        count = len(self.operands)
        return len(self.axes) <= 1 and count <= MAX_OPERANDS and count + self.work <= MAX_TERMS


def _groups(root: nn.KernelOp, tables: bool) -> Iterator[Group]:
    """Ever larger groups that end in `root`, and whose other results nothing else reads."""
    group = Group().with_earlier(root)
    tried: set[nn.KernelOp] = set()
    while True:
        ready = (
            op
            for value in group.operands
            if (op := producer(value, nn.Map))
            and op not in tried
            and all(use.operation in group.ops for use in value.uses)
        )
        if not (op := next(ready, None)):
            return
        tried.add(op)
        if _is_fusable(op) and not _repeats_work(op, group.domain):
            larger = group.with_earlier(op)
            if larger.fits and (tables or larger.axes or not _is_table(op)):
                yield (group := larger)


def _is_linear(group: Group) -> bool:
    return linear_form(*bodies.join(group.ops)) is not None


def _fuse_largest(groups: Iterable[Group], build: Builder) -> SSAValue | None:
    ops = max((group.ops for group in groups), key=len, default=())
    if not ops:
        return None
    kernel, operands = bodies.join(ops)
    origin = nn.Origin.fused(op.origin for op in ops)
    return build.op(kernel, operands, ops[-1].tensor, origin) if operands else None


@rule(nn.Map)
def fuse_function(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Makes one map of the longest chain that is a function of one value."""
    groups = takewhile(lambda group: not group.axes, _groups(op, tables=True))
    functions = (group for group in groups if len(group.operands) == 1)
    return _fuse_largest(functions, build) if _is_fusable(op) else None


@rule(nn.Map)
def fuse_any(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    if not _is_fusable(op):
        return None
    groups = list(_groups(op, tables=False))
    if suits_array(op) and not any(group.axes for group in groups) and as_linear(op):
        return _fuse_largest(takewhile(_is_linear, groups), build)
    return _fuse_largest(groups, build)


@dataclass(frozen=True)
class FuseMaps(ModulePass):
    """Makes one map of several float maps, when nothing else reads the values between them.

    A fused map reduces along at most one axis, and has at most 48 terms and 6 operands. A map on
    a small tensor is not drawn into one that broadcasts it. A function of one value that directly
    follows a product stays apart, to become its table, unless it feeds a reduction. A rounding
    point always does. A linear map that `nn-scale-on-array` will take stays linear.
    """

    name = "nn-fuse-maps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, fuse_function, once=True, backwards=True)
        apply_rules(op, fuse_any, once=True, backwards=True)
