"""Follows the results of ArgMax, TopK and their kind, which stay on the host even as floats.

FP16 holds whole numbers only up to 2,048, and a detector has more boxes than that.
"""

from collections.abc import Mapping, Set

from .node import Node
from .values import Value

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")  # to these, an index is just a feature


def computes_with(indices: Set[str], node: Node) -> bool:
    """Whether `node` turns some of `indices` into floats, or reads such floats."""
    return node.op_type not in _LAYERS and any(
        name in indices and (value.is_float or node.op_type == "Cast")
        for name, value in node.reads.items()
    )


def indices_among(outputs: Mapping[str, Value], node: Node, indices: Set[str]) -> set[str]:
    """The `outputs` of a node on the host that hold indices, given the earlier `indices`."""
    if computes_with(indices, node):
        return {name for name, value in outputs.items() if value.dtype.kind != "b"}
    searches = node.op_type in ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")
    if searches or not indices.isdisjoint(node.reads):
        return {name for name, value in outputs.items() if value.dtype.kind == "i"}
    return set()
