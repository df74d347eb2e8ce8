"""Joins many tensors in steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.nn.rewriting import SCHEDULE, Builder, apply_rules, rule, shape_of
from ..nn import parts
from ..nn.parts import Part

MOST_OPERANDS = 16
FAN = 8  # so that a join and the layers that make its operands can be one group


def is_wide(op: nn.KernelOp) -> bool:
    return len(op.inputs) > MOST_OPERANDS and SCHEDULE not in op.attributes


def part_starts(op: nn.KernelOp, axis: int) -> list[int]:
    """Where the parts of a move start along `axis`; empty unless they follow one another."""
    places = (np.flatnonzero(part.takes[axis] >= 0) for part in parts.of(op))
    spans = sorted((int(at[0]), int(at[-1])) for at in places)
    return [low for low, _ in spans] if all(a[1] < b[0] for a, b in pairwise(spans)) else []


def cut_join(op: nn.KernelOp, axis: int, cuts: Sequence[int], build: Builder) -> list[SSAValue]:
    """The stretches of a move between `cuts`. Each is joined as soon as its operands are made."""
    assert isinstance(op.kernel, nn.Move) and op.parent
    positions: dict[object, int] = {each: k for k, each in enumerate(op.parent.ops)}
    stretches: list[SSAValue] = []
    for low, high in pairwise([0, *cuts, op.tensor.shape[axis]]):
        found: list[Part] = [
            replace(part, takes=(*part.takes[:axis], take, *part.takes[axis + 1 :]))
            for part in parts.of(op)
            if (take := part.takes[axis][low:high]).max() >= 0
        ]
        last = max((part.source.owner for part in found), key=lambda x: positions.get(x, -1))
        is_made = isinstance(last, Operation)
        build.rewriter.insertion_point = (
            InsertPoint.after(last) if is_made else InsertPoint.before(op)
        )
        result = op.tensor.with_shape(tuple(map(len, found[0].takes)))
        origin = nn.Origin(op.origin.nodes)
        stretches.append(parts.assemble(build, found, result, op.kernel.fill, origin))
    build.rewriter.insertion_point = InsertPoint.before(op)
    return stretches


@rule(nn.Move)
def split_join(op: nn.KernelOp, kernel: nn.Move, build: Builder) -> SSAValue | None:
    for axis in range(len(op.tensor.shape) if is_wide(op) else 0):
        if starts := part_starts(op, axis):
            joins = cut_join(op, axis, starts[FAN::FAN], build)
            outer = nn.moves.concatenate([*map(shape_of, joins)], axis)
            return build.op(outer, joins, op.tensor, op.origin)
    return None


@dataclass(frozen=True)
class SplitJoinsPass(ModulePass):
    """Turns a join of more than 16 tensors into a join of joins of 8.

    Each operand of a layer takes a buffer and transfers of its own. With many, the tiles shrink
    while the transfers for each multiply. A short join instead runs with the layers that feed it.
    """

    name = "nn-split-joins"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, split_join)
