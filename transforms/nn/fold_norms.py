"""Moves a normalization's centring into the weights before it, and its scale and shift after."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isclose
from typing import TypeGuard, cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue, Use
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter

from ...dialects import nn
from ...dialects.arithmetic import Array, DType
from ...dialects.calibration import FIRST_GRAPH
from ...dialects.expressions import REDUCTIONS, Expression, Primitive, Term
from ...dialects.nn.rewriting import (
    Builder,
    constant_of,
    nn_segments,
    shape_of,
    users,
)
from ...dialects.windows import Window
from . import bodies, parts
from .linear import UNLIMITED, per_channel


def _is_norm(op: Operation) -> TypeGuard[nn.MapOp]:
    """Or any other float map that reduces its channels."""
    return (
        isinstance(op, nn.MapOp)
        and op.kernel.axis == len(op.tensor.shape) - 1
        and bodies.is_plain(op)
    )


def _keeps_channels(op: Operation) -> bool:
    """Whether `op` only rearranges whole pixels."""
    if not isinstance(op, nn.ReshapeOp | nn.MoveOp) or op.tensor.quantization:
        return False
    shape = op.tensor.shape
    if isinstance(op, nn.ReshapeOp):
        return shape_of(op.inputs[0])[-1:] == shape[-1:]
    return parts.cover(found := parts.of(op)) and all(
        part.axes[-1] == len(shape) - 1 and len(shape) - 1 not in part.touched for part in found
    )


def _is_dense(op: Operation) -> bool:
    """A float layer on each pixel's channels. A pre-quantized one's weights must stay integers."""
    return (
        isinstance(op, nn.ConvOp)
        and op.kernel.groups == 1
        and op.kernel.multipliers is None
        and not op.tensor.quantization
        and op.kernel.write_back.rounded is None
    )


def _final_uses(value: SSAValue) -> Iterator[Use]:
    for use in value.uses:
        if isinstance(op := use.operation, nn.ReshapeOp) and _keeps_channels(op):
            yield from _final_uses(op.result)
        else:
            yield use


def _peeled(op: nn.KernelOp, body: Expression, by: Primitive) -> tuple[Expression, Array] | None:
    """If `body` ends by combining with a constant for each channel: the rest, and that constant."""
    operands = body[-1].operands if body[-1].primitive is by else ()
    for rest, leaf in zip(operands, operands[::-1], strict=True):
        is_input = body[leaf].primitive is Primitive.INPUT
        known = constant_of(op.inputs[int(body[leaf].value)]) if is_input else None
        if known is not None and (values := per_channel(known, op.tensor.shape[-1])) is not None:
            return (bodies.live(body, rest), values) if np.isfinite(values).all() else None
    return None


def _spans_channels(op: nn.KernelOp, body: Expression) -> bool:
    spans: list[bool] = []
    for term in body:
        is_wide = term.primitive is Primitive.INPUT and shape_of(op.inputs[int(term.value)])[-1] > 1
        inherits = term.primitive not in REDUCTIONS and any(spans[k] for k in term.operands)
        spans.append(is_wide or inherits)
    return spans[-1]


def _reassign(op: nn.KernelOp, kernel: nn.Kernel) -> None:
    Builder(PatternRewriter(op)).assign(op, kernel, op.inputs)


def _fold_affine(op: nn.MapOp) -> None:
    kernel, uses = op.kernel, list(_final_uses(op.result))
    if op.tensor.quantization or not all(_is_dense(use.operation) for use in uses):
        return
    convs = [(cast(nn.ConvOp, use.operation), use.index > 0) for use in uses]
    if any(conv.kernel.window != Window() for conv, is_residual in convs if not is_residual):
        return
    channels = op.tensor.shape[-1]
    body, shift = _peeled(op, kernel.body, Primitive.ADD) or (kernel.body, np.zeros(channels))
    scaled = None if any(x for _, x in convs) else _peeled(op, body, Primitive.MUL)
    body, scale = scaled or (body, None)
    if body == kernel.body or not _spans_channels(op, body):
        return
    for conv, is_residual in convs:
        old = conv.kernel
        bias, weights = old.parameters(len(old.weights), DType.F32)[0], old.weights
        if is_residual and old.write_back.residual:
            bias = bias + shift * old.write_back.residual.multiplier
        else:
            bias = bias + weights[:, 0, 0] @ shift.astype(np.float32)
            weights = weights if scale is None else weights * scale
        bias = bias.astype(np.float32) if bias.any() else None
        _reassign(conv, replace(old, weights=weights, bias=bias))
    _reassign(op, replace(kernel, body=body))


def _uncentred(op: nn.MapOp, value: SSAValue) -> Expression | None:
    """The body for a `value` whose mean is zero, if all that it reads is `value` less its mean."""
    body, count = op.kernel.body, shape_of(value)[-1]
    leaves = [k for k, t in enumerate(body) if t.primitive is Primitive.INPUT]
    own = {k for k in leaves if op.inputs[int(body[k].value)] is value}

    def is_mean(term: Term) -> bool:
        factor = {Primitive.DIV: count, Primitive.MUL: 1 / count}.get(term.primitive)
        total, by = [body[k] for k in term.operands] if factor else (term, term)
        return (
            (total.primitive, by.primitive) == (Primitive.REDUCE_SUM, Primitive.CONSTANT)
            and total.operands[0] in own
            and isclose(by.value, factor or 0, rel_tol=1e-6)
        )

    centred = {
        k: term.operands[0]
        for k, term in enumerate(body)
        if term.primitive is Primitive.SUB
        and term.operands[0] in own
        and is_mean(body[term.operands[1]])
    }
    blinded = [Term(Primitive.CONSTANT) if k in centred else term for k, term in enumerate(body)]
    if not centred or any(body[k] in bodies.live(blinded, len(body) - 1) for k in own):
        return None
    terms = [body[centred[k]] if k in centred else term for k, term in enumerate(body)]
    return bodies.live(terms, len(body) - 1)


def _addends(op: Operation) -> list[SSAValue] | None:
    """The inputs whose means over the channels make that of the result, beside its own weights'."""
    if not isinstance(op, nn.KernelOp) or isinstance(op, nn.ConstantOp):
        return None
    if isinstance(op, nn.ConvOp):
        is_linear = _is_dense(op) and op.kernel.write_back.clamp == UNLIMITED
        return list(op.inputs[1:]) if is_linear else None
    if _keeps_channels(op):
        return list(op.inputs)
    is_sum = (
        isinstance(op, nn.MapOp)
        and bodies.is_plain(op)
        and not op.tensor.quantization
        and {term.primitive for term in op.kernel.body} <= {Primitive.INPUT, Primitive.ADD}
        and all(shape_of(x)[-1:] == op.tensor.shape[-1:] for x in op.inputs)
    )
    return list(op.inputs) if is_sum else None


