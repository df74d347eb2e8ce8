"""What the lowerings share: how they run, and the check that ends each."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from ..dialects import nn
from ..errors import Error


def require_lowered(root: Operation, pass_name: str, legal_dialects: tuple[str, ...]) -> None:
    """Refuses if an op under `root` is in none of `legal_dialects`, or `builtin`."""
    for op in root.walk():
        if op.dialect_name() not in ("builtin", *legal_dialects):
            nodes = op.origin.nodes if isinstance(op, nn.KernelOp) else ()
            where = f" (node {nodes[0]!r})" if nodes else ""
            raise Error(f"{pass_name} cannot lower {op.name}{where}; run the earlier passes first")


def lower_segments(module: ModuleOp, pattern: RewritePattern) -> None:
    """Applies `pattern` once to each op of the module itself, without walking their bodies."""
    for op in list(module.ops):
        pattern.match_and_rewrite(op, PatternRewriter(op))
