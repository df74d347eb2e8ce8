"""Lets a map read and write tensors whose channels have gains of their own."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.expressions import Primitive, Term
from ...dialects.nn.rewriting import constant_of
from .encoding import Encoding


def equalized(
    op: nn.KernelOp, operands: Sequence[Encoding], result: Encoding
) -> tuple[nn.Map, dict[int, Array], list[Encoding], Encoding]:
    """The map that undoes the gains of its `operands`, and applies those of its `result`.

    It comes with the constants that are new or changed, by index, and with the encodings that are
    then left to convert. Its own constants take over the result's gains if they can, as a
    normalization's scale and shift do.
    """
    kernel, forms = cast(nn.Map, op.kernel), list(map(_without_own_gains, operands))
    body: list[Term] = []
    places: list[int] = []
    changed: dict[int, Array] = {}

    def scale_last(factors: Array) -> None:
        index, last = len(forms), len(body) - 1
        changed[index] = np.array(factors, np.float32, ndmin=len(op.tensor.shape))
        body.extend([Term(Primitive.INPUT, value=index), Term(Primitive.MUL, (last, last + 1))])
        forms.append(Encoding(DType.F32))

    for term in kernel.body:
        body.append(replace(term, operands=tuple(places[k] for k in term.operands)))
        gains = operands[int(term.value)].own_gains if term.primitive is Primitive.INPUT else None
        if gains is not None:
            scale_last(1 / gains)
        places.append(len(body) - 1)
    if (gains := result.own_gains) is not None:
        takers = {k: x for k, x in factors_of(op).items() if operands[k].own_gains is None}
        if takers and takers.keys() == factors_of(op).keys():
            for index, values in takers.items():
                changed[index] = (values * gains).astype(np.float32)
                forms[index] = Encoding(DType.F32)
        else:
            scale_last(gains)
    return replace(kernel, body=tuple(body)), changed, forms, _without_own_gains(result)


def _without_own_gains(form: Encoding) -> Encoding:
    return form if form.own_gains is None else replace(form, gains=np.ones(1))


def factors_of(op: nn.KernelOp) -> dict[int, Array]:
    """Constant operands of a map, by index: scaling them all scales its result, and no more."""
    body = cast(nn.Map, op.kernel).body
    constants = {k: x for k, v in enumerate(op.inputs) if (x := constant_of(v)) is not None}
    uses = Counter(k for term in body for k in term.operands)
    reads = Counter(term.value for term in body if term.primitive is Primitive.INPUT)

    def search(place: int) -> list[int]:
        term = body[place]
        if uses[place] > 1:
            return []
        match term.primitive:
            case Primitive.INPUT if term.value in constants and reads[term.value] == 1:
                return [int(term.value)]
            case Primitive.MUL:
                return search(term.operands[1]) or search(term.operands[0])
            case Primitive.DIV:
                return search(term.operands[0])
            case Primitive.ADD | Primitive.SUB:
                left, right = map(search, term.operands)
                return left + right if left and right else []
            case _:
                return []

    return {index: constants[index] for index in search(len(body) - 1)}
