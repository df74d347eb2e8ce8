"""Ties a calibration to the model that it was made for."""

import hashlib
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import nn
from ...dialects.arithmetic import DType
from ...dialects.expressions import Expression, Primitive, Term
from ...transforms.quantize.graph import kernel_ops


def is_digest_of(digest: str, module: ModuleOp) -> bool:
    return any(digest == model_digest(module, first_order) for first_order in (False, True))


def model_digest(module: ModuleOp, first_order: bool = False) -> str:
    """Tells models apart by their layers and weights, whatever their shapes."""
    layers: list[bytes] = []
    for op in kernel_ops(module):
        match kernel := op.kernel:
            case nn.Conv():
                digest = hashlib.sha256(np.ascontiguousarray(kernel.weights).data)
                digest.update(np.stack(kernel.parameters(len(kernel.weights), DType.F32)).data)
                layers.append(digest.digest())
            case nn.Map():
                body = _in_first_order(kernel.body) if first_order else kernel.body
                layers.append(" ".join(map(str, body)).encode())
            case nn.Move() | nn.Reshape() | nn.Constant():
                pass
            case _:
                layers.append(op.name.encode())
    return hashlib.sha256(b"".join(sorted(layers))).hexdigest()[:32]


def _in_first_order(body: Expression) -> Expression:
    """The first release listed the divisor first in 1 / (exp(x) + 1), a softmax of two classes."""
    places, pending = dict[int, int](), [len(body) - 1]
    while pending:
        term = body[pending[-1]]
        missing = [x for x in term.operands if x not in places]
        is_pair = term.primitive is Primitive.DIV and any(
            body[term.operands[1]] == Term(Primitive.ADD, (x, term.operands[0]))
            for x in body[term.operands[1]].operands
            if body[x].primitive is Primitive.EXP
        )
        if missing:
            pending.append(missing[-1 if is_pair else 0])
        else:
            places[pending.pop()] = len(places)
    return tuple(
        replace(body[k], operands=tuple(places[x] for x in body[k].operands)) for k in places
    )
