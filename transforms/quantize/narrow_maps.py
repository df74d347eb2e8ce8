"""Chooses the cheapest body for each map that stays close enough to its float32 one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import inf

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...dialects import nn
from ...dialects.arithmetic import DType, Rescale
from ...dialects.expressions import Expression, Primitive, Term
from ...dialects.nn.rewriting import Builder, apply_rules, constant_of, producer, rule, shape_of
from ...dialects.npu.vector import FUNCTIONS
from ...dialects.terms import Terms, live
from ..nn.bodies import domain
from ..vector.dataflow import Node, build_graph, used_operands
from .bounds import HUGE, OVERFLOW, ROUNDING, Bounds
from .folding import COLUMNS, LANES, ROWS, Folding, Operand, Unsafe
from .width import EXACT_READERS

SENSITIVE = (*EXACT_READERS, Primitive.ROUND, Primitive.SELECT)  # a last bit shows
MOST_TERMS = 64
WEIGHTS = {Primitive.POW: 12, **dict.fromkeys(FUNCTIONS, 4)}  # fixed, since they decide values
SELDOM = 1 / 32  # the cost of a step outside the innermost loop


def _without_powers(body: Expression) -> Expression:
    """A power by a small whole number as a product, and by a half as a root."""
    terms, places = Terms(), list[int]()
    for term in body:
        operands = tuple(places[k] for k in term.operands)
        exponent = terms[operands[-1]] if term.primitive is Primitive.POW else term
        size = abs(exponent.value) if operands and exponent.primitive is Primitive.CONSTANT else 0
        if size not in (0.5, 1, 2, 3, 4):
            places.append(terms.add(replace(term, operands=operands)))
            continue
        power = x = terms.apply(Primitive.SQRT, operands[0]) if size < 1 else operands[0]
        for _ in range(int(size) - 1):
            power = terms.apply(Primitive.MUL, power, x)
        places.append(
            power if exponent.value > 0 else terms.apply(Primitive.DIV, terms.constant(1), power)
        )
    return terms.expression(places[-1])


def _cost(kernel: nn.Map, operands: Sequence[Operand], dtype: DType) -> float:
    """Cycles for 32 values of a large tile."""
    inputs = [operands[k][:2] for k in used_operands(kernel)]
    graph = build_graph(replace(kernel, axis=kernel.axis and kernel.axis + 1), inputs, dtype)
    everywhere = frozenset[int]().union(*(axes for _, axes in inputs))

    def cycles(node: Node) -> float:
        values = (node, *node.sources)
        widest = max((x.dtype.bytes for x in values if LANES in x.axes), default=1)
        share = 1 if any(x.axes == everywhere for x in values) else SELDOM
        return WEIGHTS.get(node.step.primitive or Primitive.ADD, 1) * widest * share

    return sum(map(cycles, graph))


def _is_close(folding: Folding, dtype: DType, exact: bool) -> bool:
    result = folding.old.result
    error = folding.result.bounds.times(result.multiplier)
    if not exact and dtype is DType.I8:
        reach = min(error.size, 128 + abs(result.zero_point))  # beyond it, both saturate
        return error.absolute <= 1 / 4 and error.relative * reach + error.absolute <= 1
    normalizes = folding.old.axis is not None and folding.reduced <= folding.result.axes
    if not exact and normalizes and error.size < OVERFLOW:
        return error.relative <= 8 * ROUNDING and error.absolute <= ROUNDING * error.size
    return not (error.relative or error.absolute or folding.moves_operand)


@lru_cache(maxsize=256)
def _narrowed(
    kernel: nn.Map, operands: tuple[Operand, ...], length: int, dtype: DType, exact: bool
) -> tuple[nn.Map | None, Bounds]:
    """A cheaper kernel if there is one, and the range of its stored results.

    From the result backwards, each term takes FP16 operands if the whole then stays close. One
    may need an earlier one, so that repeats. Then those that save nothing give them up.
    """
    plain = replace(kernel, body=_without_powers(kernel.body))

    @cache
    def close(narrow: frozenset[int]) -> Folding | None:
        with suppress(Unsafe):
            folding = Folding(plain, operands, length, narrow)
            return folding if _is_close(folding, dtype, exact) else None

    @cache
    def cost(narrow: frozenset[int]) -> float:
        return _cost(folding.kernel, operands, dtype) if (folding := close(narrow)) else inf

    none = narrow = frozenset[int]()
    if not (folded := close(none)):
        return None, Bounds()
    positions = [len(plain.body), *reversed([k for k, t in enumerate(plain.body) if t.operands])]
    before = None
    while dtype.bytes <= 2 and narrow != before:
        before = narrow
        for position in positions:
            narrow |= {position} if close(narrow | {position}) else none
    for position in positions:
        narrow = min(narrow - {position}, narrow, key=cost)
    narrow = min(none, narrow, key=cost)
    chosen = dtype.bytes <= 2 and cost(narrow) < _cost(kernel, operands, dtype) and close(narrow)
    stored = folded.result.bounds.times(kernel.result.multiplier)
    margin = 16 * ROUNDING * stored.size
    low = stored.low - margin if stored.low < 0 else 0
    return chosen.kernel if chosen else None, Bounds(low, stored.high + margin)


def _stored_bounds(value: SSAValue, known: dict[SSAValue, Bounds]) -> Bounds:
    if (array := constant_of(value)) is not None:
        return Bounds.of(array)
    if (dtype := nn.Tensor.of(value).dtype).is_integer:
        return Bounds(float(np.iinfo(dtype.numpy).min), float(np.iinfo(dtype.numpy).max), 1)
    if op := producer(value, nn.Reshape):
        return _stored_bounds(op.inputs[0], known)
    limit = min(float(np.finfo(dtype.numpy).max), HUGE)
    return known.get(value, Bounds()).within(-limit, limit)


def _product_bounds(op: nn.KernelOp, kernel: nn.Product, known: dict[SSAValue, Bounds]) -> Bounds:
    """INT8 factors limit each sum, and so may a clamp."""
    size, steps = HUGE, kernel.write_back
    if isinstance(kernel, nn.Conv) and DType.of(kernel.weights).is_integer:
        bias, scales = kernel.parameters(len(kernel.weights), DType.I8)
        sums = 128 * np.abs(kernel.weights, dtype=np.int16).sum((1, 2, 3), float) + np.abs(bias)
        size = float((sums * np.abs(scales)).max())
    if added := steps.residual:
        residual = _stored_bounds(op.inputs[-1], known)
        size += (residual.size + abs(added.zero_point)) * abs(added.multiplier)
    size *= 1 + 2 * ROUNDING
    return Bounds(*np.clip((-size, size), *steps.clamp).tolist())


def _axes(value: SSAValue, sizes: nn.Shape, axis: int | None) -> frozenset[int]:
    """Along which it changes. A constant never counts as rows, so that a batch changes nothing."""
    roles = {len(sizes) - 1: LANES}
    if axis is not None:
        roles.setdefault(axis, COLUMNS)
    pairs = enumerate(zip(shape_of(value), sizes, strict=True))
    repeated = {roles.get(a, ROWS) for a, (own, size) in pairs if own != size}
    return frozenset({*roles.values(), *[ROWS] * (constant_of(value) is None)} - repeated)


def _with_constants_ready(
    kernel: nn.Map, inputs: Sequence[SSAValue], build: Builder
) -> tuple[nn.Map, list[SSAValue]]:
    """Stores a constant operand as the body converts it, unless it would grow."""
    body, operands = list(kernel.body), list(zip(inputs, kernel.sources, strict=True))
    for position, term in enumerate(kernel.body):
        read = [kernel.body[k] for k in term.operands]
        if term.primitive is not Primitive.CONVERT or read[1].primitive is not Primitive.CONSTANT:
            continue
        index = int(read[0].value)
        known = constant_of(inputs[index]) if read[0].primitive is Primitive.INPUT else None
        if known is not None and term.dtype.bytes <= known.itemsize:
            tensor = nn.Tensor(known.shape, term.dtype)
            alone = replace(kernel, body=live(kernel.body, position), result=Rescale())
            ready = nn.Constant(alone.evaluate([known] * len(inputs), tensor))
            body[position] = Term(Primitive.INPUT, value=len(operands), dtype=term.dtype)
            operands.append((build.op(ready, [], tensor), Rescale()))
    kept = live(body, len(body) - 1)
    used = used_operands(replace(kernel, body=kept))
    kept = tuple(
        replace(t, value=used.index(int(t.value))) if t.primitive is Primitive.INPUT else t
        for t in kept
    )
    values, sources = zip(*(operands[index] for index in used), strict=True)
    sources = sources if set(sources) != {Rescale()} else ()
    return replace(kernel, body=kept, sources=sources), list(values)


@dataclass(frozen=True)
class NarrowMaps(ModulePass):
    """Makes the float32 body of each quantized map cheaper, for a back end with narrow lanes.

    Constant factors and scales are folded into one, a quotient by a constant or by a row's value
    becomes a product, and so does a small power. That moves a value by float32's last places.
    A constant operand is stored in the type and the unit in which it is used.

    Terms then take FP16 operands, where bounds that hold for any input show that nothing overflows,
    and that an INT8 result moves by at most a quarter of a step near zero and one step at its ends.
    An FP16 normalization may move by 8 roundings. Two values may be rounded to FP16 besides, since
    that is no coarser than the operand was: a row's mean, and the operand times a constant for each
    channel. With `exact`, and for any other FP16 result, FP16 is used only where it rounds nothing.

    A map that rounds, compares, selects or takes a sine, or that gives float32, stays as it is.
    """

    name = "nn-narrow-maps"

    exact: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        known: dict[SSAValue, Bounds] = {}

        @rule(nn.Product)
        def bound(op: nn.KernelOp, kernel: nn.Product, build: Builder) -> None:
            if not op.tensor.dtype.is_integer:
                known[op.result] = _product_bounds(op, kernel, known)

        @rule(nn.Map)
        def narrow(op: nn.KernelOp, kernel: nn.Map, build: Builder) -> SSAValue | None:
            body, axis, dtype, sizes = kernel.body, kernel.axis, op.tensor.dtype, domain(op)
            is_sensitive = any(term.primitive in SENSITIVE for term in body)
            if kernel.is_typed or is_sensitive or len(body) > MOST_TERMS:
                return None
            operands = tuple(
                Operand(nn.Tensor.of(x).dtype, _axes(x, sizes, axis), _stored_bounds(x, known))
                for x in op.inputs
            )
            if axis is not None:
                kernel = replace(kernel, axis=LANES if axis == len(sizes) - 1 else COLUMNS)
            length = 1 if axis is None else sizes[axis]
            found, known[op.result] = _narrowed(kernel, operands, length, dtype, self.exact)
            if not found:
                return None
            found, inputs = _with_constants_ready(replace(found, axis=axis), op.inputs, build)
            value = build.op(found, inputs, op.tensor, op.origin)
            known[value] = known[op.result]
            return value

        apply_rules(op, bound, narrow, once=True)
