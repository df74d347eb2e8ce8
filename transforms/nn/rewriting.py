"""What the `nn` patterns share: ways to look at values, and a builder that keeps origins right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import (
    GreedyRewritePatternApplier,
    PatternRewriter,
    PatternRewriteWalker,
    RewritePattern,
)

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.module import segments
from ...dialects.nn import Layout, Origin, Shape, Tensor, moves
from . import parts
from .parts import Axes, Part

K = TypeVar("K", bound=nn.Kernel)

REARRANGING = (nn.Move, nn.Reshape)


def producer(value: SSAValue, *kinds: type[nn.Kernel]) -> nn.KernelOp | None:
    """The op that makes `value`, if its kernel is of one of `kinds`."""
    op = value.owner
    return op if isinstance(op, nn.KernelOp) and isinstance(op.kernel, kinds) else None


def kernel_of(value: SSAValue, kind: type[K]) -> K | None:
    op = value.owner
    return kernel if isinstance(op, nn.KernelOp) and isinstance(kernel := op.kernel, kind) else None


def constant_of(value: SSAValue) -> Array | None:
    kernel = kernel_of(value, nn.Constant)
    return kernel.value if kernel else None


def shape_of(value: SSAValue) -> Shape:
    return Tensor.of(value).shape


def users(value: SSAValue) -> list[Operation]:
    """Each op that reads `value`, once; `func.return` counts."""
    return list(dict.fromkeys(use.operation for use in value.uses))


def is_private(value: SSAValue) -> bool:
    """Whether `value` may vanish into its user: it has only one, and is no rounding point."""
    return len(users(value)) == 1 and Tensor.of(value).quantization is None


def transposition_of(value: SSAValue) -> tuple[SSAValue, Axes] | None:
    """The operand and axes of the move that makes `value`, if it only permutes axes."""
    if not (move := kernel_of(value, nn.Move)) or len(move.pieces) != 1:
        return None
    (piece,), source = move.pieces, cast(Operation, value.owner).operands[0]
    stored = shape_of(source)
    shape = tuple(stored[axis] for axis in piece.axes)
    is_whole = shape == shape_of(value) and piece.runs == tuple(map(moves.whole, shape))
    return (source, piece.axes) if is_whole else None


def reshape_source(value: SSAValue) -> SSAValue:
    """`value`, or what it is a reshape of."""
    while op := producer(value, nn.Reshape):
        value = op.inputs[0]
    return value


def annotate(op: nn.KernelOp, nodes: Sequence[str], tensor: str = "") -> None:
    """Adds `nodes` to the origin of `op`, and names its tensor if it has no name."""
    old = op.origin
    new = Origin(tuple(dict.fromkeys([*old.nodes, *nodes])), old.tensor or tensor, old.macs)
    if new != old:
        op.source = nn.OriginAttr(new)


class Builder:
    """Adds ops at a rewriter's insertion point, folding rearrangements as it goes."""

    def __init__(self, rewriter: PatternRewriter) -> None:
        self.rewriter = rewriter
        self.made: list[nn.KernelOp] = []

    def op(
        self,
        kernel: nn.Kernel,
        inputs: Sequence[SSAValue],
        result: Tensor,
        origin: Origin = Origin(),
    ) -> SSAValue:
        self.made.append(self.rewriter.insert(nn.build(kernel, inputs, result, origin)))
        return self.made[-1].result

    def constant(self, value: Array, like: SSAValue) -> SSAValue:
        result = Tensor.of(like).with_shape(value.shape)
        return self.op(nn.Constant(np.array(value, order="C")), [], result)

    def reshape(self, value: SSAValue, shape: Shape) -> SSAValue:
        tensor, source = Tensor.of(value), reshape_source(value)
        if shape_of(source) == shape:
            return source
        if tensor.shape == shape:
            return value
        if (known := constant_of(source)) is not None:
            return self.constant(known.reshape(shape), value)
        return self.op(nn.Reshape(), [source], tensor.with_shape(shape))

    def transpose(self, value: SSAValue, axes: Axes) -> SSAValue:
        if earlier := transposition_of(value):
            value, axes = earlier[0], tuple(earlier[1][axis] for axis in axes)
        if axes == tuple(range(len(axes))):
            return value
        if (known := constant_of(value)) is not None:
            return self.constant(known.transpose(axes), value)
        tensor = Tensor.of(value)
        shape = tuple(tensor.shape[axis] for axis in axes)
        result = tensor.with_shape(shape)
        return self.op(moves.transpose(tensor.shape, axes), [value], result)

    def move(
        self, found: Sequence[Part], result: Tensor, fill: float = 0.0, origin: Origin = Origin()
    ) -> SSAValue:
        """The simplest op that puts `found` together, or none if they are one whole tensor."""
        found = parts.merged(found)
        if not found:
            return self.op(nn.Constant(np.full(result.shape, fill, result.dtype.numpy)), [], result)
        if found[0].touched == () and not found[0].permutes:
            return found[0].source
        return self.op(*parts.to_move(found, fill), result, origin)

    def commit(self, op: nn.KernelOp, value: SSAValue) -> None:
        """Replaces `op` by `value`. The nodes of the ops that vanish go to a neighbour."""
        readers = users(op.result)
        owner, name = value.owner, op.origin.tensor
        self.rewriter.replace_all_uses_with(op.result, value)
        for near in (*self.made, *readers):
            if isinstance(near, nn.KernelOp) and isinstance(near.kernel, nn.Conv | nn.Pool):
                image = Tensor.of(near.inputs[0])
                if image.layout is Layout.NCHW:  # what its axes meant to its former users
                    unlabelled = replace(image, layout=None).type
                    self.rewriter.replace_value_with_new_type(near.inputs[0], unlabelled)
        named = [made for made in reversed(self.made) if made.origin.nodes]
        self.erase_unused([*self.made, op], [*named, owner, *readers])
        if isinstance(owner, nn.KernelOp):
            annotate(owner, (), name)

    def erase_unused(self, ops: Sequence[Operation], heirs: Sequence[object] = ()) -> None:
        """Erases those of `ops` that nothing reads, and what only they read.

        The first of `heirs` that computes gets their nodes, but for those that an op nearby still
        stands for, as a convolution does for the transpositions around it.
        """
        nodes: list[str] = []
        pending: list[object] = list(ops)
        nearby = list(heirs)
        while pending:
            op = pending.pop()
            if isinstance(op, nn.KernelOp) and op.parent and not op.result.uses:
                nodes[:0] = op.origin.nodes
                pending += [value.owner for value in op.inputs]
                self.rewriter.erase(op)
            else:
                nearby.append(op)
        alive = [op for op in nearby if isinstance(op, nn.KernelOp) and op.parent and op.inputs]
        claimed = {node for op in alive for node in op.origin.nodes}
        if alive and alive[0] in heirs:
            annotate(alive[0], [node for node in nodes if node not in claimed])


