"""Einsum, as transpositions around one matrix product."""

from math import prod
from string import ascii_letters

from ..node import Node
from ..registry import operator
from ..values import Value, reshape, transpose
from .matrices import product_of_rows


def _subscripts(node: Node) -> list[str]:
    """A letter for each axis of each input, and then of the result."""
    equation = node.attributes["equation"].replace(" ", "")
    left, arrow, result = equation.partition("->")
    inputs = left.split(",")
    if not arrow:
        result = "..." + "".join(sorted(k for k in ascii_letters if left.count(k) == 1))
    unused = "".join(k for k in ascii_letters if k not in equation)
    ranks = [*(x.rank for x in node.inputs), len(node.shape)]
    return [
        term.replace("...", unused[: rank - len(term.replace("...", ""))][::-1])
        for term, rank in zip([*inputs, result], ranks, strict=True)
    ]


def is_matrix_product(node: Node) -> bool:
    """It must have two inputs, and take no diagonal, sum over one input's axis, or broadcast."""
    terms = _subscripts(node)
    axes = {axis for term, x in zip(terms, node.inputs, strict=False) for axis in _sized(term, x)}
    return (
        len(node.inputs) == 2
        and all(len(set(term)) == len(term) for term in terms)
        and all("".join(terms).count(letter) > 1 for letter, _ in axes)
        and len(dict(axes)) == len(axes)
    )


def _sized(term: str, x: Value) -> list[tuple[str, int]]:
    return list(zip(term, x.shape, strict=True))


@operator("Einsum", attributes="equation", rules=[is_matrix_product])
def einsum(node: Node) -> Value:
    (a, b), (left, right, result) = node.inputs, _subscripts(node)
    sizes = dict(_sized(left, a) + _sized(right, b))
    shared = [k for k in left if k in right and k in result]
    summed = [k for k in left if k not in result]
    rows, columns = [k for k in left if k not in right], [k for k in right if k not in left]

    def matrices(x: Value, term: str, own: list[str]) -> Value:
        ordered = transpose(x, [term.index(k) for k in (*shared, *own, *summed)])
        return reshape(ordered, (*(sizes[k] for k in shared), prod(sizes[k] for k in own), -1))

    order = [*shared, *rows, *columns]
    product = product_of_rows(matrices(a, left, rows), matrices(b, right, columns))
    return transpose(reshape(product, [sizes[k] for k in order]), [*map(order.index, result)])
