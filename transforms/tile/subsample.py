"""Takes the stride out of pointwise convolutions on large tensors."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from ...dialects import nn
from ...dialects.module import target_of
from ...dialects.nn.rewriting import Builder, apply_rules
from ...dialects.windows import Window
from ...targets import Target


@dataclass
class Subsample(RewritePattern):
    target: Target

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: nn.ConvOp, rewriter: PatternRewriter) -> None:
        conv = op.kernel
        if conv.window == Window():
            return
        source, window, shape = op.inputs[0], conv.window, op.tensor.shape
        x = nn.Tensor.of(source)
        if (
            (window.kernel, window.pad) != ((1, 1), (0, 0))
            or any(window.extent(axis, shape[axis + 1]) > x.shape[axis + 1] for axis in (0, 1))
            or 2 * x.size * x.dtype.bytes < self.target.sram.activation_bytes
        ):
            return
        picked = replace(x, shape=(*shape[:3], x.shape[3]))
        steps = zip(picked.shape, (1, *window.stride, 1), strict=True)
        runs = tuple((nn.Run(0, count, step=step),) for count, step in steps)
        move = nn.build(
            nn.Move((nn.Piece(0, (0, 1, 2, 3), runs),)),
            [source],
            picked,
            nn.Origin(op.origin.nodes),
        )
        producer = source.owner
        rewriter.insert(
            move,
            InsertPoint.after(producer)
            if isinstance(producer, nn.KernelOp)
            else InsertPoint.before(op),
        )
        plain = replace(conv, window=Window())
        Builder(rewriter).assign(op, plain, [move.result, *op.inputs[1:]])


@dataclass(frozen=True)
class SubsamplePass(ModulePass):
    """Splits a strided 1 x 1 convolution into a move that picks its pixels, and a plain one.

    The move stands right after the op that makes its input, where it can join that op's group. So
    only the pixels that are used wait in memory for the convolution, which is a residual
    network's shortcut and runs much later. Tensors that fit SRAM with ease are left alone.
    """

    name = "nn-subsample"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_rules(op, Subsample(target_of(op)), once=True)
