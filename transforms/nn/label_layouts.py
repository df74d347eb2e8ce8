"""Labels each tensor as NHWC or NCHW, where its axes have that meaning."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...dialects import nn
from ...dialects.nn import Layout, Tensor
from ...dialects.nn.rewriting import constant_of, nn_segments, users


def _linked(value: SSAValue, axes: str) -> Iterator[tuple[SSAValue, str]]:
    """The values whose axes follow from those of `value`, with a letter for each axis."""
    for op in (value.owner, *users(value)):
        match op:
            case nn.KernelOp(kernel=nn.Map() | nn.Lookup() | nn.Custom() | nn.Lrn()):
                yield from ((other, axes) for other in (*op.inputs, op.result))
            case nn.KernelOp(kernel=nn.Move(pieces=pieces)):
                sources, result = op.inputs, op.result
                for piece in pieces:
                    source = sources[piece.operand]
                    if source is value:
                        yield result, "".join(axes[axis] for axis in piece.axes)
                    elif result is value:
                        yield source, "".join(axes[piece.axes.index(a)] for a in range(len(axes)))
            case _:
                pass


def _meanings(segment: func.FuncOp) -> dict[SSAValue, str]:
    found: dict[SSAValue, str] = {
        image: Layout.NHWC
        for op in segment.body.ops
        if isinstance(op, nn.KernelOp) and isinstance(op.kernel, nn.Conv | nn.Pool)
        for image in (*op.inputs, op.result)
    }
    # NHWC spreads first, so that no op that might yet fuse into a convolution is called NCHW.
    for only in (Layout.NHWC, None):
        pending = list(found)
        for value in pending:
            for other, axes in _linked(value, found[value]):
                if only in (axes, None) and other not in found and constant_of(other) is None:
                    found[other] = axes
                    pending.append(other)
    return found


@dataclass(frozen=True)
class LabelLayouts(ModulePass):
    """Writes into each tensor's type what its axes mean, where that is NHWC or NCHW.

    Convolutions and pools work in NHWC. The meaning of the axes spreads from them through maps and
    moves, and ends at a reshape.
    """

    name = "nn-label-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for segment in nn_segments(op):
            meanings = _meanings(segment)
            for value in (*segment.args, *(v for step in segment.body.ops for v in step.results)):
                old, layout = Tensor.of(value), Layout.__members__.get(meanings.get(value, ""))
                if old.layout is not layout:
                    Rewriter.replace_value_with_new_type(value, replace(old, layout=layout).type)
            segment.update_function_type()
