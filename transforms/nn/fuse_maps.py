"""The `nn-fuse-maps` pass."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from . import bodies
from .rewriting import Builder, apply_rules, is_private, kernel_of, producer, rule, users

MAX_TERMS = 48
MAX_OPERANDS = 6


def _axis(op: nn.KernelOp) -> int | None:
    return op.kernel.axis if isinstance(op.kernel, nn.Map) else None


def _is_fusable(op: nn.KernelOp) -> bool:
    return bodies.is_plain(op) and op.tensor.quantization is None


def _is_table(op: nn.KernelOp) -> bool:
    """Whether `op` is a function of one value, which a product's write-back can look up."""
    value, *others = op.inputs
    return (
        not others
        and _axis(op) is None
        and bool(kernel_of(value, nn.Product))
        and is_private(value)
    )


def _repeats_work(op: nn.KernelOp, group: list[nn.KernelOp]) -> bool:
    """Whether `group` would compute `op` over and over, once for each value it is broadcast to.

    A reduction's result, and what follows from it, are computed once for the whole axis.
    """
    shape = tuple(map(max, zip(*map(bodies.domain, group), strict=True)))
    step: nn.KernelOp | None = op
    for _ in range(MAX_TERMS):
        if step is None or step.tensor.shape != op.tensor.shape:
            break
        if all(a >= b for a, b in zip(bodies.domain(step), shape, strict=True)):
            return False
        step = next(filter(None, (producer(value, nn.Map) for value in step.inputs)), None)
    return True


def _groups(root: nn.KernelOp, tables: bool) -> Iterator[tuple[list[nn.KernelOp], int]]:
    """Ever larger sets of maps that only `root` depends on, each listed from first to last.

    With each comes the number of operands that it has as one map.
    """
    group: list[nn.KernelOp] = [root]
    operands = list(root.inputs)
    refused: set[nn.KernelOp] = set()
    while True:
        ready = (
            op
            for value in operands
            if (op := producer(value, nn.Map))
            and op not in refused
            and all(user in group for user in users(value))
        )
        if not (op := next(ready, None)):
            return
        refused.add(op)
        axes = {_axis(member) for member in (op, *group)} - {None}
        if not _is_fusable(op) or len(axes) > 1 or _repeats_work(op, group):
            continue
        if _is_table(op) and not tables:
            continue
        kernel, wider = bodies.join([op, *group])
        if len(kernel.body) <= MAX_TERMS and 0 < len(wider) <= MAX_OPERANDS:
            group, operands = [op, *group], wider
            yield group, len(operands)


def _fused(group: list[nn.KernelOp], build: Builder) -> SSAValue:
    origin = nn.Origin.fused(op.origin for op in group)
    return build.op(*bodies.join(group), group[-1].tensor, origin)


@rule(nn.Map)
def fuse_function(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    """Makes one map of the longest chain that is a function of one value."""
    best: list[nn.KernelOp] = []
    for group, operands in _groups(op, tables=True) if _is_fusable(op) else ():
        if any(_axis(member) is not None for member in group):
            break
        best = group if operands == 1 else best
    return _fused(best, build) if best else None


@rule(nn.Map)
def fuse_group(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    groups = [group for group, _ in _groups(op, tables=False)] if _is_fusable(op) else []
    return _fused(groups[-1], build) if groups else None


@dataclass(frozen=True)
class FuseMaps(ModulePass):
    """Makes one map of several float maps, when nothing else reads the values between them.

    A fused map reduces along at most one axis, and has at most 48 terms and 6 operands. A map on
    a small tensor is not drawn into one that broadcasts it. A function of one value that directly
    follows a product stays apart, to become its table, and so does a rounding point.
    """

    name = "nn-fuse-maps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, fuse_function, once=True, backwards=True)
        apply_rules(op, fuse_group, once=True, backwards=True)