Rewrite = Callable[[nn.KernelOp, K, Builder], SSAValue | None]


@dataclass(frozen=True)
class Rule(RewritePattern, Generic[K]):
    """A pattern on one kind of kernel. `rewrite` builds the op's replacement, or declines."""

    kind: type[K]
    rewrite: Rewrite[K]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if isinstance(op, nn.KernelOp) and isinstance(op.kernel, self.kind):
            builder = Builder(rewriter)
            if (value := self.rewrite(op, op.kernel, builder)) is not None:
                builder.commit(op, value)


def rule(kind: type[K]) -> Callable[[Rewrite[K]], Rule[K]]:
    return lambda rewrite: Rule(kind, rewrite)


def apply_rules(
    module: ModuleOp, *rules: RewritePattern, once: bool = False, backwards: bool = False
) -> None:
    """Applies the first rule that matches to each op, until none does or, with `once`, once."""
    pattern = GreedyRewritePatternApplier(list(rules), dce_enabled=False)
    walker = PatternRewriteWalker(pattern, apply_recursively=not once, walk_reverse=backwards)
    for segment in nn_segments(module):
        if walker.rewrite_region(segment.body):
            segment.update_function_type()


def nn_segments(module: ModuleOp) -> list[func.FuncOp]:
    """The segments that have not been lowered any further."""
    return [
        segment
        for segment in segments(module)
        if segment.body.blocks
        and all(isinstance(op, nn.KernelOp | func.ReturnOp) for op in segment.body.block.ops)
    ]
