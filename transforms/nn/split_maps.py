"""Splits maps into the simple forms that other formats have operators for."""

from dataclasses import dataclass, replace
from math import inf, log, prod
from typing import cast

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import Array
from ...dialects.expressions import REDUCTIONS, Term, evaluate
from ...dialects.expressions import Primitive as P
from ...dialects.locations import refusal
from ...dialects.nn.rewriting import Builder, apply_rules, constant_of, rule, shape_of
from . import bodies
from .forms import PAIRWISE, Form, form_of, form_of_op
from .fuse_products import absorb
from .linear import Linear, linear_form
from .selections import Selections

MOST_STEPS = 3  # each rounds, so a function that needs more is better as one table
HIDDEN = 100  # what a mask takes from a score at least; exporters use anything up to infinity
UNSEEN = 1 / 512  # of a row's weight: half a step of an INT8 softmax

Cut = tuple[int, ...]  # positions of terms


def _pairwise(primitive: P) -> nn.Map:
    return nn.Map((Term(P.INPUT), Term(P.INPUT, value=1), Term(primitive, (0, 1))))


class _Splitter:
    """Builds each term of a map's body that is needed, from the fewest simple steps."""

    def __init__(self, op: nn.KernelOp, kernel: nn.Map, build: Builder) -> None:
        self.op, self.axis, self.build = op, kernel.axis, build
        self.body: list[Term] = []
        self.shapes: list[nn.Shape] = []
        # The earlier terms that every way from an operand passes, farthest first; None if constant.
        self.gates: list[Cut | None] = []
        self.values: dict[int, SSAValue] = {}
        spelled = Selections(kernel.body, list(map(constant_of, op.inputs)))
        self.inputs, self.top = (
            [*op.inputs, *map(self._any_constant, spelled.constants)],
            spelled.top,
        )
        for term in spelled.body:
            self.add(term)

    def add(self, term: Term) -> int:
        shape = np.broadcast_shapes(
            (1,) * len(self.op.tensor.shape), *(self.shapes[k] for k in term.operands)
        )
        ways = [(*gates, k) for k in term.operands if (gates := self.gates[k]) is not None]
        gates = tuple(k for k in ways[0] if all(k in way for way in ways)) if ways else None
        if term.primitive is P.INPUT:
            operand = self.inputs[int(term.value)]
            shape, gates = shape_of(operand), () if constant_of(operand) is None else None
        elif term.primitive in REDUCTIONS:
            shape = tuple(1 if axis == self.axis else size for axis, size in enumerate(shape))
        self.body.append(term)
        self.shapes.append(shape)
        self.gates.append(gates)
        return len(self.body) - 1

    def between(self, top: int, cut: Cut) -> tuple[nn.Map, list[SSAValue]]:
        """The map from the terms `cut` to `top`, and the constants that it reads after them."""
        terms, places, constants = list[Term](), dict[int, int](), list[SSAValue]()

        def place(k: int) -> int:
            if k not in places:
                term = self.body[k]
                if k in cut:
                    term = Term(P.INPUT, value=cut.index(k))
                elif term.primitive is P.INPUT:
                    constants.append(self.inputs[int(term.value)])
                    term = Term(P.INPUT, value=len(cut) + len(constants) - 1)
                terms.append(replace(term, operands=tuple(map(place, term.operands))))
                places[k] = len(terms) - 1
            return places[k]

        place(top)
        reduces = any(term.primitive in REDUCTIONS for term in terms)
        return nn.Map(tuple(terms), self.axis if reduces else None), constants

    def linear(self, top: int, gate: int) -> tuple[Array, Linear] | None:
        """The factor of `gate` in `top`, and the rest."""
        kernel, constants = self.between(top, (gate,))
        form = linear_form(kernel, [self.op.result, *constants])
        if not form or not np.isfinite(form.shift).all():
            return None
        scale = form.scales[self.op.result]
        return (scale, replace(form, scales={})) if np.isfinite(scale).all() else None

    def form(self, top: int, cut: Cut) -> str | None:
        kernel, constants = self.between(top, cut)
        length = 0 if self.axis is None else self.shapes[cut[0]][self.axis]
        form = None if constants else form_of(kernel, length)
        return form and form.name

    def simple_cut(self, top: int) -> Cut | None:
        """The farthest terms from which one simple step makes `top`."""
        for gate in self.gates[top] or ():
            if (name := self.form(top, (gate,))) or self.linear(top, gate):
                below = self.body[gate]
                is_shared = sum(gate in term.operands for term in self.body) > 1
                clamps_pair = name == "copy" and below.primitive in PAIRWISE and not is_shared
                is_pair = clamps_pair and self.simple_cut(gate) == below.operands
                return below.operands if is_pair and self.form(top, below.operands) else (gate,)
        term = self.body[top]
        return term.operands if term.primitive in PAIRWISE else None

    def steps(self, top: int, gate: int, room: float = MOST_STEPS) -> float:
        """How many simple ones lead from `gate` to `top`, unless they exceed `room`."""
        if top == gate:
            return 0
        cut = self.simple_cut(top) if room > 0 and gate in (self.gates[top] or ()) else None
        return 1 + sum(self.steps(k, gate, room - 1) for k in cut) if cut else inf

    def cut(self, top: int) -> Cut | None:
        """That of a simple step, or else of a function of one value."""
        cut = self.simple_cut(top)
        for gate in self.gates[top] or ():
            kernel, constants = self.between(top, (gate,))
            if not constants and kernel.axis is None:
                is_past = cut and not all(k == gate or gate in (self.gates[k] or ()) for k in cut)
                return cut if is_past or self.steps(top, gate) <= MOST_STEPS else (gate,)
        return cut

    def value(self, top: int) -> SSAValue:
        if top not in self.values:
            self.values[top] = self._build(top)
        return self.values[top]

    def _build(self, top: int) -> SSAValue:
        term, shape = self.body[top], self.shapes[top]
        if term.primitive is P.INPUT:
            operand = self.inputs[int(term.value)]
            return operand if (known := constant_of(operand)) is None else self._constant(known)
        if self.gates[top] is None:
            return self._constant(self._known(top))
        cut = self.cut(top)
        if cut and self.form(top, cut) == "softmax" and (scores := self._masked(cut[0])):
            return self._op(self.between(top, cut)[0], [scores], shape)
        if not cut and term.primitive is P.DIV:
            dividend, divisor = term.operands
            inverse = self.add(Term(P.DIV, (self.add(Term(P.CONSTANT, value=1)), divisor)))
            return self.value(self.add(Term(P.MUL, (dividend, inverse))))
        if not cut and term.primitive is P.SELECT and self.gates[term.operands[0]] is None:
            condition, *choices = term.operands
            bits = tuple(self.add(Term(P.CONSTANT, value=bit)) for bit in (1, 0))
            masks = [self.add(Term(P.SELECT, (condition, *bits[::way]))) for way in (1, -1)]
            parts = (self.add(Term(P.MUL, pair)) for pair in zip(choices, masks, strict=True))
            return self.value(self.add(Term(P.ADD, tuple(parts))))
        cut = tuple(dict.fromkeys(cut or term.operands))
        operands = list(map(self.value, cut))
        if len(cut) == 1 and not self.form(top, cut) and (linear := self.linear(top, cut[0])):
            return self._affine(operands[0], *linear, shape)
        kernel = self.between(top, cut)[0]
        return operands[0] if form_of(kernel) == Form("copy") else self._op(kernel, operands, shape)

    def _known(self, top: int) -> Array:
        kernel, constants = self.between(top, ())
        known = [value for x in constants if (value := constant_of(x)) is not None]
        return np.array(evaluate(kernel.body, known, self.axis), ndmin=len(self.shapes[top]))

    def _mask(self, top: int) -> tuple[int, Array] | None:
        """The scores that `top` is made of, and what a constant mask in effect adds to them."""
        term = self.body[top]
        varying = [k for k in term.operands if self.gates[k] is not None]
        known = [self._known(k) for k in term.operands if k not in varying]
        if len(varying) != 1 or self.shapes[varying[0]] != self.shapes[top]:
            return None
        if term.primitive is P.ADD:
            return varying[0], known[0]
        if term.primitive is P.SUB and varying[0] == term.operands[0]:
            return varying[0], -known[0]
        if term.primitive is P.SELECT and varying[0] != term.operands[0]:
            is_kept = (known[0] != 0) == (varying[0] == term.operands[1])
            if (is_kept | (known[1] <= -HIDDEN)).all():
                return varying[0], np.where(is_kept, 0, -inf)
        return None

    def _masked(self, top: int) -> SSAValue | None:
        """A softmax's masked scores, in a range that INT8 can hold.

        A row may move as a whole. So it is lifted well above zero, and the mask is a factor.
        """
        if self.axis is None or not (found := self._mask(top)):
            return None
        (scores, mask), shape = found, self.shapes[top]
        kept = mask > mask.max(self.axis, keepdims=True).astype(np.float64) - HIDDEN
        if kept.all() or not kept.any(self.axis).all():
            return None

        def pair(primitive: P, a: SSAValue, b: SSAValue) -> SSAValue:
            return self._op(_pairwise(primitive), [a, b], shape)

        x, rows = self.value(scores), (*shape[: self.axis], 1, *shape[self.axis + 1 :])
        if (bias := np.where(kept, mask - mask.max(self.axis, keepdims=True), 0)).any():
            x = pair(P.ADD, x, self._constant(bias))
        least = self._op(nn.Map((Term(P.INPUT), Term(P.REDUCE_MIN, (0,))), self.axis), [x], rows)
        depth = Linear(np.array(-log(shape[self.axis] / UNSEEN)))
        floor = self._affine(least, np.array(1.0), depth, rows)
        return pair(P.MUL, pair(P.SUB, x, floor), self._constant(kept))

    def _op(self, kernel: nn.Kernel, operands: list[SSAValue], shape: nn.Shape) -> SSAValue:
        origin = replace(self.op.origin, tensor="")
        return self.build.op(kernel, operands, nn.Tensor(shape), origin)

    def _constant(self, values: Array) -> SSAValue:
        if not np.isfinite(values).all():
            cause = "its constant is not finite, as that of a mask or a Where, and so has no INT8"
            raise refusal(self.op, f"{cause}; end the model before it with --outputs")
        return self._any_constant(values)

    def _any_constant(self, values: Array) -> SSAValue:
        values = np.array(values, np.float32, order="C", ndmin=len(self.op.tensor.shape))
        return self._op(nn.Constant(values), [], values.shape)

    def _affine(self, x: SSAValue, scale: Array, rest: Linear, shape: nn.Shape) -> SSAValue:
        """By weights if they can hold it, since INT8 constants have one scale for all channels."""
        channels = (1, *shape)[-1]
        identity = nn.Conv(weights=np.ones((channels, 1, 1, 1), np.float32), groups=channels)
        if shape and shape_of(x) == shape:
            image = shape if len(shape) == 4 else (1, 1, prod(shape[:-1]), channels)
            if conv := absorb(identity, x, replace(rest, scales={x: scale})):
                result = self._op(conv, [self.build.reshape(x, image)], image)
                return self.build.reshape(result, shape)
        steps = [(P.MUL, scale)] * bool((scale != 1).any() or not rest.shift.any())
        steps += [(P.ADD, rest.shift)] * bool(rest.shift.any())
        for index, (primitive, values) in enumerate(steps, 1):
            body = list(_pairwise(primitive).body)
            for limiter, limit in zip((P.MAX, P.MIN), rest.clamp, strict=True):
                if index == len(steps) and abs(limit) < inf:
                    last = len(body) - 1
                    body += [Term(P.CONSTANT, value=limit), Term(limiter, (last, last + 1))]
            size = np.broadcast_shapes(shape_of(x), values.shape)
            x = self._op(nn.Map(tuple(body)), [x, self._constant(values)], size)
        if shape_of(x) == shape:
            return x
        return self._op(nn.moves.broadcast(shape_of(x), shape), [x], shape)


@rule(nn.Map)
def split(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
    has_constants = any(constant_of(value) is not None for value in op.inputs)
    if not bodies.is_plain(op) or (form_of_op(op) and not has_constants):
        return None
    splitter = _Splitter(op, kernel, build)
    result = splitter.value(splitter.top)
    build.erase_unused([cast(nn.KernelOp, x.owner) for x in splitter.inputs[len(op.inputs) :]])
    return result


@dataclass(frozen=True)
class SplitMaps(ModulePass):
    """For a back end without `expressions`, splits each float map into simple ones.

    Those are a softmax; a sum, mean, maximum or minimum along an axis; one operation on two
    tensors, with a clamp; and a function of one value. A scale and shift for each channel become a
    depthwise convolution. A function is split further only if up to three well-known ones make it,
    as in `x * sigmoid(x)`. So calibration sees every tensor that will be rounded. A softmax's
    constant mask becomes a factor of 0 or 1, since its own values would ruin the scores' scale.
    A pre-quantized model keeps its maps, since it has no scales for more tensors.
    """

    name = "nn-split-maps"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        is_given = op.attributes.get("nn.source_precision") == StringAttr("quantized")
        if not (nn.constraints_of(op).expressions or is_given):
            apply_rules(op, split, once=True)
