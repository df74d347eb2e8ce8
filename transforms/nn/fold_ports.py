"""The `nn-fold-ports` pass."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from .ports import Boundary, boundaries
from .rewriting import Builder, transposition_of, users


def _absorb_user(boundary: Boundary, index: int) -> bool:
    """Has an argument arrive as its only user would reshape or transpose it."""
    match users(boundary.arguments[index]):
        case [nn.KernelOp(kernel=nn.Reshape()) as op]:
            boundary.reshape_argument(index, op.tensor.shape, op.tensor.layout)
        case [nn.KernelOp() as op] if found := transposition_of(op.result):
            if not boundary.transpose_argument(index, found[1]):
                return False
        case _:
            return False
    Builder(PatternRewriter(op)).commit(op, boundary.arguments[index])
    boundary.segment.update_function_type()
    return True


@dataclass(frozen=True)
class FoldPorts(ModulePass):
    """Leaves to the host the reshapes and transpositions at a segment's arguments and results.

    The host permutes, splits and merges axes free of charge, so a final DepthToSpace costs nothing.
    It never slices, joins or repeats. Without a manifest, only reshapes fold.
    """

    name = "nn-fold-ports"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for boundary in boundaries(op):
            for index in range(len(boundary.arguments)):
                while _absorb_user(boundary, index):
                    pass
            for index in range(len(boundary.exit.operands)):
                while boundary.strip_result(index):
                    pass