class _Stream:
    """Tensors that are sums of each other, such as a transformer's residual stream.

    If only centring `norms` read them, all can lose their means. `given` are those that nothing
    here makes, and that a map must centre.
    """

    def __init__(self, start: SSAValue) -> None:
        self.members, self.is_closed = [start], True
        self.norms: dict[nn.MapOp, Expression] = {}
        self.given: list[SSAValue] = []
        for value in self.members:
            addends = _addends(value.owner) if isinstance(value.owner, Operation) else None
            if addends is None:
                self.given.append(value)
            else:
                self._add(*addends)
            for user in users(value) if addends is not None else ():
                self._follow(value, user)

    def _add(self, *values: SSAValue) -> None:
        self.members += [x for x in dict.fromkeys(values) if x not in self.members]

    def _follow(self, value: SSAValue, user: Operation) -> None:
        is_factor = isinstance(user, nn.ConvOp) and user.inputs[0] is value
        if value in (_addends(user) or ()) and not is_factor:
            self._add(user.results[0])
        elif _is_norm(user) and user not in self.norms and (body := _uncentred(user, value)):
            self.norms[user] = body
        else:
            self.is_closed = False

    def centre(self) -> None:
        made = [x.owner for x in self.members if x not in self.given]
        for op in cast(list[nn.KernelOp], made):
            build, kernel = Builder(PatternRewriter(op)), op.kernel
            inputs = list(op.inputs)
            for place in range(isinstance(kernel, nn.Conv), len(inputs)):
                if inputs[place] in self.given:
                    inputs[place] = _less_mean(inputs[place], op.origin, build)
            if isinstance(kernel, nn.Conv):
                bias = None if kernel.bias is None else kernel.bias - kernel.bias.mean()
                kernel = replace(kernel, weights=kernel.weights - kernel.weights.mean(0), bias=bias)
            build.assign(op, kernel, inputs)
        for norm, body in self.norms.items():
            _reassign(norm, replace(norm.kernel, body=body))


def _less_mean(value: SSAValue, origin: nn.Origin, build: Builder) -> SSAValue:
    tensor = nn.Tensor.of(value)
    body = (
        Term(Primitive.INPUT),
        Term(Primitive.REDUCE_SUM, (0,)),
        Term(Primitive.CONSTANT, value=tensor.shape[-1]),
        Term(Primitive.DIV, (1, 2)),
        Term(Primitive.SUB, (0, 3)),
    )
    kernel = nn.Map(body, len(tensor.shape) - 1)
    return build.op(kernel, [value], nn.Tensor(tensor.shape), nn.Origin(origin.nodes))


def _centre_streams(norms: Sequence[nn.MapOp]) -> None:
    seen: set[SSAValue] = set()
    for value in [x for op in norms for x in op.inputs]:
        if value not in seen:
            stream = _Stream(value)
            seen.update(stream.members)
            computed = [x for x in stream.given if constant_of(x) is None]
            if stream.is_closed and len(stream.norms) > 2 * len(computed):
                stream.centre()


@dataclass(frozen=True)
class FoldNorms(ModulePass):
    """Leaves a float normalization over the channels as little to do as it can.

    If only layer normalizations read a residual stream, the weights that write to it get a mean of
    zero, and the normalizations no longer centre. A shift that only dense layers read goes into
    their biases, and a scale into their weights unless one of them adds it as its residual.
    """

    name = "nn-fold-norms"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if nn.constraints_of(op).expressions and not FIRST_GRAPH.get():
            norms = [x for each in nn_segments(op) for x in each.body.ops if _is_norm(x)]
            _centre_streams(norms)
            for norm in norms:
                _fold_affine(norm)
