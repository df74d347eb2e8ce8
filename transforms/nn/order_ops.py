"""Orders ops depth-first, so that tiling finds chains to fuse."""

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.nn.rewriting import nn_segments, producer, users


def _makes_first_factor(op: object) -> bool:
    """Such a layer can fuse with its matrix product. What makes the second factor cannot."""
    if not isinstance(op, nn.ConvOp) or not (use := op.result.get_unique_use()):
        return False
    return isinstance(use.operation, nn.MatMulOp) and use.index == 0


def _with_first_factor(op: Operation) -> list[Operation]:
    first = op.operands[0].owner
    return [cast(Operation, first), op] if _makes_first_factor(first) else [op]


def _depth_first(block: Block) -> list[Operation]:
    ops = [
        op
        for op in block.ops
        if isinstance(op, nn.KernelOp) and not isinstance(op.kernel, nn.Constant)
    ]
    # Sorting by this puts first the op with the shortest way to a result, and keeps ties in order.
    urgency: dict[Operation, tuple[int, int]] = {}
    readers: dict[Operation, list[Operation]] = {}
    missing: dict[Operation, int] = dict.fromkeys(ops, 0)
    for position, op in reversed(list(enumerate(ops))):
        readers[op] = [user for user in users(op.result) if user in urgency]
        urgency[op] = (1 + max((urgency[user][0] for user in readers[op]), default=0), position)
        for user in readers[op]:
            missing[user] += 1

    ready = sorted((op for op in missing if not missing[op]), key=urgency.__getitem__, reverse=True)
    order: dict[Operation, None] = {}
    while ready:
        op = ready.pop()
        for step in () if _makes_first_factor(op) else _with_first_factor(op):
            constants = (producer(value, nn.Constant) for value in step.operands)
            order |= dict.fromkeys([*filter(None, constants), step])
        for user in sorted(readers[op], key=urgency.__getitem__, reverse=True):
            missing[user] -= 1
            if not missing[user]:
                ready.append(user)
    return [*order, *(op for op in block.ops if op not in order)]


@dataclass(frozen=True)
class OrderOps(ModulePass):
    """Orders ops for locality, since tiling fuses neighbours.

    The order is depth-first: an op follows the last of its operands as soon as it can. Where the
    graph forks, the shorter branch goes first. A constant stands just before its first use, and so
    does a dense layer that makes the first factor of a matrix product.
    """

    name = "nn-order-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            block = segment.body.block
            for step in _depth_first(block):
                step.detach()
                block.add_op(step)
