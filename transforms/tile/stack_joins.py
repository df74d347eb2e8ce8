"""Lets the parts of a join be stored straight to their places in DRAM."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.module import target_of
from ...dialects.nn import Shape, Tensor
from ...dialects.nn.rewriting import (
    SCHEDULE,
    Builder,
    apply_rules,
    producer,
    reshape_source,
    shape_of,
    users,
)
from ...dialects.tile.boxes import extent_of
from ...dialects.tile.buffers import Buffer, dram_buffer, is_stretch_of
from ...targets import Target
from .split_joins import cut_join, is_wide, part_starts


def _is_end_to_end(op: nn.MoveOp) -> bool:
    shape, shapes = op.tensor.shape, [*map(shape_of, op.inputs)]
    axis = next((axis for axis, size in enumerate(shape) if size > 1), 0)
    is_join = len(shapes) > 1 and op.kernel == nn.moves.concatenate(shapes, axis)
    return is_join and op.kernel.covers(op.tensor)


def _is_free(value: SSAValue) -> bool:
    """Whether a layer makes `value`, and nothing says yet where it lies."""
    op = producer(value, nn.Kernel)
    if not op or isinstance(op, nn.ConstantOp | nn.StackOp) or SCHEDULE in op.attributes:
        return False
    is_placed = any(isinstance(x, func.ReturnOp | nn.StackOp | nn.ScanningOp) for x in users(value))
    is_placed |= isinstance(op, nn.ScanningOp) and not isinstance(op, nn.ScanOutOp)
    return len(op.tensor.shape) == 4 and not is_placed


def _shapes(part: SSAValue) -> Iterator[Shape]:
    """As it is made, then reshaped within each row, then as it is joined."""
    stored, channels = shape_of(reshape_source(part)), shape_of(part)[-1]
    yield stored
    if prod(stored[2:]) % channels == 0:
        yield (*stored[:2], prod(stored[2:]) // channels, channels)
    yield shape_of(part)


@dataclass
class StackResult(RewritePattern):
    target: Target

    def _buffer(self, tensor: Tensor) -> Buffer:
        return dram_buffer(self.target, extent_of(tensor), tensor.dtype)

    def _shape(self, op: nn.MoveOp, part: SSAValue) -> Shape | None:
        """The first in which `part` lies in DRAM as it does in the result of `op`."""
        whole, is_last = self._buffer(op.tensor), part is op.inputs[-1]
        for shape in _shapes(part):
            buffer = self._buffer(op.tensor.with_shape(shape))
            if is_stretch_of(self.target, buffer, whole, is_last):
                return shape
        return None

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MoveOp, rewriter: PatternRewriter) -> None:
        is_result = op.result.has_one_use() and isinstance(users(op.result)[0], func.ReturnOp)
        if not is_result or SCHEDULE in op.attributes or not _is_end_to_end(op):
            return
        sources = [*map(reshape_source, op.inputs)]
        if len(set(sources)) < len(sources) or not all(map(_is_free, (*op.inputs, *sources))):
            return
        shapes = [shape for part in op.inputs if (shape := self._shape(op, part))]
        if len(shapes) < len(sources):
            return
        build, parts = Builder(rewriter), list[SSAValue]()
        for source, shape in zip(sources, shapes, strict=True):
            assert isinstance(source.owner, nn.KernelOp)
            rewriter.insertion_point = InsertPoint.after(source.owner)
            if shape != shape_of(source):
                result = Tensor.of(source).with_shape(shape)
                source = build.op(nn.Reshape(), [source], result, nn.Origin(op.origin.nodes))
            parts.append(source)
        rewriter.insertion_point = InsertPoint.before(op)
        build.commit(op, build.op(nn.Stack(), parts, op.tensor, op.origin))


@dataclass
class StackChannels(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.MoveOp, rewriter: PatternRewriter) -> None:
        if not is_wide(op) or len(op.tensor.shape) != 4:
            return
        item, beat = op.tensor.dtype.bytes, self.target.dram.beat_bytes
        cuts = [start for start in part_starts(op, 3)[1:] if start * item % beat == 0]
        if not cuts or any(isinstance(x, nn.StackOp | nn.ScanningOp) for x in users(op.result)):
            return
        build, parts = Builder(rewriter), list[SSAValue]()
        for part in cut_join(op, 3, cuts, build):
            if part in parts or not _is_free(part):
                copy = nn.moves.select(shape_of(part), {})
                part = build.op(copy, [part], Tensor.of(part), nn.Origin(op.origin.nodes))
            parts.append(part)
        build.commit(op, build.op(nn.Stack(channels=True), parts, op.tensor, op.origin))


@dataclass(frozen=True)
class StackJoinsPass(ModulePass):
    """Turns a join that cannot stay on chip into an `nn.stack`, which copies nothing.

    One kind is a result that joins tensors end to end. Each must lie in DRAM as its stretch of the
    result does. A reshape before the join goes too if it changes no address, as when a detector's
    heads become rows.

    The other joins the channels of more than 16 tensors. Every part must start on a beat, so thin
    neighbours are first joined on chip.
    """

    name = "nn-stack-joins"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, StackChannels(target_of(op)), StackResult(target_of(op)), once=True)
