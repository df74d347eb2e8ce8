"""Lets the parts of a joined result be written straight to their places in it."""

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


def _is_end_to_end(op: nn.MoveOp) -> bool:
    shape, shapes = op.tensor.shape, [*map(shape_of, op.inputs)]
    axis = next((axis for axis, size in enumerate(shape) if size > 1), 0)
    is_join = len(shapes) > 1 and op.kernel == nn.moves.concatenate(shapes, axis)
    return is_join and op.kernel.covers(op.tensor)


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
        if not is_result or not _is_end_to_end(op):
            return
        sources = [*map(reshape_source, op.inputs)]
        for value in (op.result, *op.inputs, *sources):
            made = producer(value, nn.Kernel)
            if not made or not made.inputs or SCHEDULE in made.attributes:
                return
            if len(made.tensor.shape) != 4:
                return
        readers = (user for value in (*op.inputs, *sources) for user in users(value))
        if len(set(sources)) < len(sources) or any(
            isinstance(reader, func.ReturnOp | nn.StackOp) for reader in readers
        ):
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


@dataclass(frozen=True)
class StackResultsPass(ModulePass):
    """Turns a result that joins tensors end to end into an `nn.stack`, which copies nothing.

    Each part must lie in DRAM as its stretch of the result does, and start on a beat. A reshape
    before the join goes too if it changes no address, as when a detector's heads become rows.
    """

    name = "nn-stack-results"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, StackResult(target_of(op)), once=True)
