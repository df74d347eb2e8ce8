"""Spells a map's body in float32 operators, with one for each function that ONNX has a name for."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ...dialects import nn
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term
from ..nn.bodies import live
from ..nn.forms import Form, form_of
from .graph import FLOAT, Graph, Grid, Tensor

P = Primitive
BOOL = np.dtype(np.bool_)
FUNCTIONS = {"logistic": "Sigmoid", "hard_swish": "HardSwish", "elu": "Elu", "tanh": "Tanh"}
LEAST_PROBED = 1e-4  # a smaller constant, such as an epsilon, changes a function too little to see
LONGEST_FORM = 12  # terms


def compute(
    graph: Graph, body: Expression, inputs: Sequence[Tensor], axis: int, grid: Grid | None
) -> Tensor:
    """Of real values. The result will be rounded to any `grid`."""

    @cache
    def value(position: int) -> Tensor:
        term = body[position]
        if term.primitive is P.INPUT:
            return inputs[int(term.value)]
        if term.primitive is P.CONSTANT:
            return graph.constant(np.array(term.value, FLOAT))
        ending = grid if position == len(body) - 1 else None
        for start, function in _functions_ending_at(body, position):
            x = value(start)
            form = form_of(nn.Map(function), x.shape[axis] if x.shape else 1)
            if form and (y := _named(graph, form, x, axis, ending)):
                return y
        return _primitive(graph, term.primitive, list(map(value, term.operands)), axis)

    return value(len(body) - 1)


def _functions_ending_at(body: Expression, end: int) -> list[tuple[int, Expression]]:
    """Each earlier term that the one at `end` depends on alone, and how. The longest is first."""
    found: list[tuple[int, Expression]] = []
    for start in range(end):
        if body[start].primitive is P.CONSTANT:
            continue
        others = [replace(t, value=1) if t.primitive is P.INPUT else t for t in body]
        function = live((*others[:start], Term(P.INPUT), *others[start + 1 :]), end)
        inputs = {t.value for t in function if t.primitive is P.INPUT}
        sizes = (abs(t.value) for t in function if t.primitive is P.CONSTANT and t.value)
        if (
            inputs == {0}
            and len(function) <= LONGEST_FORM
            and min(sizes, default=1) >= LEAST_PROBED
        ):
            found.append((start, function))
    return found


def _named(graph: Graph, form: Form, x: Tensor, axis: int, grid: Grid | None) -> Tensor | None:
    match form.name:
        case "copy":
            return graph.clamped(x, form.clamp, grid)
        case "leaky_relu":
            return graph.add("LeakyRelu", x, alpha=form.slope)
        case "softmax":
            return graph.add("Softmax", x, axis=axis)
        case "mean":
            return _reduced(graph, "ReduceMean", x, axis)
        case name:
            return graph.add(FUNCTIONS[name], x) if name in FUNCTIONS else None


def _reduced(graph: Graph, op_type: str, x: Tensor, axis: int) -> Tensor:
    return graph.add(op_type, x, [axis], shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :]))


def _primitive(graph: Graph, primitive: Primitive, operands: list[Tensor], axis: int) -> Tensor:
    op_type = primitive.title().replace("_", "")
    if primitive in REDUCTIONS:
        return _reduced(graph, op_type, operands[0], axis)
    if primitive in (P.LESS, P.EQUAL):
        return graph.cast(graph.add(op_type, *operands, dtype=BOOL), FLOAT)
    if primitive is P.SELECT:
        return graph.add("Where", graph.cast(operands[0], BOOL), *operands[1:], dtype=FLOAT)
    return graph.add(op_type, *operands)
