"""Lets each value that enters or leaves a scan be made where it must lie."""

from dataclasses import dataclass
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.nn.rewriting import Builder, nn_segments, shape_of, users
from ...dialects.nn.scans import EXITS, ScanInOp, ScanNextOp, ScanOutOp, gather, scans_of


def _copy_operand(op: Operation, index: int, before: Operation | None = None) -> None:
    """By default, the copy follows what it copies."""
    value, build = op.operands[index], Builder(PatternRewriter(before or op))
    if isinstance(value.owner, Operation) and not before:
        build.rewriter.insertion_point = InsertPoint.after(value.owner)
    nodes = value.owner.origin.nodes if isinstance(value.owner, nn.KernelOp) else ()
    copy = nn.moves.select(shape_of(value), {})
    op.operands[index] = build.op(copy, [value], nn.Tensor.of(value), nn.Origin(nodes))


def _give_homes(block: Block) -> None:
    scans, housed = scans_of(block), set[SSAValue](list(block.ops)[-1].operands)
    for op in sorted(block.ops, key=lambda op: isinstance(op, ScanOutOp)):
        for index, value in enumerate(op.operands):
            maker = value.owner
            if isinstance(op, ScanInOp | func.ReturnOp):
                is_part = any(isinstance(x, nn.StackOp) and x.channels for x in users(value))
                fits = not (is_part or isinstance(maker, ScanNextOp))
            elif isinstance(op, nn.ScanningOp) and (index or not isinstance(op, ScanNextOp)):
                fits = (
                    isinstance(maker, nn.KernelOp)
                    and not isinstance(maker, nn.ConstantOp | nn.ReshapeOp | nn.ScanningOp)
                    and (maker in scans) == isinstance(op, EXITS)
                    and (
                        value.has_one_use() or (isinstance(op, ScanNextOp) and value not in housed)
                    )
                )
                housed.add(value)
            else:
                continue
            if not fits:
                _copy_operand(op, index)
    for op in (op for op in block.ops if isinstance(op, ScanNextOp)):
        writer = cast(Operation, op.value.owner)
        if not all(x is op or x.is_before_in_block(writer) for x in users(op.carried)):
            _copy_operand(op, 1, op)


@dataclass(frozen=True)
class HouseScansPass(ModulePass):
    """Copies each value that its layer cannot write straight to its home in a scan.

    The home is a state's buffer, or a step of a sequence. The layer must be on the right side of
    the scan's edge, and its result can have only one home. A state is written after its last
    reader. A step that other layers read is copied too, so that they need not wait for DRAM.
    """

    name = "nn-house-scans"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            if gather(segment.body.block)[1:]:
                _give_homes(segment.body.block)
